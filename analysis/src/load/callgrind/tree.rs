//! From call graphs to a call tree.
//!
//! Callgrind records who called whom, but not whole stacks. The tree assumes that a function
//! behaves alike for all its callers, and divides its costs among them in proportion. Each line's
//! self cost stays exact, and so does the total of each call that is not part of a cycle.

use rustc_hash::FxHashMap;

use super::flow::{Call, Flow};
use super::graph::{Function, Graph, cost};
use super::share::{Share, divide_proportionally, divide_sequentially};
use crate::profile::{EventId, FrameId, IndexMap, Name, NodeId, Thread, ThreadId};
use crate::{CallTree, Cost, Profile};

/// A call path cheaper than this share of the program is not worth a node of its own.
const MIN_PATH_FRACTION: f64 = 1e-4;
/// Once the tree has this many nodes, each further function appears under only one caller.
const MAX_NODES: usize = 1 << 21;

/// Adds the tree of each thread to `profile`, which has the events and the frames. With
/// `skip_stacks`, every function is a root.
pub fn to_profile(
    graphs: &IndexMap<Option<u64>, Graph>,
    mut profile: Profile,
    skip_stacks: bool,
) -> Profile {
    let mut threads = Vec::new();
    for (&tid, graph) in graphs {
        let thread = profile.add_thread(Thread { name: String::new(), tid });
        let events = profile.events().take(graph.stated_events().max(1));
        for event in events.clone() {
            let flow =
                if skip_stacks { Flow::without_calls(graph) } else { Flow::new(graph, event) };
            TreeBuilder::add_graph(&mut profile, graph, flow, thread, event);
        }
        threads.push((thread, graph, events));
    }
    if profile.nodes().len() > MAX_NODES {
        let warning = "there are too many call paths, so trees may give costs to the wrong callers";
        profile.warnings.push(warning.to_owned());
    }

    // No stack holds a function twice, so its total in the tree is that of all its nodes.
    let tree = CallTree::new(profile);
    let mut nodes: FxHashMap<(ThreadId, Name), Vec<NodeId>> = FxHashMap::default();
    for node in tree.profile().nodes() {
        nodes.entry((tree.profile()[node].thread, tree.function(node))).or_default().push(node);
    }
    let mut corrections = FxHashMap::default();
    for (thread, graph, events) in threads {
        let cycles = graph.cycles();
        for event in events {
            for ((&name, function), total) in
                graph.functions.iter().zip(graph.totals(event, &cycles))
            {
                let nodes = nodes.get(&(thread, name)).into_iter().flatten();
                let correction = total - nodes.map(|&node| tree.total(node, event)).sum();
                if !correction.is_zero()
                    && let Some(frame) = function.first_frame()
                {
                    corrections.insert((thread, frame, event), correction);
                }
            }
        }
    }
    let mut profile = tree.into_profile();
    profile.total_corrections = corrections;
    profile
}

/// One of the stacks that a function is called from.
#[derive(Clone, Copy, Default)]
struct Caller {
    /// The node of the call site, or `None` if the function is a root.
    parent: Option<NodeId>,
    /// The cost of the function and its callees under this stack.
    cost: f64,
    calls: u64,
}

/// Adds one event's costs to one thread's tree.
struct TreeBuilder<'a> {
    profile: &'a mut Profile,
    thread: ThreadId,
    event: EventId,
    /// The cost of [`MIN_PATH_FRACTION`].
    min_share: f64,
    /// The callers of each function that are known so far, by their node.
    callers: Vec<IndexMap<Option<NodeId>, Caller>>,
}

