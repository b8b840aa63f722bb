//! Which function a call to an `-finstrument-functions` hook names.
//!
//! Its first argument is always a function's address, but the compiler may have loaded that long
//! before, and may share one call between two inlined functions. So addresses are followed through
//! registers and stack slots, along every path.

use iced_x86::{Code, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use super::Instruction;
use crate::code::layout::Layout;
use crate::code::shape::Flow;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Location {
    Register(Register),
    Slot { base: Register, offset: u64 },
}

/// A location may hold the address of a function.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Fact {
    location: Location,
    function: u64,
}

/// The most facts that are kept for one instruction, so that a huge function takes bounded time.
const MAX_FACTS: usize = 64;

const CALLEE_SAVED: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];

/// The functions whose addresses may be the first argument of each call in one function.
pub struct FirstArguments {
    /// The facts that hold before each instruction, or `None` if no path to it has been followed.
    before: Vec<Option<Vec<Fact>>>,
    /// Every fact that holds anywhere in the function.
    anywhere: Vec<Fact>,
}

impl FirstArguments {
    pub fn find(layout: &Layout, data: &[u8], instructions: &[Instruction]) -> FirstArguments {
        let mut analysis = Analysis {
            layout,
            data,
            instructions,
            flow: Flow::new(instructions),
            info: InstructionInfoFactory::new(),
            found: FirstArguments { before: vec![None; instructions.len()], anywhere: Vec::new() },
        };
        analysis.follow(0, &[]);
        // The cases of a switch, and landing pads, are reached in ways that the code does not show.
        let assumed = analysis.facts_for_unreached_code();
        for (index, Instruction(instruction)) in instructions.iter().enumerate() {
            if analysis.found.before[index].is_none() && instruction.mnemonic() != Mnemonic::Nop {
                analysis.follow(index, &assumed);
            }
        }
        analysis.found
    }

    /// The functions that the call at `index` may name. If we lost track of its argument, that is
    /// every function whose address is loaded anywhere.
    pub fn at(&self, index: usize) -> Vec<u64> {
        let facts = self.before[index].iter().flatten();
        let in_rdi = facts.filter(|fact| fact.location == Location::Register(Register::RDI));
        let mut functions: Vec<u64> = in_rdi.map(|fact| fact.function).collect();
        if functions.is_empty() {
            functions.extend(self.anywhere.iter().map(|fact| fact.function));
            functions.sort_unstable();
            functions.dedup();
        }
        functions
    }
}

fn survives_calls(fact: &Fact) -> bool {
    match fact.location {
        Location::Register(register) => CALLEE_SAVED.contains(&register),
        Location::Slot { .. } => true,
    }
}

/// Adds the facts that are new, and says whether there were any.
fn merge(known: &mut Vec<Fact>, more: &[Fact], limit: usize) -> bool {
    let before = known.len();
    for fact in more {
        if known.len() < limit && !known.contains(fact) {
            known.push(*fact);
        }
    }
    known.len() > before
}

/// A forward data-flow analysis of one function.
struct Analysis<'a> {
    layout: &'a Layout,
    data: &'a [u8],
    instructions: &'a [Instruction],
    flow: Flow<'a>,
    info: InstructionInfoFactory,
    found: FirstArguments,
}

impl Analysis<'_> {
    /// Carries `facts` from the instruction `first` along every path, until nothing new is learned.
    fn follow(&mut self, first: usize, facts: &[Fact]) {
        let mut pending = vec![(first, facts.to_vec())];
        while let Some((index, arriving)) = pending.pop() {
            let is_first_visit = self.found.before[index].is_none();
            let known = self.found.before[index].get_or_insert_default();
            if merge(known, &arriving, MAX_FACTS) || is_first_visit {
                let mut facts = known.clone();
                self.apply(&self.instructions[index].0, &mut facts);
                pending.extend(self.flow.successors(index).map(|next| (next, facts.clone())));
            }
        }
    }

    /// The facts that hold at indirect jumps, and those of locations that only ever hold one
    /// function. Either must survive a call, since a landing pad is reached through one.
    fn facts_for_unreached_code(&self) -> Vec<Fact> {
        let FirstArguments { before, anywhere } = &self.found;
        let mut facts = Vec::new();
        for (Instruction(instruction), known) in self.instructions.iter().zip(before) {
            if instruction.flow_control() == FlowControl::IndirectBranch {
                facts.extend(known.iter().flatten());
            }
        }
        for fact in anywhere {
            if anywhere.iter().filter(|other| other.location == fact.location).count() == 1 {
                facts.push(*fact);
            }
        }
        facts.retain(survives_calls);
        facts
    }

    /// Turns the facts that hold before an instruction into those that hold after it.
    fn apply(&mut self, instruction: &iced_x86::Instruction, facts: &mut Vec<Fact>) {
        let new = self.new_facts(instruction, facts);
        if matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall) {
            facts.retain(survives_calls);
        } else if !facts.is_empty() {
            self.remove_overwritten(instruction, facts);
        }
        facts.extend(&new);
        merge(&mut self.found.anywhere, &new, MAX_FACTS * MAX_FACTS);
    }

    fn remove_overwritten(&mut self, instruction: &iced_x86::Instruction, facts: &mut Vec<Fact>) {
        let is_write = |access| {
            !matches!(
                access,
                OpAccess::Read | OpAccess::CondRead | OpAccess::None | OpAccess::NoMemAccess
            )
        };
        let info = self.info.info(instruction);
        for used in info.used_registers().iter().filter(|used| is_write(used.access())) {
            let written = used.register().full_register();
            facts.retain(|fact| match fact.location {
                Location::Register(register) => register != written,
                // Pushed arguments move the stack pointer only until their call is over.
                Location::Slot { base, .. } => base != written || base == Register::RSP,
            });
        }
        if is_write(info.op0_access()) {
            facts.retain(|fact| Some(fact.location) != location(instruction, 0));
        }
    }

    /// The facts that an instruction makes true, by loading or copying a function's address.
    fn new_facts(&self, instruction: &iced_x86::Instruction, facts: &[Fact]) -> Vec<Fact> {
        let operand_address =
            instruction.is_ip_rel_memory_operand().then(|| instruction.ip_rel_memory_address());
        let mut values: Vec<u64> = match (instruction.code(), operand_address) {
            (Code::Lea_r64_m, Some(address)) => vec![address],
            (Code::Mov_r64_rm64, Some(address)) => {
                self.layout.pointer_at(self.data, address).into_iter().collect()
            }
            (Code::Mov_r32_imm32 | Code::Mov_r64_imm64 | Code::Mov_rm64_imm32, _) => {
                vec![instruction.immediate(1)]
            }
            (Code::Mov_r64_rm64 | Code::Mov_rm64_r64, None) => {
                let source = location(instruction, 1);
                let copied = facts.iter().filter(|fact| Some(fact.location) == source);
                copied.map(|fact| fact.function).collect()
            }
            _ => return Vec::new(),
        };
        values.retain(|value| self.layout.functions.contains_key(value));
        let Some(location) = location(instruction, 0) else { return Vec::new() };
        values.into_iter().map(|function| Fact { location, function }).collect()
    }
}

/// The register or the stack slot that an operand names.
fn location(instruction: &iced_x86::Instruction, operand: u32) -> Option<Location> {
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
