//! The system calls that `rustix` leaves out, or makes only with an allocation that could abort.

use alloc::vec::Vec;
use core::ffi::CStr;

use funtrace_arch::syscall;
use funtrace_format::chunk::ThreadName;
use funtrace_format::clock::NANOS_PER_SECOND;
use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::thread::Timespec;

use crate::memory;

pub fn pid() -> u64 {
    rustix::process::getpid().as_raw_pid() as u64
}

pub fn tid() -> u64 {
    rustix::thread::gettid().as_raw_pid() as u64
}

/// Signal 0 only asks whether the thread exists.
pub fn signal_thread(tid: u64, signal: i32) -> Result<()> {
    // SAFETY: no pointers.
    unsafe { syscall(libc::SYS_tgkill, [pid() as usize, tid as usize, signal as usize]) }.map(drop)
}

pub fn own_thread_name() -> ThreadName {
    let mut name = ThreadName::default();
    // SAFETY: the kernel writes at most 16 bytes.
    let _ = unsafe { syscall(libc::SYS_prctl, [libc::PR_GET_NAME as _, &raw mut name as usize]) };
    name
}

pub fn raw_clock_nanos() -> u64 {
    let (clock, mut time) = (libc::CLOCK_MONOTONIC_RAW as usize, Timespec::default());
    // SAFETY: the kernel writes one timespec.
    let _ = unsafe { syscall(libc::SYS_clock_gettime, [clock, &raw mut time as usize]) };
    time.tv_sec as u64 * NANOS_PER_SECOND + time.tv_nsec as u64
}

pub fn timespec(nanos: u64) -> Timespec {
    Timespec { tv_sec: (nanos / NANOS_PER_SECOND) as _, tv_nsec: (nanos % NANOS_PER_SECOND) as _ }
}

pub fn current_directory() -> Option<Vec<u8>> {
    let mut path: Vec<u8> = funtrace_format::buffer::zeroed(libc::PATH_MAX as usize).ok()?;
    // SAFETY: the kernel writes no more than the length given.
    let length = unsafe { syscall(libc::SYS_getcwd, [path.as_mut_ptr() as usize, path.len()]) };
    path.truncate(length.ok()?.saturating_sub(1));
    Some(path)
}

/// Copies from our own memory, failing where a load would fault.
pub fn read_own_memory(address: u64, into: &mut [u8]) -> Option<()> {
    let local = [into.as_mut_ptr() as usize, into.len()];
    let remote = [address as usize, into.len()];
    let arguments = [tid() as usize, &raw const local as usize, 1, &raw const remote as usize, 1];
    // SAFETY: the two arrays are iovecs, and the kernel writes only to `into`.
    let copied = unsafe { syscall(libc::SYS_process_vm_readv, arguments) };
    (copied == Ok(into.len())).then_some(())
}

pub fn read_file(path: &CStr) -> Result<Vec<u8>> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let mut text = Vec::new();
    loop {
        let length = text.len();
        text.try_reserve(funtrace_arch::PAGE_SIZE).map_err(|_| Errno::NOMEM)?;
        text.resize(length + funtrace_arch::PAGE_SIZE, 0);
        let count = rustix::io::read(&file, &mut text[length..])?;
        text.truncate(length + count);
        if count == 0 {
            return Ok(text);
        }
    }
}

/// Writes without letting a closed pipe or a file size limit kill the program.
pub fn write_all(file: impl AsFd, mut bytes: &[u8]) -> Result<()> {
    let _blocked = SignalsBlocked::new();
    while !bytes.is_empty() {
        match rustix::io::write(&file, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::INTR) => {}
            Err(error) => {
                match error {
                    Errno::PIPE => discard_pending(libc::SIGPIPE),
                    Errno::FBIG => discard_pending(libc::SIGXFSZ),
                    _ => {}
                }
                return Err(error);
            }
        }
    }
    Ok(())
}

pub fn stderr() -> BorrowedFd<'static> {
    // SAFETY: if the program has closed it, calls on it merely fail.
    unsafe { BorrowedFd::borrow_raw(libc::STDERR_FILENO) }
}

