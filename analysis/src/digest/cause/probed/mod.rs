//! The cause of a slow frame, from what probing saw while it was overdue.
//!
//! `survey` divides one thread's time among the things that it did, and `place` finds where in the
//! code. This file follows the waits from thread to thread, with `waker` and `elimination` to find
//! the next where a lock names no holder. `sentences` writes the result.

mod elimination;
mod place;
mod sentences;
mod survey;
mod waker;

use funtrace_decoder::probe::{LockKind, Party, TargetKind};
use funtrace_decoder::trace::{Call, Nanos, Notes};
use serde::Serialize;

use crate::digest::FramedTrace;
use crate::digest::frames::Frame;
use crate::digest::time_range::{TimeRange, TimeSet};
use crate::digest::track::Track;
pub use sentences::Detail;
pub use survey::Doing;
use survey::{Part, Survey};

/// Less than this is too little to judge by, as is less than this share of the frame.
const MIN_SEEN: Nanos = Nanos(2_000_000);
const MIN_SEEN_SHARE: f64 = 0.1;
const MAX_CHAIN: usize = 8;

/// What was seen of one frame. All of it is sampled.
#[derive(Debug, Serialize)]
pub struct Probed {
    /// The part of the frame in which its thread was probed.
    pub seen_ns: u64,
    /// The frame's own thread, and then each thread that the one before it waited for.
    pub chain: Vec<Step>,
    /// The last thread of the chain waits for this earlier one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadlock_with: Option<Party>,
    /// The sources that were refused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub thread: Party,
    pub link: Link,
    /// What the thread did meanwhile, the main thing first.
    pub parts: Vec<Part>,
}

/// What ties a thread to the wait of the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    /// It is the frame's own thread.
    Own,
    /// It held the lock, or was the child or the thread that had to end.
    Holder,
    /// Several held the lock in turn, and this one for longest.
    LongestHolder,
    /// The scheduler's events show that it ended the wait.
    Waker,
    /// What it was doing ended when the wait did.
    GuessedWaker,
    /// Every other thread was blocked, or did not run.
    OnlyActive,
}

impl Probed {
    pub fn of(framed: &FramedTrace, frame: &Frame) -> Option<Probed> {
        let own = framed.tracks[frame.track].thread;
        let thread = framed.trace.probes.threads.get(&own.tid)?.thread.clone();
        let whole = TimeRange { start: frame.range.start - frame.unseen, ..frame.range };
        let survey = Survey::of_frame(framed, own.tid, whole, frame.is_cut);
        let needed = MIN_SEEN.0.max((whole.length().0 as f64 * MIN_SEEN_SHARE) as u64);
        if survey.seen.0 < needed || survey.parts.is_empty() {
            return None;
        }
        let mut probed = Probed {
            seen_ns: survey.seen.0,
            chain: vec![Step { thread, link: Link::Own, parts: survey.parts }],
            deadlock_with: None,
            missing: framed.trace.probes.missing.clone(),
        };
        while probed.chain.len() < MAX_CHAIN && probed.follow(framed, frame).is_some() {}
        Some(probed)
    }

    /// What the frame's own thread did for most of the time.
    pub fn main(&self) -> &Part {
        &self.chain[0].parts[0]
    }

    /// Whether it tells of the wait for a CPU.
    pub fn has_cpu_wait(&self) -> bool {
        self.chain[0].parts.iter().any(|part| part.doing.is_cpu_wait())
    }

    /// The functions that the threads were in, from the end of the chain and the innermost first.
    /// There are none if any function would have been held up as much.
    pub fn culprits(&self) -> Vec<String> {
        let parts = self.chain.iter().rev().filter_map(|step| step.parts.first());
        let blamed = parts.filter(|part| part.doing != Doing::Stopped);
        blamed.flat_map(|part| part.place.path.iter().rev().cloned()).collect()
    }

