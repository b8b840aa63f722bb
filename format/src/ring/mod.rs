//! A thread's ring, and how to copy one while its thread goes on writing.

use alloc::vec::Vec;
use core::mem::offset_of;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use zerocopy::{FromBytes, IntoBytes};

use crate::buffer::OutOfMemory;
use crate::chunk::ThreadName;
use crate::clock::Ticks;
use crate::event::{EventKind, RingEvent};
use crate::registry::{Place, ProcessMemory};
use crate::settings::LOG_BUF_SIZES;
use crate::slot::{Slot, WINDOWS};
use funtrace_arch::PAGE_SIZE;

/// The slots follow the header at this distance.
pub const SLOTS_OFFSET: usize = PAGE_SIZE;
pub const LOG_SLOT_SIZE: u32 = size_of::<Slot>().ilog2();

/// How often a reader starts again after losing a race with the process.
pub(crate) const TRIES: usize = 4;
/// A reader checks after this many slots whether the writer has overtaken it.
const BLOCK: u64 = 4096;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct RingHeader {
    /// No event has a TSC whose high half reaches this. See [`crate::slot`].
    pub deadline: AtomicU32,
    pub log_slots: u32,
    /// The number of slots that the thread has ever reserved, which is the index of its next.
    pub head: AtomicU64,
    /// The hook takes its slow path when `head` gets here.
    pub limit: AtomicU64,
    /// `head` times this has the lap in its top bits.
    pub lap_scale: u64,
    /// The number of slots, less one.
    pub mask: u64,
    /// The index of the first slot written here: not 0 if the thread had another ring before.
    pub first_index: u64,
    pub place: Place,
    pub serial: u64,
    pub tid: u64,
    /// The last name that the runtime saw.
    pub name: [AtomicU64; 2],
    /// The TSC when the thread ended, or 0.
    pub exited: AtomicU64,
    /// 1 once the thread has given this ring up.
    pub abandoned: AtomicU32,
    /// Counts the moves of `limit`, as a futex for a thread that waits for one.
    pub limit_moves: AtomicU32,
    /// A follower has read every slot before this index.
    pub consumed: AtomicU64,
}

impl RingHeader {
    /// Reads the header at `place`, unless that is no longer a ring in use.
    pub fn read(process: &impl ProcessMemory, place: Place) -> Option<RingHeader> {
        process.get::<RingHeader>(place).filter(|header| {
            header.place == place
                && header.abandoned.load(Relaxed) == 0
                && LOG_BUF_SIZES.contains(&(u64::from(header.log_slots) + u64::from(LOG_SLOT_SIZE)))
        })
    }

    pub fn capacity(&self) -> u64 {
        1 << self.log_slots
    }

    pub fn name(&self) -> ThreadName {
        zerocopy::transmute!(self.name.each_ref().map(|half| half.load(Relaxed)))
    }

    pub fn exited(&self) -> Option<Ticks> {
        Some(self.exited.load(Relaxed)).filter(|&ticks| ticks != 0).map(Ticks)
    }
}

/// Consecutive slots of one thread.
#[derive(Clone, Default)]
pub struct RingExcerpt {
    pub serial: u64,
    pub tid: u64,
    pub name: ThreadName,
    pub first_index: u64,
    pub slots: Vec<Slot>,
    /// The deadline in force at the first slot.
    pub deadline: u32,
    /// When the ring was read or the thread ended.
    pub until: Ticks,
}

impl RingExcerpt {
    /// Copies the slots from `from_index` on that the ring still has. `None` if the ring is gone.
    pub fn read(
        process: &impl ProcessMemory,
        place: Place,
        from_index: u64,
    ) -> Result<Option<RingExcerpt>, OutOfMemory> {
        let mut excerpt = RingExcerpt::default();
        Ok(excerpt.read_into(process, place, from_index)?.then_some(excerpt))
    }

    /// As [`RingExcerpt::read`], reusing this excerpt's memory. Returns whether the ring is there.
    pub fn read_into(
        &mut self,
        process: &impl ProcessMemory,
        place: Place,
        from_index: u64,
    ) -> Result<bool, OutOfMemory> {
        for tries_left in (0..TRIES).rev() {
            let Some(header) = RingHeader::read(process, place) else { return Ok(false) };
            // Touch the memory before the race starts: page faults are slower than the writer.
            let wanted = indexes(&header, from_index).count();
            self.resize(wanted)?;
            match self.race(process, place, from_index)? {
                Race::Gone => return Ok(false),
                Race::Lost if tries_left > 0 => continue,
                Race::Lost | Race::Won => break,
            }
        }
        let written = self.slots.iter().rposition(|slot| slot.kind() != EventKind::Unwritten);
        self.slots.truncate(written.map_or(0, |last| last + 1));
        if let Some((old, _)) = self.slots.iter().find_map(|slot| slot.moved_deadline()) {
            self.deadline = old;
        }
        Ok(true)
    }

