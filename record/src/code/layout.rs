//! Where a file has its code, its functions and the hooks.

use std::collections::BTreeMap;
use std::ops::Range;

use funtrace_arch::xray::{self, Sled};
use rustc_hash::{FxHashMap, FxHashSet};

use super::cpu::{self, Instruction};

pub const POINTER_SIZE: u64 = size_of::<u64>() as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// A hook of `-pg`, called before the prologue or after the epilogue. It logs its caller.
    OutsideFrame,
    /// A hook of `-finstrument-functions`. It logs the function that its first argument names.
    InFrame,
    /// An XRay sled, which calls a hook of `-pg` once the program has started.
    Sled,
}

/// The hooks in the order of the entry table in `entries.s`, where they start at index 1.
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
    /// Its mangled names. Traces show the first.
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

/// A range of addresses whose bytes are in the file.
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
    /// The pointers, such as GOT entries, that will hold the address of a hook.
    pub hook_pointers: FxHashMap<u64, Hook>,
    /// The pointers that a relocation will set to an address in this file, and their values.
    pub pointers: FxHashMap<u64, u64>,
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

    /// The value that the pointer at `address` will have, as an address in the file.
    pub fn pointer_at(&self, data: &[u8], address: u64) -> Option<u64> {
        let stored = || Some(u64::from_le_bytes(*self.locate(data, address)?.1.first_chunk()?));
        self.pointers.get(&address).copied().or_else(stored)
    }

    /// The instructions in `range`, up to the first thing that is not one.
    pub fn instructions(
        &self,
        data: &[u8],
        range: Range<u64>,
    ) -> impl Iterator<Item = Instruction> {
        cpu::disassemble(self.bytes(data, range.clone()), range.start)
    }

    /// As much of `range` as the file has.
    fn bytes<'a>(&self, data: &'a [u8], range: Range<u64>) -> &'a [u8] {
        let bytes = self.locate(data, range.start).map_or(&[][..], |(_, bytes)| bytes);
        &bytes[..bytes.len().min(range.end.saturating_sub(range.start) as usize)]
    }

    /// Whether `instructions` are all of the function's code. They are not if it has data in it, or
    /// instructions that are newer than our disassembler.
    pub fn is_wholly_disassembled(
        &self,
        function: &Function,
        instructions: &[Instruction],
    ) -> bool {
        let decoded =
            instructions.iter().map(|instruction| instruction.end() - instruction.address());
        let size = function.parts.iter().map(|part| part.end - part.start);
        // Data that happens to decode shows itself when a branch lands inside an instruction.
        let starts: FxHashSet<u64> = instructions.iter().map(Instruction::address).collect();
        let is_inside = |address: &u64| function.parts.iter().any(|part| part.contains(address));
        let mut targets = instructions.iter().filter_map(Instruction::target).filter(is_inside);
        decoded.sum::<u64>() == size.sum::<u64>() && targets.all(|target| starts.contains(&target))
    }

    /// Every function whose address this one's code may hold, found without disassembling it.
    pub fn functions_mentioned(&self, data: &[u8], function: &Function) -> Vec<u64> {
        let operands = function
            .parts
            .iter()
            .flat_map(|part| cpu::possible_addresses(self.bytes(data, part.clone()), part.start));
        let addresses =
            operands.flat_map(|address| [Some(address), self.pointer_at(data, address)]);
        addresses.flatten().filter(|address| self.functions.contains_key(address)).collect()
    }

    pub fn disassemble(&self, data: &[u8], function: &Function) -> Vec<Instruction> {
        function.parts.iter().flat_map(|part| self.instructions(data, part.clone())).collect()
    }
}
