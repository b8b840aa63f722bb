//! Finding functions by their names or a part of them, anywhere in the profile.

use std::cmp::Reverse;

use funtrace_analysis::profile::{EventId, NodeId};
use funtrace_analysis::{CallTree, Cost};
use funtrace_decoder::names::FunctionName;
use ratatui::style::{Color, Style};

use super::items::{self, ItemInfo};
use super::outline::{ItemId, Outline};

pub const MATCH: Style = Style::new().fg(Color::Indexed(231)).bg(Color::Indexed(127)).underlined();

#[derive(Default)]
pub struct Search {
    text: String,
    pub is_typing: bool,
    found: Option<Found>,
}

/// The matches in one event.
struct Found {
    event: EventId,
    /// The largest first.
    nodes: Vec<NodeId>,
    /// The match that the cursor was last moved to.
    position: Option<usize>,
    /// The cost of the matches and of what they call.
    total: Cost,
}

impl Search {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn edit(&mut self) -> &mut String {
        self.forget_matches();
        &mut self.text
    }

    pub fn forget_matches(&mut self) {
        self.found = None;
    }

    pub fn matches(&self, info: &ItemInfo) -> bool {
        info.function().is_some() && self.is_in(&info.name)
    }

    /// The text is any part of the name, or a `FunctionName`. A part in lower case matches either case.
    fn is_in(&self, name: &str) -> bool {
        let ignores_case = || !self.text.contains(char::is_uppercase);
        !self.text.is_empty()
            && (name.contains(&self.text)
                || (ignores_case() && name.to_lowercase().contains(&self.text))
                || FunctionName::new(&self.text).matches(name))
    }

    /// The next match in the cursor's event, or the one before. It wraps around.
    pub fn step(
        &mut self,
        outline: &mut Outline,
        cursor: ItemId,
        is_backward: bool,
    ) -> Option<ItemId> {
        let event = outline[cursor].event;
        let Found { nodes, position, .. } = self.found(outline.tree(), event);
        for _ in 0..nodes.len() {
            let next = if is_backward {
                position.unwrap_or(0).checked_sub(1).unwrap_or(nodes.len() - 1)
            } else {
                position.map_or(0, |last| (last + 1) % nodes.len())
            };
            *position = Some(next);
            // An item merges the calls made from different lines, and is visited once.
            let item = outline.item_of(nodes[next], event);
            if item.is_some_and(|item| outline.largest_node(item) == Some(nodes[next])) {
                return item;
            }
        }
        None
    }

    /// What the matches in this event cost together, or `None` if there are none.
    pub fn total(&mut self, tree: &CallTree, event: EventId) -> Option<Cost> {
        let found = self.found(tree, event);
        (!found.nodes.is_empty()).then_some(found.total)
    }

    fn found(&mut self, tree: &CallTree, event: EventId) -> &mut Found {
        let known = self.found.take().filter(|found| found.event == event);
        let found = known.unwrap_or_else(|| self.find(tree, event));
        self.found.insert(found)
    }

    fn find(&self, tree: &CallTree, event: EventId) -> Found {
        let by_name: Vec<bool> = tree.profile().names.iter().map(|name| self.is_in(name)).collect();
        let matches = |node| {
            by_name[tree.function(node).0 as usize] && items::is_shown_under(tree, node, event)
        };
        let mut nodes: Vec<NodeId> = tree.profile().nodes().filter(|&node| matches(node)).collect();
        nodes.sort_by_cached_key(|&node| Reverse(tree.total(node, event)));
        let total = items::outermost(tree, matches).map(|node| tree.total(node, event)).sum();
        Found { event, nodes, position: None, total }
    }
}
