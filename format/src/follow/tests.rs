use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use zerocopy::FromZeros;

use super::process::SharedSlowCall;
use super::*;
use crate::event::EventKind::{
    self, Departure, Enter, EnterInFrame, Jump, Return, ReturnInFrame, Switch, ThreadExit, Unwind,
};
use crate::event::RingEvent;

const CODE: u64 = 0x40_1000;
const SECOND: u64 = 1 << 31;

/// A thread whose events are one tick apart, and whose every call counts as slow.
struct Player {
    process: Box<Following>,
    thread: Box<FollowedThread>,
    now: Cell<u64>,
}

impl Player {
    fn new() -> Player {
        let process = Box::new(Following::new_zeroed());
        process.ranges[0].store(CodeRange { start: CODE, end: CODE + 100, ..CodeRange::default() });
        for position in filter_positions(CODE..CODE + 100) {
            process.filter[position].store(1, Relaxed);
        }
        process.request.range_count.store(1, Relaxed);
        process.request.follower.store(7, Relaxed);
        Player { process, thread: Box::new(FollowedThread::new_zeroed()), now: Cell::new(0) }
    }

    fn follower(&self) -> ThreadFollower<'_> {
        ThreadFollower::new(&self.process, &self.thread, 0)
    }

    fn next(&self, kind: EventKind, stack: u64) -> RingEvent {
        self.now.update(|now| now + 1);
        RingEvent { kind, address: CODE + 99, stack, time: Ticks(self.now.get()) }
    }

    fn play(&self, events: &[(EventKind, u64)]) -> &Player {
        for &(kind, stack) in events {
            self.follower().on_event(&self.next(kind, stack), self.now.get(), drop);
        }
        self
    }

    /// Waits for one tick, after working for `ticks`.
    fn wait_after(&self, ticks: u64, stack: u64, epoll: Option<u32>) {
        self.now.update(|now| now + ticks);
        let end = Position { time: Ticks(self.now.get()), index: 0 };
        if self.follower().end_round(Wait { stack, epoll }, end) {
            self.follower().begin_round(&self.next(Return, stack), 0);
        }
    }

    fn slow_calls(&self) -> Vec<FollowedCall> {
        let count = self.process.progress.slow_calls.load(Relaxed) as usize;
        self.process.slow_calls[..count].iter().map(SharedSlowCall::load).collect()
    }

    fn times(&self) -> Vec<(u64, u64)> {
        self.slow_calls().iter().map(|call| (call.start.time.0, call.end.time.0)).collect()
    }

    fn lengths(&self) -> Vec<u64> {
        self.slow_calls().iter().map(FollowedCall::ticks).collect()
    }

    fn running(&self) -> Vec<u64> {
        self.thread.calls.running(0, 0).map(|call| call.start.time.0).collect()
    }

    fn counts(&self) -> (u32, u64) {
        let handed_in = self.process.totals[0].iter().map(|count| count.load(Relaxed));
        (self.thread.durations[0].counts().sum(), handed_in.sum())
    }
}

#[test]
fn a_recursion_is_one_call() {
    for (enter, leave) in [(Enter, Return), (EnterInFrame, ReturnInFrame)] {
        let player = Player::new();
        player.play(&[(enter, 900), (enter, 800), (leave, 800), (leave, 900), (enter, 900)]);
        assert_eq!((player.times(), player.running()), ([(1, 4)].into(), [5].into()));
    }
}

#[test]
fn an_exception_or_a_jump_ends_only_the_calls_below_its_landing() {
    for kind in [Unwind, Jump] {
        let player = Player::new();
        player.play(&[(Enter, 900), (Enter, 800), (Departure, 100), (kind, 850), (Return, 900)]);
        player.play(&[(Enter, 900), (Departure, 100), (kind, 908)]);
        assert_eq!(player.times(), [(1, 5), (6, 8)]);
        assert_eq!(player.thread.calls.stopped_at(), None);
    }
}

#[test]
fn the_thread_stops_counting_where_calls_do_not_nest() {
    let cases: [&[(EventKind, u64)]; 5] = [
        &[(Enter, 900), (Departure, 800), (Switch, 100)],
        &[(Enter, 900), (Departure, 800), (Jump, 100)],
        &[(Enter, 900), (Enter, 2000)],
        &[(Enter, 900), (Enter, 100), (Return, 900)],
        &[(EnterInFrame, 900), (EnterInFrame, 800), (Departure, 100), (Unwind, 850)],
    ];
    for events in cases {
        let player = Player::new();
        player.play(&[(Enter, 900), (Return, 900), (Switch, 5000)]).play(events);
        player.play(&[(Return, 900), (Enter, 900), (Return, 900)]);
        let calls = &player.thread.calls;
        assert_eq!((calls.stopped_at(), calls.counted_until()), (Some(4), 3), "{events:?}");
        assert_eq!((player.times(), player.running()), ([(1, 2)].into(), [].into()));
    }
}

