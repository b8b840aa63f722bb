//! Recognizing calls to the hooks, and the instructions that take their place.

use funtrace_arch::xray::Sled;
use iced_x86::{Code, FlowControl};

use super::Instruction;
use crate::code::Site;
use crate::code::layout::{Hook, Layout};

/// With `-pg`, the call to the entry hook comes within this many bytes of a function's start.
pub const ENTRY_HOOK_REACH: u64 = 16;

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
const INDIRECT: u8 = 0xff;
const INDIRECT_CALL: u8 = 0x15;
const INDIRECT_JUMP: u8 = 0x25;
/// A prefix with which the linker pads a call that it made direct.
const ADDRESS_SIZE: u8 = 0x67;
const TEST_IMMEDIATE: u8 = 0xa9;
const TEST_MEMORY: u8 = 0x85;
const RETURN: u8 = 0xc3;
const NOP_5: [u8; 5] = [0x0f, 0x1f, 0x44, 0, 0];
const NOP_6: [u8; 6] = [0x66, 0x0f, 0x1f, 0x44, 0, 0];

/// Enough for the longest entry of a PLT.
const PLT_ENTRY_SIZE: u64 = 16;

/// The hook that an instruction calls and the site of that call, if we can switch it off.
pub fn hook_site(layout: &Layout, data: &[u8], instruction: &Instruction) -> Option<(Hook, Site)> {
    let address = instruction.address();
    let hook = match instruction.0.code() {
        Code::Jmp_rel8_64 | Code::Retnq => {
            let sled = layout.sleds.get(&address)?;
            let (file_offset, code) = layout.locate(data, address)?;
            return Some((Hook::Sled, sled_site(sled, file_offset, code)?));
        }
        Code::Call_rel32_64 | Code::Call_rm64 => hook_reached_by(layout, data, instruction)?,
        // gcc ends functions with a jump to the exit hook.
        Code::Jmp_rel32_64 | Code::Jmp_rm64 => {
            hook_reached_by(layout, data, instruction).filter(|&hook| hook == Hook::InFrame)?
        }
        _ => return None,
    };
    let (file_offset, code) = layout.locate(data, address)?;
    Some((hook, branch_site(address, file_offset, code.get(..instruction.0.len())?)?))
}

/// One byte turns a call into a `test` of the same length, which changes only the flags, and turns
/// a jump into a return. A running thread therefore sees either the old instruction or the new one.
fn branch_site(address: u64, file_offset: usize, on: &[u8]) -> Option<Site> {
    let (position, replacement, erased) = match on {
        [CALL, _, _, _, _] => (0, TEST_IMMEDIATE, NOP_5.to_vec()),
        [ADDRESS_SIZE, CALL, _, _, _, _] => (1, TEST_IMMEDIATE, NOP_6.to_vec()),
        [INDIRECT, INDIRECT_CALL, _, _, _, _] => (0, TEST_MEMORY, NOP_6.to_vec()),
        [JUMP, _, _, _, _] | [INDIRECT, INDIRECT_JUMP, _, _, _, _] => {
            (0, RETURN, vec![RETURN; on.len()])
        }
        _ => return None,
    };
    let mut off = on.to_vec();
    off[position] = replacement;
    Some(Site { address, file_offset, on: on.to_vec(), off, erased })
}

/// The call that the runtime will write over a sled, whose bytes in the file are `code`.
fn sled_site(sled: &Sled, file_offset: usize, code: &[u8]) -> Option<Site> {
    Some(Site {
        address: sled.address + sled.patch(code, sled.address)?.call_offset as u64,
        file_offset,
        on: vec![CALL],
        off: vec![TEST_IMMEDIATE],
        erased: sled.disarmed().to_vec(),
    })
}

fn hook_reached_by(layout: &Layout, data: &[u8], branch: &Instruction) -> Option<Hook> {
    if branch.0.is_ip_rel_memory_operand() {
        let pointer = branch.0.ip_rel_memory_address();
        let known = layout.hook_pointers.get(&pointer).copied();
        return known.or_else(|| hook_at(layout, data, layout.pointer_at(data, pointer)?));
    }
    hook_at(layout, data, branch.target()?)
}

/// The hook that is at `address`, or that a PLT entry or one of our stubs there jumps to.
fn hook_at(layout: &Layout, data: &[u8], address: u64) -> Option<Hook> {
    if let Some(&hook) = layout.hooks.get(&address) {
        return Some(hook);
    }
    let mut entry = layout.instructions(data, address..address.saturating_add(PLT_ENTRY_SIZE));
    // mold's entries first put their number in r11.
    let Instruction(jump) = entry
        .find(|instruction| !matches!(instruction.0.code(), Code::Endbr64 | Code::Mov_r32_imm32))?;
    if jump.flow_control() != FlowControl::IndirectBranch || !jump.is_ip_rel_memory_operand() {
        return None;
    }
    layout.hook_pointers.get(&jump.ip_rel_memory_address()).copied()
}
