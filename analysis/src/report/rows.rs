//! Summing a profile by function, file, line, module or thread.

use super::Propagation;
use crate::filter::{Field, Selection};
use crate::profile::{FrameId, IndexMap, Latencies, Name, NodeId, ThreadId};
use crate::stats::Percentiles;
use crate::{CallTree, Cost, Profile};

/// What a row stands for. The fields that are not grouped by are left at their defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key {
    pub function: Name,
    pub file: Name,
    pub line: u32,
    pub module: Name,
    pub thread: ThreadId,
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub key: Key,
    /// The self cost for each event.
    pub self_costs: Vec<Cost>,
    /// The total for each event. A stack counts once, however often the key is in it.
    pub totals: Vec<Cost>,
    pub calls: u64,
    pub untimed: Option<u64>,
    pub percentiles: Option<Percentiles>,
    /// The nodes that the totals are summed over.
    pub nodes: Vec<NodeId>,
}

pub struct Grouping<'a> {
    pub tree: &'a CallTree,
    pub selection: &'a Selection,
    pub by: &'a [Field],
    /// Without it, a cost counts towards the totals of all its callers.
    pub propagate: Option<&'a Propagation<'a>>,
}

impl Grouping<'_> {
    fn profile(&self) -> &Profile {
        self.tree.profile()
    }

    fn key(&self, thread: ThreadId, frame: FrameId) -> Key {
        let frame = self.profile()[frame];
        let mut key = Key::default();
        for field in self.by {
            match field {
                Field::Function => key.function = frame.function,
                Field::File => key.file = frame.file,
                Field::Line => {
                    key.file = frame.file;
                    key.line = frame.line;
                }
                Field::Module => key.module = frame.module,
                Field::Thread => key.thread = thread,
            }
        }
        key
    }

    fn selected_key(&self, thread: ThreadId, frame: FrameId) -> Option<Key> {
        let is_by_source = self.by.iter().any(|field| field.is_source());
        self.selection.contains_part(frame, is_by_source).then(|| self.key(thread, frame))
    }

    fn node_key(&self, node: NodeId) -> Option<Key> {
        let node = self.profile()[node];
        self.selected_key(node.thread, node.frame)
    }

    fn empty_row(&self, key: Key) -> Row {
        let zeros = vec![Cost::ZERO; self.profile().events().len()];
        Row { key, self_costs: zeros.clone(), totals: zeros, ..Row::default() }
    }

    /// A row for each key, in the order first seen.
    pub fn rows(&self) -> Vec<Row> {
        let mut rows: IndexMap<Key, Row> = IndexMap::default();
        self.tree.visit(
            |node| self.node_key(node),
            |node, key, outer| {
                let Some(key) = key else { return };
                let row = rows.entry(key).or_insert_with(|| self.empty_row(key));
                self.add_self(row, node);
                if outer.is_none() {
                    row.nodes.push(node);
                }
            },
        );
        match self.propagate {
            Some(limit) => limit.add_totals(|node| self.node_key(node), &mut rows),
            None => {
                rows.values_mut().for_each(|row| self.sum_totals(row));
                self.correct_totals(&mut rows);
            }
        }
        self.add_latencies(&mut rows);
        rows.into_values().collect()
    }

    /// What the row's nodes call.
    pub fn callees(&self, row: &Row) -> Vec<Row> {
        let mut rows: IndexMap<Key, Row> = IndexMap::default();
        let mut pending: Vec<NodeId> =
            row.nodes.iter().flat_map(|&node| self.tree.children(node)).copied().collect();
        // When rows are files, modules or threads, a call within the same one is not a callee.
        let is_internal = |key| {
            key == row.key && !self.by.contains(&Field::Function) && !self.by.contains(&Field::Line)
        };
        while let Some(node) = pending.pop() {
            let key = self.key(self.profile()[node].thread, self.profile()[node].frame);
            if is_internal(key) {
                pending.extend(self.tree.children(node));
                continue;
            }
            let callee = rows.entry(key).or_insert_with(|| self.empty_row(key));
            self.add_self(callee, node);
            callee.nodes.push(node);
        }
        rows.values_mut().for_each(|row| self.sum_totals(row));
        rows.into_values().collect()
    }

    fn add_self(&self, row: &mut Row, node: NodeId) {
        let profile = self.profile();
        for event in profile.events() {
            row.self_costs[event.index()] += self.tree.measured_self_cost(node, event);
        }
        row.calls = row.calls.saturating_add(profile.calls(node));
    }

    /// Sets the totals to the cost of the row's nodes and their callees.
    fn sum_totals(&self, row: &mut Row) {
        for event in self.profile().events() {
            let total = |&node| match self.propagate {
                Some(limit) => limit.total(node, event),
                None => self.tree.total(node, event),
            };
            row.totals[event.index()] = row.nodes.iter().map(total).sum();
        }
    }

    fn correct_totals(&self, rows: &mut IndexMap<Key, Row>) {
        let by_function = self.by.contains(&Field::Function)
            && (self.profile().is_report || !self.by.contains(&Field::Line));
        for (&(thread, frame, event), &correction) in &self.profile().total_corrections {
            let row = self.selected_key(thread, frame).and_then(|key| rows.get_mut(&key));
            // A saved report with no functions states the totals of its files, modules or threads.
            let applies = by_function || self.profile()[frame].function == Name::UNKNOWN;
            if applies && let Some(row) = row {
                row.totals[event.index()] += correction;
            }
        }
    }

    fn add_latencies(&self, rows: &mut IndexMap<Key, Row>) {
        let mut by_key: IndexMap<Key, Vec<&Latencies>> = IndexMap::default();
        for (&(thread, frame), latencies) in &self.profile().latencies {
            if let Some(key) = self.selected_key(thread, frame) {
                by_key.entry(key).or_default().push(latencies);
            }
        }
        for (key, parts) in by_key {
            let Some(row) = rows.get_mut(&key) else { continue };
            let measured =
                Percentiles::of_counts(parts.iter().flat_map(|part| part.durations.counts()));
            let mut sources = parts
                .iter()
                .flat_map(|part| part.summaries.iter().copied())
                .chain(measured.map(Some));
            // Percentiles cannot be combined once their durations are gone.
            row.percentiles =
                sources.next().filter(|&first| sources.all(|other| other == first)).flatten();
            row.untimed = Some(parts.iter().fold(0, |sum, part| part.untimed.saturating_add(sum)));
        }
    }
}
