//! The code of an executable or a shared library.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use funtrace_arch::xray;
use funtrace_decoder::symbols::{Binary, FileAddress, Search};
use funtrace_format::link::{NOTE_NAME, NOTE_RUNTIME, NOTE_STUB, notes};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable};
use object::{RelocationFlags, RelocationTarget, SectionKind, elf};
use zerocopy::FromBytes;

use super::layout::{HOOKS, Hook, Layout, Region};
use super::{Code, Function, Sites};

type Elf<'a> = ElfFile64<'a, LE>;

pub struct Module {
    pub binary: Arc<Binary>,
    pub code: Code,
}

impl Module {
    /// `None` for a file that calls no hooks.
    pub fn open(path: &Path, build_id: Option<&[u8]>) -> anyhow::Result<Option<Module>> {
        let name = || path.display().to_string();
        let file = std::fs::File::open(path).with_context(name)?;
        // SAFETY: as with any mapped input, cutting the file short meanwhile ends us with SIGBUS.
        let data = unsafe { memmap2::Mmap::map(&file) }.with_context(name)?;
        let elf =
            Elf::parse(&data[..]).ok().context("not an x86-64 ELF file").with_context(name)?;
        let mut layout = find_hooks(&elf, &data);
        if layout.hook_words.is_empty() {
            return Ok(None);
        }
        let binary = Binary::open(&path.to_string_lossy(), build_id, &Search::default())?;
        for symbol in binary.symbols() {
            let owner = binary.function_at(symbol.start).map_or(symbol.start, |owner| owner.start);
            layout
                .function_mut(owner.0)
                .add(symbol.name, symbol.start.0..symbol.start.0.saturating_add(symbol.size));
        }
        if elf.symbol_table().is_none() {
            add_nameless_functions(&mut layout, &elf, &binary);
        }
        Ok(Some(Module { binary: Arc::new(binary), code: Code::new(layout) }))
    }

    pub fn sites(&self, function: &Function) -> Sites {
        self.code.sites(self.binary.data(), function)
    }
}

fn find_hooks(elf: &Elf, data: &[u8]) -> Layout {
    let mut layout = Layout::default();
    let mut tables = Vec::new();
    for header in elf.elf_program_headers() {
        let (start, file_offset) = (header.p_vaddr(LE), header.p_offset(LE));
        if header.p_type(LE) == elf::PT_LOAD {
            layout.regions.push(Region {
                addresses: start..start.saturating_add(header.p_filesz(LE)),
                file_offset,
            });
        } else if let (elf::PT_NOTE, Ok(bytes)) = (header.p_type(LE), header.data(LE, data)) {
            let ours = notes(bytes).filter(|note| note.name == NOTE_NAME);
            for note in ours.filter(|note| [NOTE_RUNTIME, NOTE_STUB].contains(&note.kind)) {
                let address = start
                    .wrapping_add((note.data.as_ptr() as usize - bytes.as_ptr() as usize) as u64);
                let distance = u64::read_from_prefix(note.data).map(|(distance, _)| distance);
                tables.extend(distance.map(|distance| (note.kind, address.wrapping_add(distance))));
            }
        }
    }
    let entries = tables.iter().flat_map(|&(kind, table)| {
        HOOKS
            .iter()
            .zip(1..)
            .map(move |(&(_, hook), index)| (kind, table.wrapping_add(index * 8), hook))
    });
    layout.hook_words.extend(entries.clone().map(|(_, word, hook)| (word, hook)));

    if let Some(map) = elf.section_by_name(xray::MAP_SECTION) {
        layout.add_sleds(map.data().unwrap_or_default(), map.address());
    }

    let got = elf
        .section_by_name(".got")
        .map_or(0..0, |got| got.address()..got.address().saturating_add(got.size()));
    for (word, relocation) in elf.dynamic_relocations().into_iter().flatten() {
        let symbol = match relocation.target() {
            RelocationTarget::Symbol(index) => {
                elf.dynamic_symbol_table().and_then(|table| table.symbol_by_index(index).ok())
            }
            _ => None,
        };
        let is_relative =
            relocation.flags() == RelocationFlags::Elf { r_type: elf::R_X86_64_RELATIVE };
        if let Some(hook) = symbol.and_then(|symbol| Hook::named(symbol.name().ok()?)) {
            layout.hook_words.insert(word, hook);
        } else if got.contains(&word) || layout.hook_words.contains_key(&word) {
            let address = if is_relative {
                relocation.addend() as u64
            } else {
                symbol.map_or(0, |symbol| symbol.address())
            };
            layout.words.insert(word, address);
        }
    }
    let own = entries.filter(|&(kind, ..)| kind == NOTE_RUNTIME);
    layout.hooks =
        own.filter_map(|(_, word, hook)| Some((layout.word(data, word)?, hook))).collect();
    layout
}

/// The functions of a stripped file, which its unwind tables still mark out.
fn add_nameless_functions(layout: &mut Layout, elf: &Elf, binary: &Binary) {
    for text in elf
        .sections()
        .filter(|section| section.kind() == SectionKind::Text && section.data().is_ok())
    {
        let (mut address, end) = (text.address(), text.address().saturating_add(text.size()));
        while address < end {
            let part =
                binary.function_at(FileAddress(address)).filter(|symbol| symbol.start.0 == address);
            let size = part.map_or(0, |symbol| symbol.size);
            if size > 0 {
                layout.function_mut(address).add("", address..address.saturating_add(size));
            }
            address = address.saturating_add(size.max(1));
        }
    }
}
