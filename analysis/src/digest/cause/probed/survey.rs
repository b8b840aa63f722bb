//! Divides a thread's time among the things that it was seen doing.

use std::cmp::Reverse;
use std::hash::Hash;

use funtrace_decoder::probe::{LockKind, Party, ProbedThread, Sighting, State, Target, Usage};
use funtrace_decoder::trace::Nanos;
use serde::Serialize;

use super::place::{Place, Places};
use crate::digest::FramedTrace;
use crate::digest::time_range::{TimeRange, TimeSet};
use crate::digest::track::WaitKind;
use crate::profile::IndexMap;

const MAX_PARTS: usize = 3;
/// A lesser part is told of if it has this share of the time.
const NOTABLE_SHARE: f64 = 0.15;
/// The longer a call runs the more it is preempted, which must not hide the call. So a wait for a
/// CPU comes first only if it is this many times the rest of the excess.
const CPU_WAIT_HANDICAP: u64 = 8;
/// The kernel counts CPU time late, and system time in steps, by up to this much.
const ACCOUNTING_NANOS: u64 = 10_000_000;
/// If the kernel's time per page fault is more than this, it was doing something else.
const LONGEST_PAGE_FAULT_NANOS: u64 = 200_000;
const MAX_RIVALS: usize = 6;
const MIN_RIVAL_SHARE: f64 = 0.02;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "doing", rename_all = "snake_case")]
pub enum Doing {
    Running,
    InKernel,
    PageFaults {
        count: u64,
    },
    Spinning {
        variable: Option<String>,
    },
    WaitingForCpu {
        rivals: Vec<RivalShare>,
    },
    Throttled,
    Lock {
        lock: LockKind,
        variable: Option<String>,
        timed_out: bool,
    },
    SystemCall {
        call: String,
        target: Option<Target>,
    },
    PagingIn,
    Stopped,
    Asleep {
        kernel_function: Option<String>,
    },
    /// The thread was not probed, so only its traced calls are known.
    Unseen,
}

impl Doing {
    pub fn is_computing(&self) -> bool {
        matches!(self, Doing::Running | Doing::InKernel | Doing::PageFaults { .. })
    }

    pub fn is_cpu_wait(&self) -> bool {
        matches!(self, Doing::WaitingForCpu { .. } | Doing::Throttled)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RivalShare {
    #[serde(flatten)]
    pub party: Party,
    /// Of the CPU's time.
    pub percent: u64,
}

/// One thing that a thread did.
#[derive(Debug, Serialize)]
pub struct Part {
    #[serde(flatten)]
    pub doing: Doing,
    pub time_ns: u64,
    #[serde(flatten)]
    pub place: Place,
    /// It is made of many waits, none of which has half of the time.
    pub is_repeated: bool,
    #[serde(skip)]
    pub(super) longest: Option<Stretch>,
    /// Who it waited for longest, and when.
    #[serde(skip)]
    pub(super) awaited: Option<(Party, TimeSet)>,
}

/// One unbroken wait.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub range: TimeRange,
    /// The last moment at which it was seen.
    pub seen: Nanos,
}

pub struct Survey {
    pub seen: Nanos,
    /// The main thing first.
    pub parts: Vec<Part>,
}

/// A sighting, and how much of it counts.
pub type Weighted<'a> = (&'a Sighting, u64);

impl Survey {
    /// Of the frame's own thread. Unless the frame `is_cut`, what was seen after it is not of it.
    pub fn of_frame(framed: &FramedTrace, tid: u64, frame: TimeRange, is_cut: bool) -> Survey {
        let places = Places::new(framed, tid, Some(frame));
        let was_seen_within = |sighting: &Sighting| {
            sighting.seen >= frame.start && (is_cut || sighting.seen <= frame.end)
        };
        Survey::new(framed, tid, &TimeSet::from_iter([frame]), &places, was_seen_within)
    }

