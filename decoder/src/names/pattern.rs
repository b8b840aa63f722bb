//! A set of functions, given by a name or by a regular expression.

use std::str::FromStr;

use regex::Regex;

use super::folded::alternatives;
use super::parse::{Kind, parse};
use super::{FunctionName, bare_name};

/// Matches what its text matches as a [`FunctionName`], so that `scale(int)` needs no escapes,
/// and also what it matches as a regular expression.
#[derive(Clone, Debug)]
pub struct Pattern {
    name: FunctionName,
    regex: Option<Regex>,
}

impl FromStr for Pattern {
    type Err = regex::Error;

    /// An invalid regular expression is an error, unless it looks like a function's name.
    fn from_str(text: &str) -> Result<Pattern, regex::Error> {
        let looks_like_name = (text.contains('(') && text.contains(')'))
            || text.contains("operator")
            || text.contains("::{");
        let regex = match Regex::new(text) {
            Ok(regex) => Some(regex),
            Err(_) if looks_like_name => None,
            Err(error) => return Err(error),
        };
        Ok(Pattern { name: FunctionName::new(text), regex })
    }
}

/// A pattern that is not read as a regular expression.
impl From<FunctionName> for Pattern {
    fn from(name: FunctionName) -> Pattern {
        Pattern { name, regex: None }
    }
}

impl Pattern {
    /// The pattern as the user wrote it.
    pub fn text(&self) -> &str {
        self.name.text()
    }

    /// Whether it matches the function whose demangled name is `name`. The regular expression is
    /// searched for both in the whole name and in the bare name, so `^serve$` finds `serve(int)`.
    pub fn matches(&self, name: &str) -> bool {
        self.is_found_in_whole_name(name) || self.matches_outside_arguments(name)
    }

    /// Like [`Pattern::matches`], for a function whose mangled symbols are known. A function that
    /// has no name matches nothing.
    pub fn matches_with_symbols(&self, name: &str, symbols: &[String]) -> bool {
        !name.is_empty()
            && (self.name.matches_with_symbols(name, symbols)
                || self.is_found_in_whole_name(name)
                || self.is_found_in_bare_name(name))
    }

    /// Like [`Pattern::matches`], but does not search the parameters and template arguments. So
    /// `std::` matches the standard library, and not every function that takes a `std::string`.
    pub fn matches_outside_arguments(&self, name: &str) -> bool {
        self.name.matches(name) || self.is_found_in_bare_name(name)
    }

    fn is_found_in_whole_name(&self, name: &str) -> bool {
        self.regex.as_ref().is_some_and(|regex| regex.is_match(name))
    }

    fn is_found_in_bare_name(&self, name: &str) -> bool {
        self.regex.as_ref().is_some_and(|regex| {
            alternatives(name).any(|name| {
                regex.is_match(&bare_name(name)) || regex.is_match(&outside_brackets(name))
            })
        })
    }
}

/// Unlike the bare name, this keeps `.part.0` and the `::` after an anonymous namespace.
fn outside_brackets(name: &str) -> String {
    let parts = parse(name);
    let kept = parts.iter().map(|part| match part.kind {
        Kind::Text | Kind::SplitSuffix => part.text,
        Kind::BracketedScope => "::",
        Kind::TemplateArguments | Kind::Parameters | Kind::Annotation => "",
    });
    kept.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> Pattern {
        text.parse().unwrap()
    }

    #[test]
    fn a_pattern_is_a_name_or_a_regular_expression() {
        for (text, name, expected) in [
            ("cal", "geo::scale(int)", true),
            ("^geo::scale$", "geo::scale(int)", true),
            ("^scale$", "geo::scale(int)", false),
            ("scale(int)", "geo::scale(int) const", true),
            ("scale(int)", "geo::scale(long)", false),
            ("_ZN3geo5scaleEi", "geo::scale(int)", true),
            ("Row::operator[]", "Row<int>::operator[](long)", true),
            ("main::{{closure}}", "app::main::{{closure}}", true),
            ("^work$", "(anonymous namespace)::work()", true),
            ("::work$", "(anonymous namespace)::work()", true),
            (r"\.part\.", "serve.part.0", true),
        ] {
            assert_eq!(pattern(text).matches(name), expected, "{text}");
            assert_eq!(pattern(text).matches_outside_arguments(name), expected, "{text}");
            assert_eq!(pattern(text).matches_with_symbols(name, &[]), expected, "{text}");
        }
    }

    #[test]
    fn arguments_are_searched_only_on_request() {
        assert!(pattern("std::").matches("load(std::string)"));
        assert!(!pattern("std::").matches_outside_arguments("load(std::string)"));
    }

    #[test]
    fn a_mistyped_regular_expression_is_refused() {
        for text in ["(serve", "*serve", "[a-"] {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_function_without_a_name_matches_nothing() {
        assert!(!pattern(".*").matches_with_symbols("", &[]));
    }
}
