//! Work that the kernel cuts off at a deadline.
//!
//! Looking at the clock before a write is not enough: we may be stopped between the two, for any
//! length of time. So the work is done by a process that shares our memory, with a timer that sends
//! it SIGKILL. That ends even a stopped process. It also fails a write to `/proc/PID/mem` that has
//! not yet locked the target's mappings, and one that has locked them ends before they can change.

use std::ffi::{c_int, c_void};
use std::io;
use std::mem::ManuallyDrop;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{SigEvent, SigSet, SigevNotify, SigmaskHow, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::time::ClockId;
use nix::unistd::Pid;
use rustix::time::clock_gettime;

const STACK_BYTES: usize = 1 << 16;

/// A reading of the monotonic clock.
#[derive(Clone, Copy)]
pub struct Deadline(Duration);

fn now() -> Duration {
    clock_gettime(rustix::time::ClockId::Monotonic).try_into().unwrap_or_default()
}

impl Deadline {
    pub fn after(time: Duration) -> Deadline {
        Deadline(now() + time)
    }

    /// Returns `None` if the deadline came first.
    ///
    /// # Safety
    /// `work` may be killed at any instruction, so it must take no lock, allocate nothing, never panic
    /// and leave no value half written.
    pub unsafe fn run<T>(self, mut work: impl FnMut() -> T) -> io::Result<Option<T>> {
        // It is not dropped unless the child has written all of it.
        let mut result = ManuallyDrop::new(Ok(None));
        let has_finished = in_child_process(&mut || {
            result = ManuallyDrop::new(self.arm().map(|_timer| (now() < self.0).then(&mut work)));
        })?;
        if has_finished { Ok(ManuallyDrop::into_inner(result)?) } else { Ok(None) }
    }

    fn arm(self) -> nix::Result<Timer> {
        let kill = SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGKILL, si_value: 0 });
        let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, kill)?;
        timer.set(Expiration::OneShot(self.0.into()), TimerSetTimeFlags::TFD_TIMER_ABSTIME)?;
        Ok(timer)
    }
}

/// Runs `work` in a process that shares our memory and files. Returns whether it ran to its end.
fn in_child_process(mut work: &mut dyn FnMut()) -> io::Result<bool> {
    extern "C" fn start(work: *mut c_void) -> c_int {
        // SAFETY: this is the pointer that is given to `clone` below.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        0
    }
    let mut stack = vec![0u128; STACK_BYTES / size_of::<u128>()];
    let stack_top = stack.as_mut_ptr_range().end;
    // With no signal at its exit, the child is invisible to those who wait for the traced program.
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES;
    let old_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: CLONE_VFORK suspends this thread until the child has ended, so the child has `work`,
    // its stack and this thread's local storage to itself. No signal handler can run in it.
    let child = unsafe { libc::clone(start, stack_top.cast(), flags, (&raw mut work).cast()) };
    let child = Errno::result(child);
    old_mask.thread_set_mask()?;
    let child = Pid::from_raw(child?);
    loop {
        match waitpid(child, Some(WaitPidFlag::__WCLONE)) {
            Err(Errno::EINTR) => continue,
            status => return Ok(status? == WaitStatus::Exited(child, 0)),
        }
    }
}

#[cfg(test)]
mod tests {
    use rustix::process::{Signal, getpid, kill_process};

    use super::*;

    fn run_within<T>(time: Duration, work: impl FnMut() -> T) -> Option<T> {
        // SAFETY: the tests' work only stores a flag and sends a signal.
        unsafe { Deadline::after(time).run(work) }.unwrap()
    }

    #[test]
    fn work_that_is_in_time_gives_its_result() {
        assert_eq!(run_within(Duration::from_secs(60), || 7), Some(7));
    }

    #[test]
    fn nothing_is_done_after_the_deadline() {
        let mut was_done = false;
        assert_eq!(run_within(Duration::ZERO, || was_done = true), None);
        let stopped_midway = run_within(Duration::from_millis(100), || {
            let _ = kill_process(getpid(), Signal::STOP);
            was_done = true;
        });
        assert_eq!(stopped_midway, None);
        assert!(!was_done);
    }
}
