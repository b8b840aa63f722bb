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

use super::layout::{HOOKS, Hook, Layout, POINTER_SIZE, Region};
use super::{Code, Function, Sites, cpu};

type Elf<'a> = ElfFile64<'a, LE>;

pub struct Module {
    pub binary: Arc<Binary>,
    pub code: Code,
}

impl Module {
    /// Returns `None` for a file that calls no hooks.
    pub fn open(path: &Path, build_id: Option<&[u8]>) -> anyhow::Result<Option<Module>> {
        let name = || path.display().to_string();
        let file = std::fs::File::open(path).with_context(name)?;
        // SAFETY: as with any mapped input, cutting the file short meanwhile ends us with SIGBUS.
        let data = unsafe { memmap2::Mmap::map(&file) }.with_context(name)?;
        let elf = Elf::parse(&data[..])
            .ok()
            .with_context(|| format!("not an {} ELF file", funtrace_arch::NAME))
            .with_context(name)?;
        let mut layout = find_hooks(&elf);
        if layout.hook_pointers.is_empty() {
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

/// Everything in a layout but its functions.
fn find_hooks(elf: &Elf) -> Layout {
    let mut layout = Layout::default();
    for header in
        elf.elf_program_headers().iter().filter(|header| header.p_type(LE) == elf::PT_LOAD)
    {
        let start = header.p_vaddr(LE);
        let addresses = start..start.saturating_add(header.p_filesz(LE));
        layout.regions.push(Region { addresses, file_offset: header.p_offset(LE) });
    }
    if let Some(map) = elf.section_by_name(xray::MAP_SECTION) {
        layout.add_sleds(map.data().unwrap_or_default(), map.address());
    }
    let entries = table_entries(elf);
    layout.hook_pointers.extend(entries.iter().map(|entry| (entry.address, entry.hook)));
    add_dynamic_relocations(&mut layout, elf);
    for entry in entries.iter().filter(|entry| entry.is_in_runtime) {
        if let Some(address) = layout.pointer_at(elf.data(), entry.address) {
            layout.hooks.insert(address, entry.hook);
        }
    }
    layout
}

/// A pointer to a hook, in the entry table of a runtime or a stub that is linked into the file.
struct TableEntry {
    address: u64,
    hook: Hook,
    /// A runtime's entries point into the same file. A stub's are set when it finds a runtime.
    is_in_runtime: bool,
}

/// Our ELF notes lead to the tables even in a stripped file. Each starts with its distance to one.
fn table_entries(elf: &Elf) -> Vec<TableEntry> {
    let mut entries = Vec::new();
    for header in
        elf.elf_program_headers().iter().filter(|header| header.p_type(LE) == elf::PT_NOTE)
    {
        let segment = header.data(LE, elf.data()).unwrap_or_default();
        for note in notes(segment) {
            if note.name == NOTE_NAME
                && [NOTE_RUNTIME, NOTE_STUB].contains(&note.kind)
                && let Ok((distance, _)) = u64::read_from_prefix(note.data)
            {
                let offset = note.data.as_ptr().addr() - segment.as_ptr().addr();
                let table = header.p_vaddr(LE).wrapping_add(offset as u64).wrapping_add(distance);
                entries.extend(HOOKS.iter().zip(1..).map(|(&(_, hook), index)| TableEntry {
                    address: table.wrapping_add(index * POINTER_SIZE),
                    hook,
                    is_in_runtime: note.kind == NOTE_RUNTIME,
                }));
            }
        }
    }
    entries
}

/// Notes what the dynamic linker will put in the GOT and in the entry tables.
fn add_dynamic_relocations(layout: &mut Layout, elf: &Elf) {
    let got = elf
        .section_by_name(".got")
        .map_or(0..0, |got| got.address()..got.address().saturating_add(got.size()));
    for (pointer, relocation) in elf.dynamic_relocations().into_iter().flatten() {
        let symbol = match relocation.target() {
            RelocationTarget::Symbol(index) => {
                elf.dynamic_symbol_table().and_then(|table| table.symbol_by_index(index).ok())
            }
            _ => None,
        };
        let is_relative =
            relocation.flags() == RelocationFlags::Elf { r_type: cpu::RELATIVE_RELOCATION };
        if let Some(hook) = symbol.and_then(|symbol| Hook::named(symbol.name().ok()?)) {
            layout.hook_pointers.insert(pointer, hook);
        } else if got.contains(&pointer) || layout.hook_pointers.contains_key(&pointer) {
            let address = if is_relative {
                relocation.addend() as u64
            } else {
                symbol.map_or(0, |symbol| symbol.address())
            };
            layout.pointers.insert(pointer, address);
        }
    }
}

/// Adds the functions of a stripped file, whose bounds are still in its unwind tables.
fn add_nameless_functions(layout: &mut Layout, elf: &Elf, binary: &Binary) {
    for text in elf
        .sections()
        .filter(|section| section.kind() == SectionKind::Text && section.data().is_ok())
    {
        let mut address = text.address();
        let end = address.saturating_add(text.size());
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
