//! The process's side of following. See `funtrace_format::follow`.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use funtrace_format::event::{EventKind, RingEvent};
use funtrace_format::follow::{Following, Position, ThreadFollower, Wait};
use funtrace_format::ring::RingStart;
use funtrace_format::slot::{Slot, WINDOWS};

use crate::arch::Call;
use crate::process::Process;
use crate::{clock, thread};

/// The thread has just logged `slot`, which may be an event of a followed function.
#[inline]
pub fn on_event(following: &Following, ring: &RingStart, slot: Slot, stack: u64) {
    let header = &ring.header;
    let event = RingEvent { stack, ..slot.event(header.deadline.load(Relaxed), &[0; WINDOWS]) };
    let index = header.head.load(Relaxed) - 1;
    ThreadFollower::new(following, &ring.followed, header.serial).on_event(&event, index);
}

/// `epoll_wait` and its kin, whose first argument is the descriptor.
pub fn on_epoll(call: Call) {
    let epoll = Some(call.argument(0) as u32);
    on_wait(call, epoll);
}

/// `poll` or `select`. With no descriptors they merely sleep.
pub fn on_poll(call: Call, descriptors: usize) {
    if descriptors as c_int > 0 {
        on_wait(call, None);
    }
}

/// While rounds are followed, a wait is logged as a call, and may end one round and begin the next.
///
/// The call is made from here even while they are not, because a tool may begin to follow them
/// during the wait, and the very next round may be the stall that it came for.
fn on_wait(call: Call, epoll: Option<u32>) {
    let Some(process) = Process::if_open() else { return };
    let wait = Wait { stack: call.entry_stack(), epoll };
    let address = call.function();
    let log = |kind| {
        thread::record(kind, address, wait.stack);
        RingEvent { kind, address, stack: wait.stack, time: clock::now() }
    };
    let end_round = || {
        let time = clock::now();
        with_follower(process, |follower, index| follower.end_round(wait, Position { time, index }))
    };
    let is_loops_wait = follows_rounds(process).then(end_round).flatten();
    if is_loops_wait.is_some() {
        log(EventKind::Enter);
    }
    call.make();
    if follows_rounds(process) {
        // Another run of the tool may have begun during the wait.
        let is_known = with_follower(process, |follower, _| follower.has_waited()) == Some(true);
        let is_loops_wait = is_loops_wait.filter(|_| is_known).or_else(end_round);
        let event = log(EventKind::Return);
        if is_loops_wait == Some(true) {
            with_follower(process, |follower, index| follower.begin_round(&event, index));
        }
    }
}

fn follows_rounds(process: &Process) -> bool {
    process.registry.following().request.follows_rounds.load(Relaxed) != 0
}

/// `action` is also given the index of the thread's next event.
fn with_follower<T>(process: &Process, action: impl FnOnce(ThreadFollower, u64) -> T) -> Option<T> {
    process.rings.with_own_ring(|ring| {
        let follower =
            ThreadFollower::new(process.registry.following(), ring.followed, ring.serial);
        action(follower, ring.head.load(Relaxed))
    })
}
