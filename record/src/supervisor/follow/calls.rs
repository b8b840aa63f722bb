//! Finds the calls of the followed function in one thread's events, with the decoder's
//! reconstructor. That is given only the function's own events and the transfers of control, so it
//! sees a program in which nothing else is traced, and other calls cost it nothing.

use std::sync::LazyLock;

use funtrace_decoder::rebuild::{CallSink, Callee, CulledFunctions, Naming, Rebuilder, Step};
use funtrace_decoder::trace::{Call, FunctionId, Nanos, Notes};
use funtrace_format::event::{EventKind, RingEvent};
use funtrace_format::follow::{FollowedCall, Position};

const FOLLOWED: Callee = Callee { id: FunctionId(1), naming: Naming::Symbol };
const UNKNOWN: Callee = Callee { id: FunctionId(0), naming: Naming::None };

/// A followed function is never culled.
static NOTHING_CULLED: LazyLock<CulledFunctions> = LazyLock::new(CulledFunctions::default);

/// A thread's events from `start` to `end`, both included.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: Position,
    pub end: Position,
}

pub struct CallFinder {
    rebuilder: Rebuilder<'static, OutermostCalls>,
    last_seen: Position,
    thread: u64,
    function: u64,
}

impl CallFinder {
    /// For the thread with the serial number `thread`, from `start` on.
    pub fn new(thread: u64, function: usize, start: Position) -> CallFinder {
        let sink =
            OutermostCalls { thread, function: function as u64, ..OutermostCalls::default() };
        CallFinder {
            rebuilder: Rebuilder::with_sink(&NOTHING_CULLED, UNKNOWN, sink),
            last_seen: start,
            thread,
            function: function as u64,
        }
    }

    /// Takes an event of the followed function, or else a transfer of control anywhere.
    pub fn add_event(&mut self, event: &RingEvent, index: u64, is_in_function: bool) {
        let position = Position { time: event.time, index };
        self.rebuilder.sink().event =
            CurrentEvent { position, address: event.address, stack: event.stack };
        self.rebuilder.step(&Step {
            kind: event.kind,
            callee: if is_in_function { FOLLOWED } else { UNKNOWN },
            stack: event.stack,
            // The sink takes its times from the event, in ticks.
            time: Nanos(0),
        });
        if event.kind == EventKind::ThreadExit {
            self.end_unfinished_calls(position);
        }
    }

    /// The thread's events up to `last` have been seen.
    pub fn advance_to(&mut self, last: Position) {
        self.last_seen = last;
    }

    /// The events after the last one seen and before `next` were overwritten.
    pub fn skip_lost_events(&mut self, next: Position) {
        let unfinished = self.take_unfinished_calls();
        let oldest_entry = unfinished.iter().map(|call| call.entry).min_by_key(|entry| entry.index);
        let sink = self.rebuilder.sink();
        let earlier_loss = sink.recent_loss.map(|loss| loss.start);
        let start = earlier_loss.or(oldest_entry).unwrap_or(self.last_seen);
        let loss = Span { start, end: next };
        sink.losses.push(loss);
        sink.recent_loss = Some(loss);
    }

    /// The calls that have ended since the last time. Of a recursion, only the outermost is one.
    pub fn take_calls(&mut self) -> Vec<FollowedCall> {
        std::mem::take(&mut self.rebuilder.sink().calls)
    }

    /// Wherever events were lost, the longest that a call which was missed or cut short can be.
    pub fn take_losses(&mut self) -> Vec<Span> {
        std::mem::take(&mut self.rebuilder.sink().losses)
    }

    /// The calls that are running or suspended, as if they ended at `end`.
    pub fn unfinished_calls(&self, end: Position) -> impl Iterator<Item = FollowedCall> {
        let CallFinder { thread, function, .. } = *self;
        let calls = self.rebuilder.unfinished_calls().filter(|call| call.is_to_report);
        calls.map(move |call| FollowedCall {
            function,
            thread,
            address: call.address,
            stack: call.stack,
            start: call.entry,
            end,
        })
    }

