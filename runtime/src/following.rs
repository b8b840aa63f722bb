//! The process's side of following. See `funtrace_format::follow`.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use funtrace_format::event::{EventKind, RingEvent};
use funtrace_format::follow::{Following, Position, ThreadFollower, Wait};
use funtrace_format::ring::RingStart;
use funtrace_format::slot::{Slot, WINDOWS};

use crate::arch::{Call, HookRegisters};
use crate::hook_state::FOLLOWING;
use crate::os::syscalls::SignalsBlocked;
use crate::process::Process;
use crate::ring_table::{Ring, WaitState, this_thread};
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
    let Some(process) = Process::if_open().or_else(open_forked_worker) else { return };
    let wait = Wait { stack: call.entry_stack(), epoll };
    let address = call.function();
    let state = before_wait(process, wait, address);
    call.make();
    after_wait(process, wait, address, state);
}

/// A forked child gets its registry at its first traced call, but a worker may wait before it makes
/// one, or make none.
#[cold]
fn open_forked_worker() -> Option<&'static Process> {
    following_of_rounds().filter(|_| !this_thread().is_ignored())?;
    thread::attach(&SignalsBlocked::new())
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
    let end = |follower: ThreadFollower, ring: Ring| {
        end_round(&follower, wait, log(ring, EventKind::Enter, address, wait.stack))
    };
    with_follower_of_rounds(process, end).unwrap_or(WaitState::Unseen)
}

fn after_wait(process: &Process, wait: Wait, address: u64, mut state: WaitState) {
    if state == WaitState::Sleep {
        return;
    }
    with_follower_of_rounds(process, |follower, ring| {
        let kind = EventKind::Return;
        let end = log(ring, kind, address, wait.stack);
        // Another run of the tool may have begun during the wait.
        if state == WaitState::Unseen || !follower.has_waited() {
            state = end_round(&follower, wait, end);
        }
        if state == WaitState::OfLoop {
            let event = RingEvent { kind, address, stack: wait.stack, time: end.time };
            follower.begin_round(&event, ring.head.load(Relaxed));
        }
    });
}

/// Logs an event of a wait. Its time is taken from the ring, since reading the clock again would
/// cost as much as logging.
#[inline]
fn log(ring: Ring, kind: EventKind, address: u64, stack: u64) -> Position {
    let index = ring.head.load(Relaxed);
    thread::record(kind, address, stack);
    Position { time: ring.writer.time_at(index).unwrap_or_else(clock::now), index }
}

#[inline]
fn end_round(follower: &ThreadFollower, wait: Wait, end: Position) -> WaitState {
    if follower.end_round(wait, end) { WaitState::OfLoop } else { WaitState::Nested }
}

/// Does nothing unless rounds are followed and the thread has a ring.
#[inline]
fn with_follower_of_rounds<T>(
    process: &Process,
    action: impl FnOnce(ThreadFollower, Ring) -> T,
) -> Option<T> {
    let following = following_of_rounds()?;
    let follower =
        |ring: Ring<'_>| action(ThreadFollower::new(following, ring.followed, ring.serial), ring);
    process.rings.with_own_ring(follower)
}

/// `None` unless rounds are followed. The hooks keep this pointer in the cache, unlike those that
/// lead there from a [`Process`].
#[inline]
fn following_of_rounds() -> Option<&'static Following> {
    FOLLOWING.get().filter(|following| following.request.follows_rounds.load(Relaxed) != 0)
}
