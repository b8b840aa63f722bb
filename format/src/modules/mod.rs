//! The module table: the executable segments that a process has or had, with their build-ids.

mod elf;
mod maps;
mod scan;

use alloc::vec::Vec;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::buffer::{Append, OutOfMemory};
use crate::clock::Ticks;
pub use maps::{Mapping, mappings};
pub use scan::scan;

/// A record of `SEGMENTS`. The build-id and the path follow it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct StoredSegment {
    start: u64,
    end: u64,
    file_offset: u64,
    gone: Ticks,
    build_id_length: u32,
    path_length: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment<'a> {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    /// When it was found unloaded, before anything else ran at its addresses. Or `NEVER`.
    pub gone: Ticks,
    /// Empty if the module has none.
    pub build_id: &'a [u8],
    pub path: &'a [u8],
}

impl Segment<'_> {
    pub fn write(&self, table: &mut Vec<u8>) -> Result<(), OutOfMemory> {
        let Segment { start, end, file_offset, gone, build_id, path } = *self;
        let (build_id_length, path_length) = (build_id.len() as u32, path.len() as u32);
        table.put(&StoredSegment {
            start,
            end,
            file_offset,
            gone,
            build_id_length,
            path_length,
        })?;
        table.put(build_id)?;
        table.put(path)
    }

    pub fn is_loaded(&self) -> bool {
        self.gone == Ticks::NEVER
    }

    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    /// Whether this is the same segment as `old`, though its file may have been moved.
    fn continues(&self, old: &Segment) -> bool {
        let path = if self.build_id.is_empty() { self.path } else { old.path };
        Segment { path, ..*self } == *old
    }

    fn stored_size(&self) -> usize {
        size_of::<StoredSegment>() + self.build_id.len() + self.path.len()
    }
}

/// The whole records of a table.
pub fn segments(mut table: &[u8]) -> impl Iterator<Item = Segment<'_>> + Clone {
    core::iter::from_fn(move || {
        let (record, rest) = StoredSegment::read_from_prefix(table).ok()?;
        let (build_id, rest) = rest.split_at_checked(record.build_id_length as usize)?;
        let (path, rest) = rest.split_at_checked(record.path_length as usize)?;
        table = rest;
        let StoredSegment { start, end, file_offset, gone, .. } = record;
        Some(Segment { start, end, file_offset, gone, build_id, path })
    })
}
