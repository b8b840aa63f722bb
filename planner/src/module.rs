//! What planning needs from an ELF file: its code, and the addresses of code in its tables and data.

use object::read::elf::{
    Dyn, ElfFile64, ElfSection64, FileHeader, ProgramHeader, Rela, SectionHeader,
};
use object::{
    LittleEndian as Le, Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind, elf,
};

use crate::Error;
use crate::link::STUBS_SECTION;
use crate::plan::Span;

/// A jump reaches 2 GB, and the stubs need some of that.
const MAX_ADDRESS: u64 = 3 << 29;

pub struct Module<'a> {
    elf: ElfFile64<'a, Le>,
    /// The sections that are loaded from the file, sorted by address.
    sections: Vec<Section<'a>>,
    pub addresses: Span,
    /// Such a program has plain addresses in its instructions and data, with no relocations.
    pub has_fixed_address: bool,
}

#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub name: &'a [u8],
    pub addresses: Span,
    pub bytes: &'a [u8],
    pub is_code: bool,
}

pub struct Symbol {
    pub address: u32,
    pub kind: SymbolUse,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SymbolUse {
    Function,
    /// The rarely run part of a function, which the compiler has put elsewhere.
    ColdPart,
    Label,
}

impl<'a> Module<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Module<'a>, Error> {
        let elf = ElfFile64::<Le>::parse(bytes).map_err(|_| Error::NotElf)?;
        let kind = elf.elf_header().e_type(Le);
        let is_loadable = [elf::ET_EXEC, elf::ET_DYN].contains(&kind);
        if elf.elf_header().e_machine(Le) != elf::EM_X86_64 || !is_loadable {
            return Err(Error::NotElf);
        }
        let has_section = |name| elf.section_by_name(name).is_some();
        if has_section(".gopclntab") || has_section(".go.buildinfo") {
            return Err(Error::Go);
        }
        if has_section(STUBS_SECTION) {
            return Err(Error::Stubs);
        }
        if has_text_relocations(&elf) {
            return Err(Error::TextRelocations);
        }
        let addresses = loaded_addresses(&elf)?;
        let mut sections: Vec<Section> =
            elf.sections().filter_map(|section| Section::loaded(&section, addresses)).collect();
        sections.sort_by_key(|section| section.addresses.start);
        if sections.windows(2).any(|pair| pair[0].addresses.end > pair[1].addresses.start) {
            return Err(Error::Damaged("sections"));
        }
        Ok(Module { elf, sections, addresses, has_fixed_address: kind == elf::ET_EXEC })
    }

