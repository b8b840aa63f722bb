//! What keys and the mouse do.

use ratatui::crossterm::event::{
    Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};
use ratatui::layout::Position;

use super::app::{App, Tab};
use super::outline::Outline;
use super::report::Report;

/// What only the owner of the terminal can do.
#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    Quit,
    Suspend,
    Repaint,
}

impl App {
    pub fn handle(&mut self, event: Event) -> Option<Request> {
        match event {
            Event::Key(key) => return self.key(key),
            Event::Mouse(mouse) => self.mouse(mouse),
            // The terminal may have moved text about, even if it ends up as large as before.
            Event::Resize(..) => return Some(Request::Repaint),
            _ => {}
        }
        None
    }

    fn key(&mut self, KeyEvent { mut code, modifiers, .. }: KeyEvent) -> Option<Request> {
        if modifiers.contains(KeyModifiers::CONTROL) {
            match code {
                KeyCode::Char('c') => return Some(Request::Quit),
                KeyCode::Char('z') => return Some(Request::Suspend),
                KeyCode::Char('l') => return Some(Request::Repaint),
                KeyCode::Char('u') if self.search.is_typing => self.search.edit().clear(),
                // What some terminals send for these keys.
                KeyCode::Char('h') => return self.key(KeyCode::Backspace.into()),
                KeyCode::Char('j') => return self.key(KeyCode::Enter.into()),
                _ => {}
            }
            return None;
        }
        // Over a slow link, Escape and the next key arrive together and read as Alt with that key.
        if modifiers.contains(KeyModifiers::ALT) {
            self.key(KeyCode::Esc.into());
        }
        if self.search.is_typing {
            self.type_search(code);
            return None;
        }
        code = plain_key(code);
        match (code, &mut self.help) {
            (KeyCode::Char('q'), _) => return Some(Request::Quit),
            (KeyCode::Down, Some(first)) => *first += 1,
            (KeyCode::Up, Some(first)) => *first = first.saturating_sub(1),
            (_, Some(_)) => self.help = None,
            (KeyCode::Char('?') | KeyCode::F(1), None) => self.help = Some(0),
            (KeyCode::Tab | KeyCode::BackTab, _) if self.tab == Tab::Flame => {
                self.switch_to(Tab::Report)
            }
            (KeyCode::Tab | KeyCode::BackTab | KeyCode::Char('2'), _) => self.switch_to(Tab::Flame),
            (KeyCode::Char('1'), _) => self.switch_to(Tab::Report),
            _ => self.browse(code),
        }
        None
    }

    fn browse(&mut self, key: KeyCode) {
        self.stop_following();
        let can_zoom_out = self.tab == Tab::Flame && self.flame.zoom().is_some();
        match key {
            KeyCode::Char('/') => {
                self.search.edit().clear();
                self.search.is_typing = true;
            }
            KeyCode::Char(letter @ ('n' | 'N')) => self.go_to_match(letter == 'N'),
            KeyCode::Char('t') => self.regroup_threads(),
            KeyCode::Char('c') => {
                let Report { outline, cursor, .. } = self.focus();
                self.callers.extend(outline.callers_of(*cursor).map(Report::new));
            }
            KeyCode::Esc | KeyCode::Backspace if !self.callers.is_empty() => {
                self.callers.pop();
            }
            KeyCode::Esc if !can_zoom_out => self.search.edit().clear(),
            _ => match self.rows() {
                Some(rows) => rows.key(key),
                None => {
                    let Report { outline, cursor, .. } = &mut self.report;
                    *cursor = self.flame.key(key, outline, *cursor).unwrap_or(*cursor);
                }
            },
        }
    }

    /// Stops following the hottest path. Keys that are pressed before there is anything to see do
    /// not count.
    fn stop_following(&mut self) {
        self.follows_hottest_path &= self.report.cursor == Outline::ROOT;
    }

    fn type_search(&mut self, key: KeyCode) {
        match key {
            KeyCode::Char(letter) => self.search.edit().push(letter),
            KeyCode::Backspace => self.search.is_typing = self.search.edit().pop().is_some(),
            KeyCode::Enter => {
                self.search.is_typing = false;
                self.go_to_match(false);
            }
            KeyCode::Esc => {
                self.search.is_typing = false;
                self.search.edit().clear();
            }
            _ => {}
        }
    }

    fn go_to_match(&mut self, is_backward: bool) {
        let Report { outline, cursor, .. } = &mut self.report;
        if let Some(found) = self.search.step(outline, *cursor, is_backward) {
            *cursor = found;
            self.switch_to(self.tab);
        }
    }

    fn switch_to(&mut self, tab: Tab) {
        self.tab = tab;
        self.help = None;
        self.callers.clear();
        if tab == Tab::Report {
            self.report.reveal_cursor();
        }
    }

    /// `None` if the flame graph is in front.
    fn rows(&mut self) -> Option<&mut Report> {
        self.callers.last_mut().or((self.tab == Tab::Report).then_some(&mut self.report))
    }

    fn mouse(&mut self, mouse: MouseEvent) {
        match mouse.kind {
            MouseEventKind::ScrollUp => {
                self.key(KeyCode::Up.into());
            }
            MouseEventKind::ScrollDown => {
                self.key(KeyCode::Down.into());
            }
            MouseEventKind::Down(MouseButton::Left) => {
                self.click(Position::new(mouse.column, mouse.row))
            }
            _ => {}
        }
    }

    fn click(&mut self, at: Position) {
        if let Some(&(_, tab)) = self.titles.iter().find(|(title, _)| title.contains(at)) {
            return self.switch_to(tab);
        }
        if self.help.take().is_some() {
            return;
        }
        self.stop_following();
        match self.rows() {
            Some(rows) => rows.click(at),
            None => self.report.cursor = self.flame.item_at(at).unwrap_or(self.report.cursor),
        }
    }
}

/// The keys of vi and less stand for the arrows, Home and End.
fn plain_key(key: KeyCode) -> KeyCode {
    match key {
        KeyCode::Char('h') => KeyCode::Left,
        KeyCode::Char('j') => KeyCode::Down,
        KeyCode::Char('k') => KeyCode::Up,
        KeyCode::Char('l') => KeyCode::Right,
        KeyCode::Char('g') => KeyCode::Home,
        KeyCode::Char('G') => KeyCode::End,
        key => key,
    }
}
