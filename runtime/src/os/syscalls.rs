//! The system calls that `rustix` leaves out, or makes only with an allocation that could abort.

use alloc::vec::Vec;
use core::ffi::c_void;
use core::time::Duration;

use funtrace_arch::{PAGE_SIZE, syscall};
use funtrace_format::chunk::ThreadName;
use funtrace_seccomp::FORBIDDEN;
use rustix::fd::BorrowedFd;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::thread::Timespec;

use super::filters::{self, ThreadFilters};
use super::memory::Region;
use crate::arch;

pub fn pid() -> u64 {
    rustix::process::getpid().as_raw_pid() as u64
}

pub fn tid() -> u64 {
    rustix::thread::gettid().as_raw_pid() as u64
}

/// Sends a signal to a thread of this process. Signal 0 only asks whether the thread exists.
pub fn signal_thread(tid: u64, signal: i32) -> Result<()> {
    // SAFETY: no pointers.
    unsafe { syscall(libc::SYS_tgkill, [pid() as usize, tid as usize, signal as usize]) }.map(drop)
}

pub fn has_thread_ended(tid: u64) -> bool {
    signal_thread(tid, 0) == Err(Errno::SRCH)
}

pub fn own_thread_name() -> ThreadName {
    let mut name = ThreadName::default();
    // SAFETY: the kernel writes at most 16 bytes.
    let _ = unsafe { syscall(libc::SYS_prctl, [libc::PR_GET_NAME as _, &raw mut name as usize]) };
    name
}

/// `CLOCK_MONOTONIC_RAW`.
pub fn monotonic_time() -> Duration {
    read_clock(libc::CLOCK_MONOTONIC_RAW)
}

/// The time since 1970.
pub fn wall_time() -> Duration {
    read_clock(libc::CLOCK_REALTIME)
}

/// Zero if it cannot be read.
fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut time = Timespec::default();
    // SAFETY: the kernel writes one timespec.
    let _ = unsafe { syscall(libc::SYS_clock_gettime, [clock as usize, &raw mut time as usize]) };
    time.try_into().unwrap_or_default()
}

/// Padded with NULs. Empty if it cannot be read.
pub fn host_name() -> [u8; 64] {
    let mut names = [[0u8; 65]; 6];
    // SAFETY: the kernel writes one `utsname`, which is six such fields.
    let _ = unsafe { syscall(libc::SYS_uname, [&raw mut names as usize]) };
    let [_system, [host @ .., _], ..] = names;
    host
}

pub fn sleep(duration: Duration) {
    let _ = rustix::thread::nanosleep(&duration.try_into().unwrap_or_default());
}

pub fn current_directory() -> Option<Vec<u8>> {
    let mut path: Vec<u8> = funtrace_format::buffer::zeroed(libc::PATH_MAX as usize).ok()?;
    // SAFETY: the kernel writes no more than the length given.
    let length = unsafe { syscall(libc::SYS_getcwd, [path.as_mut_ptr() as usize, path.len()]) };
    path.truncate(length.ok()?.saturating_sub(1));
    Some(path)
}

/// Copies from our own memory, and fails where a load would fault.
pub fn read_own_memory(address: u64, into: &mut [u8]) -> Option<()> {
    let local = [into.as_mut_ptr() as usize, into.len()];
    let remote = [address as usize, into.len()];
    let arguments = [tid() as usize, &raw const local as usize, 1, &raw const remote as usize, 1];
    // SAFETY: the two arrays are iovecs, and the kernel writes only to `into`.
    let copied = unsafe { syscall(libc::SYS_process_vm_readv, arguments) };
    let copied = match copied {
        // Sandboxes take that call for a debugger's.
        Err(FORBIDDEN | Errno::PERM | Errno::NOSYS) => read_through_proc(address, into),
        copied => copied,
    };
    (copied == Ok(into.len())).then_some(())
}

fn read_through_proc(address: u64, into: &mut [u8]) -> Result<usize> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    let memory = rustix::fs::open(c"/proc/thread-self/mem", flags, Mode::empty())?;
    rustix::io::pread(memory, into, address)
}

pub fn stderr() -> BorrowedFd<'static> {
    // SAFETY: if the program has closed it, calls on it merely fail.
    unsafe { BorrowedFd::borrow_raw(libc::STDERR_FILENO) }
}

pub fn exit_process(code: i32) -> ! {
    loop {
        // SAFETY: no pointers.
        let _ = unsafe { syscall(libc::SYS_exit_group, [code as usize]) };
    }
}

/// Ends the process as a signal that is not handled does.
pub fn kill_process(signal: i32) -> ! {
    restore_default_action(signal);
    set_signal_mask(libc::SIG_UNBLOCK, signal_set(signal));
    let _ = signal_thread(tid(), signal);
    exit_process(128 + signal)
}

