//! What surrounds the views: the header, the status line, the line of keys, and the help.

use funtrace_analysis::load::Progress;
use funtrace_analysis::text::{escape, units};
use funtrace_decoder::names::abbreviate;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};

use super::app::{App, Tab};
use super::outline::Outline;
use super::report::Report;

type Keys = &'static [(&'static str, &'static str)];

const REPORT_KEYS: Keys = &[
    ("←→", "close/open"),
    ("/", "search"),
    ("c", "callers"),
    ("↑↓", "move"),
    ("e", "hottest path"),
];
const FLAME_KEYS: Keys =
    &[("Enter", "zoom"), ("Esc", "out"), ("/", "search"), ("c", "callers"), ("↑↓←→", "move")];
const CALLERS_KEYS: Keys =
    &[("Esc", "back"), ("←→", "close/open"), ("c", "its callers"), ("↑↓", "move")];

const HELP: &str = "\
Everywhere
  Tab 1 2       Switch tab
  / n N         Search for a function; go to the next or the previous match
  c             Show the callers of this function; Esc goes back
  t             Merge the threads, or part them again
  h j k l       The same as the arrows
  q             Quit, and cancel a load
Report and callers
  ↑ ↓           Move; also PgUp, PgDn, Home and End
  → ← Enter     Open; close or go to the parent; open or close
  e x           Open the hottest path from here; close everything
Flame Graph
  ↑ ↓           Go to the parent; go to the largest child
  ← →           Go to a sibling, or at the top to another event
  Enter Esc     Zoom in; zoom out
  click         Select";

impl App {
    pub fn draw_header(&mut self, line: Rect, buffer: &mut Buffer) {
        self.titles.clear();
        let mut x = line.x;
        for (title, tab) in [("Report", Tab::Report), ("Flame Graph", Tab::Flame)] {
            let (title, style) = if tab == self.tab && self.callers.is_empty() {
                (format!("[{title}]"), Style::new().bold().reversed())
            } else {
                (format!(" {title} "), Style::new())
            };
            let (end, _) = buffer.set_stringn(x, line.y, title, usize::MAX, style);
            self.titles.push((Rect { x, width: end - x, ..line }, tab));
            x = end;
        }
        if !self.callers.is_empty() {
            (x, _) = buffer.set_stringn(
                x,
                line.y,
                "[Callers]",
                usize::MAX,
                Style::new().bold().reversed(),
            );
        }

        let room = usize::from(line.right() - x).saturating_sub(1);
        let summary = self.input_summary().join(", ");
        let name =
            escape::shorten(&self.input_name, room.saturating_sub(escape::width(&summary) + 2));
        let is_busy = self.is_loading || !self.warnings().is_empty();
        let style = if is_busy { Style::new().fg(Color::Yellow) } else { Style::new() };
        let gap = if name.is_empty() { "" } else { "  " };
        let text = [
            Span::raw(name).style(Style::new().bold()),
            gap.into(),
            Span::styled(escape::truncate(&summary, room), style),
        ];
        draw_right(&Line::from_iter(text), line, buffer);
    }

