//! What makes the image a shared object: the dynamic linker reads its segments, and debuggers read
//! its sections.

use std::ops::Range;

use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::pod::{bytes_of, bytes_of_slice};
use object::{I64, LittleEndian as Le, U16, U32, U64};

use super::Linked;
use super::layout::{CODE, Layout, PAGE};

/// The section with the stubs, by which our objects are recognised.
pub const STUBS_SECTION: &str = ".funtrace.stubs";

const SEGMENTS: usize = 6;
const SECTIONS: usize = 9;
const DYNAMIC_ENTRIES: usize = 6;
pub const DYNAMIC_BYTES: usize = DYNAMIC_ENTRIES * size_of::<Dyn64<Le>>();

// The sections that others refer to.
const NAMES_INDEX: u16 = 1;
const STRINGS_INDEX: u32 = 2;
const SYMBOLS_INDEX: u32 = 3;

/// A hash table with one empty bucket, for a symbol table that has only the null symbol.
const HASH_TABLE: [u32; 4] = [1, 1, 0, 0];

// The offsets of the tables in the read-only segment, after the section headers.
const SYMBOLS: usize = SECTIONS * size_of::<SectionHeader64<Le>>();
const STRINGS: usize = SYMBOLS + size_of::<Sym64<Le>>();
const HASH: usize = STRINGS + 8;
const NAMES: usize = HASH + size_of_val(&HASH_TABLE);
pub const TABLE_BYTES: usize = NAMES + 128;

