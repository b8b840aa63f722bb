//! Finds the calls of one function in a thread's events, as they stream past.

use std::ops::Range;

use funtrace_format::clock::Ticks;
use funtrace_format::event::{EventKind, RingEvent};

/// The moment of an event, and its index among its thread's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Point {
    pub time: Ticks,
    pub index: u64,
}

/// From an entry to its return, or a stretch in which there may have been a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: Point,
    pub end: Point,
    pub address: u64,
}

impl Span {
    pub fn ticks(&self) -> u64 {
        self.end.time.since(self.start.time)
    }

    pub fn slots(&self) -> u64 {
        self.end.index.saturating_sub(self.start.index) + 1
    }
}

#[derive(Default)]
pub struct Findings {
    pub calls: Vec<Span>,
    /// Where events were lost, the longest that an unseen or half-seen call could have been.
    pub doubts: Vec<Span>,
    pub has_tail_call: bool,
}

#[derive(Clone, Copy)]
struct Open {
    start: Point,
    address: u64,
    stack: u64,
    /// How many switches of fibers came before it.
    switches: u64,
    is_recursive: bool,
}

#[derive(Default)]
pub struct Tracker {
    open: Vec<Open>,
    switches: u64,
    last: Point,
    /// Events were lost, and no entry or return has been seen since: from the earliest that a call
    /// then running could have begun, to the first event after the loss.
    loss: Option<Range<Point>>,
}

impl Tracker {
    pub fn new(now: Ticks) -> Tracker {
        Tracker { last: Point { time: now, index: 0 }, ..Tracker::default() }
    }

    /// The events after the last one seen and before `next` are lost.
    pub fn skip_to(&mut self, next: Point, findings: &mut Findings) {
        let earliest =
            self.loss.take().map(|loss| loss.start).or(self.open.first().map(|open| open.start));
        let start = earliest.unwrap_or(self.last);
        findings.doubts.push(Span { start, end: next, address: 0 });
        self.open.clear();
        self.loss = Some(start..next);
    }

    pub fn reach(&mut self, last: Point) {
        self.last = last;
    }

    /// Takes a mark, or an entry or a return of the function.
    pub fn take(&mut self, event: &RingEvent, index: u64, findings: &mut Findings) {
        let here = Point { time: event.time, index };
        match event.kind {
            EventKind::Enter | EventKind::EnterInFrame => {
                let is_dead =
                    |open: &mut Open| event.kind == EventKind::Enter && open.stack == event.stack;
                self.open.pop_if(is_dead);
                let is_recursive =
                    self.open.last().is_some_and(|open| open.switches == self.switches);
                let (address, stack, switches) = (event.address, event.stack, self.switches);
                self.open.push(Open { start: here, address, stack, switches, is_recursive });
                self.loss = None;
            }
            EventKind::Return | EventKind::ReturnInFrame => {
                let distances = self.open.iter().enumerate().rev().take(MAX_FIBERS);
                match distances.min_by_key(|(_, open)| open.stack.abs_diff(event.stack)) {
                    Some((position, _)) => self.close(position..position + 1, here, findings),
                    None => self.close_unentered(here, event.address, findings),
                }
            }
            EventKind::Unwind | EventKind::Jump => {
                let alive = self
                    .open
                    .iter()
                    .rposition(|open| open.stack >= event.stack || open.switches != self.switches);
                self.close(alive.map_or(0, |last| last + 1)..self.open.len(), here, findings);
            }
            EventKind::Switch => self.switches += 1,
            EventKind::ThreadExit => self.close(0..self.open.len(), here, findings),
            _ => {}
        }
    }

    /// Ends the calls that are still running.
    pub fn finish(&mut self, until: Ticks, findings: &mut Findings) {
        self.close(0..self.open.len(), Point { time: until, ..self.last }, findings);
    }

    /// Only the outermost call of a recursion counts: it holds the others.
    fn close(&mut self, positions: Range<usize>, end: Point, findings: &mut Findings) {
        let outermost = self.open.drain(positions).filter(|open| !open.is_recursive);
        findings.calls.extend(outermost.map(|open| Span {
            start: open.start,
            end,
            address: open.address,
        }));
    }

    fn close_unentered(&mut self, end: Point, address: u64, findings: &mut Findings) {
        if let Some(loss) = self.loss.take() {
            findings.doubts.push(Span { start: loss.start, end, address });
            findings.calls.push(Span { start: loss.end, end, address });
        }
    }
}

/// How many open calls are searched for the one that a return ends.
const MAX_FIBERS: usize = 256;

#[cfg(test)]
mod tests {
    use super::*;

    /// The (start, end) of the calls and of the doubts, given events as (kind, stack) a tick apart.
    /// `Unwritten` stands for a loss.
    fn track(events: &[(EventKind, u64)]) -> [Vec<(u64, u64)>; 2] {
        let (mut tracker, mut findings) = (Tracker::new(Ticks(0)), Findings::default());
        for (&(kind, stack), index) in events.iter().zip(0..) {
            let (time, next) = (Ticks(index), Point { time: Ticks(index + 1), index: index + 1 });
            match kind {
                EventKind::Unwritten => tracker.skip_to(next, &mut findings),
                _ => {
                    tracker.take(&RingEvent { kind, address: 1, stack, time }, index, &mut findings)
                }
            }
            tracker.reach(Point { time, index });
        }
        tracker.finish(Ticks(99), &mut findings);
        [findings.calls, findings.doubts]
            .map(|spans| spans.iter().map(|span| (span.start.time.0, span.end.time.0)).collect())
    }

    use EventKind::{Enter, Filler, Return, Switch, Unwind, Unwritten};

    #[test]
    fn recursion_counts_once_and_a_running_call_counts() {
        let [calls, _] =
            track(&[(Enter, 900), (Enter, 800), (Return, 800), (Return, 900), (Enter, 900)]);
        assert_eq!(calls, [(0, 3), (4, 99)]);
    }

    #[test]
    fn an_exception_ends_only_the_calls_below_its_landing() {
        let [calls, _] =
            track(&[(Enter, 900), (Unwind, 850), (Unwind, 950), (Enter, 900), (Return, 900)]);
        assert_eq!(calls, [(0, 2), (3, 4)]);
    }

    #[test]
    fn calls_on_fibers_may_overlap() {
        let [calls, _] = track(&[
            (Enter, 9000),
            (Switch, 0),
            (Enter, 500),
            (Switch, 0),
            (Return, 9000),
            (Return, 500),
        ]);
        assert_eq!(calls, [(0, 4), (2, 5)]);
    }

    #[test]
    fn a_loss_keeps_what_is_sure_and_doubts_the_rest() {
        let [calls, doubts] = track(&[(Enter, 900), (Unwritten, 0), (Filler, 0), (Return, 900)]);
        assert_eq!((calls, doubts), (vec![(2, 3)], vec![(0, 2), (0, 3)]));
    }
}
