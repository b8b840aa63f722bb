//! A flame graph as one SVG file, with its script inside.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::diff::stable_name;
use crate::profile::{EventId, Name, NodeId};
use crate::text::escape::{truncate, xml};
use crate::text::{SVG_CHARACTER_WIDTH, units};
use crate::{CallTree, Cost, Unit};

/// Frames below this fraction of the whole are left out. Zooming makes the others readable.
const MIN_WIDTH_FRACTION: f64 = 1e-4;
/// Browsers stall on more frames than this, and cannot draw a taller picture.
const MAX_FRAMES: usize = 50_000;
const MAX_LEVELS: usize = 1_000;

const LEVEL_HEIGHT: usize = 17;
const HEADER_HEIGHT: usize = 84;
/// The labels fit this width until the script measures the window.
const ASSUMED_WIDTH: f64 = 1200.0;

/// A profile to draw or to compare with.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub tree: &'a CallTree,
    pub event: EventId,
    /// Costs are divided by this.
    pub runs: usize,
}

pub struct Flame {
    pub svg: String,
    /// Whether stacks were cut to keep within the limits on frames and levels.
    pub is_cut: bool,
}

struct Frame<'a> {
    name: &'a str,
    level: usize,
    /// The cost of everything to the left of the frame, which gives its position.
    left: Cost,
    costs: Costs,
    base: Costs,
}

#[derive(Clone, Copy, Default)]
struct Costs {
    self_cost: Cost,
    total: Cost,
}

impl Side<'_> {
    fn costs(&self, nodes: &[NodeId]) -> Costs {
        let self_cost: Cost =
            nodes.iter().map(|&node| self.tree.measured_self_cost(node, self.event)).sum();
        let total: Cost = nodes.iter().map(|&node| self.tree.total(node, self.event)).sum();
        Costs { self_cost: self_cost.per(self.runs), total: total.per(self.runs) }
    }

    fn children(&self, nodes: &[NodeId]) -> Vec<NodeId> {
        nodes.iter().flat_map(|&node| self.tree.children(node)).copied().collect()
    }

    /// What each function is called in the picture. A differential graph uses stable names, so that
    /// functions match across a rebuild.
    fn labels(&self, is_differential: bool) -> Vec<String> {
        let names = self.tree.profile().names.iter();
        if is_differential {
            names.map(|name| stable_name(name).into_owned()).collect()
        } else {
            names.map(str::to_owned).collect()
        }
    }

    fn by_label<'b>(
        &self,
        nodes: &[NodeId],
        labels: &'b [String],
    ) -> FxHashMap<&'b str, Vec<NodeId>> {
        let mut groups: FxHashMap<&str, Vec<NodeId>> = FxHashMap::default();
        for &node in nodes {
            let Name(function) = self.tree.function(node);
            groups.entry(&labels[function as usize]).or_default().push(node);
        }
        groups
    }
}

/// Callers are above their callees, and siblings in the order of their names. With a base, a frame
/// is red if its self cost grew and blue if it shrank.
pub fn flame(title: &str, new: Side, base: Option<Side>) -> Flame {
    let labels = new.labels(base.is_some());
    let base_labels = base.map(|base| base.labels(true)).unwrap_or_default();
    let whole =
        |side: Side| Costs { self_cost: Cost::ZERO, total: side.costs(side.tree.roots()).total };
    let root = Frame {
        name: "all",
        level: 0,
        left: Cost::ZERO,
        costs: whole(new),
        base: base.map(whole).unwrap_or_default(),
    };
    let min_cost = root.costs.total.to_f64() * MIN_WIDTH_FRACTION;

    // The search is breadth first, so that the limit on frames cuts off the deepest ones. Each
    // pending entry holds the index of a frame, and its callees in the new and the base profile.
    let mut frames = vec![root];
    let mut pending = std::collections::VecDeque::from([(
        0,
        new.tree.roots().to_vec(),
        base.map(|base| base.tree.roots().to_vec()),
    )]);
    let mut is_cut = false;
    let mut removed = Cost::ZERO;
    while let Some((parent, nodes, base_nodes)) = pending.pop_front() {
        let level = frames[parent].level + 1;
        let mut left = frames[parent].left;
        let mut base_callees = base
            .zip(base_nodes)
            .map(|(base, nodes)| base.by_label(&nodes, &base_labels))
            .unwrap_or_default();
        let mut callees: Vec<_> = new.by_label(&nodes, &labels).into_iter().collect();
        callees.sort_unstable();
        for (name, nodes) in callees {
            let costs = new.costs(&nodes);
            let base_nodes = base_callees.remove(name).unwrap_or_default();
            let is_wide = costs.total > Cost::ZERO && costs.total.to_f64() >= min_cost;
            if is_wide && level < MAX_LEVELS && frames.len() < MAX_FRAMES {
                pending.push_back((
                    frames.len(),
                    new.children(&nodes),
                    base.map(|base| base.children(&base_nodes)),
                ));
                frames.push(Frame {
                    name,
                    level,
                    left,
                    costs,
                    base: base.map(|base| base.costs(&base_nodes)).unwrap_or_default(),
                });
            } else {
                is_cut |= is_wide;
            }
            left += costs.total;
        }
        // The callees that remain are only in the base.
        if let Some(base) = base {
            removed += base_callees.values().map(|nodes| base.costs(nodes).total).sum();
        }
    }
    let event = &new.tree.profile()[new.event];
    let picture = Picture { frames, unit: event.unit(), is_differential: base.is_some() };
    Flame { svg: picture.svg(title, &picture.subtitle(&event.name, removed)), is_cut }
}

