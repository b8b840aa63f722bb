//! Culling: switching off the hooks of the functions that cost the most and tell the least.

mod build_filter;
mod file;
mod naked;
mod name_list;
mod patcher;
mod policy;
mod session;

use funtrace_analysis::text::escape;
use funtrace_decoder::names;
use rustc_hash::FxHashSet;

pub use build_filter::{BuildFilter, Decision, Verdict};
pub use file::{Evidence, cull_file};
pub use naked::repair_naked_functions;
pub use name_list::read_names;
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
    pub keep: Vec<names::Pattern>,
    /// Cull functions whose names match, however cheap they are; repeatable
    #[arg(long, value_name = "PATTERN")]
    pub drop: Vec<names::Pattern>,
}

impl Choices {
    pub fn policy(&self) -> Policy {
        Policy::new(self.budget.unwrap_or(DEFAULT_BUDGET) / 100.0)
    }

    pub fn keeps(&self, function: &Function) -> bool {
        self.keep.iter().any(|pattern| function.matches(pattern))
    }

    pub fn drops(&self, function: &Function) -> bool {
        self.drop.iter().any(|pattern| function.matches(pattern)) && !self.keeps(function)
    }

    /// The positions of the patterns to drop that match.
    pub fn matching_drops(&self, function: &Function) -> impl Iterator<Item = usize> {
        (0..self.drop.len()).filter(move |&position| function.matches(&self.drop[position]))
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

/// The old spelling of `Pattern::from(FunctionName::new(name))`.
pub struct Pattern;

impl Pattern {
    #[allow(non_snake_case)]
    pub fn Name(name: String) -> names::Pattern {
        names::FunctionName::new(&name).into()
    }
}
