//! The machine code of instrumented binaries: their functions, and where those call the hooks.

mod census;
mod layout;
mod libraries;
mod linked;
mod loaded;
mod modules;
mod patched;
mod relocatable;
mod shape;
mod site;

#[cfg(target_arch = "x86_64")]
#[path = "x86_64/mod.rs"]
mod cpu;

use std::sync::OnceLock;

use funtrace_decoder::names::Pattern;
use funtrace_decoder::symbols::demangle;
use funtrace_format::record::register::Register;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

pub use census::Census;
pub use layout::Function;
use layout::{Hook, Layout};
pub use libraries::{Library, libraries};
pub use linked::{Module, calls_hooks};
pub use loaded::{CodeTables, Loaded, LoadedCode, loaded_since};
pub use modules::{Hooks, Modules};
pub use relocatable::ObjectFile;
pub use shape::Shape;
pub use site::Site;

/// The code of one file. Methods take the file's bytes, which its owner keeps.
pub struct Code {
    layout: Layout,
    /// The sites of `-finstrument-functions`, by the function that they log. gcc leaves a
    /// function's hooks in every caller that it is inlined into, so finding them takes the whole file.
    in_frame: OnceLock<FxHashMap<u64, Sites>>,
}

/// The hook calls that log one function.
#[derive(Clone, Default)]
pub struct Sites {
    pub found: Vec<Site>,
    /// The function may have more sites: ones that we cannot switch off, or that log either it or
    /// another function depending on the path taken.
    pub is_partial: bool,
}

impl Sites {
    /// For a function that must be left alone, because its hooks may be in code that we cannot read.
    fn unknown() -> Sites {
        Sites { found: Vec::new(), is_partial: true }
    }
}

impl Code {
    fn new(layout: Layout) -> Code {
        Code { layout, in_frame: OnceLock::new() }
    }

    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.layout.functions.values()
    }

    pub fn function(&self, start: u64) -> Option<&Function> {
        self.layout.functions.get(&start)
    }

    /// The hook calls that log `function`. None are found if it is not instrumented.
    pub fn sites(&self, data: &[u8], function: &Function) -> Sites {
        let instructions = self.layout.disassemble(data, function);
        if !self.layout.is_wholly_disassembled(function, &instructions) {
            return Sites::unknown();
        }
        let own: Vec<_> = instructions
            .iter()
            .filter_map(|instruction| cpu::hook_site(&self.layout, data, instruction))
            .collect();
        if own.iter().all(|(hook, _)| *hook != Hook::InFrame) {
            // In the large code model the entry hook is called through a register, so we miss it.
            let is_partial = own
                .first()
                .is_some_and(|(_, first)| first.address >= function.start + cpu::ENTRY_HOOK_REACH);
            return Sites { found: own.into_iter().map(|(_, site)| site).collect(), is_partial };
        }
        let all = self.in_frame.get_or_init(|| self.find_in_frame_sites(data));
        all.get(&function.start).cloned().unwrap_or_default()
    }

    /// Which of its registers a hook must log for one of the function's arguments, or its result.
    pub fn register_at_hook(
        &self,
        data: &[u8],
        function: &Function,
        wanted: Register,
    ) -> Option<u8> {
        let instructions = self.layout.disassemble(data, function);
        let is_in_frame_hook = |&position: &usize| {
            let site = cpu::hook_site(&self.layout, data, &instructions[position]);
            site.is_some_and(|(hook, _)| hook == Hook::InFrame)
        };
        let hooks: Vec<usize> = (0..instructions.len()).filter(is_in_frame_hook).collect();
        let Some((&entry, exits)) = hooks.split_first() else {
            return cpu::copies::outside_frame(wanted);
        };
        // Inlining moves hooks between functions, where other registers have the values.
        let sites = self.sites(data, function).found;
        if !sites
            .iter()
            .map(|site| site.address)
            .eq(hooks.iter().map(|&it| instructions[it].address()))
        {
            return None;
        }
        if wanted != Register::Result {
            return cpu::copies::argument_after(wanted, &instructions[..entry]);
        }
        let mut found =
            exits.iter().map(|&exit| cpu::copies::result_before(&instructions[exit + 1..]));
        let first = found.next()?;
        first.filter(|_| found.all(|other| other == first))
    }

    pub fn shape(&self, data: &[u8], function: &Function) -> Shape {
        let instructions = self.layout.disassemble(data, function);
        Shape::of(&instructions, |instruction| {
            cpu::hook_site(&self.layout, data, instruction).is_some()
        })
    }

    /// What to write over the entry hook of each naked function.
    pub fn naked_entry_hooks(&self, data: &[u8]) -> impl Iterator<Item = cpu::Filler> {
        self.functions().filter_map(|function| cpu::naked_entry_hook(&self.layout, data, function))
    }

    fn find_in_frame_sites(&self, data: &[u8]) -> FxHashMap<u64, Sites> {
        funtrace_decoder::parallel::prepare();
        let functions = self.layout.functions.par_iter();
        let found: Vec<_> = functions
            .flat_map_iter(|(_, function)| self.in_frame_sites_in(data, function))
            .collect();
        let mut by_function: FxHashMap<u64, Sites> = FxHashMap::default();
        for (site, candidates) in found {
            if let [only] = candidates[..] {
                by_function.entry(only).or_default().found.push(site);
            } else {
                for candidate in candidates {
                    by_function.entry(candidate).or_default().is_partial = true;
                }
            }
        }
        let functions = self.layout.functions.par_iter();
        let hidden: Vec<u64> =
            functions.flat_map_iter(|(_, function)| self.hidden_in(data, function)).collect();
        by_function.extend(hidden.into_iter().map(|start| (start, Sites::unknown())));
        by_function
    }

    /// The functions that may be inlined into this one, hooks and all, where we cannot find them.
    fn hidden_in(&self, data: &[u8], function: &Function) -> Vec<u64> {
        let instructions = self.layout.disassemble(data, function);
        if self.layout.is_wholly_disassembled(function, &instructions) {
            return Vec::new();
        }
        self.layout.functions_mentioned(data, function)
    }

    /// The `-finstrument-functions` sites in one function's code, each with the functions that it may log.
    fn in_frame_sites_in(&self, data: &[u8], function: &Function) -> Vec<(Site, Vec<u64>)> {
        let instructions = self.layout.disassemble(data, function);
        let mut sites = Vec::new();
        for (index, instruction) in instructions.iter().enumerate() {
            if let Some((Hook::InFrame, site)) = cpu::hook_site(&self.layout, data, instruction) {
                sites.push((index, site));
            }
        }
        if sites.is_empty() {
            return Vec::new();
        }
        let arguments = cpu::FirstArguments::find(&self.layout, data, &instructions);
        sites.into_iter().map(|(index, site)| (site, arguments.at(index))).collect()
    }
}

impl Function {
    /// The name as traces show it.
    pub fn name(&self) -> String {
        self.symbols.first().map(|symbol| demangle(symbol)).unwrap_or_default()
    }

    pub fn matches(&self, pattern: &Pattern) -> bool {
        pattern.matches_with_symbols(&self.name(), &self.symbols)
    }
}
