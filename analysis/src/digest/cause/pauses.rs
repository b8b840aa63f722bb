//! Tells pauses that the machine imposed from slow code, where the thread states cannot.
//!
//! A preemption, an interrupt or a busy hypervisor hits each function in proportion to its time.
//! One such pause looks like a slower call. Several can be recognised, because they fall in
//! different places and have similar lengths.

use rustc_hash::FxHashMap;

use super::compare::Change;
use super::explain::{Cause, Finding};
use crate::digest::threads::Activity;

/// A few of the scheduler's time slices.
const LONGEST_PREEMPTION_NANOS: u64 = 30_000_000;
/// The most that the host of a virtual machine takes from a thread that seems to be running.
const LONGEST_STEAL_NANOS: u64 = 5_000_000;
/// A delay of more than this many times the median pause has another cause.
const MAX_TIMES_MEDIAN: u64 = 5;

/// Takes the scattered pauses out of `causes`, and returns their number.
pub fn remove_scattered(causes: &mut Vec<Cause>) -> usize {
    let mut pauses_by_path: FxHashMap<Vec<String>, f64> = FxHashMap::default();
    let mut lengths = Vec::new();
    for pause in causes.iter().filter_map(possible_pause) {
        *pauses_by_path.entry(pause.path.clone()).or_default() += 1.0;
        lengths.push(pause.time_ns);
    }
    lengths.sort_unstable();
    let is_scattered = |cause: &mut Cause| {
        let Some(pause) = possible_pause(cause) else { return false };
        let min_paths = if pause.state == Activity::Running { 3 } else { 2 };
        let median_length = lengths[(lengths.len() - 1) / 2];
        // The number that chance puts in one place has a Poisson distribution. More than four
        // standard deviations above its mean points to the code in that place.
        let expected = lengths.len() as f64 * pause.typical_share;
        pauses_by_path.len() >= min_paths
            && pause.time_ns <= MAX_TIMES_MEDIAN * median_length
            && pauses_by_path[&pause.path] < expected + 4.0 * expected.sqrt() + 2.0
    };
    causes.extract_if(.., is_scattered).count()
}

/// The frame's first finding, if the frame did its usual work and a pause could explain the delay.
fn possible_pause(cause: &Cause) -> Option<&Finding> {
    let first = cause.findings.first()?;
    let longest = match first.state {
        Activity::Running => LONGEST_STEAL_NANOS,
        _ => LONGEST_PREEMPTION_NANOS,
    };
    let did_usual_work = cause.findings.iter().all(|finding| match finding.change {
        Change::WaitingForCpu => false,
        // A pause may hit a function that typical frames call only now and then.
        Change::RareCall { typical_calls, .. } => {
            typical_calls > 0.0 && finding.state == Activity::Unknown
        }
        _ => !finding.is_different_work(),
    });
    (did_usual_work && first.time_ns <= longest).then_some(first)
}
