//! What a profile says about an item of the outline, and what lies under it.

use std::cmp::Reverse;
use std::rc::Rc;

use funtrace_analysis::profile::{EventId, Name, NodeId, ThreadId};
use funtrace_analysis::{CallTree, Cost};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Above the top level, and never shown.
    Root,
    Event,
    /// `None` for all threads together.
    Thread(Option<ThreadId>),
    Call(Name),
    /// In a tree of callers, whose children are the functions that called it.
    Caller(Name),
}

/// What tells an item from its siblings in every version of a profile.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Key {
    Name(Rc<str>),
    /// A thread's id, as its name may come late in a file, and how many earlier threads had that id.
    Thread(u64, usize),
}

/// What the current profile says about an item.
pub struct ItemInfo {
    pub kind: Kind,
    pub name: Rc<str>,
    pub event: EventId,
    pub total: Cost,
    pub self_cost: Cost,
    /// The nodes merged into a call, a thread's outermost nodes, or the calls that a caller led to.
    pub nodes: Vec<NodeId>,
    /// For a caller, its own node above each of `nodes`.
    pub callers: Vec<NodeId>,
}

type Children = Vec<(Key, ItemInfo)>;

impl ItemInfo {
    pub fn new(kind: Kind, name: &str, event: EventId, total: Cost) -> ItemInfo {
        ItemInfo {
            kind,
            name: name.into(),
            event,
            total,
            self_cost: Cost::ZERO,
            nodes: Vec::new(),
            callers: Vec::new(),
        }
    }

    pub fn function(&self) -> Option<Name> {
        match self.kind {
            Kind::Call(function) | Kind::Caller(function) => Some(function),
            _ => None,
        }
    }

    pub fn has_children(&self, tree: &CallTree) -> bool {
        let is_shown = |&node: &NodeId| is_shown_under(tree, node, self.event);
        match self.kind {
            Kind::Root | Kind::Thread(_) => true,
            Kind::Event => tree.roots().iter().any(is_shown),
            Kind::Call(_) => self.nodes.iter().flat_map(|&node| tree.children(node)).any(is_shown),
            Kind::Caller(_) => {
                self.callers.iter().any(|&node| tree.profile()[node].parent.is_some())
            }
        }
    }

    pub fn children(&self, tree: &CallTree) -> Children {
        let profile = tree.profile();
        let event = self.event;
        match self.kind {
            Kind::Root => {
                let of_event = |id: EventId| {
                    ItemInfo::new(Kind::Event, &profile[id].name, id, tree.event_total(id))
                };
                profile.events().map(of_event).map(by_name).collect()
            }
            Kind::Event => threads(tree, event),
            Kind::Thread(_) => calls(tree, event, self.nodes.iter()),
            Kind::Call(_) => {
                calls(tree, event, self.nodes.iter().flat_map(|&node| tree.children(node)))
            }
            Kind::Caller(_) => {
                let pairs = self.nodes.iter().zip(&self.callers);
                callers(
                    tree,
                    event,
                    pairs.filter_map(|(&node, &caller)| Some((node, profile[caller].parent?))),
                )
            }
        }
    }
}

/// The top of a tree of callers: a function's outermost calls, so that recursion counts once.
pub fn callee(tree: &CallTree, event: &str, function: &str) -> Children {
    let profile = tree.profile();
    let (Some(event), Some(function)) = (profile.find_event(event), profile.names.find(function))
    else {
        return Vec::new();
    };
    let nodes = outermost(tree, |node| tree.function(node) == function);
    let nodes = nodes.filter(|&node| is_shown_under(tree, node, event));
    callers(tree, event, nodes.map(|node| (node, node)))
}

/// What is under an event when its threads are merged.
pub fn all_threads(tree: &CallTree, event: EventId) -> Children {
    let info = ItemInfo::new(Kind::Thread(None), "all threads", event, tree.event_total(event));
    vec![by_name(ItemInfo { nodes: tree.roots().to_vec(), ..info })]
}

/// The nodes that match and have no caller that does.
pub fn outermost(
    tree: &CallTree,
    matches: impl Fn(NodeId) -> bool,
) -> impl Iterator<Item = NodeId> {
    let profile = tree.profile();
    let mut is_covered = vec![false; profile.nodes().len()];
    profile.nodes().filter(move |&node| {
        let is_inside = profile[node].parent.is_some_and(|parent| is_covered[parent.index()]);
        is_covered[node.index()] = is_inside || matches(node);
        is_covered[node.index()] && !is_inside
    })
}

/// Whether a node is shown under an event. With several events, most nodes belong to only some.
pub fn is_shown_under(tree: &CallTree, node: NodeId, event: EventId) -> bool {
    let profile = tree.profile();
    // Hundreds of functions may be culled, and those with no calls left would fill the screen.
    let is_only_culled =
        || profile.calls(node) == 0 && profile.culled.contains(&tree.function(node));
    !tree.total(node, event).is_zero() || (profile.events().len() == 1 && !is_only_culled())
}

fn by_name(info: ItemInfo) -> (Key, ItemInfo) {
    (Key::Name(info.name.clone()), info)
}

fn threads(tree: &CallTree, event: EventId) -> Children {
    let profile = tree.profile();
    let mut uses = FxHashMap::default();
    let key = |id: ThreadId| match profile[id].tid {
        Some(tid) => Key::Thread(tid, *uses.entry(tid).and_modify(|uses| *uses += 1).or_default()),
        None => Key::Name(profile[id].name.as_str().into()),
    };
    let keys: Vec<Key> = profile.threads().map(key).collect();
    let roots = tree.roots().iter().copied().filter(|&root| is_shown_under(tree, root, event));
    let threads =
        tree.branches(roots, event, |root| profile[root].thread).into_iter().map(|branch| {
            let info = ItemInfo::new(
                Kind::Thread(Some(branch.key)),
                &profile[branch.key].label(),
                event,
                branch.total,
            );
            (keys[branch.key.index()].clone(), ItemInfo { nodes: branch.nodes, ..info })
        });
    threads.collect()
}

fn calls<'a>(tree: &CallTree, event: EventId, nodes: impl Iterator<Item = &'a NodeId>) -> Children {
    let nodes = nodes.copied().filter(|&node| is_shown_under(tree, node, event));
    let calls = tree.branches(nodes, event, |node| tree.function(node)).into_iter().map(|branch| {
        let info =
            ItemInfo::new(Kind::Call(branch.key), &tree.profile()[branch.key], event, branch.total);
        ItemInfo { self_cost: branch.self_cost, nodes: branch.nodes, ..info }
    });
    calls.map(by_name).collect()
}

/// Merges pairs of a call and one of its callers by the caller's function.
fn callers(
    tree: &CallTree,
    event: EventId,
    pairs: impl Iterator<Item = (NodeId, NodeId)>,
) -> Children {
    let mut merged: FxHashMap<Name, ItemInfo> = FxHashMap::default();
    for (node, caller) in pairs {
        let function = tree.function(caller);
        let new =
            || ItemInfo::new(Kind::Caller(function), &tree.profile()[function], event, Cost::ZERO);
        let info = merged.entry(function).or_insert_with(new);
        info.total += tree.total(node, event);
        info.self_cost += tree.measured_self_cost(node, event);
        info.nodes.push(node);
        info.callers.push(caller);
    }
    let mut callers: Children = merged.into_values().map(by_name).collect();
    callers.sort_by_key(|(_, info)| (Reverse(info.total), info.function()));
    callers
}
