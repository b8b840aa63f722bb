//! The `Profile` model: a weighted call tree for each thread, with a weight for each event.

mod from_trace;
mod names;
mod parked;

use std::mem::take;
use std::ops::Index;

use funtrace_decoder::probe::is_sampled;
use funtrace_decoder::sums::Durations;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::stats::Percentiles;
use crate::{Cost, Event};
pub(crate) use from_trace::FIRST_MADE_UP_ID;
pub use names::{Name, Names, split_location};

pub(crate) type IndexSet<T> = indexmap::IndexSet<T, FxBuildHasher>;
pub(crate) type IndexMap<K, V> = indexmap::IndexMap<K, V, FxBuildHasher>;

/// Defines an id type for each of the tables of a `Profile`, which the id indexes, and a method that
/// iterates over the ids.
macro_rules! ids {
    ($($(#[$doc:meta])* $id:ident => $table:ident: $item:ty;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $id(pub u32);

        impl $id {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl Index<$id> for Profile {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$table[id.index()]
            }
        }

        impl Profile {
            /// In the order first seen.
            pub fn $table(&self) -> impl DoubleEndedIterator<Item = $id> + ExactSizeIterator + Clone + use<> {
                (0..self.$table.len() as u32).map($id)
            }
        }
    )*};
}

ids! {
    /// The default is the profile's first event.
    EventId => events: Event;
    ThreadId => threads: Thread;
    FrameId => frames: Frame;
    /// A parent's id is lower than its children's.
    NodeId => nodes: Node;
}

/// The default stands in where a format has no threads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Thread {
    pub name: String,
    pub tid: Option<u64>,
}

impl Thread {
    /// `name (tid)`, or as much of it as is known.
    pub fn label(&self) -> String {
        match (self.name.as_str(), self.tid) {
            ("", None) => "all threads".to_owned(),
            ("", Some(tid)) => tid.to_string(),
            (name, None) => name.to_owned(),
            (name, Some(tid)) => format!("{name} ({tid})"),
        }
    }
}

/// A place in the code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    pub function: Name,
    pub module: Name,
    /// Where the function is defined. Code inlined into it has another `file`.
    pub function_file: Name,
    pub file: Name,
    /// The line that ran, or in a timeline the function's first line. 0 if unknown.
    pub line: u32,
}

/// A call stack: a frame on top of its parent's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub thread: ThreadId,
    pub parent: Option<NodeId>,
    pub frame: FrameId,
}

/// How long the calls of one function on one thread took.
#[derive(Clone, Debug, Default)]
pub struct Latencies {
    /// Of the calls seen from start to end.
    pub durations: Durations,
    /// The number of calls with a lost entry, a guessed end, a suspension or no end yet.
    pub untimed: u64,
    /// From reports, which keep no durations. `None` for timed calls whose row had no percentiles.
    pub summaries: Vec<Option<Percentiles>>,
}

impl Latencies {
    pub fn merge(&mut self, more: Latencies) {
        self.durations.merge(more.durations);
        self.untimed = self.untimed.saturating_add(more.untimed);
        self.summaries.extend(more.summaries);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub names: Names,
    events: IndexSet<Event>,
    threads: IndexSet<Thread>,
    frames: IndexSet<Frame>,
    nodes: IndexSet<Node>,
    /// By event, then by node. Like `calls`, it stops at the last node that has any.
    self_costs: Vec<Vec<Cost>>,
    calls: Vec<u64>,
    pub latencies: FxHashMap<(ThreadId, FrameId), Latencies>,
    /// A function's true total less its total in the tree, for formats that state totals but hold no stacks.
    pub total_corrections: FxHashMap<(ThreadId, FrameId, EventId), Cost>,
    /// Whether it holds a report's rows, which have no stacks.
    pub is_report: bool,
    /// Functions whose hooks were off for a time, which is then counted in their callers.
    pub culled: FxHashSet<Name>,
    /// The threads that slept throughout, and that nothing waited for.
    pub parked: Vec<ThreadId>,
    /// The names of the parked threads that have been left out.
    pub left_out_threads: Vec<String>,
    /// What is missing or doubtful, a sentence each.
    pub warnings: Vec<String>,
}

impl Profile {
    pub fn add_event(&mut self, name: &str) -> EventId {
        let index = self.events.insert_full(Event::new(name)).0;
        self.self_costs.resize(self.events.len(), Vec::new());
        EventId(index as u32)
    }

