//! How long all the calls to a function took, in little memory.

use funtrace_format::follow::{BUCKETS, bucket_of, middle_of};

/// The number of calls in each of the runtime's buckets.
#[derive(Clone)]
pub struct Histogram(Vec<u64>);

impl Default for Histogram {
    fn default() -> Histogram {
        Histogram(vec![0; BUCKETS])
    }
}

impl Histogram {
    pub fn add(&mut self, ticks: u64) {
        self.0[bucket_of(ticks)] += 1;
    }

    /// `counts` are by bucket.
    pub fn add_counts(&mut self, counts: impl IntoIterator<Item = u64>) {
        for (total, count) in self.0.iter_mut().zip(counts) {
            *total = total.saturating_add(count);
        }
    }

    pub fn add_all(&mut self, other: &Histogram) {
        self.add_counts(other.0.iter().copied());
    }

    /// Raises each count to that in `newer`, and returns the ticks and the rise of those that rose.
    pub fn catch_up(&mut self, newer: &Histogram) -> Vec<(u64, u64)> {
        let mut rises = Vec::new();
        for (bucket, (old, &new)) in self.0.iter_mut().zip(&newer.0).enumerate() {
            if new > *old {
                rises.push((middle_of(bucket), new - *old));
                *old = new;
            }
        }
        rises
    }

    pub fn count(&self) -> u64 {
        self.0.iter().fold(0, |sum, &count| sum.saturating_add(count))
    }

    /// In ticks, and 0 if there were no calls.
    pub fn median(&self) -> u64 {
        let half = self.count().div_ceil(2);
        let mut so_far: u64 = 0;
        let has_half = |&count: &u64| {
            so_far = so_far.saturating_add(count);
            so_far >= half
        };
        self.0.iter().position(has_half).map_or(0, middle_of)
    }
}
