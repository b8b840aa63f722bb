//! Totals when a cost counts only towards its nearest callers, in time that does not depend on how many.

use super::{Key, Row};
use crate::profile::{EventId, IndexMap, NodeId};
use crate::{CallTree, Cost};

pub struct Propagation<'a> {
    tree: &'a CallTree,
    /// How many callers up a cost counts.
    levels: usize,
    /// By event and node: the cost under the node that is too deep to count towards it.
    too_deep: Vec<Vec<Cost>>,
}

/// A node on the path from a root to the node that is being visited.
struct Ancestor {
    node: NodeId,
    key: Option<Key>,
    /// The depth and the node of the latest descendant that had the same key, with none in between.
    namesake: Option<(usize, NodeId)>,
}

impl<'a> Propagation<'a> {
    pub fn new(tree: &'a CallTree, levels: usize) -> Propagation<'a> {
        let profile = tree.profile();
        let mut too_deep = vec![vec![Cost::ZERO; profile.nodes().len()]; profile.events().len()];
        let mut path: Vec<NodeId> = Vec::new();
        tree.visit(
            |_| (),
            |node, (), _| {
                while path.pop_if(|last| Some(*last) != profile[node].parent).is_some() {}
                if let Some(beyond_reach) = path.iter().rev().nth(levels) {
                    for event in profile.events() {
                        too_deep[event.index()][beyond_reach.index()] += tree.total(node, event);
                    }
                }
                path.push(node);
            },
        );
        Propagation { tree, levels, too_deep }
    }

    /// The cost of a node, and of the callees that are near enough.
    pub fn total(&self, node: NodeId, event: EventId) -> Cost {
        self.tree.total(node, event) - self.too_deep[event.index()][node.index()]
    }

    /// Adds each cost to the row of each different key within its reach.
    ///
    /// The keys within reach are a window that slides down the tree. Where a key enters it, the key
    /// gets the whole subtree's cost, and where a key leaves it, the key gives that subtree's cost back.
    pub fn add_totals(
        &self,
        key_of: impl Fn(NodeId) -> Option<Key>,
        rows: &mut IndexMap<Key, Row>,
    ) {
        let profile = self.tree.profile();
        let mut change = |key: Option<Key>, node, apply: fn(Cost, Cost) -> Cost| {
            let Some(row) = key.and_then(|key| rows.get_mut(&key)) else { return };
            for (total, event) in row.totals.iter_mut().zip(profile.events()) {
                *total = apply(*total, self.tree.total(node, event));
            }
        };
        let mut path: Vec<Ancestor> = Vec::new();
        self.tree.visit(key_of, |node, key, levels_to_namesake| {
            while path.pop_if(|last| Some(last.node) != profile[node].parent).is_some() {}
            let depth = path.len();
            if let Some(up) = levels_to_namesake {
                path[depth - up].namesake = Some((depth, node));
            }
            path.push(Ancestor { node, key, namesake: None });

            let was_in_window = levels_to_namesake.is_some_and(|up| up - 1 <= self.levels);
            if !was_in_window {
                change(key, node, |total, cost| total + cost);
            }
            let is_on_path = |(depth, node): (usize, NodeId)| {
                path.get(depth).is_some_and(|ancestor| ancestor.node == node)
            };
            if let Some(leaving) = path[..depth].iter().rev().nth(self.levels)
                && !leaving.namesake.is_some_and(is_on_path)
            {
                change(leaving.key, node, |total, cost| total - cost);
            }
        });
    }
}
