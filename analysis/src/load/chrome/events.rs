//! Gathering a Chrome trace's events, which may come in any order.

use std::ops::RangeInclusive;

use funtrace_decoder::trace::{
    Call, Function, FunctionId, Nanos, Notes, Process, SourceLine, Thread, Trace,
};
use rayon::prelude::*;

use super::json::Value;
use super::slices::{Defects, Slices};
use crate::cost::parse_decimal;
use crate::load::{Counter, Instant, Marks, quoted};
use crate::profile::{FIRST_MADE_UP_ID, IndexMap, Name, Names, split_location};

/// Times may be negative or huge, and the earliest is not known until the end. Until then the first
/// time in the file is stored as this value, and the others relative to it.
const FIRST_TIME: i128 = 1 << 63;

/// After a thread was pre-empted, uftrace writes an E event of this name with no B event.
const UFTRACE_SCHEDULE: &str = "linux:schedule";

/// The members of one element of `traceEvents` that we use, not yet parsed.
#[derive(Default)]
pub struct ChromeEvent<'a> {
    phase: Value<'a>,
    name: Value<'a>,
    pid: Value<'a>,
    tid: Value<'a>,
    ts: Value<'a>,
    dur: Value<'a>,
    args: Value<'a>,
}

impl<'a> ChromeEvent<'a> {
    #[inline]
    pub fn set(&mut self, key: &[u8], value: Value<'a>) {
        match key {
            b"ph" => self.phase = value,
            b"name" => self.name = value,
            b"pid" => self.pid = value,
            b"tid" => self.tid = value,
            b"ts" => self.ts = value,
            b"dur" => self.dur = value,
            b"args" => self.args = value,
            _ => {}
        }
    }

    /// What `funtrace decode` says about a call that was not seen whole.
    fn notes(&self) -> Notes {
        // `decode` writes the note first, which saves scanning the arguments of every other event.
        if !self.args.text.starts_with(br#"{"note":"#) {
            return Notes::empty();
        }
        let Some(note) = self.args.member("note").map(Value::to_text) else {
            return Notes::empty();
        };
        let is_mentioned = |words| note.split(", ").any(|part| part == words);
        Notes::all().iter().filter(|known| known.words().any(is_mentioned)).collect()
    }

    /// The start and the end, in nanoseconds.
    fn times(&self) -> Result<(i128, i128), String> {
        let parse = |places| {
            let number = |key: &str, text: &[u8]| {
                let number = parse_decimal(text, places)
                    .filter(|number| number.scaled.abs() < i128::MAX / 4);
                number.ok_or_else(|| {
                    format!("the event's `{key}` is {}, which is not a time", quoted(text))
                })
            };
            let start = number("ts", self.ts.text)?;
            let duration =
                number("dur", if self.phase.text == b"X" { self.dur.text } else { b"0" })?;
            Ok::<_, String>((
                start.scaled,
                start.scaled + duration.scaled,
                start.exact && duration.exact,
            ))
        };
        match parse(3)? {
            (start, end, true) => Ok((start, end)),
            // Rounding the start and the duration separately could push a slice out of its parent.
            _ => {
                let nanos = |femtos: i128| (femtos + 500_000).div_euclid(1_000_000);
                parse(9).map(|(start, end, _)| (nanos(start), nanos(end)))
            }
        }
    }
}

/// What has been read for one pair of pid and tid.
#[derive(Clone, Default)]
struct Track {
    name: Option<String>,
    /// uftrace leaves the tid out for a process's main thread.
    has_tid: bool,
    slices: Slices,
}

/// Collects events, and turns them into a [`Trace`] at the end.
#[derive(Clone, Default)]
pub struct TraceBuilder {
    /// The number of events so far.
    pub count: u64,
    pub keep_marks: bool,
    /// Whether `funtrace decode` wrote the file.
    pub is_from_funtrace: bool,
    pub marks: Marks,
    pub warnings: Vec<String>,
    /// A slice's `FunctionId` is its name's number.
    functions: Names,
    /// Process and thread ids that are not numbers.
    text_ids: Names,
    /// The key is the pid and the tid. A missing id counts as 0.
    tracks: IndexMap<(u64, u64), Track>,
    process_names: IndexMap<u64, String>,
    first_time: Option<i128>,
    times: Option<RangeInclusive<Nanos>>,
    defects: Defects,
}