impl Linked<'_> {
    pub(super) fn write_headers(&mut self) {
        let program_headers = self.write(0, bytes_of(&self.file_header()));
        self.write(program_headers, bytes_of_slice(&self.program_headers()));
        self.write(self.layout.writable, bytes_of_slice(&self.dynamic_section()));
        self.write(self.layout.read_only + HASH, &HASH_TABLE);
        self.write_sections();
    }

    fn file_header(&self) -> FileHeader64<Le> {
        let header_size = size_of::<FileHeader64<Le>>();
        FileHeader64 {
            e_ident: elf::Ident {
                magic: elf::ELFMAG,
                class: elf::ELFCLASS64,
                data: elf::ELFDATA2LSB,
                version: elf::EV_CURRENT,
                os_abi: elf::ELFOSABI_NONE,
                abi_version: 0,
                padding: [0; 7],
            },
            e_type: U16::new(Le, elf::ET_DYN),
            e_machine: U16::new(Le, elf::EM_X86_64),
            e_version: U32::new(Le, elf::EV_CURRENT.0.into()),
            e_entry: U64::new(Le, 0),
            e_phoff: U64::new(Le, header_size as u64),
            e_shoff: U64::new(Le, self.layout.read_only as u64),
            e_flags: U32::new(Le, elf::FileFlags(0)),
            e_ehsize: U16::new(Le, header_size as u16),
            e_phentsize: U16::new(Le, size_of::<ProgramHeader64<Le>>() as u16),
            e_phnum: U16::new(Le, SEGMENTS as u16),
            e_shentsize: U16::new(Le, size_of::<SectionHeader64<Le>>() as u16),
            e_shnum: U16::new(Le, SECTIONS as u16),
            e_shstrndx: U16::new(Le, elf::SymbolSection(NAMES_INDEX)),
        }
    }

    fn program_headers(&self) -> [ProgramHeader64<Le>; SEGMENTS] {
        let Layout { writable, hooks, read_only, eh_frame_hdr, eh_frame, size, .. } = self.layout;
        let header = |kind, flags, offsets: Range<usize>, alignment: usize| ProgramHeader64 {
            p_type: U32::new(Le, kind),
            p_flags: U32::new(Le, flags),
            p_offset: U64::new(Le, offsets.start as u64),
            p_vaddr: U64::new(Le, self.in_object(offsets.start)),
            p_paddr: U64::new(Le, self.in_object(offsets.start)),
            p_filesz: U64::new(Le, offsets.len() as u64),
            p_memsz: U64::new(Le, offsets.len() as u64),
            p_align: U64::new(Le, alignment as u64),
        };
        [
            header(elf::PT_LOAD, elf::PF_R | elf::PF_X, 0..writable, PAGE),
            header(elf::PT_LOAD, elf::PF_R | elf::PF_W, writable..read_only, PAGE),
            header(elf::PT_LOAD, elf::PF_R, read_only..size, PAGE),
            header(elf::PT_DYNAMIC, elf::PF_R | elf::PF_W, writable..hooks, 8),
            header(elf::PT_GNU_EH_FRAME, elf::PF_R, eh_frame_hdr..eh_frame, 4),
            // Without this, loading the object would make every stack executable.
            header(elf::PT_GNU_STACK, elf::PF_R | elf::PF_W, 0..0, 16),
        ]
    }

    fn dynamic_section(&self) -> [Dyn64<Le>; DYNAMIC_ENTRIES] {
        let table = |offset| self.in_object(self.layout.read_only + offset);
        let entries = [
            (elf::DT_HASH, table(HASH)),
            (elf::DT_STRTAB, table(STRINGS)),
            (elf::DT_STRSZ, (HASH - STRINGS) as u64),
            (elf::DT_SYMTAB, table(SYMBOLS)),
            (elf::DT_SYMENT, size_of::<Sym64<Le>>() as u64),
            (elf::DT_NULL, 0),
        ];
        entries.map(|(tag, value)| Dyn64 { d_tag: I64::new(Le, tag), d_val: U64::new(Le, value) })
    }

    fn write_sections(&mut self) {
        let Layout { writable, hooks, read_only, eh_frame_hdr, eh_frame, eh_frame_end, .. } =
            self.layout;
        let table = |start, end| read_only + start..read_only + end;
        let code = CODE..CODE + self.plan.code.len();
        let loaded = elf::SHF_ALLOC;
        let sections: [_; SECTIONS - 1] = [
            (".shstrtab", elf::SHT_STRTAB, loaded, table(NAMES, TABLE_BYTES)),
            (".dynstr", elf::SHT_STRTAB, loaded, table(STRINGS, HASH)),
            (".dynsym", elf::SHT_DYNSYM, loaded, table(SYMBOLS, STRINGS)),
            (".hash", elf::SHT_HASH, loaded, table(HASH, NAMES)),
            (STUBS_SECTION, elf::SHT_PROGBITS, loaded | elf::SHF_EXECINSTR, code),
            (".dynamic", elf::SHT_DYNAMIC, loaded | elf::SHF_WRITE, writable..hooks),
            (".eh_frame_hdr", elf::SHT_PROGBITS, loaded, eh_frame_hdr..eh_frame),
            (".eh_frame", elf::SHT_PROGBITS, loaded, eh_frame..eh_frame_end),
        ];
        let mut names = String::from("\0");
        let mut next = read_only + size_of::<SectionHeader64<Le>>();
        for (name, kind, flags, offsets) in sections {
            let (link, entry_size) = match kind {
                elf::SHT_DYNSYM => (STRINGS_INDEX, size_of::<Sym64<Le>>()),
                elf::SHT_DYNAMIC => (STRINGS_INDEX, size_of::<Dyn64<Le>>()),
                elf::SHT_HASH => (SYMBOLS_INDEX, size_of::<u32>()),
                _ => (0, 0),
            };
            let header = SectionHeader64 {
                sh_name: U32::new(Le, names.len() as u32),
                sh_type: U32::new(Le, kind),
                sh_flags: U64::new(Le, flags),
                sh_addr: U64::new(Le, self.in_object(offsets.start)),
                sh_offset: U64::new(Le, offsets.start as u64),
                sh_size: U64::new(Le, offsets.len() as u64),
                sh_link: U32::new(Le, link),
                // A symbol table says here how many of its symbols are local.
                sh_info: U32::new(Le, (kind == elf::SHT_DYNSYM).into()),
                sh_addralign: U64::new(Le, 4),
                sh_entsize: U64::new(Le, entry_size as u64),
            };
            next = self.write(next, bytes_of(&header));
            names.extend([name, "\0"]);
        }
        self.write(read_only + NAMES, names.as_bytes());
    }
}
