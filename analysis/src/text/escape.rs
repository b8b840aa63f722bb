//! Names come from users' programs. These functions keep them plain text wherever they are shown.

use std::borrow::Cow;

pub use funtrace_decoder::output::printable as terminal;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Escapes Markdown, for running text and for table cells.
pub fn markdown(text: &str) -> String {
    let mut escaped = String::new();
    for character in terminal(text).chars() {
        if "\\`*_[]<>|&~#$@!".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// A code span for running text. In a table cell, use [`markdown_code_cell`].
pub fn markdown_code(text: &str) -> String {
    let text = terminal(text);
    let fence =
        "`".repeat(text.split(|character| character != '`').map(str::len).max().unwrap_or(0) + 1);
    let padding = if text.is_empty() || text.starts_with(['`', ' ']) || text.ends_with('`') {
        " "
    } else {
        ""
    };
    format!("{fence}{padding}{text}{padding}{fence}")
}

pub fn markdown_code_cell(text: &str) -> String {
    markdown_code(text).replace('|', "\\|")
}

/// Escapes XML, for the text and the attributes of SVG.
pub fn xml(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.iter().fold(terminal(text).into_owned(), |text, (character, entity)| {
        text.replace(*character, entity)
    })
}

/// A JSON string, with its quotes.
pub fn json(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn looks_like_formula(text: &str) -> bool {
    text.trim_start_matches(['\'', ' ']).starts_with(['=', '+', '-', '@', '\t', '\r', '\n'])
}

/// Puts an apostrophe before a CSV field that a spreadsheet would run as a formula.
pub fn spreadsheet(text: &str) -> Cow<'_, str> {
    if looks_like_formula(text) { format!("'{text}").into() } else { text.into() }
}

/// Undoes [`spreadsheet`].
pub fn from_spreadsheet(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| looks_like_formula(rest)).unwrap_or(text)
}

/// The number of terminal cells that `text` takes.
pub fn width(text: &str) -> usize {
    text.width()
}

/// The longest run of `chars` that fits in `cells`.
fn fitting(chars: impl Iterator<Item = char>, cells: usize) -> impl Iterator<Item = char> {
    chars.scan(cells, |left, character| {
        *left = left.checked_sub(character.width().unwrap_or(0))?;
        Some(character)
    })
}

/// Cuts the end off text that is wider than `cells`.
pub fn truncate(text: &str, cells: usize) -> Cow<'_, str> {
    match cells {
        _ if text.width() <= cells => text.into(),
        0 => "".into(),
        _ => fitting(text.chars(), cells - 1).chain(['…']).collect(),
    }
}

/// Cuts the middle out of text that is wider than `cells`: both ends of a name or a path matter.
pub fn shorten(text: &str, cells: usize) -> Cow<'_, str> {
    if text.width() <= cells {
        return text.into();
    }
    let tail: usize = fitting(text.chars().rev(), cells / 3).map(char::len_utf8).sum();
    let tail = &text[text.len() - tail..];
    format!("{}{tail}", truncate(text, cells.saturating_sub(tail.width()))).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text() {
        assert_eq!(terminal("a\x1b[2J\n\u{202e}é"), "a\\u{1b}[2J\\n\\u{202e}é");
        assert_eq!(markdown("<b>|*x*"), "\\<b\\>\\|\\*x\\*");
        assert_eq!(markdown_code_cell("`a||b"), "`` `a\\|\\|b ``");
        assert_eq!(xml("<a b=\"&\">\0"), "&lt;a b=&quot;&amp;&quot;&gt;\\u{0}");
    }

    #[test]
    fn formulas_are_defused_and_restored() {
        assert_eq!(spreadsheet("=1+1"), "'=1+1");
        for name in ["=1+1", "'=1", "'a", "-[NSObject init]", "main"] {
            assert_eq!(from_spreadsheet(&spreadsheet(name)), name);
        }
    }

    #[test]
    fn long_text_fits_its_cells() {
        assert_eq!(shorten("namespace::Class::method", 12), "namespa…thod");
        assert_eq!(truncate("日本語の名前", 6), "日本…");
        assert_eq!(shorten("abc", 0), "");
    }
}
