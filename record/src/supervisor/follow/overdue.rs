//! When a running call is worth probing.
//!
//! The probe sees only what comes after it starts, so it starts well before the threshold. But
//! typical calls must not pay for it, so it waits for a multiple of the median where it can.

use funtrace_format::clock::Ticks;

/// No call is probed in the first thousandth of a second.
const MIN_AGE_DIVISOR: u64 = 1000;
const TIMES_MEDIAN: u64 = 3;

/// Tells the overdue calls of one function in one process.
#[derive(Default)]
pub struct OverdueRule {
    median: u64,
    /// The median is read at most once a second, and only when a call has run for long.
    median_read: Ticks,
}

impl OverdueRule {
    pub fn needs_median(
        &self,
        age: u64,
        slow_ticks: u64,
        now: Ticks,
        ticks_per_second: u64,
    ) -> bool {
        age >= slow_ticks / 4 && now.since(self.median_read) > ticks_per_second
    }

    pub fn set_median(&mut self, median: u64, now: Ticks) {
        *self = OverdueRule { median, median_read: now };
    }

    pub fn is_overdue(&self, age: u64, slow_ticks: u64, ticks_per_second: u64) -> bool {
        let start =
            self.median.saturating_mul(TIMES_MEDIAN).clamp(slow_ticks / 4, slow_ticks / 4 * 3);
        age >= start.max(ticks_per_second / MIN_AGE_DIVISOR)
    }
}

/// How soon a call of this age must be looked at again, so that its probing starts in time and it
/// is found when it becomes slow.
pub fn until_next_look(age: u64, slow_ticks: u64) -> u64 {
    let ages = [slow_ticks / 2, slow_ticks / 4 * 3, slow_ticks];
    ages.into_iter().find(|&later| later > age).map_or(0, |later| later - age)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probing_starts_before_the_threshold_and_if_possible_after_typical_calls() {
        // A tick is a millisecond, and the threshold is 100.
        let start = |median| {
            let rule = OverdueRule { median, ..OverdueRule::default() };
            (0..).find(|&age| rule.is_overdue(age, 100, 1000))
        };
        assert_eq!([start(0), start(10), start(40)], [Some(25), Some(30), Some(75)]);
    }
}
