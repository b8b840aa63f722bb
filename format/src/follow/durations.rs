//! A histogram of durations. Each doubling has 32 buckets, so the middle of a bucket is within 1.6%
//! of its calls.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use zerocopy::{FromBytes, IntoBytes};

/// The last bucket also counts all calls of over 2^44 ticks, which is more than an hour.
pub const BUCKETS: usize = 1280;
const LOG_BUCKETS_PER_DOUBLING: u32 = 5;

#[inline]
pub fn bucket_of(ticks: u64) -> usize {
    let dropped_bits = (ticks | 1).ilog2().saturating_sub(LOG_BUCKETS_PER_DOUBLING);
    let bucket = (u64::from(dropped_bits) << LOG_BUCKETS_PER_DOUBLING) + (ticks >> dropped_bits);
    (bucket as usize).min(BUCKETS - 1)
}

/// The ticks in the middle of a bucket.
pub fn middle_of(bucket: usize) -> u64 {
    let bucket = bucket as u64;
    let dropped_bits = (bucket >> LOG_BUCKETS_PER_DOUBLING).saturating_sub(1);
    let leading_bits = bucket - (dropped_bits << LOG_BUCKETS_PER_DOUBLING);
    (leading_bits << dropped_bits) + (1 << dropped_bits) / 2
}

/// One thread's counts for one function. No other thread writes them, so adding takes no lock.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Durations([AtomicU32; BUCKETS]);

impl Durations {
    /// A bucket that is full is emptied into the process's `totals`.
    #[inline]
    pub(super) fn add(&self, ticks: u64, totals: &[AtomicU64; BUCKETS]) {
        let bucket = bucket_of(ticks);
        let count = self.0[bucket].load(Relaxed).wrapping_add(1);
        self.0[bucket].store(count, Relaxed);
        if count == 0 {
            totals[bucket].fetch_add(1 << u32::BITS, Relaxed);
        }
    }

    pub(super) fn move_to(&self, totals: &[AtomicU64; BUCKETS]) {
        for (count, total) in self.0.iter().zip(totals) {
            if count.load(Relaxed) != 0 {
                total.fetch_add(count.swap(0, Relaxed).into(), Relaxed);
            }
        }
    }

    pub(super) fn clear(&self) {
        for count in &self.0 {
            count.store(0, Relaxed);
        }
    }

    pub(super) fn copy_from(&self, other: &Durations) {
        for (count, other) in self.0.iter().zip(other.counts()) {
            count.store(other, Relaxed);
        }
    }

    /// By bucket.
    pub fn counts(&self) -> impl Iterator<Item = u32> {
        self.0.iter().map(|count| count.load(Relaxed))
    }
}
