//! Who ended a wait that names no holder, such as for a condition variable or a spin.
//!
//! Only ftrace records that. Without it, the suspect is a thread that did one thing for most of the
//! wait and stopped doing it as the wait ended. If several did, none is named unless one stands out.

use std::cmp::Reverse;
use std::hash::Hash;

use funtrace_decoder::probe::{Party, ProbedThread, Sighting, State, TargetKind};
use funtrace_decoder::thread_states::Waker;
use funtrace_decoder::trace::{Nanos, Notes};
use rustc_hash::FxHashSet;

use super::survey::{Doing, Part, Stretch, heaviest, range_of, tally};
use super::{Link, lasting_calls, track_of};
use crate::digest::FramedTrace;
use crate::digest::frames::Frame;
use crate::digest::time_range::TimeRange;
use crate::digest::track::WaitKind;

/// The suspect's work may end this share of the wait's length before the wait does.
const MARGIN_DIVISOR: u64 = 8;
/// A look at a thread may have been this much earlier than its time says.
const TIMING_SLACK: Nanos = Nanos(1_000_000);
/// A thread that has been woken seldom waits this long for a CPU.
const LONGEST_WAKING: Nanos = Nanos(30_000_000);
/// Samples are weaker evidence than traced calls, so they must cover this much of the wait.
const SAMPLED_SHARE: f64 = 0.95;

struct Suspect<'a> {
    thread: Party,
    /// How much of the frame the traced call covers that ended with the wait, and when it ended.
    traced: Option<(Nanos, Nanos)>,
    /// What it was doing for most of the wait.
    sighting: Option<&'a Sighting>,
}

/// A wait, and the times between which its waker must have finished.
struct Ending {
    wait: TimeRange,
    earliest: Nanos,
    latest: Nanos,
}

pub fn find(
    framed: &FramedTrace,
    frame: &Frame,
    waiter: &Party,
    part: &Part,
    in_chain: &[u64],
) -> Option<(Party, Link)> {
    let Stretch { range, seen } = part.longest.filter(|_| has_waker(part, waiter))?;
    let threads = &framed.trace.probes.threads;
    let own = threads.get(&waiter.tid)?;
    let latest = latest_end(framed, frame, own, Stretch { range, seen })?;
    match recorded_waker(framed, waiter.tid, range) {
        Some(Waker::Interrupt) => return None,
        Some(Waker::Thread(task)) => {
            let unprobed = Party { pid: waiter.pid, tid: task.tid, name: task.name.to_string() };
            let known = threads.get(&task.tid).map(|thread| thread.thread.clone());
            return Some((known.unwrap_or(unprobed), Link::Waker));
        }
        None => {}
    }
    let ending = Ending {
        wait: range.clip(frame.range),
        earliest: seen - Nanos(range.length().0 / MARGIN_DIVISOR),
        latest,
    };
    let earliest_waking = (seen - TIMING_SLACK).max(latest - LONGEST_WAKING);
    let own_wait = main_sighting(own, ending.wait)?;
    let traced = framed.tracks.iter().map(|track| track.thread);
    let traced = traced.map(|it| Party { pid: it.pid, tid: it.tid, name: it.name.clone() });
    let mut known: FxHashSet<u64> = in_chain.iter().copied().collect();
    let others = threads.values().map(|thread| thread.thread.clone()).chain(traced);
    let suspects = (others.filter(|other| other.pid == waiter.pid && known.insert(other.tid)))
        .filter(|other| !slept_through(framed, other.tid, earliest_waking, latest))
        .filter_map(|other| suspect(framed, frame, other, &ending))
        .filter(|suspect| suspect.sighting.is_none_or(|it| !is_victim(it, own_wait, in_chain)));
    choose(suspects.collect(), ending.latest).map(|thread| (thread, Link::GuessedWaker))
}

/// By when a thread's wait was over. `None` if it is not.
pub fn latest_end(
    framed: &FramedTrace,
    frame: &Frame,
    waiter: &ProbedThread,
    Stretch { range, seen }: Stretch,
) -> Option<Nanos> {
    let next_look = waiter.sightings.iter().map(|sighting| sighting.seen).find(|&time| time > seen);
    let ends =
        [next_look.map(|it| it.max(range.end)), recorded_end(framed, waiter.thread.tid, seen)];
    (next_look.is_some() || !frame.is_cut)
        .then(|| ends.into_iter().flatten().fold(frame.range.end, Nanos::min))
}

