//! A snapshot as it is taken: the rings' slots, and what else would be lost by waiting.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Acquire;

use funtrace_format::buffer::{OutOfMemory, push};
use funtrace_format::clock::Ticks;
use funtrace_format::ring::{RawExcerpt, RingExcerpt};
use funtrace_format::schedule::{SchedExcerpt, TimeWindow};
use funtrace_format::snapshot::{Shortfalls, Stacks, read_schedule};
use rustix_futex_sync::Mutex;

use crate::clock;
use crate::registry::{AnyMemory, OwnRegistry};
use crate::ring_table::RingTable;

pub struct RawSnapshot {
    /// That of the process which took it. A forked child may be the one to write it.
    pub registry: &'static OwnRegistry,
    /// From the earliest time that was asked for, to the time at which it was taken.
    pub window: TimeWindow,
    /// Those after `thread_count` are kept for their memory.
    excerpts: Vec<RawExcerpt>,
    thread_count: usize,
    pub stacks: Stacks,
    pub culling_count: usize,
    pub shortfalls: Shortfalls,
    schedule: Mutex<KeptSchedule>,
}

#[derive(Default)]
struct KeptSchedule {
    /// Until then `excerpt` is an earlier snapshot's, as unmapping that takes longer than a snapshot.
    is_ready: bool,
    excerpt: SchedExcerpt,
}

impl RawSnapshot {
    pub fn new(registry: &'static OwnRegistry) -> RawSnapshot {
        RawSnapshot {
            registry,
            window: TimeWindow::default(),
            excerpts: Vec::new(),
            thread_count: 0,
            stacks: Stacks::default(),
            culling_count: 0,
            shortfalls: Shortfalls::default(),
            schedule: Mutex::new(KeptSchedule::default()),
        }
    }

    /// Takes whole rings, and the stacks that show the calls older than those. Reading the stacks
    /// takes several times as long as the rings, so a snapshot that must be quick goes without.
    pub fn take_with_stacks(&mut self, table: &RingTable) -> Result<(), OutOfMemory> {
        let registry = table.registry().header().place;
        let (taken, stacks) = Stacks::around(&AnyMemory, registry, || self.take(table, Ticks(0)));
        self.stacks = stacks;
        taken
    }

    /// Replaces the contents. This makes no system call if its memory suffices.
    pub fn take(&mut self, table: &RingTable, since: Ticks) -> Result<(), OutOfMemory> {
        self.copy_rings(table, since)?;
        self.window = TimeWindow { from: since, to: clock::now() };
        self.registry = table.registry();
        self.culling_count = self.registry.header().culling_count.load(Acquire) as usize;
        self.shortfalls = self.registry.header().shortfalls.clone();
        self.schedule.get_mut().is_ready = false;
        Ok(())
    }

    fn copy_rings(&mut self, table: &RingTable, since: Ticks) -> Result<(), OutOfMemory> {
        self.thread_count = 0;
        for ring in table.lock().iter() {
            if self.thread_count == self.excerpts.len() {
                push(&mut self.excerpts, RawExcerpt::default())?;
            }
            if self.excerpts[self.thread_count].copy(&ring, ring.place, since)? {
                self.thread_count += 1;
            }
        }
        Ok(())
    }

    pub fn memory_size(&self) -> usize {
        let events =
            self.schedule.try_lock().map_or(0, |kept| size_of_val(&kept.excerpt.events[..]));
        events + self.excerpts.iter().map(RawExcerpt::memory_size).sum::<usize>()
    }

    /// Each thread's excerpt, in the form that `convert` gives it.
    pub fn threads(
        &self,
        convert: fn(&RawExcerpt) -> Result<RingExcerpt, OutOfMemory>,
    ) -> Result<Vec<RingExcerpt>, OutOfMemory> {
        let mut threads = Vec::new();
        for excerpt in &self.excerpts[..self.thread_count] {
            push(&mut threads, convert(excerpt)?)?;
        }
        Ok(threads)
    }

    /// Its scheduler events, as far as the process's ring of them has them now.
    fn read_schedule(&self) -> Result<SchedExcerpt, OutOfMemory> {
        let threads = self.threads(|excerpt| Ok(excerpt.without_slots()))?;
        read_schedule(self.registry, self.registry.header(), &threads, self.window)
    }

    /// Saves its scheduler events from being overwritten, unless that has been done or is under way.
    pub fn keep_schedule(&self) {
        if let Some(mut kept) = self.schedule.try_lock()
            && !kept.is_ready
            && let Ok(excerpt) = self.read_schedule()
        {
            *kept = KeptSchedule { is_ready: true, excerpt };
        }
    }

    /// A forked child must not wait, since another thread may have held the lock at the fork.
    pub fn schedule(&self, may_wait: bool) -> Result<SchedExcerpt, OutOfMemory> {
        let kept = if may_wait { Some(self.schedule.lock()) } else { self.schedule.try_lock() };
        match kept.filter(|kept| kept.is_ready) {
            Some(kept) => kept.excerpt.try_clone(),
            None => self.read_schedule(),
        }
    }
}
