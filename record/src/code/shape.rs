//! How a function's instructions lead to one another.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic};
use rustc_hash::FxHashMap;

/// The ways on from each instruction that can be seen without running it.
pub struct Flow<'a> {
    instructions: &'a [Instruction],
    positions: FxHashMap<u64, usize>,
}

impl<'a> Flow<'a> {
    pub fn new(instructions: &'a [Instruction]) -> Flow<'a> {
        let positions =
            instructions.iter().enumerate().map(|(index, one)| (one.ip(), index)).collect();
        Flow { instructions, positions }
    }

    pub fn successors(&self, index: usize) -> impl Iterator<Item = usize> {
        let instruction = &self.instructions[index];
        let (next, target) = (Some(instruction.next_ip()), Some(instruction.near_branch_target()));
        let addresses = match instruction.flow_control() {
            FlowControl::UnconditionalBranch => [target, None],
            FlowControl::ConditionalBranch => [target, next],
            FlowControl::IndirectBranch | FlowControl::Return | FlowControl::Exception => {
                [None, None]
            }
            _ => [next, None],
        };
        addresses.into_iter().flatten().filter_map(|address| self.positions.get(&address).copied())
    }
}

pub struct Shape {
    /// Hooks and padding aside.
    pub instructions: usize,
    pub has_loop: bool,
    /// Where it logs its return and then jumps to another function: from the hook call to the jump's end.
    pub tail_calls: Vec<Range<u64>>,
}

impl Shape {
    pub(super) fn of(
        instructions: &[Instruction],
        is_hook: impl Fn(&Instruction) -> bool,
    ) -> Shape {
        let counts = |one: &&Instruction| {
            !matches!(one.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64) && !is_hook(one)
        };
        let after_entry = instructions.iter().skip_while(|one| !is_hook(one)).skip(1);
        let tail_calls =
            after_entry.clone().zip(after_entry.skip(1)).filter_map(|(first, next)| {
                let is_elsewhere =
                    || instructions.iter().all(|one| one.ip() != next.near_branch_target());
                let is_tail_call = next.mnemonic() == Mnemonic::Jmp
                    && is_hook(first)
                    && !is_hook(next)
                    && is_elsewhere();
                is_tail_call.then(|| first.ip()..next.next_ip())
            });
        Shape {
            instructions: instructions.iter().filter(counts).count(),
            has_loop: has_loop(instructions),
            tail_calls: tail_calls.collect(),
        }
    }
}

/// Whether any instruction is left after taking away, again and again, those that nothing leads to.
/// A jump backwards is not enough: compilers put rare paths last, and jump back from them.
fn has_loop(instructions: &[Instruction]) -> bool {
    let flow = Flow::new(instructions);
    let mut ways_in = vec![0usize; instructions.len()];
    (0..instructions.len())
        .flat_map(|index| flow.successors(index))
        .for_each(|next| ways_in[next] += 1);
    let mut free: Vec<usize> =
        (0..instructions.len()).filter(|&index| ways_in[index] == 0).collect();
    while let Some(index) = free.pop() {
        for next in flow.successors(index) {
            ways_in[next] -= 1;
            free.extend((ways_in[next] == 0).then_some(next));
        }
    }
    ways_in.iter().any(|&count| count > 0)
}
