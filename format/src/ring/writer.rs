//! Everything that a thread writes to its ring, except what the hooks write in assembly.

use core::mem::offset_of;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{LOG_SLOT_SIZE, RingHeader, RingStart, SLOTS_OFFSET};
use crate::clock::Ticks;
use crate::event::EventKind;
use crate::record::{self, RecordData, RecordKind};
use crate::registry::Place;
use crate::slot::{AtomicSlot, DEADLINE_STEP, LAP_BITS, Slot};
use crate::supervisor::follow_limit;

fn high_half(time: Ticks) -> u32 {
    (time.0 >> u32::BITS) as u32
}

impl RingHeader {
    /// Turns a header of zeros into that of an empty ring, whose slots take `2^log_buf_size` bytes.
    pub fn set_up(&mut self, place: Place, log_buf_size: u32, now: Ticks) {
        self.size = size_of::<RingHeader>() as u64;
        self.features = RingHeader::HAS_FOLLOWED_CALLS;
        self.slots_offset = SLOTS_OFFSET as u64;
        self.followed_offset = offset_of!(RingStart, followed.calls) as u64;
        self.durations_offset = offset_of!(RingStart, followed.durations) as u64;
        self.place = place;
        self.log_slots = log_buf_size - LOG_SLOT_SIZE;
        self.lap_scale = 1 << (u64::BITS - LAP_BITS - self.log_slots);
        self.mask = self.capacity() - 1;
        *self.limit.get_mut() = u64::MAX;
        *self.deadline.get_mut() = high_half(now) + DEADLINE_STEP;
    }

    /// Makes a new ring carry on where the thread's `old` one ends. [`RingWriter::copy_from`] then
    /// brings the slots over.
    pub fn continue_from(&mut self, old: &RingHeader) {
        let head = old.head.load(Relaxed);
        let kept = self.capacity().min(old.capacity());
        self.serial = old.serial;
        self.first_index = head.saturating_sub(kept).max(old.first_index);
        *self.head.get_mut() = head;
        *self.deadline.get_mut() = old.deadline.load(Relaxed);
        *self.consumed.get_mut() = old.consumed.load(Relaxed);
    }

    /// From now on the thread waits for the follower, rather than overwrite what it has not read.
    pub fn set_follow_limit(&self) {
        self.limit.store(follow_limit(self.consumed.load(Relaxed), self.capacity()), Relaxed);
    }

    pub fn is_at_limit(&self) -> bool {
        self.head.load(Relaxed) >= self.limit.load(Acquire)
    }

    pub fn has_unread_slots(&self) -> bool {
        self.consumed.load(Acquire) < self.head.load(Relaxed)
    }
}

/// A ring in the memory of this process. Only its own thread may write slots.
#[derive(Clone, Copy)]
pub struct RingWriter<'a> {
    pub header: &'a RingHeader,
    /// As many as the header says.
    pub slots: &'a [AtomicSlot],
}

impl RingWriter<'_> {
    /// Takes `count` slots and returns the index of the first. It is one instruction, so a signal
    /// handler that logs cannot come between them.
    fn reserve(&self, count: usize) -> u64 {
        self.header.head.fetch_add(count as u64, Relaxed)
    }

    fn slot(&self, index: u64) -> &AtomicSlot {
        &self.slots[(index & self.header.mask) as usize]
    }

    fn store(&self, index: u64, slot: Slot) {
        self.slot(index).store(slot.at(index, self.header.log_slots));
    }

    /// The time of the event at `index`, if one was written there.
    #[inline]
    pub fn time_at(&self, index: u64) -> Option<Ticks> {
        let slot = self.slot(index).load().if_at(index, self.header.log_slots);
        let is_event = !matches!(slot.kind(), EventKind::Unwritten | EventKind::Filler);
        is_event.then(|| slot.time(self.header.deadline.load(Relaxed)))
    }

    /// Copies the newest slots of the ring that this one continues.
    pub fn copy_from(&self, old: RingWriter) {
        for index in self.header.first_index..self.header.head.load(Relaxed) {
            self.store(index, old.slot(index).load().if_at(index, old.header.log_slots));
        }
    }

    /// Signals must be blocked, since no event may come between the slot and the new deadline.
    pub fn move_deadline_if_due(&self, now: Ticks) {
        let old = self.header.deadline.load(Relaxed);
        if high_half(now) >= old {
            let new = high_half(now) + DEADLINE_STEP;
            self.store(self.reserve(1), Slot::deadline(old, new));
            self.header.deadline.store(new, Release);
        }
    }

    /// Logs a record. Returns false if it is too long, or would take over a quarter of the ring.
    ///
    /// `fetch_add` must be one instruction, so that no signal handler comes between. It need not
    /// take a lock, which would cost as much as the rest.
    #[inline]
    pub fn append_record(
        &self,
        kind: RecordKind,
        data: RecordData,
        fetch_add: impl FnOnce(&AtomicU64, u64) -> u64,
    ) -> bool {
        let count = record::slot_count(data.length());
        if data.length() > record::MAX_LENGTH || count > self.slots.len() / 4 {
            return false;
        }
        let index = fetch_add(&self.header.head, count as u64);
        // A copy keeps these in registers, where a store to a slot cannot change them.
        let RingHeader { mask, log_slots, .. } = *self.header;
        let mut last = index;
        data.for_other_slots(|slot| {
            last += 1;
            self.slots[(last & mask) as usize].store(slot.at(last, log_slots));
        });
        // The first slot goes last, so a reader that finds it finds the whole record.
        self.store(index, data.first_slot(kind));
        true
    }
}
