//! Which threads to look at, and how often.
//!
//! An overdue thread is looked at less often the longer its call has run, and so is every thread
//! that it waits for. Not every wait says who will end it, so once an overdue thread has waited,
//! the other threads of its process are looked at too.

use std::sync::Mutex;
use std::time::Duration;

use funtrace_format::clock::Ticks;
use rustc_hash::{FxHashMap, FxHashSet};

use super::budget::Budget;
use super::contention::Census;
use super::descriptors::Effort;
use super::history::History;
use super::procfs::{self, Task, is_our_helper};
use super::sampler::Sampler;
use super::thread::{Sources, ThreadProbe};
use super::{OverdueThread, lock};
use crate::process::now;

/// The time between two looks is the age of the call divided by this, within the limits below.
const LOOKS_PER_AGE: u32 = 24;
const MIN_INTERVAL: Duration = Duration::from_millis(1);
const MAX_INTERVAL: Duration = Duration::from_secs(1);
/// Only a call of this age is worth a search of other processes.
const AGE_FOR_THOROUGHNESS: Duration = Duration::from_millis(10);
/// Among this many bystanders each is looked at as often as the overdue thread. More share that.
const BYSTANDERS_AT_FULL_RATE: usize = 16;
const MAX_THREADS: usize = 2048;
const MAX_LOOKS_PER_ROUND: usize = 32;
const MAX_LOOKS_IN_A_FULL_ROUND: usize = 256;
/// A wait for a CPU of this length is worth finding out who has it.
const STARVATION: Duration = Duration::from_millis(2);
/// A census costs as much as many looks, so it is this many times rarer, and never more often.
const LOOKS_PER_CENSUS: u32 = 24;
const MIN_CENSUS_INTERVAL: Duration = Duration::from_millis(20);
/// What was seen of a call is kept for this long after its end, so that it can be captured.
const RETENTION: Duration = Duration::from_secs(5);

/// Why a thread is looked at, the most important first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Overdue,
    Awaited,
    Bystander,
}

#[derive(Clone, Copy)]
struct Interest {
    role: Role,
    /// Of the overdue call.
    age: Duration,
    interval: Duration,
}

struct Watched {
    probe: ThreadProbe,
    interest: Interest,
    /// It gets one last look, which tells how its last state ended.
    is_leaving: bool,
}

pub struct Rounds {
    sources: Sources,
    watched: FxHashMap<Task, Watched>,
    /// The overdue calls that have waited.
    waiters: FxHashSet<OverdueThread>,
    /// By pid, the threads of the processes of those calls, and when they were listed.
    siblings: FxHashMap<u32, (Vec<Task>, Ticks)>,
    /// The last census, and the threads that it was taken for.
    census: Option<(Census, Vec<Task>)>,
}

impl Rounds {
    pub fn new(sources: Sources) -> Rounds {
        Rounds {
            sources,
            watched: FxHashMap::default(),
            waiters: FxHashSet::default(),
            siblings: FxHashMap::default(),
            census: None,
        }
    }

    /// Looks at the threads that are due, or with `is_full` at all. Returns how soon to come back.
    pub fn run(
        &mut self,
        overdue: &[OverdueThread],
        is_full: bool,
        budget: &Budget,
        history: &Mutex<History>,
    ) -> Option<Duration> {
        let start = now();
        for thread in overdue {
            self.sources.spaces.note_modules_version(thread.pid, thread.modules_version);
        }
        self.choose_threads(overdue, start, budget.thrift());
        let mut due: Vec<_> = (self.watched.iter())
            .map(|(&task, watched)| (watched.interest.role, self.next_look(watched), task))
            .filter(|&(_, next_look, _)| is_full || next_look <= start)
            .collect();
        due.sort_by_key(|&(role, next_look, _)| (role, next_look));
        let limit = if is_full { MAX_LOOKS_IN_A_FULL_ROUND } else { MAX_LOOKS_PER_ROUND };
        // However many calls are overdue, those that they wait for must get their turn.
        let mut looks = [0; 3];
        for (role, _, task) in due {
            looks[role as usize] += 1;
            if looks[role as usize] <= limit {
                self.look_at(task, history);
            }
        }
        // A census that has begun is completed, or its cost would be wasted.
        if self.census.is_some() || !budget.is_nearly_spent() {
            self.take_census(is_full, budget, history);
        }

        let oldest = overdue.iter().map(|thread| thread.since).min().unwrap_or(start);
        let mut history = lock(history);
        history.trim(self.sources.rate.before(oldest, RETENTION));
        history.missing.append(&mut self.sources.missing);
        drop(history);

        let next_look = self.watched.values().map(|watched| self.next_look(watched)).min();
        next_look.map(|time| self.sources.rate.between(now(), time).max(MIN_INTERVAL))
    }

