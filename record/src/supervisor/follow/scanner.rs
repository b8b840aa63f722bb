//! Finds the followed functions' calls among one thread's events.

use funtrace_format::clock::Ticks;
use funtrace_format::follow::{FollowedCall, Position};
use funtrace_format::ring::RingExcerpt;
use funtrace_format::slot::WINDOWS;

use super::calls::CallFinder;
use super::function::LoadedRange;

pub struct Scanner {
    /// The index of the first event that has not been scanned.
    pub next_index: u64,
    /// By function.
    finders: Vec<CallFinder>,
    /// A bit for each function that has ended with a jump to another.
    pub tail_calls: u32,
}

/// Events were overwritten before they were scanned.
pub struct Loss {
    pub function: usize,
    /// The longest that a call which was missed or cut short can be.
    pub ticks: u64,
    /// How large a ring would have avoided it.
    pub slots_needed: u64,
}

impl Scanner {
    /// For the thread with the serial number `thread`, from `start` on.
    pub fn new(thread: u64, functions: usize, start: Position) -> Scanner {
        let finders = (0..functions).map(|function| CallFinder::new(thread, function, start));
        Scanner { next_index: start.index, finders: finders.collect(), tail_calls: 0 }
    }

    /// Takes the thread's next events.
    pub fn scan(&mut self, excerpt: &RingExcerpt, code: &[LoadedRange], windows: &[u64; WINDOWS]) {
        let Some(first) = excerpt.events(windows).next() else { return };
        let mut last = Position { time: first.time, index: excerpt.first_index };
        if excerpt.first_index > self.next_index {
            for finder in &mut self.finders {
                finder.skip_lost_events(last);
            }
        }
        for (event, index) in excerpt.events(windows).zip(excerpt.first_index..) {
            if event.kind.is_mark() {
                for finder in &mut self.finders {
                    finder.add_event(&event, index, false);
                }
            } else if let Some(found) = code.iter().find(|range| range.contains(&event)) {
                self.tail_calls |= (found.range.is_tail_call as u32) << found.range.function;
                self.finders[found.range.function as usize].add_event(&event, index, true);
            }
            last = Position { time: event.time, index };
        }
        for finder in &mut self.finders {
            finder.advance_to(last);
        }
        self.next_index = last.index + 1;
    }

    /// The calls that have ended since the last time.
    pub fn take_calls(&mut self) -> Vec<FollowedCall> {
        self.finders.iter_mut().flat_map(CallFinder::take_calls).collect()
    }

    /// The losses since the last time, in a ring of `capacity` slots.
    pub fn take_losses(&mut self, capacity: u64) -> Vec<Loss> {
        let mut losses = Vec::new();
        for (function, finder) in self.finders.iter_mut().enumerate() {
            losses.extend(finder.take_losses().iter().map(|span| Loss {
                function,
                ticks: span.end.time.since(span.start.time),
                slots_needed: span.end.index.saturating_sub(span.start.index) + 1 + capacity,
            }));
        }
        losses
    }

    pub fn running(&self) -> impl Iterator<Item = FollowedCall> {
        let end = Position { time: Ticks::NEVER, index: self.next_index };
        self.finders.iter().flat_map(move |finder| finder.unfinished_calls(end))
    }
}
