//! What a trace must still show when its ring has wrapped.

use std::collections::HashMap;

use funtrace_decoder::symbols::Search;
use funtrace_decoder::trace::{Call, Nanos, Notes, Thread};
use funtrace_decoder::{Recording, Selection, Trace};

const MAX_CUTS: usize = 100;

/// The decoder moves times that coincide apart, by a nanosecond each.
const TOLERANCE: Nanos = Nanos(5);

/// Drops the events before each call's start and end in turn. The calls after the cut must be those
/// of the whole trace, with the same parents, or with a further ancestor if a parent left no event.
pub fn check_every_cut(recording: &Recording, name: &str) {
    let everything = Selection::default();
    let search = Search::default();
    let mut with_names = Vec::new();
    recording.write_with_symbols(&everything, &search, &mut with_names).unwrap();
    let recording = Recording::from_bytes(name, with_names).unwrap();
    let since = |oldest_event_time| {
        let selection = Selection { oldest_event_time, raw_timestamps: true, ..everything.clone() };
        recording.trace(&selection, &search).unwrap()
    };

    let whole = since(None);
    let calls: Vec<&Call> = whole.threads.iter().flat_map(|thread| &thread.calls).collect();
    for call in &calls {
        let function = &whole[call.function].name;
        assert!(!call.notes().contains(Notes::END_GUESSED), "{name}: {function} was guessed");
    }
    let rate = u128::from(recording.summary(&everything).unwrap().last().unwrap().ticks_per_second);
    let cuts = calls.iter().flat_map(|call| [call.start, call.end]);
    for cut in cuts.step_by(1 + 2 * calls.len() / MAX_CUTS).map(|time| time - TOLERANCE) {
        let part = since(Some((u128::from(cut.0) * rate / 1_000_000_000) as u64));
        for thread in &whole.threads {
            let empty = Thread::default();
            let kept = part.threads.iter().find(|other| other.tid == thread.tid).unwrap_or(&empty);
            let all = Tree::new(&whole, thread);
            let kept = Tree::new(&part, kept);
            if let Err(problem) = all.compare(&kept, cut) {
                panic!("{name}, cut at {}: {problem}\nwhole:\n{all}\ncut:\n{kept}", cut.0);
            }
        }
    }
}

/// The calls of one thread, each with the position of its caller.
struct Tree<'a> {
    trace: &'a Trace,
    calls: &'a [Call],
    parents: Vec<Option<usize>>,
}

impl<'a> Tree<'a> {
    fn new(trace: &'a Trace, thread: &'a Thread) -> Tree<'a> {
        let mut open = Vec::new();
        let parent = |(index, call): (usize, &Call)| {
            open.truncate(call.depth() as usize);
            open.push(index);
            open.len().checked_sub(2).map(|depth| open[depth])
        };
        let parents = thread.calls.iter().enumerate().map(parent).collect();
        Tree { trace, calls: &thread.calls, parents }
    }

    fn name(&self, index: usize) -> &str {
        &self.trace[self.calls[index].function].name
    }

    /// Checks that `kept` has exactly those of these calls that have an event after `cut`.
    fn compare(&self, kept: &Tree, cut: Nanos) -> Result<(), String> {
        // Maps the position of a call here to its position in `kept`.
        let mut found = HashMap::new();
        for (index, call) in kept.calls.iter().enumerate() {
            let is_close = |a: Nanos, b: Nanos| a.0.abs_diff(b.0) <= TOLERANCE.0;
            let is_same = |&own: &usize| {
                let Call { start, end, .. } = self.calls[own];
                is_close(end, call.end)
                    && (is_close(start, call.start) || call.notes().contains(Notes::ENTRY_LOST))
                    && self.name(own) == kept.name(index)
                    && !found.contains_key(&own)
            };
            let earliest =
                if call.notes().contains(Notes::ENTRY_LOST) { Nanos(0) } else { call.start };
            let first = self.calls.partition_point(|own| own.start + TOLERANCE < earliest);
            let own = (first..self.calls.len()).find(is_same);
            let own = own.ok_or_else(|| format!("{} is invented", kept.name(index)))?;
            let mut ancestors = std::iter::successors(self.parents[own], |&at| self.parents[at]);
            if ancestors.find_map(|at| found.get(&at).copied()) != kept.parents[index] {
                return Err(format!("{} has the wrong caller", kept.name(index)));
            }
            found.insert(own, index);
        }
        let must_be_kept = |call: &Call| {
            // A thunk's return is taken for a call only with its entry, which gcc does not log.
            let is_thunk = self.trace[call.function].name.contains("thunk");
            let has_event_left = match call.notes() {
                notes if notes.is_empty() && !is_thunk => call.end > cut + TOLERANCE,
                notes => call.start > cut + TOLERANCE && !notes.contains(Notes::RESUMED),
            };
            has_event_left && !call.notes().contains(Notes::ENTRY_LOST)
        };
        match (0..self.calls.len())
            .find(|own| must_be_kept(&self.calls[*own]) && !found.contains_key(own))
        {
            Some(missing) => Err(format!("{} is missing", self.name(missing))),
            None => Ok(()),
        }
    }
}

impl std::fmt::Display for Tree<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.calls.iter().enumerate().try_for_each(|(index, call)| {
            let (indent, notes) = ("  ".repeat(call.depth() as usize), call.notes());
            writeln!(f, "{indent}{} {}..{} {notes:?}", self.name(index), call.start.0, call.end.0)
        })
    }
}
