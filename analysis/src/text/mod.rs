//! Text for people and other programs, shared by every view.

pub mod escape;
mod fit;
pub mod table;
pub mod units;

/// The width in pixels of one character in our SVG files, which use a 12-pixel monospace font.
pub(crate) const SVG_CHARACTER_WIDTH: f64 = 7.3;

/// What the terminal allows. The default suits a file: any width, and no colour.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    pub width: Option<usize>,
    pub color: bool,
}

/// A colour or a weight for text in a terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ink {
    Bold,
    Dim,
    Red,
    Green,
    Yellow,
}

impl Style {
    pub fn paint(self, ink: Option<Ink>, text: &str) -> String {
        if !self.color {
            return text.to_owned();
        }
        let code = match ink {
            None => return text.to_owned(),
            Some(Ink::Bold) => 1,
            Some(Ink::Dim) => 2,
            Some(Ink::Red) => 31,
            Some(Ink::Green) => 32,
            Some(Ink::Yellow) => 33,
        };
        format!("\x1b[{code}m{text}\x1b[0m")
    }
}