    /// Of a thread that another was waiting for at these times.
    pub fn of_other(framed: &FramedTrace, tid: u64, times: &TimeSet) -> Survey {
        let places = Places::new(framed, tid, None);
        let mut survey = Survey::new(framed, tid, times, &places, |_| true);
        if survey.parts.is_empty() {
            survey.parts.push(Part::new(Doing::Unseen, 0, Place::default()));
        }
        if let Some(longest) = times.ranges().max_by_key(|range| range.length()) {
            places.refine(&mut survey.parts[0].place, longest);
        }
        survey
    }

    fn new(
        framed: &FramedTrace,
        tid: u64,
        times: &TimeSet,
        places: &Places,
        counts: impl Fn(&Sighting) -> bool,
    ) -> Survey {
        let bounds = hull(times.ranges());
        let (Some(thread), Some(bounds)) = (framed.trace.probes.threads.get(&tid), bounds) else {
            return Survey { seen: Nanos(0), parts: Vec::new() };
        };
        let sightings = thread.during(bounds.start, bounds.end).iter().filter(|it| counts(it));
        let weighted = sightings.map(|sighting| (sighting, times.overlap(range_of(sighting)).0));
        let (running, asleep): (Vec<Weighted>, Vec<Weighted>) =
            weighted.partition(|(sighting, _)| sighting.state.is_running());
        let seen = total(&running).saturating_add(total(&asleep));

        let mut waits: IndexMap<_, Vec<Weighted>> = IndexMap::default();
        for &(sighting, time) in &asleep {
            let key = (without_parties(&sighting.state), places.own_function(sighting));
            waits.entry(key).or_default().push((sighting, time));
        }
        let mut parts: Vec<Part> =
            waits.values().filter_map(|wait| wait_part(wait, bounds, places)).collect();
        let recorded = recorded_cpu_wait(framed, tid, &running, times);
        let cpu_wait = cpu_wait(&running, total(&asleep)).max(recorded).min(total(&running));
        parts.push(running_part(&running, total(&running) - cpu_wait, places));
        parts.sort_by_key(|part| Reverse(part.time_ns));

        let is_notable =
            |time: u64, whole: u64| time > 0 && time as f64 >= whole as f64 * NOTABLE_SHARE;
        let rest = seen - cpu_wait;
        let excess = other_excess(times.length().0, framed.frames.typical.0, seen, cpu_wait);
        let is_spin = matches!(parts[0].doing, Doing::Spinning { .. });
        // Of another thread, what it had to do matters most.
        let comes_first = places.is_of_frame() && !is_spin && cpu_wait / CPU_WAIT_HANDICAP > excess;
        let lesser = parts.split_off(1).into_iter().filter(|part| is_notable(part.time_ns, rest));
        parts.extend(lesser);
        if comes_first && excess < super::MIN_SEEN.0 {
            parts.clear();
        }
        parts.truncate(MAX_PARTS - 1);
        if comes_first || is_notable(cpu_wait, seen) {
            let part = Part::new(why_no_cpu(thread, bounds, cpu_wait), cpu_wait, Place::default());
            parts.insert(if comes_first { 0 } else { parts.len() }, part);
        }
        Survey { seen: Nanos(seen), parts }
    }
}

/// How much of a frame's delay is not a wait for a CPU, if the part that was `seen` stands for it all.
fn other_excess(length: u64, typical: u64, seen: u64, cpu_wait: u64) -> u64 {
    let rest = (length.max(seen) as f64 * (1.0 - cpu_wait as f64 / seen.max(1) as f64)) as u64;
    // If typical frames are about as slow, then what they all do is the cause.
    let is_delayed = length.saturating_sub(typical) > (cpu_wait / 2).max(typical / 16);
    if is_delayed { rest.saturating_sub(typical) } else { rest }
}

impl Part {
    fn new(doing: Doing, time_ns: u64, place: Place) -> Part {
        Part { doing, time_ns, place, is_repeated: false, longest: None, awaited: None }
    }
}

pub fn range_of(sighting: &Sighting) -> TimeRange {
    TimeRange { start: sighting.from, end: sighting.to }
}

fn hull(ranges: impl Iterator<Item = TimeRange>) -> Option<TimeRange> {
    ranges.reduce(|first, later| TimeRange { end: later.end, ..first })
}

fn total(sightings: &[Weighted]) -> u64 {
    sightings.iter().fold(0, |sum, &(_, time)| sum.saturating_add(time))
}

