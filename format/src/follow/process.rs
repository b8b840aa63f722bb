//! The part of the registry that is about following.

use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{BUCKETS, FOLLOWED, FollowedCall};
use crate::buffer::store_words;

/// The followed functions' code may be in this many pieces. The filter holds their positions, plus
/// one, in bytes.
pub const MAX_RANGES: usize = u8::MAX as usize;
pub const SLOW_CALLS: usize = 1024;
pub const FILTER_BYTES: usize = 4096;
/// A byte of the filter stands for blocks of code of 2 to this power bytes.
pub const LOG_FILTER_BLOCK: u32 = 6;

/// The tool writes the request, the ranges and the filter, and the process writes the rest.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Following {
    pub request: Request,
    pub progress: Progress,
    pub ranges: [SharedRange; MAX_RANGES],
    /// Spares the hooks a search. A byte is 0 if its blocks have no followed code. Otherwise it is
    /// one more than the position in `ranges` from which to search.
    pub filter: [AtomicU8; FILTER_BYTES],
    /// The latest slow calls, each at its number modulo the length.
    pub slow_calls: [SharedSlowCall; SLOW_CALLS],
    /// For each function, the counts that threads have handed in, as they do when they end.
    pub totals: [[AtomicU64; BUCKETS]; FOLLOWED],
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Request {
    /// Tells one run of the tool from the next. 0 while nothing is followed.
    pub follower: AtomicU64,
    /// No range is at or after this position.
    pub range_count: AtomicU64,
    /// The value of [`Progress::loads`] that the ranges are up to date with.
    pub loads_seen: AtomicU64,
    /// 1 if the rounds of event loops are followed.
    pub follows_rounds: AtomicU64,
    /// For each function, the ticks that a call must exceed to be listed as slow.
    pub slow_ticks: [AtomicU64; FOLLOWED],
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Progress {
    /// How many slow calls have been given a number.
    pub slow_calls: AtomicU64,
    /// How often the process has asked the tool to look for the functions in newly loaded code.
    pub loads: AtomicU64,
    /// Counts the changes to [`Following::totals`] that leave the sum over all threads as it is.
    pub hand_ins: AtomicU64,
    /// When the program last turned tracing off. A call that began earlier may have ended unseen.
    pub disabled_at: AtomicU64,
    /// A bit for each function that has ended with a jump to another.
    pub tail_calls: AtomicU32,
    /// 1 once the process has run code that the tool had not looked at, and so may have missed calls.
    pub ran_ahead: AtomicU32,
}

/// A piece of a followed function's code. It is unused while `end` is 0, so that is written last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct CodeRange {
    /// Its number, or else a [`crate::record::register::Wanted`].
    pub function: u64,
    /// 1 if a return here is followed by a jump to another function.
    pub is_tail_call: u64,
    pub start: u64,
    pub end: u64,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct SharedRange([AtomicU64; size_of::<CodeRange>() / size_of::<u64>()]);

impl SharedRange {
    #[inline]
    pub fn load(&self) -> CodeRange {
        let [function, is_tail_call, start, end] = &self.0;
        let end = end.load(Acquire);
        CodeRange {
            function: function.load(Relaxed),
            is_tail_call: is_tail_call.load(Relaxed),
            start: start.load(Relaxed),
            end,
        }
    }

    pub fn store(&self, range: CodeRange) {
        store_words(&self.0, range.as_bytes());
    }
}

/// An entry of the list of slow calls, as a reader copies it.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub struct SlowCall {
    /// The call's number plus one. It is stored last and read first, so it shows that the call is whole.
    pub stamp: u64,
    pub call: FollowedCall,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct SharedSlowCall {
    stamp: AtomicU64,
    call: [AtomicU64; size_of::<FollowedCall>() / size_of::<u64>()],
}

#[cfg(test)]
impl SharedSlowCall {
    pub fn load(&self) -> FollowedCall {
        zerocopy::transmute!(self.call.each_ref().map(|word| word.load(Relaxed)))
    }
}

/// The positions in the filter that stand for these addresses.
pub fn filter_positions(addresses: Range<u64>) -> impl Iterator<Item = usize> {
    let blocks = addresses.start >> LOG_FILTER_BLOCK..addresses.end.div_ceil(1 << LOG_FILTER_BLOCK);
    blocks.take(FILTER_BYTES).map(|block| block as usize % FILTER_BYTES)
}

impl Following {
    /// How far from the start of this structure the slow call with this number is.
    pub fn slow_call_offset(number: u64) -> usize {
        offset_of!(Following, slow_calls) + number as usize % SLOW_CALLS * size_of::<SlowCall>()
    }

    /// The same for the totals of a function.
    pub fn totals_offset(function: usize) -> usize {
        offset_of!(Following, totals) + function * size_of::<[u64; BUCKETS]>()
    }

    /// The ranges that have `address`.
    #[inline]
    pub(super) fn ranges_at(&self, address: u64) -> impl Iterator<Item = CodeRange> {
        let hint = self.filter[(address >> LOG_FILTER_BLOCK) as usize % FILTER_BYTES].load(Acquire);
        let count = self.request.range_count.load(Acquire) as usize;
        let candidates = self.ranges.get(usize::from(hint).wrapping_sub(1)..count);
        let candidates = candidates.unwrap_or_default().iter().map(SharedRange::load);
        candidates.filter(move |range| (range.start..range.end).contains(&address))
    }

    pub(super) fn add_slow_call(&self, call: FollowedCall) {
        let number = self.progress.slow_calls.fetch_add(1, Relaxed);
        let entry = &self.slow_calls[number as usize % SLOW_CALLS];
        store_words(&entry.call, call.as_bytes());
        entry.stamp.store(number + 1, Release);
    }

    /// A forked child has its parent's code, and so follows what its parent did from its first call.
    pub fn inherit(&self, parent: &Following) {
        let follower = parent.request.follower.load(Acquire);
        let ran_ahead = parent.progress.ran_ahead.load(Relaxed);
        self.progress.ran_ahead.store(ran_ahead, Relaxed);
        if follower == 0 {
            return;
        }
        let copy = |to: &AtomicU64, from: &AtomicU64| to.store(from.load(Acquire), Release);
        copy(&self.request.range_count, &parent.request.range_count);
        let count = self.request.range_count.load(Relaxed) as usize;
        for (to, from) in self.ranges.iter().zip(&parent.ranges).take(count) {
            to.store(from.load());
        }
        for (to, from) in self.filter.iter().zip(&parent.filter) {
            to.store(from.load(Relaxed), Relaxed);
        }
        for (to, from) in self.request.slow_ticks.iter().zip(&parent.request.slow_ticks) {
            copy(to, from);
        }
        copy(&self.request.follows_rounds, &parent.request.follows_rounds);
        self.request.follower.store(follower, Release);
    }
}
