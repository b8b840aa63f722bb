//! From perf's times, which are on the monotonic clock, to ticks.

use funtrace_format::clock::{ClockPair, NANOS_PER_SECOND, Ticks};
use rustix::fs::{CWD, OFlags};

use crate::sys;

#[derive(Clone, Copy)]
pub struct PerfClock {
    /// The clocks have kept in step from `steady_since` to `latest`.
    steady_since: ClockPair,
    latest: ClockPair,
    brief_rate: u64,
    ticks_per_nano: f64,
    /// How far our time namespace is ahead of perf, which ignores namespaces.
    namespace_offset: i64,
}

impl PerfClock {
    pub fn start(read: fn() -> ClockPair) -> PerfClock {
        let first = read();
        let offset = namespace_offset().unwrap_or(0);
        PerfClock::new(first, first.rate_after_a_moment(read), offset)
    }

    fn new(first: ClockPair, brief_rate: u64, namespace_offset: i64) -> PerfClock {
        let ticks_per_nano = brief_rate as f64 / NANOS_PER_SECOND as f64;
        PerfClock {
            steady_since: first,
            latest: first,
            brief_rate,
            ticks_per_nano,
            namespace_offset,
        }
    }

    /// Takes a new reading. Returns false if the clocks have parted since the last one, as they do
    /// in a suspend. Nothing then tells on which side of it a time in between lies.
    pub fn advance(&mut self, now: ClockPair) -> bool {
        let expected = now.nanos.saturating_sub(self.latest.nanos) as f64 * self.ticks_per_nano;
        let error = (now.ticks.0 as f64 - self.latest.ticks.0 as f64 - expected).abs();
        // Even a coarse monotonic clock is right to 10 ms.
        let is_in_step = error <= (expected + self.brief_rate as f64) / 100.0;
        self.latest = now;
        if !is_in_step {
            self.steady_since = now;
        }
        // The brief rate may itself be off by a few thousandths, so it rules out only gross errors.
        let rate = now.ticks_per_second_since(self.steady_since);
        if rate.abs_diff(self.brief_rate) < self.brief_rate / 100 {
            self.ticks_per_nano = rate as f64 / NANOS_PER_SECOND as f64;
        }
        is_in_step
    }

    pub fn ticks_at(&self, perf_nanos: u64) -> Ticks {
        let nanos = perf_nanos.wrapping_add_signed(self.namespace_offset);
        let ahead = nanos.wrapping_sub(self.latest.nanos) as i64 as f64 * self.ticks_per_nano;
        Ticks(self.latest.ticks.0.saturating_add_signed(ahead as i64))
    }
}

fn namespace_offset() -> Option<i64> {
    let file = sys::open_in(CWD, c"/proc/self/timens_offsets", OFlags::RDONLY).ok()?;
    let mut text = [0; 128];
    let length = rustix::io::read(file, &mut text).ok()?;
    // The first line has the monotonic clock's name, seconds and nanoseconds.
    let mut words = str::from_utf8(&text[..length]).ok()?.split_ascii_whitespace().skip(1);
    let mut number = || words.next()?.parse::<i64>().ok();
    number()?.checked_mul(NANOS_PER_SECOND as i64)?.checked_add(number()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: u64 = 1_000_000;

    fn pair_after(awake_ms: u64, suspended_ms: u64) -> ClockPair {
        let ticks = Ticks(2 * (awake_ms + suspended_ms) * MILLISECOND);
        ClockPair { ticks, nanos: awake_ms * MILLISECOND }
    }

    #[test]
    fn times_are_right_on_both_sides_of_a_suspend() {
        let mut clock = PerfClock::new(pair_after(0, 0), 2 * NANOS_PER_SECOND, 0);
        for (awake, suspended, is_in_step) in [(100, 0, true), (200, 900, false), (300, 900, true)]
        {
            assert_eq!(clock.advance(pair_after(awake, suspended)), is_in_step);
            let earlier = pair_after(awake - 50, suspended);
            assert_eq!(clock.ticks_at(earlier.nanos), earlier.ticks);
        }
    }

    #[test]
    fn a_poor_first_measurement_does_not_last() {
        let mut clock = PerfClock::new(pair_after(0, 0), 2_006_000_000, 0);
        assert!(clock.advance(pair_after(100, 0)));
        let earlier = pair_after(10, 0);
        assert_eq!(clock.ticks_at(earlier.nanos), earlier.ticks);
    }
}
