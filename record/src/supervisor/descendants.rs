//! Finding the descendants of a process without their help, by looking through `/proc`.

use std::collections::VecDeque;
use std::fs;
use std::time::{Duration, Instant};

use funtrace_format::clock::Ticks;
use funtrace_format::registry::{Place, RegistryHeader};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::process::{self, Activity, Live, Shared, Stat};

const SHORTEST_PERIOD: Duration = Duration::from_millis(100);
const LONGEST_PERIOD: Duration = Duration::from_secs(1);
/// Between those periods, a search is followed by a rest this many times as long.
const REST_FACTOR: u32 = 500;
/// A busy process that is not traced is looked at less and less often, down to this.
const LONGEST_CHECK_PERIOD: Duration = Duration::from_secs(4);
const MAX_ORIGINS: usize = 1024;

pub struct Descendants {
    /// With the process that they descend from.
    family: FxHashMap<u32, Member>,
    strangers: FxHashSet<u32>,
    /// The traced members, the newest last.
    origins: VecDeque<Origin>,
    /// The pid that the kernel had given out last when we listed the processes.
    newest_pid: Option<u32>,
    next_search: Instant,
}

struct Member {
    activity: Activity,
    check_period: Duration,
    next_check: Instant,
    is_dismissed: bool,
}

impl Member {
    fn new(pid: u32) -> Member {
        Member {
            activity: Activity::of(pid),
            check_period: SHORTEST_PERIOD,
            next_check: Instant::now(),
            is_dismissed: false,
        }
    }

    fn is_worth_checking(&mut self, now: Instant) -> bool {
        if self.is_dismissed || now < self.next_check || !self.activity.has_run() {
            return false;
        }
        self.next_check = now + self.check_period;
        self.check_period = (self.check_period * 3 / 2).min(LONGEST_CHECK_PERIOD);
        true
    }
}

/// What shows that a process was forked from a traced one, when its parent has ended as a daemon's
/// does. It has the same stack, and a copy of the registry.
struct Origin {
    stack_address: u64,
    registry: Place,
    started: Ticks,
}

impl Origin {
    fn has_fork(&self, stat: &Stat) -> bool {
        let copied_header = || RegistryHeader::read(&Live::open(stat.pid).ok()?, self.registry);
        stat.stack_address == self.stack_address
            && copied_header().is_some_and(|header| header.started == self.started)
    }
}

impl Descendants {
    /// The first search is due after `delay`.
    pub fn of(pid: u32, delay: Duration) -> Descendants {
        Descendants {
            family: FxHashMap::from_iter([(pid, Member::new(pid))]),
            strangers: FxHashSet::default(),
            origins: VecDeque::new(),
            newest_pid: None,
            next_search: Instant::now() + delay,
        }
    }

    /// Makes sure that the forks of a traced process will be found.
    pub fn add_origin(&mut self, process: &Shared) {
        let Some(stat) = Stat::read(process.pid) else { return };
        if self.origins.len() == MAX_ORIGINS {
            self.origins.pop_front();
        }
        let RegistryHeader { place: registry, started, .. } = process.header;
        self.origins.push_back(Origin { stack_address: stat.stack_address, registry, started });
    }

    /// Leaves a process out of later searches.
    pub fn dismiss(&mut self, pid: u32) {
        self.family.entry(pid).or_insert_with(|| Member::new(pid)).is_dismissed = true;
    }

    /// If a search is due, the members that are not being `recorded` and may have become traced.
    pub fn search(&mut self, recorded: &[Shared]) -> Vec<u32> {
        let began = Instant::now();
        if began < self.next_search {
            return Vec::new();
        }
        let newest_pid = newest_pid();
        if newest_pid.is_none() || newest_pid != self.newest_pid {
            self.newest_pid = newest_pid;
            self.update_family();
        }
        let rest = (began.elapsed() * REST_FACTOR).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
        self.next_search = began + rest;

        let recorded: FxHashSet<u32> = recorded.iter().map(|process| process.pid).collect();
        let now = Instant::now();
        let mut found = Vec::new();
        for (&pid, member) in &mut self.family {
            if !recorded.contains(&pid) && member.is_worth_checking(now) {
                found.push(pid);
            }
        }
        found.sort_unstable();
        found
    }

    fn update_family(&mut self) {
        let present: FxHashSet<u32> = process::all_pids().collect();
        let is_new = |pid: &&u32| !self.family.contains_key(pid) && !self.strangers.contains(pid);
        let mut new: Vec<Stat> =
            present.iter().filter(is_new).filter_map(|&pid| Stat::read(pid)).collect();
        // Parents come before their children.
        new.sort_by_key(|stat| (stat.start_time, stat.pid));
        for stat in new {
            if self.family.contains_key(&stat.parent)
                || self.origins.iter().any(|origin| origin.has_fork(&stat))
            {
                self.family.insert(stat.pid, Member::new(stat.pid));
            } else {
                self.strangers.insert(stat.pid);
            }
        }
        self.family.retain(|pid, _| present.contains(pid));
        self.strangers.retain(|pid| present.contains(pid));
    }
}

fn newest_pid() -> Option<u32> {
    fs::read_to_string("/proc/loadavg").ok()?.split_whitespace().next_back()?.parse().ok()
}