    pub fn add_thread(&mut self, thread: Thread) -> ThreadId {
        ThreadId(self.threads.insert_full(thread).0 as u32)
    }

    pub fn add_frame(&mut self, frame: Frame) -> FrameId {
        FrameId(self.frames.insert_full(frame).0 as u32)
    }

    /// Finds or makes the node for `frame` called from `parent`.
    pub fn add_node(&mut self, thread: ThreadId, parent: Option<NodeId>, frame: FrameId) -> NodeId {
        NodeId(self.nodes.insert_full(Node { thread, parent, frame }).0 as u32)
    }

    pub fn add_cost(&mut self, node: NodeId, event: EventId, cost: Cost) {
        *slot(&mut self.self_costs[event.index()], node.index()) += cost;
    }

    pub fn add_calls(&mut self, node: NodeId, calls: u64) {
        let sum = slot(&mut self.calls, node.index());
        *sum = sum.saturating_add(calls);
    }

    pub fn self_cost(&self, node: NodeId, event: EventId) -> Cost {
        self.self_costs[event.index()].get(node.index()).copied().unwrap_or_default()
    }

    pub fn calls(&self, node: NodeId) -> u64 {
        self.calls.get(node.index()).copied().unwrap_or_default()
    }

    /// Whether the node is a frame or a wait that probing saw under a traced call.
    pub fn is_sampled(&self, node: NodeId) -> bool {
        is_sampled(&self[self[self[node].frame].function])
    }

    /// Whether the input counts calls, as samples do not.
    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    pub fn has_costs(&self, event: EventId) -> bool {
        !self.self_costs[event.index()].is_empty()
    }

    /// The sum of all self costs.
    pub fn total(&self, event: EventId) -> Cost {
        self.self_costs[event.index()].iter().copied().sum()
    }

    /// The event with this name, or else with this name under perf's modifiers.
    pub fn find_event(&self, name: &str) -> Option<EventId> {
        self.event_like(&Event::new(name)).or_else(|| {
            self.events().find(|&event| self[event].plain_name().eq_ignore_ascii_case(name))
        })
    }

    /// Like [`Profile::find_event`], for a name that the user gave.
    pub fn event_named(&self, name: &str) -> Result<EventId, NoSuchEvent> {
        self.find_event(name)
            .ok_or_else(|| NoSuchEvent { wanted: name.to_owned(), known: self.event_names() })
    }

    /// The events' names, for messages.
    pub fn event_names(&self) -> String {
        self.events.iter().map(|event| event.name.as_str()).collect::<Vec<_>>().join(", ")
    }

    pub fn shares_an_event_with(&self, other: &Profile) -> bool {
        other.events.iter().any(|event| self.event_like(event).is_some())
    }

    fn event_like(&self, other: &Event) -> Option<EventId> {
        let exact = self.events.get_index_of(other);
        let index = exact.or_else(|| self.events.iter().position(|event| event.is_like(other)));
        index.map(|index| EventId(index as u32))
    }

