//! A function's name as a user writes it.

use super::folded::{FOLDED_PREFIX, alternatives};
use super::parse::{Kind, first_word, parse};
use crate::symbols::demangle;

/// A mangled name, or a demangled one that may lack its parameters, template arguments and outer
/// scopes. It is never a regular expression.
#[derive(Clone, Debug)]
pub struct FunctionName {
    text: String,
    /// Set if `text` is a mangled name.
    demangled: Option<String>,
    /// Whether only the parameters may be left out. See [`FunctionName::prefer_exact`].
    exact_only: bool,
}

impl From<&str> for FunctionName {
    fn from(text: &str) -> FunctionName {
        FunctionName::new(text)
    }
}

impl FunctionName {
    pub fn new(text: &str) -> FunctionName {
        let demangled = demangle(text);
        let demangled = (demangled != text).then_some(demangled);
        FunctionName { text: text.to_owned(), demangled, exact_only: false }
    }

    /// The name as the user wrote it.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// If one of `names` has no more scopes or template arguments than the user wrote, stops
    /// matching the names that have more.
    pub fn prefer_exact<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) {
        self.exact_only |=
            names.into_iter().flat_map(alternatives).any(|name| self.is_exactly(name));
    }

    /// Whether this names the function whose demangled name is `name`.
    pub fn matches(&self, name: &str) -> bool {
        alternatives(name).any(|name| self.matches_one(name))
    }

    fn matches_one(&self, name: &str) -> bool {
        if self.exact_only {
            return self.is_exactly(name);
        }
        match &self.demangled {
            Some(demangled) => name == self.text || starts_whole_name(name, demangled),
            None => name == self.text || is_short_for(&self.text, name),
        }
    }

    /// Like [`FunctionName::matches`], for a function whose mangled symbols are known. A mangled
    /// name must then be one of them, since several symbols can demangle to the same name.
    pub fn matches_with_symbols(&self, name: &str, symbols: &[String]) -> bool {
        let is_mangled = self.demangled.is_some();
        symbols.contains(&self.text) || ((!is_mangled || symbols.is_empty()) && self.matches(name))
    }

    fn is_exactly(&self, name: &str) -> bool {
        name.strip_prefix(&self.text).is_some_and(|rest| rest.starts_with('(') || ends_name(rest))
    }
}

fn starts_whole_name(name: &str, whole: &str) -> bool {
    name.strip_prefix(whole).is_some_and(ends_name)
}

/// Whether `rest` is no more than may follow a whole name: a location, or folded functions.
fn ends_name(rest: &str) -> bool {
    rest.is_empty() || rest.starts_with(" (") || rest.starts_with(FOLDED_PREFIX)
}

/// Whether leaving out outer scopes and optional parts of `name` can give `short`.
fn is_short_for(short: &str, name: &str) -> bool {
    // Most names fail this test, which is much cheaper than parsing them.
    if short.is_empty() || !name.contains(first_word(short)) {
        return false;
    }
    // The two are compared from their ends. Each optional part may be written or left out, so
    // there can be several candidates for the start of `short` that is still to be matched.
    let mut unmatched = vec![short];
    let mut part_end = name.len();
    for part in parse(name).iter().rev() {
        let completes = |start: &&str| {
            part.text.ends_with(start) && {
                let scopes = &name[..part_end - start.len()];
                scopes.is_empty() || scopes.ends_with("::")
            }
        };
        let can_start_name = matches!(part.kind, Kind::Text | Kind::BracketedScope);
        if can_start_name && unmatched.iter().any(completes) {
            return true;
        }
        let mut next: Vec<&str> =
            unmatched.iter().filter_map(|start| start.strip_suffix(part.text)).collect();
        if part.kind != Kind::Text {
            next.extend(unmatched);
        }
        next.retain(|start| !start.is_empty());
        next.sort_by_key(|start| start.len());
        next.dedup();
        unmatched = next;
        part_end -= part.text.len();
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_in_each_way_that_it_is_written() {
        for (symbol, matching, others) in [
            ("serve", &["serve"][..], &["serv", "erve", "s.*", ""][..]),
            ("serve.part.0", &["serve", "serve.part.0"], &["part"]),
            (
                "_ZNK3geo3Box4areaEv",
                &["area", "Box::area", "area()", "geo::Box::area() const", "_ZNK3geo3Box4areaEv"],
                &["Box", "ox::area", "geo::area", "_ZN3geo3Box4areaEv"],
            ),
            (
                "_ZN1n5twiceIsEET_S1_",
                &["twice", "twice<short>", "twice(short)", "n::twice<short>(short)"],
                &["twice<int>", "short"],
            ),
            ("_ZN3BoxIiE3getIcEEvv", &["Box::get", "Box<int>::get", "Box::get<char>"], &["Box"]),
            (
                "_ZN1n12_GLOBAL__N_14workEi",
                &["work", "n::work(int)", "(anonymous namespace)::work"],
                &["work(long)"],
            ),
            ("_Z6renderB5cxx11i", &["render", "render(int)"], &["cxx11"]),
            ("_ZN1AclEi", &["operator()", "A::operator()(int)"], &["operator"]),
            ("_ZN1AlsEi", &["A::operator<<"], &["A::operator", "A::operator<"]),
            ("<Id as fmt::Debug>::fmt", &["fmt", "Debug>::fmt"], &["Debug"]),
        ] {
            let name = demangle(symbol);
            for symbols in [vec![], vec![symbol.to_owned()]] {
                let matches = |text| FunctionName::new(text).matches_with_symbols(&name, &symbols);
                for text in matching {
                    assert!(matches(text), "{text} should match {name}");
                }
                for text in others {
                    assert!(!matches(text), "{text} should not match {name}");
                }
            }
        }
    }

    #[test]
    fn a_symbol_tells_two_destructors_apart() {
        let deleting = FunctionName::new("_ZN1AD0Ev");
        assert!(deleting.matches_with_symbols("A::~A()", &["_ZN1AD0Ev".to_owned()]));
        assert!(!deleting.matches_with_symbols("A::~A()", &["_ZN1AD2Ev".to_owned()]));
    }

    #[test]
    fn an_exact_name_is_preferred() {
        let selected = |names: &[&'static str]| {
            let mut read = FunctionName::new("read");
            read.prefer_exact(names.iter().copied());
            names.iter().copied().filter(|name| read.matches(name)).collect::<Vec<_>>()
        };
        assert_eq!(selected(&["read(int)", "File::read()", "read<int>()"]), ["read(int)"]);
        assert_eq!(selected(&["reader", "File::read()"]), ["File::read()"]);
    }
}
