//! Text for people and other programs, shared by every view.

pub mod escape;
mod fit;
pub mod table;
pub mod units;

/// What the terminal allows. The default suits a file: any width, and no colour.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    pub width: Option<usize>,
    pub color: bool,
}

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
        let code = match ink.filter(|_| self.color) {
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
