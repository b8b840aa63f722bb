//! The slowest calls so far.

use std::num::NonZeroUsize;

use funtrace_format::follow::FollowedCall;

use crate::supervisor::follow::Capture;

pub struct Ranking {
    capacity: NonZeroUsize,
    captures: Vec<Capture>,
}

impl Ranking {
    pub fn new(capacity: NonZeroUsize) -> Ranking {
        Ranking { capacity, captures: Vec::new() }
    }

    /// The slowest first.
    pub fn captures(&self) -> &[Capture] {
        &self.captures
    }

    /// The ticks that a call must exceed to be ranked, or `None` while there is room for any.
    pub fn threshold(&self) -> Option<u64> {
        let last = self.captures.get(self.capacity.get() - 1)?;
        Some(last.call.ticks())
    }

    pub fn has_place_for(&self, call: &FollowedCall) -> bool {
        self.threshold().is_none_or(|threshold| call.ticks() > threshold)
    }

    pub fn insert(&mut self, capture: Capture) {
        let ticks = capture.call.ticks();
        let position = self.captures.partition_point(|other| other.call.ticks() >= ticks);
        self.captures.insert(position, capture);
        self.captures.truncate(self.capacity.get());
    }
}
