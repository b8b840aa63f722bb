//! One event's cost as a flow from callers to callees, with its cycles taken out.
//!
//! The cost of the calls to a function equals its self cost plus the cost of the calls that it
//! makes. Recursion counts the same cost again at every level. Subtracting the cheapest call of a
//! cycle from all its calls breaks the cycle, keeps that equation true, and does not change the
//! cost of any call from outside the cycle.

use std::cmp::Reverse;

use super::forest::{Edge, Forest};
use super::graph::{Graph, cost};
use super::short_cycles;
use crate::Cost;
use crate::profile::{EventId, FrameId, IndexSet};

/// Walking this many calls takes about as long as the forest does to cancel one cycle.
const STEPS_PER_CALL: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub site: FrameId,
    pub callee: usize,
    pub count: u64,
    pub cost: Cost,
    pub is_cancelled: bool,
}

pub struct Flow {
    /// The calls that each function makes, the costliest first.
    pub calls: Vec<Vec<Call>>,
    /// Every function, each after all its callers.
    pub order: Vec<usize>,
}

impl Flow {
    pub fn new(graph: &Graph, event: EventId) -> Flow {
        let calls = graph.functions.values().map(|function| {
            let call = |(&(site, callee), (count, costs)): (&_, &(u64, _))| Call {
                site,
                callee,
                count: *count,
                cost: cost(costs, event).max(Cost::ZERO),
                is_cancelled: false,
            };
            function.calls.iter().map(call).collect()
        });
        let mut calls: Vec<Vec<Call>> = calls.collect();
        let steps = STEPS_PER_CALL * calls.iter().map(Vec::len).sum::<usize>();
        short_cycles::cancel(&mut calls, steps);
        let mut flow = CycleSearch::run(calls);
        for calls in &mut flow.calls {
            calls.retain(|call| !call.is_cancelled);
            calls.sort_by_key(|call| Reverse(call.cost));
        }
        flow
    }

    pub fn without_calls(graph: &Graph) -> Flow {
        let order: Vec<usize> = (0..graph.functions.len()).collect();
        Flow { calls: order.iter().map(|_| Vec::new()).collect(), order }
    }
}

/// A depth-first search that cancels each cycle as it closes.
///
/// The calls that are being followed form a forest, in which a caller hangs under its callee. So the
/// search path leads from its start to a root, and a long cycle is cancelled without walking it.
struct CycleSearch {
    calls: Vec<Vec<Call>>,
    /// Has the present cost of each call that is being followed.
    followed: Forest,
    /// For each function, the call that the search follows next.
    next_call: Vec<usize>,
    /// For each function, those that have been linked to it.
    callers: Vec<Vec<usize>>,
    /// The functions that lead to no cycle, callees first.
    done: IndexSet<usize>,
}

impl CycleSearch {
    fn run(calls: Vec<Vec<Call>>) -> Flow {
        let functions = calls.len();
        let mut search = CycleSearch {
            calls,
            followed: Forest::new(functions),
            next_call: vec![0; functions],
            callers: vec![Vec::new(); functions],
            done: IndexSet::default(),
        };
        for start in 0..functions {
            while !search.done.contains(&start) {
                search.step(start);
            }
        }
        Flow { calls: search.calls, order: search.done.into_iter().rev().collect() }
    }

    fn step(&mut self, start: usize) {
        let last = self.followed.root(start);
        while let Some(&Call { callee, cost, is_cancelled, .. }) =
            self.calls[last].get(self.next_call[last])
        {
            if is_cancelled || self.done.contains(&callee) {
                self.next_call[last] += 1;
            } else if self.followed.root(callee) == last {
                return self.cancel_cycle(start, Edge { from: last, cost }, callee);
            } else {
                self.callers[callee].push(last);
                return self.followed.link(last, callee, cost);
            }
        }
        self.finish(last);
    }

    /// `closing` is the call to `callee` from the end of the search path.
    fn cancel_cycle(&mut self, start: usize, closing: Edge, callee: usize) {
        // Of equally cheap calls, the one that is farthest from the start is cancelled.
        let back_to_path = self.followed.cheapest_before_joining(callee, start);
        let edges = [back_to_path, Some(closing), self.followed.cheapest(callee)];
        let cheapest = edges.into_iter().flatten().min_by_key(|edge| edge.cost).unwrap_or(closing);
        self.followed.subtract(callee, cheapest.cost);
        self.followed.cut(cheapest.from);
        self.calls[closing.from][self.next_call[closing.from]].cost -= cheapest.cost;
        self.calls[cheapest.from][self.next_call[cheapest.from]].is_cancelled = true;
    }

    /// All that `function` calls is done, so the calls to it have their final costs.
    fn finish(&mut self, function: usize) {
        self.done.insert(function);
        for caller in std::mem::take(&mut self.callers[function]) {
            let call = self.calls[caller].get_mut(self.next_call[caller]);
            if let Some(call) = call.filter(|call| call.callee == function)
                && let Some(cost) = self.followed.cut(caller)
            {
                call.cost = cost;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_forest_cancels_what_walking_each_cycle_does(
            edges in prop::collection::vec((0..12usize, 0..12usize, 0..9u64), 0..90),
            steps in prop_oneof![Just(0), 0..200usize],
        ) {
            let mut calls = vec![Vec::new(); 12];
            for (caller, callee, cost) in edges {
                let site = FrameId::default();
                calls[caller].push(Call { site, callee, count: 1, cost: cost.into(), is_cancelled: false });
            }
            let mut begun = calls.clone();
            short_cycles::cancel(&mut begun, steps);
            let mut flow = CycleSearch::run(begun);
            short_cycles::cancel(&mut calls, usize::MAX);
            for calls in flow.calls.iter_mut().chain(&mut calls) {
                calls.retain(|call| !call.is_cancelled);
            }
            let position = |function| flow.order.iter().position(|&other| other == function).unwrap();
            for (caller, calls) in calls.iter().enumerate() {
                prop_assert!(calls.iter().all(|call| position(caller) < position(call.callee)));
            }
            prop_assert_eq!(flow.calls, calls);
        }
    }
}
