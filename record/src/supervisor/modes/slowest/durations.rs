//! How long all the calls took, in little memory.

use std::collections::BTreeMap;

/// Durations are rounded down to this many bits, which is within 2%.
const SIGNIFICANT_BITS: u32 = 7;

/// The number of calls for each rounded duration, in ticks.
#[derive(Default)]
pub struct Durations(BTreeMap<u64, u64>);

impl Durations {
    pub fn add(&mut self, ticks: u64) {
        let bits = u64::BITS - ticks.leading_zeros();
        let dropped_bits = bits.saturating_sub(SIGNIFICANT_BITS);
        let rounded = (ticks >> dropped_bits) << dropped_bits;
        *self.0.entry(rounded).or_default() += 1;
    }

    pub fn count(&self) -> u64 {
        self.0.values().sum()
    }

    /// 0 if there were no calls.
    pub fn median(&self) -> u64 {
        let total = self.count();
        let mut so_far = 0;
        for (&ticks, count) in &self.0 {
            so_far += count;
            if so_far * 2 >= total {
                return ticks;
            }
        }
        0
    }
}
