//! The digest of an incident, which is about one call, one stall or one crash.

use std::collections::BTreeMap;

use funtrace_decoder::trace::{
    Call, Focus, FunctionId, Incident, Nanos, NoteValue, Notes, Thread, Trace, Trigger,
};

use super::cause::{call_path, stable_name};
use super::context::FrameNotes;
use super::frames::{Frame, FrameKind, Frames};
use super::markdown::thread;
use super::time_range::TimeRange;
use super::track::ThreadName;
use super::{Options, Timeline};
use crate::load::Marks;
use crate::text::escape;

/// Converting two times from ticks may make them differ by this much more than their difference.
const ROUNDING: Nanos = Nanos(1);

/// What the log of `funtrace watch` says of an incident.
#[derive(Default)]
pub struct IncidentSummary {
    pub tid: u64,
    pub thread: String,
    /// The slow call, the longest outermost call in a stall, or the innermost call at a crash.
    pub function: Option<String>,
    pub duration: Nanos,
    pub end: Nanos,
    pub is_running: bool,
    /// The kind of the main finding.
    pub kind: String,
    /// The digest's first paragraph.
    pub paragraph: String,
    /// It is equal for incidents that have the same cause.
    pub cause_key: String,
    /// The functions that probing found the time to be in, the most important first.
    pub culprits: Vec<String>,
    /// The notes that were made during it. A repeated name has a number after it.
    pub notes: BTreeMap<String, NoteValue>,
}

impl IncidentSummary {
    /// A trace that `watch` did not save is summed up by the frame that its digest begins with.
    pub fn of(trace: &Trace) -> IncidentSummary {
        let Some(incident) = &trace.incident else { return IncidentSummary::of_main_frame(trace) };
        let name = |function: FunctionId| trace[function].name.clone();
        let slow_thread = thread_of(trace, incident).map(|track| &trace.threads[track]);
        let mut summary = IncidentSummary {
            tid: slow_thread.map_or(incident.tid, |thread| thread.tid),
            thread: slow_thread.map(|thread| thread.name.clone()).unwrap_or_default(),
            duration: incident.duration,
            end: incident.end,
            is_running: incident.is_running,
            kind: "unexplained".to_owned(),
            ..IncidentSummary::default()
        };
        if let Some(paragraph) = crash_paragraph(trace) {
            let innermost = slow_thread.and_then(|thread| running_calls(thread).last());
            summary.function = innermost.map(|call| name(call.function));
            summary.duration = innermost.map_or(Nanos(0), Call::duration);
            summary.notes = crash_notes(trace).unwrap_or_default().by_key();
            summary.kind = "crash".to_owned();
            let place = summary.function.as_deref().map_or("untraced code".to_owned(), stable_name);
            summary.cause_key = format!("crash: {} in {place}", incident.signal);
            return IncidentSummary { paragraph, ..summary };
        }
        summary.function = match incident.trigger {
            Trigger::Stall => {
                slow_thread.and_then(|thread| main_call_of_stall(thread, incident)).map(name)
            }
            _ => trace.focus.first().map(|focus| name(focus.function)),
        };
        summary.with_cause(timeline_of(trace), "The trace holds no calls of the slow thread.")
    }

    fn of_main_frame(trace: &Trace) -> IncidentSummary {
        let timeline = timeline_of(trace);
        let mut summary = IncidentSummary { kind: "unexplained".to_owned(), ..Default::default() };
        if let Some(Timeline { main_frame, frames, .. }) = &timeline {
            let thread = &trace.threads[main_frame.track];
            summary.tid = thread.tid;
            summary.thread = thread.name.clone();
            summary.function = frames.function.clone();
            summary.duration = main_frame.duration;
            summary.end = main_frame.end;
        }
        summary.with_cause(timeline, "The trace holds no calls.")
    }

    fn with_cause(self, timeline: Option<Timeline>, if_none: &str) -> IncidentSummary {
        let Some(Timeline { cause: mut verdict, main_frame, .. }) = timeline else {
            let cause_key = "no calls".to_owned();
            return IncidentSummary { paragraph: if_none.to_owned(), cause_key, ..self };
        };
        let probed = verdict.causes.first().and_then(|cause| cause.probed.as_ref());
        IncidentSummary {
            culprits: probed.into_iter().flat_map(|probed| probed.culprits()).collect(),
            kind: verdict.causes.first().map_or(self.kind, |cause| cause.kind.clone()),
            paragraph: verdict.text.swap_remove(0),
            cause_key: main_frame.cause_key,
            notes: verdict.notes.by_key(),
            ..self
        }
    }
}

fn timeline_of(trace: &Trace) -> Option<Timeline> {
    let options = Options { frames: 1, ..Options::default() };
    Timeline::new(trace, &Marks::default(), None, &options).ok()
}

/// The index of the slow thread. For a crash, of the thread that was active last.
fn thread_of(trace: &Trace, incident: &Incident) -> Option<usize> {
    let threads = trace.threads.iter().enumerate();
    let candidates = threads.filter(|(_, thread)| incident.tid == 0 || thread.tid == incident.tid);
    candidates.max_by_key(|(_, thread)| thread.last_activity()).map(|(track, _)| track)
}

/// The outermost first.
fn running_calls(thread: &Thread) -> impl DoubleEndedIterator<Item = &Call> {
    let end = thread.calls.iter().map(|call| call.end).max().unwrap_or_default();
    let last_gap = thread.gaps.last().map_or(Nanos(0), |&(_, end)| end).min(end);
    thread
        .calls
        .iter()
        .filter(move |call| call.notes().contains(Notes::RUNNING) && call.end >= last_gap)
}

