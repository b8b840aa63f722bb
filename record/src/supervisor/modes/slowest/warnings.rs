//! What may be missing from the slowest calls. These sentences are stored in the trace.

use std::collections::BTreeMap;

use funtrace_format::ring::LOG_SLOT_SIZE;
use funtrace_format::settings::{GC_MAX_AGE_MS, LOG_BUF_SIZE};

use crate::supervisor::follow::{Capture, Loss};

/// What has gone wrong while the rings were scanned.
#[derive(Default)]
pub struct Problems {
    /// For each number of slots that would have avoided a loss, rounded up to a power of two, the
    /// longest call in ticks that such a loss could hide.
    losses: BTreeMap<u64, u64>,
    pub has_tail_call: bool,
}

impl Problems {
    pub fn add_loss(&mut self, loss: &Loss) {
        let longest = self.losses.entry(loss.slots_needed.next_power_of_two()).or_default();
        *longest = loss.ticks.max(*longest);
    }

    /// `threshold` is the number of ticks that a call had to exceed to be among the `kept`.
    pub fn warnings(&self, name: &str, kept: &[Capture], threshold: u64) -> Vec<String> {
        // Twice the slots, because the thread goes on writing while they are copied.
        let slots_to_capture =
            kept.iter().filter_map(|capture| capture.slots_needed).max().map(|slots| 2 * slots);
        let slots_to_scan = self
            .losses
            .iter()
            .filter(|&(_, &ticks)| ticks > threshold)
            .map(|(&slots, _)| slots)
            .max();

        let mut warnings = Vec::new();
        if let Some(slots) = slots_to_capture.max(slots_to_scan) {
            let variable = LOG_BUF_SIZE.name.to_string_lossy();
            let log_bytes = slots.next_power_of_two().ilog2() + LOG_SLOT_SIZE;
            if slots_to_capture.is_some() {
                warnings.push(format!(
                    "a ring was too small for a call to {name}, so its snapshot lacks the \
                     beginning; {variable}={log_bytes} would do"
                ));
            }
            if slots_to_scan.is_some() {
                warnings.push(format!(
                    "a ring was too small to be read in time, so a slow call to {name} may have \
                     been missed or cut short; {variable}={log_bytes} would do"
                ));
            }
        }
        if kept.iter().any(|capture| capture.lacks_threads) {
            let variable = GC_MAX_AGE_MS.name.to_string_lossy();
            warnings.push(format!(
                "threads that ended during a call to {name} are missing; set {variable} to more \
                 than the call takes"
            ));
        }
        if self.has_tail_call {
            warnings.push(format!(
                "{name} ended in a tail call, whose time does not count as its own; compile with \
                 -fno-optimize-sibling-calls"
            ));
        }
        warnings
    }
}