impl TraceBuilder {
    pub fn new(keep_marks: bool) -> TraceBuilder {
        TraceBuilder { keep_marks, ..TraceBuilder::default() }
    }

    pub fn span(&self) -> Nanos {
        self.times.as_ref().map_or(Nanos(0), |times| *times.end() - *times.start())
    }

    pub fn add(&mut self, event: &ChromeEvent) -> Result<(), String> {
        match event.phase.text {
            b"X" | b"B" | b"E" => self.add_slice(event)?,
            b"M" => self.add_metadata(event),
            // Marks are read even when they are not kept, as the last time ends the slices left
            // open.
            b"i" | b"I" | b"C" => self.add_mark(event).unwrap_or_default(),
            b"" if self.count == 0 && !event.name.is_missing() && event.ts.is_missing() => {
                return Err(
                    "this JSON is no Chrome trace: its first element has no `ph`".to_owned()
                );
            }
            _ => {}
        }
        self.count += 1;
        Ok(())
    }

    fn add_slice(&mut self, event: &ChromeEvent) -> Result<(), String> {
        let is_complete = event.phase.text == b"X";
        if event.ts.is_missing()
            || (is_complete && (event.dur.is_missing() || event.dur.text.starts_with(b"-")))
        {
            self.defects.missing_times += 1;
            return Ok(());
        }
        let (start, end) = self.times(event)?;
        let is_schedule = event.name.text == UFTRACE_SCHEDULE.as_bytes();
        let name = if event.phase.text == b"E" && !is_schedule {
            Name::UNKNOWN
        } else {
            self.functions.intern_bytes(&event.name.unescaped())
        };
        let batch = if self.keep_marks {
            event.args.member("batch").and_then(Value::whole_number)
        } else {
            None
        };
        let track = self.track(event);
        let mut call = Call::new(FunctionId(name.0), start, end);
        call.add_notes(event.notes());
        self.tracks[track].slices.add(event.phase.text[0], call, batch);
        Ok(())
    }

    fn add_metadata(&mut self, event: &ChromeEvent) {
        let Some(name) = event.args.member("name").map(Value::to_text) else { return };
        match event.name.text {
            b"thread_name" => {
                let track = self.track(event);
                self.tracks[track].name = Some(name);
            }
            b"process_name" => {
                let pid = self.id(event.pid);
                self.process_names.insert(pid, name);
            }
            _ => {}
        }
    }

    fn add_mark(&mut self, event: &ChromeEvent) -> Result<(), String> {
        let (time, _) = self.times(event)?;
        if !self.keep_marks {
            return Ok(());
        }
        let thread = self.track(event) as u32;
        let Marks { names, instants, counters, .. } = &mut self.marks;
        let name = names.intern_bytes(&event.name.unescaped());
        if event.phase.text == b"C" {
            event.args.for_each_member(|key, value| {
                if let Some(value) = value.parse::<f64>().filter(|value| value.is_finite()) {
                    let series =
                        names.intern_bytes(&Value { text: key, is_string: true }.unescaped());
                    counters.push(Counter { time, thread, name, series, value });
                }
            });
        } else {
            instants.push(Instant {
                time,
                thread,
                name,
                present: event.args.member("present").and_then(Value::whole_number),
            });
        }
        Ok(())
    }

    fn times(&mut self, event: &ChromeEvent) -> Result<(Nanos, Nanos), String> {
        let (start, end) = event.times()?;
        let first = *self.first_time.get_or_insert(start);
        let stored = |time: i128| u64::try_from(time - first + FIRST_TIME).map(Nanos);
        let (Ok(start), Ok(end)) = (stored(start), stored(end)) else {
            return Err(
                "the event is further from the first than the limit of 292 years".to_owned()
            );
        };
        let known = self.times.take().unwrap_or(start..=end);
        self.times = Some(start.min(*known.start())..=end.max(*known.end()));
        Ok((start, end))
    }