/// Whether the part is one wait that another thread of the process can have ended.
fn has_waker(part: &Part, waiter: &Party) -> bool {
    let is_internal = match &part.doing {
        Doing::Spinning { .. } | Doing::Lock { timed_out: false, .. } => true,
        Doing::SystemCall { target: Some(target), .. } => match &target.party {
            Some(party) => party.pid == waiter.pid,
            None => target.kind == TargetKind::Other && target.name == "eventfd",
        },
        _ => false,
    };
    is_internal && !part.is_repeated
}

/// By when the thread's states or its traced calls show a wait to be over that was seen at `time`.
fn recorded_end(framed: &FramedTrace, tid: u64, time: Nanos) -> Option<Nanos> {
    let track = track_of(framed, tid)?;
    let moment = TimeRange { start: time, end: time + Nanos(1) };
    let mut sleeps =
        track.waits_during(moment).filter(|it| matches!(it.kind, WaitKind::Asleep { .. }));
    let call_end = track.stack_at(time).last().map(|call| call.end);
    sleeps.next().map(|sleep| sleep.range.end).into_iter().chain(call_end).min()
}

/// Whether the thread's states show it in one sleep between these times, in which it woke nobody.
fn slept_through(framed: &FramedTrace, tid: u64, start: Nanos, end: Nanos) -> bool {
    let Some(track) = track_of(framed, tid) else { return false };
    track.waits_during(TimeRange { start, end }).any(|wait| {
        matches!(wait.kind, WaitKind::Asleep { .. })
            && wait.range.start <= start
            && wait.range.end >= end
    })
}

fn recorded_waker<'a>(framed: &'a FramedTrace, tid: u64, range: TimeRange) -> Option<&'a Waker> {
    track_of(framed, tid)?.waits_during(range).find_map(|wait| match &wait.kind {
        WaitKind::Asleep { waker, .. }
            if wait.range.clip(range).length().0 > range.length().0 / 2 =>
        {
            waker.as_ref()
        }
        _ => None,
    })
}

/// A sighting in the state that the thread was in for longest.
fn main_sighting(thread: &ProbedThread, range: TimeRange) -> Option<&Sighting> {
    let sightings = thread.during(range.start, range.end);
    let time = |sighting| range_of(sighting).clip(range).length().0;
    let (state, _) = heaviest(sightings.iter().map(|sighting| (&sighting.state, time(sighting))))?;
    sightings.iter().filter(|sighting| sighting.state == *state).max_by_key(|it| time(it))
}

fn suspect<'a>(
    framed: &'a FramedTrace,
    frame: &Frame,
    thread: Party,
    ending: &Ending,
) -> Option<Suspect<'a>> {
    let track = track_of(framed, thread.tid);
    let call = track.into_iter().flat_map(|track| lasting_calls(track, ending.wait)).find(|call| {
        (ending.earliest..=ending.latest).contains(&call.end)
            && !call.notes().contains(Notes::RUNNING)
    });
    let traced = call.map(|call| (TimeRange::of(call).clip(frame.range).length(), call.end));
    let probed = framed.trace.probes.threads.get(&thread.tid);
    (traced.is_some() || probed.is_some_and(|probed| has_moved_on(framed, probed, ending))).then(
        || Suspect {
            thread,
            traced,
            sighting: probed.and_then(|it| main_sighting(it, ending.wait)),
        },
    )
}

