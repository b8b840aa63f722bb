//! The code of an executable or a shared library.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use funtrace_arch::xray;
use funtrace_decoder::symbols::{Binary, FileAddress, Search};
use funtrace_format::link::{
    EntryTable, NOTE_NAME, NOTE_RUNTIME, NOTE_STUB, UNLOAD_ENTRY, find_entry_table, notes,
};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable};
use object::{RelocationFlags, RelocationTarget, SectionKind, elf};

use super::layout::{HOOKS, Hook, Layout, Region};
use super::{Code, Function, Hooks, Sites, cpu};

type Elf<'a> = ElfFile64<'a, LE>;

pub struct Module {
    pub path: PathBuf,
    pub binary: Arc<Binary>,
    pub code: Code,
    hooks: Hooks,
    pub dynamic_section: Option<u64>,
    /// `None` if the module does not tell the runtime when it is unloaded.
    pub unload_entry: Option<u64>,
}

impl Module {
    /// Returns `None` for a file that calls no hooks.
    pub fn open(path: &Path, build_id: Option<&[u8]>) -> anyhow::Result<Option<Module>> {
        Module::open_with(path, build_id, Hooks::Compiled)
    }

    pub fn open_with(
        path: &Path,
        build_id: Option<&[u8]>,
        hooks: Hooks,
    ) -> anyhow::Result<Option<Module>> {
        let name = || path.display().to_string();
        let file = std::fs::File::open(path).with_context(name)?;
        // SAFETY: as with any mapped input, cutting the file short meanwhile ends us with SIGBUS.
        let data = unsafe { memmap2::Mmap::map(&file) }.with_context(name)?;
        let elf = Elf::parse(&data[..])
            .ok()
            .with_context(|| format!("not an {} ELF file", funtrace_arch::NAME))
            .with_context(name)?;
        let tables = entry_tables(&elf);
        let mut layout = find_hooks(&elf, &tables);
        if layout.hook_pointers.is_empty() && hooks == Hooks::Compiled {
            return Ok(None);
        }
        let binary = Binary::open_path(path, build_id, &Search::default())?;
        for symbol in binary.symbols() {
            let owner = binary.function_at(symbol.start).map_or(symbol.start, |owner| owner.start);
            layout
                .function_mut(owner.0)
                .add(symbol.name, symbol.start.0..symbol.start.0.saturating_add(symbol.size));
        }
        if elf.symbol_table().is_none() || hooks == Hooks::Patched {
            add_nameless_functions(&mut layout, &elf, &binary);
        }
        let mut tables = tables.iter().map(|(_, table)| table);
        Ok(Some(Module {
            path: path.to_owned(),
            binary: Arc::new(binary),
            code: Code::new(layout),
            hooks,
            dynamic_section: segments(&elf, elf::PT_DYNAMIC, elf::PF_R)
                .next()
                .map(|(address, _)| address),
            unload_entry: tables.find_map(|table| table.entry(UNLOAD_ENTRY)),
        }))
    }

    /// Patching is taken to reach every function.
    pub fn is_traced(&self, function: &Function) -> bool {
        self.hooks == Hooks::Patched || !self.sites(function).found.is_empty()
    }

    pub fn sites(&self, function: &Function) -> Sites {
        self.code.sites(self.binary.data(), function)
    }
}

/// Whether a file was linked for funtrace, or calls hooks that another module is to define.
pub fn calls_hooks(data: &[u8]) -> bool {
    let Ok(elf) = Elf::parse(data) else { return false };
    let mut imports = elf.dynamic_symbols().filter(|symbol| symbol.is_undefined());
    !entry_tables(&elf).is_empty()
        || imports.any(|symbol| symbol.name().ok().and_then(Hook::named).is_some())
}

/// Everything in a layout but its functions.
fn find_hooks(elf: &Elf, tables: &[(u32, EntryTable)]) -> Layout {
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
    for (_, table) in tables {
        layout.hook_pointers.extend(hook_entries(table));
    }
    add_dynamic_relocations(&mut layout, elf);
    // A runtime's entries point into the same file. A stub's are set when it finds a runtime.
    for (_, table) in tables.iter().filter(|&&(kind, _)| kind == NOTE_RUNTIME) {
        for (entry, hook) in hook_entries(table) {
            if let Some(address) = layout.pointer_at(elf.data(), entry) {
                layout.hooks.insert(address, hook);
            }
        }
    }
    layout
}

/// The address of each of a table's pointers to a hook.
fn hook_entries(table: &EntryTable) -> impl Iterator<Item = (u64, Hook)> {
    HOOKS.iter().zip(1..).filter_map(|(&(_, hook), index)| Some((table.entry(index)?, hook)))
}

/// The address and the bytes of each segment of one kind that has these flags.
fn segments<'a>(
    elf: &Elf<'a>,
    kind: elf::ProgramType,
    flags: elf::ProgramFlags,
) -> impl Iterator<Item = (u64, &'a [u8])> + Clone {
    let data = elf.data();
    let headers = elf
        .elf_program_headers()
        .iter()
        .filter(move |header| header.p_type(LE) == kind && header.p_flags(LE) & flags == flags);
    headers.map(move |header| (header.p_vaddr(LE), header.data(LE, data).unwrap_or_default()))
}

/// The tables of the runtime or the stub that is linked into the file, each with the kind of its
/// note. The notes lead to them even in a stripped file.
fn entry_tables(elf: &Elf) -> Vec<(u32, EntryTable)> {
    let writable = segments(elf, elf::PT_LOAD, elf::PF_W);
    let mut tables = Vec::new();
    for (address, segment) in segments(elf, elf::PT_NOTE, elf::PF_R) {
        for note in notes(segment) {
            if note.name == NOTE_NAME && [NOTE_RUNTIME, NOTE_STUB].contains(&note.kind) {
                let offset = note.data.as_ptr().addr() - segment.as_ptr().addr();
                let data_address = address.wrapping_add(offset as u64);
                let table = find_entry_table(&note, data_address, writable.clone());
                tables.extend(table.map(|table| (note.kind, table)));
            }
        }
    }
    tables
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
    let texts = elf.sections().filter(|it| it.kind() == SectionKind::Text && it.data().is_ok());
    let texts: Vec<_> =
        texts.map(|text| text.address()..text.address().saturating_add(text.size())).collect();
    let starts = binary.unwind_ranges().iter().map(|range| range.start);
    for start in starts.filter(|start| texts.iter().any(|text| text.contains(start))) {
        let part = binary.function_at(FileAddress(start));
        if let Some(part) = part.filter(|part| part.start.0 == start && part.size > 0) {
            let function = layout.function_mut(start);
            let is_named = !function.symbols.is_empty();
            let name = if is_named { String::new() } else { binary.address_name(part.start) };
            function.add(&name, start..start.saturating_add(part.size));
        }
    }
}
