//! Converting between the ticks of the trace and the nanoseconds of the kernel.

use std::time::Duration;

use funtrace_format::clock::{NANOS_PER_SECOND, Ticks};
use rustix::time::{ClockId, clock_gettime};

#[derive(Clone, Copy)]
pub struct Rate {
    ticks_per_nano: f64,
}

impl Rate {
    pub fn new(ticks_per_second: u64) -> Rate {
        Rate { ticks_per_nano: ticks_per_second.max(1) as f64 / NANOS_PER_SECOND as f64 }
    }

    pub fn ticks(self, duration: Duration) -> u64 {
        (duration.as_nanos() as f64 * self.ticks_per_nano) as u64
    }

    pub fn after(self, time: Ticks, duration: Duration) -> Ticks {
        Ticks(time.0.saturating_add(self.ticks(duration)))
    }

    pub fn before(self, time: Ticks, duration: Duration) -> Ticks {
        Ticks(time.0.saturating_sub(self.ticks(duration)))
    }

    /// Zero if `to` is the earlier.
    pub fn between(self, from: Ticks, to: Ticks) -> Duration {
        Duration::from_nanos((to.since(from) as f64 / self.ticks_per_nano) as u64)
    }

    /// When `clock` showed `reading`, or when it will.
    pub fn time_of(self, clock: ClockId, reading: Duration) -> Ticks {
        let present = read(clock);
        let now = crate::process::now();
        match reading.checked_sub(present) {
            Some(ahead) => self.after(now, ahead),
            None => self.before(now, present - reading),
        }
    }
}

pub fn read(clock: ClockId) -> Duration {
    Duration::try_from(clock_gettime(clock)).unwrap_or_default()
}
