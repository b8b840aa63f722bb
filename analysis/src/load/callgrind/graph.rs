//! One thread's call graph: who called whom from where, and what each line and call cost.

use crate::Cost;
use crate::profile::{EventId, FrameId, IndexMap, Name};

#[derive(Clone, Copy)]
pub struct Site {
    pub function: Name,
    pub frame: FrameId,
}

/// By event. It stops at the last that a cost line gave.
pub type Costs = Vec<Cost>;

pub fn cost(costs: &Costs, event: EventId) -> Cost {
    costs.get(event.index()).copied().unwrap_or_default()
}

#[derive(Default)]
pub struct Function {
    pub lines: IndexMap<FrameId, Costs>,
    /// By call site and callee: the number of calls, and their costs.
    pub calls: IndexMap<(FrameId, usize), (u64, Costs)>,
}

impl Function {
    pub fn self_cost(&self, event: EventId) -> Cost {
        self.lines.values().map(|costs| cost(costs, event)).sum()
    }

    fn cost_with(&self, event: EventId, counts: impl Fn(usize) -> bool) -> Cost {
        let calls = self.calls.iter().filter(|((_, callee), _)| counts(*callee));
        self.self_cost(event) + calls.map(|(_, (_, costs))| cost(costs, event)).sum()
    }

    pub fn first_frame(&self) -> Option<FrameId> {
        self.lines.keys().next().or(self.calls.keys().next().map(|(site, _)| site)).copied()
    }

    fn callees(&self) -> impl Iterator<Item = usize> {
        self.calls.keys().map(|&(_, callee)| callee)
    }
}

#[derive(Default)]
pub struct Graph {
    pub functions: IndexMap<Name, Function>,
}

impl Graph {
    pub fn self_costs(&mut self, site: Site) -> &mut Costs {
        self.functions.entry(site.function).or_default().lines.entry(site.frame).or_default()
    }

    pub fn call_costs(&mut self, site: Site, callee: Name, calls: u64) -> &mut Costs {
        self.functions.entry(site.function).or_default();
        self.functions.entry(callee).or_default();
        let callee = self.functions.get_index_of(&callee).unwrap_or_default();
        let (count, costs) =
            self.functions[&site.function].calls.entry((site.frame, callee)).or_default();
        *count = count.saturating_add(calls);
        costs
    }

    /// The number of events that any cost line gave.
    pub fn stated_events(&self) -> usize {
        let costs = self.functions.values().flat_map(|function| {
            function.lines.values().chain(function.calls.values().map(|(_, costs)| costs))
        });
        costs.map(Vec::len).max().unwrap_or(0)
    }

    /// Each function's cost with its callees. `cycles` is from [`Graph::cycles`].
    pub fn totals(&self, event: EventId, cycles: &[usize]) -> Vec<Cost> {
        let mut cycle_totals = vec![Cost::ZERO; cycles.len()];
        for (function, &cycle) in self.functions.values().zip(cycles) {
            cycle_totals[cycle] += function.cost_with(event, |callee| cycles[callee] != cycle);
        }
        // Calls within a cycle are counted at every level, but no member costs more than the cycle.
        let total = |(index, function): (usize, &Function)| {
            function.cost_with(event, |callee| callee != index).min(cycle_totals[cycles[index]])
        };
        self.functions.values().enumerate().map(total).collect()
    }

    /// Numbers the strongly connected components, by Kosaraju's method.
    pub fn cycles(&self) -> Vec<usize> {
        let mut callers = vec![Vec::new(); self.functions.len()];
        for (caller, function) in self.functions.values().enumerate() {
            function.callees().for_each(|callee| callers[callee].push(caller));
        }
        let mut cycles = vec![None; callers.len()];
        for leader in self.postorder().into_iter().rev() {
            let mut pending = vec![leader];
            while let Some(function) = pending.pop() {
                if cycles[function].is_none() {
                    cycles[function] = Some(leader);
                    pending.append(&mut callers[function]);
                }
            }
        }
        cycles.into_iter().flatten().collect()
    }

    fn postorder(&self) -> Vec<usize> {
        let (mut seen, mut order) = (vec![false; self.functions.len()], Vec::new());
        let mut pending: Vec<(usize, bool)> = (0..seen.len()).map(|start| (start, false)).collect();
        while let Some((function, is_finished)) = pending.pop() {
            if is_finished {
                order.push(function);
            } else if !std::mem::replace(&mut seen[function], true) {
                pending.push((function, true));
                pending.extend(self.functions[function].callees().map(|callee| (callee, false)));
            }
        }
        order
    }
}