    fn id(&mut self, id: Value) -> u64 {
        let digit = |number: u64, byte: &u8| {
            number.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into())
        };
        let number = id.text.iter().try_fold(0, digit).filter(|&number| number < FIRST_MADE_UP_ID);
        number.unwrap_or_else(|| {
            FIRST_MADE_UP_ID + u64::from(self.text_ids.intern_bytes(&id.unescaped()).0)
        })
    }

    fn track(&mut self, event: &ChromeEvent) -> usize {
        let ids = (self.id(event.pid), self.id(event.tid));
        let entry = self.tracks.entry(ids);
        let index = entry.index();
        entry.or_default().has_tid |= !event.tid.is_missing();
        index
    }

    pub fn finish(mut self) -> (Trace, Marks) {
        let (earliest, latest) =
            self.times.take().map_or((Nanos(0), Nanos(0)), RangeInclusive::into_inner);
        let offset = self.first_time.unwrap_or(FIRST_TIME) - FIRST_TIME;
        let own_times_fit = [earliest, latest]
            .iter()
            .all(|time| u64::try_from(i128::from(time.0) + offset).is_ok());
        let origin = if own_times_fit { 0 } else { i128::from(earliest.0) + offset };
        let final_time = |time: Nanos| Nanos((i128::from(time.0) + offset - origin) as u64);

        let id_text = |id: u64| {
            id.checked_sub(FIRST_MADE_UP_ID)
                .map_or("", |index| &self.text_ids[Name(index as u32)])
                .to_owned()
        };
        let thread = |(&(pid, tid), track): (&(u64, u64), &Track)| {
            // uftrace names a thread in an event that has its tid as the pid.
            let naming_track = self
                .tracks
                .get(&(tid, 0))
                .filter(|other| !other.has_tid && other.slices.is_empty());
            let name = track.name.clone().or_else(|| naming_track?.name.clone());
            let name = name.unwrap_or_else(|| id_text(tid));
            let tid = if track.has_tid || pid >= FIRST_MADE_UP_ID { tid } else { pid };
            Thread { pid, tid, name, ..Thread::default() }
        };
        let threads: Vec<Thread> = self.tracks.iter().map(thread).collect();
        let tracks: Vec<_> = threads.into_iter().zip(self.tracks.into_values()).collect();
        let finish_track = |(index, (thread, track)): (usize, (Thread, Track))| {
            let (calls, batches, defects) = track.slices.finish(index as u32, latest, final_time);
            (Thread { calls, ..thread }, batches, defects)
        };
        funtrace_decoder::parallel::prepare();
        let finished: Vec<_> = tracks.into_par_iter().enumerate().map(finish_track).collect();

        let mut trace = Trace::default();
        let mut marks = self.marks;
        for (thread, batches, defects) in finished {
            self.process_names.entry(thread.pid).or_insert_with(|| id_text(thread.pid));
            self.defects.add(defects);
            marks.batches.extend(batches);
            trace.threads.push(thread);
        }
        trace.processes =
            self.process_names.into_iter().map(|(pid, name)| Process { pid, name }).collect();
        trace.functions =
            self.functions.iter().map(|name| function(name, self.is_from_funtrace)).collect();
        trace.warnings = self.warnings.into_iter().chain(self.defects.warnings()).collect();

        marks.time_origin = origin;
        marks.is_foreign = !self.is_from_funtrace;
        for instant in &mut marks.instants {
            instant.time = final_time(instant.time);
        }
        for counter in &mut marks.counters {
            counter.time = final_time(counter.time);
        }
        marks.instants.sort_by_key(|instant| instant.time);
        marks.counters.sort_by_key(|counter| counter.time);
        marks.batches.sort_by_key(|batch| batch.start);
        (trace, marks)
    }
}

/// `funtrace decode` puts the source location after the name, so it is taken off again. Other
/// tools' names are kept as written.
fn function(label: &str, is_from_funtrace: bool) -> Function {
    let parts = split_location(label);
    let name = parts.filter(|_| is_from_funtrace).map_or(label, |(name, ..)| name).to_owned();
    let source = parts
        .filter(|&(.., line)| line > 0)
        .map(|(_, file, line)| SourceLine { file: file.to_owned(), line });
    Function { name, source, ..Function::default() }
}
