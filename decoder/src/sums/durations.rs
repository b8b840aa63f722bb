//! Durations, kept as the number of times that each one occurred.

use rustc_hash::FxHashMap;

use crate::trace::Nanos;

/// It is exact and yet small, because most calls are short: calls that last a second in all have
/// fewer than 45,000 different durations.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Durations(FxHashMap<Nanos, u64>);

impl Durations {
    #[inline]
    pub fn add(&mut self, duration: Nanos) {
        match self.0.get_mut(&duration) {
            Some(count) => *count += 1,
            None => self.add_several(duration, 1),
        }
    }

    #[cold]
    fn add_several(&mut self, duration: Nanos, count: u64) {
        *self.0.entry(duration).or_default() += count;
    }

    pub fn merge(&mut self, mut more: Durations) {
        if self.0.len() < more.0.len() {
            std::mem::swap(self, &mut more);
        }
        for (duration, count) in more.counts() {
            self.add_several(duration, count);
        }
    }

    /// Each different duration and its count, in no order.
    pub fn counts(&self) -> impl Iterator<Item = (Nanos, u64)> {
        self.0.iter().map(|(&duration, &count)| (duration, count))
    }

    /// The number of calls.
    pub fn total_count(&self) -> u64 {
        self.0.values().sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
