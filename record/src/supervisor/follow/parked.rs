//! Tells a stalled event loop from a thread that has left its loop and waits for work.
//!
//! A pool's thread may have called `poll` for a database, or have taken its turn at `epoll_wait`. It
//! then waits on a condition variable or in `accept`, further out in its stack. A handler that blocks
//! is as a rule deeper than the loop's wait.

use std::fs;

use funtrace_format::follow::{FollowedCall, ROUNDS};
use funtrace_format::registry::ProcessMemory;
use funtrace_format::ring::RingHeader;
use rustc_hash::FxHashSet;

use super::process::Findings;
use crate::process::Shared;

/// The threads' serial numbers, and the starts of the rounds in which they parked.
#[derive(Default)]
pub struct ParkedRounds(FxHashSet<(u64, u64)>);

impl ParkedRounds {
    /// Removes from `findings` the rounds whose threads are or were parked. `first_rounds` are
    /// running too, but become findings only when they end. Rounds are slow from `slow_ticks` on.
    pub fn remove_from(
        &mut self,
        findings: &mut Findings,
        first_rounds: impl Iterator<Item = FollowedCall>,
        process: &Shared,
        rings: &[RingHeader],
        slow_ticks: u64,
    ) {
        let key = |call: &FollowedCall| (call.thread, call.start.time.0);
        let is_round = |call: &FollowedCall| call.function == ROUNDS as u64;
        let age = |call: &FollowedCall| process.now().since(call.start.time);
        let known = std::mem::take(&mut self.0);
        let is_parked = |call: &FollowedCall| {
            let ring = || rings.iter().find(|ring| ring.serial == call.thread);
            known.contains(&key(call))
                || (age(call) >= slow_ticks / 4
                    && ring().is_some_and(|ring| waits_above(process, ring.tid, call.stack)))
        };
        // A thread that has called `poll` once may never do so again, and is not asked for ever.
        let first_rounds =
            first_rounds.filter(|call| age(call) / 2 < slow_ticks || known.contains(&key(call)));
        let running = findings.running.iter().copied().filter(is_round).chain(first_rounds);
        self.0 = running.filter(is_parked).map(|call| key(&call)).collect();
        findings.slow.retain(|call| !(is_round(call) && known.contains(&key(call))));
        findings.running.retain(|call| !(is_round(call) && self.0.contains(&key(call))));
    }
}

/// Whether the thread waits on a condition variable, a semaphore or a listening socket, further out
/// than `stack`.
fn waits_above(process: &Shared, tid: u64, stack: u64) -> bool {
    /// glibc's `accept` takes less of the stack than this, which may be all that a handler does.
    const ACCEPT_FRAME: u64 = 48;
    let path = match (process.pid, process.header.pid) {
        (pid, own_pid) if u64::from(pid) == own_pid => format!("/proc/{pid}/task/{tid}/syscall"),
        (pid, own_pid) => format!("/proc/{pid}/root/proc/{own_pid}/task/{tid}/syscall"),
    };
    let line = fs::read_to_string(path).unwrap_or_default();
    let hex = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).unwrap_or(0);
    let [number, _, operation, .., stack_pointer, _] =
        line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return false;
    };
    match number.parse() {
        // glibc's mutexes use plain `FUTEX_WAIT`.
        Ok(libc::SYS_futex) => {
            hex(operation) as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT_BITSET
                && hex(stack_pointer) > stack
        }
        Ok(libc::SYS_accept | libc::SYS_accept4) => hex(stack_pointer) + ACCEPT_FRAME > stack,
        _ => false,
    }
}
