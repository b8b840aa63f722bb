//! How a process has `funtrace run --patch` prepare the hooks for its plain modules.
//!
//! The process sends a [`Request`] before a new module's code runs. The supervisor answers with any
//! number of [`STILL_WORKING`] bytes, then [`READY`], an [`Answer`] and its orders. The process
//! carries the orders out itself, so a supervisor that is stopped or killed can leave nothing half done.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::time::Duration;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::buffer::{Append, OutOfMemory, padded};
use crate::chunk::records;

pub const STILL_WORKING: u8 = 0;
pub const READY: u8 = 1;
/// The supervisor is never silent for longer than this.
pub const SIGN_OF_LIFE_PERIOD: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Request {
    /// An address in the module whose constructors are about to run.
    pub caller: u64,
    /// 1 for the first request since `exec`.
    pub is_first: u64,
    pub enter_hook: u64,
    pub return_hook: u64,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Answer {
    /// One of the three constants below.
    pub covers: u64,
    /// The bytes of the orders.
    pub length: u64,
}

/// The orders are for the caller's module alone.
pub const COVERS_CALLER: u64 = 0;
/// They are for every module that is loaded now.
pub const COVERS_LOADED: u64 = 1;
/// The process is not to be patched, and need not ask again.
pub const COVERS_EVERYTHING: u64 = 2;

/// A change to at most 8 bytes of code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Change {
    pub address: u64,
    length: u64,
    original: [u8; Change::MAX_BYTES],
    patched: [u8; Change::MAX_BYTES],
}

impl Change {
    const MAX_BYTES: usize = 8;

    pub fn new(address: u64, original: &[u8], patched: &[u8]) -> Change {
        let length = original.len() as u64;
        Change { address, length, original: padded(original), patched: padded(patched) }
    }

    pub fn original(&self) -> &[u8] {
        &self.original[..Change::MAX_BYTES.min(self.length as usize)]
    }

    pub fn patched(&self) -> &[u8] {
        &self.patched[..Change::MAX_BYTES.min(self.length as usize)]
    }
}

impl AsRef<[u8]> for Change {
    fn as_ref(&self) -> &[u8] {
        self.patched()
    }
}

/// What to do for one module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order<'a> {
    /// The shared object that has the stubs, and the addresses for which it was made.
    pub object: &'a CStr,
    pub object_start: u64,
    pub object_size: u64,
    /// Where the module keeps the address of `_Unwind_SetIP`, if it calls that.
    pub set_ip_pointer: Option<u64>,
    /// The module's record for [`crate::patched`].
    pub listing: &'a [u8],
    /// An array of [`Change`].
    pub changes: &'a [u8],
}

/// The three parts that it gives the lengths of follow it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct OrderHeader {
    object_start: u64,
    object_size: u64,
    /// 0 for none.
    set_ip_pointer: u64,
    lengths: [u64; 3],
}

impl Order<'_> {
    pub fn write(&self, out: &mut Vec<u8>) -> Result<(), OutOfMemory> {
        let Order { object, object_start, object_size, set_ip_pointer, listing, changes } = *self;
        let set_ip_pointer = set_ip_pointer.unwrap_or(0);
        let parts = [object.to_bytes_with_nul(), listing, changes];
        let lengths = parts.map(|part| part.len() as u64);
        out.put(&OrderHeader { object_start, object_size, set_ip_pointer, lengths })?;
        parts.into_iter().try_for_each(|part| out.put(part))
    }

    pub fn changes(&self) -> impl Iterator<Item = Change> + Clone {
        records(self.changes)
    }
}

/// The whole orders in an answer.
pub fn orders(mut bytes: &[u8]) -> impl Iterator<Item = Order<'_>> + Clone {
    core::iter::from_fn(move || {
        let (OrderHeader { object_start, object_size, set_ip_pointer, lengths }, rest) =
            OrderHeader::read_from_prefix(bytes).ok()?;
        bytes = rest;
        let [object, listing, changes] = lengths.map(|length| bytes.split_off(..length as usize));
        let object = CStr::from_bytes_with_nul(object?).ok()?;
        let set_ip_pointer = (set_ip_pointer != 0).then_some(set_ip_pointer);
        Some(Order {
            object,
            object_start,
            object_size,
            set_ip_pointer,
            listing: listing?,
            changes: changes?,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_is_read_whole_or_not_at_all() {
        let changes = [Change::new(100, b"01234567", b"abcdefgh"), Change::new(108, b"89", b"ij")];
        let order = Order {
            object: c"/a.so",
            object_start: 4096,
            object_size: 8192,
            set_ip_pointer: Some(64),
            listing: b"listing",
            changes: changes.as_bytes(),
        };
        let mut bytes = Vec::new();
        order.write(&mut bytes).unwrap();
        assert!(orders(&bytes).eq([order]));
        assert!((0..bytes.len()).all(|length| orders(&bytes[..length]).next().is_none()));

        let last = order.changes().last().unwrap();
        assert_eq!((last.address, last.original(), last.patched()), (108, &b"89"[..], &b"ij"[..]));
    }
}
