//! Guessing which function serves a request or draws a frame.

use funtrace_decoder::names::bare_name;
use funtrace_decoder::trace::{Call, FunctionId, Nanos, Thread, Trace};

use super::time_range::{TimeRange, TimeSet};
use super::track::Track;
use crate::Profile;

/// Parts of the names that such functions tend to have.
const LIKELY_WORDS: [&str; 5] = ["request", "handle", "serve", "frame", "tick"];

/// A function whose calls are shorter than this is more likely a helper or a dispatcher.
const MIN_LIKELY_DURATION: Nanos = Nanos(5000);

/// The outermost calls of one function.
#[derive(Clone, Default)]
struct Usage {
    calls: u64,
    nested_calls: u64,
    time: Nanos,
    /// The part of `time` in which the thread was not waiting.
    busy: Nanos,
    /// From the start of the first call to the end of the last.
    extent: Option<TimeRange>,
    /// Whether one of its calls is in progress, while the calls are being added up.
    is_open: bool,
}

impl Usage {
    /// How many calls come one after another. A pool's threads each call `worker`, but side by side.
    fn sequential_calls(&self) -> f64 {
        let extent = self.extent.unwrap_or_default().length();
        self.calls as f64 / (self.time.0 as f64 / extent.0.max(1) as f64).max(1.0)
    }
}

/// The function for whose one slow call the program took the snapshot, if that is what it did.
///
/// Such a snapshot begins with a whole call that fills most of its thread's part of it, and ends soon
/// after that call.
pub fn subject_of_snapshot(trace: &Trace) -> Option<FunctionId> {
    let first_calls = trace.threads.iter().filter_map(|thread| thread.calls.first());
    let start = first_calls.map(|call| call.start).min()?;
    // Without earlier events, an outermost call is `main` or a thread's start function.
    let threads = trace.threads.iter().filter(|thread| thread.has_earlier_events);
    let candidates = threads.filter_map(|thread| Some((thread, dominant_call(thread)?)));
    let (thread, call) = candidates
        .filter(|(_, call)| (call.start - start).0 <= call.duration().0 / 4)
        .max_by_key(|(_, call)| call.duration())?;
    let limit = end_of_first_snapshot(thread);
    let end = trace.threads.iter().flat_map(|thread| outermost_calls(thread, limit));
    let end = end.map(|call| call.end).max()?;
    ((end - start).0 / 4 <= call.duration().0).then_some(call.function)
}

/// The whole outermost call that takes over half of what the first snapshot has of the thread.
fn dominant_call(thread: &Thread) -> Option<&Call> {
    let calls = || outermost_calls(thread, end_of_first_snapshot(thread));
    let extent = calls().last()?.end - calls().next()?.start;
    calls().find(|call| Profile::is_timed(call) && call.duration().0 > extent.0 / 2)
}

/// A time between the thread's first snapshot and its next one.
fn end_of_first_snapshot(thread: &Thread) -> Nanos {
    thread.gaps.first().map_or(Nanos(u64::MAX), |&(start, end)| TimeRange { start, end }.middle())
}

fn outermost_calls(thread: &Thread, until: Nanos) -> impl Iterator<Item = &Call> {
    thread.calls.iter().filter(move |call| call.depth() == 0 && call.end <= until)
}

/// The function that is called again and again and holds the most work. `None` if there are no calls.
pub fn guess_frame_function(trace: &Trace, tracks: &[Track]) -> Option<FunctionId> {
    let mut usages = vec![Usage::default(); trace.functions.len()];
    for track in tracks {
        add_usage(track, &mut usages);
    }
    let most = |measure: fn(&Usage) -> u64| usages.iter().map(measure).fold(1, u64::max) as f64;
    let most_busy = most(|usage| usage.busy.0);
    let most_nested = most(|usage| usage.nested_calls);
    let score = |(id, usage): (u32, &Usage)| {
        // Counting calls keeps an idle wait from winning where there are no thread states.
        let work = usage.busy.0 as f64 / most_busy + usage.nested_calls as f64 / most_nested;
        let repetition = match usage.sequential_calls() {
            4.5.. => 1.0,
            2.5.. => 0.6,
            1.5.. => 0.3,
            _ => 0.02,
        };
        let name = bare_name(&trace[FunctionId(id)].name);
        let name = name.rsplit("::").next().unwrap_or_default().to_ascii_lowercase();
        let has_likely_name = LIKELY_WORDS.iter().any(|word| name.contains(word));
        let size = if usage.time.0 / usage.calls < MIN_LIKELY_DURATION.0 { 0.05 } else { 1.0 };
        (work * repetition * size * if has_likely_name { 3.0 } else { 1.0 }, id)
    };
    let scores = (0..).zip(&usages).filter(|(_, usage)| usage.calls > 0).map(score);
    scores.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, id)| FunctionId(id))
}

fn add_usage(track: &Track, usages: &mut [Usage]) {
    let waits: TimeSet = track.waits.iter().map(|wait| wait.range).collect();
    let mut waiting = waits.overlap_cursor();
    let calls = &track.thread.calls;
    let mut open: Vec<usize> = Vec::new();
    for index in 0..=calls.len() {
        let depth = calls.get(index).map_or(0, |call| call.depth());
        while let Some(ended) = open.pop_if(|open| calls[*open].depth() >= depth) {
            let usage = &mut usages[calls[ended].function.0 as usize];
            usage.nested_calls += (index - ended - 1) as u64;
            usage.is_open = false;
        }
        let Some(call) = calls.get(index) else { break };
        let usage = &mut usages[call.function.0 as usize];
        if !usage.is_open {
            open.push(index);
            let range = TimeRange::of(call);
            let extent = usage.extent.unwrap_or(range);
            usage.extent = Some(TimeRange {
                start: extent.start.min(call.start),
                end: extent.end.max(call.end),
            });
            usage.is_open = true;
            usage.calls += 1;
            usage.time = usage.time + range.length();
            usage.busy = usage.busy + (range.length() - waiting(range));
        }
    }
}
