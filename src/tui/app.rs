//! The state of the browser, and how the screen is divided.

use std::rc::Rc;

use funtrace_analysis::CallTree;
use funtrace_analysis::load::Progress;
use funtrace_analysis::text::escape;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};

use super::flame::Flame;
use super::outline::Outline;
use super::report::Report;
use super::search::Search;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tab {
    Report,
    Flame,
}

pub struct App {
    pub input_name: String,
    pub is_loading: bool,
    pub progress: Progress,
    pub tab: Tab,
    /// Its outline and its cursor serve both tabs.
    pub report: Report,
    pub flame: Flame,
    /// Views of callers, each opened from the one before. The last covers the tab.
    pub callers: Vec<Report>,
    pub search: Search,
    /// The first line shown of the help, while it is open.
    pub help: Option<usize>,
    /// Until the user does something, the open path follows the hottest one.
    pub follows_hottest_path: bool,
    /// Where the tabs' titles were last drawn.
    pub titles: Vec<(Rect, Tab)>,
    has_color: bool,
}

impl App {
    pub fn new(input_name: &str, has_color: bool) -> App {
        App {
            input_name: escape::terminal(input_name).into_owned(),
            is_loading: true,
            progress: Progress::default(),
            tab: Tab::Report,
            report: Report::new(Outline::new(Rc::default())),
            flame: Flame::default(),
            callers: Vec::new(),
            search: Search::default(),
            help: None,
            follows_hottest_path: true,
            titles: Vec::new(),
            has_color,
        }
    }

    /// Shows a newer profile, and hands back the old one.
    pub fn show(&mut self, tree: CallTree) -> CallTree {
        let old = self.report.outline.tree().clone();
        let tree = Rc::new(tree);
        for view in &mut self.callers {
            view.replace_tree(tree.clone());
        }
        if self.follows_hottest_path {
            self.report = Report::new(Outline::new(tree));
            self.flame = Flame::default();
        } else {
            self.report.replace_tree(tree);
            self.flame.refresh(&mut self.report.outline);
        }
        self.search.forget_matches();
        Rc::into_inner(old).unwrap_or_default()
    }

    /// Merges the threads or separates them, and keeps the cursor on the same call.
    pub fn regroup_threads(&mut self) {
        let Report { outline, cursor, .. } = &self.report;
        let node = outline[*cursor].function().and(outline.largest_node(*cursor));
        let event = outline[*cursor].event;
        self.report = Report::new(outline.regrouped());
        self.flame = Flame::default();
        let Report { outline, cursor, .. } = &mut self.report;
        let top = outline.children(Outline::ROOT).get(event.index()).copied();
        *cursor = node.and_then(|node| outline.item_of(node, event)).or(top).unwrap_or(*cursor);
        self.report.reveal_cursor();
    }

    /// Empty while loading, because a preview's warnings may not hold for the whole input.
    pub fn warnings(&self) -> &[String] {
        if self.is_loading { &[] } else { &self.report.outline.tree().profile().warnings }
    }

    /// The rows that keys and the status line are about.
    pub fn focus(&self) -> &Report {
        self.callers.last().unwrap_or(&self.report)
    }

    pub fn draw(&mut self, buffer: &mut Buffer) {
        let mut body = buffer.area;
        // A window with few lines leaves out the status line first, and then the other bars.
        let header = (body.height >= 3).then(|| take_first_line(&mut body));
        let needs_footer = body.height >= 3 || (self.search.is_typing && body.height > 0);
        let footer = needs_footer.then(|| take_last_line(&mut body));
        let status = (body.height >= 4).then(|| take_last_line(&mut body));

        if !body.is_empty() {
            self.draw_body(body, buffer);
        }
        if let Some(line) = header {
            self.draw_header(line, buffer);
        }
        if let Some(line) = status {
            self.draw_status(line, buffer);
        }
        if let Some(line) = footer {
            self.draw_footer(line, buffer);
        }
        if !self.has_color {
            buffer.set_style(buffer.area, Style::new().fg(Color::Reset).bg(Color::Reset));
        }
    }

    fn draw_body(&mut self, area: Rect, buffer: &mut Buffer) {
        let App { report, search, .. } = self;
        if self.help.is_some() {
            self.draw_help(area, buffer);
        } else if report.cursor == Outline::ROOT {
            let text = if self.is_loading { " Loading…" } else { " The input holds no samples." };
            buffer.set_string(area.x, area.y, text, Style::new().dim());
        } else if let Some(callers) = self.callers.last_mut() {
            callers.draw(area, buffer, "function, and under it its callers", search);
        } else if self.tab == Tab::Report {
            report.draw(area, buffer, "event, thread and calls", search);
        } else {
            self.flame.draw(area, buffer, &mut report.outline, report.cursor, search);
        }
    }
}

fn take_first_line(area: &mut Rect) -> Rect {
    area.y += 1;
    area.height -= 1;
    Rect { y: area.y - 1, height: 1, ..*area }
}

fn take_last_line(area: &mut Rect) -> Rect {
    area.height -= 1;
    Rect { y: area.bottom(), height: 1, ..*area }
}
