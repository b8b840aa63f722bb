//! Slots that were copied from a ring, and their events.

use alloc::vec::Vec;
use core::mem;

use super::RawExcerpt;
use crate::buffer::OutOfMemory;
use crate::chunk::ThreadName;
use crate::clock::Ticks;
use crate::event::RingEvent;
use crate::registry::{Place, ProcessMemory};
use crate::slot::{Slot, WINDOWS};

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
        let mut raw = RawExcerpt::reusing(mem::take(self));
        let is_there = raw.copy_from_index(process, place, |_| from_index)?;
        *self = raw.into_checked();
        Ok(is_there)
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

    /// The time of the first slot that has one.
    pub fn first_time(&self) -> Option<Ticks> {
        self.events(&[0; WINDOWS]).map(|event| event.time).find(|&time| time != Ticks(0))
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
