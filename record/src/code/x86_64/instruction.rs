//! Decoding instructions.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};

#[derive(Clone, Copy)]
pub struct Instruction(pub(super) iced_x86::Instruction);

/// Decodes `bytes`, which lie at `address`, up to the first thing that is not an instruction.
pub fn disassemble(bytes: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    let decoder = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE);
    decoder.into_iter().take_while(|instruction| !instruction.is_invalid()).map(Instruction)
}

/// The addresses that any four of these bytes would give as an operand, relative or absolute,
/// other than the targets of calls and jumps.
pub fn possible_addresses(bytes: &[u8], address: u64) -> impl Iterator<Item = u64> {
    const CALL_OR_JUMP: [u8; 2] = [0xe8, 0xe9];
    let windows = bytes.array_windows::<5>().zip(5..);
    let operands = windows.filter(|([before, ..], _)| !CALL_OR_JUMP.contains(before));
    operands.flat_map(move |(&[_, field @ ..], end)| {
        let value = i32::from_le_bytes(field);
        [address.wrapping_add(end).wrapping_add_signed(value.into()), value as u32 as u64]
    })
}

impl Instruction {
    pub fn address(&self) -> u64 {
        self.0.ip()
    }

    /// The address after its last byte.
    pub fn end(&self) -> u64 {
        self.0.next_ip()
    }

    /// Whether it does no work: it is a no-op, or only marks a place that may be jumped to.
    pub fn is_padding(&self) -> bool {
        matches!(self.0.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64)
    }

    /// Whether it is an unconditional jump, direct or not.
    pub fn is_jump(&self) -> bool {
        self.0.mnemonic() == Mnemonic::Jmp
    }

    /// Where a direct jump or call leads.
    pub fn target(&self) -> Option<u64> {
        match self.0.near_branch_target() {
            0 => None,
            target => Some(target),
        }
    }

    /// The addresses that may run next, as far as the code shows. A call is taken to return.
    pub fn successors(&self) -> impl Iterator<Item = u64> + use<> {
        let addresses = match self.0.flow_control() {
            FlowControl::UnconditionalBranch => [self.target(), None],
            FlowControl::ConditionalBranch => [self.target(), Some(self.end())],
            FlowControl::IndirectBranch | FlowControl::Return | FlowControl::Exception => {
                [None, None]
            }
            _ => [Some(self.end()), None],
        };
        addresses.into_iter().flatten()
    }
}
