//! An outline as rows that open and close: the Report tab and the callers view.

use std::ops::Range;
use std::rc::Rc;

use funtrace_analysis::text::{escape, units};
use funtrace_analysis::{CallTree, Unit};
use funtrace_decoder::names::abbreviate;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Position, Rect};
use ratatui::style::{Color, Style};

use super::items::Kind;
use super::outline::{ItemId, Outline};
use super::search::{MATCH, Search};

const INDENT: usize = 2;
/// Columns of numbers are left out until the names have this much room.
const ROOM_FOR_NAMES: usize = 32;

struct Column {
    title: &'static str,
    width: usize,
    text: fn(&Outline, ItemId) -> Option<String>,
}

/// The last is the first to be left out.
const COLUMNS: [Column; 4] = [
    Column { title: "total%", width: 6, text: |items, id| Some(items.share(id, items[id].total)) },
    Column {
        title: "self%",
        width: 6,
        text: |items, id| items[id].function().map(|_| items.share(id, items[id].self_cost)),
    },
    Column { title: "total", width: 8, text: |items, id| Some(items.amount(id, items[id].total)) },
    Column {
        title: "calls",
        width: 8,
        text: |items, id| Some(units::cost(items.calls(id)?.into(), Unit::Count)),
    },
];

pub struct Report {
    pub outline: Outline,
    /// `Outline::ROOT` while there is nothing to show.
    pub cursor: ItemId,
    rows: Vec<ItemId>,
    /// The first row on the screen.
    scroll: usize,
    /// Where the rows were last drawn.
    area: Rect,
}

impl Report {
    /// Starts with the hottest path open.
    pub fn new(mut outline: Outline) -> Report {
        outline.open_hottest_path(Outline::ROOT);
        let mut report = Report {
            outline,
            cursor: Outline::ROOT,
            rows: Vec::new(),
            scroll: 0,
            area: Rect::ZERO,
        };
        report.list_rows();
        report
    }

    /// Keeps the open items open, and the cursor on its item and its line of the screen.
    pub fn replace_tree(&mut self, tree: Rc<CallTree>) {
        let line = self.row().saturating_sub(self.scroll);
        self.outline.replace_tree(tree);
        self.cursor = self.outline.nearest_existing(self.cursor);
        self.list_rows();
        if self.scroll > 0 {
            self.scroll = self.row().saturating_sub(line);
        }
    }

    /// Opens what hides the cursor, after something else has moved it.
    pub fn reveal_cursor(&mut self) {
        let mut ancestors = self.outline.path(self.cursor);
        ancestors.pop();
        for id in ancestors {
            self.outline.set_open(id, true);
        }
        self.list_rows();
    }

    pub fn key(&mut self, key: KeyCode) {
        let cursor = self.cursor;
        let page = self.area.height.max(1) as isize;
        let is_open = self.outline.is_open(cursor) && self.outline.has_children(cursor);
        match key {
            KeyCode::Up => return self.step(-1),
            KeyCode::Down => return self.step(1),
            KeyCode::PageUp => return self.step(-page),
            KeyCode::PageDown => return self.step(page),
            KeyCode::Home => return self.step(isize::MIN),
            KeyCode::End => return self.step(isize::MAX),
            KeyCode::Right if is_open => return self.step(1),
            KeyCode::Left if !is_open => {
                self.cursor = self.outline.parent(cursor).unwrap_or(cursor)
            }
            KeyCode::Right | KeyCode::Char('+') => self.outline.set_open(cursor, true),
            KeyCode::Left | KeyCode::Char('-') => self.outline.set_open(cursor, false),
            KeyCode::Enter | KeyCode::Char(' ') => self.outline.set_open(cursor, !is_open),
            KeyCode::Char('e') => self.outline.open_hottest_path(cursor),
            KeyCode::Char('x') => {
                self.outline.close_all();
                self.cursor = self.outline.path(cursor).first().copied().unwrap_or(cursor);
            }
            _ => return,
        }
        self.list_rows();
    }

    /// Selects a row, or opens or closes the selected one.
    pub fn click(&mut self, at: Position) {
        if self.area.contains(at) {
            match self.rows.get(self.scroll + usize::from(at.y - self.area.y)) {
                Some(&id) if id == self.cursor => self.key(KeyCode::Enter),
                Some(&id) => self.cursor = id,
                None => {}
            }
        }
    }

