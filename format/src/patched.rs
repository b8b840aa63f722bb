//! The list of a process's patched modules, which its registry holds and `PATCHING` stores.
//!
//! Records are only ever appended. A module that is loaded again may get another, and the latest
//! one counts.

use alloc::vec::Vec;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::buffer::{Append, OutOfMemory, padded};
use crate::chunk::records;
use crate::modules::Segment;

/// As much of a build-id as a record keeps, padded with zeros.
type ShortBuildId = [u8; 16];

/// The addresses of the functions that were left out follow it, as u64s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct PatchedModule {
    /// From the start of its first segment of code to the end of its last.
    pub start: u64,
    pub end: u64,
    build_id: ShortBuildId,
    /// The address of its array of [`crate::patch::Descriptor`], and the array's length.
    pub descriptors: u64,
    pub functions: u64,
    left_out: u64,
}

/// A whole record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listing<'a> {
    pub module: PatchedModule,
    left_out: &'a [u8],
}

impl PatchedModule {
    pub fn new(
        code: core::ops::Range<u64>,
        build_id: &[u8],
        descriptors: u64,
        functions: usize,
    ) -> PatchedModule {
        PatchedModule {
            start: code.start,
            end: code.end,
            build_id: padded(build_id),
            descriptors,
            functions: functions as u64,
            left_out: 0,
        }
    }

    /// Appends its record.
    pub fn write(self, left_out: &[u64], list: &mut Vec<u8>) -> Result<(), OutOfMemory> {
        list.put(&PatchedModule { left_out: left_out.len() as u64, ..self })?;
        list.put(left_out)
    }

    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    pub fn has_segment(&self, segment: &Segment) -> bool {
        self.contains(segment.start) && self.build_id == padded(segment.build_id)
    }

    /// Whether both are for the same file at the same addresses.
    pub fn is_same_module(&self, other: &PatchedModule) -> bool {
        (self.start, self.end, self.build_id) == (other.start, other.end, other.build_id)
    }
}

impl<'a> Listing<'a> {
    /// The addresses of the functions that could not be patched safely.
    pub fn left_out(self) -> impl Iterator<Item = u64> + 'a {
        records(self.left_out)
    }
}

/// The whole records of a list, the oldest first.
pub fn listings(mut list: &[u8]) -> impl Iterator<Item = Listing<'_>> + Clone {
    core::iter::from_fn(move || {
        let (module, rest) = PatchedModule::read_from_prefix(list).ok()?;
        let size = usize::try_from(module.left_out).ok()?.checked_mul(size_of::<u64>())?;
        let left_out;
        (left_out, list) = rest.split_at_checked(size)?;
        Some(Listing { module, left_out })
    })
}

/// The record of the module that has this segment, if that is patched.
pub fn listing_of<'a>(list: &'a [u8], segment: &Segment) -> Option<Listing<'a>> {
    listings(list).filter(|listing| listing.module.has_segment(segment)).last()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::Ticks;

    fn segment(build_id: &[u8]) -> Segment<'_> {
        Segment { start: 16, end: 32, file_offset: 0, gone: Ticks::NEVER, build_id, path: b"p" }
    }

    #[test]
    fn the_latest_record_of_the_same_build_counts() {
        let mut list = Vec::new();
        for (build_id, descriptors) in [(b"red", 1), (b"red", 2), (b"tan", 3)] {
            PatchedModule::new(16..32, build_id, descriptors, 1).write(&[20], &mut list).unwrap();
        }
        let found = listing_of(&list, &segment(b"red")).unwrap();
        assert_eq!(found.module.descriptors, 2);
        assert!(found.left_out().eq([20]));
        assert_eq!(listing_of(&list, &segment(b"blue")), None);
        assert_eq!(listings(&list[..list.len() - 1]).count(), 2);
    }
}
