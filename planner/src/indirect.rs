//! Where an indirect jump gets its destination from. That tells a `switch` from a tail call.

use iced_x86::{Mnemonic, OpKind, Register};

use crate::body::Body;
use crate::instruction::{Flow, Instruction};
use crate::module::Module;
use crate::plan::Span;

/// How many instructions before a jump are searched for the one that sets its register.
const LOOK_BACK: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Indirect {
    /// It adds two registers, as for a table of distances.
    ByDistance,
    /// It reads a table whose first entry is in the function.
    ByLabelTable,
    /// It reads a pointer, or a table of them, from a known place.
    ByOtherTable,
    /// It is none of those, and comes just after the stack frame has been removed.
    AfterEpilogue,
    Unknown,
}

/// `code` is that of the function.
pub fn classify(module: &Module, body: &Body, jump: usize, code: &[Span]) -> Indirect {
    let by_source = source_of(body, jump).and_then(|source| by_source(module, source, code));
    let follows_epilogue = body.steps[jump].instruction.frame.is_closed()
        && leading_to(body, jump).any(|earlier| !earlier.frame.is_closed());
    by_source.unwrap_or(if follows_epilogue { Indirect::AfterEpilogue } else { Indirect::Unknown })
}

fn by_source(module: &Module, source: &Instruction, code: &[Span]) -> Option<Indirect> {
    let decoded = &source.decoded;
    let has_index = decoded.memory_index() != Register::None;
    match decoded.mnemonic() {
        Mnemonic::Add if decoded.op1_kind() == OpKind::Register => Some(Indirect::ByDistance),
        Mnemonic::Lea if has_index => Some(Indirect::ByDistance),
        Mnemonic::Mov | Mnemonic::Jmp if source.accesses_memory() => match decoded.memory_base() {
            Register::RIP => Some(Indirect::ByOtherTable),
            Register::None if has_index => {
                Some(by_table(module, decoded.memory_displacement32(), code))
            }
            _ => None,
        },
        _ => None,
    }
}

/// The jump itself if it reads memory, or else the instruction that last set its register.
fn source_of(body: &Body, jump: usize) -> Option<&Instruction> {
    let instruction = &body.steps[jump].instruction;
    if instruction.accesses_memory() {
        return Some(instruction);
    }
    let register = instruction.decoded.op0_register();
    leading_to(body, jump).find(|earlier| {
        let only_reads = matches!(earlier.decoded.mnemonic(), Mnemonic::Cmp | Mnemonic::Test);
        earlier.first_operand_is(register) && !only_reads
    })
}

/// The instructions that run straight into a jump since the last call, the nearest first.
fn leading_to(body: &Body, jump: usize) -> impl Iterator<Item = &Instruction> {
    let steps = (0..jump).rev().take(LOOK_BACK).take_while(|step| body.is_fallen_into(step + 1));
    steps
        .map(|step| &body.steps[step].instruction)
        .take_while(|earlier| !matches!(earlier.flow(), Flow::Call(_)))
}

fn by_table(module: &Module, table: u32, code: &[Span]) -> Indirect {
    let is_label = |address: u64| {
        code.iter().any(|part| (u64::from(part.start) + 1..=part.end.into()).contains(&address))
    };
    // The first cases may be those that the compiler has put in a cold part.
    let mut entries = module.words_from(table).take_while(|&it| module.in_code(it).is_some());
    match entries.by_ref().take(LOOK_BACK).any(is_label) {
        true => Indirect::ByLabelTable,
        false => Indirect::ByOtherTable,
    }
}
