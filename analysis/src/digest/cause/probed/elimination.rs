//! Who ended a wait, found by ruling out every other thread.
//!
//! Only a thread of the process can end a wait on a private futex. One that was blocked too can only
//! have passed the wake-up on, as the writers in a queue do, and one that slept on did nothing. When
//! a whole server stalls behind one job, that leaves a single thread, however the job ended.

use funtrace_decoder::probe::{Party, ProbedThread, Sighting, State};
use funtrace_decoder::trace::Nanos;

use super::survey::{Doing, Part, range_of};
use super::waker::latest_end;
use crate::digest::FramedTrace;
use crate::digest::frames::Frame;
use crate::digest::time_range::TimeRange;
use crate::digest::track::Track;

/// A thread is blocked if it waits for others for this share of the time that it was seen.
const BLOCKED_SHARE: f64 = 0.8;

pub fn only_active(
    framed: &FramedTrace,
    frame: &Frame,
    waiter: &Party,
    part: &Part,
    in_chain: &[u64],
) -> Option<Party> {
    let is_lock = matches!(part.doing, Doing::Lock { timed_out: false, .. });
    let stretch = part.longest.filter(|_| is_lock)?;
    let threads = &framed.trace.probes.threads;
    let own = threads.get(&waiter.tid)?;
    let wait = own.sightings.iter().find(|sighting| sighting.seen == stretch.seen)?;
    if !matches!(&wait.state, State::Lock(lock) if lock.is_internal) {
        return None;
    }
    let end = latest_end(framed, frame, own, stretch)?;
    let is_other = |pid: u64, tid: u64| pid == waiter.pid && !in_chain.contains(&tid);
    // A thread that came and went between two looks is known only by its calls.
    let is_unprobed_and_active = |track: &Track| {
        let mut calls = track.calls_during(stretch.range);
        is_other(track.thread.pid, track.thread.tid)
            && !threads.contains_key(&track.thread.tid)
            && calls.any(|call| call.start > stretch.range.middle())
    };
    if framed.tracks.iter().any(is_unprobed_and_active) {
        return None;
    }
    let others = threads.values().filter(|other| is_other(other.thread.pid, other.thread.tid));
    let mut active = others.filter(|other| {
        !is_blocked(other, stretch.range, end) && !slept_on(other, stretch.range.middle(), end)
    });
    let only = active.next().filter(|_| active.next().is_none())?;
    Some(only.thread.clone())
}

/// Whether it could not go on by itself before `end`.
fn is_blocked(thread: &ProbedThread, wait: TimeRange, end: Nanos) -> bool {
    let needs_another = |sighting: &&Sighting| match &sighting.state {
        State::Lock(lock) if lock.holder.as_ref().is_some_and(|it| it.pid == thread.thread.pid) => {
            true
        }
        State::Lock(lock) => lock.is_internal && sighting.deadline.is_none_or(|time| time > end),
        _ => false,
    };
    let sightings = thread.during(wait.start, wait.end);
    let time = |sighting: &Sighting| range_of(sighting).clip(wait).length().0 as f64;
    let seen: f64 = sightings.iter().map(time).sum();
    let blocked: f64 = sightings.iter().filter(needs_another).map(time).sum();
    seen > 0.0 && blocked >= seen * BLOCKED_SHARE
}

/// Whether it was seen in one sleep from before `from` until after `end`.
fn slept_on(thread: &ProbedThread, from: Nanos, end: Nanos) -> bool {
    let covers = |sighting: &Sighting| sighting.from <= from && sighting.seen >= end;
    thread.sightings.iter().any(|sighting| !sighting.state.is_running() && covers(sighting))
}
