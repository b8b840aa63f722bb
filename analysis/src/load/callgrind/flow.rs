//! One event's cost as a flow from callers to callees, with its cycles taken out.
//!
//! The cost of the calls to a function equals its self cost plus the cost of the calls that it
//! makes. Recursion counts the same cost again at every level. Subtracting the cheapest call of a
//! cycle from all its calls breaks the cycle, keeps that equation true, and does not change the
//! cost of any call from outside the cycle.

use std::cmp::Reverse;

use super::graph::{Graph, cost};
use crate::Cost;
use crate::profile::{EventId, FrameId};

pub struct Call {
    pub site: FrameId,
    pub callee: usize,
    pub count: u64,
    pub cost: Cost,
    is_cancelled: bool,
}

pub struct Flow {
    /// The calls that each function makes, the costliest first.
    pub calls: Vec<Vec<Call>>,
    /// Every function, each after all its callers.
    pub order: Vec<usize>,
}

#[derive(Clone, Copy)]
enum Visit {
    NotVisited,
    /// The function is on the current search path, at this depth.
    OnPath(usize),
    Done,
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
        let mut flow = Flow { calls: calls.collect(), order: Vec::new() };
        flow.cancel_cycles();
        flow.order.reverse();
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

    /// Searches depth first, and leaves `order` with callees before their callers.
    fn cancel_cycles(&mut self) {
        let mut visits = vec![Visit::NotVisited; self.calls.len()];
        // For each function, the call that the search follows next.
        let mut next_call = vec![0; self.calls.len()];
        let mut path = Vec::new();
        for start in 0..self.calls.len() {
            if let Visit::NotVisited = visits[start] {
                visits[start] = Visit::OnPath(0);
                path.push(start);
            }
            while let Some(&function) = path.last() {
                let Some(call) = self.calls[function].get(next_call[function]) else {
                    visits[function] = Visit::Done;
                    self.order.extend(path.pop());
                    continue;
                };
                match visits[call.callee] {
                    _ if call.is_cancelled => next_call[function] += 1,
                    Visit::Done => next_call[function] += 1,
                    Visit::NotVisited => {
                        visits[call.callee] = Visit::OnPath(path.len());
                        path.push(call.callee);
                    }
                    Visit::OnPath(depth) => {
                        let call_from = |at: usize| &self.calls[path[at]][next_call[path[at]]];
                        let cycle = (depth..path.len()).rev();
                        let broken_at = cycle.min_by_key(|&at| call_from(at).cost).unwrap_or(depth);
                        let cheapest = call_from(broken_at).cost;
                        let caller = path[broken_at];
                        self.calls[caller][next_call[caller]].is_cancelled = true;
                        for &member in &path[depth..] {
                            self.calls[member][next_call[member]].cost -= cheapest;
                        }
                        for member in path.drain(broken_at + 1..) {
                            visits[member] = Visit::NotVisited;
                        }
                    }
                }
            }
        }
    }
}
