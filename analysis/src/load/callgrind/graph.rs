//! One thread's call graph: who called whom from where, and what each line and call cost.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::Cost;
use crate::profile::{EventId, FrameId, IndexMap, Name};

#[derive(Clone, Copy)]
pub struct Site {
    pub function: Name,
    pub frame: FrameId,
}

/// A cost for each event. Events past the end of the list cost nothing.
pub type Costs = Vec<Cost>;

pub fn cost(costs: &Costs, event: EventId) -> Cost {
    costs.get(event.index()).copied().unwrap_or_default()
}

#[derive(Default)]
pub struct Function {
    pub lines: IndexMap<FrameId, Costs>,
    /// The number of calls and their costs, for each call site and index of a callee.
    pub calls: IndexMap<(FrameId, usize), (u64, Costs)>,
}

impl Function {
    pub fn self_cost(&self, event: EventId) -> Cost {
        self.lines.values().map(|costs| cost(costs, event)).sum()
    }

    /// The self cost, plus the cost of the calls to the callees that `includes` accepts.
    fn cost_with_callees(&self, event: EventId, includes: impl Fn(usize) -> bool) -> Cost {
        let calls = self.calls.iter().filter(|((_, callee), _)| includes(*callee));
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
            cycle_totals[cycle] +=
                function.cost_with_callees(event, |callee| cycles[callee] != cycle);
        }
        // Calls within a cycle are counted at every level, but no member costs more than the cycle.
        let total = |(index, function): (usize, &Function)| {
            function
                .cost_with_callees(event, |callee| callee != index)
                .min(cycle_totals[cycles[index]])
        };
        self.functions.values().enumerate().map(total).collect()
    }

    /// A number for each function. Functions that can call each other, directly or not, share one.
    pub fn cycles(&self) -> Vec<usize> {
        let mut calls = DiGraph::<(), ()>::new();
        let nodes: Vec<NodeIndex> = self.functions.keys().map(|_| calls.add_node(())).collect();
        for (function, &caller) in self.functions.values().zip(&nodes) {
            for callee in function.callees() {
                calls.add_edge(caller, nodes[callee], ());
            }
        }
        let mut cycles = vec![0; nodes.len()];
        // petgraph's Tarjan search recurses, so a long chain of calls would overflow the stack.
        for (cycle, members) in kosaraju_scc(&calls).into_iter().enumerate() {
            for member in members {
                cycles[member.index()] = cycle;
            }
        }
        cycles
    }
}
