//! A call to a hook, and how to switch it off.

use funtrace_arch::xray::Sled;
use iced_x86::{Code, FlowControl, Instruction};

use super::layout::{Hook, Layout};

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
const INDIRECT: u8 = 0xff;
const INDIRECT_CALL: u8 = 0x15;
const INDIRECT_JUMP: u8 = 0x25;
/// Pads a call that the linker made direct.
const ADDRESS_SIZE: u8 = 0x67;
const TEST_IMMEDIATE: u8 = 0xa9;
const TEST_MEMORY: u8 = 0x85;
const RETURN: u8 = 0xc3;
const NOP_5: [u8; 5] = [0x0f, 0x1f, 0x44, 0, 0];
const NOP_6: [u8; 6] = [0x66, 0x0f, 0x1f, 0x44, 0, 0];

/// Enough for the longest entry of a PLT.
const PLT_ENTRY_SIZE: u64 = 16;

#[derive(Clone, Debug)]
pub struct Site {
    pub address: u64,
    pub file_offset: usize,
    /// The instruction as the running program has it, or as much of it as the file tells.
    pub on: Vec<u8>,
    /// One that differs from it in a single byte and changes only the flags, so that a running
    /// thread sees the one or the other.
    pub off: Vec<u8>,
    /// What a file has at `file_offset` when it no longer makes the call.
    erased: Vec<u8>,
}

impl Site {
    fn new(address: u64, file_offset: usize, on: &[u8]) -> Option<Site> {
        let (position, replacement) = match on {
            [CALL, _, _, _, _] => (0, TEST_IMMEDIATE),
            [ADDRESS_SIZE, CALL, _, _, _, _] => (1, TEST_IMMEDIATE),
            [INDIRECT, INDIRECT_CALL, _, _, _, _] => (0, TEST_MEMORY),
            [JUMP, _, _, _, _] | [INDIRECT, INDIRECT_JUMP, _, _, _, _] => (0, RETURN),
            _ => return None,
        };
        let mut off = on.to_vec();
        off[position] = replacement;
        let erased = match (replacement, on.len()) {
            (RETURN, length) => vec![RETURN; length],
            (_, 5) => NOP_5.to_vec(),
            _ => NOP_6.to_vec(),
        };
        Some(Site { address, file_offset, on: on.to_vec(), off, erased })
    }

    /// The call that the runtime will write over a sled, whose bytes in the file are `code`.
    fn in_sled(sled: &Sled, file_offset: usize, code: &[u8]) -> Option<Site> {
        let address = sled.address + sled.patch(code, sled.address)?.call_offset as u64;
        let (on, off, erased) = (vec![CALL], vec![TEST_IMMEDIATE], sled.disarmed().to_vec());
        Some(Site { address, file_offset, on, off, erased })
    }

    /// Where in the instruction `on` and `off` differ.
    pub fn switch_position(&self) -> usize {
        self.on.iter().zip(&self.off).take_while(|(on, off)| on == off).count()
    }

    /// Takes the call out of a file that is not running, where any number of bytes may change.
    pub fn erase(&self, file: &mut [u8]) {
        file[self.file_offset..][..self.erased.len()].copy_from_slice(&self.erased);
    }
}

impl Layout {
    /// The hook that an instruction calls, if it is one that we can switch off.
    pub(super) fn site(&self, data: &[u8], instruction: &Instruction) -> Option<(Hook, Site)> {
        let hook = match instruction.code() {
            Code::Jmp_rel8_64 | Code::Retnq => {
                let sled = self.sleds.get(&instruction.ip())?;
                let (file_offset, code) = self.locate(data, sled.address)?;
                return Some((Hook::Sled, Site::in_sled(sled, file_offset, code)?));
            }
            Code::Call_rel32_64 | Code::Call_rm64 => self.hook_reached_by(data, instruction)?,
            // gcc ends functions with a jump to the exit hook.
            Code::Jmp_rel32_64 | Code::Jmp_rm64 => {
                self.hook_reached_by(data, instruction).filter(|&hook| hook == Hook::InFrame)?
            }
            _ => return None,
        };
        let (file_offset, bytes) = self.locate(data, instruction.ip())?;
        Some((hook, Site::new(instruction.ip(), file_offset, bytes.get(..instruction.len())?)?))
    }

    fn hook_reached_by(&self, data: &[u8], branch: &Instruction) -> Option<Hook> {
        if branch.is_ip_rel_memory_operand() {
            let word = branch.ip_rel_memory_address();
            let known = self.hook_words.get(&word).copied();
            return known.or_else(|| self.hook_at(data, self.word(data, word)?));
        }
        self.hook_at(data, Some(branch.near_branch_target()).filter(|&target| target != 0)?)
    }

    /// The hook itself, or a PLT entry or a stub of ours that leads straight to it.
    fn hook_at(&self, data: &[u8], address: u64) -> Option<Hook> {
        if let Some(&hook) = self.hooks.get(&address) {
            return Some(hook);
        }
        let mut entry = self.instructions(data, address..address.saturating_add(PLT_ENTRY_SIZE));
        // mold's entries first put their number in r11.
        let is_preamble =
            |one: &Instruction| matches!(one.code(), Code::Endbr64 | Code::Mov_r32_imm32);
        let jump = entry.find(|one| !is_preamble(one))?;
        let is_through_word =
            jump.flow_control() == FlowControl::IndirectBranch && jump.is_ip_rel_memory_operand();
        self.hook_words.get(&jump.ip_rel_memory_address()).copied().filter(|_| is_through_word)
    }
}
