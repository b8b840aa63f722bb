//! Copying a ring while its thread goes on writing.

use alloc::vec::Vec;
use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use zerocopy::IntoBytes;

use super::{RingExcerpt, RingHeader};
use crate::buffer::{OutOfMemory, copy_of};
use crate::clock::Ticks;
use crate::layout::READ_ATTEMPTS;
use crate::record;
use crate::registry::{Place, ProcessMemory};
use crate::slot::{Slot, WINDOWS};

/// After copying this many slots, a reader checks whether the writer has overtaken it.
const BLOCK: u64 = 4096;
/// How far a search looks back for an event from a slot that holds none.
const NEARBY_SLOTS: usize = 16;

/// Slots just as they were copied. Checking them takes longer than that, and can be done later.
#[derive(Default)]
pub struct RawExcerpt {
    /// Its slots are a buffer, which never shrinks.
    excerpt: RingExcerpt,
    /// The part of the buffer that was copied before the writer came round again.
    intact: Range<usize>,
    log_slots: u32,
}

enum Attempt {
    Succeeded,
    /// The writer overwrote much of what was wanted, or moved the deadline.
    Overtaken,
    RingGone,
}

impl RawExcerpt {
    pub(super) fn reusing(excerpt: RingExcerpt) -> RawExcerpt {
        RawExcerpt { excerpt, ..RawExcerpt::default() }
    }

    /// Copies the events at or after `since`, and perhaps some older ones. Returns whether there
    /// are any.
    pub fn copy(
        &mut self,
        process: &impl ProcessMemory,
        place: Place,
        since: Ticks,
    ) -> Result<bool, OutOfMemory> {
        self.copy_from_index(process, place, |header| header.index_near(process, since))?;
        Ok(!self.intact.is_empty())
    }

    /// Returns whether the ring is there.
    pub(super) fn copy_from_index(
        &mut self,
        process: &impl ProcessMemory,
        place: Place,
        first_index: impl Fn(&RingHeader) -> u64,
    ) -> Result<bool, OutOfMemory> {
        let look = || {
            let now = process.now();
            let header = RingHeader::read(process, place)?;
            let all = header.indexes();
            Some((first_index(&header).clamp(all.start, all.end)..all.end, header, now))
        };
        for _ in 0..READ_ATTEMPTS {
            self.intact = 0..0;
            let mut found = look();
            // The writer would overtake a copy that takes page faults, so it begins after them.
            if let Some((wanted, ..)) = &found
                && self.grow_for(wanted)?
            {
                found = look();
            }
            let Some((wanted, header, now)) = found else { return Ok(false) };
            self.grow_for(&wanted)?;
            match self.attempt(process, &header, wanted, now) {
                Attempt::RingGone => return Ok(false),
                Attempt::Overtaken => continue,
                Attempt::Succeeded => break,
            }
        }
        Ok(true)
    }

    /// Returns whether the buffer was too small.
    fn grow_for(&mut self, indexes: &Range<u64>) -> Result<bool, OutOfMemory> {
        let slots = &mut self.excerpt.slots;
        let missing = indexes.clone().count().saturating_sub(slots.len());
        slots.try_reserve_exact(missing)?;
        slots.resize(slots.len() + missing, Slot::default());
        Ok(missing > 0)
    }

