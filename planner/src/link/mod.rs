//! Giving a plan addresses: the shared object with its stubs, and the edits that lead to them.

mod headers;
pub(crate) mod layout;
pub(crate) mod unwind;

use std::ops::{Range, RangeInclusive};

use funtrace_format::patch::{Descriptor, Store};
use zerocopy::{Immutable, IntoBytes};

pub(crate) use self::headers::STUBS_SECTION;
use self::layout::{CODE, Layout, PAGE};
use crate::plan::{Function, Jump, JumpKind};
use crate::{Error, Plan};

/// The length of the sequence that calls a hook, which `funtrace_format::patch` shows.
pub(crate) const HOOK_BYTES: u8 = 25;
pub(crate) const NEAR_JUMP: u8 = 0xe9;
pub(crate) const SHORT_JUMP: u8 = 0xeb;
/// A direct call with a prefix that does nothing, as linkers write it.
const PADDED_CALL: [u8; 2] = [0x67, 0xe8];

/// How far a 32-bit offset reaches, with a page to spare.
const REACH: u64 = (1 << 31) - PAGE as u64;
/// The usual value of `vm.mmap_min_addr`.
const LOWEST_ADDRESS: u64 = 0x1_0000;

/// Where things are in a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub module_bias: u64,
    pub object_address: u64,
    pub enter_hook: u64,
    pub return_hook: u64,
}

/// A plan for one process. Every address here is an address in that process.
pub struct Linked<'plan> {
    /// The shared object. It must be loaded with a bias of zero.
    pub image: Vec<u8>,
    plan: &'plan Plan,
    placement: Placement,
    layout: Layout,
}

/// Whole pages of the object. Their offset in the image is their distance from its address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub addresses: Range<u64>,
    pub writable: bool,
    pub executable: bool,
}

/// One instruction to be written over the module's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edit {
    pub address: u64,
    length: u8,
    original: [u8; 8],
    patched: [u8; 8],
}

impl Edit {
    pub fn original(&self) -> &[u8] {
        &self.original[..self.length.into()]
    }

    pub fn patched(&self) -> &[u8] {
        &self.patched[..self.length.into()]
    }
}

impl Plan {
    /// A multiple of the page size.
    pub fn object_size(&self) -> u64 {
        Layout::of(self).size as u64
    }

    /// The values of `object_address` from which the stubs reach the module. Both ends are at the
    /// start of a page.
    pub fn object_addresses(&self, module_bias: u64) -> RangeInclusive<u64> {
        let start = module_bias.wrapping_add(self.totals.module.start.into());
        let end = module_bias.wrapping_add(self.totals.module.end.into());
        let lowest = end.saturating_sub(REACH).max(LOWEST_ADDRESS);
        let highest = start.saturating_add(REACH).saturating_sub(self.object_size());
        lowest.next_multiple_of(PAGE as u64)..=highest - highest % PAGE as u64
    }

    pub fn link(&self, placement: Placement) -> Result<Linked<'_>, Error> {
        let Placement { module_bias, object_address, .. } = placement;
        if !self.object_addresses(module_bias).contains(&object_address) {
            return Err(Error::OutOfReach);
        }
        let layout = Layout::of(self);
        let mut linked = Linked { image: vec![0; layout.size], plan: self, placement, layout };
        linked.write_headers();
        linked.write_code();
        linked.write_descriptors();
        linked.write_unwind_info();
        Ok(linked)
    }
}

