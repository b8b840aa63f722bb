//! What a return address tells of the frame that it returns to.

use funtrace_arch::xray;
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, RegisterRule, UnwindContext, UnwindSection,
};
use object::{
    Object, ObjectSection, ObjectSegment, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::elf::Elf;
use super::x86_64::{self as cpu, Target};
use super::{Binary, FileAddress};

/// The state of a function's frame while it makes one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallSite {
    /// `None` if the function is not traced.
    pub hooks: Option<HookPlace>,
    /// Where the frame ends: just above its own return address.
    pub frame_end: FrameEnd,
    /// How far from that end the caller's frame pointer is saved, if it is.
    pub saved_frame_pointer: Option<i64>,
    /// How far the frame pointer is above the stack pointer, if that is fixed.
    pub frame_size: Option<u64>,
    /// The start of the function, and the target of a direct call, counted from the return address.
    pub start: i64,
    pub target: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HookPlace {
    OutsideFrame,
    InFrame,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FrameEnd {
    AboveStackPointer(i64),
    AboveFramePointer(i64),
}

/// The ways in which a binary's code reaches an entry hook.
#[derive(Default)]
pub(super) struct EntryHooks {
    by_address: FxHashMap<u64, HookPlace>,
    by_pointer: FxHashMap<u64, HookPlace>,
    /// The functions that have XRay's sleds, sorted.
    with_sleds: Vec<u64>,
}

fn hook_place(symbol: &str) -> Option<HookPlace> {
    match symbol {
        "__fentry__" => Some(HookPlace::OutsideFrame),
        "__cyg_profile_func_enter" => Some(HookPlace::InFrame),
        _ => None,
    }
}

impl EntryHooks {
    fn find(binary: &Binary, elf: &Elf) -> EntryHooks {
        let defined = binary.symbols().filter_map(|it| Some((it.start.0, hook_place(it.name)?)));
        let mut hooks = EntryHooks { by_address: defined.collect(), ..EntryHooks::default() };
        for (pointer, relocation) in elf.dynamic_relocations().into_iter().flatten() {
            let place = match relocation.target() {
                RelocationTarget::Symbol(index) => elf
                    .dynamic_symbol_table()
                    .and_then(|table| hook_place(table.symbol_by_index(index).ok()?.name().ok()?)),
                _ => hooks.by_address.get(&(relocation.addend() as u64)).copied(),
            };
            hooks.by_pointer.extend(place.map(|place| (pointer, place)));
        }
        if let Some(map) = elf.section_by_name(xray::MAP_SECTION) {
            let sleds = xray::sleds(map.data().unwrap_or_default(), map.address());
            hooks.with_sleds.extend(sleds.map(|sled| sled.function));
            hooks.with_sleds.sort_unstable();
        }
        hooks
    }

    /// Every position in the code is tried. Other bytes are all but sure not to spell such a call.
    fn of_function(&self, elf: &Elf, start: u64, code: &[u8]) -> Option<HookPlace> {
        if self.with_sleds.binary_search(&start).is_ok() {
            return Some(HookPlace::OutsideFrame);
        }
        (1..=code.len()).find_map(|end| {
            let pointer = match cpu::call_ending_at(&code[..end], start.wrapping_add(end as u64))? {
                Target::Direct(to) if self.by_address.contains_key(&to) => {
                    return Some(self.by_address[&to]);
                }
                Target::Direct(to) => {
                    cpu::plt_pointer(code_at(elf, to, cpu::MAX_CALL_BYTES as u64)?, to)?
                }
                Target::Pointer(pointer) => pointer,
                Target::Computed => return None,
            };
            self.by_pointer.get(&pointer).copied()
        })
    }
}

impl Binary {
    /// `None` unless `return_address` follows a call, in a frame of a kind that we can unwind.
    pub fn call_site(&self, return_address: FileAddress) -> Option<CallSite> {
        let elf = self.file.parse()?;
        let after = return_address.0;
        // A call that never returns may be its function's last instruction.
        let inside = after.checked_sub(1)?;
        let lead = cpu::MAX_CALL_BYTES as u64;
        let target = cpu::call_ending_at(code_at(&elf, after.checked_sub(lead)?, lead)?, after)?;
        let UnwindRules { frame_end, saved_frame_pointer, pushed } = unwind_rules(&elf, inside)?;
        let function = self.function_at(FileAddress(inside))?;
        let start = function.start.0;
        let code = code_at(&elf, start, function.size)?;
        let entry_hooks = self.entry_hooks.get_or_init(|| EntryHooks::find(self, &elf));
        let distance = |address: u64| address.wrapping_sub(after) as i64;
        Some(CallSite {
            hooks: entry_hooks.of_function(&elf, start, code),
            frame_end,
            saved_frame_pointer,
            frame_size: cpu::frame_size(code, pushed),
            start: distance(start),
            target: if let Target::Direct(to) = target { Some(distance(to)) } else { None },
        })
    }
}

fn code_at<'a>(elf: &Elf<'a>, address: u64, size: u64) -> Option<&'a [u8]> {
    elf.segments().find_map(|segment| segment.data_range(address, size).ok()?)
}

struct UnwindRules {
    frame_end: FrameEnd,
    saved_frame_pointer: Option<i64>,
    /// The bytes of the registers that are saved under the frame pointer.
    pushed: u64,
}

fn unwind_rules(elf: &Elf, address: u64) -> Option<UnwindRules> {
    let section = elf.section_by_name(".eh_frame")?;
    let frames = EhFrame::new(section.data().ok()?, gimli::LittleEndian);
    let mut bases = BaseAddresses::default().set_eh_frame(section.address());
    let entry = match elf.section_by_name(".eh_frame_hdr") {
        Some(index) => {
            bases = bases.set_eh_frame_hdr(index.address());
            let index = EhFrameHdr::new(index.data().ok()?, gimli::LittleEndian);
            let index = index.parse(&bases, size_of::<u64>() as u8).ok()?;
            index.table()?.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset)
        }
        None => frames.fde_for_address(&bases, address, EhFrame::cie_from_offset),
    };
    // The stub of a patched function is described as a signal frame, and is not a caller.
    let entry = entry.ok().filter(|entry| !entry.is_signal_trampoline())?;
    let mut context = UnwindContext::new();
    let row = entry.unwind_info_for_address(&frames, &bases, &mut context, address).ok()?;
    let frame_end = match *row.cfa() {
        CfaRule::RegisterAndOffset { register: cpu::STACK_POINTER, offset } => {
            FrameEnd::AboveStackPointer(offset)
        }
        CfaRule::RegisterAndOffset { register: cpu::FRAME_POINTER, offset } => {
            FrameEnd::AboveFramePointer(offset)
        }
        _ => return None,
    };
    let saved_frame_pointer = match row.register(cpu::FRAME_POINTER) {
        Some(RegisterRule::Offset(offset)) => Some(offset),
        None | Some(RegisterRule::SameValue) => None,
        Some(_) => return None,
    };
    let distances = row.registers().filter_map(|(_, rule)| match *rule {
        RegisterRule::Offset(offset) => saved_frame_pointer?.checked_sub(offset)?.try_into().ok(),
        _ => None,
    });
    Some(UnwindRules { frame_end, saved_frame_pointer, pushed: distances.max().unwrap_or(0) })
}