    /// Adds the thread that the last one waited for.
    fn follow(&mut self, framed: &FramedTrace, frame: &Frame) -> Option<()> {
        let last = self.chain.last()?;
        let wait = last.parts.first()?;
        let (thread, link, times) = match &wait.awaited {
            Some((holder, times)) if times.length().0 > wait.time_ns / 2 => {
                (holder.clone(), Link::Holder, times.ranges().collect())
            }
            Some((holder, times)) => {
                (holder.clone(), Link::LongestHolder, times.ranges().collect())
            }
            None => {
                let in_chain: Vec<u64> = self.chain.iter().map(|step| step.thread.tid).collect();
                let waiter = &last.thread;
                let (waker, link) =
                    waker::find(framed, frame, waiter, wait, &in_chain).or_else(|| {
                        let active =
                            elimination::only_active(framed, frame, waiter, wait, &in_chain)?;
                        Some((active, Link::OnlyActive))
                    })?;
                (waker, link, TimeSet::from_iter([wait.longest?.range]))
            }
        };
        if let Some(first) = self.chain.iter().position(|step| step.thread.tid == thread.tid) {
            self.deadlock_with = is_deadlock(&self.chain[first..]).then_some(thread);
            return None;
        }
        let parts = Survey::of_other(framed, thread.tid, &times).parts;
        self.chain.push(Step { thread, link, parts });
        Some(())
    }

    /// A word for the main thing that the frame's thread did.
    pub fn kind(&self) -> &'static str {
        match &self.main().doing {
            _ if self.deadlock_with.is_some() => "deadlock",
            Doing::Running | Doing::Unseen => "running",
            Doing::InKernel => "in_kernel",
            Doing::PageFaults { .. } | Doing::PagingIn => "page_faults",
            Doing::Spinning { .. } => "spinning",
            Doing::WaitingForCpu { .. } => "waiting_for_cpu",
            Doing::Throttled => "throttled",
            Doing::Lock {
                lock: LockKind::Mutex | LockKind::ReadWriteLock | LockKind::Stream,
                ..
            } => "lock",
            Doing::Lock { .. } => "waiting_for_thread",
            Doing::SystemCall { target, .. } => match target.as_ref().map(|target| target.kind) {
                Some(TargetKind::FileLock) => "file_lock",
                Some(TargetKind::Child) => "child_process",
                _ => "system_call",
            },
            Doing::Stopped => "stopped",
            Doing::Asleep { .. } => "asleep",
        }
    }

    /// It is equal for frames that have the same cause. So it has no ids, addresses, paths, lines
    /// or guesses, and no place where any place would have been hit.
    /// `traced` is the innermost traced function that is known to be slow.
    pub fn key(&self, traced: Option<&str>) -> String {
        let Part { doing, place, .. } = self.main();
        let function = place.own_function().unwrap_or_default();
        let subject = match doing {
            Doing::WaitingForCpu { .. } | Doing::Throttled | Doing::Stopped => String::new(),
            Doing::Lock { variable: Some(variable), .. } => variable.clone(),
            Doing::SystemCall { call, .. } => format!("{call} {function}"),
            doing if doing.is_computing() => {
                // How deep the samples agree differs from one frame to the next.
                let depth = place.path.iter().rposition(|name| Some(name.as_str()) == traced);
                let below = place.path.get(depth.unwrap_or(0) + 1).map(String::as_str);
                traced.filter(|_| depth.is_none()).or(below).unwrap_or(function).to_owned()
            }
            // The function that waits is often a wrapper, which every wait goes through.
            Doing::Lock { .. } => place.path[place.path.len().saturating_sub(2)..].join(" "),
            _ => function.to_owned(),
        };
        format!("{} {subject}", self.kind()).trim_end().to_owned()
    }
}

/// Threads that take turns at one lock can seem to wait for each other. In a deadlock each has a
/// holder on record, and all were seen in their waits for a common stretch of time.
fn is_deadlock(cycle: &[Step]) -> bool {
    let waits = || cycle.iter().map(|step| step.parts.first()?.longest);
    let Some(waits) = waits().collect::<Option<Vec<_>>>() else { return false };
    let last_start = waits.iter().map(|wait| wait.range.start).max().unwrap_or_default();
    let first_end = waits.iter().map(|wait| wait.seen).min().unwrap_or_default();
    cycle[1..].iter().all(|step| step.link == Link::Holder)
        && cycle.iter().all(|step| !step.parts[0].is_repeated)
        && first_end - last_start >= MIN_SEEN
}

/// The calls that lasted through most of a range, the outermost first. A busy thread's earlier
/// events are often lost, so a call whose entry is lost needs to have less of it.
fn lasting_calls<'a>(track: &'a Track, range: TimeRange) -> impl Iterator<Item = &'a Call> {
    track.calls_during(range).filter(move |call| {
        let divisor = if call.notes().contains(Notes::ENTRY_LOST) { 8 } else { 2 };
        TimeRange::of(call).clip(range).length().0 > range.length().0 / divisor
    })
}

fn track_of<'a>(framed: &'a FramedTrace, tid: u64) -> Option<&'a Track<'a>> {
    framed.tracks.iter().rfind(|track| track.thread.tid == tid)
}
