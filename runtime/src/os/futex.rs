//! Waiting for another thread of this process, always with a time limit.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Acquire;
use core::time::Duration;

use rustix::thread::futex::{self, Flags};

use super::syscalls::monotonic_time;

pub fn wake_all(word: &AtomicU32) {
    let _ = futex::wake(word, Flags::PRIVATE, i32::MAX as u32);
}

/// Waits until `word` is no longer `value`. It may also return early.
pub fn wait_for_change(word: &AtomicU32, value: u32, timeout: Duration) {
    let _ = futex::wait(word, Flags::PRIVATE, value, timeout.try_into().ok().as_ref());
}

/// Returns whether `word` became 0 in time.
pub fn wait_for_zero(word: &AtomicU32, timeout: Duration) -> bool {
    let mut deadline = None;
    while let value @ 1.. = word.load(Acquire) {
        let now = monotonic_time();
        match deadline.get_or_insert(now + timeout).checked_sub(now) {
            Some(left) => wait_for_change(word, value, left),
            None => return false,
        }
    }
    true
}
