//! The machine code of instrumented binaries: their functions, and where those call the hooks.

mod arguments;
mod census;
mod layout;
mod libraries;
mod linked;
mod loaded;
mod modules;
mod relocatable;
mod shape;
mod site;

use std::sync::OnceLock;

use funtrace_decoder::symbols::demangle;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

pub use census::Census;
pub use layout::Function;
use layout::{Hook, Layout};
pub use libraries::{Library, libraries};
pub use linked::Module;
pub use loaded::{Loaded, LoadedCode, loaded_since};
pub use modules::Modules;
pub use relocatable::ObjectFile;
pub use shape::Shape;
pub use site::Site;

/// An entry hook outside the frame comes within this many bytes of the start.
const PROLOGUE: u64 = 16;

/// The code of one file. Methods take the file's bytes, which its owner keeps.
pub struct Code {
    layout: Layout,
    /// The sites of `-finstrument-functions`, by the function that they log. gcc leaves a
    /// function's hooks in every caller that it is inlined into, so finding them takes the whole file.
    in_frame: OnceLock<FxHashMap<u64, Sites>>,
}

#[derive(Clone, Default)]
pub struct Sites {
    pub found: Vec<Site>,
    /// There may be others, which log this function or another depending on the way there.
    pub is_partial: bool,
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
        let own: Vec<_> =
            instructions.iter().filter_map(|one| self.layout.site(data, one)).collect();
        if own.iter().all(|(hook, _)| *hook != Hook::InFrame) {
            // The large code model calls the entry hook through a register.
            let is_partial =
                own.first().is_some_and(|(_, first)| first.address >= function.start + PROLOGUE);
            return Sites { found: own.into_iter().map(|(_, site)| site).collect(), is_partial };
        }
        let all = self.in_frame.get_or_init(|| self.find_in_frame_sites(data));
        all.get(&function.start).cloned().unwrap_or_default()
    }

    pub fn shape(&self, data: &[u8], function: &Function) -> Shape {
        let instructions = self.layout.disassemble(data, function);
        Shape::of(&instructions, |instruction| self.layout.site(data, instruction).is_some())
    }

    fn find_in_frame_sites(&self, data: &[u8]) -> FxHashMap<u64, Sites> {
        let in_function = |function: &Function| {
            let instructions = self.layout.disassemble(data, function);
            let sites = instructions.iter().enumerate().filter_map(|(index, instruction)| {
                let (hook, site) = self.layout.site(data, instruction)?;
                (hook == Hook::InFrame).then_some((index, site))
            });
            let sites: Vec<_> = sites.collect();
            if sites.is_empty() {
                return Vec::new();
            }
            let arguments = arguments::first_arguments(&self.layout, data, &instructions);
            sites.into_iter().map(|(index, site)| (arguments.at(index), site)).collect()
        };
        let found: Vec<_> = self
            .layout
            .functions
            .par_iter()
            .flat_map_iter(|(_, function)| in_function(function))
            .collect();
        let mut by_function: FxHashMap<u64, Sites> = FxHashMap::default();
        for (candidates, site) in found {
            match candidates[..] {
                [only] => by_function.entry(only).or_default().found.push(site),
                _ => candidates
                    .into_iter()
                    .for_each(|one| by_function.entry(one).or_default().is_partial = true),
            }
        }
        by_function
    }
}

impl Function {
    /// As traces show it. Empty without a symbol.
    pub fn name(&self) -> String {
        self.symbols.first().map(|symbol| demangle(symbol)).unwrap_or_default()
    }
}
