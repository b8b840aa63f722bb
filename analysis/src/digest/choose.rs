//! Guessing which function serves a request or draws a frame.

use funtrace_decoder::names::bare_name;
use funtrace_decoder::trace::{FunctionId, Nanos, Trace};

use super::time_range::{TimeRange, TimeSet};
use super::track::Track;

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
