//! A track is one thread of the trace, indexed to find its calls and waits in a range of time.

use std::cell::OnceCell;

use funtrace_decoder::names::Pattern;
use funtrace_decoder::state_filter::{TimeInStates, unbroken_runs};
use funtrace_decoder::thread_states::{Reason, Span, State, Task, Waker};
use funtrace_decoder::trace::{Call, FunctionId, Nanos, Notes, Thread, Trace};
use serde::Serialize;

use super::time_range::{TimeRange, TimeSet};
use crate::load::Marks;
use crate::profile::{FIRST_MADE_UP_ID, split_location};

pub struct Track<'a> {
    pub thread: &'a Thread,
    /// Disjoint and in order.
    pub waits: Vec<Wait>,
    /// The times at which the thread's state is known. If there are none, waits are recognised by
    /// their names.
    pub watched: TimeSet,
    /// It is parked, and the tables leave it out.
    pub is_left_out: bool,
    /// If only some states count in the tables, the thread's time in those.
    pub counted: Option<TimeInStates>,
    /// The index of each call's parent, computed on first use.
    parents: OnceCell<Vec<u32>>,
}

pub struct Wait {
    pub range: TimeRange,
    pub kind: WaitKind,
}

pub enum WaitKind {
    /// A call whose name says that it waits.
    Named(FunctionId),
    Asleep {
        reason: Reason,
        waker: Option<Waker>,
    },
    Cpu {
        preempted_by: Option<Task>,
    },
}

/// A thread, as the digest names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct ThreadName {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tid: Option<u64>,
}

impl From<&Task> for ThreadName {
    fn from(task: &Task) -> ThreadName {
        ThreadName { name: task.name.to_string(), tid: Some(task.tid) }
    }
}

/// A name without the `(file:line)` that a Chrome trace may add.
pub fn without_location(name: &str) -> &str {
    split_location(name).map_or(name, |(name, ..)| name)
}

/// Whether each function is a wait by its name.
pub fn wait_functions(trace: &Trace, patterns: &[Pattern]) -> Vec<bool> {
    let is_wait = |name: &str| {
        let last_word = without_location(name).rsplit('.').next().unwrap_or_default();
        last_word.to_ascii_lowercase().contains("wait")
            || name.starts_with("GpuMutex.wait.")
            || patterns
                .iter()
                .any(|pattern| pattern.matches(name) || pattern.matches(without_location(name)))
    };
    trace.functions.iter().map(|function| is_wait(&function.name)).collect()
}

pub fn index_threads<'a>(trace: &'a Trace, marks: &Marks, is_wait: &[bool]) -> Vec<Track<'a>> {
    let states = trace.schedule.states();
    let track = |thread: &'a Thread| {
        let spans = states.get(&thread.tid).map_or(&[][..], Vec::as_slice);
        let mut watched: Vec<TimeRange> = spans.iter().map(range_of).collect();
        // A Chrome trace may have tracks that are not threads, such as a GPU's.
        if marks.system_trace.is_empty() {
            let runs = unbroken_runs(trace, thread, spans).into_iter();
            watched.extend(runs.map(|(start, end)| TimeRange { start, end }));
        }
        watched.sort_by_key(|range| range.start);
        let waits = if watched.is_empty() {
            named_waits(&thread.calls, is_wait)
        } else {
            spans.iter().filter_map(wait_of).collect()
        };
        Track {
            thread,
            waits,
            watched: watched.into_iter().collect(),
            is_left_out: false,
            counted: None,
            parents: OnceCell::new(),
        }
    };
    trace.threads.iter().map(track).collect()
}

fn range_of(span: &Span) -> TimeRange {
    TimeRange { start: span.start, end: span.end }
}

fn wait_of(span: &Span) -> Option<Wait> {
    let kind = match span.state.clone() {
        State::Running { .. } => return None,
        State::Asleep { reason, waker } => WaitKind::Asleep { reason, waker },
        State::Waiting { preempted_by } => WaitKind::Cpu { preempted_by },
    };
    Some(Wait { range: range_of(span), kind })
}

