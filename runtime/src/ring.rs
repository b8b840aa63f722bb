//! One ring, as its process sees it.

use core::ops::Deref;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use funtrace_format::chunk::ThreadName;
use funtrace_format::registry::Place;
use funtrace_format::ring::{LOG_SLOT_SIZE, RingHeader, SLOTS_OFFSET};
use funtrace_format::slot::{DEADLINE_STEP, LAP_BITS, Slot};
use funtrace_format::supervisor::follow_limit;

use crate::{clock, sys};

/// A ring stays mapped while it is its thread's own, or while it is listed and the collector locked.
#[derive(Clone, Copy)]
pub struct Ring(NonNull<RingHeader>);

impl Deref for Ring {
    type Target = RingHeader;

    fn deref(&self) -> &RingHeader {
        // SAFETY: see the type.
        unsafe { self.0.as_ref() }
    }
}

fn tsc_high_half() -> u32 {
    (clock::now().0 >> u32::BITS) as u32
}

impl Ring {
    pub fn mapped_size(log_buf_size: u32) -> usize {
        SLOTS_OFFSET + (1 << log_buf_size)
    }

    /// # Safety
    /// `address` must be 0 or that of a ring, as the type describes.
    pub unsafe fn at(address: u64) -> Option<Ring> {
        NonNull::new(address as *mut RingHeader).map(Ring)
    }

    /// Sets up the calling thread's ring, with the newest events of its `old` one.
    ///
    /// # Safety
    /// `place` must be new, zeroed memory of [`Ring::mapped_size`].
    pub unsafe fn new(place: Place, log_buf_size: u32, serial: u64, old: Option<Ring>) -> Ring {
        // SAFETY: as the caller promises.
        let header = unsafe { &mut *(place.address as *mut RingHeader) };
        header.log_slots = log_buf_size - LOG_SLOT_SIZE;
        header.lap_scale = 1 << (u64::BITS - LAP_BITS - header.log_slots);
        header.mask = header.capacity() - 1;
        (header.place, header.serial, header.tid) = (place, serial, sys::tid());
        *header.limit.get_mut() = u64::MAX;
        *header.deadline.get_mut() = tsc_high_half() + DEADLINE_STEP;
        let Some(old) = old else { return Ring(header.into()) };

        let head = old.head.load(Relaxed);
        let kept = header.capacity().min(old.capacity());
        header.first_index = head.saturating_sub(kept).max(old.first_index);
        *header.head.get_mut() = head;
        *header.deadline.get_mut() = old.deadline.load(Relaxed);
        *header.consumed.get_mut() = old.consumed.load(Relaxed);
        let ring = Ring(header.into());
        for index in ring.first_index..head {
            // SAFETY: only this thread writes either ring.
            ring.store(index, unsafe { old.slot(index).read() }.if_at(index, old.log_slots));
        }
        ring
    }

    fn slot(self, index: u64) -> *mut Slot {
        let slots = (self.place.address as usize + SLOTS_OFFSET) as *mut Slot;
        slots.wrapping_add((index & self.mask) as usize)
    }

    fn store(self, index: u64, slot: Slot) {
        let (target, slot) = (self.slot(index), slot.at(index, self.log_slots));
        // SAFETY: the slot is in the ring. The tag goes last, as in the hook.
        unsafe {
            (&raw mut (*target).rest).write_volatile(slot.rest);
            (&raw mut (*target).tag).write_volatile(slot.tag);
        }
    }

    pub fn set_name(self, name: ThreadName) {
        let halves: [u64; 2] = zerocopy::transmute!(name);
        self.name.iter().zip(halves).for_each(|(stored, half)| stored.store(half, Relaxed));
    }

    /// For the ring's own thread, with signals blocked.
    pub fn move_deadline_if_due(self) {
        let (old, now) = (self.deadline.load(Relaxed), tsc_high_half());
        if now >= old {
            self.store(self.head.fetch_add(1, Relaxed), Slot::deadline(old, now + DEADLINE_STEP));
            self.deadline.store(now + DEADLINE_STEP, Release);
        }
    }

    /// Holds the thread back from overwriting what a follower has not read.
    pub fn await_follower_from_now_on(self) {
        self.limit.store(follow_limit(self.consumed.load(Relaxed), self.capacity()), Relaxed);
    }

    pub fn is_at_limit(self) -> bool {
        self.head.load(Relaxed) >= self.limit.load(Acquire)
    }

    pub fn has_unread_slots(self) -> bool {
        self.consumed.load(Acquire) < self.head.load(Relaxed)
    }
}