impl TreeBuilder<'_> {
    fn add_graph(
        profile: &mut Profile,
        graph: &Graph,
        flow: Flow,
        thread: ThreadId,
        event: EventId,
    ) {
        let Flow { mut calls, order } = flow;
        let whole: Cost = graph.functions.values().map(|function| function.self_cost(event)).sum();
        let min_share = (whole.to_f64() * MIN_PATH_FRACTION).max(1.0);
        let callers = vec![IndexMap::default(); order.len()];
        let mut builder = TreeBuilder { profile, thread, event, min_share, callers };

        let mut call_counts = vec![0u64; order.len()];
        for (&(_, callee), &(count, _)) in
            graph.functions.values().flat_map(|function| &function.calls)
        {
            call_counts[callee] = call_counts[callee].saturating_add(count);
        }
        for index in order {
            let function = &graph.functions[index];
            let calls = &mut calls[index];
            let total = function.self_cost(event) + calls.iter().map(|call| call.cost).sum();
            let callers = builder.take_callers(index, total.to_f64());
            builder.divide_costs(function, calls, &callers);
            if event == EventId::default() {
                // Calls that cost nothing are still counted under their caller.
                for call in calls.iter_mut().filter(|call| call.count > 0) {
                    builder.pass_to_callee(call, &callers[0], Cost::ZERO);
                }
                builder.count_calls(function, call_counts[index], &callers);
            }
        }
    }

    /// The function's callers, the costliest first. If they do not account for its `total`, the
    /// function also becomes a root with the rest.
    fn take_callers(&mut self, function: usize, total: f64) -> Vec<Caller> {
        let mut callers: Vec<Caller> =
            std::mem::take(&mut self.callers[function]).into_values().collect();
        let uncalled = total - callers.iter().map(|caller| caller.cost).sum::<f64>();
        if callers.is_empty() || uncalled > self.min_share {
            callers.push(Caller { parent: None, cost: uncalled, calls: 0 });
        }
        callers.sort_by(|a, b| b.cost.total_cmp(&a.cost));
        // The costs are used as weights, so their sum must not be zero.
        callers[0].cost = callers[0].cost.max(1.0);
        if self.profile.nodes().len() > MAX_NODES {
            callers.truncate(1);
        }
        callers
    }

    /// Divides the costs of a function's calls and lines among its callers.
    fn divide_costs(&mut self, function: &Function, calls: &mut [Call], callers: &[Caller]) {
        let amounts = calls.iter().map(|call| call.cost).chain([function.self_cost(self.event)]);
        let weights: Vec<f64> = callers.iter().map(|caller| caller.cost).collect();
        let mut self_costs = vec![0.0; callers.len()];
        for Share { cost_index, caller_index, amount } in
            divide_proportionally(amounts.collect(), &weights, self.min_share)
        {
            match calls.get_mut(cost_index) {
                Some(call) => self.pass_to_callee(call, &callers[caller_index], amount),
                None => self_costs[caller_index] += amount.to_f64(),
            }
        }
        // Splitting every line among all callers would multiply the nodes and tell no more.
        let (frames, costs): (Vec<FrameId>, Vec<Cost>) =
            function.lines.iter().map(|(&frame, costs)| (frame, cost(costs, self.event))).unzip();
        for Share { cost_index, caller_index, amount } in divide_sequentially(&costs, &self_costs) {
            let parent = callers[caller_index].parent;
            let node = self.profile.add_node(self.thread, parent, frames[cost_index]);
            self.profile.add_cost(node, self.event, amount);
        }
    }

    /// Moves `share` of a call's remaining cost to its callee, as called from `caller`.
    fn pass_to_callee(&mut self, call: &mut Call, caller: &Caller, share: Cost) {
        let percent = share.percent_of(call.cost).unwrap_or(100.0);
        let count = call.count.min((call.count as f64 * percent / 100.0).round() as u64);
        call.cost -= share;
        call.count -= count;
        let parent = Some(self.profile.add_node(self.thread, caller.parent, call.site));
        let entry = self.callers[call.callee]
            .entry(parent)
            .or_insert(Caller { parent, ..Caller::default() });
        entry.cost += share.to_f64();
        entry.calls = entry.calls.saturating_add(count);
    }

    /// Records how often each caller called the function. The recursive calls, which are not in the
    /// tree, count towards the costliest caller.
    fn count_calls(&mut self, function: &Function, mut remaining: u64, callers: &[Caller]) {
        let Some(frame) = function.first_frame() else { return };
        for (index, caller) in callers.iter().enumerate().rev() {
            let calls = if index == 0 { remaining } else { caller.calls.min(remaining) };
            remaining -= calls;
            if index == 0 || calls > 0 {
                let node = self.profile.add_node(self.thread, caller.parent, frame);
                if calls > 0 {
                    self.profile.add_calls(node, calls);
                }
            }
        }
    }
}
