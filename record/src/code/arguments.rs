//! Which function a call to an `-finstrument-functions` hook names.
//!
//! Its first argument is always a function's address, but the compiler may have loaded that long
//! before, and may share one call between two inlined functions. So addresses are followed through
//! registers and stack slots, along every path.

use iced_x86::{
    Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use super::layout::Layout;
use super::shape::Flow;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Location {
    Register(Register),
    Slot { base: Register, offset: u64 },
}

/// The function addresses that may be in each location.
type Facts = Vec<(Location, u64)>;

/// Beyond this many, further facts are dropped, so that a huge function takes bounded time.
const MAX_FACTS: usize = 64;

const KEPT_BY_CALLS: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];

pub struct Arguments {
    before: Vec<Option<Facts>>,
    /// Every fact that holds anywhere.
    anywhere: Facts,
}

impl Arguments {
    /// The functions that the call at `index` may name.
    pub fn at(&self, index: usize) -> Vec<u64> {
        let facts = self.before[index].iter().flatten();
        let in_rdi = facts.filter(|(location, _)| *location == Location::Register(Register::RDI));
        let mut functions: Vec<u64> = in_rdi.map(|&(_, function)| function).collect();
        if functions.is_empty() {
            functions.extend(self.anywhere.iter().map(|&(_, function)| function));
            functions.sort_unstable();
            functions.dedup();
        }
        functions
    }
}

pub fn first_arguments(layout: &Layout, data: &[u8], instructions: &[Instruction]) -> Arguments {
    let arguments = Arguments { before: vec![None; instructions.len()], anywhere: Vec::new() };
    let (flow, info) = (Flow::new(instructions), InstructionInfoFactory::new());
    let mut tracer = Tracer { layout, data, instructions, flow, info, arguments };
    tracer.follow(0, &Facts::new());
    // The cases of a switch, and landing pads, are reached in ways that the code does not show.
    let at_switches =
        instructions.iter().zip(&tracer.arguments.before).filter_map(|(one, facts)| {
            facts.as_ref().filter(|_| one.flow_control() == FlowControl::IndirectBranch)
        });
    let mut unseen: Facts = at_switches.flatten().copied().collect();
    let anywhere = &tracer.arguments.anywhere;
    unseen.extend(
        anywhere
            .iter()
            .filter(|(place, _)| anywhere.iter().filter(|fact| fact.0 == *place).count() == 1),
    );
    unseen.retain(|(location, _)| survives_calls(*location));
    for (index, instruction) in instructions.iter().enumerate() {
        if tracer.arguments.before[index].is_none() && instruction.mnemonic() != Mnemonic::Nop {
            tracer.follow(index, &unseen);
        }
    }
    tracer.arguments
}

fn survives_calls(location: Location) -> bool {
    !matches!(location, Location::Register(register) if !KEPT_BY_CALLS.contains(&register))
}

/// Adds the facts that are new, and says whether there were any.
fn merge(known: &mut Facts, more: &[(Location, u64)], limit: usize) -> bool {
    let before = known.len();
    for fact in more {
        if known.len() < limit && !known.contains(fact) {
            known.push(*fact);
        }
    }
    known.len() > before
}

struct Tracer<'a> {
    layout: &'a Layout,
    data: &'a [u8],
    instructions: &'a [Instruction],
    flow: Flow<'a>,
    info: InstructionInfoFactory,
    arguments: Arguments,
}

impl Tracer<'_> {
    fn follow(&mut self, first: usize, facts: &Facts) {
        let mut pending = vec![(first, facts.clone())];
        while let Some((index, arriving)) = pending.pop() {
            let is_first_visit = self.arguments.before[index].is_none();
            let known = self.arguments.before[index].get_or_insert_default();
            if merge(known, &arriving, MAX_FACTS) || is_first_visit {
                let mut facts = known.clone();
                self.apply(&self.instructions[index], &mut facts);
                pending.extend(self.flow.successors(index).map(|next| (next, facts.clone())));
            }
        }
    }

    fn apply(&mut self, instruction: &Instruction, facts: &mut Facts) {
        let moved = self.moved(instruction, facts);
        if matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall) {
            facts.retain(|(location, _)| survives_calls(*location));
        } else if !facts.is_empty() {
            let is_write = |access| {
                !matches!(
                    access,
                    OpAccess::Read | OpAccess::CondRead | OpAccess::None | OpAccess::NoMemAccess
                )
            };
            let info = self.info.info(instruction);
            for used in info.used_registers().iter().filter(|used| is_write(used.access())) {
                let register = used.register().full_register();
                facts.retain(|(location, _)| match *location {
                    Location::Register(holder) => holder != register,
                    // Pushed arguments move the stack pointer only until their call is over.
                    Location::Slot { base, .. } => base != register || base == Register::RSP,
                });
            }
            if is_write(info.op0_access()) {
                facts.retain(|(holder, _)| Some(*holder) != location(instruction, 0));
            }
        }
        facts.extend(&moved);
        merge(&mut self.arguments.anywhere, &moved, MAX_FACTS * MAX_FACTS);
    }

    /// The facts that an instruction makes.
    fn moved(&self, instruction: &Instruction, facts: &Facts) -> Facts {
        let word =
            instruction.is_ip_rel_memory_operand().then(|| instruction.ip_rel_memory_address());
        let mut values: Vec<u64> = match (instruction.code(), word) {
            (Code::Lea_r64_m, Some(address)) => vec![address],
            (Code::Mov_r64_rm64, Some(word)) => {
                self.layout.word(self.data, word).into_iter().collect()
            }
            (Code::Mov_r32_imm32 | Code::Mov_r64_imm64 | Code::Mov_rm64_imm32, _) => {
                vec![instruction.immediate(1)]
            }
            (Code::Mov_r64_rm64 | Code::Mov_rm64_r64, None) => {
                let source = location(instruction, 1);
                facts
                    .iter()
                    .filter(|(holder, _)| Some(*holder) == source)
                    .map(|&(_, value)| value)
                    .collect()
            }
            _ => return Facts::new(),
        };
        values.retain(|value| self.layout.functions.contains_key(value));
        let Some(target) = location(instruction, 0) else { return Facts::new() };
        values.into_iter().map(|value| (target, value)).collect()
    }
}

fn location(instruction: &Instruction, operand: u32) -> Option<Location> {
    let base = instruction.memory_base();
    match instruction.op_kind(operand) {
        OpKind::Register => {
            Some(Location::Register(instruction.op_register(operand).full_register()))
        }
        OpKind::Memory
            if matches!(base, Register::RSP | Register::RBP)
                && instruction.memory_index() == Register::None =>
        {
            Some(Location::Slot { base, offset: instruction.memory_displacement64() })
        }
        _ => None,
    }
}