/// The key that has the most weight, with that weight. Of equals it is the first.
pub fn heaviest<K: Eq + Hash>(votes: impl Iterator<Item = (K, u64)>) -> Option<(K, u64)> {
    tally(votes).into_iter().next()
}

/// Each key with its weight, the heaviest first.
pub fn tally<K: Eq + Hash>(votes: impl Iterator<Item = (K, u64)>) -> Vec<(K, u64)> {
    let mut weights: IndexMap<K, u64> = IndexMap::default();
    for (key, weight) in votes {
        let sum = weights.entry(key).or_default();
        *sum = sum.saturating_add(weight);
    }
    let mut weights: Vec<_> = weights.into_iter().collect();
    weights.sort_by_key(|&(_, weight)| Reverse(weight));
    weights
}

/// A wait is the same whoever holds the lock, and whether or not its peer had been found yet.
fn without_parties(state: &State) -> State {
    let mut state = state.clone();
    match &mut state {
        State::Lock(lock) => lock.holder = None,
        State::SystemCall { target, .. } => *target = None,
        _ => {}
    }
    state
}

fn wait_part(wait: &[Weighted], bounds: TimeRange, places: &Places) -> Option<Part> {
    let &(longest, longest_time) = wait.iter().max_by_key(|&&(_, time)| time)?;
    let (state, _) = heaviest(wait.iter().map(|&(sighting, time)| (&sighting.state, time)))?;
    let doing = match state.clone() {
        State::Lock(lock) => {
            // The end of a wait is known only to within the time between two looks.
            let latest_end = bounds.end.min(longest.to + Nanos(longest_time / 16));
            let timed_out = longest.deadline.is_some_and(|deadline| deadline <= latest_end);
            Doing::Lock { lock: lock.kind, variable: lock.variable, timed_out }
        }
        State::SystemCall { name, target } => Doing::SystemCall { call: name, target },
        State::PageFault => Doing::PagingIn,
        State::Stopped => Doing::Stopped,
        State::Asleep { kernel_function } => Doing::Asleep { kernel_function },
        _ => Doing::Asleep { kernel_function: None },
    };
    let holders =
        wait.iter().filter_map(|&(sighting, time)| Some((sighting.state.awaited()?.tid, time)));
    let awaited = heaviest(holders).and_then(|(tid, _)| {
        let sightings = wait.iter().map(|&(sighting, _)| sighting);
        let held = sightings.filter(|it| it.state.awaited().is_some_and(|party| party.tid == tid));
        let holder = held.clone().next_back()?.state.awaited()?.clone();
        Some((holder, held.map(|sighting| range_of(sighting).clip(bounds)).collect()))
    });
    Some(Part {
        is_repeated: longest_time < total(wait) / 2,
        longest: Some(Stretch { range: range_of(longest).clip(bounds), seen: longest.seen }),
        awaited,
        ..Part::new(doing, total(wait), places.of_wait(wait))
    })
}

fn usage(running: &[Weighted]) -> Usage {
    running.iter().fold(Usage::default(), |sum, &(sighting, time)| {
        let share = time as f64 / range_of(sighting).length().0.max(1) as f64;
        sum.zip(sighting.usage.scaled(share), u64::saturating_add)
    })
}

/// The part of the running time in which the thread's states show that it had no CPU.
fn recorded_cpu_wait(framed: &FramedTrace, tid: u64, running: &[Weighted], times: &TimeSet) -> u64 {
    let Some(track) = super::track_of(framed, tid) else { return 0 };
    let in_sighting = |&(sighting, _): &Weighted| -> u64 {
        let range = range_of(sighting);
        let waits = track.waits_during(range).filter(|it| matches!(it.kind, WaitKind::Cpu { .. }));
        waits.map(|wait| times.overlap(wait.range.clip(range)).0).sum()
    };
    running.iter().map(in_sighting).fold(0, u64::saturating_add)
}

