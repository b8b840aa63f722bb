//! An event as the ring holds it, in 16 bytes.
//!
//! ```text
//! tag   | code address: 47 | kind: 4 | stack window: 4 | TSC bits 32-37: 6 | lap: 3 |
//! rest  | stack pointer bits 3-34: 32              | TSC bits 0-31: 32              |
//! ```
//!
//! The missing high bits are kept elsewhere, so that no value is ever ambiguous. The registry lists
//! the 32 GiB *windows* that stacks were seen in. Each ring has a *deadline*, a value of the TSC's
//! high half that no event has reached; the hook moves it on when it gets there, and logs both the
//! old and the new one, so that either side of that slot can be read alone.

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

/// Stack pointers are multiples of 8.
pub const STACK_SHIFT: u32 = 3;
pub const LOG_WINDOW_SIZE: u32 = u32::BITS + STACK_SHIFT;
/// How many windows the address space has.
pub const ALL_WINDOWS: usize = 1 << (u64::BITS - ADDRESS_SHIFT - LOG_WINDOW_SIZE);
/// Window numbers. 0 is unused, and the last is shared by any windows beyond the others.
pub const WINDOWS: usize = 1 << WINDOW_BITS;

/// How far ahead of the TSC's high half a new deadline lies: half of what a slot can hold.
pub const DEADLINE_STEP: u32 = 1 << (TSC_HIGH_BITS - 1);

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Slot {
    /// Stored last and read first, so a tag with the right lap vouches for the whole slot.
    pub tag: u64,
    pub rest: u64,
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
        Slot { tag: (EventKind::Filler as u64) << KIND_SHIFT, rest }
    }

    /// The deadlines before and after this slot, if it marks a move.
    #[inline]
    pub fn moved_deadline(self) -> Option<(u32, u32)> {
        (self.kind() == EventKind::Filler)
            .then_some((self.rest as u32, (self.rest >> u32::BITS) as u32))
    }

    #[inline]
    pub fn kind(self) -> EventKind {
        EventKind::from_number(field(self.tag, KIND_SHIFT, KIND_BITS))
    }

    #[inline]
    pub fn address(self) -> u64 {
        self.tag >> ADDRESS_SHIFT
    }

    /// This slot as a ring of `1 << log_slots` slots holds it at `index`.
    pub fn at(self, index: u64, log_slots: u32) -> Slot {
        Slot { tag: self.tag >> LAP_BITS << LAP_BITS | lap(index, log_slots), ..self }
    }

    /// This slot if it was written as number `index`, and an unwritten one if it is another lap's.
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
        let stack = window | self.rest >> u32::BITS << STACK_SHIFT;
        RingEvent { kind, address: self.address(), stack, time: self.time(deadline) }
    }
}
