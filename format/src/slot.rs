//! A ring's unit of storage: 16 bytes, which as a rule hold one event.
//!
//! ```text
//! tag   | code address: 47 | kind: 4 | stack window: 4 | TSC bits 32-37: 6 | lap: 3 |
//! rest  | stack pointer bits 3-34: 32              | TSC bits 0-31: 32              |
//! ```
//!
//! The *lap* counts how often the ring had wrapped, and so tells a new slot from an old one.
//!
//! The high bits that do not fit are kept elsewhere, so no value is ambiguous. The registry lists
//! the 32 GiB *windows* of addresses that hold stacks. Each ring has a *deadline*: a value of the
//! TSC's high half that no event has reached. When the clock gets there, the runtime moves the
//! deadline and logs both the old and the new one, so that either side of that slot can be read alone.
//!
//! Every slot has its kind and its lap in these places, whatever else it holds. So a reader can
//! start anywhere, and can skip a kind that it does not know.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use funtrace_arch::{ADDRESS_BITS, LOG_STACK_ALIGNMENT};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::clock::Ticks;
use crate::event::{EventKind, RingEvent};

pub const LAP_BITS: u32 = 3;
pub const TSC_HIGH_BITS: u32 = 6;
pub const WINDOW_BITS: u32 = 4;
pub const KIND_BITS: u32 = 4;
pub const WINDOW_SHIFT: u32 = LAP_BITS + TSC_HIGH_BITS;
pub const KIND_SHIFT: u32 = WINDOW_SHIFT + WINDOW_BITS;
pub const ADDRESS_SHIFT: u32 = KIND_SHIFT + KIND_BITS;
/// The low bits of a code address that do not fit: none on x86-64. A CPU with wider addresses must
/// have aligned instructions.
const DROPPED_ADDRESS_BITS: u32 = ADDRESS_BITS.saturating_sub(u64::BITS - ADDRESS_SHIFT);

/// The kinds below this are those of [`EventKind`].
const DEADLINE_KIND: u64 = 11;
pub(crate) const RECORD_START_KIND: u64 = 12;
pub(crate) const RECORD_REST_KIND: u64 = 13;

pub const LOG_WINDOW_SIZE: u32 = u32::BITS + LOG_STACK_ALIGNMENT;
/// How many windows the address space has.
pub const ALL_WINDOWS: usize = 1 << (ADDRESS_BITS - LOG_WINDOW_SIZE);
/// How many window numbers there are. 0 is unused, and all further windows share the last.
pub const WINDOWS: usize = 1 << WINDOW_BITS;

/// How far ahead of the TSC's high half a new deadline lies: half of what a slot can hold.
pub const DEADLINE_STEP: u32 = 1 << (TSC_HIGH_BITS - 1);

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Slot {
    /// It is stored last and read first, so a tag with the right lap means that the slot is whole.
    pub tag: u64,
    pub rest: u64,
}

/// A slot in a ring that others may be reading.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct AtomicSlot {
    tag: AtomicU64,
    rest: AtomicU64,
}

impl AtomicSlot {
    pub fn load(&self) -> Slot {
        let tag = self.tag.load(Acquire);
        Slot { tag, rest: self.rest.load(Relaxed) }
    }

    pub fn store(&self, slot: Slot) {
        self.rest.store(slot.rest, Relaxed);
        self.tag.store(slot.tag, Release);
    }
}

const fn field(word: u64, shift: u32, bits: u32) -> u64 {
    word >> shift & ((1 << bits) - 1)
}

fn lap(index: u64, log_slots: u32) -> u64 {
    field(index, log_slots, LAP_BITS)
}

impl Slot {
    /// The slot that marks a move of the deadline.
    pub fn deadline(old: u32, new: u32) -> Slot {
        let rest = u64::from(old) | u64::from(new) << u32::BITS;
        Slot { tag: DEADLINE_KIND << KIND_SHIFT, rest }
    }

    /// The deadlines before and after this slot, if it marks a move.
    #[inline]
    pub fn moved_deadline(self) -> Option<(u32, u32)> {
        (self.kind_number() == DEADLINE_KIND)
            .then_some((self.rest as u32, (self.rest >> u32::BITS) as u32))
    }

    #[inline]
    pub(crate) fn kind_number(self) -> u64 {
        field(self.tag, KIND_SHIFT, KIND_BITS)
    }

    /// A slot that holds something other than an event counts as [`EventKind::Filler`].
    #[inline]
    pub fn kind(self) -> EventKind {
        match self.kind_number() {
            number @ ..DEADLINE_KIND => EventKind::from_number(number),
            _ => EventKind::Filler,
        }
    }

    #[inline]
    pub fn address(self) -> u64 {
        self.tag >> ADDRESS_SHIFT << DROPPED_ADDRESS_BITS
    }

    /// This slot as a ring of `1 << log_slots` slots holds it at `index`.
    pub fn at(self, index: u64, log_slots: u32) -> Slot {
        Slot { tag: self.tag >> LAP_BITS << LAP_BITS | lap(index, log_slots), ..self }
    }

    /// This slot if it was written at `index`, or an unwritten one if it is left from another lap.
    #[inline]
    pub fn if_at(self, index: u64, log_slots: u32) -> Slot {
        if field(self.tag, 0, LAP_BITS) == lap(index, log_slots) { self } else { Slot::default() }
    }

    /// The latest time before the deadline that has this slot's low bits.
    #[inline]
    pub fn time(self, deadline: u32) -> Ticks {
        let last = u64::from(deadline).wrapping_sub(1);
        let stored = field(self.tag, LAP_BITS, TSC_HIGH_BITS);
        let behind = field(last.wrapping_sub(stored), 0, TSC_HIGH_BITS);
        Ticks(last.saturating_sub(behind) << u32::BITS | field(self.rest, 0, u32::BITS))
    }

    #[inline]
    pub fn event(self, deadline: u32, windows: &[u64; WINDOWS]) -> RingEvent {
        let kind = self.kind();
        if matches!(kind, EventKind::Unwritten | EventKind::Filler) {
            return RingEvent { kind, address: 0, stack: 0, time: Ticks(0) };
        }
        let window = windows[field(self.tag, WINDOW_SHIFT, WINDOW_BITS) as usize];
        let stack = window | self.rest >> u32::BITS << LOG_STACK_ALIGNMENT;
        RingEvent { kind, address: self.address(), stack, time: self.time(deadline) }
    }
}