    fn end_unfinished_calls(&mut self, end: Position) {
        for call in self.take_unfinished_calls() {
            self.rebuilder.sink().report(call.address, Span { start: call.entry, end });
        }
    }

    /// Returns those that are still to be reported, and makes the reconstructor forget them all.
    fn take_unfinished_calls(&mut self) -> Vec<OpenCall> {
        let calls = self.rebuilder.unfinished_calls().filter(|call| call.is_to_report).collect();
        let sink = std::mem::take(self.rebuilder.sink());
        self.rebuilder = Rebuilder::with_sink(&NOTHING_CULLED, UNKNOWN, sink);
        calls
    }
}

#[derive(Clone, Copy, Default)]
struct CurrentEvent {
    position: Position,
    address: u64,
    stack: u64,
}

#[derive(Clone, Copy)]
struct OpenCall {
    entry: Position,
    address: u64,
    stack: u64,
    /// It is the outermost of its recursion, and has not been reported yet.
    is_to_report: bool,
}

/// Reports each outermost call once, from its entry to its end, whatever fibers ran in between.
#[derive(Default)]
struct OutermostCalls {
    thread: u64,
    function: u64,
    event: CurrentEvent,
    /// The latest loss of events, until an entry or a return has followed it.
    recent_loss: Option<Span>,
    calls: Vec<FollowedCall>,
    losses: Vec<Span>,
}

impl OutermostCalls {
    fn report(&mut self, address: u64, span: Span) {
        let OutermostCalls { thread, function, .. } = *self;
        self.calls.push(FollowedCall {
            function,
            thread,
            address,
            stack: 0,
            start: span.start,
            end: span.end,
        });
    }
}

impl CallSink for OutermostCalls {
    type Handle = OpenCall;

    fn begin(&mut self, _function: FunctionId, _start: Nanos, depth: usize) -> OpenCall {
        self.recent_loss = None;
        let CurrentEvent { position, address, stack } = self.event;
        OpenCall { entry: position, address, stack, is_to_report: depth == 0 }
    }

    fn end(&mut self, call: &mut OpenCall, _end: Nanos, notes: Notes) {
        // A jump to a lower address leaves this stack, as fibers that switch with `longjmp` do.
        let has_jumped_to_fiber =
            notes.contains(Notes::JUMPED_OVER) && self.event.stack < call.stack;
        if notes.contains(Notes::SUSPENDED) || has_jumped_to_fiber {
            return;
        }
        // A guessed end may be far too late, which would pass a quick call off as a slow one.
        if call.is_to_report && !notes.contains(Notes::END_GUESSED) {
            self.report(call.address, Span { start: call.entry, end: self.event.position });
        }
        call.is_to_report = false;
    }

    fn resume(&mut self, call: OpenCall, _function: FunctionId, _start: Nanos) -> OpenCall {
        call
    }

    /// The call is sure to have run since the loss, and may have begun at any time during it.
    fn add_unentered(&mut self, _call: Call) {
        if let Some(loss) = self.recent_loss.take() {
            let end = self.event.position;
            self.losses.push(Span { start: loss.start, end });
            self.report(self.event.address, Span { start: loss.end, end });
        }
    }
}

#[cfg(test)]
mod tests {
    use EventKind::{
        Departure, Enter, EnterInFrame, Filler, Jump, Return, ReturnInFrame, Switch, ThreadExit,
        Unwind, Unwritten,
    };

    use funtrace_format::clock::Ticks;

    use super::*;

    const LOSS: (EventKind, u64) = (Unwritten, 0);
    const MAIN: u64 = 0x7000_0000;
    const FIBER: u64 = 0x1000_0000;

    /// Takes events as (kind, stack pointer), a tick apart.
    fn find(events: &[(EventKind, u64)]) -> CallFinder {
        let position = |index| Position { time: Ticks(index), index };
        let mut finder = CallFinder::new(1, 0, position(0));
        for (&(kind, stack), index) in events.iter().zip(0..) {
            if (kind, stack) == LOSS {
                finder.skip_lost_events(position(index + 1));
            } else {
                let event = RingEvent { kind, address: 1, stack, time: Ticks(index) };
                finder.add_event(&event, index, !kind.is_mark());
            }
            finder.advance_to(position(index));
        }
        finder
    }