impl Linked<'_> {
    pub fn segments(&self) -> [Segment; 3] {
        let Layout { writable, read_only, size, .. } = self.layout;
        let segment = |start, end, writable, executable| Segment {
            addresses: self.in_object(start)..self.in_object(end),
            writable,
            executable,
        };
        [
            segment(0, writable, false, true),
            segment(writable, read_only, true, false),
            segment(read_only, size, false, false),
        ]
    }

    pub fn descriptor(&self, function: usize) -> u64 {
        self.in_object(self.layout.descriptor(function))
    }

    /// Edits never overlap.
    pub fn edits(&self, function: usize) -> impl Iterator<Item = Edit> {
        self.jumps(&self.plan.functions[function]).iter().map(|jump| self.edit(jump))
    }

    /// Where a thread that is about to run `address` must go on, once the edits of the function
    /// there are made. None if it can stay.
    pub fn moved(&self, address: u64) -> Option<u64> {
        let (function, address) = self.function_at(address)?;
        self.jumps(function).iter().find(|jump| {
            (jump.address + 1..jump.address + u32::from(jump.length)).contains(&address)
        })?;
        let mut rows = self.plan.rows_of(function);
        let (offset, _) = rows.find(|(_, row)| row.origin == address && row.stack_bytes == 0)?;
        Some(self.in_stubs(offset))
    }

    /// The function at an address, and the same address in the file.
    fn function_at(&self, address: u64) -> Option<(&Function, u32)> {
        let address = address.wrapping_sub(self.placement.module_bias);
        Some((&self.plan.functions[self.plan.function_at(address)?], address as u32))
    }

    fn jumps(&self, function: &Function) -> &[Jump] {
        function.jumps.of(&self.plan.jumps)
    }

    fn edit(&self, jump: &Jump) -> Edit {
        let address = self.in_module(jump.address);
        let length = usize::from(jump.length);
        let end = address.wrapping_add(length as u64);
        let mut patched = jump.original;
        match jump.kind {
            JumpKind::Near | JumpKind::Island => patched[0] = NEAR_JUMP,
            JumpKind::Short => patched[0] = SHORT_JUMP,
            JumpKind::Call => patched[..2].copy_from_slice(&PADDED_CALL),
            JumpKind::Retargeted => {}
        }
        if jump.kind == JumpKind::Short {
            patched[1] = distance(end, self.in_module(jump.destination)) as u8;
        } else {
            let offset = distance(end, self.in_stubs(jump.destination));
            patched[length - 4..length].copy_from_slice(&offset.to_le_bytes());
        }
        Edit { address, length: jump.length, original: jump.original, patched }
    }

    fn write_code(&mut self) {
        let to_module = distance(self.in_stubs(0), self.placement.module_bias);
        let code = &mut self.image[CODE..][..self.plan.code.len()];
        code.copy_from_slice(&self.plan.code);
        for &fixup in &self.plan.fixups {
            add_to_offset(code, fixup, to_module);
        }
        self.write(self.layout.hooks, &[self.placement.enter_hook, self.placement.return_hook]);
    }

    fn write_descriptors(&mut self) {
        let plan = self.plan;
        let mut next = self.layout.stores;
        for (index, function) in plan.functions.iter().enumerate() {
            let first = next;
            for jump in function.jumps.of(&plan.jumps).iter().filter(|jump| jump.is_restored) {
                let kept = jump.kind.kept_bytes(jump.length);
                let bytes = &jump.original[kept.into()..jump.length.into()];
                next =
                    self.write_store(next, self.in_module(jump.address + u32::from(kept)), bytes);
            }
            for &hook in function.skips.of(&plan.skips) {
                next = self.write_store(next, self.in_stubs(hook), &[SHORT_JUMP, HOOK_BYTES - 2]);
            }
            let offset = self.layout.descriptor(index);
            let descriptor = Descriptor {
                word: self.placement.module_bias.wrapping_add(function.entry),
                stores: (first - offset) as i32,
                store_count: ((next - first) / size_of::<Store>()) as u32,
            };
            self.write(offset, &descriptor);
        }
    }

    fn write_store(&mut self, offset: usize, target: u64, bytes: &[u8]) -> usize {
        let mut store = Store {
            target: distance(self.in_object(offset), target),
            length: bytes.len() as u8,
            bytes: [0; 8],
            padding: [0; 3],
        };
        store.bytes[..bytes.len()].copy_from_slice(bytes);
        self.write(offset, &store)
    }

    /// Returns the offset after the value.
    fn write<T: IntoBytes + Immutable + ?Sized>(&mut self, offset: usize, value: &T) -> usize {
        let end = offset + size_of_val(value);
        self.image[offset..end].copy_from_slice(value.as_bytes());
        end
    }

    fn in_module(&self, address: u32) -> u64 {
        self.placement.module_bias.wrapping_add(address.into())
    }

    fn in_object(&self, offset: usize) -> u64 {
        self.placement.object_address + offset as u64
    }

    fn in_stubs(&self, offset: u32) -> u64 {
        self.in_object(CODE + offset as usize)
    }
}

fn distance(from: u64, to: u64) -> i32 {
    to.wrapping_sub(from) as i32
}

/// Adds to the 32-bit offset at a position in some code.
pub(crate) fn add_to_offset(code: &mut [u8], position: u32, amount: i32) {
    if let Some(bytes) = code[position as usize..].first_chunk_mut() {
        *bytes = i32::from_le_bytes(*bytes).wrapping_add(amount).to_le_bytes();
    }
}
