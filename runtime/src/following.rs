//! The process's side of following. See `funtrace_format::follow`.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use funtrace_format::event::{EventKind, RingEvent};
use funtrace_format::follow::{Following, Position, ThreadFollower, Wait};
use funtrace_format::ring::RingStart;
use funtrace_format::slot::{Slot, WINDOWS};

use crate::arch::{Call, HookRegisters};
use crate::process::Process;
use crate::ring_table::{WaitState, this_thread};
use crate::{clock, showing, thread};

/// The thread has just logged `slot`, which may be an event of a followed function.
#[inline]
pub fn on_event(
    following: &Following,
    ring: &RingStart,
    slot: Slot,
    stack: u64,
    registers: &HookRegisters,
) {
    let header = &ring.header;
    let event = RingEvent { stack, ..slot.event(header.deadline.load(Relaxed), &[0; WINDOWS]) };
    let index = header.head.load(Relaxed) - 1;
    ThreadFollower::new(following, &ring.followed, header.serial).on_event(
        &event,
        index,
        |wanted| showing::log(wanted, &event, registers),
    );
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
    let state = before_wait(process, wait, address);
    call.make();
    after_wait(process, wait, address, state);
}

/// The same in a visited process, at the entry or at the return of the function at `address`. The
/// arguments mean nothing at its return.
pub fn on_patched_wait(wait: Wait, address: u64, kind: EventKind, descriptors: usize) {
    let Some(process) = Process::if_open() else { return };
    let state = &this_thread().patched_wait;
    if kind == EventKind::Return {
        after_wait(process, wait, address, state.replace(WaitState::Unseen));
    } else if descriptors as c_int > 0 {
        state.set(before_wait(process, wait, address));
    } else {
        state.set(WaitState::Sleep);
    }
}

fn before_wait(process: &Process, wait: Wait, address: u64) -> WaitState {
    let state = if follows_rounds(process) { end_round(process, wait) } else { WaitState::Unseen };
    if state != WaitState::Unseen {
        thread::record(EventKind::Enter, address, wait.stack);
    }
    state
}

fn after_wait(process: &Process, wait: Wait, address: u64, mut state: WaitState) {
    if state == WaitState::Sleep || !follows_rounds(process) {
        return;
    }
    // Another run of the tool may have begun during the wait.
    let is_known = with_follower(process, |follower, _| follower.has_waited()) == Some(true);
    if state == WaitState::Unseen || !is_known {
        state = end_round(process, wait);
    }
    let kind = EventKind::Return;
    thread::record(kind, address, wait.stack);
    if state == WaitState::OfLoop {
        let event = RingEvent { kind, address, stack: wait.stack, time: clock::now() };
        with_follower(process, |follower, index| follower.begin_round(&event, index));
    }
}

fn end_round(process: &Process, wait: Wait) -> WaitState {
    let time = clock::now();
    let end = |follower: ThreadFollower, index| follower.end_round(wait, Position { time, index });
    match with_follower(process, end) {
        None => WaitState::Unseen,
        Some(false) => WaitState::Nested,
        Some(true) => WaitState::OfLoop,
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
