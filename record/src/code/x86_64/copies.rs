//! Where a function's arguments and its result are when it calls a hook.
//!
//! The hooks of `-finstrument-functions` are called like any function, so the compiler keeps those
//! values in other registers meanwhile.

use funtrace_format::record::register::Register as Wanted;
use iced_x86::{FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use super::Instruction;

/// The registers that a hook can log, in the order of `HookRegisters` in the runtime.
const LOGGED: [Register; 13] = {
    use Register::*;
    [RDI, RSI, RDX, RCX, R8, R9, RAX, RBX, RBP, R12, R13, R14, R15]
};

fn register_of(wanted: Wanted) -> Register {
    match wanted {
        Wanted::Argument(index) => LOGGED[usize::from(index)],
        Wanted::Result => Register::RAX,
    }
}

fn number_of(register: Register) -> Option<u8> {
    LOGGED.iter().position(|&it| it == register).map(|number| number as u8)
}

/// For a hook that runs before the prologue or after the epilogue.
pub fn outside_frame(wanted: Wanted) -> Option<u8> {
    number_of(register_of(wanted))
}

/// The register that has an argument after `prologue`, which leads up to the entry hook.
pub fn argument_after(wanted: Wanted, prologue: &[Instruction]) -> Option<u8> {
    holders_after(register_of(wanted), prologue)?.into_iter().find_map(number_of)
}

/// The register that has the result before `rest`, which follows an exit hook.
pub fn result_before(rest: &[Instruction]) -> Option<u8> {
    let epilogue = &rest[..rest.iter().position(|it| it.0.mnemonic() == Mnemonic::Ret)?];
    let reaches_rax = |&register: &Register| {
        holders_after(register, epilogue).is_some_and(|holders| holders.contains(&Register::RAX))
    };
    LOGGED.into_iter().filter(|&it| it != Register::RAX).find(reaches_rax).and_then(number_of)
}

/// The registers that have the value of `first` after some instructions, unless those branch.
fn holders_after(first: Register, instructions: &[Instruction]) -> Option<Vec<Register>> {
    let mut holders = vec![first];
    let mut effects = InstructionInfoFactory::new();
    for Instruction(instruction) in instructions {
        if instruction.flow_control() != FlowControl::Next {
            return None;
        }
        let is_copy = instruction.mnemonic() == Mnemonic::Mov
            && instruction.op_kinds().all(|kind| kind == OpKind::Register)
            && holders.contains(&instruction.op1_register().full_register());
        for used in effects.info(instruction).used_registers() {
            if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                holders.retain(|&holder| holder != used.register().full_register());
            }
        }
        holders.extend(is_copy.then(|| instruction.op0_register().full_register()));
    }
    Some(holders)
}
