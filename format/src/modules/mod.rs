//! The module table: the executable segments that a process has or had, with their build-ids.

mod elf;
mod maps;
mod scan;
#[cfg(test)]
mod tests;

use alloc::vec::Vec;
use core::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::buffer::{Append, OutOfMemory, push};
use crate::clock::Ticks;
pub use maps::{Mapping, mappings};
pub use scan::scan;

/// A record of `SEGMENTS`. The build-id and the path follow it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct StoredSegment {
    pub start: u64,
    pub end: u64,
    file_offset: u64,
    pub gone: Ticks,
    build_id_length: u32,
    path_length: u32,
}

impl StoredSegment {
    /// The size of the whole record.
    pub fn size(&self) -> usize {
        size_of::<StoredSegment>() + self.build_id_length as usize + self.path_length as usize
    }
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
    /// Stands for whichever unloaded modules were at these addresses until `gone`.
    pub fn forgotten(addresses: Range<u64>, gone: Ticks) -> Segment<'static> {
        let Range { start, end } = addresses;
        Segment { start, end, file_offset: 0, gone, build_id: &[], path: &[] }
    }

    pub fn is_forgotten(&self) -> bool {
        self.path.is_empty()
    }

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

    pub fn overlaps(&self, other: &Segment) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// Whether this is the same segment as `old`, though its file may have been moved.
    fn continues(&self, old: &Segment) -> bool {
        let path = if self.build_id.is_empty() { self.path } else { old.path };
        Segment { path, ..*self } == *old
    }

    pub(crate) fn stored_size(&self) -> usize {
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

/// A table of those segments that are `wanted`.
pub fn select(table: &[u8], wanted: impl FnMut(&Segment) -> bool) -> Result<Vec<u8>, OutOfMemory> {
    let mut selected = Vec::new();
    segments(table).filter(wanted).try_for_each(|segment| segment.write(&mut selected))?;
    Ok(selected)
}

/// What a table would have been at an earlier `time`. It may also list code that came later, but
/// only at addresses that were unused then.
pub fn as_of(table: Vec<u8>, time: Ticks) -> Result<Vec<u8>, OutOfMemory> {
    let was_unloaded = |segment: &Segment| segment.gone < time || segment.is_forgotten();
    let mut later = Vec::new();
    for segment in segments(&table).filter(|segment| !was_unloaded(segment)) {
        push(&mut later, segment)?;
    }
    if later.iter().all(Segment::is_loaded) {
        return Ok(table);
    }
    later.sort_unstable_by_key(|segment| (segment.gone, segment.start));
    let mut earlier = Vec::new();
    for segment in later {
        if !segments(&earlier).any(|first| first.overlaps(&segment)) {
            Segment { gone: Ticks::NEVER, ..segment }.write(&mut earlier)?;
        }
    }
    segments(&table).filter(was_unloaded).try_for_each(|segment| segment.write(&mut earlier))?;
    Ok(earlier)
}
