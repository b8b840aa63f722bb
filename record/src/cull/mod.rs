//! Culling: switching off the hooks of the functions that cost the most and tell the least.

mod build_filter;
mod file;
mod naked;
mod name_list;
mod patcher;
mod policy;
mod records;
mod sample;
mod session;
mod window;

use funtrace_decoder::names;
use rustc_hash::FxHashSet;

pub use build_filter::{BuildFilter, Decision, Verdict};
pub use file::{Evidence, cull_file};
pub use naked::repair_naked_functions;
pub use name_list::read_names;
pub use patcher::Patcher;
pub use policy::Policy;
pub use session::{MAX_OBSTACLES, Obstacle, Session};

use crate::Notice;
use crate::code::Function;

pub const DEFAULT_BUDGET: f64 = 5.0;

/// What the user wants culled.
#[derive(Clone, Default)]
pub struct Choices {
    /// The overhead to stay within, as a percentage of CPU time.
    pub budget: Option<f64>,
    pub keep: Vec<names::Pattern>,
    /// These are culled however cheap they are, unless they are kept.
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
}
