//! A function's control flow: its size, its loops and its tail calls.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::cpu::Instruction;

/// A function's control flow graph, as far as the code shows it. Its nodes are instructions' indices.
pub struct Flow<'a> {
    instructions: &'a [Instruction],
    index_by_address: FxHashMap<u64, usize>,
}

impl<'a> Flow<'a> {
    pub fn new(instructions: &'a [Instruction]) -> Flow<'a> {
        let addresses = instructions.iter().map(Instruction::address);
        Flow { instructions, index_by_address: addresses.zip(0..).collect() }
    }

    /// The instructions of this function that may run after the one at `index`.
    pub fn successors(&self, index: usize) -> impl Iterator<Item = usize> {
        let addresses = self.instructions[index].successors();
        addresses.filter_map(|address| self.index_by_address.get(&address).copied())
    }

    /// Whether the graph has a cycle, which is when a topological sort leaves nodes over. A backward
    /// jump is not enough, because compilers put rare paths last and jump back from them.
    fn has_loop(&self) -> bool {
        let indices = 0..self.instructions.len();
        let mut predecessors = vec![0usize; indices.len()];
        for next in indices.clone().flat_map(|index| self.successors(index)) {
            predecessors[next] += 1;
        }
        let mut ready: Vec<usize> = indices.filter(|&index| predecessors[index] == 0).collect();
        while let Some(index) = ready.pop() {
            for next in self.successors(index) {
                predecessors[next] -= 1;
                if predecessors[next] == 0 {
                    ready.push(next);
                }
            }
        }
        predecessors.iter().any(|&count| count > 0)
    }

    /// Whether the instruction jumps out of the function, or to an address that the code does not show.
    fn jumps_out(&self, instruction: &Instruction) -> bool {
        let is_inside = |target| self.index_by_address.contains_key(&target);
        instruction.is_jump() && !instruction.target().is_some_and(is_inside)
    }
}

pub struct Shape {
    /// The number of instructions, without hook calls and padding.
    pub instructions: usize,
    pub has_loop: bool,
    /// Where the function logs its return and then jumps to another function. Each range runs from
    /// the hook call to the end of the jump.
    pub tail_calls: Vec<Range<u64>>,
}

impl Shape {
    pub(super) fn of(
        instructions: &[Instruction],
        is_hook: impl Fn(&Instruction) -> bool,
    ) -> Shape {
        let flow = Flow::new(instructions);
        let after_entry_hook = match instructions.iter().position(&is_hook) {
            Some(entry_hook) => &instructions[entry_hook + 1..],
            None => &[],
        };
        let tail_calls = after_entry_hook
            .array_windows()
            .filter(|[first, second]| flow.jumps_out(second) && is_hook(first) && !is_hook(second))
            .map(|[hook, jump]| hook.address()..jump.end());
        let is_counted =
            |instruction: &&Instruction| !instruction.is_padding() && !is_hook(instruction);
        Shape {
            instructions: instructions.iter().filter(is_counted).count(),
            has_loop: flow.has_loop(),
            tail_calls: tail_calls.collect(),
        }
    }
}
