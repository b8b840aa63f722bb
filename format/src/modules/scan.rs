//! Builds the module table from a process's mappings and the ELF headers in its memory. Unlike
//! `dl_iterate_phdr`, that takes no lock, gives absolute paths, and works from outside the process.

use alloc::vec::Vec;

use super::elf::Elf;
use super::{Segment, mappings, segments};
use crate::buffer::OutOfMemory;
use crate::registry::{MODULE_TABLE_BYTES, ProcessMemory};

/// A new table: what `maps` shows loaded, then what `old_table` has that is gone, newest first.
pub fn scan(
    process: &impl ProcessMemory,
    maps: &[u8],
    old_table: &[u8],
) -> Result<Vec<u8>, OutOfMemory> {
    let mut loaded = Vec::new();
    let mut file_start = None;
    for mapping in mappings(maps) {
        if mapping.file_offset == 0 && !mapping.path.is_empty() {
            file_start = Some(mapping);
        }
        if mapping.is_code_from_a_file() {
            let headers = file_start.filter(|start| start.path == mapping.path);
            match headers.and_then(|start| Elf::read(process, start.start)) {
                Some(elf) => elf.write_segments(&mapping, &mut loaded)?,
                None => mapping.segment().write(&mut loaded)?,
            }
        }
    }

    let now = process.now();
    let gone = segments(old_table)
        .filter(|old| !segments(&loaded).any(|segment| segment.continues(old)))
        .map(|old| Segment { gone: old.gone.min(now), ..old });
    let mut table = Vec::new();
    for segment in segments(&loaded).chain(gone) {
        if table.len() + segment.stored_size() <= MODULE_TABLE_BYTES {
            segment.write(&mut table)?;
        }
    }
    Ok(table)
}