/// The outermost calls that are named as waits, so that a wait inside a wait counts once.
fn named_waits(calls: &[Call], is_wait: &[bool]) -> Vec<Wait> {
    let mut waits: Vec<Wait> = Vec::new();
    if is_wait.contains(&true) {
        for call in calls.iter().filter(|call| is_wait[call.function.0 as usize]) {
            if waits.last().is_none_or(|last| last.range.end <= call.start) {
                waits.push(Wait {
                    range: TimeRange::of(call),
                    kind: WaitKind::Named(call.function),
                });
            }
        }
    }
    waits
}

impl Track<'_> {
    pub fn name(&self) -> ThreadName {
        let Thread { name, tid, .. } = self.thread;
        ThreadName { name: name.clone(), tid: (*tid < FIRST_MADE_UP_ID).then_some(*tid) }
    }

    pub fn has_states(&self) -> bool {
        self.watched.length() > Nanos(0)
    }

    /// How much of a range counts in the tables.
    pub fn counted_time(&self, range: TimeRange) -> Nanos {
        self.counted.as_ref().map_or(range.length(), |it| it.between(range.start, range.end))
    }

    /// The times at which nothing shows whether the thread was working, even if it was in a call.
    pub fn unobserved(&self) -> TimeSet {
        if self.has_states() {
            return self.watched.complement();
        }
        // A thread that logs nothing up to a snapshot may be stuck in a loop, or parked.
        let mut silences = Vec::new();
        let mut last_event = Nanos(0);
        let mut calls = self.thread.calls.iter().peekable();
        let mut snapshot = None;
        while let Some(call) = calls.next() {
            if call.notes().contains(Notes::RUNNING) {
                last_event = last_event.max(call.start);
                snapshot = Some(call.end);
            } else {
                last_event = last_event.max(call.end);
            }
            if calls.peek().is_none_or(|next| next.depth() == 0) {
                silences.extend(snapshot.take().map(|end| TimeRange { start: last_event, end }));
            }
        }
        silences.into_iter().collect()
    }

    /// The calls in progress at `time`, the outermost first.
    pub fn stack_at(&self, time: Nanos) -> Vec<&Call> {
        let calls = &self.thread.calls;
        let parents = self.parents.get_or_init(|| parents(calls));
        let latest = calls.partition_point(|call| call.start <= time).checked_sub(1);
        let outwards = std::iter::successors(latest, |&index| {
            let parent = parents[index] as usize;
            (parent != index).then_some(parent)
        });
        let mut stack: Vec<&Call> =
            outwards.map(|index| &calls[index]).filter(|call| call.end > time).collect();
        stack.reverse();
        stack
    }

    /// The calls that overlap `bounds`, parents first.
    pub fn calls_during(&self, bounds: TimeRange) -> impl Iterator<Item = &Call> {
        let calls = &self.thread.calls;
        let later = &calls[calls.partition_point(|call| call.start < bounds.start)..];
        let earlier =
            self.stack_at(bounds.start).into_iter().filter(move |call| call.start < bounds.start);
        earlier.chain(later.iter().take_while(move |call| call.start < bounds.end))
    }

    /// The calls made within the call at `index`.
    pub fn calls_under(&self, index: usize) -> impl Iterator<Item = &Call> {
        let depth = self.thread.calls[index].depth();
        self.thread.calls[index + 1..].iter().take_while(move |call| call.depth() > depth)
    }

    pub fn waits_during(&self, bounds: TimeRange) -> impl Iterator<Item = &Wait> {
        let first = self.waits.partition_point(|wait| wait.range.end <= bounds.start);
        self.waits[first..].iter().take_while(move |wait| wait.range.start < bounds.end)
    }
}

/// The position of each call's parent. An outermost call is its own parent.
fn parents(calls: &[Call]) -> Vec<u32> {
    let mut open: Vec<u32> = Vec::new();
    let parent_of = |(call, index): (&Call, u32)| {
        open.truncate(call.depth() as usize);
        let parent = open.last().copied().unwrap_or(index);
        open.push(index);
        parent
    };
    calls.iter().zip(0..u32::MAX).map(parent_of).collect()
}