    /// Copies from the oldest slot to the newest, and keeps those after the last one overwritten.
    fn attempt(
        &mut self,
        process: &impl ProcessMemory,
        header: &RingHeader,
        wanted: Range<u64>,
        now: Ticks,
    ) -> Attempt {
        let place = header.place;
        let capacity = header.capacity();
        let excerpt = &mut self.excerpt;
        let mut next = wanted.start;
        let mut first_intact = wanted.start;
        while next < wanted.end {
            let position = next % capacity;
            let count = (wanted.end - next).min(capacity - position).min(BLOCK);
            let block = &mut excerpt.slots[(next - wanted.start) as usize..][..count as usize];
            let head = process
                .read(header.slot_place(position), block.as_mut_bytes())
                .and_then(|()| process.get::<u64>(place.plus(offset_of!(RingHeader, head))));
            let Some(head) = head else { return Attempt::RingGone };
            if head.saturating_sub(capacity) > next {
                first_intact = (head - capacity).min(next + count);
            }
            next += count;
        }

        let after = RingHeader::read(process, place).filter(|after| after.serial == header.serial);
        let Some(after) = after else { return Attempt::RingGone };
        self.intact = (first_intact - wanted.start) as usize..(wanted.end - wanted.start) as usize;
        self.log_slots = header.log_slots;
        excerpt.serial = header.serial;
        excerpt.tid = header.tid;
        excerpt.name = header.name();
        excerpt.first_index = first_intact;
        excerpt.deadline = header.deadline.load(Relaxed);
        excerpt.until = header.exited().unwrap_or(now);
        let succeeded = self.intact.start <= self.intact.end / 4
            && after.deadline.into_inner() == excerpt.deadline;
        if succeeded { Attempt::Succeeded } else { Attempt::Overtaken }
    }

    pub fn memory_size(&self) -> usize {
        self.excerpt.slots.capacity() * size_of::<Slot>()
    }

    pub fn without_slots(&self) -> RingExcerpt {
        RingExcerpt { slots: Vec::new(), ..self.excerpt }
    }

    pub fn checked(&self) -> Result<RingExcerpt, OutOfMemory> {
        let slots = copy_of(&self.excerpt.slots[self.intact.clone()])?;
        Ok(check(RingExcerpt { slots, ..self.excerpt }, self.log_slots))
    }

    pub(super) fn into_checked(mut self) -> RingExcerpt {
        self.excerpt.slots.truncate(self.intact.end);
        self.excerpt.slots.drain(..self.intact.start);
        check(self.excerpt, self.log_slots)
    }
}

/// Clears the slots that are left from another lap, and finds the deadline at the first slot.
fn check(mut excerpt: RingExcerpt, log_slots: u32) -> RingExcerpt {
    for (slot, index) in excerpt.slots.iter_mut().zip(excerpt.first_index..=u64::MAX) {
        *slot = slot.if_at(index, log_slots);
    }
    // What is still being written is left for the next copy.
    excerpt.slots.truncate(record::finished_length(&excerpt.slots));
    if let Some((old, _)) = excerpt.slots.iter().find_map(|slot| slot.moved_deadline()) {
        excerpt.deadline = old;
    }
    excerpt
}

/// These are for a copy of the header.
impl RingHeader {
    /// The indexes that the ring still has.
    fn indexes(&self) -> Range<u64> {
        let head = self.head.load(Relaxed);
        head.saturating_sub(self.capacity()).max(self.first_index).min(head)..head
    }

    /// An index before which every event is older than `time`. As a rule it is the last such index.
    pub fn index_near(&self, process: &impl ProcessMemory, time: Ticks) -> u64 {
        let all = self.indexes();
        if time == Ticks(0) {
            return all.start;
        }
        // A slot from before a move of the deadline may seem later than it is, but never earlier.
        let time_at = |index: u64| {
            let slot: Slot = process.get(self.slot_place(index % self.capacity()))?;
            let event =
                slot.if_at(index, self.log_slots).event(self.deadline.load(Relaxed), &[0; WINDOWS]);
            (event.time != Ticks(0)).then_some(event.time)
        };
        // An event that a signal handler has interrupted comes after the handler's later ones, so
        // it takes two events to tell.
        let is_older = |index: u64| {
            let nearby = (all.start..=index).rev().take(NEARBY_SLOTS);
            let mut times = nearby.filter_map(time_at);
            times.next().is_some_and(|last| last < time) && times.next() < Some(time)
        };
        // Searching from the newest slot finds recent times soonest, and among slots that are exact.
        let mut unknown = all.clone();
        let mut step = 1;
        while !unknown.is_empty() {
            let middle = unknown.start + (unknown.end - unknown.start) / 2;
            let probe = unknown.end.saturating_sub(step).max(middle);
            if is_older(probe) {
                unknown.start = probe + 1;
            } else {
                unknown.end = probe;
                step = step.saturating_mul(2);
            }
        }
        unknown.start
    }
}
