//! The code of an object file. We link a copy of it in place, with file offsets for addresses, so
//! that its hook calls can be found in the same way as those of a program.

use funtrace_arch::xray;
use object::read::elf::{ElfFile64, ElfSection64, ElfSymbol64, SectionHeader};
use object::{LittleEndian as LE, Object, ObjectKind, ObjectSection, ObjectSymbol};
use object::{RelocationFlags, RelocationTarget, SectionKind, SymbolKind, elf};
use rustc_hash::FxHashMap;

use super::layout::{Hook, Layout, POINTER_SIZE, Region};
use super::{Code, Site, cpu};

const RELA_SIZE: usize = size_of::<elf::Rela64<LE>>();

pub struct ObjectFile {
    pub code: Code,
    /// A copy of the file with its code relocated, for `code` to read.
    pub linked: Vec<u8>,
    /// Maps the file offset of each relocated field to the file offset of its relocation.
    relocations: FxHashMap<usize, usize>,
}

/// The addresses from which a relocation's value is computed.
pub struct Reference {
    /// The field that gets the value.
    pub field: u64,
    pub symbol: u64,
    pub got_entry: u64,
    pub addend: i64,
}

impl ObjectFile {
    /// Returns `None` for any other kind of file, such as LLVM's bitcode.
    pub fn parse(data: &[u8]) -> Option<ObjectFile> {
        let elf = ElfFile64::<LE>::parse(data).ok()?;
        if elf.kind() != ObjectKind::Relocatable {
            return None;
        }
        let mut layout = Layout::default();
        layout.regions.push(Region { addresses: 0..data.len() as u64, file_offset: 0 });
        add_functions(&mut layout, &elf);
        let mut object = ObjectFile {
            code: Code::new(layout),
            linked: data.to_vec(),
            relocations: FxHashMap::default(),
        };
        for table in
            elf.elf_section_table().iter().filter(|header| header.sh_type(LE) == elf::SHT_RELA)
        {
            let section = elf.section_by_index(table.info_link(LE)).ok()?;
            let is_sled_map = section.name() == Ok(xray::MAP_SECTION);
            if section.kind() == SectionKind::Text || is_sled_map {
                object.relocate(&elf, &section, table.sh_offset(LE) as usize)?;
            }
            if is_sled_map && let Some((start, size)) = section.file_range() {
                let map = object.linked.get(start as usize..)?.get(..size as usize)?;
                object.code.layout.add_sleds(map, start);
            }
        }
        Some(object)
    }

    /// Applies a section's relocations, which start at `table_offset` in the file.
    fn relocate(
        &mut self,
        elf: &ElfFile64<LE>,
        section: &ElfSection64<LE>,
        table_offset: usize,
    ) -> Option<()> {
        let layout = &mut self.code.layout;
        for (position, (offset, relocation)) in section.relocations().enumerate() {
            let RelocationTarget::Symbol(index) = relocation.target() else { continue };
            let RelocationFlags::Elf { r_type } = relocation.flags() else { continue };
            let symbol = elf.symbol_by_index(index).ok()?;
            // Each symbol gets two made-up addresses past the end of the file. The first is its GOT
            // entry, and the second stands for the symbol itself if it is undefined.
            let got_entry = self.linked.len() as u64 + 2 * POINTER_SIZE * index.0 as u64;
            let address = file_offset_of(elf, &symbol).unwrap_or(got_entry + POINTER_SIZE);
            layout.pointers.insert(got_entry, address);
            if let Some(hook) = Hook::named(symbol.name().ok()?) {
                layout.hooks.insert(address, hook);
            }
            let field = section.file_range()?.0.checked_add(offset)?;
            let reference =
                Reference { field, symbol: address, got_entry, addend: relocation.addend() };
            cpu::relocate(r_type, &reference, self.linked.get_mut(field as usize..)?)?;
            self.relocations.insert(field as usize, table_offset + position * RELA_SIZE);
        }
        Some(())
    }

    /// Takes a call out of the original file, along with the relocation that would overwrite it.
    pub fn erase(&self, site: &Site, file: &mut [u8]) {
        site.erase(file);
        if let Some(field) = cpu::relocated_field(site)
            && let Some(&relocation) = self.relocations.get(&field)
        {
            // Clearing all but its offset leaves a relocation of type NONE.
            file[relocation..][size_of::<u64>()..RELA_SIZE].fill(0);
        }
    }
}

fn file_offset_of(elf: &ElfFile64<LE>, symbol: &ElfSymbol64<LE>) -> Option<u64> {
    let section = elf.section_by_index(symbol.section_index()?).ok()?;
    section.file_range()?.0.checked_add(symbol.address())
}

fn add_functions(layout: &mut Layout, elf: &ElfFile64<LE>) {
    let symbols: Vec<(&str, u64, u64)> = elf
        .symbols()
        .filter(|symbol| symbol.kind() == SymbolKind::Text)
        .filter_map(|symbol| {
            Some((symbol.name().ok()?, file_offset_of(elf, &symbol)?, symbol.size()))
        })
        .collect();
    let starts: FxHashMap<&str, u64> =
        symbols.iter().map(|&(name, start, _)| (name, start)).collect();
    for (name, start, size) in symbols {
        // `f.cold` is a part of `f`.
        let owner = name.split_once(".cold").and_then(|(hot, _)| starts.get(hot)).unwrap_or(&start);
        layout.function_mut(*owner).add(name, start..start.saturating_add(size));
    }
}