    fn next_look(&self, watched: &Watched) -> Ticks {
        let Some(last) = watched.probe.last_look().filter(|_| !watched.is_leaving) else {
            return Ticks(0);
        };
        // Coming a little early keeps the threads that have one interval in one round.
        let interval = self.sources.rate.ticks(watched.interest.interval).max(1);
        Ticks(last.0 + interval - interval / 8)
    }

    fn choose_threads(&mut self, overdue: &[OverdueThread], time: Ticks, thrift: u32) {
        let rate = self.sources.rate;
        let interest_in = |thread: &OverdueThread, role| {
            let age = rate.between(thread.since, time);
            let interval = (age * thrift / LOOKS_PER_AGE).clamp(MIN_INTERVAL, MAX_INTERVAL);
            Interest { role, age, interval }
        };
        let mut wanted: FxHashMap<Task, Interest> = FxHashMap::default();
        for thread in overdue.iter().rev().take(MAX_THREADS) {
            // Of a thread's nested calls the youngest comes first, and needs the closest looks.
            wanted.entry(thread.task()).or_insert(interest_in(thread, Role::Overdue));
        }
        let has_waited = |thread: &&OverdueThread| {
            self.waiters.contains(thread)
                || self.watched.get(&thread.task()).is_some_and(|it| it.probe.is_waiting())
        };
        self.waiters = overdue.iter().filter(has_waited).copied().collect();

        let mut youngest: FxHashMap<u32, OverdueThread> = FxHashMap::default();
        for waiter in &self.waiters {
            let known = youngest.entry(waiter.pid).or_insert(*waiter);
            known.since = known.since.max(waiter.since);
        }
        self.siblings.retain(|pid, _| youngest.contains_key(pid));
        for (&pid, waiter) in &youngest {
            let mut interest = interest_in(waiter, Role::Bystander);
            let (tasks, listed) = self.siblings.entry(pid).or_default();
            interest.interval *= tasks.len().div_ceil(BYSTANDERS_AT_FULL_RATE).max(1) as u32;
            if rate.between(*listed, time) > interest.interval * 4 {
                (*tasks, *listed) = (procfs::threads(pid), time);
            }
            for &task in tasks.iter().take(MAX_THREADS.saturating_sub(wanted.len())) {
                wanted.entry(task).or_insert(interest);
            }
        }
        self.add_awaited(&mut wanted);

        self.watched.retain(|task, watched| {
            watched.is_leaving = !wanted.contains_key(task);
            !watched.is_leaving || watched.probe.last_look().is_some()
        });
        for (task, interest) in wanted {
            let new = || Watched { probe: ThreadProbe::new(task), interest, is_leaving: false };
            self.watched.entry(task).or_insert_with(new).interest = interest;
        }
    }

    /// Follows each chain of waits to its end.
    fn add_awaited(&self, wanted: &mut FxHashMap<Task, Interest>) {
        let mut to_follow: Vec<Task> = wanted.keys().copied().collect();
        while let Some(waiter) = to_follow.pop() {
            let awaited = self.watched.get(&waiter).and_then(|watched| watched.probe.awaited());
            let Some(task) = awaited.map(Task::of) else { continue };
            let mut interest = wanted[&waiter];
            interest.role = interest.role.max(Role::Awaited);
            if wanted.get(&task).is_none_or(|known| known.role > interest.role) {
                wanted.insert(task, interest);
                to_follow.push(task);
            }
        }
    }

