//! Where a file has its code, its functions and the hooks.

use std::collections::BTreeMap;
use std::ops::Range;

use funtrace_arch::xray::{self, Sled};
use iced_x86::{Decoder, DecoderOptions, Instruction};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// It logs the function that calls it.
    OutsideFrame,
    /// It logs the function that its first argument names.
    InFrame,
    /// An XRay sled, which calls the first kind once the program has started.
    Sled,
}

/// In the order of `asm/x86_64/entries.s`, where they follow one other entry.
pub const HOOKS: [(&str, Hook); 4] = [
    ("__fentry__", Hook::OutsideFrame),
    ("__return__", Hook::OutsideFrame),
    ("__cyg_profile_func_enter", Hook::InFrame),
    ("__cyg_profile_func_exit", Hook::InFrame),
];

impl Hook {
    pub fn named(symbol: &str) -> Option<Hook> {
        HOOKS.iter().find(|(name, _)| *name == symbol).map(|&(_, hook)| hook)
    }
}

#[derive(Debug, Default)]
pub struct Function {
    pub start: u64,
    /// Its mangled names, the one that traces show first.
    pub symbols: Vec<String>,
    /// Its body, then any cold parts.
    pub parts: Vec<Range<u64>>,
}

impl Function {
    /// Adds a symbol of the function itself or of a cold part of it.
    pub fn add(&mut self, symbol: &str, part: Range<u64>) {
        if part.start == self.start && !symbol.is_empty() {
            self.symbols.push(symbol.to_owned());
        }
        if !part.is_empty() && self.parts.iter().all(|known| known.start != part.start) {
            self.parts.insert(if part.start == self.start { 0 } else { self.parts.len() }, part);
        }
    }
}

pub struct Region {
    pub addresses: Range<u64>,
    pub file_offset: u64,
}

#[derive(Default)]
pub struct Layout {
    pub regions: Vec<Region>,
    pub functions: BTreeMap<u64, Function>,
    /// The hooks that the file itself defines.
    pub hooks: FxHashMap<u64, Hook>,
    /// The words that will hold the address of a hook.
    pub hook_words: FxHashMap<u64, Hook>,
    /// The words that will hold an address in this file, where a relocation says so.
    pub words: FxHashMap<u64, u64>,
    pub sleds: FxHashMap<u64, Sled>,
}

impl Layout {
    pub fn function_mut(&mut self, start: u64) -> &mut Function {
        self.functions.entry(start).or_insert_with(|| Function { start, ..Function::default() })
    }

    pub fn add_sleds(&mut self, map: &[u8], map_address: u64) {
        self.sleds.extend(xray::sleds(map, map_address).map(|sled| (sled.address, sled)));
    }

    /// The file offset of `address`, and the bytes from there to the end of its region.
    pub fn locate<'a>(&self, data: &'a [u8], address: u64) -> Option<(usize, &'a [u8])> {
        let region = self.regions.iter().find(|region| region.addresses.contains(&address))?;
        let offset = region.file_offset.checked_add(address - region.addresses.start)? as usize;
        Some((offset, data.get(offset..)?.get(..(region.addresses.end - address) as usize)?))
    }

    pub fn word(&self, data: &[u8], address: u64) -> Option<u64> {
        let stored = || Some(u64::from_le_bytes(*self.locate(data, address)?.1.first_chunk()?));
        self.words.get(&address).copied().or_else(stored)
    }

    /// The instructions in `range`, up to the first thing that is not one.
    pub fn instructions(
        &self,
        data: &[u8],
        range: Range<u64>,
    ) -> impl Iterator<Item = Instruction> {
        let bytes = self.locate(data, range.start).map_or(&[][..], |(_, bytes)| bytes);
        let bytes = &bytes[..bytes.len().min(range.end.saturating_sub(range.start) as usize)];
        let decoder = Decoder::with_ip(64, bytes, range.start, DecoderOptions::NONE);
        decoder.into_iter().take_while(|instruction| !instruction.is_invalid())
    }

    pub fn disassemble(&self, data: &[u8], function: &Function) -> Vec<Instruction> {
        function.parts.iter().flat_map(|part| self.instructions(data, part.clone())).collect()
    }
}
