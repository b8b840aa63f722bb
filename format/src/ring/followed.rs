//! Where a thread shows its calls to the *followed* functions: the few whose slow calls are wanted.
//!
//! A typical call leaves only its start and a count here. So a tool can notice a call that is
//! overdue or was slow, and tell the median, without reading the ring's slots.

use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use zerocopy::{FromBytes, IntoBytes};

use crate::clock::Ticks;

/// Followed functions are numbered below this.
pub const MAX_FOLLOWED: usize = 8;
const SLOW_CALLS: usize = 32;

/// A call to a followed function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FollowedCall {
    pub function: usize,
    pub start: Ticks,
    /// [`Ticks::NEVER`] while it runs.
    pub end: Ticks,
    /// The index in the ring of its entry.
    pub first_index: u64,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct SharedCall {
    /// 0 while there is no call here.
    start: AtomicU64,
    end: AtomicU64,
    first_index: AtomicU64,
    function: AtomicU64,
}

impl SharedCall {
    fn load(&self) -> Option<FollowedCall> {
        let call = FollowedCall {
            start: Ticks(self.start.load(Relaxed)),
            end: Ticks(self.end.load(Relaxed)),
            first_index: self.first_index.load(Relaxed),
            function: self.function.load(Relaxed) as usize,
        };
        (call.start != Ticks(0)).then_some(call)
    }

    fn store(&self, call: FollowedCall) {
        self.function.store(call.function as u64, Relaxed);
        self.first_index.store(call.first_index, Relaxed);
        self.end.store(call.end.0, Relaxed);
        self.start.store(call.start.0, Release);
    }
}

/// Only the ring's own thread writes this. A reader copies it from the lowest address up.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct FollowedCalls {
    /// By function.
    running: [SharedCall; MAX_FOLLOWED],
    /// How many slow calls there have been. It comes before them, so a reader's count is whole ones.
    slow_finished: AtomicU64,
    /// The latest slow calls, each at its number modulo the length.
    slow: [SharedCall; SLOW_CALLS],
    /// The same count, raised before a call is stored. It shows what was overwritten during a copy.
    slow_begun: AtomicU64,
}

impl FollowedCalls {
    pub fn begin(&self, function: usize, start: Ticks, first_index: u64) {
        self.running[function].store(FollowedCall {
            function,
            start,
            end: Ticks::NEVER,
            first_index,
        });
    }

    /// Ends the running call and returns its duration. It is kept if that is over `slow_ticks`.
    pub fn end(&self, function: usize, end: Ticks, slow_ticks: u64) -> Option<u64> {
        let call = FollowedCall { end, ..self.running[function].load()? };
        let duration = end.since(call.start);
        if duration > slow_ticks {
            let number = self.slow_begun.fetch_add(1, Release);
            self.slow[number as usize % SLOW_CALLS].store(call);
            self.slow_finished.store(number + 1, Release);
        }
        self.running[function].start.store(0, Release);
        Some(duration)
    }

    pub fn running(&self) -> impl Iterator<Item = FollowedCall> {
        self.running.iter().filter_map(SharedCall::load)
    }

    /// The numbers of the slow calls that are still here. Earlier ones were overwritten.
    pub fn slow_numbers(&self) -> Range<u64> {
        let oldest = self.slow_begun.load(Relaxed).saturating_sub(SLOW_CALLS as u64);
        oldest..self.slow_finished.load(Relaxed)
    }

    pub fn slow_call(&self, number: u64) -> Option<FollowedCall> {
        let is_here = self.slow_numbers().contains(&number);
        is_here.then(|| self.slow[number as usize % SLOW_CALLS].load())?
    }
}

/// A histogram of one function's durations. Each doubling has 32 buckets, so the middle of a bucket
/// is within 1.6% of its calls. The last bucket also counts all calls of over 2^36 ticks.
///
/// The counts wrap around, so a reader adds up the differences between its readings.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Durations([AtomicU32; Durations::BUCKETS]);

impl Durations {
    const BUCKETS: usize = 1024;
    const LOG_BUCKETS_PER_DOUBLING: u32 = 5;

    fn bucket(ticks: u64) -> usize {
        let dropped_bits = (ticks | 1).ilog2().saturating_sub(Durations::LOG_BUCKETS_PER_DOUBLING);
        let bucket = (u64::from(dropped_bits) << Durations::LOG_BUCKETS_PER_DOUBLING)
            + (ticks >> dropped_bits);
        (bucket as usize).min(Durations::BUCKETS - 1)
    }

    fn middle_of(bucket: usize) -> u64 {
        let bucket = bucket as u64;
        let dropped_bits = (bucket >> Durations::LOG_BUCKETS_PER_DOUBLING).saturating_sub(1);
        let leading_bits = bucket - (dropped_bits << Durations::LOG_BUCKETS_PER_DOUBLING);
        (leading_bits << dropped_bits) + (1 << dropped_bits) / 2
    }

    pub fn add(&self, ticks: u64) {
        self.0[Durations::bucket(ticks)].fetch_add(1, Relaxed);
    }

    /// The ticks in the middle of each bucket, and its count.
    pub fn counts(&self) -> impl Iterator<Item = (u64, u32)> {
        let buckets = self.0.iter().enumerate();
        buckets.map(|(bucket, count)| (Durations::middle_of(bucket), count.load(Relaxed)))
    }
}