    fn look_at(&mut self, task: Task, history: &Mutex<History>) {
        let Some(Watched { mut probe, interest, is_leaving }) = self.watched.remove(&task) else {
            return;
        };
        let is_thorough = interest.role != Role::Bystander && interest.age >= AGE_FOR_THOROUGHNESS;
        let effort = if is_thorough && !is_leaving { Effort::Thorough } else { Effort::Quick };
        let Some(records) = probe.look(&mut self.sources, effort) else {
            self.siblings.entry(task.pid).and_modify(|(tasks, _)| tasks.retain(|&it| it != task));
            return;
        };
        let is_ours = is_our_helper(&probe.name);
        if !is_ours {
            lock(history).add(task.named(&probe.name), records);
        }
        if is_leaving {
            return;
        }
        if !is_ours {
            self.share_samplers(&probe, interest.role);
            probe.keep_sampling(interest.interval, &mut self.sources);
        }
        self.watched.insert(task, Watched { probe, interest, is_leaving });
    }

    /// Counts the free samplers, and takes one from a thread that is asleep or less important.
    fn share_samplers(&mut self, probe: &ThreadProbe, role: Role) {
        let mut sampled: Vec<_> =
            self.watched.values_mut().filter(|it| it.probe.is_sampled()).collect();
        let mut free =
            Sampler::limit().saturating_sub(sampled.len() + usize::from(probe.is_sampled()));
        if free == 0
            && !probe.is_sampled()
            && !probe.is_asleep()
            && let Some(lesser) = sampled
                .iter_mut()
                .find(|other| other.probe.is_asleep() || other.interest.role > role)
        {
            lesser.probe.stop_sampling();
            free = 1;
        }
        self.sources.free_samplers = free;
    }

    /// Finds who has the CPUs of the threads that have had to wait for one.
    fn take_census(&mut self, is_full: bool, budget: &Budget, history: &Mutex<History>) {
        let rate = self.sources.rate;
        let important =
            || self.watched.iter().filter(|(_, it)| it.interest.role != Role::Bystander);
        let interval =
            important().map(|(_, watched)| watched.interest.interval * LOOKS_PER_CENSUS).min();
        let is_due = self.census.as_ref().is_none_or(|(census, _)| {
            let waited = rate.between(census.time, now());
            interval.is_none_or(|interval| is_full || waited >= interval.max(MIN_CENSUS_INTERVAL))
        });
        if !is_due {
            return;
        }
        let is_starved = |watched: &Watched| {
            let Interest { age, interval, .. } = watched.interest;
            age >= AGE_FOR_THOROUGHNESS && watched.probe.starved >= STARVATION.max(interval / 2)
        };
        let starved = important().filter(|(_, watched)| is_starved(watched));
        let starved: Vec<Task> = starved.map(|(&task, _)| task).take(MAX_LOOKS_PER_ROUND).collect();
        let earlier = self.census.take();
        let mut concerned = starved.clone();
        concerned
            .extend(earlier.iter().flat_map(|(_, tasks)| tasks).filter(|it| !starved.contains(it)));
        if concerned.is_empty() {
            return;
        }
        let census = Census::take(&concerned);
        if let Some((earlier, _)) = &earlier {
            let contentions = census.since(earlier, &concerned);
            let mut history = lock(history);
            contentions.into_iter().for_each(|(task, found)| history.add_contention(task, found));
        }
        self.watched.values_mut().for_each(|watched| watched.probe.starved = Duration::ZERO);
        let goes_on = !starved.is_empty() && !budget.is_nearly_spent();
        self.census = goes_on.then_some((census, starved));
    }
}
