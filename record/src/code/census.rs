//! How a file is instrumented.

use rayon::prelude::*;

use super::cpu::{self, Instruction};
use super::layout::Hook;
use super::{Code, Function};

/// How many functions have the hooks of each mode.
#[derive(Default)]
pub struct Census {
    pub pg: usize,
    pub finstrument: usize,
    pub xray: usize,
    /// Some function has a second `pg` hook, which plain `-pg -mfentry` never gives.
    pub has_returns: bool,
}

impl Census {
    pub fn is_empty(&self) -> bool {
        self.pg + self.finstrument + self.xray == 0
    }
}

impl Code {
    pub fn census(&self, data: &[u8]) -> Census {
        let hooks_in = |function: &Function| -> Vec<Hook> {
            let instructions = self.layout.disassemble(data, function);
            let hook_called_by = |instruction: &Instruction| {
                let (hook, _) = cpu::hook_site(&self.layout, data, instruction)?;
                // The runtime and the stubs jump to hooks too, without being instrumented.
                (hook == Hook::Sled || !instruction.is_jump()).then_some(hook)
            };
            instructions.iter().filter_map(hook_called_by).collect()
        };
        funtrace_decoder::parallel::prepare();
        let all: Vec<_> =
            self.layout.functions.par_iter().map(|(_, function)| hooks_in(function)).collect();
        let having = |hook| all.iter().filter(move |hooks| hooks.contains(&hook));
        Census {
            pg: having(Hook::OutsideFrame).count(),
            finstrument: having(Hook::InFrame).count(),
            xray: having(Hook::Sled).count(),
            has_returns: having(Hook::OutsideFrame).any(|hooks| hooks.len() > 1),
        }
    }
}
