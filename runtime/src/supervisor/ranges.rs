//! Waiting for the supervisor to say where the followed functions are.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::time::Duration;

use funtrace_format::follow::Following;

use super::Supervisor;
use super::connection::Wait;
use crate::os::{futex, syscalls};

const CHECK_PERIOD: Duration = Duration::from_micros(100);

/// Call this when code has been loaded. A process that has once gone on without an answer does not
/// wait again, so a stopped supervisor costs it no more than `limit`.
pub fn await_ranges(supervisor: Option<&Supervisor>, following: &Following, limit: Duration) {
    let progress = &following.progress;
    let loads = progress.loads.fetch_add(1, Release) + 1;
    let is_answered = || following.request.loads_seen.load(Acquire) >= loads;
    // The connection wakes the supervisor.
    let is_listening = |supervisor: &Supervisor| supervisor.connect(Wait::AtMost(limit)).is_ok();
    if !limit.is_zero()
        && progress.ran_ahead.load(Relaxed) == 0
        && supervisor.is_some_and(is_listening)
    {
        let deadline = syscalls::monotonic_time() + limit;
        // The count bounds the wait even where the clock cannot be read.
        for _ in 0..limit.as_micros() / CHECK_PERIOD.as_micros() {
            if is_answered() || syscalls::monotonic_time() > deadline {
                break;
            }
            futex::wait_for_change(&AtomicU32::new(0), 0, CHECK_PERIOD);
        }
    }
    if !is_answered() {
        progress.ran_ahead.store(1, Release);
    }
}
