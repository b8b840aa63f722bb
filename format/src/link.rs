//! The ELF notes that `funtrace cc` leaves in a program, which survive stripping.

use core::time::Duration;

use zerocopy::FromBytes;

use crate::buffer::until_nul;

pub const NOTE_NAME: &[u8] = b"funtrace";

/// The module holds a copy of the runtime. The data is an i64, the distance from there to the
/// runtime's table of entry points, and then a u64, the number of entries.
pub const NOTE_RUNTIME: u32 = 1;
/// The module holds stubs that find a runtime elsewhere. The data is the same, about its table,
/// and then a u64 that is 1 if the stubs load `libfuntrace.so` when they find none.
pub const NOTE_STUB: u32 = 2;
/// The program's built-in settings, as `NAME=VALUE` with a NUL after each.
pub const NOTE_DEFAULTS: u32 = 3;
/// The room in a `NOTE_DEFAULTS`.
pub const DEFAULTS_BYTES: usize = 256;

/// The position of `on_unload` in a table of entry points.
pub const UNLOAD_ENTRY: u64 = 37;
/// A tool may write to the code of a module that can be unloaded for this long after taking a lease.
pub const CODE_LEASE: Duration = Duration::from_millis(400);
/// How long `on_unload` waits for a lease to end. Releases meet here, so neither time may change.
pub const CODE_LEASE_WAIT: Duration = Duration::from_millis(500);

/// `TABLE_MARK` in `entries.s` puts this before a table, followed by the kind of its note as a u16.
const TABLE_MARK: &[u8; 14] = b"funtrace table";
const MARK_BYTES: usize = TABLE_MARK.len() + size_of::<u16>();
const ENTRY_BYTES: usize = size_of::<u64>();

#[derive(Clone, Copy, Debug)]
pub struct Note<'a> {
    pub name: &'a [u8],
    pub kind: u32,
    pub data: &'a [u8],
}

/// The notes in a `PT_NOTE` segment. Its own alignment is no guide: mold packs notes aligned to 4
/// into one that says 8. Those that need 8 have sizes that keep it, and zeros before them.
pub fn notes(mut segment: &[u8]) -> impl Iterator<Item = Note<'_>> {
    let alignment = size_of::<u32>();
    core::iter::from_fn(move || {
        while let Some(rest) = segment.strip_prefix(&[0; 4]) {
            segment = rest;
        }
        let ([name_size, data_size, kind], rest) = <[u32; 3]>::read_from_prefix(segment).ok()?;
        let name = until_nul(rest.get(..name_size as usize)?);
        let data_start = (size_of::<[u32; 3]>() + name_size as usize).next_multiple_of(alignment);
        let data_end = data_start + data_size as usize;
        let data = segment.get(data_start..data_end)?;
        segment = segment.get(data_end.next_multiple_of(alignment)..).unwrap_or_default();
        Some(Note { name, kind, data })
    })
}

/// Where a table of entry points is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryTable {
    pub address: u64,
    pub count: u64,
}

impl EntryTable {
    /// The address of an entry. The table of an older release lacks the later ones.
    pub fn entry(&self, index: u64) -> Option<u64> {
        (index < self.count).then(|| self.address.wrapping_add(index * ENTRY_BYTES as u64))
    }
}

/// The table of a `NOTE_RUNTIME` or a `NOTE_STUB` whose data is at `address`. `segments` are the
/// addresses and the bytes of the module's writable segments.
///
/// patchelf moves notes, which makes their distances wrong, so the table is then found by its mark.
/// The first release's tables have no mark.
pub fn find_entry_table<'a>(
    note: &Note,
    address: u64,
    mut segments: impl Iterator<Item = (u64, &'a [u8])> + Clone,
) -> Option<EntryTable> {
    let ([distance, count], _) = <[u64; 2]>::read_from_prefix(note.data).ok()?;
    let stated = address.wrapping_add(distance);
    let follows_mark = |address: u64, (start, bytes): (u64, &[u8])| {
        let before = bytes.get(..address.wrapping_sub(start) as usize).unwrap_or_default();
        let mark = before.last_chunk::<MARK_BYTES>();
        mark.is_some_and(|mark| {
            mark.starts_with(TABLE_MARK) && mark.ends_with(&(note.kind as u16).to_le_bytes())
        })
    };
    if segments.clone().any(|segment| follows_mark(stated, segment)) {
        return Some(EntryTable { address: stated, count });
    }
    let found = segments.find_map(|(start, bytes)| {
        let first = start.checked_next_multiple_of(ENTRY_BYTES as u64)?;
        let addresses = first..start.checked_add(bytes.len() as u64)?;
        addresses.step_by(ENTRY_BYTES).find(|&address| follows_mark(address, (start, bytes)))
    });
    Some(EntryTable { address: found.unwrap_or(stated), count })
}

/// Reads the data of a `NOTE_STUB`.
pub fn stub_loads_runtime(data: &[u8]) -> bool {
    matches!(<[u64; 3]>::read_from_prefix(data), Ok(([_, _, 1], _)))
}
