//! The part of a ring that is about following, and how the ring's thread keeps it up to date.
//!
//! The thread handles calls that nest on one stack, and their ends by an exception or a `longjmp`.
//! At anything else, such as a switch of fibers in the middle of a call, it stops counting. The tool
//! then finds its calls among its events, with the full call reconstructor.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use zerocopy::{FromBytes, IntoBytes};

use super::event_loop::{EventLoop, Wait, WaitRole};
use super::{Durations, FOLLOWED, FollowedCall, Following, MAX_FUNCTIONS, Position, ROUNDS};
use crate::clock::Ticks;
use crate::event::{EventKind, RingEvent};
use crate::record::register::Wanted;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct FollowedThread {
    pub calls: ThreadCalls,
    /// By function.
    pub durations: [Durations; FOLLOWED],
}

/// What the tool reads of each thread, each time that it looks.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct ThreadCalls {
    /// The [`super::Request::follower`] that all this is for.
    follower: AtomicU64,
    /// 0 while the thread counts. Then one more than the index at which it stopped.
    stopped: AtomicU64,
    /// Every call that ended before this index has been counted.
    counted_until: AtomicU64,
    /// A bit for each function whose [`Durations`] may have counts.
    has_counts: AtomicU64,
    /// 1 once the thread's start routine has ended. Its destructors may still make calls.
    is_exiting: AtomicU64,
    /// The stack pointer before the latest jump.
    departure: AtomicU64,
    /// By function. Of a recursion, only the outermost call is here.
    open: [OpenCall; FOLLOWED],
    event_loop: EventLoop,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct OpenCall {
    /// 0 while there is no call.
    start: AtomicU64,
    index: AtomicU64,
    address: AtomicU64,
    stack: AtomicU64,
    /// How many calls of the same function are open within it.
    nested: AtomicU64,
    /// 1 if its hooks run inside its frame, so that its return may have another stack pointer.
    is_in_frame: AtomicU64,
}

impl OpenCall {
    fn is_open(&self) -> bool {
        self.start.load(Acquire) != 0
    }

    #[inline]
    fn open(&self, event: &RingEvent, index: u64) {
        self.index.store(index, Relaxed);
        self.address.store(event.address, Relaxed);
        self.stack.store(event.stack, Relaxed);
        self.nested.store(0, Relaxed);
        self.is_in_frame.store((event.kind == EventKind::EnterInFrame).into(), Relaxed);
        self.start.store(event.time.0, Release);
    }

    fn close(&self) {
        self.start.store(0, Release);
    }

    fn as_call(&self, function: usize, thread: u64, end: Position) -> FollowedCall {
        let time = Ticks(self.start.load(Acquire));
        let start = Position { time, index: self.index.load(Relaxed) };
        let address = self.address.load(Relaxed);
        let stack = self.stack.load(Relaxed);
        FollowedCall { function: function as u64, thread, address, stack, start, end }
    }

    fn words(&self) -> [&AtomicU64; 6] {
        [&self.index, &self.address, &self.stack, &self.nested, &self.is_in_frame, &self.start]
    }
}

impl ThreadCalls {
    /// False if what it holds is left from an earlier run of the tool.
    pub fn is_for(&self, follower: u64) -> bool {
        self.follower.load(Acquire) == follower
    }

    /// The calls that are open. After [`ThreadCalls::stopped_at`], only a round can be.
    pub fn running(&self, thread: u64, head: u64) -> impl Iterator<Item = FollowedCall> {
        let end = Position { time: Ticks::NEVER, index: head };
        let is_current = move |function| match function {
            ROUNDS => self.event_loop.is_confirmed(),
            _ => self.stopped.load(Acquire) == 0,
        };
        let open = self.open.iter().enumerate();
        open.filter(move |&(function, call)| call.is_open() && is_current(function))
            .map(move |(function, call)| call.as_call(function, thread, end))
    }

    /// The start and the stack pointer of the open round. It may be the first, which
    /// [`ThreadCalls::running`] leaves out until the thread has come back to its wait.
    pub fn open_round(&self) -> Option<(Ticks, u64)> {
        let round = &self.open[ROUNDS];
        let start = round.start.load(Acquire);
        (start != 0).then(|| (Ticks(start), round.stack.load(Relaxed)))
    }

    /// How many rounds the thread has made, if its loop waits with `poll` or `select`.
    pub fn polling_rounds(&self) -> Option<u64> {
        self.event_loop.polling_rounds()
    }

