//! The time stamp counter (TSC), and how its rate is measured.
//!
//! A longer measurement is more precise, unless the two clocks parted during it: the monotonic one
//! stops in a suspend and jumps with a time namespace. So a long one counts only if it agrees with
//! a short one.

use core::time::Duration;

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A reading of the TSC.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    FromBytes,
    IntoBytes,
    Immutable,
)]
#[repr(transparent)]
pub struct Ticks(pub u64);

impl Ticks {
    pub const NEVER: Ticks = Ticks(u64::MAX);

    #[inline]
    pub fn since(self, earlier: Ticks) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

pub const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// The TSC and `CLOCK_MONOTONIC_RAW` at one moment.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ClockPair {
    pub ticks: Ticks,
    pub nanos: u64,
}

impl ClockPair {
    /// Pairs this far apart give the rate to about one part in 100,000.
    pub const GOOD_BASELINE: Duration = Duration::from_millis(2);

    /// Reads the clock between two TSC readings, and keeps the try that was least disturbed.
    pub fn read(ticks: impl Fn() -> Ticks, nanos: impl Fn() -> u64) -> ClockPair {
        let tries = (0..5).map(|_| {
            let (before, nanos, after) = (ticks(), nanos(), ticks());
            let width = after.since(before);
            (width, ClockPair { ticks: Ticks(before.0 + width / 2), nanos })
        });
        tries.min_by_key(|(width, _)| *width).map(|(_, pair)| pair).unwrap_or_default()
    }

    pub fn ticks_per_second_since(self, earlier: ClockPair) -> u64 {
        let nanos = self.nanos.saturating_sub(earlier.nanos).max(1);
        (self.ticks.since(earlier.ticks) as f64 * NANOS_PER_SECOND as f64 / nanos as f64) as u64
    }

    /// The rate since `earlier`, unless it is more than a thousandth away from `expected`.
    pub fn rate_if_near(self, expected: u64, earlier: ClockPair) -> Option<u64> {
        let rate = self.ticks_per_second_since(earlier);
        (rate.abs_diff(expected) < expected / 1000).then_some(rate)
    }

    /// The rate to a few thousandths at worst. This spins until about 0.1 ms after this pair was read.
    pub fn rate_after_a_moment(self, read: impl Fn() -> ClockPair) -> u64 {
        const MOMENT_TICKS: u64 = 1 << 18;
        loop {
            let now = read();
            if now.ticks.0.abs_diff(self.ticks.0) >= MOMENT_TICKS {
                return now.ticks_per_second_since(self).max(1);
            }
        }
    }
}

/// Measures the rate afresh, in 3 ms. Of three tries, a suspend can spoil only one. `None` if a
/// clock stands still.
pub fn measure_rate(read: impl Fn() -> ClockPair, sleep: impl Fn(Duration)) -> Option<u64> {
    let mut rates = [(); 3].map(|()| {
        let start = read();
        sleep(Duration::from_millis(1));
        let end = read();
        (end.nanos > start.nanos && end.ticks > start.ticks)
            .then(|| end.ticks_per_second_since(start))
    });
    rates.sort_unstable();
    rates[1]
}

#[cfg(test)]
mod tests {
    use core::cell::Cell;

    use super::*;

    const RATE: u64 = 3 * NANOS_PER_SECOND;

    fn pair_after(awake_nanos: u64, suspended_nanos: u64) -> ClockPair {
        ClockPair { ticks: Ticks(3 * (awake_nanos + suspended_nanos)), nanos: awake_nanos }
    }

    #[test]
    fn a_measurement_across_a_suspend_is_refused() {
        let rate = |suspended| {
            pair_after(100 * NANOS_PER_SECOND, suspended).rate_if_near(RATE + 999, pair_after(0, 0))
        };
        assert_eq!([rate(0), rate(NANOS_PER_SECOND)], [Some(RATE), None]);
    }

    #[test]
    fn a_fresh_measurement_survives_a_suspend_in_any_of_its_tries() {
        for suspended_at in [500_000, 1_500_000, 2_500_000] {
            let now = Cell::new(0);
            let read = || pair_after(now.get(), u64::from(now.get() > suspended_at) << 40);
            let sleep = |time: Duration| now.set(now.get() + time.as_nanos() as u64);
            assert_eq!(measure_rate(read, sleep), Some(RATE));
        }
        assert_eq!(measure_rate(ClockPair::default, drop), None);
    }
}
