//! The digest of a summary file: a session, interval by interval.

use serde::Serialize;
use serde_json::Value;

use super::summary::{IDENTITY, Identity, Line, Measures};
use crate::profile::IndexMap;

#[derive(Debug, Serialize)]
pub struct Session {
    /// The build and the machine, as the first interval states them.
    pub identity: Identity,
    pub intervals: Vec<Interval>,
    pub identity_changes: Vec<IdentityChange>,
}

#[derive(Debug, Serialize)]
pub struct Interval {
    /// Counted from 1.
    pub interval: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval_start_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval_end_s: Option<f64>,
    #[serde(flatten)]
    pub measures: Measures,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busiest_worker: Option<Worker>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest_phase: Option<Phase>,
}

#[derive(Debug, Serialize)]
pub struct Worker {
    pub name: String,
    pub percent: f64,
}

#[derive(Debug, Serialize)]
pub struct Phase {
    pub name: String,
    pub ms_per_frame: f64,
}

#[derive(Debug, Serialize)]
pub struct IdentityChange {
    pub interval: usize,
    pub field: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Value>,
    pub to: Value,
}

impl Session {
    /// `None` if no line describes an interval.
    pub fn new(lines: &[Line]) -> Option<Session> {
        let lines: Vec<&Line> = lines.iter().filter(|line| line.is_interval()).collect();
        let identity = lines.first()?.identity();
        let mut known = identity.clone();
        let mut identity_changes = Vec::new();
        for (line, interval) in lines.iter().zip(1..) {
            // A line that leaves a field out does not say that it changed.
            let stated = line.identity();
            for (field, to) in
                IDENTITY.into_iter().filter_map(|field| Some((field, stated.get(field)?)))
            {
                let from = known.insert(field, to.clone());
                if from.as_ref() != Some(to) {
                    identity_changes.push(IdentityChange { interval, field, from, to: to.clone() });
                }
            }
        }
        let intervals = lines.iter().zip(1..).map(|(line, interval)| Interval {
            interval,
            interval_start_s: line.interval_start_s,
            interval_end_s: line.interval_end_s,
            measures: line.measures(),
            busiest_worker: largest(&line.worker_busy_pct)
                .map(|(name, percent)| Worker { name, percent }),
            largest_phase: largest(&line.top_phases_ms_per_frame)
                .map(|(name, ms_per_frame)| Phase { name, ms_per_frame }),
        });
        Some(Session { identity, intervals: intervals.collect(), identity_changes })
    }
}

/// The entry with the largest value. Of equal ones, it is the first.
fn largest(values: &Option<IndexMap<String, Option<f64>>>) -> Option<(String, f64)> {
    let values = values.iter().flatten().filter_map(|(name, value)| Some((name, (*value)?)));
    values.min_by(|a, b| b.1.total_cmp(&a.1)).map(|(name, value)| (name.clone(), value))
}