    /// If the thread has stopped counting, the index from which its events have the other calls.
    pub fn stopped_at(&self) -> Option<u64> {
        let stop = self.stopped.load(Acquire).checked_sub(1)?;
        let open = self.open_functions().map(|(_, call)| call.index.load(Relaxed));
        Some(open.fold(stop, u64::min))
    }

    /// Whether the thread has called `epoll_wait` or the like.
    pub fn has_waited(&self) -> bool {
        self.event_loop.has_waited()
    }

    pub fn counted_until(&self) -> u64 {
        self.counted_until.load(Acquire)
    }

    pub fn has_counts(&self, function: usize) -> bool {
        self.has_counts.load(Acquire) & 1 << function != 0
    }

    fn open_functions(&self) -> impl Iterator<Item = (usize, &OpenCall)> {
        self.open[..MAX_FUNCTIONS].iter().enumerate().filter(|(_, call)| call.is_open())
    }

    fn words(&self) -> impl Iterator<Item = &AtomicU64> {
        let own = [&self.stopped, &self.counted_until, &self.has_counts, &self.is_exiting];
        self.open.iter().flat_map(OpenCall::words).chain(own).chain([&self.follower])
    }
}

impl FollowedThread {
    /// Carries on from the ring that the thread had before.
    pub fn copy_from(&self, old: &FollowedThread) {
        if old.calls.is_for(0) {
            return;
        }
        for function in (0..FOLLOWED).filter(|&function| old.calls.has_counts(function)) {
            self.durations[function].copy_from(&old.durations[function]);
        }
        self.calls.event_loop.copy_from(&old.calls.event_loop);
        for (word, old) in self.calls.words().zip(old.calls.words()) {
            word.store(old.load(Relaxed), Release);
        }
    }

    #[cold]
    fn start_afresh(&self, follower: u64) {
        for function in (0..FOLLOWED).filter(|&function| self.calls.has_counts(function)) {
            self.durations[function].clear();
        }
        self.calls.event_loop.clear();
        for word in self.calls.words() {
            word.store(0, Relaxed);
        }
        self.calls.follower.store(follower, Release);
    }
}

/// What a thread does about its own events while its process is followed.
pub struct ThreadFollower<'a> {
    process: &'a Following,
    thread: &'a FollowedThread,
    serial: u64,
}

impl<'a> ThreadFollower<'a> {
    #[inline]
    pub fn new(process: &'a Following, thread: &'a FollowedThread, serial: u64) -> Self {
        let follower = process.request.follower.load(Acquire);
        if !thread.calls.is_for(follower) {
            thread.start_afresh(follower);
        }
        ThreadFollower { process, thread, serial }
    }

    /// Takes an event that the thread has just logged at `index`. `show` is given each register that
    /// is wanted of its function.
    #[inline]
    pub fn on_event(&self, event: &RingEvent, index: u64, mut show: impl FnMut(Wanted)) {
        if event.kind.is_mark() {
            return self.on_mark(event, index);
        }
        let mut followed = None;
        for range in self.process.ranges_at(event.address) {
            if range.function < MAX_FUNCTIONS as u64 {
                followed.get_or_insert((range.function as usize, range.is_tail_call != 0));
            } else if let Some(wanted) = Wanted::from_word(range.function) {
                show(wanted);
            }
        }
        let Some((function, is_tail_call)) = followed else { return };
        if self.thread.calls.stopped.load(Relaxed) != 0 {
            return;
        }
        if event.kind.is_entry() {
            self.on_entry(function, event, index);
        } else if event.kind.is_return() {
            if is_tail_call {
                self.process.progress.tail_calls.fetch_or(1 << function, Relaxed);
            }
            self.on_return(function, event, index);
        }
    }

    #[inline]
    fn on_entry(&self, function: usize, event: &RingEvent, index: u64) {
        let call = &self.thread.calls.open[function];
        if !call.is_open()
            || call.start.load(Relaxed) < self.process.progress.disabled_at.load(Relaxed)
        {
            return call.open(event, index);
        }
        let stack = call.stack.load(Relaxed);
        if event.stack < stack {
            call.nested.store(call.nested.load(Relaxed) + 1, Relaxed);
        } else if event.stack == stack && event.kind == EventKind::Enter {
            // The earlier call has ended unseen, so its duration is not known.
            call.open(event, index);
        } else {
            self.stop_counting(index);
        }
    }

    #[inline]
    fn on_return(&self, function: usize, event: &RingEvent, index: u64) {
        let call = &self.thread.calls.open[function];
        if !call.is_open() {
            return;
        }
        let nested = call.nested.load(Relaxed);
        let stack = call.stack.load(Relaxed);
        let is_in_frame = event.kind == EventKind::ReturnInFrame;
        let is_nested = if is_in_frame { nested > 0 } else { event.stack < stack };
        if is_nested {
            call.nested.store(nested.saturating_sub(1), Relaxed);
        } else if nested == 0 && (is_in_frame || event.stack == stack) {
            self.end(function, Position { time: event.time, index });
        } else {
            self.stop_counting(index);
        }
    }