#[test]
fn an_ending_thread_hands_in_its_counts_and_those_of_its_destructors() {
    let player = Player::new();
    player.play(&[(Enter, 900), (Return, 900), (Enter, 900)]);
    assert_eq!(player.counts(), (1, 0));
    player.play(&[(ThreadExit, 0), (Enter, 900), (Return, 900)]);
    assert_eq!(player.counts(), (0, 3));
}

#[test]
fn a_call_that_ended_while_tracing_was_off_hides_no_deeper_one() {
    let player = Player::new();
    player.play(&[(Enter, 900)]);
    player.process.progress.disabled_at.store(2, Relaxed);
    player.play(&[(Enter, 500), (Return, 500)]);
    assert_eq!(player.times(), [(2, 3)]);
}

#[test]
fn another_run_of_the_tool_inherits_nothing() {
    let player = Player::new();
    player.play(&[(Enter, 900), (Return, 900), (Enter, 900)]);
    player.process.request.follower.store(8, Relaxed);
    player.play(&[(Enter, 500), (Return, 500)]);
    assert_eq!((player.times(), player.counts()), ([(1, 2), (4, 5)].into(), (1, 0)));
}

#[test]
fn a_handlers_own_wait_is_a_part_of_the_round() {
    for epoll in [None, Some(3)] {
        let player = Player::new();
        player.wait_after(0, 900, epoll);
        player.wait_after(10, 500, None);
        player.wait_after(20, 500, None);
        assert_eq!(player.running().len(), usize::from(epoll.is_some()));
        player.wait_after(30, 900, epoll);
        assert_eq!(player.lengths(), [60]);
        assert_eq!(player.running().len(), 1);
    }
}

#[test]
fn epoll_outranks_poll_at_any_depth() {
    let player = Player::new();
    for (ticks, stack, epoll) in [(0, 900, None), (1, 900, None), (2, 500, Some(3)), (3, 700, None)]
    {
        player.wait_after(ticks, stack, epoll);
    }
    player.wait_after(4, 500, Some(3));
    assert_eq!(player.lengths(), [1, 7]);
}

#[test]
fn a_wait_at_start_up_is_no_event_loop() {
    for (first, epoll) in [(None, None), (None, Some(3)), (Some(4), Some(3))] {
        let player = Player::new();
        player.wait_after(0, 900, first);
        player.wait_after(SECOND, 500, epoll);
        for _ in 0..20 {
            player.wait_after(5, 500, epoll);
        }
        assert!(player.lengths().len() > 10 && player.lengths().iter().all(|&ticks| ticks == 5));
    }
}

#[test]
fn a_loop_that_a_handler_runs_again_is_not_stalled() {
    let player = Player::new();
    for stack in [900, 500, 500, 900] {
        player.wait_after(7, stack, Some(3));
    }
    assert_eq!(player.lengths(), [7, 7, 7]);
}

#[test]
fn a_deeper_loop_takes_over_from_one_that_was_left_long_ago() {
    let player = Player::new();
    for _ in 0..10 {
        player.wait_after(0, 900, Some(3));
    }
    for _ in 0..20 {
        player.wait_after(SECOND, 500, Some(4));
    }
    assert_eq!(player.lengths(), [SECOND; 11]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    /// A step is a call, a return, or a throw out of some frames.
    #[test]
    fn every_outermost_call_is_timed(steps in prop::collection::vec((0..5u8, 1..4usize), 1..200)) {
        let player = Player::new();
        let stack_at = |depth: usize| 100_000 - 64 * depth as u64;
        let mut depth = 0;
        let mut start = 0;
        let mut expected = Vec::new();
        for (action, frames) in steps {
            if action < 3 || depth == 0 {
                player.play(&[(Enter, stack_at(depth))]);
                start = if depth == 0 { player.now.get() } else { start };
                depth += 1;
                continue;
            }
            if action == 3 {
                depth -= 1;
                player.play(&[(Return, stack_at(depth))]);
            } else {
                depth = depth.saturating_sub(frames);
                player.play(&[(Departure, 8), (Unwind, stack_at(depth) + 8)]);
            }
            if depth == 0 {
                expected.push((start, player.now.get()));
            }
        }
        prop_assert_eq!(player.counts().0 as usize, expected.len());
        prop_assert_eq!(player.times(), expected);
    }

    #[test]
    fn a_bucket_is_near_its_calls(ticks in 0..1u64 << 44, shift in 0..44u32) {
        let ticks = ticks >> shift;
        prop_assert!(middle_of(bucket_of(ticks)).abs_diff(ticks) <= ticks / 64);
    }
}