const SIGNAL_SET_BYTES: usize = size_of::<u64>();

const fn signal_set(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// Takes back a blocked signal that one of our own system calls has raised.
pub fn discard_pending(signal: i32) {
    let set = signal_set(signal);
    let no_wait = Timespec::default();
    let arguments = [&raw const set as usize, 0, &raw const no_wait as usize, SIGNAL_SET_BYTES];
    // SAFETY: the kernel only reads the set and the time.
    let _ = unsafe { syscall(libc::SYS_rt_sigtimedwait, arguments) };
}

pub fn restore_default_action(signal: i32) {
    let action = [libc::SIG_DFL, 0, 0, 0];
    let arguments = [signal as usize, &raw const action as usize, 0, SIGNAL_SET_BYTES];
    // SAFETY: `action` has the size of the kernel's sigaction.
    let _ = unsafe { syscall(libc::SYS_rt_sigaction, arguments) };
}

pub fn is_blocked(signal: i32) -> bool {
    set_signal_mask(libc::SIG_BLOCK, 0).is_some_and(|mask| mask & signal_set(signal) != 0)
}

/// While this lives, no signal handler or cancellation can re-enter the runtime on this thread.
pub struct SignalsBlocked {
    /// `None` if a seccomp filter has kept the mask as it was.
    old_mask: Option<u64>,
}

impl SignalsBlocked {
    /// SIGSYS stays open. A sandbox may answer our system calls with it, and if it were blocked
    /// the kernel would kill the program.
    pub fn new() -> SignalsBlocked {
        SignalsBlocked::only(!signal_set(libc::SIGSYS))
    }

    fn only(signals: u64) -> SignalsBlocked {
        SignalsBlocked { old_mask: set_signal_mask(libc::SIG_BLOCK, signals) }
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        if let Some(old_mask) = self.old_mask {
            set_signal_mask(libc::SIG_SETMASK, old_mask);
        }
    }
}

/// Returns the old mask.
fn set_signal_mask(how: i32, mask: u64) -> Option<u64> {
    let mut old = 0u64;
    let arguments = [how as _, &raw const mask as usize, &raw mut old as usize, SIGNAL_SET_BYTES];
    // SAFETY: both pointers are to signal sets of the size given.
    unsafe { syscall(libc::SYS_rt_sigprocmask, arguments) }.ok().map(|_| old)
}

/// Work for a thread of the runtime's own. Such a thread has no thread-local storage, so it must
/// not call libc or use a ring of its own.
pub trait Job: Sync {
    fn run(&self);
}

/// Runs a job on a thread that glibc does not know of, with all signals blocked. Unlike
/// `pthread_create`, this is safe in a signal handler, keeps `malloc` on its single-threaded path,
/// and does not keep the process alive.
pub fn spawn<J: Job>(job: &'static J) -> Result<()> {
    const STACK_SIZE: usize = 256 << 10;
    unsafe extern "C" fn run<J: Job>(job: *const c_void) {
        // SAFETY: `spawn` passes a `&'static J`.
        unsafe { &*job.cast::<J>() }.run();
    }
    // From its start, the memory has the thread's filters, a control block of zeros, and the stack.
    let depth = arch::thread_filters_depth();
    let size = (depth + PAGE_SIZE + STACK_SIZE).next_multiple_of(PAGE_SIZE);
    let mut stack = Region::private(size)?;
    *stack.as_mut() = ThreadFilters::own().0;
    let thread_pointer = stack.start() as usize + depth;
    let blocked = SignalsBlocked::only(u64::MAX);
    // The thread must run none of the program's handlers, and be able to end.
    if blocked.old_mask.is_none() || !filters::allows(libc::SYS_exit, &[]) {
        return Err(FORBIDDEN);
    }
    let job = core::ptr::from_ref(job).cast();
    // SAFETY: the stack is unused, and it is left to the thread if there is one.
    let result =
        unsafe { arch::funtrace_spawn(stack.start(), size, run::<J>, job, thread_pointer) };
    if result < 0 {
        return Err(Errno::from_raw_os_error(-result as i32));
    }
    core::mem::forget(stack);
    Ok(())
}

/// Gives a thread from [`spawn`] a table of descriptors of its own, with only those below `first`.
/// It then works however many files the program has open, and whichever it closes.
pub fn unshare_descriptors(first: i32) -> Result<()> {
    let arguments = [first as usize, u32::MAX as usize, libc::CLOSE_RANGE_UNSHARE as usize];
    // SAFETY: only this thread's copies are closed.
    unsafe { syscall(libc::SYS_close_range, arguments) }.map(drop)
}
