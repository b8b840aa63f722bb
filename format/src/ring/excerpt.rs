//! Copying a ring while its thread goes on writing.

use alloc::vec::Vec;
use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use zerocopy::IntoBytes;

use super::RingHeader;
use crate::buffer::OutOfMemory;
use crate::chunk::ThreadName;
use crate::clock::Ticks;
use crate::event::{EventKind, RingEvent};
use crate::layout::READ_ATTEMPTS;
use crate::registry::{Place, ProcessMemory};
use crate::slot::{Slot, WINDOWS};

/// After copying this many slots, a reader checks whether the writer has overtaken it.
const BLOCK: u64 = 4096;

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
        for attempts_left in (0..READ_ATTEMPTS).rev() {
            let Some(header) = RingHeader::read(process, place) else { return Ok(false) };
            // Touch the memory first: the writer would overtake a copy that takes page faults.
            let wanted = indexes(&header, from_index).count();
            self.resize(wanted)?;
            match self.copy(process, place, from_index)? {
                Attempt::RingGone => return Ok(false),
                Attempt::Overtaken if attempts_left > 0 => continue,
                Attempt::Overtaken | Attempt::Succeeded => break,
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
    fn copy(
        &mut self,
        process: &impl ProcessMemory,
        place: Place,
        from_index: u64,
    ) -> Result<Attempt, OutOfMemory> {
        let now = process.now();
        let Some(header) = RingHeader::read(process, place) else { return Ok(Attempt::RingGone) };
        let wanted = indexes(&header, from_index);
        let capacity = header.capacity();
        let length = wanted.clone().count();
        self.resize(length)?;

        let mut next = wanted.start;
        let mut first_intact = wanted.start;
        while next < wanted.end {
            let position = next % capacity;
            let count = (wanted.end - next).min(capacity - position).min(BLOCK);
            let block = &mut self.slots[(next - wanted.start) as usize..][..count as usize];
            let source = header.slot_place(position);
            let head = process
                .read(source, block.as_mut_bytes())
                .and_then(|()| process.get::<u64>(place.plus(offset_of!(RingHeader, head))));
            let Some(head) = head else { return Ok(Attempt::RingGone) };
            if head.saturating_sub(capacity) > next {
                first_intact = (head - capacity).min(next + count);
            }
            next += count;
        }

        let after = RingHeader::read(process, place).filter(|after| after.serial == header.serial);
        let Some(after) = after else { return Ok(Attempt::RingGone) };
        let overwritten = (first_intact - wanted.start) as usize;
        self.slots.drain(..overwritten);
        // The laps are checked afterwards, so that the copying itself is as quick as can be.
        for (slot, index) in self.slots.iter_mut().zip(first_intact..wanted.end) {
            *slot = slot.if_at(index, header.log_slots);
        }
        self.serial = header.serial;
        self.tid = header.tid;
        self.name = header.name();
        self.first_index = first_intact;
        self.deadline = header.deadline.load(Relaxed);
        self.until = header.exited().unwrap_or(now);
        let succeeded = overwritten <= length / 4 && after.deadline.into_inner() == self.deadline;
        Ok(if succeeded { Attempt::Succeeded } else { Attempt::Overtaken })
    }

    pub fn end_index(&self) -> u64 {
        self.first_index + self.slots.len() as u64
    }

    /// An event for each slot. A signal handler can run after a hook has read the clock and before
    /// it has taken a slot, so a time that is earlier than the one before is raised to it.
    pub fn events<'a>(
        &'a self,
        windows: &'a [u64; WINDOWS],
    ) -> impl Iterator<Item = RingEvent> + Clone + 'a {
        let mut deadline = self.deadline;
        let mut latest = Ticks(0);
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

enum Attempt {
    Succeeded,
    /// The writer overwrote much of what was wanted, or moved the deadline.
    Overtaken,
    RingGone,
}

/// The indexes from `from_index` on that the ring still has.
fn indexes(header: &RingHeader, from_index: u64) -> Range<u64> {
    let head = header.head.load(Relaxed);
    let oldest = head.saturating_sub(header.capacity()).max(header.first_index);
    oldest.max(from_index).min(head)..head
}
