//! The headers of an ELF file that a process has mapped.

use alloc::vec::Vec;

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::{Mapping, Segment};
use crate::buffer::OutOfMemory;
use crate::link::notes;
use crate::registry::{Place, ProcessMemory};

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
    address: u64,
    _physical_address: u64,
    file_size: u64,
    memory_size: u64,
    _alignment: u64,
}

const PT_LOAD: u32 = 1;
const PT_NOTE: u32 = 4;
const PF_X: u32 = 1;
const NT_GNU_BUILD_ID: u32 = 3;

impl ProgramHeader {
    fn is_code(&self) -> bool {
        self.flags & PF_X != 0
    }
}

/// The start of an ELF file, mapped at `address`.
pub struct Elf<'a, P> {
    process: &'a P,
    address: u64,
    header: ElfHeader,
}

impl<'a, P: ProcessMemory> Elf<'a, P> {
    pub fn read(process: &'a P, address: u64) -> Option<Self> {
        let header: ElfHeader = process.get(Place::at(address))?;
        (header.magic == *b"\x7fELF").then_some(Elf { process, address, header })
    }

    fn place(&self, file_offset: u64) -> Place {
        Place::at(self.address.wrapping_add(file_offset))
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

    fn loads(&self) -> impl Iterator<Item = ProgramHeader> {
        self.program_headers().filter(|header| header.kind == PT_LOAD)
    }

    /// The loadable segments with the address of each, given that the module starts here.
    fn placed_loads(&self) -> impl Iterator<Item = (u64, ProgramHeader)> {
        let mut base = None;
        self.loads().map(move |header| {
            let base = *base.get_or_insert(header.address.wrapping_sub(header.file_offset));
            (self.address.wrapping_add(header.address.wrapping_sub(base)), header)
        })
    }

    pub fn has_code_in(&self, mapping: &Mapping) -> bool {
        self.placed_loads().any(|(start, header)| {
            let end = start.saturating_add(header.memory_size);
            header.is_code() && start < mapping.end && mapping.start < end
        })
    }

    /// If the module starts with code, the file that one of the `later` mappings has its data from.
    pub fn path_of_data<'m>(
        &self,
        later: impl Iterator<Item = Mapping<'m>> + Clone,
    ) -> Option<&'m [u8]> {
        let mut loads = self.placed_loads();
        loads.next().filter(|(_, first)| first.is_code())?;
        loads.find_map(|(start, header)| {
            let mapping = later.clone().find(|mapping| start < mapping.end)?;
            let offset = mapping.file_offset.wrapping_add(start.checked_sub(mapping.start)?);
            (mapping.is_from_a_file() && offset == header.file_offset).then_some(mapping.path)
        })
    }

    /// Writes the executable segments that begin in `mapping`, which is of this file.
    pub fn write_segments(
        &self,
        mapping: &Mapping,
        table: &mut Vec<u8>,
    ) -> Result<(), OutOfMemory> {
        let place = |header: ProgramHeader| {
            let distance = header.file_offset.wrapping_sub(mapping.file_offset);
            (mapping.start.wrapping_add(distance), header)
        };
        self.write_code(self.loads().map(place), mapping, table)
    }

    /// The same for a mapping that holds a copy of the code, and so tells no offset.
    pub fn write_moved_segments(
        &self,
        mapping: &Mapping,
        table: &mut Vec<u8>,
    ) -> Result<(), OutOfMemory> {
        self.write_code(self.placed_loads(), mapping, table)
    }

    fn write_code(
        &self,
        loads: impl Iterator<Item = (u64, ProgramHeader)>,
        mapping: &Mapping,
        table: &mut Vec<u8>,
    ) -> Result<(), OutOfMemory> {
        let mut buffer = <[u8; 512]>::new_zeroed();
        let build_id = self.build_id(&mut buffer);
        for (start, header) in loads {
            if header.is_code() && mapping.contains(start) {
                let end = start.saturating_add(header.memory_size);
                let file_offset = header.file_offset;
                Segment { start, end, file_offset, build_id, ..mapping.segment() }.write(table)?;
            }
        }
        Ok(())
    }
}
