//! The instrumented code that a process has loaded.

use std::ops::Range;
use std::sync::Arc;

use funtrace_decoder::symbols::FileAddress;
use funtrace_format::clock::Ticks;
use funtrace_format::modules::{Segment, segments};
use funtrace_format::patched::listing_of;

use super::patched::PatchedFunctions;
use super::{Function, Hooks, Module, Modules};

/// A segment of a module's code in a process.
#[derive(Clone)]
pub struct Loaded {
    pub addresses: Range<u64>,
    /// What is added to the file's addresses.
    pub bias: u64,
    /// When the code that was at these addresses before it was found to be unloaded, or 0.
    pub since: Ticks,
    /// When it was found to be unloaded itself, or `Ticks::NEVER`.
    pub gone: Ticks,
    pub module: Arc<Module>,
    /// `None` if its hooks come from the compiler.
    pub patched: Option<Arc<PatchedFunctions>>,
}

impl Loaded {
    /// The functions that begin in this segment.
    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.module
            .code
            .functions()
            .filter(|function| self.addresses.contains(&self.address(function.start)))
    }

    /// The process's address for one in the file.
    pub fn address(&self, in_file: u64) -> u64 {
        in_file.wrapping_add(self.bias)
    }

    /// The address of its module's dynamic section.
    pub fn dynamic_section(&self) -> Option<u64> {
        self.module.dynamic_section.map(|address| self.address(address))
    }

    /// The address of the pointer through which its module's destructor calls the runtime.
    pub fn unload_entry(&self) -> Option<u64> {
        self.module.unload_entry.map(|address| self.address(address))
    }

    /// Whether a segment of a module table is this one.
    pub fn is(&self, segment: &Segment) -> bool {
        let is_same_file = match self.module.binary.build_id() {
            Some(build_id) if !segment.build_id.is_empty() => build_id == segment.build_id,
            _ => self.module.path.as_os_str().as_encoded_bytes() == segment.path,
        };
        is_same_file && self.addresses == (segment.start..segment.end)
    }

    pub fn is_same_as(&self, other: &Loaded) -> bool {
        (&self.addresses, self.since) == (&other.addresses, other.since)
            && Arc::ptr_eq(&self.module, &other.module)
    }
}

/// What a process's registry says about its code.
#[derive(Default, PartialEq, Eq)]
pub struct CodeTables {
    /// The module table.
    pub modules: Vec<u8>,
    /// The list of patched modules.
    pub patched: Vec<u8>,
}

/// The instrumented segments that were still there at `time`.
pub fn loaded_since(tables: &CodeTables, time: Ticks, modules: &Modules, pid: u32) -> Vec<Loaded> {
    let table = &tables.modules;
    let loaded = segments(table).filter(|segment| segment.gone >= time).filter_map(|segment| {
        let listing = listing_of(&tables.patched, &segment);
        let hooks = if listing.is_some() { Hooks::Patched } else { Hooks::Compiled };
        let module = modules.get(segment.path, segment.build_id, pid, hooks)?;
        let bias =
            segment.start.wrapping_sub(module.binary.address_at_offset(segment.file_offset)?.0);
        let earlier = segments(table).filter(|old| {
            old.gone < segment.gone && old.start < segment.end && segment.start < old.end
        });
        let since = earlier.map(|old| old.gone).max().unwrap_or_default();
        Some(Loaded {
            addresses: segment.start..segment.end,
            bias,
            since,
            gone: segment.gone,
            module,
            patched: listing.map(|listing| Arc::new(PatchedFunctions::new(listing.module))),
        })
    });
    loaded.collect()
}

/// The instrumented segments that one process has at present.
#[derive(Default)]
pub struct LoadedCode {
    tables: CodeTables,
    segments: Vec<Loaded>,
}

impl LoadedCode {
    /// Takes new tables, and returns the segments that were not there before.
    pub fn update(&mut self, tables: CodeTables, modules: &Modules, pid: u32) -> Vec<Loaded> {
        if tables == self.tables {
            return Vec::new();
        }
        let old = std::mem::replace(
            &mut self.segments,
            loaded_since(&tables, Ticks::NEVER, modules, pid),
        );
        self.tables = tables;
        self.segments
            .iter()
            .filter(|new| !old.iter().any(|old| old.is_same_as(new)))
            .cloned()
            .collect()
    }

    pub fn segments(&self) -> &[Loaded] {
        &self.segments
    }

    /// The function around a process's `address`.
    pub fn function_at(&self, address: u64) -> Option<(&Loaded, &Function)> {
        let loaded = self.segments.iter().find(|loaded| loaded.addresses.contains(&address))?;
        let symbol =
            loaded.module.binary.function_at(FileAddress(address.wrapping_sub(loaded.bias)))?;
        Some((loaded, loaded.module.code.function(symbol.start.0)?))
    }
}
