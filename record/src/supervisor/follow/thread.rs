//! One thread's ring, scanned for the followed function.

use std::collections::VecDeque;

use funtrace_format::clock::Ticks;
use funtrace_format::registry::Place;
use funtrace_format::ring::{RingExcerpt, RingHeader};
use funtrace_format::slot::WINDOWS;

use super::calls::{CallFinder, Position};
use super::function::CodeRange;

pub struct FollowedThread {
    pub place: Place,
    pub exited: Option<Ticks>,
    /// The index of the first event that has not been scanned.
    pub next_index: u64,
    pub finder: CallFinder,
    pub checkpoints: Checkpoints,
}

impl FollowedThread {
    pub fn new(ring: &RingHeader, process_start: Ticks) -> FollowedThread {
        FollowedThread {
            place: ring.place,
            exited: None,
            next_index: 0,
            finder: CallFinder::new(ring.serial, process_start),
            checkpoints: Checkpoints::default(),
        }
    }

    /// Takes the thread's next events. Returns whether the function made a tail call in them.
    pub fn scan(
        &mut self,
        excerpt: &RingExcerpt,
        function: &[CodeRange],
        windows: &[u64; WINDOWS],
    ) -> bool {
        let Some(first) = excerpt.events(windows).next() else { return false };
        let mut last = Position { time: first.time, index: excerpt.first_index };
        if excerpt.first_index > self.next_index {
            self.finder.skip_lost_events(last);
        }
        let mut has_tail_call = false;
        for (event, index) in excerpt.events(windows).zip(excerpt.first_index..) {
            if let Some(range) = function.iter().find(|range| range.contains(&event)) {
                has_tail_call |= range.is_tail_call;
                self.finder.add_event(&event, index, true);
            } else if event.kind.is_mark() {
                self.finder.add_event(&event, index, false);
            }
            last = Position { time: event.time, index };
        }
        self.finder.advance_to(last);
        self.next_index = last.index + 1;
        self.checkpoints.add(last);
        has_tail_call
    }
}

/// The last event of each recent scan, by which a time is found in the ring without reading it all.
#[derive(Default)]
pub struct Checkpoints(VecDeque<Position>);

impl Checkpoints {
    /// In slots. A quiet thread would otherwise use up the checkpoints on a few events.
    const MIN_SPACING: u64 = 64;
    const MAX_COUNT: usize = 1 << 16;

    fn add(&mut self, position: Position) {
        if let Some(last_but_one) = self.0.iter().nth_back(1)
            && position.index - last_but_one.index < Checkpoints::MIN_SPACING
        {
            self.0.pop_back();
        }
        self.0.push_back(position);
        if self.0.len() > Checkpoints::MAX_COUNT {
            self.0.pop_front();
        }
    }

    /// An index at or before that of the first event at `time`.
    pub fn index_before(&self, time: Ticks) -> u64 {
        let earlier = self.0.partition_point(|checkpoint| checkpoint.time < time);
        earlier.checked_sub(1).map_or(0, |last| self.0[last].index)
    }
}
