//! How the structures in a traced process describe themselves.
//!
//! A program keeps the runtime that it was linked with for years, so the tool and the runtime are
//! often of different releases. These rules let any two work together:
//!
//! - A header states its size. New fields go at its end, and read as zero where they are missing.
//! - A header states where the things after it are.
//! - A header has a bit for each feature that its runtime has. A reader ignores unknown bits.
//! - A reader skips the slots and records whose kinds it does not know.

use zerocopy::{FromBytes, IntoBytes};

/// Layout 1 had none of the above. A release that follows the rules leaves this number as it is.
pub const LAYOUT_VERSION: u64 = 2;

/// How often a reader tries to copy something that the process keeps changing.
pub(crate) const READ_ATTEMPTS: usize = 4;

/// A set of features. Each header defines its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes)]
#[repr(transparent)]
pub struct Features(u64);

impl Features {
    pub const fn bit(number: u32) -> Features {
        Features(1 << number)
    }

    pub fn insert(&mut self, feature: Features) {
        self.0 |= feature.0;
    }

    pub fn has(self, wanted: Features) -> bool {
        self.0 & wanted.0 == wanted.0
    }
}

/// Where an array lies after its header, and how many items it has room for.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct Table {
    offset: u64,
    capacity: u64,
}

impl Table {
    /// Bounds what a damaged header can make a reader allocate.
    const MAX_CAPACITY: u64 = 1 << 24;

    pub fn new(offset: usize, capacity: usize) -> Table {
        Table { offset: offset as u64, capacity: capacity as u64 }
    }

    pub fn capacity(self) -> usize {
        self.capacity.min(Table::MAX_CAPACITY) as usize
    }

    /// The distance from the header to this byte of the array.
    pub fn offset_of(self, byte: usize) -> usize {
        (self.offset as usize).wrapping_add(byte)
    }
}

/// Zeroes what was copied from beyond the end of a header of `size` bytes.
pub(crate) fn clear_missing_fields(header: &mut (impl FromBytes + IntoBytes), size: u64) {
    if let Some(missing) = header.as_mut_bytes().get_mut(size as usize..) {
        missing.fill(0);
    }
}