    #[cold]
    fn on_mark(&self, event: &RingEvent, index: u64) {
        let calls = &self.thread.calls;
        let position = Position { time: event.time, index };
        if event.kind == EventKind::ThreadExit {
            return self.on_exit(position);
        }
        if calls.stopped.load(Relaxed) != 0 || calls.open_functions().next().is_none() {
            return;
        }
        match event.kind {
            EventKind::Departure => calls.departure.store(event.stack, Relaxed),
            // A jump to a lower address leaves this stack, as fibers that use `longjmp` do.
            EventKind::Jump if event.stack < calls.departure.load(Relaxed) => {
                self.stop_counting(index);
            }
            EventKind::Switch => self.stop_counting(index),
            EventKind::Jump | EventKind::Unwind => self.on_landing(event.stack, position),
            _ => {}
        }
    }

    /// Control has gone to the frame at `stack`, so the deeper ones are over.
    fn on_landing(&self, stack: u64, position: Position) {
        let calls = &self.thread.calls;
        let is_over = |call: &OpenCall| call.stack.load(Relaxed) < stack;
        // Which of its nested calls are left cannot be told from the returns of such a call.
        let loses_count = |call: &OpenCall| {
            !is_over(call) && call.is_in_frame.load(Relaxed) != 0 && call.nested.load(Relaxed) > 0
        };
        if calls.open_functions().any(|(_, call)| loses_count(call)) {
            return self.stop_counting(position.index);
        }
        for (function, call) in calls.open_functions() {
            if is_over(call) {
                self.end(function, position);
            } else {
                call.nested.store(0, Relaxed);
            }
        }
    }

    fn on_exit(&self, position: Position) {
        let calls = &self.thread.calls;
        calls.open[ROUNDS].close();
        if calls.stopped.load(Relaxed) == 0 {
            for (function, _) in calls.open_functions() {
                self.end(function, position);
            }
        }
        calls.is_exiting.store(1, Relaxed);
        self.hand_in_counts();
    }

    /// The ring of a thread that has ended may be freed before the tool reads it.
    #[cold]
    fn hand_in_counts(&self) {
        let calls = &self.thread.calls;
        for function in (0..FOLLOWED).filter(|&function| calls.has_counts(function)) {
            self.process.progress.hand_ins.fetch_add(1, Release);
            self.thread.durations[function].move_to(&self.process.totals[function]);
            self.process.progress.hand_ins.fetch_add(1, Release);
        }
        calls.has_counts.store(0, Release);
    }

    #[inline]
    fn end(&self, function: usize, end: Position) {
        let calls = &self.thread.calls;
        let call = calls.open[function].as_call(function, self.serial, end);
        self.thread.durations[function].add(call.ticks(), &self.process.totals[function]);
        calls.has_counts.store(calls.has_counts.load(Relaxed) | 1 << function, Release);
        if call.ticks() > self.process.request.slow_ticks[function].load(Relaxed) {
            self.process.add_slow_call(call);
        }
        if function != ROUNDS {
            calls.counted_until.store(end.index + 1, Release);
        }
        calls.open[function].close();
        if calls.is_exiting.load(Relaxed) != 0 {
            self.hand_in_counts();
        }
    }

    #[cold]
    fn stop_counting(&self, index: u64) {
        self.thread.calls.stopped.store(index + 1, Release);
    }

    /// The thread is about to wait. Returns whether that is its event loop's wait, in which case
    /// [`ThreadFollower::begin_round`] must follow it.
    #[inline]
    pub fn end_round(&self, wait: Wait, end: Position) -> bool {
        let calls = &self.thread.calls;
        let round = &calls.open[ROUNDS];
        let start = Ticks(round.start.load(Relaxed));
        let role = calls.event_loop.classify(wait, end.time.since(start));
        match role {
            WaitRole::SameLoop if round.is_open() => self.end(ROUNDS, end),
            WaitRole::SameLoop | WaitRole::NewLoop => round.close(),
            WaitRole::Nested => {}
        }
        role != WaitRole::Nested
    }

    pub fn has_waited(&self) -> bool {
        self.thread.calls.has_waited()
    }

    /// `event` is the return from the loop's wait.
    #[inline]
    pub fn begin_round(&self, event: &RingEvent, index: u64) {
        self.thread.calls.open[ROUNDS].open(event, index);
    }
}
