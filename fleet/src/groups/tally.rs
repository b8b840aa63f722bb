//! Counting incidents one at a time, and keeping little of each.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use funtrace_record::incidents::Incident;
use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::builds::Builds;
use super::to_the_microsecond;
use super::traits::{Trait, TraitCounts};
use crate::Found;

#[derive(Default)]
pub struct Tally {
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    counted_ids: FxHashSet<String>,
    /// By id. They are counted last, because the end of the call may yet turn up.
    hangs: FxHashMap<String, Found>,
    pub(super) count: u64,
    pub(super) left_out: u64,
    pub(super) span: TimeSpan,
    pub(super) hosts: BTreeSet<String>,
    pub(super) builds: Builds,
    pub(super) traits: TraitCounts,
    pub(super) causes: BTreeMap<String, CauseTally>,
}

pub(super) struct CauseTally {
    pub durations: Vec<u64>,
    pub time_lost_ns: u64,
    pub times: Vec<Timestamp>,
    pub span: TimeSpan,
    pub hosts: BTreeMap<String, u64>,
    pub builds: BTreeSet<String>,
    /// What all its incidents have.
    pub common_traits: Vec<Trait>,
    pub worst: Found,
}

/// When the first and the last of some incidents began.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(super) struct TimeSpan {
    #[serde(serialize_with = "to_the_microsecond")]
    pub first: Option<Timestamp>,
    #[serde(serialize_with = "to_the_microsecond")]
    pub last: Option<Timestamp>,
}

impl TimeSpan {
    fn include(&mut self, time: Timestamp) {
        self.first = Some(self.first.map_or(time, |first| first.min(time)));
        self.last = self.last.max(Some(time));
    }

    pub fn range(self) -> Range<Timestamp> {
        self.first.unwrap_or_default()..self.last.unwrap_or_default()
    }
}

impl Tally {
    /// It counts the incidents that began at `since` or later, and before `until`.
    pub fn new(since: Option<Timestamp>, until: Option<Timestamp>) -> Tally {
        Tally { since, until, ..Tally::default() }
    }

    pub fn add(&mut self, found: Found) {
        let Incident { id, running, duration_ns, .. } = &found.incident;
        if !running {
            self.count_once(found);
        } else if self.hangs.get(id).is_none_or(|known| known.incident.duration_ns < *duration_ns) {
            self.hangs.insert(id.clone(), found);
        }
    }

    pub(super) fn count_hangs(&mut self) {
        for hang in std::mem::take(&mut self.hangs).into_values() {
            self.count_once(hang);
        }
    }

    fn count_once(&mut self, found: Found) {
        let incident = &found.incident;
        if !self.counted_ids.insert(incident.id.clone()) {
            // This copy may have the file that the other lacked.
            if let Some(cause) = self.causes.get_mut(&incident.cause_key)
                && is_wanted(incident.time, self.since, self.until)
                && !incident.running
            {
                cause.keep_if_worst(found);
            }
            return;
        }
        if !is_wanted(incident.time, self.since, self.until) {
            self.left_out += 1;
            return;
        }
        let traits = Trait::all_of(incident);
        self.count += 1;
        self.builds.add(incident);
        self.traits.add(&traits);
        self.hosts.extend(known_host(incident).cloned());
        if let Some(time) = known_time(incident) {
            self.span.include(time);
        }
        match self.causes.get_mut(&incident.cause_key) {
            Some(cause) => cause.add(found, &traits),
            None => {
                let key = incident.cause_key.clone();
                let mut cause = CauseTally::like(incident, traits.clone());
                cause.add(found, &traits);
                self.causes.insert(key, cause);
            }
        }
    }
}

impl CauseTally {
    /// It has counted nothing yet.
    fn like(first: &Incident, common_traits: Vec<Trait>) -> CauseTally {
        CauseTally {
            durations: Vec::new(),
            time_lost_ns: 0,
            times: Vec::new(),
            span: TimeSpan::default(),
            hosts: BTreeMap::new(),
            builds: BTreeSet::new(),
            common_traits,
            worst: Found { incident: first.clone(), source: None },
        }
    }

    fn add(&mut self, found: Found, traits: &[Trait]) {
        let incident = &found.incident;
        self.durations.push(incident.duration_ns);
        // The call that a process crashed in may be `main`, which had run well for days.
        if incident.kind != "crash" {
            self.time_lost_ns = self.time_lost_ns.saturating_add(incident.duration_ns);
        }
        if let Some(time) = known_time(incident) {
            self.times.push(time);
            self.span.include(time);
        }
        if let Some(host) = known_host(incident) {
            *self.hosts.entry(host.clone()).or_default() += 1;
        }
        self.builds.insert(incident.build_id.clone());
        self.common_traits.retain(|common| traits.contains(common));
        self.keep_if_worst(found);
    }

    fn keep_if_worst(&mut self, found: Found) {
        let rank = |found: &Found| (found.source.is_some(), found.incident.duration_ns);
        if rank(&found) > rank(&self.worst) {
            self.worst = found;
        }
    }
}

fn is_wanted(time: Timestamp, since: Option<Timestamp>, until: Option<Timestamp>) -> bool {
    since.is_none_or(|since| time >= since) && until.is_none_or(|until| time < until)
}

fn known_time(incident: &Incident) -> Option<Timestamp> {
    Some(incident.time).filter(|&time| time != Timestamp::UNIX_EPOCH)
}

fn known_host(incident: &Incident) -> Option<&String> {
    Some(&incident.host).filter(|host| !host.is_empty())
}