    /// Adds `other`, matching events, threads and frames by name.
    pub fn merge(&mut self, other: Profile) {
        if self.events.is_empty() && self.warnings.is_empty() {
            *self = other;
            return;
        }
        let names: Vec<Name> = other.names.iter().map(|text| self.names.intern(text)).collect();
        let name = |name: Name| names[name.0 as usize];
        let events: Vec<EventId> = other
            .events
            .iter()
            .map(|event| self.event_like(event).unwrap_or_else(|| self.add_event(&event.name)))
            .collect();
        let own_threads = self.threads.len();
        let threads: Vec<ThreadId> =
            other.threads.iter().map(|thread| self.add_thread(thread.clone())).collect();
        let renamed = other.frames.iter().map(|frame| Frame {
            function: name(frame.function),
            module: name(frame.module),
            function_file: name(frame.function_file),
            file: name(frame.file),
            line: frame.line,
        });
        let frames: Vec<FrameId> = renamed.map(|frame| self.add_frame(frame)).collect();
        let mut nodes: Vec<NodeId> = Vec::with_capacity(other.nodes.len());
        for node in &other.nodes {
            let parent = node.parent.map(|parent| nodes[parent.index()]);
            nodes.push(self.add_node(
                threads[node.thread.index()],
                parent,
                frames[node.frame.index()],
            ));
        }
        for (&event, costs) in events.iter().zip(other.self_costs) {
            for (&node, cost) in nodes.iter().zip(costs) {
                self.add_cost(node, event, cost);
            }
        }
        for (&node, calls) in nodes.iter().zip(other.calls) {
            self.add_calls(node, calls);
        }
        for ((thread, frame), more) in other.latencies {
            let key = (threads[thread.index()], frames[frame.index()]);
            self.latencies.entry(key).or_default().merge(more);
        }
        for ((thread, frame, event), correction) in other.total_corrections {
            let key = (threads[thread.index()], frames[frame.index()], events[event.index()]);
            *self.total_corrections.entry(key).or_default() += correction;
        }
        self.is_report &= other.is_report;
        self.culled.extend(other.culled.into_iter().map(name));
        // A thread of both is parked only if it is in both.
        let parked: Vec<ThreadId> = other.parked.iter().map(|id| threads[id.index()]).collect();
        self.parked.retain(|id| parked.contains(id) || !threads.contains(id));
        self.parked.extend(parked.into_iter().filter(|id| id.index() >= own_threads));
        self.left_out_threads.extend(other.left_out_threads);
        self.warnings.extend(other.warnings);
    }

    /// Rebuilds the trees without the unwanted threads, and with each frame replaced by its entry in
    /// `frames`. If that is `None`, the frame's cost goes to its nearest caller that is kept, or else
    /// to a function named `orphans`.
    pub(crate) fn retain(
        &mut self,
        keep_thread: impl Fn(ThreadId) -> bool,
        frames: &[Option<Frame>],
        orphans: &str,
    ) {
        let nodes = take(&mut self.nodes);
        let calls = take(&mut self.calls);
        let costs: Vec<Vec<Cost>> = self.self_costs.iter_mut().map(take).collect();
        let frames: Vec<_> =
            frames.iter().map(|frame| frame.map(|frame| self.add_frame(frame))).collect();
        let kept = |thread, frame: FrameId| frames[frame.index()].filter(|_| keep_thread(thread));
        for ((thread, frame), latencies) in take(&mut self.latencies) {
            if let Some(frame) = kept(thread, frame) {
                self.latencies.entry((thread, frame)).or_default().merge(latencies);
            }
        }
        for ((thread, frame, event), correction) in take(&mut self.total_corrections) {
            if let Some(frame) = kept(thread, frame) {
                *self.total_corrections.entry((thread, frame, event)).or_default() += correction;
            }
        }
        let function = self.names.intern(orphans);
        let orphans = self.add_frame(Frame { function, ..Frame::default() });
        // For each old node, the new node that takes its cost.
        let mut new_nodes: Vec<Option<NodeId>> = vec![None; nodes.len()];
        for (index, node) in nodes.iter().enumerate().filter(|(_, node)| keep_thread(node.thread)) {
            new_nodes[index] = node.parent.and_then(|parent| new_nodes[parent.index()]);
            if let Some(frame) = frames[node.frame.index()] {
                let kept = self.add_node(node.thread, new_nodes[index], frame);
                if let Some(&calls) = calls.get(index) {
                    self.add_calls(kept, calls);
                }
                new_nodes[index] = Some(kept);
            }
            for (event, costs) in self.events().zip(&costs) {
                if let Some(&cost) = costs.get(index).filter(|cost| !cost.is_zero()) {
                    let new_node = new_nodes[index]
                        .unwrap_or_else(|| self.add_node(node.thread, None, orphans));
                    self.add_cost(new_node, event, cost);
                }
            }
        }
    }
}

impl Index<Name> for Profile {
    type Output = str;

    fn index(&self, name: Name) -> &str {
        &self.names[name]
    }
}

#[derive(Debug, thiserror::Error)]
#[error("there is no event `{wanted}`; the input has {known}")]
pub struct NoSuchEvent {
    wanted: String,
    known: String,
}

/// The element at `index`, after growing the vector to hold it.
pub(crate) fn slot<T: Clone + Default>(values: &mut Vec<T>, index: usize) -> &mut T {
    if values.len() <= index {
        values.resize(index + 1, T::default());
    }
    &mut values[index]
}
