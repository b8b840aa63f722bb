//! The few functions of glibc that the runtime calls.

use alloc::vec::Vec;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::null_mut;

use funtrace_format::buffer::Append;

/// A copy of an environment variable that is set and not empty. A setuid program has none.
pub fn variable(name: &CStr) -> Option<Vec<u8>> {
    unsafe extern "C" {
        fn secure_getenv(name: *const c_char) -> *const c_char;
    }
    // SAFETY: the result is null or a string, and it is copied before the program can change it.
    let value = unsafe { CStr::from_ptr(secure_getenv(name.as_ptr()).as_ref()?) };
    let mut copy = Vec::new();
    copy.put(value.to_bytes()).ok()?;
    (!copy.is_empty()).then_some(copy)
}

pub type SignalHandler = extern "C" fn(c_int, Option<&libc::siginfo_t>, *mut c_void);

/// Installs a handler that runs with all signals blocked, unless the program already handles or
/// ignores the signal.
pub fn handle_if_default(signal: c_int, handler: SignalHandler) {
    // SAFETY: all zeros is a valid `sigaction`, and the handler has the type that SA_SIGINFO needs.
    unsafe {
        let mut action: libc::sigaction = core::mem::zeroed();
        libc::sigaction(signal, null_mut(), &raw mut action);
        if action.sa_sigaction == libc::SIG_DFL {
            action.sa_sigaction = handler as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
            libc::sigfillset(&raw mut action.sa_mask);
            libc::sigaction(signal, &raw const action, null_mut());
        }
    }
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

#[cfg(panic = "abort")]
pub fn abort() -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::abort() }
}
