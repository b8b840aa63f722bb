//! Splits a demangled name into the parts that identify it and the parts that may be left out.

use super::folded::FOLDED_PREFIX;

/// The symbols after `operator` that look like brackets. Longer ones come first.
const BRACKET_OPERATORS: [&str; 8] = ["()", "[]", "<=>", "<<", ">>", "->", "<", ">"];

const QUALIFIERS: [&str; 4] = [" const", " volatile", " &&", " &"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Identifiers, operators and the `::` between them.
    Text,
    /// `(anonymous namespace)::`, or Rust's `<Type as Trait>::`.
    BracketedScope,
    /// `<int>`, or Rust's `::<i32>`.
    TemplateArguments,
    /// `(int, char)`.
    Parameters,
    /// ` const`, `[abi:cxx11]`, ` [clone .part.0]`, or a location such as ` (main.c:7)`.
    Annotation,
    /// The `.part.0` that ends the name of a piece that gcc split off a C function.
    SplitSuffix,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part<'a> {
    pub kind: Kind,
    pub text: &'a str,
}

/// The parts of `name`, in order. Joined together, they give `name` again.
///
/// Names from other tools' files can be any text. What does not look like C++ or Rust is `Text`.
pub fn parse(name: &str) -> Vec<Part<'_>> {
    let mut parts: Vec<Part> = Vec::new();
    let mut position = 0;
    while position < name.len() {
        let (before, rest) = name.split_at(position);
        let (kind, length) = next_part(before, rest, parts.last().map(|part| part.kind));
        let end = position + length;
        match parts.last_mut() {
            Some(last) if last.kind == Kind::Text && kind == Kind::Text => {
                last.text = &name[position - last.text.len()..end];
            }
            _ => parts.push(Part { kind, text: &name[position..end] }),
        }
        position = end;
    }
    parts
}

/// The kind and the length of the part at the start of `rest`.
fn next_part(before: &str, rest: &str, previous: Option<Kind>) -> (Kind, usize) {
    if matches!(previous, Some(Kind::Parameters | Kind::Annotation))
        && let Some(qualifier) = QUALIFIERS.iter().find(|qualifier| rest.starts_with(**qualifier))
    {
        return (Kind::Annotation, qualifier.len());
    }
    if let Some(number) = rest.strip_prefix(".part.")
        && number.starts_with(|first: char| first.is_ascii_digit())
    {
        return (Kind::SplitSuffix, rest.find(' ').unwrap_or(rest.len()));
    }
    let Some((kind, bracket_position)) = opening_bracket(before, rest) else {
        return (Kind::Text, token_length(rest));
    };
    let Some(length) = bracketed_length(&rest[bracket_position..]) else {
        // The demangler ends a name that is too long with an ellipsis, in the middle of a bracket.
        return (if rest.ends_with('…') { kind } else { Kind::Text }, rest.len());
    };
    let end = bracket_position + length;
    match kind {
        Kind::BracketedScope if rest[end..].starts_with("::") => (kind, end + "::".len()),
        // Python's `<module>` is a name in itself.
        Kind::BracketedScope => (Kind::Text, end),
        _ => (kind, end),
    }
}

/// If a part in brackets starts `rest`, returns its kind and the position of its opening bracket.
fn opening_bracket(before: &str, rest: &str) -> Option<(Kind, usize)> {
    let starts_word = before.is_empty() || before.ends_with([' ', ':']);
    match rest.as_bytes() {
        [b'(' | b'<', ..] if starts_word => Some((Kind::BracketedScope, 0)),
        [b'(', ..] => Some((Kind::Parameters, 0)),
        [b'<', ..] => Some((Kind::TemplateArguments, 0)),
        [b':', b':', b'<', ..] => Some((Kind::TemplateArguments, 2)),
        // A space separates `operator<` from its template arguments.
        [b' ', b'<', ..] if before.ends_with('<') => Some((Kind::TemplateArguments, 1)),
        [b' ', b'(', ..] => Some((Kind::Annotation, 1)),
        _ if rest.starts_with(" [clone ") || rest.starts_with(FOLDED_PREFIX) => {
            Some((Kind::Annotation, 1))
        }
        _ if rest.starts_with("[abi:") => Some((Kind::Annotation, 0)),
        _ => None,
    }
}

/// The length of `text` up to and including the bracket that closes its first character.
fn bracketed_length(text: &str) -> Option<usize> {
    let mut closers = Vec::new();
    let mut position = 0;
    while position < text.len() {
        let rest = &text[position..];
        let token = &rest[..token_length(rest)];
        position += token.len();
        match token {
            "(" => closers.push(")"),
            "[" => closers.push("]"),
            // Within parentheses, `<` may be a comparison.
            "<" if matches!(closers.last(), None | Some(&">")) => closers.push(">"),
            _ if closers.last() == Some(&token) => {
                closers.pop();
            }
            _ => {}
        }
        if closers.is_empty() {
            return Some(position);
        }
    }
    None
}

/// The length of the word, the operator's name, the arrow or the character that starts `text`.
fn token_length(text: &str) -> usize {
    let (word, rest) = text.split_at(first_word(text).len());
    match word {
        "operator" => {
            let symbol = BRACKET_OPERATORS.iter().find(|symbol| rest.starts_with(**symbol));
            word.len() + symbol.map_or(0, |symbol| symbol.len())
        }
        "" if rest.starts_with("->") => "->".len(),
        "" => rest.chars().next().map_or(0, char::len_utf8),
        _ => word.len(),
    }
}

/// The letters, digits and underscores that start `text`.
pub fn first_word(text: &str) -> &str {
    let end = text.find(|character: char| !character.is_alphanumeric() && character != '_');
    &text[..end.unwrap_or(text.len())]
}
