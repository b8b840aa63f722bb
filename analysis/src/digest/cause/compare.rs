//! Finds the call paths in which a slow frame differs from the typical frame.
//!
//! A frame's excess is the time by which it is longer than the typical one. The search starts at
//! the frame, and descends into each callee that holds a notable share of the excess.

use serde::Serialize;

use super::breakdown::{Amount, Breakdown, Node, ROOT};
use crate::digest::FramedTrace;

/// A difference is reported if it holds this share of the frame's excess.
const NOTABLE_SHARE: f64 = 0.15;
/// Two amounts count as different if one is at least this many times the other.
const SIGNIFICANT_RATIO: f64 = 1.5;
/// A path is rare if the typical frame makes fewer calls by it than this.
const RARE_CALLS: f64 = 0.5;
/// A call that holds this share of its caller's time is reported in place of the caller.
const DOMINANT_SHARE: f64 = 0.75;

/// How a part of a slow frame differs from the typical frame.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Change {
    /// The typical frame seldom or never makes this call, at least by this path.
    RareCall {
        calls: u64,
        typical_calls: f64,
        typical_calls_by_any_path: f64,
    },
    /// The function called `callee` more often, or else its callees taken together.
    MoreCalls {
        callee: Option<String>,
        calls: u64,
        typical_calls: f64,
    },
    /// The function's own time grew, though it was not called much more often.
    SlowerCalls {
        calls: u64,
        typical_calls: f64,
        mean_ns: u64,
        typical_mean_ns: u64,
        longest_ns: u64,
    },
    /// The function made about as many calls as usual, and no single callee explains the excess.
    SlowerThroughout {
        calls: u64,
        typical_calls: f64,
    },
    WaitingForCpu,
    /// There is no typical frame, so this is all the time of these calls.
    Time {
        calls: u64,
    },
    /// There is no typical frame, so this is the time in the function itself.
    OwnTime,
}

/// A place where a slow frame spent more time than the typical one.
pub struct Difference {
    /// The node in the slow frame's breakdown.
    pub node: usize,
    pub excess: Amount,
    pub change: Change,
    /// The typical frame's time in the same place.
    pub typical_time: f64,
}

/// A node of the slow frame, and the node with the same path in the typical frame.
#[derive(Clone, Copy)]
struct NodePair<'a> {
    node: usize,
    /// `None` if the typical frame never takes this path. `typical` is then empty.
    typical_node: Option<usize>,
    slow: &'a Node<'a>,
    typical: &'a Node<'a>,
}

impl NodePair<'_> {
    fn excess(&self) -> Amount {
        self.slow.total - self.typical.total
    }

    fn is_rare(&self) -> bool {
        self.node != ROOT && self.typical.own.calls < RARE_CALLS
    }

    fn call_ratio(&self) -> f64 {
        self.slow.own.calls / self.typical.own.calls
    }

    /// Whether the number of calls explains more of the excess than their length does.
    fn is_called_more(&self) -> bool {
        let ratio = self.call_ratio();
        let excess = self.excess().time;
        let extra_calls_time = (ratio - 1.0) * self.typical.total.time;
        // The calls may each be slower too, but one long call among them is a cause of its own.
        let is_evenly_spread = (self.slow.longest_call.0 as f64) < excess / 4.0;
        let allowed_slowdown = if is_evenly_spread { ratio } else { ratio.min(3.0) };
        !self.is_rare()
            && ratio >= SIGNIFICANT_RATIO
            && extra_calls_time * allowed_slowdown >= excess
    }

    /// The excess, as a multiple of the typical time.
    fn growth(&self) -> f64 {
        self.excess().time / self.typical.total.time.max(1.0)
    }

    fn difference(&self, excess: Amount, change: Change) -> Difference {
        let typical_time = match change {
            Change::SlowerCalls { .. } => self.typical.own.time,
            _ => self.typical.total.time,
        };
        Difference { node: self.node, excess, change, typical_time }
    }
}

