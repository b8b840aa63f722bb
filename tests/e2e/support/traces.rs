//! Reading a recorded trace, and the questions that tests ask of one.

use std::collections::{BTreeMap, BTreeSet};

use funtrace_decoder::schedule::{Span, State};
use funtrace_decoder::symbols::Search;
use funtrace_decoder::trace::Call;
use funtrace_decoder::{Recording, Selection, Trace};

use super::{Run, Sandbox};

impl Sandbox {
    /// All of `funtrace.raw`.
    pub fn trace(&self) -> Trace {
        self.selected_trace(&Selection::default())
    }

    /// One snapshot of `funtrace.raw`, counting from 0.
    pub fn snapshot(&self, number: usize) -> Trace {
        self.selected_trace(&Selection { samples: vec![number], ..Selection::default() })
    }

    /// The call stacks in `funtrace.raw`, sorted and joined by spaces: `main main;leaf`.
    #[track_caller]
    pub fn call_paths(&self) -> String {
        let folded = self.funtrace("decode funtrace.raw --format folded").succeeds().stdout;
        let mut paths: Vec<_> = folded.lines().filter_map(|line| line.rsplit_once(' ')).collect();
        paths.sort();
        paths.iter().map(|(path, _)| *path).collect::<Vec<_>>().join(" ")
    }

    fn selected_trace(&self, selection: &Selection) -> Trace {
        let recording = Recording::open(&self.path("funtrace.raw")).unwrap();
        recording.trace(selection, &Search::default()).unwrap()
    }
}

/// The calls of all threads with their names, without those whose names start with `_`.
pub fn calls(trace: &Trace) -> impl Iterator<Item = (&str, &Call)> {
    let all = trace.threads.iter().flat_map(|thread| &thread.calls);
    all.map(|call| (&trace[call.function].name[..], call))
        .filter(|(name, _)| !name.starts_with('_'))
}

pub fn called_functions(trace: &Trace) -> BTreeSet<&str> {
    calls(trace).map(|(name, _)| name).collect()
}

pub fn culled_functions(trace: &Trace) -> BTreeSet<&str> {
    trace.culled.iter().map(|culling| &trace[culling.function].name[..]).collect()
}

/// The number of calls from each caller to each callee. The roots have the caller "".
pub fn edges(trace: &Trace) -> BTreeMap<(&str, &str), u64> {
    let mut edges = BTreeMap::new();
    let mut stack = Vec::new();
    for (name, call) in calls(trace) {
        stack.truncate(call.depth() as usize);
        *edges.entry((stack.last().copied().unwrap_or(""), name)).or_default() += 1;
        stack.push(name);
    }
    edges
}

/// The number of calls of `function` in which the thread was asleep for over 10 ms.
pub fn sleeps_in(trace: &Trace, function: &str) -> usize {
    let is_long_sleep_in = |call: &Call, span: &Span| {
        matches!(span.state, State::Asleep { .. })
            && (call.start <= span.start && span.end <= call.end)
            && (span.end - span.start).0 > 10_000_000
    };
    let states = trace.schedule.states();
    let mut count = 0;
    for thread in &trace.threads {
        let Some(spans) = states.get(&thread.tid) else { continue };
        let calls = thread.calls.iter().filter(|call| trace[call.function].name == function);
        count += calls.filter(|call| spans.iter().any(|span| is_long_sleep_in(call, span))).count();
    }
    count
}
