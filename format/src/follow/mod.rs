//! Following: timing every call to a few functions, so that the slow ones can be kept.
//!
//! The tool writes a [`Request`] into the registry. From then on each thread notes when such a call
//! starts, and counts its duration when it ends. Only a slow call is listed. So the tool learns of
//! a call that is overdue or was slow, and of the median, without reading any events.
//!
//! A *round* of an event loop, from the end of one wait for events to the start of the next, is
//! followed in the same way, under the number [`ROUNDS`].

mod durations;
mod event_loop;
mod process;
#[cfg(test)]
mod tests;
mod thread;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::clock::Ticks;
pub use durations::{BUCKETS, Durations, bucket_of, middle_of};
pub use event_loop::Wait;
pub use process::{
    CodeRange, FILTER_BYTES, Following, LOG_FILTER_BLOCK, MAX_RANGES, Progress, Request,
    SLOW_CALLS, SlowCall, filter_positions,
};
pub use thread::{FollowedThread, ThreadCalls, ThreadFollower};

/// Followed functions are numbered below this.
pub const MAX_FUNCTIONS: usize = 8;
/// The number under which the rounds of event loops are followed.
pub const ROUNDS: usize = MAX_FUNCTIONS;
/// How many numbers there are.
pub const FOLLOWED: usize = ROUNDS + 1;

/// A call to a followed function, or a round of an event loop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct FollowedCall {
    /// The number of the followed function.
    pub function: u64,
    /// The serial number of the thread.
    pub thread: u64,
    /// An address in the function. For a round, in the function that waits for events.
    pub address: u64,
    /// The stack pointer at its start, or 0 if that is not known.
    pub stack: u64,
    pub start: Position,
    /// Its time is [`Ticks::NEVER`] while the call runs.
    pub end: Position,
}

impl FollowedCall {
    pub fn ticks(&self) -> u64 {
        self.end.time.since(self.start.time)
    }

    pub fn is_running(&self) -> bool {
        self.end.time == Ticks::NEVER
    }
}

/// The time of an event, and its index in its thread's ring.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Position {
    pub time: Ticks,
    pub index: u64,
}
