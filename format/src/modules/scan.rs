//! Builds the module table from a process's mappings and the ELF headers in its memory. Unlike
//! `dl_iterate_phdr`, that takes no lock, gives absolute paths, and works from outside the process.
//!
//! A helper for huge pages may have moved a module's code to memory of its own, at the same
//! addresses. The module's other mappings then tell which file the code came from.

use alloc::vec::Vec;

use super::elf::Elf;
use super::{Mapping, Segment, mappings, segments};
use crate::buffer::OutOfMemory;
use crate::registry::{MODULE_TABLE_BYTES, ProcessMemory, UNLOAD_LOG_BYTES};

/// This is more than a registry holds, so it only bounds a table that a reader keeps for long.
const MAX_TABLE_BYTES: usize = MODULE_TABLE_BYTES + 2 * UNLOAD_LOG_BYTES;

/// A new table: what `maps` shows loaded, then what `old_table` has that is gone.
pub fn scan(
    process: &impl ProcessMemory,
    maps: &[u8],
    old_table: &[u8],
) -> Result<Vec<u8>, OutOfMemory> {
    let loaded = find_loaded(process, maps)?;
    let now = process.now();
    let gone = segments(old_table)
        .filter(|old| !(old.is_loaded() && segments(&loaded).any(|new| new.continues(old))))
        .map(|old| Segment { gone: old.gone.min(now), ..old });
    let mut table = Vec::new();
    for segment in segments(&loaded).chain(gone) {
        if table.len() + segment.stored_size() <= MAX_TABLE_BYTES {
            segment.write(&mut table)?;
        }
    }
    Ok(table)
}

fn find_loaded(process: &impl ProcessMemory, maps: &[u8]) -> Result<Vec<u8>, OutOfMemory> {
    let mut table = Vec::new();
    // The latest mapping of a file's first page. A small file has several, the first of which is
    // where its module starts.
    let mut file_start: Option<Mapping> = None;
    let mut module_start: Option<Mapping> = None;
    let mut rest = mappings(maps);
    while let Some(mut mapping) = rest.next() {
        if mapping.is_code()
            && let Some(module) = module_start.filter(|module| module.path != mapping.path)
            && let Some(elf) = Elf::read(process, module.start)
            && elf.has_code_in(&mapping)
        {
            elf.write_moved_segments(&Mapping { path: module.path, ..mapping }, &mut table)?;
            continue;
        }
        if mapping.is_code()
            && mapping.file_offset == 0
            && let Some(elf) = Elf::read(process, mapping.start)
        {
            // The headers may have been moved together with the code.
            mapping.path = elf.path_of_data(rest.clone()).unwrap_or(mapping.path);
        }
        if mapping.file_offset == 0 && mapping.is_from_a_file() {
            file_start = Some(mapping);
            module_start = module_start.filter(|start| start.path == mapping.path).or(file_start);
        }
        if mapping.is_code_from_a_file() {
            let headers = file_start.filter(|start| start.path == mapping.path);
            match headers.and_then(|start| Elf::read(process, start.start)) {
                Some(elf) => elf.write_segments(&mapping, &mut table)?,
                None => mapping.segment().write(&mut table)?,
            }
        }
    }
    Ok(table)
}
