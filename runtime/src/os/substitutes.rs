//! What the runtime gets in place of a system call that a seccomp filter forbids.
//!
//! Filters are written for the calls that glibc makes, so a twin of ours is often allowed. The
//! calls that nobody expects to fail are answered without the kernel. All others fail.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use funtrace_arch::syscall;
use funtrace_format::clock::{ClockPair, NANOS_PER_SECOND, Ticks};
use funtrace_seccomp::{FORBIDDEN, Syscall};
use rustix::io::{Errno, Result};
use rustix::thread::{Timespec, futex};
use rustix_futex_sync::OnceLock;

use super::glibc;
use crate::hook_state::WIPED_BY_FORK;

/// A reading of the kernel's clock, and the ticks per second.
static LAST_READING: OnceLock<(ClockPair, u64)> = OnceLock::new();

/// Lets the time be worked out from the CPU's clock, once the kernel may no longer be asked.
pub fn remember_time(reading: ClockPair, ticks_per_second: u64) {
    let _ = LAST_READING.set((reading, ticks_per_second));
}

pub fn remember_pid(pid: u64) {
    WIPED_BY_FORK.0.pid.store(pid, Relaxed);
}

/// # Safety
/// The call's arguments must be what the kernel expects.
pub unsafe fn answer(call: &Syscall) -> Result<usize> {
    const HERE: usize = libc::AT_FDCWD as usize;
    let [first, second, third, fourth, ..] = call.arguments;
    // SAFETY: each twin takes the same pointers, and each answer goes where the kernel's would.
    unsafe {
        match call.number {
            libc::SYS_open => syscall(libc::SYS_openat, [HERE, first, second, third]),
            libc::SYS_stat => syscall(libc::SYS_newfstatat, [HERE, first, second]),
            libc::SYS_fstat => {
                let no_path = c"".as_ptr() as usize;
                syscall(libc::SYS_newfstatat, [first, no_path, second, libc::AT_EMPTY_PATH as _])
            }
            libc::SYS_nanosleep => {
                syscall(libc::SYS_clock_nanosleep, [libc::CLOCK_REALTIME as _, 0, first, second])
            }
            libc::SYS_tgkill if third == 0 => look_for_thread(second as u32),
            libc::SYS_gettid => Ok(glibc::own_tid().unwrap_or_else(pid) as usize),
            libc::SYS_getpid => Ok(pid() as usize),
            libc::SYS_clock_gettime => {
                let time = time(first as libc::clockid_t);
                (second as *mut Timespec).write(time.try_into().unwrap_or_default());
                Ok(0)
            }
            libc::SYS_prlimit64 if third == 0 => {
                (fourth as *mut [u64; 2]).write([libc::RLIM_INFINITY; 2]);
                Ok(0)
            }
            _ => Err(FORBIDDEN),
        }
    }
}

/// Ended threads' rings are freed only once they are known to be gone. Nearly every filter allows
/// futexes, and the kernel looks up the owner of one that inherits priority.
fn look_for_thread(tid: u32) -> Result<usize> {
    let lock = AtomicU32::new(tid);
    match futex::trylock_pi(&lock, futex::Flags::PRIVATE) {
        Err(Errno::AGAIN | Errno::DEADLK) | Ok(_) => Ok(0),
        Err(error) => Err(error),
    }
}

/// A new process asks first on its only thread, whose id is also the process's.
fn pid() -> u64 {
    if WIPED_BY_FORK.0.pid.load(Relaxed) == 0 {
        remember_pid(glibc::own_tid().unwrap_or(1));
    }
    WIPED_BY_FORK.0.pid.load(Relaxed)
}

fn time(clock: libc::clockid_t) -> Duration {
    // glibc reads the vDSO, but on some machines that makes the system call after all.
    let Some(&(reading, rate)) = LAST_READING.get().filter(|_| clock == libc::CLOCK_MONOTONIC_RAW)
    else {
        return glibc::time(clock);
    };
    let ticks = Ticks(funtrace_arch::read_clock()).since(reading.ticks);
    let nanos = ticks as f64 * NANOS_PER_SECOND as f64 / rate as f64;
    Duration::from_nanos(reading.nanos + nanos as u64)
}