    fn input_summary(&self) -> Vec<String> {
        let Progress { samples, sample_noun, trace_time, .. } = self.progress;
        let loading = match self.progress.fraction() {
            Some(fraction) => format!("loading {:.0}%", (fraction * 100.0).min(99.0)),
            None => "loading".to_owned(),
        };
        let warnings = self.warnings().len() as u64;
        [
            self.is_loading.then_some(loading),
            (samples > 0).then(|| units::counted(samples, sample_noun)),
            (trace_time.0 > 0).then(|| units::time(trace_time)),
            (warnings > 0).then(|| format!("{} (?)", units::counted(warnings, "warning"))),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    /// The selected item, in more detail than its row or its box has room for.
    pub fn draw_status(&self, line: Rect, buffer: &mut Buffer) {
        let &Report { ref outline, cursor, .. } = self.focus();
        if cursor == Outline::ROOT || self.help.is_some() {
            return;
        }
        let info = &outline[cursor];
        let cost = |name, cost| {
            format!("  {name} {} ({})", outline.amount(cursor, cost), outline.share(cursor, cost))
        };
        let mut details = cost("total", info.total);
        if info.function().is_some() {
            details += &cost("self", info.self_cost);
        }
        if let Some(calls) = outline.calls(cursor) {
            details += &format!("  {}", units::counted(calls, "call"));
        }

        let width = usize::from(line.width);
        let label = outline.label(cursor);
        let room = width.saturating_sub(escape::width(&details)).max(width / 3);
        let label = abbreviate(&label, |text| escape::width(text) <= room);
        let label = escape::shorten(&label, room);
        let room = width.saturating_sub(escape::width(&label) + escape::width(&details) + 2);
        let location =
            outline.location(cursor).map(|path| format!("  {}", end_of_path(&path, room)));
        let text = [
            Span::styled(label, Style::new().bold()),
            details.into(),
            Span::styled(location.unwrap_or_default(), Style::new().dim()),
        ];
        buffer.set_line(line.x, line.y, &Line::from_iter(text), line.width);
    }

    pub fn draw_footer(&mut self, line: Rect, buffer: &mut Buffer) {
        let search = self.search_status();
        let mut text = Line::from(Span::styled(search, Style::new().bold()));
        let mut keys = vec![("q", "quit"), ("?", "help"), ("Tab", "switch")];
        match (self.callers.is_empty(), self.tab) {
            _ if self.search.is_typing => keys = vec![("Enter", "find"), ("Esc", "cancel")],
            _ if self.help.is_some() => {
                keys = vec![("q", "quit"), ("Esc", "back"), ("↑↓", "scroll")]
            }
            (false, _) => keys.extend(CALLERS_KEYS),
            (true, Tab::Report) => keys.extend(REPORT_KEYS),
            (true, Tab::Flame) => keys.extend(FLAME_KEYS),
        }
        if !self.search.is_typing && !self.search.text().is_empty() {
            keys.insert(0, ("n/N", "next/previous"));
        }
        for (key, action) in keys {
            if text.width() + escape::width(key) + 1 + action.len() > line.width.into() {
                break;
            }
            text.push_span(Span::styled(key, Style::new().fg(Color::Cyan).bold()));
            text.push_span(format!(" {action}  "));
        }
        buffer.set_line(line.x, line.y, &text, line.width);
    }

    fn search_status(&mut self) -> String {
        let text = escape::terminal(self.search.text()).into_owned();
        let &Report { ref outline, cursor, .. } = &self.report;
        if self.search.is_typing {
            return format!("/{text}█  ");
        }
        if text.is_empty() {
            return text;
        }
        match self.search.total(outline.tree(), outline[cursor].event) {
            Some(total) => format!("/{text}: {} in matches  ", outline.share(cursor, total)),
            None => format!("/{text}: no match  "),
        }
    }

    /// The input's warnings, and then the keys.
    pub fn draw_help(&mut self, area: Rect, buffer: &mut Buffer) {
        let warnings = self
            .warnings()
            .iter()
            .flat_map(|warning| wrap(&escape::terminal(warning), area.width.into()));
        let warnings = warnings.map(|text| Line::styled(text, Color::Yellow));
        let keys = HELP.lines().map(|text| {
            if text.starts_with(' ') {
                Line::raw(text)
            } else {
                Line::styled(text, Style::new().bold())
            }
        });
        let lines: Vec<Line> = warnings.chain(keys).collect();
        let first = self.help.unwrap_or(0).min(lines.len().saturating_sub(area.height.into()));
        self.help = Some(first);
        for (text, line) in lines[first..].iter().zip(area.rows()) {
            buffer.set_line(line.x, line.y, text, line.width);
        }
    }
}

fn draw_right(text: &Line, line: Rect, buffer: &mut Buffer) {
    let x = line.right().saturating_sub(text.width() as u16);
    buffer.set_line(x, line.y, text, line.right() - x);
}

/// As many of a path's last components as fit.
fn end_of_path(path: &str, cells: usize) -> &str {
    let ends = path.match_indices('/').map(|(slash, _)| &path[slash + 1..]);
    [path].into_iter().chain(ends).find(|end| escape::width(end) <= cells).unwrap_or_default()
}

fn wrap(text: &str, cells: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut().filter(|line| escape::width(line) + escape::width(word) < cells) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.to_owned()),
        }
    }
    lines
}
