//! Walking a profile: children, total costs, and nodes merged into branches.

use std::cmp::Reverse;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::profile::{EventId, IndexMap, Name, NodeId, ThreadId};
use crate::{Cost, Profile};

/// A profile, indexed for walking from callers to callees.
#[derive(Debug, Default)]
pub struct CallTree {
    profile: Profile,
    /// The total of each node, indexed by event first. An event with no costs has an empty list.
    totals: Vec<Vec<Cost>>,
    event_totals: Vec<Cost>,
    /// Every node, ordered by parent, the roots first.
    by_parent: Vec<NodeId>,
    /// Where each node's children start in `by_parent`. One more entry holds its length.
    first_child: Vec<u32>,
}

/// Nodes that a view shows as one, such as a function's calls from different lines or threads.
#[derive(Clone, Debug)]
pub struct Branch<Key = Name> {
    pub key: Key,
    pub nodes: Vec<NodeId>,
    pub self_cost: Cost,
    pub total: Cost,
}

impl CallTree {
    pub fn new(profile: Profile) -> CallTree {
        let totals_of = |event| {
            if !profile.has_costs(event) {
                return Vec::new();
            }
            let mut totals: Vec<Cost> =
                profile.nodes().map(|node| profile.self_cost(node, event)).collect();
            for node in profile.nodes().rev() {
                if let Some(parent) = profile[node].parent {
                    totals[parent.index()] = totals[parent.index()] + totals[node.index()];
                }
            }
            totals
        };
        let totals = profile.events().map(totals_of).collect();
        let event_totals = profile.events().map(|event| profile.total(event)).collect();

        // This is a counting sort by parent, in which bucket 0 holds the roots. Each bound starts
        // at the end of its bucket, and moves to the start as the bucket is filled backwards.
        let bucket = |node: NodeId| profile[node].parent.map_or(0, |parent| parent.index() + 1);
        let mut bounds = vec![0u32; profile.nodes().len() + 2];
        for node in profile.nodes() {
            bounds[bucket(node)] += 1;
        }
        for index in 1..bounds.len() {
            bounds[index] += bounds[index - 1];
        }
        let mut by_parent = vec![NodeId::default(); profile.nodes().len()];
        for node in profile.nodes().rev() {
            bounds[bucket(node)] -= 1;
            by_parent[bounds[bucket(node)] as usize] = node;
        }
        bounds.remove(0);
        CallTree { profile, totals, event_totals, by_parent, first_child: bounds }
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn into_profile(self) -> Profile {
        self.profile
    }

    /// The outermost calls of all threads.
    pub fn roots(&self) -> &[NodeId] {
        &self.by_parent[..self.first_child.first().map_or(0, |&end| end as usize)]
    }

    pub fn children(&self, node: NodeId) -> &[NodeId] {
        let start = self.first_child[node.index()] as usize;
        let end = self.first_child[node.index() + 1] as usize;
        &self.by_parent[start..end]
    }

    /// The cost of a node and everything below it.
    pub fn total(&self, node: NodeId, event: EventId) -> Cost {
        self.totals[event.index()].get(node.index()).copied().unwrap_or_default()
    }

    /// The node's own cost. That of a traced call includes what samples divide among the frames
    /// under it, so that it stays as it was measured.
    pub fn measured_self_cost(&self, node: NodeId, event: EventId) -> Cost {
        let own = self.profile.self_cost(node, event);
        if self.profile.is_sampled(node) {
            return own;
        }
        let sampled = self.children(node).iter().filter(|&&child| self.profile.is_sampled(child));
        sampled.fold(own, |sum, &child| sum + self.total(child, event))
    }

    /// The cost of the whole profile.
    pub fn event_total(&self, event: EventId) -> Cost {
        self.event_totals[event.index()]
    }

    pub fn function(&self, node: NodeId) -> Name {
        self.profile[self.profile[node].frame].function
    }

    /// The outermost functions of one thread, or of all, largest first.
    pub fn top_branches(&self, event: EventId, thread: Option<ThreadId>) -> Vec<Branch> {
        let roots = self
            .roots()
            .iter()
            .filter(|&&root| thread.is_none_or(|thread| self.profile[root].thread == thread));
        self.branches(roots.copied(), event, |node| self.function(node))
    }

    /// The functions that `nodes` call, largest first.
    pub fn callees(&self, nodes: &[NodeId], event: EventId) -> Vec<Branch> {
        let children = nodes.iter().flat_map(|&node| self.children(node));
        self.branches(children.copied(), event, |node| self.function(node))
    }

    /// Merges the nodes that have the same key, largest first.
    pub fn branches<Key: Copy + Eq + Hash>(
        &self,
        nodes: impl Iterator<Item = NodeId>,
        event: EventId,
        key_of: impl Fn(NodeId) -> Key,
    ) -> Vec<Branch<Key>> {
        let mut branches: IndexMap<Key, Branch<Key>> = IndexMap::default();
        for node in nodes {
            let key = key_of(node);
            let branch = branches.entry(key).or_insert(Branch {
                key,
                nodes: Vec::new(),
                self_cost: Cost::ZERO,
                total: Cost::ZERO,
            });
            branch.nodes.push(node);
            branch.self_cost += self.measured_self_cost(node, event);
            branch.total += self.total(node, event);
        }
        let mut branches: Vec<Branch<Key>> = branches.into_values().collect();
        branches.sort_by_key(|branch| Reverse(branch.total));
        branches
    }

    /// Visits every node, a parent before its children. The visitor also gets the node's key, and
    /// how many levels up the nearest caller with that key is. Totals count only nodes with no such
    /// caller.
    pub fn visit<Key: Copy + Eq + Hash>(
        &self,
        key_of: impl Fn(NodeId) -> Key,
        mut visitor: impl FnMut(NodeId, Key, Option<usize>),
    ) {
        // The depth of the innermost node on the path that has each key.
        let mut innermost: FxHashMap<Key, Option<usize>> = FxHashMap::default();
        // The key of each node on the path, and the entry of `innermost` to restore on leaving it.
        let mut path: Vec<(Key, Option<usize>)> = Vec::new();
        let mut pending: Vec<(NodeId, usize)> =
            self.roots().iter().rev().map(|&root| (root, 0)).collect();
        while let Some((node, depth)) = pending.pop() {
            innermost.extend(path.drain(depth..).rev());
            let key = key_of(node);
            let outer = innermost.insert(key, Some(depth)).flatten();
            path.push((key, outer));
            visitor(node, key, outer.map(|outer| depth - outer));
            pending.extend(self.children(node).iter().rev().map(|&child| (child, depth + 1)));
        }
    }
}