    pub fn section_named(&self, name: &str) -> Option<&Section<'a>> {
        self.sections.iter().find(|section| section.name == name.as_bytes())
    }

    pub fn section_at(&self, address: u32) -> Option<&Section<'a>> {
        let index = self.sections.partition_point(|section| section.addresses.end <= address);
        self.sections.get(index).filter(|section| section.addresses.contains(address))
    }

    pub fn code_sections(&self) -> impl Iterator<Item = &Section<'a>> {
        self.sections.iter().filter(|section| section.is_code)
    }

    /// The address, if it is one of code.
    pub fn in_code(&self, address: u64) -> Option<u32> {
        let address = u32::try_from(address).ok()?;
        self.section_at(address)?.is_code.then_some(address)
    }

    /// From an address to the end of its section.
    pub fn bytes_from(&self, address: u32) -> &'a [u8] {
        let rest =
            |section: &Section<'a>| &section.bytes[(address - section.addresses.start) as usize..];
        self.section_at(address).map_or(&[], rest)
    }

    /// If a section of code ends here and another follows in its segment, the bytes between them.
    pub fn gap_between_sections(&self, start: u32) -> Option<Span> {
        let next = self.sections.partition_point(|section| section.addresses.start < start);
        let gap =
            Span { start, end: self.sections.get(next).filter(|it| it.is_code)?.addresses.start };
        let is_end = self.sections[..next].last()?.addresses.end == start;
        (is_end && self.bytes_in_segment(gap).is_some()).then_some(gap)
    }

    pub fn bytes_in_segment(&self, span: Span) -> Option<&'a [u8]> {
        let (address, size) = (span.start.into(), span.len().into());
        self.elf.segments().find_map(|segment| segment.data_range(address, size).ok()?)
    }

    pub fn symbols(&self) -> impl Iterator<Item = Symbol> {
        let all = self.elf.symbols().chain(self.elf.dynamic_symbols());
        all.filter(|symbol| !symbol.is_undefined()).filter_map(|symbol| {
            let is_cold = symbol.name().is_ok_and(|name| name.contains(".cold"));
            let kind = match symbol.kind() {
                SymbolKind::Text if is_cold => SymbolUse::ColdPart,
                SymbolKind::Text => SymbolUse::Function,
                SymbolKind::Unknown | SymbolKind::Label | SymbolKind::Data => SymbolUse::Label,
                _ => return None,
            };
            Some(Symbol { address: self.in_code(symbol.address())?, kind })
        })
    }

    /// The addresses of code that the data holds, each after the place that holds it. At a fixed
    /// address, some are only numbers that look the part.
    pub fn code_pointers(&self) -> Result<Vec<(u64, u32)>, Error> {
        let mut pointers = Vec::new();
        let mut add = |place, value| pointers.extend(self.in_code(value).map(|it| (place, it)));
        let damaged = |_| Error::Damaged("relocations");
        for section in self.elf.sections() {
            let header = section.elf_section_header();
            if let Some((relocations, _)) = header.rela(Le, self.elf.data()).map_err(damaged)? {
                let kinds = [elf::R_X86_64_RELATIVE, elf::R_X86_64_IRELATIVE];
                for relocation in relocations {
                    if kinds.contains(&relocation.r_type(Le, false)) {
                        add(relocation.r_offset(Le), relocation.r_addend(Le) as u64);
                    }
                }
            }
            for place in header.relr(Le, self.elf.data()).map_err(damaged)?.into_iter().flatten() {
                let word = u32::try_from(place).ok().and_then(|at| self.words_from(at).next());
                add(place, word.unwrap_or_default());
            }
        }
        let data =
            self.sections.iter().filter(|section| self.has_fixed_address && !section.is_code);
        for section in data.filter(|section| !section.name.starts_with(b".eh_frame")) {
            let first = section.addresses.start.next_multiple_of(size_of::<u64>() as u32);
            let places = (first..section.addresses.end).step_by(size_of::<u64>());
            places.zip(self.words_from(first)).for_each(|(place, word)| add(place.into(), word));
        }
        Ok(pointers)
    }

    pub fn words_from(&self, address: u32) -> impl Iterator<Item = u64> + use<'a> {
        self.bytes_from(address).as_chunks().0.iter().map(|&word| u64::from_le_bytes(word))
    }
}

impl<'a> Section<'a> {
    fn loaded(section: &ElfSection64<'a, '_, Le>, module: Span) -> Option<Section<'a>> {
        let flags = section.elf_section_header().sh_flags(Le);
        let bytes = section.data().ok().filter(|bytes| !bytes.is_empty())?;
        let start = u32::try_from(section.address()).ok()?;
        let end = start.checked_add(bytes.len().try_into().ok()?)?;
        (flags.contains(elf::SHF_ALLOC) && module.start <= start && end <= module.end).then_some(
            Section {
                name: section.name_bytes().unwrap_or_default(),
                addresses: Span { start, end },
                bytes,
                is_code: flags.contains(elf::SHF_EXECINSTR),
            },
        )
    }

    pub fn is_plt(&self) -> bool {
        self.name.starts_with(b".plt") || self.name == b".iplt"
    }
}

fn loaded_addresses(elf: &ElfFile64<Le>) -> Result<Span, Error> {
    let loads = elf.elf_program_headers().iter().filter(|it| it.p_type(Le) == elf::PT_LOAD);
    let start = loads.clone().map(|load| load.p_vaddr(Le)).min().ok_or(Error::NotElf)?;
    let ends = loads.map(|load| load.p_vaddr(Le).saturating_add(load.p_memsz(Le)));
    match ends.max() {
        Some(end @ ..=MAX_ADDRESS) => Ok(Span { start: start as u32, end: end as u32 }),
        _ => Err(Error::TooLarge),
    }
}

fn has_text_relocations(elf: &ElfFile64<Le>) -> bool {
    let dynamic = elf.elf_section_table().dynamic(Le, elf.data()).ok().flatten();
    dynamic.map_or(&[][..], |(entries, _)| entries).iter().any(|entry| match entry.d_tag(Le) {
        elf::DT_TEXTREL => true,
        elf::DT_FLAGS => entry.d_val(Le) & elf::DF_TEXTREL.0 != 0,
        _ => false,
    })
}
