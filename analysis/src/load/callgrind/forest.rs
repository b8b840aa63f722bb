//! Sleator and Tarjan's link-cut trees: a forest whose edges have costs, and in which the path from a
//! node to its root can be searched and changed in logarithmic time.
//!
//! The forest is divided into paths. Each path is kept as a splay tree, with the nodes that are nearer
//! to the root on the left.

use crate::Cost;

const LEFT: usize = 0;
const RIGHT: usize = 1;

pub struct Forest(Vec<Node>);

#[derive(Clone, Copy, Default)]
struct Node {
    /// In the splay tree. For the top of one, the node of the forest that its path hangs from.
    parent: Option<usize>,
    children: [Option<usize>; 2],
    /// Of the node's edge towards the root. A root has none.
    cost: Option<Cost>,
    /// The least cost in the node's splay subtree.
    least: Option<Cost>,
    /// What is still to be subtracted from both children's subtrees.
    pending: Cost,
}

/// An edge, named by the node that it leads from.
#[derive(Clone, Copy)]
pub struct Edge {
    pub from: usize,
    pub cost: Cost,
}

impl Forest {
    /// Every node is a root at first.
    pub fn new(nodes: usize) -> Forest {
        Forest(vec![Node::default(); nodes])
    }

    pub fn root(&mut self, node: usize) -> usize {
        if self.0[node].cost.is_none() {
            return node;
        }
        self.expose(node);
        let mut root = node;
        while let Some(nearer) = self.0[root].children[LEFT] {
            root = nearer;
        }
        self.splay(root);
        root
    }

    /// Hangs a root under a node of another tree.
    pub fn link(&mut self, root: usize, parent: usize, cost: Cost) {
        self.expose(root);
        self.0[root] = Node { parent: Some(parent), cost: Some(cost), ..Node::default() };
        self.update(root);
    }

    /// Makes the node a root, and returns the cost of the edge that it had.
    pub fn cut(&mut self, node: usize) -> Option<Cost> {
        self.0[node].cost?;
        self.expose(node);
        if let Some(nearer) = self.0[node].children[LEFT] {
            self.0[nearer].parent = None;
        }
        std::mem::take(&mut self.0[node]).cost
    }

    /// Subtracts from the cost of every edge between the node and its root.
    pub fn subtract(&mut self, node: usize, amount: Cost) {
        self.expose(node);
        self.subtract_in_subtree(node, amount);
    }

    /// The cheapest edge between the node and its root. Of equals, the one nearest to the root.
    pub fn cheapest(&mut self, node: usize) -> Option<Edge> {
        self.expose(node);
        self.cheapest_in_subtree(node)
    }

    /// The same, of the edges before the node's path joins that of `other`, which is in its tree.
    pub fn cheapest_before_joining(&mut self, node: usize, other: usize) -> Option<Edge> {
        self.expose(other);
        let junction = self.expose(node);
        self.splay(junction);
        self.cheapest_in_subtree(self.0[junction].children[RIGHT]?)
    }

    fn cheapest_in_subtree(&mut self, mut node: usize) -> Option<Edge> {
        let cost = self.0[node].least?;
        loop {
            self.push_down(node);
            let [left, right] = self.0[node].children;
            node = match left.filter(|&left| self.0[left].least == Some(cost)) {
                Some(left) => left,
                None if self.0[node].cost == Some(cost) => break,
                None => right?,
            };
        }
        self.splay(node);
        Some(Edge { from: node, cost })
    }

    /// Makes the path from the root to `node` one splay tree, with `node` at its top. Returns the
    /// node at which it joins the path that was exposed before.
    fn expose(&mut self, node: usize) -> usize {
        let mut farther = None;
        let mut next = Some(node);
        while let Some(current) = next {
            self.splay(current);
            self.0[current].children[RIGHT] = farther;
            self.update(current);
            farther = Some(current);
            next = self.0[current].parent;
        }
        self.splay(node);
        farther.unwrap_or(node)
    }

    /// Moves a node to the top of its splay tree.
    fn splay(&mut self, node: usize) {
        while let Some((parent, side)) = self.splay_parent(node) {
            if let Some((_, parents_side)) = self.splay_parent(parent) {
                self.rotate(if side == parents_side { parent } else { node });
            }
            self.rotate(node);
        }
        self.push_down(node);
    }

    /// The node's parent in its splay tree, and which of its children the node is.
    fn splay_parent(&self, node: usize) -> Option<(usize, usize)> {
        let parent = self.0[node].parent?;
        Some((parent, self.0[parent].children.iter().position(|&child| child == Some(node))?))
    }

    /// Moves a node above its parent.
    fn rotate(&mut self, node: usize) {
        let Some((parent, side)) = self.splay_parent(node) else { return };
        self.push_down(parent);
        self.push_down(node);
        if let Some((grandparent, parents_side)) = self.splay_parent(parent) {
            self.0[grandparent].children[parents_side] = Some(node);
        }
        self.0[node].parent = self.0[parent].parent.replace(node);
        let inner = self.0[node].children[1 - side].replace(parent);
        self.0[parent].children[side] = inner;
        if let Some(inner) = inner {
            self.0[inner].parent = Some(parent);
        }
        // The node now has the very subtree that its parent had.
        self.0[node].least = self.0[parent].least;
        self.update(parent);
    }

    fn update(&mut self, node: usize) {
        let mut least = self.0[node].cost;
        for side in [LEFT, RIGHT] {
            if let Some(child) = self.0[node].children[side]
                && let Some(below) = self.0[child].least
                && least.is_none_or(|least| below < least)
            {
                least = Some(below);
            }
        }
        self.0[node].least = least;
    }

    fn push_down(&mut self, node: usize) {
        if !self.0[node].pending.is_zero() {
            let pending = std::mem::take(&mut self.0[node].pending);
            for child in self.0[node].children.into_iter().flatten() {
                self.subtract_in_subtree(child, pending);
            }
        }
    }

    fn subtract_in_subtree(&mut self, node: usize, amount: Cost) {
        let node = &mut self.0[node];
        node.cost = node.cost.map(|cost| cost - amount);
        node.least = node.least.map(|cost| cost - amount);
        node.pending += amount;
    }
}