    pub fn draw(&mut self, mut area: Rect, buffer: &mut Buffer, title: &str, search: &Search) {
        let (columns, room) = self.columns(area.width.into());
        let numbers = |text: &dyn Fn(&Column) -> String| -> String {
            columns.iter().map(|column| format!("{:>1$}  ", text(column), column.width)).collect()
        };
        if area.height > 2 {
            let titles = numbers(&|column| column.title.to_owned()) + title;
            buffer.set_string(area.x, area.y, titles, Style::new().dim());
            area.y += 1;
            area.height -= 1;
        }
        self.area = area;
        let shown = self.scroll_to_cursor();
        let hidden_levels = self.hidden_levels(&self.rows[shown.clone()], room);

        for (&id, line) in self.rows[shown].iter().zip(area.rows()) {
            let outline = &self.outline;
            let marker = match outline.depth(id).checked_sub(hidden_levels) {
                None => "« ".to_owned(),
                Some(levels) => {
                    let sign = match (outline.has_children(id), outline.is_open(id)) {
                        (false, _) => ' ',
                        (true, false) => '▸',
                        (true, true) => '▾',
                    };
                    format!("{:1$}{sign} ", "", (levels * INDENT).min(room))
                }
            };
            let label = outline.label(id);
            let room = room.saturating_sub(escape::width(&marker));
            let label = abbreviate(&label, |text| escape::width(text) <= room);
            let start = numbers(&|column| (column.text)(outline, id).unwrap_or_default()) + &marker;
            let style = match outline[id].kind {
                _ if search.matches(&outline[id]) => MATCH,
                Kind::Event => Style::new().bold(),
                Kind::Thread(_) => Style::new().fg(Color::Cyan),
                _ => Style::new(),
            };
            let (x, y) = buffer.set_stringn(line.x, line.y, start, usize::MAX, Style::new());
            buffer.set_string(x, y, escape::shorten(&label, room), style);
            if id == self.cursor {
                buffer.set_style(line, Style::new().fg(Color::Reset).bg(Color::Reset).reversed());
            }
        }
    }

    /// The columns that fit, and the room that they leave for names.
    fn columns(&self, width: usize) -> (&'static [Column], usize) {
        let room = |count: usize| {
            width.saturating_sub(COLUMNS[..count].iter().map(|column| column.width + 2).sum())
        };
        let most = COLUMNS.len() - usize::from(!self.outline.tree().profile().has_calls());
        let count = (1..=most).rfind(|&count| room(count) >= ROOM_FOR_NAMES);
        let count = count.unwrap_or(usize::from(room(1) >= ROOM_FOR_NAMES / 2));
        (&COLUMNS[..count], room(count))
    }

    /// Deep rows slide to the left, so that the cursor's name always has room.
    fn hidden_levels(&self, shown: &[ItemId], room: usize) -> usize {
        let fitting = room.saturating_sub(ROOM_FOR_NAMES * 3 / 4) / INDENT;
        let excess = |id: ItemId| self.outline.depth(id).saturating_sub(fitting);
        let deepest = shown.iter().map(|&id| excess(id)).max().unwrap_or(0);
        let shallowest = shown.iter().map(|&id| self.outline.depth(id)).min().unwrap_or(0);
        deepest.min(shallowest).max(excess(self.cursor))
    }

    fn scroll_to_cursor(&mut self) -> Range<usize> {
        let row = self.row();
        let height = usize::from(self.area.height);
        let last_page = self.rows.len().saturating_sub(height);
        self.scroll = self.scroll.min(last_page).max((row + 1).saturating_sub(height)).min(row);
        self.scroll..self.rows.len().min(self.scroll + height)
    }

    fn row(&self) -> usize {
        self.rows.iter().position(|&id| id == self.cursor).unwrap_or(0)
    }

    fn step(&mut self, rows: isize) {
        let row = self.rows.get(self.row().saturating_add_signed(rows)).or(self.rows.last());
        self.cursor = row.copied().unwrap_or(Outline::ROOT);
    }

    fn list_rows(&mut self) {
        self.rows.clear();
        let mut pending = vec![Outline::ROOT];
        while let Some(id) = pending.pop() {
            if id != Outline::ROOT {
                self.rows.push(id);
            }
            if self.outline.is_open(id) {
                pending.extend(self.outline.children(id).iter().rev());
            }
        }
        if self.cursor == Outline::ROOT {
            self.step(0);
        }
    }
}
