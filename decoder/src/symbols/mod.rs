//! Names and lines of functions, from ELF symbol tables and DWARF.

mod call_sites;
mod debuginfod;
mod definitions;
mod demangle;
mod dwarf;
mod elf;
mod expression;
mod inlining;
mod libstdcxx;
mod lines;
mod process;
mod search;
mod substitutions;
mod table;
mod variables;
mod x86_64;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::names::folded_name;
use crate::trace::{Function, SourceLine};
use call_sites::EntryHooks;
pub use call_sites::{CallSite, FrameEnd, HookPlace};
pub use debuginfod::Debuginfod;
pub use demangle::{demangle, is_thunk};
use dwarf::{DebugInfo, DwarfFiles};
pub use elf::ElfFile;
use elf::Segment;
pub use expression::{Access, Expression};
pub use inlining::{InlinedCall, Inlining};
pub use search::Search;
pub use substitutions::Substitutions;
use table::SymbolTable;

/// A build-id as tools print it.
pub fn hex(build_id: &[u8]) -> String {
    build_id.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// An address as a binary's symbol table has it, before the binary is loaded anywhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileAddress(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    pub start: FileAddress,
    pub size: u64,
    /// Mangled. Empty for a function known only from the unwind tables.
    pub name: &'a str,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {path} ({cause}), so its functions are shown as addresses")]
    Unreadable { path: String, cause: std::io::Error },
    #[error(
        "{path} was rebuilt since the trace (its build-id differs), so its functions are shown as \
         addresses"
    )]
    Rebuilt { path: String },
    #[error(r#"{file}: {0}; expected [["from", "to"], ...]"#, file = Substitutions::FILE)]
    Substitutions(String),
}

/// An executable or a shared library, with its separate debug file if it has one.
pub struct Binary {
    path: PathBuf,
    file: ElfFile,
    debug_file: Option<ElfFile>,
    /// The DWARF that `dwz` has moved to a file of its own.
    supplement: Option<ElfFile>,
    substitutions: Substitutions,
    segments: Vec<Segment>,
    table: SymbolTable,
    unwind_ranges: OnceLock<Vec<Range<u64>>>,
    debug_info: OnceLock<DebugInfo>,
    entry_hooks: OnceLock<EntryHooks>,
}

impl Binary {
    /// Opens the binary that was at `path` with `build_id`, or failing that its debug file.
    pub fn open(path: &str, build_id: Option<&[u8]>, search: &Search) -> Result<Binary, Error> {
        Binary::open_path(Path::new(path), build_id, search)
    }

    /// Like [`Binary::open`], for a path that need not be text.
    pub fn open_path(
        path: &Path,
        build_id: Option<&[u8]>,
        search: &Search,
    ) -> Result<Binary, Error> {
        let path = search.substitutions.apply_to_path(path);
        let file = search.binary(&path, build_id.filter(|id| !id.is_empty()))?;
        let debug_file = if file.has_lines() { None } else { search.debug_file(&path, &file) };
        Ok(Binary {
            segments: file.segments(),
            table: SymbolTable::read(&file, debug_file.as_ref()),
            supplement: search.supplement(debug_file.as_ref().unwrap_or(&file)),
            substitutions: search.substitutions.clone(),
            unwind_ranges: OnceLock::new(),
            debug_info: OnceLock::new(),
            entry_hooks: OnceLock::new(),
            path,
            file,
            debug_file,
        })
    }

    /// The bytes of the file.
    pub fn data(&self) -> &[u8] {
        self.file.data()
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.file.build_id()
    }

    /// Whether the binary or its debug file has line tables.
    pub fn has_lines(&self) -> bool {
        self.file_with_lines().has_lines()
    }

    pub fn address_at_offset(&self, file_offset: u64) -> Option<FileAddress> {
        self.segments.iter().find_map(|segment| segment.address_at_offset(file_offset))
    }

    /// Every function symbol by address, cold parts and aliases included.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.table.defined()
    }

    /// The pieces of code that the unwind tables describe, in order.
    pub fn unwind_ranges(&self) -> &[Range<u64>] {
        self.unwind_ranges.get_or_init(|| self.file.unwind_ranges())
    }

    /// The function that `address` belongs to. A cold part belongs to the function it was cut from.
    pub fn function_at(&self, address: FileAddress) -> Option<Symbol<'_>> {
        self.table.function_at(address).or_else(|| {
            let ranges = self.unwind_ranges();
            let range =
                ranges[..ranges.partition_point(|range| range.start <= address.0)].last()?;
            let start = FileAddress(range.start);
            // A symbol written in assembly may have no size.
            let named = self.table.function_at(start).filter(|symbol| symbol.size == 0);
            let name = named.map_or("", |symbol| symbol.name);
            (address.0 < range.end).then(|| Symbol { start, size: range.end - range.start, name })
        })
    }

    /// The line of the instruction at `address`, which may be a line of an inlined function.
    pub fn line_at(&self, address: FileAddress) -> Option<SourceLine> {
        let line = self.debug_info().line_at(self.dwarf_files(), address);
        line.map(|line| self.relocated(line))
    }

    /// The function that `address` belongs to, as a trace shows it.
    pub fn describe(&self, address: FileAddress) -> Function {
        let symbol = self.function_at(address);
        let start = symbol.map_or(address, |symbol| symbol.start);
        let mangled = symbol.map(|symbol| symbol.name).filter(|name| !name.is_empty());
        let name = match mangled {
            Some(best) => folded_name(demangle(best), self.table.names_at(start).map(demangle)),
            None => self.name_without_symbol(start),
        };
        let source = self.debug_info().function_line(self.dwarf_files(), start);
        let source = source.map(|line| self.relocated(line));
        Function { name, source, module: Some(self.path.display().to_string()), address: start.0 }
    }

    /// `strip -x` removes the local symbols and leaves DWARF.
    fn name_without_symbol(&self, start: FileAddress) -> String {
        let name = self.debug_info().function_name(self.dwarf_files(), start);
        name.map_or_else(|| self.address_name(start), demangle)
    }

    /// What a function that has no name is called.
    pub fn address_name(&self, start: FileAddress) -> String {
        format!("{}+{:#x}", self.path.file_name().unwrap_or_default().display(), start.0)
    }

    fn dwarf_files(&self) -> DwarfFiles<'_> {
        DwarfFiles { main: self.file_with_lines(), supplement: self.supplement.as_ref() }
    }

    fn file_with_lines(&self) -> &ElfFile {
        self.debug_file.as_ref().unwrap_or(&self.file)
    }

    fn debug_info(&self) -> &DebugInfo {
        self.debug_info.get_or_init(|| DebugInfo::index(self.dwarf_files()))
    }

    fn relocated(&self, source: SourceLine) -> SourceLine {
        SourceLine { file: self.substitutions.apply(&source.file), ..source }
    }
}
