//! The few functions of glibc that the runtime calls.

use alloc::vec::Vec;
use core::ffi::{CStr, c_char, c_void};
use core::time::Duration;

use funtrace_format::buffer::Append;

use crate::arch;

/// Shows an environment variable, which is empty if it is not set. A setuid program has none.
pub fn with_variable<T>(name: &CStr, read: impl FnOnce(&[u8]) -> T) -> T {
    // SAFETY: the result is null or a string, and it is read before the program can change it.
    let value = unsafe { secure_getenv(name.as_ptr()).as_ref().map(|start| CStr::from_ptr(start)) };
    read(value.unwrap_or_default().to_bytes())
}

unsafe extern "C" {
    fn secure_getenv(name: *const c_char) -> *const c_char;
}

/// Whether an environment variable is there, even if it is empty.
pub fn has_variable(name: &CStr) -> bool {
    // SAFETY: the name is a string, and the result is not read.
    !unsafe { secure_getenv(name.as_ptr()) }.is_null()
}

/// A copy of an environment variable that is set and not empty.
pub fn variable(name: &CStr) -> Option<Vec<u8>> {
    let mut copy = Vec::new();
    with_variable(name, |value| copy.put(value)).ok()?;
    (!copy.is_empty()).then_some(copy)
}

/// A pthread key whose destructor sees a thread end, however the thread was made.
pub struct ExitKey(Option<libc::pthread_key_t>);

impl ExitKey {
    pub fn new(on_exit: extern "C" fn(*mut c_void)) -> ExitKey {
        /// Setting a later key allocates, which a hook inside `malloc` must not do.
        const INLINE_KEYS: libc::pthread_key_t = 32;
        let mut key = 0;
        // SAFETY: the runtime is never unloaded, so the destructor stays.
        let created = unsafe { libc::pthread_key_create(&raw mut key, Some(on_exit)) } == 0;
        ExitKey((created && key < INLINE_KEYS).then_some(key))
    }

    /// Has the destructor run when the calling thread ends.
    pub fn arm(&self) {
        if let Some(key) = self.0 {
            // SAFETY: the key is ours, and its value is never read.
            unsafe { libc::pthread_setspecific(key, core::ptr::dangling()) };
        }
    }
}

/// # Safety
/// The thread must not have been joined, or have ended while detached.
pub unsafe fn tid_of(thread: libc::pthread_t) -> Option<u64> {
    // The kernel's id for a thread's clock is the only public way from a `pthread_t` to a tid.
    let mut clock = 0;
    // SAFETY: as the caller promises.
    let is_found = unsafe { libc::pthread_getcpuclockid(thread, &raw mut clock) } == 0;
    is_found.then_some(!(clock >> 3) as u64)
}

/// Makes no system call. `None` on a thread of the runtime's own.
pub fn own_tid() -> Option<u64> {
    let thread = Some(arch::own_pthread()).filter(|&thread| thread != 0)?;
    // SAFETY: the thread is running.
    unsafe { tid_of(thread) }
}

/// As a rule this makes no system call. It needs no thread-local storage unless it fails.
pub fn time(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes one timespec.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(panic = "abort")]
pub fn abort() -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::abort() }
}

/// The address at which the executable was started.
pub fn entry_point() -> u64 {
    // SAFETY: it only reads a table. This entry is always there, so `errno` stays as it is.
    unsafe { libc::getauxval(libc::AT_ENTRY) }
}
