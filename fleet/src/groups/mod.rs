//! The digest of many incidents: which causes cost the most, where, and since which build.

mod builds;
mod markdown;
mod tally;
#[cfg(test)]
mod tests;
mod traits;

use std::cmp::Reverse;
use std::ops::Range;

use funtrace_analysis::text::escape::printable_json;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

pub use tally::Tally;
use tally::{CauseTally, TimeSpan};
use traits::Confinement;

/// The time from the first incident to the last is divided into this many periods.
const PERIODS: usize = 16;

/// The fields' names are the keys of the JSON output, so they must not change.
#[derive(Debug, Serialize)]
pub struct FleetDigest {
    count: u64,
    total_ns: u64,
    hosts: Vec<String>,
    /// In the order that they were first seen.
    builds: Vec<String>,
    #[serde(flatten)]
    span: TimeSpan,
    /// The incidents that were not in the wanted range of time.
    left_out: u64,
    /// The most time lost comes first.
    groups: Vec<Group>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
struct Group {
    cause_key: String,
    /// The kind and the paragraph of the worst incident.
    kind: String,
    cause: String,
    count: u64,
    total_ns: u64,
    median_ns: u64,
    max_ns: u64,
    /// The one with the most incidents comes first.
    hosts: Vec<String>,
    #[serde(flatten)]
    span: TimeSpan,
    /// The number of incidents in each period.
    over_time: [u64; PERIODS],
    /// The file of the longest incident that has one.
    worst: Option<String>,
    /// Which of that file's snapshots it is, unless it is the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    worst_snapshot: Option<usize>,
    confined_to: Vec<Confinement>,
    /// The first build that had it, if the builds before that had other incidents but none of these.
    new_in_build: Option<String>,
}

impl FleetDigest {
    pub fn new(mut tally: Tally, warnings: Vec<String>) -> FleetDigest {
        tally.count_hangs();
        let mut groups: Vec<Group> =
            tally.causes.iter().map(|(key, cause)| Group::new(key, cause, &tally)).collect();
        groups.sort_by_key(|group| Reverse(group.total_ns));
        FleetDigest {
            count: tally.count,
            total_ns: groups.iter().fold(0, |sum, group| sum.saturating_add(group.total_ns)),
            hosts: tally.hosts.iter().cloned().collect(),
            builds: tally.builds.oldest_first().into_iter().map(str::to_owned).collect(),
            span: tally.span,
            left_out: tally.left_out,
            groups,
            warnings,
        }
    }

    pub fn to_json(&self) -> String {
        printable_json(serde_json::to_string_pretty(self).expect("every key is a string")) + "\n"
    }
}

impl Group {
    fn new(key: &str, cause: &CauseTally, all: &Tally) -> Group {
        let mut durations = cause.durations.clone();
        durations.sort_unstable();
        let mut hosts: Vec<(&String, &u64)> = cause.hosts.iter().collect();
        hosts.sort_by_key(|&(_, count)| Reverse(count));
        let count = durations.len() as u64;
        let source = cause.worst.source.as_ref();
        Group {
            cause_key: key.to_owned(),
            kind: cause.worst.incident.kind.clone(),
            cause: cause.worst.incident.cause.clone(),
            count,
            total_ns: cause.time_lost_ns,
            median_ns: durations[(durations.len() - 1) / 2],
            max_ns: durations[durations.len() - 1],
            hosts: hosts.into_iter().map(|(host, _)| host.clone()).collect(),
            span: cause.span,
            over_time: over_time(&cause.times, all.span.range()),
            worst: source.map(|source| source.path.display().to_string()),
            worst_snapshot: source.map(|source| source.capture).filter(|&capture| capture > 0),
            confined_to: all.traits.confinements(&cause.common_traits, count, all.count),
            new_in_build: all.builds.first_with_cause(&cause.builds, count),
        }
    }
}

fn over_time(times: &[Timestamp], whole: Range<Timestamp>) -> [u64; PERIODS] {
    let since_start = |time: Timestamp| time.as_nanosecond() - whole.start.as_nanosecond();
    let mut counts = [0; PERIODS];
    for &time in times {
        counts[(since_start(time) * PERIODS as i128 / (since_start(whole.end) + 1)) as usize] += 1;
    }
    counts
}

fn to_the_microsecond<S: Serializer>(time: &Option<Timestamp>, to: S) -> Result<S::Ok, S::Error> {
    time.map(|time| format!("{time:.6}")).serialize(to)
}

/// The probability that `drawn` incidents, picked at random from `all`, are all among `some` of them.
fn chance_of_all_among(drawn: u64, some: u64, all: u64) -> f64 {
    (0..drawn).map(|taken| some.saturating_sub(taken) as f64 / (all - taken) as f64).product()
}
