//! Tells a stalled event loop from a thread that has left its loop and waits for work.
//!
//! A pool's thread may have called `poll` for a database, or have taken its turn at `epoll_wait`. It
//! then waits on a condition variable, further out in its stack. A handler that blocks is as a rule
//! deeper than the loop's wait.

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
    /// Removes from `findings` the rounds whose threads are or were parked. Rounds of under
    /// `min_ticks` are not examined.
    pub fn remove_from(
        &mut self,
        findings: &mut Findings,
        process: &Shared,
        rings: &[RingHeader],
        min_ticks: u64,
    ) {
        let key = |call: &FollowedCall| (call.thread, call.start.time.0);
        let is_round = |call: &FollowedCall| call.function == ROUNDS as u64;
        let known = std::mem::take(&mut self.0);
        findings.slow.retain(|call| !(is_round(call) && known.contains(&key(call))));
        findings.running.retain(|call| {
            let is_long = process.now().since(call.start.time) >= min_ticks;
            let ring = || rings.iter().find(|ring| ring.serial == call.thread);
            let is_parked = is_round(call)
                && is_long
                && (known.contains(&key(call))
                    || ring().is_some_and(|ring| waits_above(process, ring.tid, call.stack)));
            if is_parked {
                self.0.insert(key(call));
            }
            !is_parked
        });
    }
}

/// Whether the thread waits on a condition variable or a semaphore, further out than `stack`.
fn waits_above(process: &Shared, tid: u64, stack: u64) -> bool {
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
    // glibc's mutexes use plain `FUTEX_WAIT`.
    number.parse() == Ok(libc::SYS_futex)
        && hex(operation) as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT_BITSET
        && hex(stack_pointer) > stack
}
