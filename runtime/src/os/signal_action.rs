//! What a signal does when it comes.

use core::ffi::{c_int, c_void};
use core::ptr::{null, null_mut};

use super::filters;

unsafe extern "C" {
    /// The name `sigaction` would lead to our own stand-in.
    fn __sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int;
}

pub type SignalHandler = extern "C" fn(c_int, Option<&libc::siginfo_t>, *mut c_void);

/// glibc makes the call, so it does not pass the gate.
fn is_allowed(signal: c_int) -> bool {
    filters::allows(libc::SYS_rt_sigaction, &[signal as usize])
}

pub fn current(signal: c_int) -> Option<libc::sigaction> {
    // SAFETY: all zeros is a valid `sigaction`.
    unsafe {
        let mut action = core::mem::zeroed();
        (is_allowed(signal) && __sigaction(signal, null(), &raw mut action) == 0).then_some(action)
    }
}

/// Installs a handler that runs with all signals blocked.
pub fn handle(signal: c_int, handler: SignalHandler) {
    // SAFETY: all zeros is a valid `sigaction`, and the handler has the type that SA_SIGINFO needs.
    unsafe {
        let mut action: libc::sigaction = core::mem::zeroed();
        action.sa_sigaction = handler as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        libc::sigfillset(&raw mut action.sa_mask);
        if is_allowed(signal) {
            __sigaction(signal, &raw const action, null_mut());
        }
    }
}