/// The deepest places that explain why `slow` took longer than `typical`.
pub fn differences(framed: &FramedTrace, slow: &Breakdown, typical: &Breakdown) -> Vec<Difference> {
    let empty = Node::default();
    let pair = |node: usize, typical_node: Option<usize>| NodePair {
        node,
        typical_node,
        slow: &slow[node],
        typical: typical_node.map_or(&empty, |index| &typical[index]),
    };
    let root = pair(ROOT, Some(ROOT));
    let threshold = (root.excess().time * NOTABLE_SHARE).max(1.0);
    let mut search = Search { framed, threshold, pending: vec![root], found: Vec::new() };
    while let Some(here) = search.pending.pop() {
        if here.is_rare() {
            search.found.push(here.difference(here.excess(), rare_call(here, typical)));
        } else {
            let typical_child =
                |child: usize| typical.child(here.typical_node?, slow[child].function?);
            let children: Vec<NodePair> =
                here.slow.children.iter().map(|&child| pair(child, typical_child(child))).collect();
            search.divide_excess(here, &children);
        }
    }
    search.found
}

struct Search<'a> {
    framed: &'a FramedTrace<'a>,
    /// The least excess that is worth reporting, in nanoseconds.
    threshold: f64,
    /// The nodes whose excess is still to be explained.
    pending: Vec<NodePair<'a>>,
    found: Vec<Difference>,
}

impl<'a> Search<'a> {
    /// Divides a node's excess between callees that took longer, callees that were called more
    /// often, the function itself, and the remaining callees taken together.
    fn divide_excess(&mut self, here: NodePair<'a>, children: &[NodePair<'a>]) {
        let mut in_callees = here.slow.total - here.slow.own;
        let mut typical_in_callees = here.typical.total - here.typical.own;
        if self.is_slower_throughout(here, children) {
            let change = spread_over_callees(in_callees, typical_in_callees);
            self.found.push(here.difference(here.excess(), change));
            return;
        }

        let (called_more, others): (Vec<NodePair>, Vec<NodePair>) =
            children.iter().partition(|child| child.is_called_more());
        let mut explained: Vec<NodePair> =
            others.into_iter().filter(|child| child.excess().time >= self.threshold).collect();
        self.pending.extend(&explained);

        let mut own_excess = here.slow.own - here.typical.own;
        if let Some(difference) = self.more_calls(here, &called_more, &mut own_excess) {
            self.found.push(difference);
            explained.extend(called_more);
        }
        if own_excess.time >= self.threshold {
            self.found.push(here.difference(own_excess, slower_calls(here)));
        }

        for child in explained {
            in_callees = in_callees - child.slow.total;
            typical_in_callees = typical_in_callees - child.typical.total;
        }
        let remaining = in_callees - typical_in_callees;
        if remaining.time >= self.threshold {
            let change = spread_over_callees(in_callees, typical_in_callees);
            self.found.push(here.difference(remaining, change));
        }
    }

    /// The difference that the callees in `called_more` make together, if it is notable. If they
    /// are called from a loop, it takes over `own_excess`, since a loop's own time grows with its
    /// iterations.
    fn more_calls(
        &self,
        here: NodePair,
        called_more: &[NodePair],
        own_excess: &mut Amount,
    ) -> Option<Difference> {
        let main = called_more.iter().max_by(|a, b| a.excess().time.total_cmp(&b.excess().time))?;
        let is_loop = own_excess.time <= 3.0 * (main.call_ratio() - 1.0) * here.typical.own.time
            && main.slow.own.calls - main.typical.own.calls >= 3.0;
        let mut excess = if is_loop { *own_excess } else { Amount::default() };
        for child in called_more {
            excess += child.excess();
        }
        if excess.time < self.threshold {
            return None;
        }
        if is_loop {
            *own_excess = Amount::default();
        }
        let change = Change::MoreCalls {
            callee: main.slow.function.map(|function| self.framed.name(function)),
            calls: main.slow.own.calls as u64,
            typical_calls: main.typical.own.calls,
        };
        Some(here.difference(excess, change))
    }

    /// A slow clock or a cold cache slows all calls alike, and then none of them is the cause.
    fn is_slower_throughout(&self, here: NodePair, children: &[NodePair]) -> bool {
        let notable = || children.iter().filter(|child| child.excess().time >= self.threshold);
        let similar_ratios = 1.0 / SIGNIFICANT_RATIO..SIGNIFICANT_RATIO;
        notable().count() >= 2
            && here.excess().blocked < self.threshold
            && notable().all(|child| {
                similar_ratios.contains(&(child.growth() / here.growth()))
                    && child.slow.total.calls < SIGNIFICANT_RATIO * child.typical.total.calls
            })
    }
}

