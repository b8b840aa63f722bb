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
        let mut competing = self.captures.iter().filter(|capture| !capture.is_cut_by_exit());
        Some(competing.nth(self.capacity.get() - 1)?.call.ticks())
    }

    pub fn has_place_for(&self, call: &FollowedCall) -> bool {
        self.threshold().is_none_or(|threshold| call.ticks() > threshold)
    }

    /// A call that a clean exit cut short most likely shut the program down. So it can take the
    /// place only of another such call.
    pub fn insert(&mut self, capture: Capture) {
        let ticks = capture.call.ticks();
        let position = self.captures.partition_point(|other| other.call.ticks() >= ticks);
        self.captures.insert(position, capture);
        let mut slower = 0;
        let mut slower_competing = 0;
        self.captures.retain(|capture| {
            let is_competing = !capture.is_cut_by_exit();
            let rank = if is_competing { slower_competing } else { slower };
            slower += 1;
            slower_competing += usize::from(is_competing);
            rank < self.capacity.get()
        });
    }
}
