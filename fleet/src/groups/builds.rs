//! Whether a cause began with a build.
//!
//! A build-id says neither which program it is of nor how old it is. So builds are of one program if
//! a function was slow in both, and the older is the one whose first incident came first.

use std::collections::{BTreeMap, BTreeSet};

use funtrace_record::incidents::Incident;
use jiff::Timestamp;

use super::chance_of_all_among;
use super::traits::MAX_CHANCE;

/// By build-id.
#[derive(Default)]
pub struct Builds(BTreeMap<String, Build>);

struct Build {
    first: Timestamp,
    count: u64,
    functions: BTreeSet<String>,
}

impl Builds {
    pub fn add(&mut self, incident: &Incident) {
        if incident.build_id.is_empty() {
            return;
        }
        let new = || Build { first: incident.time, count: 0, functions: BTreeSet::new() };
        let build = self.0.entry(incident.build_id.clone()).or_insert_with(new);
        build.first = build.first.min(incident.time);
        build.count += 1;
        build.functions.insert(incident.function.clone());
    }

    pub fn oldest_first(&self) -> Vec<&str> {
        let mut ids: Vec<&str> = self.0.keys().map(String::as_str).collect();
        ids.sort_by_key(|&id| self.0[id].first);
        ids
    }

    /// The oldest of the builds that had a cause's `count` incidents, if it is unlikely that older
    /// builds of the program lacked them by luck.
    pub fn first_with_cause(&self, with_cause: &BTreeSet<String>, count: u64) -> Option<String> {
        let with_cause: Vec<_> =
            with_cause.iter().map(|id| self.0.get_key_value(id)).collect::<Option<_>>()?;
        let (id, oldest) = with_cause.iter().min_by_key(|(_, build)| build.first)?;
        let is_related = |other: &&Build| {
            with_cause.iter().any(|(_, build)| !build.functions.is_disjoint(&other.functions))
        };
        let related = || self.0.values().filter(is_related);
        let all = related().map(|build| build.count).sum();
        let newer = related().filter(|build| build.first >= oldest.first);
        let chance = chance_of_all_among(count, newer.map(|build| build.count).sum(), all);
        (count > 1 && chance <= MAX_CHANCE).then(|| id.to_string())
    }
}
