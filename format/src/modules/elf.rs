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
pub struct Elf<'a, P> {
    process: &'a P,
    address: u64,
    header: ElfHeader,
}

impl<'a, P: ProcessMemory> Elf<'a, P> {
    pub fn read(process: &'a P, address: u64) -> Option<Self> {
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
    pub fn write_segments(
        &self,
        mapping: &Mapping,
        table: &mut Vec<u8>,
    ) -> Result<(), OutOfMemory> {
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
