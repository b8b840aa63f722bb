//! The tree that the views show: events, their threads, and their calls.
//!
//! Items are made when their parent is first opened. An item is known by its path of names, so
//! its id, and whether it is open, outlast the profile that it was made from.

use std::cmp::Reverse;
use std::iter;
use std::ops::Index;
use std::rc::Rc;

use funtrace_analysis::profile::{EventId, NodeId};
use funtrace_analysis::text::{escape, units};
use funtrace_analysis::{CallTree, Cost};
use funtrace_decoder::probe::is_sampled;
use rustc_hash::FxHashMap;

use super::items::{self, ItemInfo, Key, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ItemId(usize);

struct Item {
    info: ItemInfo,
    parent: ItemId,
    depth: usize,
    is_open: bool,
    /// The version of the profile that `info` is from.
    version: u32,
    children: Option<Rc<[ItemId]>>,
}

pub struct Outline {
    tree: Rc<CallTree>,
    version: u32,
    merges_threads: bool,
    /// For a tree of callers, the names of its event and its function.
    callee: Option<(String, Rc<str>)>,
    items: Vec<Item>,
    ids: FxHashMap<(ItemId, Key), ItemId>,
}

impl Outline {
    pub const ROOT: ItemId = ItemId(0);

    pub fn new(tree: Rc<CallTree>) -> Outline {
        let info = ItemInfo::new(Kind::Root, "", EventId::default(), Cost::ZERO);
        let root = Item {
            info,
            parent: Outline::ROOT,
            depth: 0,
            is_open: true,
            version: 0,
            children: None,
        };
        Outline {
            tree,
            version: 0,
            merges_threads: false,
            callee: None,
            items: vec![root],
            ids: FxHashMap::default(),
        }
    }

    /// The tree of all that calls the item's function, on any thread.
    pub fn callers_of(&self, id: ItemId) -> Option<Outline> {
        let ItemInfo { kind: Kind::Call(_) | Kind::Caller(_), name, event, .. } = &self[id] else {
            return None;
        };
        let callee = Some((self.tree.profile()[*event].name.clone(), name.clone()));
        Some(Outline { callee, ..Outline::new(self.tree.clone()) })
    }

    /// A new outline of this profile, with the threads apart if they were merged, or the reverse.
    pub fn regrouped(&self) -> Outline {
        Outline { merges_threads: !self.merges_threads, ..Outline::new(self.tree.clone()) }
    }

    pub fn tree(&self) -> &Rc<CallTree> {
        &self.tree
    }

    /// Any id kept from before must go through [`Outline::nearest_existing`].
    pub fn replace_tree(&mut self, tree: Rc<CallTree>) {
        self.tree = tree;
        self.version += 1;
        self.items[0].version = self.version;
        self.items[0].children = None;
    }

    /// The item if the profile has it, or else its nearest ancestor that it has.
    pub fn nearest_existing(&mut self, id: ItemId) -> ItemId {
        let mut nearest_existing = Outline::ROOT;
        for step in self.path(id) {
            self.children(nearest_existing);
            if self.items[step.0].version != self.version {
                break;
            }
            nearest_existing = step;
        }
        nearest_existing
    }

    /// `None` at the top level.
    pub fn parent(&self, id: ItemId) -> Option<ItemId> {
        let parent = self.items[id.0].parent;
        (parent != Outline::ROOT).then_some(parent)
    }

    /// From the top level down to the item.
    pub fn path(&self, id: ItemId) -> Vec<ItemId> {
        let last = (id != Outline::ROOT).then_some(id);
        let mut path: Vec<ItemId> = iter::successors(last, |&id| self.parent(id)).collect();
        path.reverse();
        path
    }

    /// 0 at the top level.
    pub fn depth(&self, id: ItemId) -> usize {
        self.items[id.0].depth.saturating_sub(1)
    }

    pub fn is_open(&self, id: ItemId) -> bool {
        self.items[id.0].is_open
    }

    pub fn set_open(&mut self, id: ItemId, is_open: bool) {
        self.items[id.0].is_open = is_open || id == Outline::ROOT;
    }

    pub fn close_all(&mut self) {
        for item in &mut self.items[1..] {
            item.is_open = false;
        }
    }

    /// Opens the item, its largest child, and so on.
    pub fn open_hottest_path(&mut self, mut id: ItemId) {
        while let Some(&largest) = self.children(id).first() {
            self.set_open(id, true);
            id = largest;
        }
    }

    /// Events in the order first seen, and anything else largest first.
    pub fn children(&mut self, id: ItemId) -> Rc<[ItemId]> {
        if let Some(children) = &self.items[id.0].children {
            return children.clone();
        }
        let children = match &self.callee {
            Some((event, name)) if id == Outline::ROOT => items::callee(&self.tree, event, name),
            _ if self.merges_threads && self[id].kind == Kind::Event => {
                items::all_threads(&self.tree, self[id].event)
            }
            _ => self[id].children(&self.tree),
        };
        let children: Rc<[_]> =
            children.into_iter().map(|(key, info)| self.insert_item(id, key, info)).collect();
        self.items[id.0].children.insert(children).clone()
    }

    pub fn siblings(&mut self, id: ItemId) -> Rc<[ItemId]> {
        self.children(self.items[id.0].parent)
    }

    /// Does not make the children.
    pub fn has_children(&self, id: ItemId) -> bool {
        self[id].has_children(&self.tree)
    }

    /// The item that a node is merged into.
    pub fn item_of(&mut self, node: NodeId, event: EventId) -> Option<ItemId> {
        let tree = self.tree.clone();
        let stack: Vec<NodeId> =
            iter::successors(Some(node), |&node| tree.profile()[node].parent).collect();
        let calls = stack.iter().rev().map(|&node| Kind::Call(tree.function(node)));
        let thread = (!self.merges_threads).then_some(tree.profile()[node].thread);
        let mut kinds = iter::once(Kind::Thread(thread)).chain(calls);
        let top = *self.children(Outline::ROOT).get(event.index())?;
        kinds.try_fold(top, |id, kind| {
            self.children(id).iter().copied().find(|&child| self[child].kind == kind)
        })
    }

    /// The largest of the nodes that an item merges.
    pub fn largest_node(&self, id: ItemId) -> Option<NodeId> {
        let ItemInfo { nodes, event, .. } = &self[id];
        nodes.iter().copied().min_by_key(|&node| (Reverse(self.tree.total(node, *event)), node))
    }

    /// The number of calls, for a function in an input that counts them.
    pub fn calls(&self, id: ItemId) -> Option<u64> {
        let profile = self.tree.profile();
        let info = &self[id];
        let calls = info.nodes.iter().map(|&node| profile.calls(node));
        let is_counted =
            info.function().is_some() && profile.has_calls() && !is_sampled(&info.name);
        is_counted.then(|| calls.fold(0, u64::saturating_add))
    }

    /// The name, safe to put on a terminal.
    pub fn label(&self, id: ItemId) -> String {
        let info = &self[id];
        let name = if info.name.is_empty() { "(no name)" } else { &info.name };
        let is_culled =
            info.function().is_some_and(|name| self.tree.profile().culled.contains(&name));
        format!("{}{}", escape::terminal(name), if is_culled { " [culled]" } else { "" })
    }

    /// A function's source file and line, or else its module.
    pub fn location(&self, id: ItemId) -> Option<String> {
        let profile = self.tree.profile();
        let info = &self[id];
        let node = info.callers.first().copied().or_else(|| self.largest_node(id));
        let frame = &profile[profile[info.function().and(node)?].frame];
        let location = match (&profile[frame.file], frame.line) {
            ("", _) => profile[frame.module].to_owned(),
            (file, 0) => file.to_owned(),
            (file, line) => format!("{file}:{line}"),
        };
        (!info.name.contains(&location)).then(|| escape::terminal(&location).into_owned())
    }

    /// A cost in the item's unit.
    pub fn amount(&self, id: ItemId, cost: Cost) -> String {
        units::cost(cost, self.tree.profile()[self[id].event].unit())
    }

    /// A cost as a percentage of the item's event.
    pub fn share(&self, id: ItemId, cost: Cost) -> String {
        units::percent(cost.percent_of(self.tree.event_total(self[id].event)).unwrap_or_default())
    }

    /// Adds an item, or updates the one that had this key in an earlier profile.
    fn insert_item(&mut self, parent: ItemId, key: Key, info: ItemInfo) -> ItemId {
        let depth = self.items[parent.0].depth + 1;
        let version = self.version;
        let item = Item { info, parent, depth, is_open: false, version, children: None };
        let id = *self.ids.entry((parent, key)).or_insert(ItemId(self.items.len()));
        match self.items.get_mut(id.0) {
            Some(old) => *old = Item { is_open: old.is_open, ..item },
            None => self.items.push(item),
        }
        id
    }
}

impl Index<ItemId> for Outline {
    type Output = ItemInfo;

    fn index(&self, id: ItemId) -> &ItemInfo {
        &self.items[id.0].info
    }
}
