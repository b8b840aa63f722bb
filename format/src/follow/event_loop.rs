//! Tells the wait of a thread's event loop from its other waits.
//!
//! A handler may call `poll` too, to wait for a back end, and meanwhile the loop serves nobody. So
//! the loop's wait is taken to be an `epoll` wait if the thread has one, and otherwise the outermost
//! one that it keeps coming back to.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use zerocopy::{FromBytes, IntoBytes};

/// A lesser wait takes over from a loop that the thread has been away from for this many ticks,
/// which is some seconds. The program has then most likely moved on to another loop.
const ABANDONED_TICKS: u64 = 1 << 34;
/// It must also have been called this often in a row. That alone is enough against a loop that has
/// made fewer rounds.
const REPEATS_TO_TAKE_OVER: u64 = 8;

/// A call to `epoll_wait`, `poll` or the like.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    /// The stack pointer at the call.
    pub stack: u64,
    /// The descriptor, for the `epoll` functions.
    pub epoll: Option<u32>,
}

impl Wait {
    fn epoll_word(self) -> u64 {
        self.epoll.map_or(0, |descriptor| u64::from(descriptor) + 1)
    }
}

/// What a wait is to the thread's event loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WaitRole {
    /// The loop has come round.
    SameLoop,
    /// It is the loop's wait from now on.
    NewLoop,
    /// It is a part of the loop's present round.
    Nested,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct EventLoop {
    /// The loop's wait. The stack pointer is 0 before the thread's first.
    stack: AtomicU64,
    epoll: AtomicU64,
    /// How often the thread has come back to it.
    rounds: AtomicU64,
    /// The stack pointer of the latest nested wait, and how often in a row that was called.
    nested_stack: AtomicU64,
    nested_repeats: AtomicU64,
}

impl EventLoop {
    pub fn has_waited(&self) -> bool {
        self.stack.load(Relaxed) != 0
    }

    /// Whether there is good reason to believe that it is a loop. Nobody sets up `epoll` to wait once.
    pub fn is_confirmed(&self) -> bool {
        self.rounds.load(Relaxed) > 0 || self.epoll.load(Relaxed) != 0
    }

    /// How often the thread has come back to its wait, unless that is an `epoll` wait.
    pub fn polling_rounds(&self) -> Option<u64> {
        (self.epoll.load(Relaxed) == 0).then(|| self.rounds.load(Relaxed))
    }

    /// `ticks_away` have passed since the loop's wait last returned.
    pub fn classify(&self, wait: Wait, ticks_away: u64) -> WaitRole {
        let stack = self.stack.load(Relaxed);
        // A loop that is run again from one of its handlers does serve its events.
        let has_same_events = wait.epoll.is_some() && wait.epoll_word() == self.epoll.load(Relaxed);
        if wait.stack == stack || has_same_events {
            self.stack.store(wait.stack.max(stack), Relaxed);
            self.rounds.store(self.rounds.load(Relaxed) + 1, Relaxed);
            self.nested_repeats.store(0, Relaxed);
            return WaitRole::SameLoop;
        }
        let has_epoll = self.epoll.load(Relaxed) != 0;
        let outranks = (wait.epoll.is_some(), wait.stack) > (has_epoll, stack);
        if !outranks && !self.takes_over(wait, ticks_away) {
            return WaitRole::Nested;
        }
        self.stack.store(wait.stack, Relaxed);
        self.epoll.store(wait.epoll_word(), Relaxed);
        self.rounds.store((!outranks).into(), Relaxed);
        self.nested_repeats.store(0, Relaxed);
        WaitRole::NewLoop
    }

    /// Whether a wait that ranks below the loop's is the better candidate all the same.
    fn takes_over(&self, wait: Wait, ticks_away: u64) -> bool {
        let is_repeat = self.nested_stack.swap(wait.stack, Relaxed) == wait.stack;
        let repeats = if is_repeat { self.nested_repeats.load(Relaxed) + 1 } else { 1 };
        self.nested_repeats.store(repeats, Relaxed);
        let rounds = self.rounds.load(Relaxed);
        let is_weak = rounds < REPEATS_TO_TAKE_OVER || ticks_away > ABANDONED_TICKS;
        (is_weak && repeats >= REPEATS_TO_TAKE_OVER) || (rounds == 0 && wait.epoll.is_some())
    }

    pub fn clear(&self) {
        self.stack.store(0, Relaxed);
        self.epoll.store(0, Relaxed);
        self.rounds.store(0, Relaxed);
    }

    pub fn copy_from(&self, other: &EventLoop) {
        self.stack.store(other.stack.load(Relaxed), Relaxed);
        self.epoll.store(other.epoll.load(Relaxed), Relaxed);
        self.rounds.store(other.rounds.load(Relaxed), Relaxed);
    }
}
