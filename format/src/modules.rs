//! The module table: the executable segments that a process has or had, with their build-ids.
//!
//! It is built from `/proc/PID/maps` and the ELF headers in memory. Unlike `dl_iterate_phdr` that
//! takes no lock, gives absolute paths, and works from outside the process.

use alloc::vec::Vec;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::buffer::{Append, OutOfMemory};
use crate::clock::Ticks;
use crate::link::notes;
use crate::registry::{MODULE_TABLE_BYTES, Place, ProcessMemory};

/// A record of `SEGMENTS`. The build-id and the path follow it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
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
        table.put(&Record { start, end, file_offset, gone, build_id_length, path_length })?;
        table.put(build_id)?;
        table.put(path)
    }

    pub fn is_loaded(&self) -> bool {
        self.gone == Ticks::NEVER
    }

    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    /// Whether this is `old` still, though its file may have been moved.
    fn continues(&self, old: &Segment) -> bool {
        let path = if self.build_id.is_empty() { self.path } else { old.path };
        Segment { path, ..*self } == *old
    }

    fn stored_size(&self) -> usize {
        size_of::<Record>() + self.build_id.len() + self.path.len()
    }
}

/// The whole records of a table.
pub fn segments(mut table: &[u8]) -> impl Iterator<Item = Segment<'_>> + Clone {
    core::iter::from_fn(move || {
        let (record, rest) = Record::read_from_prefix(table).ok()?;
        let (build_id, rest) = rest.split_at_checked(record.build_id_length as usize)?;
        let (path, rest) = rest.split_at_checked(record.path_length as usize)?;
        table = rest;
        let Record { start, end, file_offset, gone, .. } = record;
        Some(Segment { start, end, file_offset, gone, build_id, path })
    })
}

/// A line of `/proc/PID/maps` or of `PROCMAPS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping<'a> {
    pub start: u64,
    pub end: u64,
    pub permissions: &'a [u8],
    pub file_offset: u64,
    pub path: &'a [u8],
}

impl<'a> Mapping<'a> {
    pub fn is_code_from_a_file(&self) -> bool {
        self.permissions.contains(&b'x') && !self.path.is_empty() && !self.path.starts_with(b"[")
    }

    /// The segment, as far as it can be told without the ELF headers.
    pub fn segment(&self) -> Segment<'a> {
        let Mapping { start, end, file_offset, path, .. } = *self;
        Segment { start, end, file_offset, gone: Ticks::NEVER, build_id: &[], path }
    }
}

/// The lines of `text` that describe a mapping.
pub fn mappings(text: &[u8]) -> impl Iterator<Item = Mapping<'_>> + Clone {
    let hex = |digits: &[u8]| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    text.split(|&byte| byte == b'\n').filter_map(move |line| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut range = fields.next()?.split(|&byte| byte == b'-');
        let (start, end) = (hex(range.next()?)?, hex(range.next()?)?);
        let (permissions, file_offset) = (fields.next()?, hex(fields.next()?)?);
        let path = fields.nth(2).unwrap_or_default().trim_ascii();
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        Some(Mapping { start, end, permissions, file_offset, path })
    })
}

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

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct ElfHeader {
    magic: [u8; 4],
    _identity: [u8; 28],
    program_headers_offset: u64,
    _sections: [u8; 16],
    program_header_count: u16,
    _sizes: [u8; 6],
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct ProgramHeader {
    kind: u32,
    flags: u32,
    file_offset: u64,
    _addresses: [u64; 2],
    file_size: u64,
    memory_size: u64,
    _alignment: u64,
}

const PT_LOAD: u32 = 1;
const PT_NOTE: u32 = 4;
const PF_X: u32 = 1;
const NT_GNU_BUILD_ID: u32 = 3;

/// The start of an ELF file, mapped at `address`.
struct Elf<'a, P> {
    process: &'a P,
    address: u64,
    header: ElfHeader,
}

impl<'a, P: ProcessMemory> Elf<'a, P> {
    fn read(process: &'a P, address: u64) -> Option<Self> {
        let header: ElfHeader = process.get(Place { address, offset: 0 })?;
        (header.magic == *b"\x7fELF").then_some(Elf { process, address, header })
    }

    fn place(&self, file_offset: u64) -> Place {
        Place { address: self.address.wrapping_add(file_offset), offset: 0 }
    }

    fn program_headers(&self) -> impl Iterator<Item = ProgramHeader> {
        let first = self.place(self.header.program_headers_offset);
        (0..usize::from(self.header.program_header_count)).map_while(move |index| {
            self.process.get(first.plus(index * size_of::<ProgramHeader>()))
        })
    }

    fn build_id<'b>(&self, buffer: &'b mut [u8]) -> &'b [u8] {
        let find = |buffer: &mut [u8], header: ProgramHeader| {
            let length = buffer.len().min(header.file_size as usize);
            self.process.read(self.place(header.file_offset), &mut buffer[..length])?;
            let mut notes = notes(&buffer[..length]);
            let id = notes.find(|note| note.name == b"GNU" && note.kind == NT_GNU_BUILD_ID)?.data;
            let start = id.as_ptr() as usize - buffer.as_ptr() as usize;
            Some(start..start + id.len())
        };
        let mut headers = self.program_headers().filter(|header| header.kind == PT_NOTE);
        let found = headers.find_map(|header| find(buffer, header));
        &buffer[found.unwrap_or_default()]
    }

    /// Writes the executable segments that begin in `mapping`.
    fn write_segments(&self, mapping: &Mapping, table: &mut Vec<u8>) -> Result<(), OutOfMemory> {
        let mut buffer = <[u8; 512]>::new_zeroed();
        let build_id = self.build_id(&mut buffer);
        for header in self.program_headers() {
            let ProgramHeader { kind, flags, file_offset, memory_size, .. } = header;
            let start = mapping.start.wrapping_add(file_offset.wrapping_sub(mapping.file_offset));
            if kind == PT_LOAD && flags & PF_X != 0 && (mapping.start..mapping.end).contains(&start)
            {
                let end = start.saturating_add(memory_size);
                Segment { start, end, file_offset, build_id, ..mapping.segment() }.write(table)?;
            }
        }
        Ok(())
    }
}