struct Picture<'a> {
    /// The root comes first.
    frames: Vec<Frame<'a>>,
    unit: Unit,
    is_differential: bool,
}

impl Picture<'_> {
    fn subtitle(&self, event: &str, removed: Cost) -> String {
        let all = &self.frames[0];
        let cost = |cost| units::cost(cost, self.unit);
        if !self.is_differential {
            return format!("Total {event}: {}. Click a frame to zoom.", cost(all.costs.total));
        }
        let removed_note = if removed.is_zero() {
            String::new()
        } else {
            format!(" Stacks only in the base, not drawn: {}.", cost(removed))
        };
        format!(
            "Total {event} per run: {}, from {}. Red: self cost grew. Blue: it shrank.{removed_note}",
            cost(all.costs.total),
            cost(all.base.total)
        )
    }

    fn svg(&self, title: &str, subtitle: &str) -> String {
        let largest_change = self
            .frames
            .iter()
            .map(|frame| (frame.costs.self_cost - frame.base.self_cost).abs())
            .max()
            .unwrap_or_default();
        let levels = self.frames.last().map_or(0, |deepest| deepest.level + 1);
        format!(
            include_str!("page.svg"),
            height = HEADER_HEIGHT + (levels + 1) * LEVEL_HEIGHT,
            header = HEADER_HEIGHT,
            title = xml(title),
            subtitle = xml(subtitle),
            frames = self
                .frames
                .iter()
                .map(|frame| self.frame(frame, largest_change))
                .collect::<String>(),
            script = include_str!("script.js"),
        )
    }

    fn frame(&self, frame: &Frame, largest_change: Cost) -> String {
        let whole = self.frames[0].costs.total;
        let x = frame.left.percent_of(whole).unwrap_or(0.0);
        let width = frame.costs.total.percent_of(whole).unwrap_or(100.0);
        let total = units::cost(frame.costs.total, self.unit);
        let self_cost = units::cost(frame.costs.self_cost, self.unit);
        let mut details = format!("total {total} ({}), self {self_cost}", units::percent(width));
        let change = frame.costs.self_cost - frame.base.self_cost;
        if self.is_differential {
            let total_change = units::change(frame.costs.total - frame.base.total, self.unit);
            details += &format!(
                "; change in total {total_change}, in self {}",
                units::change(change, self.unit)
            );
        }
        let fill = if self.is_differential {
            change_colour(change, largest_change)
        } else {
            warm_colour(frame.name)
        };
        let label_length = ((width / 100.0 * ASSUMED_WIDTH - 6.0) / SVG_CHARACTER_WIDTH) as usize;
        format!(
            "<svg x=\"{x:.5}%\" y=\"{y}\" width=\"{width:.5}%\" height=\"{height}\"><title>{name}\n{details}</title>\
             <rect width=\"100%\" height=\"100%\" fill=\"{fill}\"/><text x=\"3\" y=\"12\">{label}</text></svg>\n",
            y = frame.level * LEVEL_HEIGHT,
            height = LEVEL_HEIGHT - 1,
            name = xml(frame.name),
            label = xml(&truncate(frame.name, if label_length < 3 { 0 } else { label_length })),
        )
    }
}

/// A name gets the same colour wherever it appears.
fn warm_colour(name: &str) -> String {
    let [red, green, blue, ..] = FxBuildHasher.hash_one(name).to_le_bytes();
    format!("#{:02x}{:02x}{:02x}", 235 + red % 20, 130 + green % 90, 60 + blue % 50)
}

fn change_colour(change: Cost, largest: Cost) -> String {
    let strength = change.abs().percent_of(largest).unwrap_or(0.0) / 100.0;
    let full: [f64; 3] =
        if change > Cost::ZERO { [240.0, 90.0, 75.0] } else { [90.0, 150.0, 230.0] };
    let [red, green, blue] = full.map(|full| (228.0 + (full - 228.0) * strength) as u8);
    format!("#{red:02x}{green:02x}{blue:02x}")
}