/// `None` unless the incident is a crash.
pub(super) fn crash_paragraph(trace: &Trace) -> Option<String> {
    let incident = trace.incident.as_ref()?;
    let killed = format!("The process was killed by {}.", escape::markdown(&incident.signal));
    match incident.trigger {
        Trigger::Call | Trigger::Stall => None,
        Trigger::UnseenCrash => Some(format!(
            "{killed} Its last calls went with it, because `funtrace watch` had not started it. \
             The trace shows some earlier ones."
        )),
        Trigger::Crash => {
            let Some(last) = thread_of(trace, incident).map(|track| &trace.threads[track]) else {
                return Some(killed);
            };
            let stack: Vec<_> =
                running_calls(last).map(|call| trace[call.function].name.clone()).collect();
            let place =
                if stack.is_empty() { "untraced code".to_owned() } else { call_path(&stack) };
            let name = thread(&ThreadName { name: last.name.clone(), tid: Some(last.tid) });
            let which = if trace.threads.len() > 1 { ", the last to be active," } else { "" };
            Some(
                crash_notes(trace)?
                    .added_to(format!("{killed} Thread {name}{which} was in {place}.")),
            )
        }
    }
}

/// The notes of the calls that the thread was in. `None` unless the incident is a crash that was seen.
pub(super) fn crash_notes(trace: &Trace) -> Option<FrameNotes> {
    let incident = trace.incident.as_ref().filter(|incident| incident.trigger == Trigger::Crash)?;
    let thread = &trace.threads[thread_of(trace, incident)?];
    let by_call = thread.notes_by_call(u32::MAX);
    let innermost_first = thread.calls.iter().enumerate().rev();
    let running = innermost_first.filter(|(_, call)| call.notes().contains(Notes::RUNNING));
    let notes: Vec<_> =
        running.flat_map(|(index, _)| by_call.of(index).iter().copied().cloned()).collect();
    Some(FrameNotes::new(&notes))
}

/// Whether the call is a part of this frame, and not one that the frame runs in.
pub(super) fn is_within(call: &Call, frame: TimeRange, is_running: bool) -> bool {
    let has_ended = !call.notes().contains(Notes::RUNNING) && call.end <= frame.end;
    call.start >= frame.start && (has_ended || is_running)
}

/// The longest outermost call in a stall. If that took little of it, the innermost call around it.
fn main_call_of_stall(thread: &Thread, incident: &Incident) -> Option<FunctionId> {
    let round = TimeRange { start: incident.seen_from, end: incident.end };
    let within = thread.calls.iter().filter(|call| is_within(call, round, incident.is_running));
    // A caller comes before its callees, and the last of equal items is the one that is returned.
    let longest = within.rev().max_by_key(|call| call.duration());
    let is_notable = |call: &&Call| call.duration().0 >= round.length().0 / 1000;
    longest
        .filter(is_notable)
        .or_else(|| loop_call(thread, round))
        .or(longest)
        .map(|call| call.function)
}

/// The innermost call that the round's middle falls in, and that began before it or outlasts it.
fn loop_call(thread: &Thread, round: TimeRange) -> Option<&Call> {
    let around = thread
        .calls
        .iter()
        .filter(|call| call.start <= round.middle() && round.middle() <= call.end);
    around.rev().find(|call| !is_within(call, round, false))
}

/// The incident's own frame, and the typical ones that the trace has. `None` for a crash.
pub(super) fn frames(trace: &Trace) -> Option<Frames> {
    let incident = trace.incident.as_ref()?;
    let focus: Focus = *trace.focus.first()?;
    let track = thread_of(trace, incident)?;
    let thread = &trace.threads[track];
    let range = TimeRange { start: incident.seen_from, end: incident.end };
    let mut own = Frame {
        number: 0,
        range,
        track,
        call: None,
        is_cut: incident.is_running,
        unseen: incident.duration - range.length() - ROUNDING,
    };
    let (kind, function, others) = match incident.trigger {
        Trigger::Stall => {
            let function = loop_call(thread, range).map(|call| trace[call.function].name.clone());
            (FrameKind::Rounds, function, rounds(thread, track, focus.function))
        }
        _ => {
            let name = &trace[focus.function].name;
            let is_wanted: Vec<bool> =
                trace.functions.iter().map(|function| function.name == *name).collect();
            let calls = Frames::outermost_calls(trace, &is_wanted);
            let is_own = |frame: &&Frame| {
                frame.track == track && frame.range.clip(range).length().0 > range.length().0 / 2
            };
            own.call = calls.iter().find(is_own).and_then(|frame| frame.call);
            (FrameKind::Calls, Some(name.clone()), calls)
        }
    };
    Frames::of_incident(own, others, kind, function, focus)
}

/// The times between the thread's calls of the function that waits for events.
fn rounds(thread: &Thread, track: usize, wait: FunctionId) -> Vec<Frame> {
    let waits: Vec<&Call> = thread.calls.iter().filter(|call| call.function == wait).collect();
    let ranges = waits.windows(2).map(|pair| TimeRange { start: pair[0].end, end: pair[1].start });
    let is_whole = |range: &TimeRange| {
        thread.gaps.iter().all(|&(start, end)| end < range.start || range.end < start)
    };
    let frame =
        |range| Frame { number: 0, range, track, call: None, is_cut: false, unseen: Nanos(0) };
    ranges.filter(is_whole).map(frame).collect()
}
