//! The snapshots that the program holds, and those that it has freed, whose memory is used again.
//!
//! They are in a list that only grows, and their locks are only tried. So no thread waits for
//! another, and a forked child passes over whatever was in use at the fork.

use alloc::boxed::Box;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use core::{iter, ptr};

use funtrace_format::buffer::OutOfMemory;
use funtrace_format::clock::Ticks;
use rustix_futex_sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::clock;
use crate::os::allowance::memory_allowance;
use crate::os::memory::{AtomicRef, try_box};
use crate::raw_snapshot::RawSnapshot;
use crate::registry::OwnRegistry;
use crate::ring_table::RingTable;

#[derive(Clone, Copy)]
enum State {
    Held,
    /// Free, with the memory of a snapshot of whole rings.
    SpareWhole,
    /// The same for one since a given time, which as a rule is far smaller.
    SparePart,
    /// Free, without memory.
    Empty,
}

impl State {
    fn spare_for(since: Ticks) -> State {
        if since == Ticks(0) { State::SpareWhole } else { State::SparePart }
    }
}

/// How many spares of each kind are kept.
const MAX_SPARES: usize = 4;
const SCHEDULE_TIMEOUT_SECONDS: u64 = 2;

static FIRST: AtomicRef<HeldSnapshot> = AtomicRef::none();
/// A held snapshot may lack its scheduler events.
static IS_SCHEDULE_WANTED: AtomicBool = AtomicBool::new(false);

/// `struct funtrace_snapshot`.
pub struct HeldSnapshot {
    next: AtomicRef<HeldSnapshot>,
    state: AtomicU8,
    /// The memory that it keeps while it is free.
    spare_bytes: AtomicUsize,
    contents: RwLock<RawSnapshot>,
}

type Claim = (&'static HeldSnapshot, RwLockWriteGuard<'static, RawSnapshot>);

fn all() -> impl Iterator<Item = &'static HeldSnapshot> {
    iter::successors(FIRST.get(), |snapshot| snapshot.next.get())
}

impl HeldSnapshot {
    pub fn take(rings: &RingTable, since: Ticks) -> Result<&'static HeldSnapshot, OutOfMemory> {
        let claim = |state| all().find_map(|snapshot| snapshot.claim(state));
        let (snapshot, mut contents) = claim(State::spare_for(since))
            .or_else(|| claim(State::Empty))
            .or_else(|| HeldSnapshot::add(rings.registry()))
            .ok_or(OutOfMemory)?;
        if let Err(error) = contents.take(rings, since) {
            *contents = RawSnapshot::new(rings.registry());
            snapshot.state.store(State::Empty as u8, Release);
            return Err(error);
        }
        drop(contents);
        IS_SCHEDULE_WANTED.store(true, Release);
        Ok(snapshot)
    }

    fn is(&self, state: State) -> bool {
        self.state.load(Acquire) == state as u8
    }

    fn claim(&'static self, state: State) -> Option<Claim> {
        let swap = || self.state.compare_exchange(state as u8, State::Held as u8, AcqRel, Relaxed);
        if !self.is(state) || swap().is_err() {
            return None;
        }
        let Some(contents) = self.contents.try_write() else {
            self.state.store(state as u8, Release);
            return None;
        };
        self.spare_bytes.store(0, Relaxed);
        Some((self, contents))
    }

    fn add(registry: &'static OwnRegistry) -> Option<Claim> {
        let new = HeldSnapshot {
            next: AtomicRef::none(),
            state: AtomicU8::new(State::Held as u8),
            spare_bytes: AtomicUsize::new(0),
            contents: RwLock::new(RawSnapshot::new(registry)),
        };
        let new = &*Box::leak(try_box(new).ok()?);
        let contents = new.contents.try_write()?;
        let mut link = &FIRST;
        while let Some(other) = link.set_if_none(new) {
            link = &other.next;
        }
        Some((new, contents))
    }

    /// Nothing writes to a snapshot while the program holds it, so this does not wait.
    pub fn contents(&self) -> RwLockReadGuard<'_, RawSnapshot> {
        self.contents.read()
    }

    pub fn free(&self) {
        let mut state = State::spare_for(self.contents().window.from);
        let mut bytes = self.contents().memory_size();
        if !has_room_for_spare(state, bytes)
            && let Some(mut contents) = self.contents.try_write()
        {
            *contents = RawSnapshot::new(contents.registry);
            state = State::Empty;
            bytes = 0;
        }
        self.spare_bytes.store(bytes, Relaxed);
        self.state.store(state as u8, Release);
    }
}

fn has_room_for_spare(kind: State, bytes: usize) -> bool {
    /// Asking for the allowance takes longer than a small snapshot, so the answer is remembered.
    static MOST_ALLOWED: AtomicUsize = AtomicUsize::new(0);

    let total = bytes + all().map(|other| other.spare_bytes.load(Relaxed)).sum::<usize>();
    let fits = all().filter(|other| other.is(kind)).count() < MAX_SPARES
        && (total <= MOST_ALLOWED.load(Relaxed) || total <= memory_allowance());
    if fits {
        MOST_ALLOWED.fetch_max(total, Relaxed);
    }
    fits
}

pub fn is_schedule_wanted() -> bool {
    IS_SCHEDULE_WANTED.load(Acquire)
}

/// Gives the held snapshots their scheduler events, once the process's ring of those has them.
/// Returns whether any may have lacked them.
pub fn keep_schedules(registry: &OwnRegistry) -> bool {
    if !IS_SCHEDULE_WANTED.swap(false, AcqRel) {
        return false;
    }
    let timeout = SCHEDULE_TIMEOUT_SECONDS * registry.header().rate();
    let until = registry.header().schedule.until();
    for snapshot in all().filter(|snapshot| snapshot.is(State::Held)) {
        match snapshot.contents.try_read() {
            Some(contents) if !ptr::eq(contents.registry, registry) => {}
            Some(contents) if contents.window.to <= until => contents.keep_schedule(),
            // No events will come if the supervisor has no source of them, or has gone.
            Some(contents) if clock::now().since(contents.window.to) > timeout => {}
            _ => IS_SCHEDULE_WANTED.store(true, Release),
        }
    }
    true
}
