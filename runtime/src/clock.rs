//! The CPU's clock and its rate.

use core::time::Duration;

use funtrace_format::clock::{ClockPair, Ticks};

use crate::os::syscalls::{monotonic_time, sleep};
use crate::warn::warn;

pub fn now() -> Ticks {
    Ticks(funtrace_arch::read_clock())
}

pub fn pair() -> ClockPair {
    ClockPair::read(now, || monotonic_time().as_nanos() as u64)
}

pub struct Clock {
    pub first: ClockPair,
    stated_rate: Option<u64>,
}

impl Clock {
    pub fn start() -> Clock {
        let first = pair();
        if !funtrace_arch::has_steady_clock() {
            warn("this CPU does not report an invariant TSC, so times may be off");
        }
        Clock { first, stated_rate: funtrace_arch::stated_clock_rate() }
    }

    /// The ticks per second. This never waits, so it is rough in a process's first moments.
    pub fn rough_rate(&self) -> u64 {
        let measured = pair().ticks_per_second_since(self.first).max(1);
        // A hypervisor may scale the TSC and still pass on the host's figure.
        self.stated_rate
            .filter(|stated| stated.abs_diff(measured) < measured / 100)
            .unwrap_or(measured)
    }

    /// The same, after waiting until the process is old enough for a good measurement.
    pub fn rate(&self) -> u64 {
        let ready_at = Duration::from_nanos(self.first.nanos + ClockPair::GOOD_BASELINE_NANOS);
        while let Some(wait) = ready_at.checked_sub(monotonic_time()) {
            sleep(wait);
        }
        self.rough_rate()
    }
}
