//! Tells a stalled event loop from a thread that has left its loop, or never had one, and is idle.
//!
//! A pool's thread may have called `poll` for a database, or have taken its turn at `epoll_wait`. It
//! then waits for work further out in its stack, whereas a handler that blocks is as a rule deeper
//! than the loop's wait. And a background thread may poll a few times, sleep, and do so again.

use std::fs;

use funtrace_format::clock::Ticks;
use funtrace_format::follow::{FollowedCall, ROUNDS, ThreadCalls};
use funtrace_format::registry::ProcessMemory;
use funtrace_format::ring::RingHeader;

use super::process::Findings;
use crate::process::Shared;

/// A thread other than the main one has a loop around `poll` once it makes this many rounds in a row.
const ROUNDS_OF_A_LOOP: u64 = 16;
/// glibc's `accept` takes less of the stack than this, which may be all that a handler does.
const ACCEPT_FRAME: u64 = 48;

/// The latest round in which a thread was found to be idle.
#[derive(Clone, Copy, Default)]
pub struct ParkedRound {
    start: Ticks,
    /// How many rounds the thread had made by then.
    number: u64,
}

/// A system call that a thread sleeps in.
struct Sleep {
    number: i64,
    second_argument: u64,
    stack_pointer: u64,
}

impl ParkedRound {
    /// Removes the thread's parked rounds from `findings`. Rounds are slow from `slow_ticks` on.
    pub fn remove_from(
        &mut self,
        findings: &mut Findings,
        process: &Shared,
        (ring, calls): (&RingHeader, &ThreadCalls),
        slow_ticks: u64,
    ) {
        let is_own_round =
            |call: &FollowedCall| (call.thread, call.function) == (ring.serial, ROUNDS as u64);
        findings.slow.retain(|call| !(is_own_round(call) && call.start.time == self.start));
        let Some((start, stack)) = calls.open_round() else { return };
        let age = process.now().since(start);
        // A thread that has called `poll` once may never do so again, and is not asked for ever.
        let is_worth_asking = age >= slow_ticks / 4
            && (age / 2 < slow_ticks || findings.running.iter().any(is_own_round));
        let number = calls.polling_rounds();
        let may_lack_loop = ring.tid != process.header.pid
            && number.is_some_and(|number| number < self.number + ROUNDS_OF_A_LOOP);
        let is_idle = |sleep: Sleep| sleep.is_above(stack) || (may_lack_loop && sleep.is_usual());
        if start != self.start
            && is_worth_asking
            && Sleep::of(process, ring.tid).is_some_and(is_idle)
        {
            *self = ParkedRound { start, number: number.unwrap_or(0) };
        }
        if start == self.start {
            findings.running.retain(|call| !is_own_round(call));
        }
    }
}

impl Sleep {
    fn of(process: &Shared, tid: u64) -> Option<Sleep> {
        let path = match (process.pid, process.header.pid) {
            (pid, own_pid) if u64::from(pid) == own_pid => {
                format!("/proc/{pid}/task/{tid}/syscall")
            }
            (pid, own_pid) => format!("/proc/{pid}/root/proc/{own_pid}/task/{tid}/syscall"),
        };
        let line = fs::read_to_string(path).ok()?;
        let hex = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
        let [number, _, second_argument, .., stack_pointer, _] =
            line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some(Sleep {
            number: number.parse().ok()?,
            second_argument: hex(second_argument)?,
            stack_pointer: hex(stack_pointer)?,
        })
    }

    /// Whether it waits on a condition variable or a semaphore. glibc's mutexes use `FUTEX_WAIT`.
    fn awaits_work(&self) -> bool {
        self.number == libc::SYS_futex
            && self.second_argument as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT_BITSET
    }

    fn awaits_client(&self) -> bool {
        matches!(self.number, libc::SYS_accept | libc::SYS_accept4)
    }

    /// Whether it waits for work or for a client, further out than `stack`.
    fn is_above(&self, stack: u64) -> bool {
        (self.awaits_work() && self.stack_pointer > stack)
            || (self.awaits_client() && self.stack_pointer + ACCEPT_FRAME > stack)
    }

    /// Whether it is one of the ways in which a thread without an event loop passes its idle time.
    fn is_usual(&self) -> bool {
        const CALLS: [i64; 6] = [
            libc::SYS_clock_nanosleep,
            libc::SYS_nanosleep,
            libc::SYS_pause,
            libc::SYS_read,
            libc::SYS_recvfrom,
            libc::SYS_recvmsg,
        ];
        self.awaits_work() || self.awaits_client() || CALLS.contains(&self.number)
    }
}
