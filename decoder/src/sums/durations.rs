//! Durations, kept as the number of times that each one occurred.

use rustc_hash::FxHashMap;

use crate::trace::Nanos;

/// Durations below this many nanoseconds can be counted in a table, which is quicker than a map.
const TABLE_SIZE: usize = 512;
/// A table would waste memory on a function with fewer calls than this.
const MIN_CALLS_FOR_TABLE: u64 = 256;

/// It is exact and yet small, because most calls are short: calls that last a second in all have
/// fewer than 45,000 different durations.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Durations {
    /// The count of each short duration, once there have been enough calls.
    table: Vec<u64>,
    map: FxHashMap<Nanos, u64>,
    calls_in_map: u64,
}

impl Durations {
    #[inline(always)]
    pub fn add(&mut self, duration: Nanos) {
        match self.table.get_mut(duration.0 as usize) {
            Some(count) => *count += 1,
            None => self.add_to_map(duration, 1),
        }
    }

    #[inline(never)]
    fn add_to_map(&mut self, duration: Nanos, count: u64) {
        *self.map.entry(duration).or_default() += count;
        self.calls_in_map += count;
        if self.calls_in_map >= MIN_CALLS_FOR_TABLE && duration.0 < TABLE_SIZE as u64 {
            self.table.resize(TABLE_SIZE, 0);
        }
    }

    pub fn merge(&mut self, mut more: Durations) {
        if self.map.len() < more.map.len() || self.is_empty() {
            std::mem::swap(self, &mut more);
        }
        for (duration, count) in more.counts() {
            self.add_to_map(duration, count);
        }
    }

    /// Durations and their counts, in no order. A duration may come twice.
    pub fn counts(&self) -> impl Iterator<Item = (Nanos, u64)> {
        let short =
            (0..).map(Nanos).zip(self.table.iter().copied()).filter(|&(_, count)| count > 0);
        short.chain(self.map.iter().map(|(&duration, &count)| (duration, count)))
    }

    /// The number of calls.
    pub fn total_count(&self) -> u64 {
        self.calls_in_map + self.table.iter().sum::<u64>()
    }

    pub fn is_empty(&self) -> bool {
        self.map.is_empty()
    }
}

#[test]
fn every_duration_is_counted_before_and_after_there_is_a_table() {
    let mut durations = Durations::default();
    (0..3000).for_each(|call| durations.add(Nanos(call % 1000)));
    durations.merge(durations.clone());
    let mut counts = [0; 1000];
    durations.counts().for_each(|(duration, count)| counts[duration.0 as usize] += count);
    assert_eq!((counts, durations.total_count()), ([6; 1000], 6000));
}
