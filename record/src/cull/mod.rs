//! Culling: switching off the hooks of the functions that cost the most and tell the least.

mod build_filter;
mod file;
mod patcher;
mod policy;
mod session;

use funtrace_analysis::text::escape;
use regex::Regex;
use rustc_hash::FxHashSet;

pub use build_filter::BuildFilter;
pub use file::{Evidence, cull_file};
pub use patcher::Patcher;
pub use policy::Policy;
pub use session::Session;

use crate::code::Function;
use crate::{Notice, say};

pub const DEFAULT_BUDGET: f64 = 5.0;

/// The options that `run` and `cull` share.
#[derive(clap::Args, Clone, Default)]
pub struct Choices {
    /// The overhead to stay within, as a percentage of CPU time [default: 5]
    #[arg(long, value_name = "PERCENT", value_parser = parse_budget)]
    pub budget: Option<f64>,
    /// Never cull functions whose names match this regular expression; repeatable
    #[arg(long, value_name = "PATTERN")]
    pub keep: Vec<Pattern>,
    /// Cull functions whose names match, however cheap they are; repeatable
    #[arg(long, value_name = "PATTERN")]
    pub drop: Vec<Pattern>,
}

impl Choices {
    pub fn policy(&self) -> Policy {
        Policy::new(self.budget.unwrap_or(DEFAULT_BUDGET) / 100.0)
    }

    pub fn keeps(&self, function: &Function) -> bool {
        self.keep.iter().any(|pattern| pattern.matches(function))
    }

    pub fn drops(&self, function: &Function) -> bool {
        self.drop.iter().any(|pattern| pattern.matches(function)) && !self.keeps(function)
    }

    /// The positions of the patterns to drop that match.
    pub fn matching_drops(&self, function: &Function) -> impl Iterator<Item = usize> {
        (0..self.drop.len()).filter(move |&at| self.drop[at].matches(function))
    }

    /// The patterns to drop whose positions are not among those that `matched` something.
    pub fn unmatched_drops(&self, matched: &FxHashSet<usize>) -> impl Iterator<Item = Notice> {
        let unmatched =
            self.drop.iter().enumerate().filter(|(position, _)| !matched.contains(position));
        unmatched.map(|(_, pattern)| Notice::UnmatchedDrop { pattern: pattern.text().to_owned() })
    }

    /// `matched` has the positions of the patterns to drop that matched something.
    pub fn warn_of_unmatched(&self, matched: &FxHashSet<usize>) {
        for (_, pattern) in self.drop.iter().enumerate().filter(|(at, _)| !matched.contains(at)) {
            say(format_args!("no function to drop matches {}", escape::terminal(pattern.text())));
        }
    }
}

/// The end of a sentence about what was culled.
pub fn overhead_remark(overhead: Option<f64>) -> String {
    let remark = |share: f64| format!("; the hooks left cost about {:.1}%", 100.0 * share);
    overhead.map(remark).unwrap_or_default()
}

fn parse_budget(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse().ok();
    percent
        .filter(|percent: &f64| *percent > 0.0 && percent.is_finite())
        .ok_or("expected a percentage above 0")
}

/// Picks functions by their names, mangled or not.
#[derive(Clone, Debug)]
pub enum Pattern {
    /// It also matches its own text, so that `scale(int)` needs no escapes.
    Regex(Regex),
    /// A function's name, with or without its parameters, template arguments and scope.
    Name(String),
}

impl std::str::FromStr for Pattern {
    type Err = regex::Error;

    fn from_str(text: &str) -> Result<Pattern, regex::Error> {
        let is_signature = text.contains('(') && text.contains(')');
        Regex::new(text).map(Pattern::Regex).or_else(|error| {
            if is_signature { Ok(Pattern::Name(text.to_owned())) } else { Err(error) }
        })
    }
}

impl Pattern {
    pub fn text(&self) -> &str {
        match self {
            Pattern::Regex(regex) => regex.as_str(),
            Pattern::Name(name) => name,
        }
    }

    pub fn matches(&self, function: &Function) -> bool {
        let (name, text) = (function.name(), self.text());
        name == text
            || function.symbols.iter().any(|symbol| symbol == text)
            || match self {
                Pattern::Regex(regex) => !name.is_empty() && regex.is_match(&name),
                Pattern::Name(_) => [name.clone(), bare_name(&name, "("), bare_name(&name, "(<")]
                    .iter()
                    .any(|form| {
                        form.strip_suffix(text)
                            .is_some_and(|scope| scope.is_empty() || scope.ends_with("::"))
                    }),
            }
    }
}

/// A name without its tags, what follows its parameters, and the brackets that `openers` begin.
pub fn bare_name(name: &str, openers: &str) -> String {
    let name =
        name.split_once(".part.").filter(|_| !name.contains('(')).map_or(name, |(whole, _)| whole);
    let mut name =
        name.rfind(')').map_or(name, |end| &name[..=end]).replace("(anonymous namespace)::", "");
    while let Some(start) = name.find("[abi:") {
        name.drain(start..name[start..].find(']').map_or(name.len(), |end| start + end + 1));
    }
    let (mut bare, mut depth) = (String::new(), 0usize);
    for letter in name.chars() {
        let is_in_operator = depth == 0
            && match letter {
                '(' => bare.ends_with("operator"),
                _ => bare.trim_end_matches(['<', '>', '-']).ends_with("operator"),
            };
        match letter {
            '(' | '<' if openers.contains(letter) && !is_in_operator => depth += 1,
            ')' | '>' if depth > 0 && (letter == ')' || openers.contains('<')) => depth -= 1,
            _ if depth == 0 => bare.push(letter),
            _ => {}
        }
    }
    bare
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_in_each_way_that_it_is_written() {
        let function =
            |symbol: &str| Function { symbols: vec![symbol.to_owned()], ..Function::default() };
        for (symbol, yes, no) in [
            ("serve", &["serve"][..], &["serv", "erve"][..]),
            ("serve.part.0", &["serve"], &["part"]),
            (
                "_ZNK3geo3Box4areaEv",
                &["area", "Box::area", "geo::Box::area() const", "_ZNK3geo3Box4areaEv"],
                &["Box", "ox::area"],
            ),
            (
                "_ZN1n5twiceIsEET_S1_",
                &["twice", "twice<short>", "n::twice<short>(short)"],
                &["twice<int>"],
            ),
            ("_ZN12_GLOBAL__N_14workEi", &["work", "work(int)"], &["work(long)"]),
            ("_Z6renderB5cxx11i", &["render"], &["cxx11"]),
            ("_ZN1AclEi", &["operator()", "A::operator()(int)"], &["operator"]),
            ("_ZN1AlsEi", &["A::operator<<"], &["A::operator"]),
        ] {
            let matches = |text: &&str| Pattern::Name(text.to_string()).matches(&function(symbol));
            assert!(yes.iter().all(matches) && !no.iter().any(matches), "{symbol}");
        }
    }
}
