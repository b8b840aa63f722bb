//! One instruction, and what planning asks about it.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};

use crate::module::Module;
use crate::parts::Frame;
use crate::plan::Span;

#[derive(Clone, Copy)]
pub struct Instruction {
    pub decoded: iced_x86::Instruction,
    pub frame: Frame,
    /// If it has an operand relative to `rip`, where in its bytes the distance is.
    pub distance_offset: Option<u8>,
}

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// With its destination, if that is fixed.
    Call(Option<u32>),
    Jump(u32),
    /// There, or to the next instruction.
    Branch(u32),
    IndirectJump,
    Return,
    /// It raises a signal, and does not go on.
    Trap,
}

/// `frames` are as [`crate::parts::Parts::frames`] gives them, and may be empty.
pub fn decode(
    module: &Module,
    code: Span,
    frames: &[(u32, Frame)],
) -> impl Iterator<Item = Instruction> {
    let bytes = module.bytes_from(code.start).get(..code.len() as usize).unwrap_or_default();
    let mut decoder = Decoder::with_ip(64, bytes, code.start.into(), DecoderOptions::NONE);
    let mut frames = frames.iter().peekable();
    let mut frame = Frame::default();
    std::iter::from_fn(move || {
        let decoded = decoder.can_decode().then(|| decoder.decode())?;
        while let Some((_, next)) = frames.next_if(|(from, _)| *from <= decoded.ip32()) {
            frame = *next;
        }
        let distance_offset = decoded
            .is_ip_rel_memory_operand()
            .then(|| decoder.get_constant_offsets(&decoded).displacement_offset() as u8);
        Some(Instruction { decoded, frame, distance_offset })
    })
}

impl Instruction {
    pub fn address(&self) -> u32 {
        self.decoded.ip32()
    }

    pub fn end(&self) -> u32 {
        self.decoded.next_ip32()
    }

    pub fn bytes(&self) -> Span {
        Span { start: self.address(), end: self.end() }
    }

    pub fn length(&self) -> u8 {
        self.decoded.len() as u8
    }

    pub fn flow(&self) -> Flow {
        let destination = || self.decoded.near_branch64() as u32;
        let is_direct = self.decoded.op0_kind() == OpKind::NearBranch64;
        match self.decoded.flow_control() {
            FlowControl::Call | FlowControl::IndirectCall => {
                Flow::Call(is_direct.then(destination))
            }
            FlowControl::UnconditionalBranch if is_direct => Flow::Jump(destination()),
            FlowControl::ConditionalBranch | FlowControl::XbeginXabortXend if is_direct => {
                Flow::Branch(destination())
            }
            FlowControl::IndirectBranch => Flow::IndirectJump,
            FlowControl::Return => Flow::Return,
            FlowControl::Exception => Flow::Trap,
            _ if self.decoded.mnemonic() == Mnemonic::Hlt => Flow::Trap,
            _ => Flow::Next,
        }
    }

    /// Of a direct jump or branch.
    pub fn destination(&self) -> Option<u32> {
        match self.flow() {
            Flow::Jump(destination) | Flow::Branch(destination) => Some(destination),
            _ => None,
        }
    }

    pub fn falls_through(&self) -> bool {
        matches!(self.flow(), Flow::Next | Flow::Call(_) | Flow::Branch(_))
    }

    /// Whether it is of a kind that fills the space between other instructions.
    pub fn is_filler(&self) -> bool {
        matches!(self.decoded.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
    }

    /// Whether it is a jump or a branch with a 32-bit distance, which can reach a stub by itself.
    pub fn can_be_retargeted(&self) -> bool {
        let is_near = self.decoded.code() == Code::Jmp_rel32_64 || self.decoded.is_jcc_near();
        is_near && self.length() <= 8
    }

    /// Whether a plain copy of it can run in a stub. A call would leave the stub's address on the stack,
    /// and the kernel goes back to a system call to restart it.
    pub fn can_be_moved(&self) -> bool {
        match self.flow() {
            Flow::Next => {
                self.decoded.flow_control() == FlowControl::Next
                    && self.decoded.mnemonic() != Mnemonic::Endbr64
            }
            Flow::Branch(_) => self.decoded.is_jcc_short_or_near(),
            Flow::Jump(_) | Flow::IndirectJump | Flow::Return => true,
            Flow::Call(_) | Flow::Trap => false,
        }
    }

    /// Whether it is a call that a push and a jump can stand in for.
    pub fn can_be_imitated(&self) -> bool {
        match self.decoded.code() {
            Code::Call_rel32_64 => true,
            Code::Call_rm64 => {
                self.decoded.memory_base() != Register::RSP && !self.first_operand_is(Register::RSP)
            }
            _ => false,
        }
    }

    /// Whether it can raise a signal, other than by running out of stack.
    pub fn can_fault(&self) -> bool {
        let decoded = &self.decoded;
        let is_known_memory = matches!(decoded.memory_base(), Register::RSP | Register::RIP)
            && decoded.memory_index() == Register::None;
        decoded.is_string_instruction()
            || matches!(decoded.mnemonic(), Mnemonic::Div | Mnemonic::Idiv)
            || (self.accesses_memory() && !is_known_memory)
    }

    fn has_memory_operand(&self) -> bool {
        self.decoded.op_kinds().any(|kind| kind == OpKind::Memory)
    }

    pub fn accesses_memory(&self) -> bool {
        let only_names_it = matches!(self.decoded.mnemonic(), Mnemonic::Lea | Mnemonic::Nop);
        self.has_memory_operand() && !only_names_it
    }

    /// Whether its first operand is this register, or a part of it.
    pub fn first_operand_is(&self, register: Register) -> bool {
        self.decoded.op_count() > 0
            && self.decoded.op0_kind() == OpKind::Register
            && self.decoded.op0_register().full_register() == register
    }

    /// Whether it gives `rsp` a value that the unwinder has not been told about.
    pub fn switches_stacks(&self, next: &Instruction) -> bool {
        let replaces_rsp = match self.decoded.mnemonic() {
            Mnemonic::Mov | Mnemonic::Pop => self.first_operand_is(Register::RSP),
            Mnemonic::Xchg => {
                [self.decoded.op0_register(), self.decoded.op1_register()].contains(&Register::RSP)
            }
            _ => false,
        };
        replaces_rsp && self.frame.depth().is_some() && self.frame.cfa == next.frame.cfa
    }

    /// The number in it that may be an address in the module.
    pub fn address_operand(&self, has_fixed_address: bool) -> Option<u64> {
        let decoded = &self.decoded;
        if self.distance_offset.is_some() && !has_fixed_address {
            return Some(decoded.ip_rel_memory_address());
        }
        if !has_fixed_address {
            return None;
        }
        let keeps_value = matches!(decoded.mnemonic(), Mnemonic::Mov | Mnemonic::Push);
        let immediate = decoded.op_count().checked_sub(1).filter(|_| keeps_value);
        let immediate = immediate.and_then(|last| decoded.try_immediate(last).ok());
        immediate.or(self.has_memory_operand().then(|| decoded.memory_displacement64()))
    }
}
