//! Recognises a loop that does nothing but wait for memory to change.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};

use super::Registers;
use crate::probe::address_space::Memory;

/// No loop that only waits is longer than this.
const MAX_LOOP_BYTES: usize = 64;
const PAUSE: [u8; 2] = [0xf3, 0x90];

#[derive(Debug, PartialEq, Eq)]
pub struct Spin {
    /// What the loop reads.
    pub address: Option<u64>,
}

pub fn find_spin(memory: &Memory, registers: &Registers) -> Option<Spin> {
    spin_in(&memory.read(registers.address().checked_sub(MAX_LOOP_BYTES as u64)?)?, registers)
}

pub(super) fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    let instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    instructions.take_while(|instruction| !instruction.is_invalid())
}

/// The thread is in the middle of `code`.
fn spin_in(code: &[u8; 2 * MAX_LOOP_BYTES], registers: &Registers) -> Option<Spin> {
    let body = one_turn(code, registers.address()).unwrap_or_default();
    // A `pause` is slow, so an interrupt mostly finds a thread just after it.
    let has_pause = code[..MAX_LOOP_BYTES].ends_with(&PAUSE)
        || body.iter().any(|instruction| instruction.mnemonic() == Mnemonic::Pause);
    let read = body.iter().find(|instruction| reads_memory(instruction));
    let polls = read.is_some_and(|read| only_polls(&body, read));
    let address = read.filter(|_| polls).and_then(|read| {
        let operand = (0..read.op_count()).find(|&at| read.op_kind(at) == OpKind::Memory)?;
        let value = |register: Register, _, _| {
            if register == Register::DS { Some(0) } else { registers.get(register) }
        };
        read.virtual_address(operand, 0, value)
    });
    (has_pause || polls).then_some(Spin { address })
}

/// The instructions from `start` until control is back there, if it takes every backward branch
/// that can lead there.
fn one_turn(code: &[u8], start: u64) -> Option<Vec<Instruction>> {
    const MAX_INSTRUCTIONS: usize = 16;
    let first_address = start - MAX_LOOP_BYTES as u64;
    let mut body = Vec::new();
    let mut address = start;
    while body.len() < MAX_INSTRUCTIONS {
        let instruction =
            decode(code.get(address.checked_sub(first_address)? as usize..)?, address).next()?;
        let target = instruction.near_branch_target();
        address = match instruction.flow_control() {
            FlowControl::Next => instruction.next_ip(),
            FlowControl::UnconditionalBranch => target,
            FlowControl::ConditionalBranch if target <= address.min(start) => target,
            FlowControl::ConditionalBranch => instruction.next_ip(),
            _ => return None,
        };
        body.push(instruction);
        if address == start {
            return Some(body);
        }
    }
    None
}

fn reads_memory(instruction: &Instruction) -> bool {
    !matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Lea)
        && instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

/// Whether the loop computes nothing, and `read` has the same address in each turn.
fn only_polls(body: &[Instruction], read: &Instruction) -> bool {
    use Mnemonic::*;
    let mut factory = InstructionInfoFactory::new();
    body.iter().all(|instruction| {
        let computes_nothing = match instruction.mnemonic() {
            Mov | Movzx | Movsx | Movsxd | And => instruction.op0_kind() == OpKind::Register,
            Xor => instruction.op0_register() == instruction.op1_register(),
            Cmp | Test | Bt | Bts | Xchg | Cmpxchg | Pause | Nop => true,
            _ => instruction.flow_control() != FlowControl::Next,
        };
        let moves_on = factory.info(instruction).used_registers().iter().any(|used| {
            let address_registers = [read.memory_base(), read.memory_index()];
            !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                && address_registers.contains(&used.register().full_register())
        });
        computes_nothing && !moves_on
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A thread is at the start of `instructions`, with `rdi` at 0x5000.
    fn spin(instructions: &[u8]) -> Option<Spin> {
        let mut code = [0xcc; 2 * MAX_LOOP_BYTES];
        code[MAX_LOOP_BYTES..][..instructions.len()].copy_from_slice(instructions);
        let mut registers = Registers::partial(0x1000, 0);
        registers.0[5] = 0x5000;
        spin_in(&code, &registers)
    }

    #[test]
    fn a_loop_that_polls_is_a_spin() {
        // mov eax, [rdi+4]; test eax, eax; jne back
        assert_eq!(spin(b"\x8b\x47\x04\x85\xc0\x75\xf9"), Some(Spin { address: Some(0x5004) }));
        // pause; dec ecx; jne back
        assert_eq!(spin(b"\xf3\x90\xff\xc9\x75\xfa"), Some(Spin { address: None }));
    }

    #[test]
    fn a_loop_that_works_is_not() {
        // mov rdi, [rdi]; test rdi, rdi; jne back
        assert_eq!(spin(b"\x48\x8b\x3f\x48\x85\xff\x75\xf8"), None);
        // add eax, [rdi]; jne back
        assert_eq!(spin(b"\x03\x07\x75\xfc"), None);
    }
}
