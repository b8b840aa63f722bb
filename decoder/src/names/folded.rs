//! The name of code that several functions share, as after a linker's `--icf`. A trace cannot tell
//! which of them was called, so the name says so: `a [folded with b] [folded with c]`.

use super::parse::{Kind, parse};

pub(super) const FOLDED_PREFIX: &str = " [folded with ";
/// Thousands of instances of a template can be folded together. The rest are only counted.
const MAX_LISTED: usize = 3;

/// `all` may repeat names, and may include `first`.
pub fn folded_name(first: String, all: impl Iterator<Item = String>) -> String {
    let mut others: Vec<String> = all.filter(|name| *name != first).collect();
    others.sort_unstable();
    others.dedup();
    if others.len() > MAX_LISTED {
        let unlisted = others.split_off(MAX_LISTED).len();
        others.push(format!("{unlisted} more"));
    }
    others.iter().fold(first, |name, other| format!("{name}{FOLDED_PREFIX}{other}]"))
}

/// The whole name, and then each function that it lists as folded with the first.
pub(super) fn alternatives(name: &str) -> impl Iterator<Item = &str> {
    let parts = if name.contains(FOLDED_PREFIX) { parse(name) } else { Vec::new() };
    let annotations = parts.into_iter().filter(|part| part.kind == Kind::Annotation);
    let others =
        annotations.filter_map(|part| part.text.strip_prefix(FOLDED_PREFIX)?.strip_suffix(']'));
    [name].into_iter().chain(others)
}

#[test]
fn each_listed_function_selects_the_folded_code() {
    use super::{FunctionName, Pattern, bare_name};
    let all = ["a()", "V::operator[](int)", "b", "b", "c<int>()", "d", "e"].map(str::to_owned);
    let name = folded_name("a()".to_owned(), all.into_iter());
    assert_eq!(
        name,
        "a() [folded with V::operator[](int)] [folded with b] [folded with c<int>()] \
         [folded with 2 more]"
    );
    assert_eq!(bare_name(&name), "a");
    for (text, expected) in [("a", true), ("operator[]", true), ("c", true), ("with", false)] {
        assert_eq!(FunctionName::new(text).matches(&name), expected, "{text}");
    }
    assert!("^b$".parse::<Pattern>().unwrap().matches_outside_arguments(&name));
}