/// Whether something that held of the thread throughout the wait had ceased by the next look: that
/// it ran, that it was in one sleep, or that it was in some function.
fn has_moved_on(framed: &FramedTrace, thread: &ProbedThread, ending: &Ending) -> bool {
    let early = TimeRange { end: ending.earliest, ..ending.wait };
    let during: Vec<&Sighting> = thread.during(early.start, early.end).iter().collect();
    let later = || thread.sightings.iter().filter(|sighting| sighting.seen >= ending.latest);
    let sleep_start =
        |sighting: &Sighting| [(!sighting.state.is_running()).then_some(sighting.from)];
    let functions = |sighting: &Sighting| {
        framed.trace.probes.stack(sighting).map(|frame| frame.function).collect::<FxHashSet<_>>()
    };
    // A thread that is in the kernel gives no samples.
    let has_stack = |sighting: &&Sighting| sighting.stack.is_some();
    let with_stacks: Vec<&Sighting> = during.iter().copied().filter(has_stack).collect();
    has_ceased(&during, later().next(), early, sleep_start)
        || has_ceased(&with_stacks, later().take(2).find(has_stack), early, functions)
}

/// Whether `after` lacks a feature that nearly all of the sightings in `range` have.
fn has_ceased<Features: IntoIterator<Item: Eq + Hash>>(
    during: &[&Sighting],
    after: Option<&Sighting>,
    range: TimeRange,
    features: impl Fn(&Sighting) -> Features,
) -> bool {
    let Some(after) = after else { return false };
    let remaining: FxHashSet<_> = features(after).into_iter().collect();
    let time = |sighting: &Sighting| range_of(sighting).clip(range).length().0;
    let seen: u64 = during.iter().map(|sighting| time(sighting)).sum();
    let votes = during.iter().flat_map(|sighting| {
        let time = time(sighting);
        features(sighting).into_iter().map(move |feature| (feature, time))
    });
    let is_lasting = |weight: u64| weight as f64 >= seen as f64 * SAMPLED_SHARE;
    seen > range.length().0 / 3
        && tally(votes)
            .iter()
            .any(|(feature, weight)| is_lasting(*weight) && !remaining.contains(feature))
}

/// Whether the other thread waited for the same thing, or for a thread that was itself waiting.
fn is_victim(other: &Sighting, own: &Sighting, in_chain: &[u64]) -> bool {
    let is_same_wait = match (&other.state, &own.state) {
        (State::Lock(theirs), State::Lock(ours)) => theirs.address == ours.address,
        (State::Spinning { .. }, State::Spinning { .. }) => true,
        _ => false,
    };
    is_same_wait
        || (other.stack.is_some() && other.stack == own.stack)
        || other.state.awaited().is_some_and(|holder| in_chain.contains(&holder.tid))
}

fn choose(mut suspects: Vec<Suspect>, end: Nanos) -> Option<Party> {
    // The chain reaches a holder through the suspect that waited for it.
    let holders: Vec<u64> =
        suspects.iter().filter_map(|it| Some(it.sighting?.state.awaited()?.tid)).collect();
    suspects.retain(|suspect| !holders.contains(&suspect.thread.tid));
    // A thread that was idle is more likely to have been woken by the same event, or by the waiter.
    // Samples cannot tell which of the two woke first.
    let is_idle = |suspect: &Suspect| {
        let state = suspect.sighting.map(|sighting| &sighting.state);
        matches!(state, Some(State::Lock(lock)) if lock.holder.is_none())
    };
    suspects.retain(|suspect| suspect.traced.is_some() || !is_idle(suspect));
    prefer(&mut suspects, |suspect| !is_idle(suspect));
    prefer(&mut suspects, |suspect| suspect.traced.is_some());
    suspects.sort_by_key(|suspect| Reverse(suspect.traced));
    let stands_out = match &suspects[..] {
        [_] => true,
        [first, second, ..] => {
            let ((length, ended), (other_length, _)) = first.traced.zip(second.traced)?;
            let mut other_ends = suspects[1..].iter().filter_map(|it| Some(it.traced?.1));
            length.0 / 5 * 4 > other_length.0
                || other_ends.all(|it| (end - it).0 / 10 > (end - ended).0)
        }
        [] => false,
    };
    stands_out.then(|| suspects.swap_remove(0).thread)
}

/// Keeps those that are preferred, if there are any.
fn prefer(suspects: &mut Vec<Suspect>, is_preferred: impl Fn(&Suspect) -> bool) {
    if suspects.iter().any(&is_preferred) {
        suspects.retain(is_preferred);
    }
}
