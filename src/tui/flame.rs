//! The Flame Graph tab. It hangs from the top, as the Report tab does, and shows the cursor's event.

use std::hash::BuildHasher;
use std::ops::Range;

use funtrace_analysis::text::escape;
use funtrace_decoder::names::abbreviate;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Position, Rect};
use ratatui::style::{Color, Style};
use rustc_hash::FxBuildHasher;

use super::items::{ItemInfo, Kind};
use super::outline::{ItemId, Outline};
use super::search::{MATCH, Search};

/// Of the 256 standard colours: oranges and yellows on which black is easy to read.
const WARM_COLORS: [u8; 10] = [173, 179, 208, 209, 214, 215, 216, 220, 221, 222];
const BLACK: Color = Color::Indexed(16);
/// White on blue, and reversed where there is no colour.
const SELECTED: Style =
    Style::new().fg(Color::Indexed(26)).bg(Color::Indexed(231)).reversed().bold();
/// Separates neighbouring boxes, even where there is no colour.
const EDGE: &str = "▏";

#[derive(Default)]
pub struct Flame {
    /// The items zoomed into, each inside the one before.
    zooms: Vec<ItemId>,
    /// The depth at the top of the screen.
    scroll: usize,
    /// Where the items were last drawn.
    boxes: Vec<(Rect, ItemId)>,
}

impl Flame {
    pub fn zoom(&self) -> Option<ItemId> {
        self.zooms.last().copied()
    }

    /// Drops the zooms into items that a new profile does not have.
    pub fn refresh(&mut self, outline: &mut Outline) {
        self.zooms.retain(|&zoom| outline.nearest_existing(zoom) == zoom);
        self.boxes.clear();
    }

    /// Returns where the cursor goes.
    pub fn key(&mut self, key: KeyCode, outline: &mut Outline, cursor: ItemId) -> Option<ItemId> {
        let zoom_path = self.zoom_path(outline, cursor);
        let depth = outline.depth(cursor);
        let siblings = outline.siblings(cursor);
        let position = siblings.iter().position(|&id| id == cursor)?;
        match key {
            KeyCode::Up => outline.parent(cursor),
            KeyCode::Down => {
                zoom_path.get(depth + 1).copied().or(outline.children(cursor).first().copied())
            }
            KeyCode::Left => Some(siblings[position.checked_sub(1)?]),
            KeyCode::Right => siblings.get(position + 1).copied(),
            KeyCode::Home => zoom_path.first().copied(),
            KeyCode::Enter => {
                self.zooms.retain(|&zoom| outline.depth(zoom) < depth);
                if depth > 0 {
                    self.zooms.push(cursor);
                }
                None
            }
            KeyCode::Esc | KeyCode::Backspace => {
                self.zooms.pop();
                None
            }
            _ => None,
        }
    }

    pub fn item_at(&self, at: Position) -> Option<ItemId> {
        self.boxes.iter().rfind(|(area, _)| area.contains(at)).map(|&(_, id)| id)
    }

    pub fn draw(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        outline: &mut Outline,
        cursor: ItemId,
        search: &Search,
    ) {
        let zoom_path = self.zoom_path(outline, cursor);
        self.lay_out(area, outline, &zoom_path, cursor);
        for &(area, id) in &self.boxes {
            let is_above_zoom = outline.depth(id) + 1 < zoom_path.len();
            let style = match &outline[id] {
                _ if id == cursor => Style::reset().patch(SELECTED),
                info if search.matches(info) => Style::reset().patch(MATCH),
                info => Style::reset().fg(BLACK).bg(color(info, is_above_zoom)),
            };
            let room = usize::from(area.width) - 1;
            let label = outline.label(id);
            let label = abbreviate(&label, |text| escape::width(text) <= room);
            let with_share = format!("{label} {}", outline.share(id, outline[id].total));
            let text = match room {
                _ if escape::width(&with_share) <= room => with_share.into(),
                2.. => escape::truncate(&label, room),
                _ => "".into(),
            };
            buffer.set_style(area, style);
            buffer.set_stringn(area.x, area.y, format!("{EDGE}{text}"), area.width.into(), style);
        }
    }

    /// The items that take the whole width: from the event to the zoom. Zooms out as far as it takes
    /// to have the cursor in view.
    fn zoom_path(&mut self, outline: &Outline, cursor: ItemId) -> Vec<ItemId> {
        let path = outline.path(cursor);
        let is_in_line =
            |zoom: ItemId| path.contains(&zoom) || outline.path(zoom).contains(&cursor);
        while self.zooms.pop_if(|zoom| !is_in_line(*zoom)).is_some() {}
        outline.path(self.zoom().or(path.first().copied()).unwrap_or(Outline::ROOT))
    }

    fn lay_out(&mut self, area: Rect, outline: &mut Outline, zoom_path: &[ItemId], cursor: ItemId) {
        self.boxes.clear();
        let Some(&top) = zoom_path.first().filter(|_| !area.is_empty()) else { return };
        let height = usize::from(area.height);
        let depth = outline.depth(cursor);
        // A few of the cursor's callees stay in view.
        let above = height / 4;
        let below = height / 3;
        self.scroll = self
            .scroll
            .min(depth.saturating_sub(above))
            .max((depth + below + 1).saturating_sub(height));

        let path = outline.path(cursor);
        let mut pending = vec![(top, 0.0..f64::from(area.width))];
        while let Some((id, span)) = pending.pop() {
            let depth = outline.depth(id);
            if let Some(line) = depth.checked_sub(self.scroll) {
                // What leads to the cursor gets a cell however small it is.
                let left = (span.start.round() as u16).min(area.width - 1);
                let right = (span.end.round() as u16).clamp(left + 1, area.width);
                let cells = Rect::new(area.x + left, area.y + line as u16, right - left, 1);
                self.boxes.push((cells, id));
            }
            if depth + 1 >= self.scroll + height {
                continue;
            }
            if let Some(&next) = zoom_path.get(depth + 1) {
                pending.push((next, span));
                continue;
            }
            let leads_to_cursor = |child: &ItemId| path.get(depth + 1) == Some(child);
            let first_child = pending.len();
            pending.extend(divide(outline, id, span).into_iter().filter(|(child, span)| {
                span.start.round() < span.end.round() || leads_to_cursor(child)
            }));
            // It is laid out last, so that it is drawn over its neighbour.
            pending[first_child..].sort_by_key(|(child, _)| !leads_to_cursor(child));
        }
    }
}

/// Shares an item's columns out among its children.
fn divide(outline: &mut Outline, id: ItemId, span: Range<f64>) -> Vec<(ItemId, Range<f64>)> {
    let mut end = span.start;
    let children = outline.children(id);
    let spans = children.iter().map(|&child| {
        let share = outline[child].total.percent_of(outline[id].total).unwrap_or_default() / 100.0;
        let start = end;
        end = span.end.min(start + share.max(0.0) * (span.end - span.start));
        (child, start..end)
    });
    spans.collect()
}

/// A function keeps its colour from place to place.
fn color(info: &ItemInfo, is_above_zoom: bool) -> Color {
    Color::Indexed(match info.kind {
        _ if is_above_zoom => 246,
        Kind::Root | Kind::Event => 151,
        Kind::Thread(_) => 152,
        _ => WARM_COLORS[FxBuildHasher.hash_one(&info.name) as usize % WARM_COLORS.len()],
    })
}
