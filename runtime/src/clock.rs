//! The CPU's clock and its rate.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};
use core::time::Duration;

use funtrace_format::clock::{ClockPair, Ticks, measure_rate};
use funtrace_format::snapshot::Stamp;

use crate::os::syscalls::{host_name, monotonic_time, sleep, wall_time};
use crate::warn::warn;

pub fn now() -> Ticks {
    Ticks(funtrace_arch::read_clock())
}

pub fn pair() -> ClockPair {
    ClockPair::read(now, || monotonic_time().as_nanos() as u64)
}

pub fn stamp() -> Stamp {
    Stamp { wall_clock: ClockPair::read(now, || wall_time().as_nanos() as u64), host: host_name() }
}

pub struct Clock {
    pub first: ClockPair,
    stated_rate: Option<u64>,
    /// Measured over a moment, in which the machine is unlikely to have been suspended.
    brief_rate: AtomicU64,
    /// A second measurement has agreed with the brief one, or replaced it.
    is_checked: AtomicBool,
}

impl Clock {
    pub fn start() -> Clock {
        let first = pair();
        if !funtrace_arch::has_steady_clock() {
            warn("this CPU does not report an invariant TSC, so times may be off");
        }
        Clock {
            first,
            stated_rate: funtrace_arch::stated_clock_rate(),
            brief_rate: first.rate_after_a_moment(pair).into(),
            is_checked: false.into(),
        }
    }

    fn lifetime_rate(&self) -> Option<u64> {
        pair().rate_if_near(self.brief_rate.load(Relaxed), self.first)
    }

    /// The ticks per second. This never waits, so it is rough in a process's first moments.
    pub fn rough_rate(&self) -> u64 {
        let measured = self.lifetime_rate().unwrap_or(self.brief_rate.load(Relaxed));
        // A hypervisor may scale the TSC and still pass on the host's figure.
        self.stated_rate
            .filter(|stated| stated.abs_diff(measured) < measured / 100)
            .unwrap_or(measured)
    }

    /// The same, but the first call may wait a few milliseconds for a good measurement.
    pub fn rate(&self) -> u64 {
        if !self.is_checked.load(Acquire) {
            let age = now().since(self.first.ticks) as f64 / self.brief_rate.load(Relaxed) as f64;
            let age = Duration::try_from_secs_f64(age).unwrap_or(Duration::MAX);
            if let Some(wait) = ClockPair::GOOD_BASELINE.checked_sub(age) {
                sleep(wait);
            }
            if self.lifetime_rate().is_none()
                && let Some(rate) = measure_rate(pair, sleep)
            {
                self.brief_rate.store(rate, Relaxed);
            }
            self.is_checked.store(true, Release);
        }
        self.rough_rate()
    }
}