    fn times(span: &Span) -> (u64, u64) {
        (span.start.time.0, span.end.time.0)
    }

    /// The recording ends at 9999.
    fn calls(events: &[(EventKind, u64)]) -> Vec<(u64, u64)> {
        let mut finder = find(events);
        let mut calls = finder.take_calls();
        calls.extend(finder.unfinished_calls(Position { time: Ticks(9999), index: 9999 }));
        calls.iter().map(|call| (call.start.time.0, call.end.time.0)).collect()
    }

    #[test]
    fn recursion_counts_once_and_a_running_call_counts() {
        for (enter, leave) in [(Enter, Return), (EnterInFrame, ReturnInFrame)] {
            let events = [(enter, 900), (enter, 800), (leave, 800), (leave, 900), (enter, 900)];
            assert_eq!(calls(&events), [(0, 3), (4, 9999)]);
        }
    }

    #[test]
    fn an_exception_ends_only_the_calls_below_its_landing() {
        let events = [
            (Enter, 900),
            (Departure, 100),
            (Unwind, 850),
            (Departure, 100),
            (Unwind, 950),
            (Enter, 900),
            (Return, 900),
        ];
        assert_eq!(calls(&events), [(0, 4), (5, 6)]);
    }

    #[test]
    fn a_jump_ends_a_call_once_however_far_it_goes() {
        for landing in [MAIN + 64, MAIN + (1 << 19)] {
            let events = [(Enter, MAIN + 8), (Departure, MAIN - 64), (Jump, landing)];
            assert_eq!(calls(&events), [(0, 2)]);
        }
    }

    #[test]
    fn calls_on_fibers_may_overlap() {
        let events = [
            (Enter, MAIN + 8),
            (Departure, MAIN - 64),
            (Switch, FIBER + 104),
            (Enter, FIBER + 8),
            (Departure, FIBER - 64),
            (Switch, MAIN - 64),
            (Return, MAIN + 8),
            (Departure, MAIN + 32),
            (Switch, FIBER - 64),
            (Return, FIBER + 8),
        ];
        assert_eq!(calls(&events), [(0, 6), (3, 9)]);
    }

    #[test]
    fn a_call_outlives_a_jump_to_a_fiber_and_back() {
        let events = [
            (Enter, MAIN + 8),
            (Departure, MAIN - 64),
            (Jump, FIBER),
            (Departure, FIBER - 64),
            (Jump, MAIN - 32),
            (Return, MAIN + 8),
        ];
        assert_eq!(calls(&events), [(0, 5)]);
    }

    #[test]
    fn a_suspended_call_ends_with_the_recording_or_its_thread_however_deep_it_is() {
        let mut events: Vec<_> = (0..1000).map(|depth| (Enter, MAIN + 8 - depth * 16)).collect();
        events.extend([(Departure, MAIN - 20_000), (Switch, FIBER + 8)]);
        assert_eq!(calls(&events), [(0, 9999)]);
        events.push((ThreadExit, FIBER));
        assert_eq!(calls(&events), [(0, 1002)]);
    }

    #[test]
    fn a_call_whose_end_was_not_logged_is_left_out() {
        assert_eq!(calls(&[(Enter, 900), (Enter, 900), (Return, 900)]), [(1, 2)]);
    }

    #[test]
    fn a_return_without_an_entry_counts_only_after_a_loss() {
        assert_eq!(calls(&[(Return, 900)]), []);
        let events = [(Enter, 900), LOSS, (Filler, 0), (Return, 900)];
        assert_eq!(calls(&events), [(2, 3)]);
        let losses: Vec<_> = find(&events).take_losses().iter().map(times).collect();
        assert_eq!(losses, [(0, 2), (0, 3)]);
    }
}
