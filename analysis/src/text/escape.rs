//! Names come from users' programs. These functions keep them plain text wherever they are shown.

use std::borrow::Cow;

use funtrace_decoder::output::is_invisible;
pub use funtrace_decoder::output::{json_string as json, printable as terminal, printable_json};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const ESCAPE_START: &str = r"\u{";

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

fn looks_like_formula(text: &str) -> bool {
    text.trim_start_matches(['\'', ' ']).starts_with(['=', '+', '-', '@', '\t', '\r', '\n'])
}

/// Makes a CSV field printable, with an apostrophe first if a spreadsheet would run it as a formula.
/// A report must read back with the same names, so `\u{…}` is the only escape, and is escaped itself.
pub fn spreadsheet(text: &str) -> String {
    let mut field = if looks_like_formula(text) { "'" } else { "" }.to_owned();
    for (at, character) in text.char_indices() {
        if is_invisible(character) || text[at..].starts_with(ESCAPE_START) {
            field.extend(character.escape_unicode());
        } else {
            field.push(character);
        }
    }
    field
}

/// Undoes the escapes of [`spreadsheet`].
pub fn unescape_field(field: &str) -> String {
    let mut parts = field.split(ESCAPE_START);
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let escape = part.split_once('}').and_then(|(digits, rest)| {
            Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, rest))
        });
        match escape {
            Some((character, rest)) => text.extend([character].into_iter().chain(rest.chars())),
            None => text.extend([ESCAPE_START, part]),
        }
    }
    text
}

/// Takes off the apostrophe that [`spreadsheet`] adds.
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
        for name in ["=1+1", "'=1", "'a", "-[NSObject init]", "main", "\t\x1b", r"C:\new\u{1b}"] {
            assert_eq!(from_spreadsheet(&unescape_field(&spreadsheet(name))), name);
        }
    }

    #[test]
    fn long_text_fits_its_cells() {
        assert_eq!(shorten("namespace::Class::method", 12), "namespa…thod");
        assert_eq!(truncate("日本語の名前", 6), "日本…");
        assert_eq!(shorten("abc", 0), "");
    }
}