    fn resize(&mut self, length: usize) -> Result<(), OutOfMemory> {
        self.slots.try_reserve_exact(length.saturating_sub(self.slots.len()))?;
        self.slots.resize(length, Slot::default());
        Ok(())
    }

    /// Copies from the oldest slot to the newest, and keeps those after the last one overwritten.
    fn race(
        &mut self,
        process: &impl ProcessMemory,
        place: Place,
        from_index: u64,
    ) -> Result<Race, OutOfMemory> {
        let now = process.now();
        let Some(header) = RingHeader::read(process, place) else { return Ok(Race::Gone) };
        let (wanted, capacity) = (indexes(&header, from_index), header.capacity());
        let length = wanted.clone().count();
        self.resize(length)?;

        let (mut next, mut first_intact) = (wanted.start, wanted.start);
        while next < wanted.end {
            let position = next % capacity;
            let count = (wanted.end - next).min(capacity - position).min(BLOCK);
            let block = &mut self.slots[(next - wanted.start) as usize..][..count as usize];
            let source = place.plus(SLOTS_OFFSET + position as usize * size_of::<Slot>());
            let head = process
                .read(source, block.as_mut_bytes())
                .and_then(|()| process.get::<u64>(place.plus(offset_of!(RingHeader, head))));
            let Some(head) = head else { return Ok(Race::Gone) };
            if head.saturating_sub(capacity) > next {
                first_intact = (head - capacity).min(next + count);
            }
            next += count;
        }

        let after = RingHeader::read(process, place).filter(|after| after.serial == header.serial);
        let Some(after) = after else { return Ok(Race::Gone) };
        let overwritten = (first_intact - wanted.start) as usize;
        self.slots.drain(..overwritten);
        // Only now, since all that delays the copying helps the writer.
        for (slot, index) in self.slots.iter_mut().zip(first_intact..wanted.end) {
            *slot = slot.if_at(index, header.log_slots);
        }
        (self.serial, self.tid, self.name) = (header.serial, header.tid, header.name());
        self.first_index = first_intact;
        self.deadline = header.deadline.load(Relaxed);
        self.until = header.exited().unwrap_or(now);
        let won = overwritten <= length / 4 && after.deadline.into_inner() == self.deadline;
        Ok(if won { Race::Won } else { Race::Lost })
    }

    pub fn end_index(&self) -> u64 {
        self.first_index + self.slots.len() as u64
    }

    /// An event for each slot. Slot order is the truth, so no time is earlier than the one before:
    /// a signal handler can run between a hook's reading of the clock and its taking a slot.
    pub fn events<'a>(
        &'a self,
        windows: &'a [u64; WINDOWS],
    ) -> impl Iterator<Item = RingEvent> + Clone + 'a {
        let (mut deadline, mut latest) = (self.deadline, Ticks(0));
        self.slots.iter().map(move |slot| {
            if let Some((_, new)) = slot.moved_deadline() {
                deadline = new;
            }
            let event = slot.event(deadline, windows);
            latest = latest.max(event.time);
            RingEvent { time: latest, ..event }
        })
    }

    /// Drops the first `count` slots.
    pub fn skip(&mut self, count: usize) {
        let dropped = self.slots.drain(..count);
        if let Some((_, new)) = dropped.rev().find_map(Slot::moved_deadline) {
            self.deadline = new;
        }
        self.first_index += count as u64;
    }

    /// Drops the events before `time`.
    pub fn skip_until(&mut self, time: Ticks) {
        let older = self.events(&[0; WINDOWS]).take_while(|event| event.time < time).count();
        self.skip(older);
    }
}

enum Race {
    Won,
    Lost,
    Gone,
}

fn indexes(header: &RingHeader, from_index: u64) -> core::ops::Range<u64> {
    let head = header.head.load(Relaxed);
    let oldest = head.saturating_sub(header.capacity()).max(header.first_index);
    oldest.max(from_index).min(head)..head
}

#[cfg(test)]
mod tests;
