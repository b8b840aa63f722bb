//! Guessing which function serves a request or draws a frame.

use funtrace_decoder::names::bare_name;
use funtrace_decoder::trace::{FunctionId, Nanos, Trace};

use super::cover::{Cover, Stretch};
use super::lane::Lane;

/// Parts of the names that such functions tend to have.
const TELLING: [&str; 5] = ["request", "handle", "serve", "frame", "tick"];

/// A function whose calls are shorter than this is more likely a helper or a dispatcher.
const BRIEF: Nanos = Nanos(5000);

/// The outermost calls of one function.
#[derive(Clone, Default)]
struct Usage {
    calls: u64,
    nested_calls: u64,
    time: Nanos,
    busy: Nanos,
    reach: Option<Stretch>,
    is_open: bool,
}

impl Usage {
    /// How many calls come one after another. A pool's threads each call `worker`, but side by side.
    fn rounds(&self) -> f64 {
        let reach = self.reach.unwrap_or_default().length();
        self.calls as f64 / (self.time.0 as f64 / reach.0.max(1) as f64).max(1.0)
    }
}

/// The function that is called again and again and holds the most work. `None` if there are no calls.
pub fn choose(trace: &Trace, lanes: &[Lane]) -> Option<FunctionId> {
    let mut usages = vec![Usage::default(); trace.functions.len()];
    lanes.iter().for_each(|lane| add_usage(lane, &mut usages));
    let most = |measure: fn(&Usage) -> u64| usages.iter().map(measure).fold(1, u64::max) as f64;
    let (most_busy, most_nested) = (most(|usage| usage.busy.0), most(|usage| usage.nested_calls));
    let score = |(id, usage): (u32, &Usage)| {
        // Counting calls keeps an idle wait from winning where there are no thread states.
        let work = usage.busy.0 as f64 / most_busy + usage.nested_calls as f64 / most_nested;
        let repetition = match usage.rounds() {
            4.5.. => 1.0,
            2.5.. => 0.6,
            1.5.. => 0.3,
            _ => 0.02,
        };
        let name = bare_name(&trace[FunctionId(id)].name);
        let name = name.rsplit("::").next().unwrap_or_default().to_ascii_lowercase();
        let is_telling = TELLING.iter().any(|word| name.contains(word));
        let size = if usage.time.0 / usage.calls < BRIEF.0 { 0.05 } else { 1.0 };
        (work * repetition * size * if is_telling { 3.0 } else { 1.0 }, id)
    };
    let scores = (0..).zip(&usages).filter(|(_, usage)| usage.calls > 0).map(score);
    scores.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, id)| FunctionId(id))
}

fn add_usage(lane: &Lane, usages: &mut [Usage]) {
    let waits: Cover = lane.waits.iter().map(|wait| wait.stretch).collect();
    let mut waiting = waits.meter();
    let calls = &lane.thread.calls;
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
            let stretch = Stretch::of(call);
            let reach = usage.reach.unwrap_or(stretch);
            usage.reach =
                Some(Stretch { start: reach.start.min(call.start), end: reach.end.max(call.end) });
            usage.is_open = true;
            usage.calls += 1;
            usage.time = usage.time + stretch.length();
            usage.busy = usage.busy + (stretch.length() - waiting(stretch));
        }
    }
}
