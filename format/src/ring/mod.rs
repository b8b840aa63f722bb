//! A thread's ring: a header, the state of the followed functions, and the slots.

mod excerpt;
mod raw_excerpt;
#[cfg(test)]
mod tests;
mod writer;

use core::mem::offset_of;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use zerocopy::{FromBytes, IntoBytes};

use crate::chunk::ThreadName;
use crate::clock::Ticks;
use crate::follow::{Durations, FollowedThread, ThreadCalls};
use crate::layout::{Features, clear_missing_fields};
use crate::registry::{Place, ProcessMemory};
use crate::settings::LOG_BUF_SIZES;
use crate::slot::Slot;
pub use excerpt::RingExcerpt;
pub use raw_excerpt::RawExcerpt;
pub use writer::RingWriter;

pub const LOG_SLOT_SIZE: u32 = size_of::<Slot>().ilog2();
/// Where the slots begin in a ring of this release. Readers go by the ring's header instead.
pub const SLOTS_OFFSET: usize = size_of::<RingStart>().next_multiple_of(funtrace_arch::PAGE_SIZE);
const LAYOUT_1_SLOTS_OFFSET: u64 = 4096;

/// What comes before the slots in a ring of this release. Only the pages in use take memory.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct RingStart {
    pub header: RingHeader,
    pub followed: FollowedThread,
}

/// New fields go at the end: see [`crate::layout`].
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct RingHeader {
    /// No event has a TSC whose high half reaches this. See [`crate::slot`].
    pub deadline: AtomicU32,
    /// The ring has 2 to this power slots.
    pub log_slots: u32,
    /// The number of slots that the thread has ever reserved, which is the index of its next.
    pub head: AtomicU64,
    /// The hook takes its slow path when `head` gets here.
    pub limit: AtomicU64,
    /// Multiplying `head` by this puts the lap in the top bits.
    pub lap_scale: u64,
    /// The number of slots, less one.
    pub mask: u64,
    /// The index of the first slot written here: not 0 if the thread had another ring before.
    pub first_index: u64,
    pub place: Place,
    /// Unique among the process's threads, which a tid is not.
    pub serial: u64,
    pub tid: u64,
    /// The last name that the runtime saw.
    pub name: [AtomicU64; 2],
    /// The TSC when the thread ended, or 0.
    pub exited: AtomicU64,
    /// 1 once the thread has given this ring up.
    pub abandoned: AtomicU32,
    /// Counts the changes of `limit`. A thread that waits for one uses it as a futex.
    pub limit_moves: AtomicU32,
    /// A follower has read every slot before this index.
    pub consumed: AtomicU64,

    // Layout 1 ends here, and is followed by zeros.
    /// The size of this header in the runtime that wrote it.
    size: u64,
    pub features: Features,
    /// These count from the start of the header.
    slots_offset: u64,
    followed_offset: u64,
    durations_offset: u64,
    /// 1 once the thread is gone, and any slots that it never reached are unmapped.
    pub trimmed: AtomicU64,
    /// The TSC when the runtime last saw the thread being renamed, or 0.
    pub renamed: AtomicU64,
}

impl RingHeader {
    /// The ring has a [`FollowedThread`].
    pub const HAS_FOLLOWED_CALLS: Features = Features::bit(0);

    /// Copies the header at `place`, unless that is no longer a ring in use. An older layout is
    /// given today's form.
    pub fn read(process: &impl ProcessMemory, place: Place) -> Option<RingHeader> {
        let mut header = process.get::<RingHeader>(place)?;
        if header.size == 0 {
            header.size = offset_of!(RingHeader, size) as u64;
            header.slots_offset = LAYOUT_1_SLOTS_OFFSET;
        } else {
            let size = header.size;
            clear_missing_fields(&mut header, size);
        }
        let log_bytes = u64::from(header.log_slots) + u64::from(LOG_SLOT_SIZE);
        let is_in_use = header.place == place
            && header.abandoned.load(Relaxed) == 0
            && LOG_BUF_SIZES.contains(&log_bytes);
        is_in_use.then_some(header)
    }

    /// The number of slots.
    pub fn capacity(&self) -> u64 {
        1 << self.log_slots
    }

    pub fn name(&self) -> ThreadName {
        zerocopy::transmute!(self.name.each_ref().map(|half| half.load(Relaxed)))
    }

    pub fn set_name(&self, name: ThreadName) {
        crate::buffer::store_words(&self.name, &name);
    }

    pub fn exited(&self) -> Option<Ticks> {
        let ticks = self.exited.load(Relaxed);
        (ticks != 0).then_some(Ticks(ticks))
    }

    fn slot_place(&self, position: u64) -> Place {
        self.place.plus(self.slots_offset as usize).plus(position as usize * size_of::<Slot>())
    }

    /// Copies the thread's running calls to the followed functions, in one small read.
    pub fn read_followed(&self, process: &impl ProcessMemory) -> Option<ThreadCalls> {
        let place = self.place.plus(self.followed_offset as usize);
        self.features.has(RingHeader::HAS_FOLLOWED_CALLS).then(|| process.get(place))?
    }

    /// Copies the durations of the thread's calls to one followed function.
    pub fn read_durations(
        &self,
        process: &impl ProcessMemory,
        function: usize,
    ) -> Option<Durations> {
        let first = self.place.plus(self.durations_offset as usize);
        let place = first.plus(function * size_of::<Durations>());
        self.features.has(RingHeader::HAS_FOLLOWED_CALLS).then(|| process.get(place))?
    }
}
