//! The code of an object file. It is linked in place, with file offsets for addresses, so that its
//! hook calls are found as those of a program are.

use funtrace_arch::xray;
use object::read::elf::{ElfFile64, SectionHeader};
use object::{LittleEndian as LE, Object, ObjectKind, ObjectSection, ObjectSymbol};
use object::{RelocationFlags, RelocationTarget, SectionKind, SymbolKind, elf};
use rustc_hash::FxHashMap;

use super::layout::{Hook, Layout, Region};
use super::{Code, Site};

const RELA_SIZE: usize = size_of::<elf::Rela64<LE>>();

pub struct ObjectFile {
    pub code: Code,
    /// A copy of the file with its code relocated, for `code` to read.
    pub linked: Vec<u8>,
    /// For the file offset of each relocated field in the code, that of its relocation.
    relocations: FxHashMap<usize, usize>,
}

impl ObjectFile {
    /// `None` for anything else, such as LLVM's bitcode.
    pub fn parse(data: &[u8]) -> Option<ObjectFile> {
        let elf = ElfFile64::<LE>::parse(data)
            .ok()
            .filter(|elf| elf.kind() == ObjectKind::Relocatable)?;
        let end = data.len() as u64;
        let mut layout = Layout {
            regions: vec![Region { addresses: 0..end, file_offset: 0 }],
            ..Layout::default()
        };
        let section_start = |index| Some(elf.section_by_index(index).ok()?.file_range()?.0);
        let defined_at = |symbol: &object::read::elf::ElfSymbol64<LE>| {
            section_start(symbol.section_index()?)?.checked_add(symbol.address())
        };

        let functions = || {
            elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text).filter_map(|symbol| {
                Some((symbol.name().ok()?, defined_at(&symbol)?, symbol.size()))
            })
        };
        let starts: FxHashMap<&str, u64> =
            functions().map(|(name, start, _)| (name, start)).collect();
        for (name, start, size) in functions() {
            let owner =
                name.split_once(".cold").and_then(|(hot, _)| starts.get(hot)).unwrap_or(&start);
            layout.function_mut(*owner).add(name, start..start.saturating_add(size));
        }

        let (mut linked, mut relocations) = (data.to_vec(), FxHashMap::default());
        for header in
            elf.elf_section_table().iter().filter(|header| header.sh_type(LE) == elf::SHT_RELA)
        {
            let section = elf.section_by_index(header.info_link(LE)).ok()?;
            let is_map = section.name() == Ok(xray::MAP_SECTION);
            if section.kind() != SectionKind::Text && !is_map {
                continue;
            }
            for (position, (offset, relocation)) in section.relocations().enumerate() {
                let (RelocationTarget::Symbol(index), RelocationFlags::Elf { r_type }) =
                    (relocation.target(), relocation.flags())
                else {
                    continue;
                };
                // Past the end of the file, each symbol has a word of GOT and, if undefined, an address.
                let (symbol, word) = (elf.symbol_by_index(index).ok()?, end + 16 * index.0 as u64);
                let address = defined_at(&symbol).unwrap_or(word + 8);
                layout.words.insert(word, address);
                layout.hooks.extend(Hook::named(symbol.name().ok()?).map(|hook| (address, hook)));
                let field = section_start(section.index())?.checked_add(offset)?;
                let value = match r_type {
                    elf::R_X86_64_PC64 => {
                        let value =
                            address.wrapping_sub(field).wrapping_add_signed(relocation.addend());
                        *linked.get_mut(field as usize..)?.first_chunk_mut()? = value.to_le_bytes();
                        continue;
                    }
                    elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 => address.wrapping_sub(field),
                    elf::R_X86_64_GOTPCREL
                    | elf::R_X86_64_GOTPCRELX
                    | elf::R_X86_64_REX_GOTPCRELX => word.wrapping_sub(field),
                    elf::R_X86_64_32 | elf::R_X86_64_32S => address,
                    _ => continue,
                };
                let value = value.wrapping_add_signed(relocation.addend()) as u32;
                *linked.get_mut(field as usize..)?.first_chunk_mut()? = value.to_le_bytes();
                relocations
                    .insert(field as usize, header.sh_offset(LE) as usize + position * RELA_SIZE);
            }
            if let Some((start, size)) = section.file_range().filter(|_| is_map) {
                layout.add_sleds(linked.get(start as usize..)?.get(..size as usize)?, start);
            }
        }
        Some(ObjectFile { code: Code::new(layout), linked, relocations })
    }

    /// Takes a call out of the original file, along with the relocation that would overwrite it.
    pub fn erase(&self, site: &Site, file: &mut [u8]) {
        site.erase(file);
        let field = site.on.len().checked_sub(size_of::<u32>()).map(|at| site.file_offset + at);
        if let Some(&relocation) = field.and_then(|field| self.relocations.get(&field)) {
            // All but its offset, which leaves an R_X86_64_NONE.
            file[relocation..][size_of::<u64>()..RELA_SIZE].fill(0);
        }
    }
}
