//! What a timeline shows beside the calls: its origin, lost events, culling and warnings.

use std::collections::BTreeMap;

use super::Naming;
use super::labels::when_and_where;
use crate::thread_states::Watch;
use crate::trace::{Nanos, Trace};

/// The category of every slice that is not a call.
pub const CATEGORY: &str = "funtrace";

pub struct Mark {
    /// `None` if the mark is about the whole trace.
    pub pid: Option<u64>,
    pub name: String,
    pub start: Nanos,
    /// `None` for an instant.
    pub end: Option<Nanos>,
}

pub fn marks(trace: &Trace, naming: Naming) -> Vec<Mark> {
    let first_calls = trace.threads.iter().filter_map(|thread| thread.calls.first());
    let beginning = first_calls.map(|call| call.start).min().unwrap_or_default();
    // An instant before the first call would only stretch the timeline.
    let instant =
        |pid, name, time: Nanos| Mark { pid, name, start: time.max(beginning), end: None };

    let mut marks = Vec::new();
    for process in &trace.processes {
        let origin = when_and_where(trace, process.pid, beginning);
        marks.extend(
            origin.map(|text| instant(Some(process.pid), format!("recorded {text}"), beginning)),
        );
    }
    for warning in &trace.warnings {
        marks.push(instant(None, format!("warning: {warning}"), beginning));
    }
    // One mark for each moment: a viewer stacks them, and hundreds of functions are culled at once.
    let mut changes: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for culling in &trace.culled {
        let restored = culling.until.map(|time| (time, "restored"));
        for (time, verb) in [(culling.from, "culled")].into_iter().chain(restored) {
            let functions = changes.entry((culling.pid, time.max(beginning), verb)).or_default();
            functions.push(naming.label(&trace[culling.function]).to_string());
        }
    }
    for ((pid, time, verb), functions) in changes {
        marks.push(instant(Some(pid), format!("{verb}: {}", functions.join("; ")), time));
    }
    for thread in &trace.threads {
        for note in thread.notes_by_call(1).outside_calls() {
            let name = format!("note in thread {}: {note}", thread.tid);
            marks.push(instant(Some(thread.pid), name, note.time));
        }
        for &(start, end) in trace.losses(thread) {
            let name = format!("events lost: {} {}", thread.name, thread.tid);
            marks.push(Mark { pid: Some(thread.pid), name, start, end: Some(end) });
        }
    }
    for loss in trace.schedule.losses().filter(|loss| !is_between_kept_calls(trace, loss)) {
        let name = "scheduler events lost".to_owned();
        marks.push(Mark { pid: Some(loss.pid), name, start: loss.from, end: Some(loss.to) });
    }
    marks
}

/// `run --slowest` keeps scheduler events only for the calls that it keeps.
fn is_between_kept_calls(trace: &Trace, loss: &Watch) -> bool {
    let middle = loss.from + Nanos((loss.to - loss.from).0 / 2);
    let threads = trace.threads.iter().filter(|thread| thread.pid == loss.pid);
    let mut gaps = threads.flat_map(|thread| &thread.gaps);
    // There is no gap in the events if one kept call follows another.
    let is_in_kept_call = trace.kept_calls.iter().any(|it| (it.start..it.end).contains(&middle));
    trace.keeps_only_slowest()
        && (!is_in_kept_call || gaps.any(|&(from, to)| (from..to).contains(&middle)))
}