fn rare_call(here: NodePair, typical: &Breakdown) -> Change {
    Change::RareCall {
        calls: here.slow.own.calls as u64,
        typical_calls: here.typical.own.calls,
        typical_calls_by_any_path: typical.calls_of(here.slow.function),
    }
}

fn slower_calls(here: NodePair) -> Change {
    if here.node == ROOT {
        let time_ns = here.slow.total.time as u64;
        return Change::SlowerCalls {
            calls: 1,
            typical_calls: 1.0,
            mean_ns: time_ns,
            typical_mean_ns: here.typical.total.time as u64,
            longest_ns: time_ns,
        };
    }
    let mean = |node: &Node| (node.total.time / node.own.calls.max(RARE_CALLS)) as u64;
    Change::SlowerCalls {
        calls: here.slow.own.calls as u64,
        typical_calls: here.typical.own.calls,
        mean_ns: mean(here.slow),
        typical_mean_ns: mean(here.typical),
        longest_ns: here.slow.longest_call.0,
    }
}

/// The change in a group of callees, none of which stands out.
fn spread_over_callees(slow: Amount, typical: Amount) -> Change {
    let calls = slow.calls.round() as u64;
    let typical_calls = typical.calls.max(0.0);
    if slow.calls >= SIGNIFICANT_RATIO * typical.calls {
        Change::MoreCalls { callee: None, calls, typical_calls }
    } else {
        Change::SlowerThroughout { calls, typical_calls }
    }
}

/// Where the time went, for a frame that has nothing to be compared with.
pub fn largest_parts(frame: &Breakdown) -> Vec<Difference> {
    let threshold = (frame[ROOT].total.time * NOTABLE_SHARE).max(1.0);
    let deepest = |mut node: usize| {
        let whole = frame[node].total.time;
        let is_dominant = |&child: &usize| {
            frame[child].total.time >= DOMINANT_SHARE * whole && frame[child].own.calls <= 1.0
        };
        while let Some(child) = frame.largest_child(node).filter(is_dominant) {
            node = child;
        }
        Difference {
            node,
            excess: frame[node].total,
            change: Change::Time { calls: frame[node].own.calls as u64 },
            typical_time: 0.0,
        }
    };
    let notable =
        frame[ROOT].children.iter().copied().filter(|&child| frame[child].total.time >= threshold);
    let mut parts: Vec<Difference> = notable.map(deepest).collect();
    if frame[ROOT].own.time >= threshold {
        parts.push(Difference {
            node: ROOT,
            excess: frame[ROOT].own,
            change: Change::OwnTime,
            typical_time: 0.0,
        });
    }
    if parts.is_empty() {
        parts.extend(frame.largest_child(ROOT).map(deepest));
    }
    parts
}

/// The deepest call under `top` that holds half of its time, or else its largest notable callee.
pub fn hot_spot(frame: &Breakdown, top: usize) -> Option<usize> {
    let largest_child_with = |node, share: f64| {
        frame
            .largest_child(node)
            .filter(|&child| frame[child].total.time >= share * frame[top].total.time)
    };
    std::iter::successors(largest_child_with(top, NOTABLE_SHARE), |&node| {
        largest_child_with(node, 0.5)
    })
    .last()
}
