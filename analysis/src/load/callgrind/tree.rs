//! From call graphs to a call tree.
//!
//! Callgrind records who called whom, but not whole stacks. The tree takes a function to behave alike
//! for all its callers, and shares out each event's costs in proportion. Each line's self cost stays
//! exact, and so does the total of each call that is not part of a cycle.

use rustc_hash::FxHashMap;

use super::flow::{Call, Flow};
use super::graph::{Function, Graph, cost};
use super::share::{Piece, pour, share_out};
use crate::profile::{EventId, FrameId, IndexMap, Name, NodeId, Thread, ThreadId};
use crate::{CallTree, Cost, Profile};

/// A call path cheaper than this share of the program is not worth a node of its own.
const SMALLEST_PATH: f64 = 1e-4;
/// Whatever costs a file states, a function gets only one place once the tree has so many nodes.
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
            Grower::grow(&mut profile, graph, flow, thread, event);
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
                let lacking = total - nodes.map(|&node| tree.total(node, event)).sum();
                let frame = function.first_frame().filter(|_| !lacking.is_zero());
                corrections.extend(frame.map(|frame| ((thread, frame, event), lacking)));
            }
        }
    }
    let mut profile = tree.into_profile();
    profile.total_corrections = corrections;
    profile
}

/// One of the stacks that a function is called from.
#[derive(Clone, Copy, Default)]
struct Place {
    parent: Option<NodeId>,
    cost: f64,
    calls: u64,
}

/// Adds one event's costs to one thread's tree.
struct Grower<'a> {
    profile: &'a mut Profile,
    thread: ThreadId,
    event: EventId,
    /// The cost of [`SMALLEST_PATH`].
    smallest: f64,
    /// By function, then by parent.
    places: Vec<IndexMap<Option<NodeId>, Place>>,
}

impl Grower<'_> {
    fn grow(profile: &mut Profile, graph: &Graph, flow: Flow, thread: ThreadId, event: EventId) {
        let Flow { mut calls, order } = flow;
        let whole: Cost = graph.functions.values().map(|function| function.self_cost(event)).sum();
        let smallest = (whole.to_f64() * SMALLEST_PATH).max(1.0);
        let places = vec![IndexMap::default(); order.len()];
        let mut grower = Grower { profile, thread, event, smallest, places };

        let mut call_counts = vec![0u64; order.len()];
        for (&(_, callee), &(count, _)) in graph.functions.values().flat_map(|it| &it.calls) {
            call_counts[callee] = call_counts[callee].saturating_add(count);
        }
        for index in order {
            let (function, calls) = (&graph.functions[index], &mut calls[index]);
            let spent = function.self_cost(event) + calls.iter().map(|call| call.cost).sum();
            let places = grower.take_places(index, spent.to_f64());
            grower.spend(function, calls, &places);
            if event == EventId::default() {
                // Those that cost nothing are still counted under their caller.
                for call in calls.iter_mut().filter(|call| call.count > 0) {
                    grower.pass_on(call, &places[0], Cost::ZERO);
                }
                grower.count_calls(function, call_counts[index], &places);
            }
        }
    }

    /// The function's places, the costliest first. What it spent beyond them had no caller.
    fn take_places(&mut self, function: usize, spent: f64) -> Vec<Place> {
        let mut places: Vec<Place> =
            std::mem::take(&mut self.places[function]).into_values().collect();
        let uncalled = spent - places.iter().map(|place| place.cost).sum::<f64>();
        if places.is_empty() || uncalled > self.smallest {
            places.push(Place { parent: None, cost: uncalled, calls: 0 });
        }
        places.sort_by(|a, b| b.cost.total_cmp(&a.cost));
        // Proportions need a whole that is more than nothing.
        places[0].cost = places[0].cost.max(1.0);
        if self.profile.nodes().len() > MAX_NODES {
            places.truncate(1);
        }
        places
    }

    fn spend(&mut self, function: &Function, calls: &mut [Call], places: &[Place]) {
        let amounts = calls.iter().map(|call| call.cost).chain([function.self_cost(self.event)]);
        let rooms: Vec<f64> = places.iter().map(|place| place.cost).collect();
        let mut self_costs = vec![0.0; places.len()];
        for Piece { amount, vessel: place, share } in
            share_out(amounts.collect(), &rooms, self.smallest)
        {
            match calls.get_mut(amount) {
                Some(call) => self.pass_on(call, &places[place], share),
                None => self_costs[place] += share.to_f64(),
            }
        }
        // Splitting every line among all places would multiply the nodes and tell no more.
        let (frames, costs): (Vec<FrameId>, Vec<Cost>) =
            function.lines.iter().map(|(&frame, costs)| (frame, cost(costs, self.event))).unzip();
        for Piece { amount: line, vessel: place, share } in pour(&costs, &self_costs) {
            let node = self.profile.add_node(self.thread, places[place].parent, frames[line]);
            self.profile.add_cost(node, self.event, share);
        }
    }

    /// Moves `share` of what is left of a call to its callee, as called from `place`.
    fn pass_on(&mut self, call: &mut Call, place: &Place, share: Cost) {
        let percent = share.percent_of(call.cost).unwrap_or(100.0);
        let count = call.count.min((call.count as f64 * percent / 100.0).round() as u64);
        (call.cost, call.count) = (call.cost - share, call.count - count);
        let parent = Some(self.profile.add_node(self.thread, place.parent, call.site));
        let below =
            self.places[call.callee].entry(parent).or_insert(Place { parent, ..Place::default() });
        below.cost += share.to_f64();
        below.calls = below.calls.saturating_add(count);
    }

    /// The costliest place takes the calls that closed a cycle.
    fn count_calls(&mut self, function: &Function, mut left: u64, places: &[Place]) {
        let Some(frame) = function.first_frame() else { return };
        for (index, place) in places.iter().enumerate().rev() {
            let calls = if index == 0 { left } else { place.calls.min(left) };
            left -= calls;
            if index == 0 || calls > 0 {
                let node = self.profile.add_node(self.thread, place.parent, frame);
                if calls > 0 {
                    self.profile.add_calls(node, calls);
                }
            }
        }
    }
}
