//! Frees the rings of threads that have ended: when they are old, or when they take too much memory.

use alloc::vec::Vec;
use core::cmp::Reverse;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use funtrace_format::buffer::push;
use funtrace_format::clock::Ticks;
use funtrace_format::registry::RegistryHeader;

use crate::clock;
use crate::os::allowance::memory_allowance;
use crate::ring_table::{ExclusiveRings, Ring, RingTable};
use crate::runtime::Runtime;

/// A thread must not wait for a snapshot, so the collector gives way to one.
pub struct Collector {
    runtime: &'static Runtime,
    registry: &'static RegistryHeader,
    last_run: AtomicU64,
    /// The size of the rings whose threads have ended or are ending.
    ended_bytes: AtomicUsize,
    /// It has given way while over the allowance, so the next snapshot must run it.
    is_overdue: AtomicBool,
}

impl Collector {
    pub fn new(runtime: &'static Runtime, registry: &'static RegistryHeader) -> Collector {
        Collector {
            runtime,
            registry,
            last_run: 0.into(),
            ended_bytes: 0.into(),
            is_overdue: false.into(),
        }
    }

    fn ticks(&self, milliseconds: u64) -> u64 {
        milliseconds.saturating_mul(self.registry.rate() / 1000)
    }

    pub fn mark_ended(&self, ring: Ring) {
        if ring.exited.swap(clock::now().0, Relaxed) == 0 {
            self.ended_bytes.fetch_add(ring.mapped_size(), Relaxed);
        }
    }

    pub fn is_over_allowance(&self) -> bool {
        let bytes = self.ended_bytes.load(Relaxed);
        bytes != 0 && bytes > memory_allowance()
    }

    fn is_due(&self) -> bool {
        let period = self.ticks(self.runtime.settings.gc_period_ms);
        // The clock of some machines starts again after a suspend.
        clock::now().0.abs_diff(self.last_run.load(Relaxed)) >= period
    }

    pub fn run_if_needed(&self, table: &RingTable) {
        if self.is_due() {
            self.run(table);
        }
        if self.is_over_allowance() {
            let mut rings = table.try_lock_exclusively();
            self.is_overdue.store(rings.is_none(), Relaxed);
            if let Some(rings) = &mut rings {
                self.keep_to_allowance(rings);
            }
        }
    }

    /// The same, but with no system call unless there may be a ring to free.
    pub fn run_before_snapshot(&self, table: &RingTable) {
        if self.ended_bytes.load(Relaxed) != 0
            && (self.is_due() || self.is_overdue.swap(false, Relaxed))
        {
            self.run_if_needed(table);
        }
    }

    /// Frees the rings that are old, or that their threads have given up.
    pub fn run(&self, table: &RingTable) {
        if let Some(supervisor) = &self.runtime.settings.supervisor {
            supervisor.check_follower(self.registry);
        }
        let Some(mut rings) = table.try_lock_exclusively() else { return };
        let now = clock::now();
        self.registry.ticks_per_second.store(self.runtime.clock.rough_rate(), Relaxed);
        // A thread whose first event comes in its key destructors never runs ours.
        for ring in rings.iter().filter(|ring| ring.exited().is_none() && ring.is_thread_gone()) {
            self.mark_ended(ring);
        }
        self.free(&mut rings, |ring| self.kept_until(ring).is_some_and(|until| until <= now));
        self.last_run.store(now.0, Relaxed);
    }

    /// `None` while the ring is needed: by its thread, or by a follower that has yet to read it.
    fn kept_until(&self, ring: Ring) -> Option<Ticks> {
        let is_awaited = self.is_followed() && ring.has_unread_slots();
        let exited = ring.exited().filter(|_| !is_awaited)?;
        Some(Ticks(exited.0.saturating_add(self.ticks(self.runtime.settings.gc_max_age_ms))))
    }

    fn is_followed(&self) -> bool {
        self.registry.followed.load(Relaxed) != 0
    }

    fn free(&self, rings: &mut ExclusiveRings, is_unwanted: impl FnMut(Ring) -> bool) {
        self.ended_bytes.fetch_sub(rings.free(is_unwanted), Relaxed);
    }

    /// Most short threads fill little of their rings, so trimming those is often enough.
    fn keep_to_allowance(&self, rings: &mut ExclusiveRings) {
        self.ended_bytes.fetch_sub(rings.trim_ended(), Relaxed);
        // The room to spare saves doing this again for each thread.
        let Some(cutoff) = newest_end_beyond(memory_allowance() / 4 * 3, rings) else { return };
        self.free(rings, |ring| {
            let Some(until) = self.kept_until(ring) else { return false };
            let is_dropped = ring.exited() <= Some(cutoff) && ring.is_thread_gone();
            // A follower has saved all that the ring held.
            if is_dropped && !self.is_followed() && until > clock::now() {
                self.registry.shortfalls.rings_dropped_until.fetch_max(until.0, Relaxed);
            }
            is_dropped
        });
    }
}

/// When the newest thread ended whose ring does not fit in `bytes` beside those of later ones.
fn newest_end_beyond(mut bytes: usize, rings: &ExclusiveRings) -> Option<Ticks> {
    let mut ended = Vec::new();
    // The ring of a thread that is still ending is not trimmed yet, and must not crowd others out.
    for ring in rings.iter().filter(|ring| ring.is_trimmed()) {
        if push(&mut ended, (ring.exited(), ring.mapped_size())).is_err() {
            return Some(Ticks::NEVER);
        }
    }
    ended.sort_unstable_by_key(|&(exited, _)| Reverse(exited));
    for (exited, size) in ended {
        let Some(left) = bytes.checked_sub(size) else { return exited };
        bytes = left;
    }
    None
}