/// The part of the running time in which the kernel's counts show that the thread had no CPU.
fn cpu_wait(running: &[Weighted], asleep: u64) -> u64 {
    let time = total(running);
    let usage = usage(running);
    // The kernel does not count a wait that is not over. If the thread never sleeps, that wait
    // shows as time in which it used no CPU.
    let without_cpu = time.saturating_sub(usage.cpu_ns).saturating_sub(ACCOUNTING_NANOS);
    // It counts one that is over all at once, in a sighting that may reach far past the frame.
    let waits = running.iter().map(|(sighting, _)| sighting.usage.cpu_wait_ns);
    let counted = waits.fold(0, u64::saturating_add).min(time.saturating_sub(usage.cpu_ns));
    usage.cpu_wait_ns.max(counted).max(if asleep < time / 10 { without_cpu } else { 0 })
}

fn running_part(running: &[Weighted], time: u64, places: &Places) -> Part {
    let samples: Vec<&Sighting> =
        running.iter().map(|it| it.0).filter(|it| it.stack.is_some()).collect();
    let spins: Vec<&Sighting> =
        samples.iter().copied().filter(|it| it.state != State::Running).collect();
    let place = places.of_samples(running);
    if spins.len() >= 3 && spins.len() > samples.len() / 2 {
        let variables = spins.iter().filter_map(|sighting| match &sighting.state {
            State::Spinning { variable } => Some((variable.clone()?, 1)),
            _ => None,
        });
        let doing = Doing::Spinning { variable: heaviest(variables).map(|(name, _)| name) };
        let range = hull(running.iter().map(|(sighting, _)| range_of(sighting)));
        let longest =
            range.zip(spins.last()).map(|(range, last)| Stretch { range, seen: last.seen });
        return Part { longest, ..Part::new(doing, time, place) };
    }
    let Usage { cpu_ns, system_ns, page_faults, .. } = usage(running);
    let doing = if system_ns <= ACCOUNTING_NANOS || system_ns <= cpu_ns / 2 {
        Doing::Running
    } else if page_faults > system_ns / LONGEST_PAGE_FAULT_NANOS {
        Doing::PageFaults { count: page_faults }
    } else {
        Doing::InKernel
    };
    Part::new(doing, time, place)
}

fn why_no_cpu(thread: &ProbedThread, bounds: TimeRange, cpu_wait: u64) -> Doing {
    let mut covered: u64 = 0;
    let mut throttled: u64 = 0;
    let mut used = Vec::new();
    for contention in &thread.contentions {
        let range = TimeRange { start: contention.from, end: contention.to };
        let within = range.clip(bounds).length().0;
        let scaled =
            |nanos: u64| (nanos as f64 * within as f64 / range.length().0.max(1) as f64) as u64;
        covered += within;
        throttled = throttled.saturating_add(scaled(contention.throttled_ns));
        used.extend(contention.rivals.iter().map(|rival| (&rival.party, scaled(rival.cpu_ns))));
    }
    if throttled > cpu_wait.min(covered) / 2 {
        return Doing::Throttled;
    }
    // The processes of a build or of a pool count as one, under the id of the busiest.
    let by_party = tally(used.into_iter());
    let by_name = tally(by_party.iter().map(|(party, time)| (&party.name, *time)));
    let all: f64 = by_name.iter().map(|&(_, time)| time as f64).sum();
    let rivals = by_name.into_iter().filter_map(|(name, time)| {
        let share = time as f64 / all.max(covered as f64);
        let (party, _) = by_party.iter().find(|(party, _)| party.name == *name)?;
        let percent = (share * 100.0).round() as u64;
        (share >= MIN_RIVAL_SHARE).then(|| RivalShare { party: (*party).clone(), percent })
    });
    // A census of a moment says little of a long wait.
    let count = if covered >= cpu_wait / 4 { MAX_RIVALS } else { 0 };
    Doing::WaitingForCpu { rivals: rivals.take(count).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_for_a_cpu_explains_only_a_delay_of_its_own_size() {
        assert_eq!(other_excess(800, 100, 400, 350), 0, "a rival has the CPU");
        assert_eq!(other_excess(1030, 1024, 1000, 0), 1030, "every frame sleeps");
        assert_eq!(other_excess(800, 800, 400, 200), 400, "every frame shares its CPU");
        assert_eq!(other_excess(900, 500, 450, 0), 400, "probing began late");
    }
}
