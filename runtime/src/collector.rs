//! Frees the rings of threads that ended long ago.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use funtrace_format::clock::Ticks;
use funtrace_format::registry::RegistryHeader;

use crate::clock;
use crate::os::syscalls::has_thread_ended;
use crate::ring_table::LockedRings;
use crate::runtime::Runtime;

pub struct Collector {
    runtime: &'static Runtime,
    registry: &'static RegistryHeader,
    last_run: AtomicU64,
}

impl Collector {
    pub fn new(runtime: &'static Runtime, registry: &'static RegistryHeader) -> Collector {
        Collector { runtime, registry, last_run: AtomicU64::new(0) }
    }

    fn ticks(&self, milliseconds: u64) -> u64 {
        milliseconds.saturating_mul(self.registry.rate() / 1000)
    }

    pub fn run_if_due(&self, rings: &mut LockedRings) {
        let period = self.ticks(self.runtime.settings.gc_period_ms);
        if clock::now().since(Ticks(self.last_run.load(Relaxed))) >= period {
            self.run(rings);
        }
    }

    pub fn run(&self, rings: &mut LockedRings) {
        let now = clock::now();
        self.registry.ticks_per_second.store(self.runtime.clock.rough_rate(), Relaxed);
        let max_age = self.ticks(self.runtime.settings.gc_max_age_ms);
        let is_followed = self.registry.followed.load(Relaxed) != 0;
        rings.free(|ring| match ring.exited() {
            _ if is_followed && ring.has_unread_slots() => false,
            Some(exited) => now.since(exited) >= max_age,
            None => {
                // A thread whose first event comes in its key destructors never runs ours.
                if has_thread_ended(ring.tid) {
                    ring.exited.store(now.0, Relaxed);
                }
                false
            }
        });
        self.last_run.store(now.0, Relaxed);
    }
}