fn discard_pending(signal: i32) {
    let (set, no_wait) = (1u64 << (signal - 1), Timespec::default());
    let arguments = [&raw const set as usize, 0, &raw const no_wait as usize, size_of::<u64>()];
    // SAFETY: the kernel only reads the set and the time.
    let _ = unsafe { syscall(libc::SYS_rt_sigtimedwait, arguments) };
}

pub fn restore_default_action(signal: i32) {
    let action = [libc::SIG_DFL, 0, 0, 0];
    let arguments = [signal as usize, &raw const action as usize, 0, size_of::<u64>()];
    // SAFETY: `action` has the size of the kernel's sigaction.
    let _ = unsafe { syscall(libc::SYS_rt_sigaction, arguments) };
}

/// While this lives, no signal handler or cancellation can re-enter the runtime on this thread.
pub struct SignalsBlocked(u64);

impl SignalsBlocked {
    pub fn new() -> SignalsBlocked {
        // Blocked, the SIGSYS of a sandbox that handles our system calls would kill the program.
        SignalsBlocked(set_signal_mask(libc::SIG_BLOCK, !(1 << (libc::SIGSYS - 1))))
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        set_signal_mask(libc::SIG_SETMASK, self.0);
    }
}

fn set_signal_mask(how: i32, mask: u64) -> u64 {
    let mut old = 0u64;
    let arguments = [how as _, &raw const mask as usize, &raw mut old as usize, size_of::<u64>()];
    // SAFETY: both pointers are to signal sets of the size given.
    let _ = unsafe { syscall(libc::SYS_rt_sigprocmask, arguments) };
    old
}

pub const CLONE_FLAGS: i32 = libc::CLONE_VM
    | libc::CLONE_FS
    | libc::CLONE_FILES
    | libc::CLONE_SIGHAND
    | libc::CLONE_THREAD
    | libc::CLONE_SYSVSEM;

/// Runs `work` on a thread that glibc does not know of, with all signals blocked. Unlike
/// `pthread_create` this is safe in a signal handler, keeps `malloc` on its single-threaded path,
/// and does not keep the process alive. The thread has no thread-local storage of its own, so
/// `work` must not call libc.
pub fn spawn(work: extern "C" fn()) -> Result<()> {
    const STACK_SIZE: usize = 256 << 10;
    unsafe extern "C" {
        fn funtrace_spawn(stack: *mut u8, size: usize, work: extern "C" fn()) -> isize;
    }
    let stack = memory::map_private(STACK_SIZE)?;
    let _blocked = SignalsBlocked(set_signal_mask(libc::SIG_BLOCK, u64::MAX));
    // SAFETY: the stack is ours, and belongs to the thread if there is one.
    unsafe {
        let result = funtrace_spawn(stack, STACK_SIZE, work);
        if result < 0 {
            memory::unmap(stack, STACK_SIZE);
            return Err(Errno::from_raw_os_error(-result as i32));
        }
    }
    Ok(())
}

/// Gives a thread from [`spawn`] descriptors of its own, so that it works however many the program
/// has open and whichever it closes. Old kernels leave them shared.
pub fn unshare_descriptors() {
    let first = libc::STDERR_FILENO as usize + 1;
    let arguments = [first, u32::MAX as usize, libc::CLOSE_RANGE_UNSHARE as usize];
    // SAFETY: only this thread's copies are closed.
    let _ = unsafe { syscall(libc::SYS_close_range, arguments) };
}

/// As [`unshare_descriptors`], for a thread that lasts: it must not keep the program's pipes open.
pub fn drop_descriptors() -> Result<()> {
    let arguments = [0, u32::MAX as usize, libc::CLOSE_RANGE_UNSHARE as usize];
    // SAFETY: only this thread's copies are closed.
    unsafe { syscall(libc::SYS_close_range, arguments) }.map(drop)
}

pub fn exit_process(code: i32) -> ! {
    loop {
        // SAFETY: no pointers.
        let _ = unsafe { syscall(libc::SYS_exit_group, [code as usize]) };
    }
}
