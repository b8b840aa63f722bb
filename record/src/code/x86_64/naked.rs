//! The hooks of `-finstrument-functions` in a naked function.

use std::iter;

use iced_x86::{Mnemonic, OpKind, Register};

use super::{FirstArguments, Instruction, hook_site};
use crate::code::Function;
use crate::code::layout::{Hook, Layout};

const NOP: u8 = 0x90;

/// No-ops to write over a part of a file.
pub struct Filler {
    pub file_offset: usize,
    pub bytes: Vec<u8>,
}

/// If the function is naked, its call to the entry hook along with the loads of the hook's arguments.
/// Any other function aligns the stack before its first call, and so starts with more than loads.
///
/// gcc also puts an exit hook after the function's assembly, where it never runs.
pub fn naked_entry_hook(layout: &Layout, data: &[u8], function: &Function) -> Option<Filler> {
    let body = layout.instructions(data, function.parts.first()?.clone());
    let mut body = body.skip_while(Instruction::is_padding).peekable();
    let mut opening: Vec<_> = iter::from_fn(|| body.next_if(is_load)).collect();
    let call = body.next().filter(|call| !call.is_jump())?;
    hook_site(layout, data, &call).filter(|(hook, _)| *hook == Hook::InFrame)?;
    opening.push(call);
    // In a stripped file a function's cold part looks like a function, and can start in this way too.
    if FirstArguments::find(layout, data, &opening).at(opening.len() - 1) != [function.start] {
        return None;
    }
    let start = opening[0].address();
    let (file_offset, _) = layout.locate(data, start)?;
    Some(Filler { file_offset, bytes: vec![NOP; (call.end() - start) as usize] })
}

/// Whether it only sets a register other than those of the stack and the frame.
fn is_load(Instruction(instruction): &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Lea)
        && instruction.op0_kind() == OpKind::Register
        && ![Register::RSP, Register::RBP].contains(&instruction.op0_register().full_register())
}
