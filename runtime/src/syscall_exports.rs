//! The functions that the assembly calls for system calls: for the runtime's own, which come to the
//! gate, and for those that the program may make either by name or through `syscall`.

use core::ffi::{c_int, c_long, c_uint, c_ulong};

use funtrace_seccomp::Syscall;

use crate::arch::Call;
use crate::os::{filters, substitutes};
use crate::signal::ActionChange;
use crate::startup::ensure_started;
use crate::{observers, sandbox};

/// Returns whether the call must not be made. Its result has then replaced its number.
#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_intercept_syscall(call: &mut Syscall) -> bool {
    let is_forbidden = !filters::allows_call(call);
    if is_forbidden {
        // SAFETY: the call was about to be made.
        call.number = match unsafe { substitutes::answer(call) } {
            Ok(result) => result as c_long,
            Err(error) => -c_long::from(error.raw_os_error()),
        };
    }
    is_forbidden
}

/// Programs use `syscall` for their locks, so the usual path here does nothing.
#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_on_syscall(call: Call) {
    let [first, second, third] = [1, 2, 3].map(|index| call.argument(index));
    // SAFETY: the arguments are those of the call with this number.
    unsafe {
        match c_long::from(call.argument(0) as c_int) {
            libc::SYS_seccomp => on_seccomp(call, first as c_uint, second as c_uint, third),
            libc::SYS_prctl => on_prctl(call, [first, second, third]),
            libc::SYS_rt_sigaction => on_sigaction::<KernelSigaction>(call, 1),
            libc::SYS_unshare => observers::on_unshare(call, first as c_int),
            libc::SYS_setns => observers::on_setns(call, second as c_int),
            libc::SYS_capset | libc::SYS_landlock_restrict_self => observers::on_restriction(call),
            _ => {}
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_on_prctl(call: Call) {
    let arguments = [0, 1, 2].map(|index| call.argument(index));
    // SAFETY: they are those of `prctl`.
    unsafe { on_prctl(call, arguments) }
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_unshare(call: Call) {
    let flags = call.argument(0) as c_int;
    observers::on_unshare(call, flags);
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_setns(call: Call) {
    let kinds = call.argument(1) as c_int;
    observers::on_setns(call, kinds);
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_restriction(call: Call) {
    observers::on_restriction(call);
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_signal(call: Call) {
    observers::on_signal(call);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_on_sigaction(call: Call) {
    // SAFETY: those are the arguments of `sigaction`.
    unsafe { on_sigaction::<libc::sigaction>(call, 0) }
}

/// # Safety
/// The arguments must be the first three of `prctl`.
unsafe fn on_prctl(call: Call, [option, mode, program]: [usize; 3]) {
    let operation = match (option as c_int, mode as c_uint) {
        (libc::PR_SET_NAME, _) => return observers::on_own_name(call),
        (libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_STRICT) => libc::SECCOMP_SET_MODE_STRICT,
        (libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER) => libc::SECCOMP_SET_MODE_FILTER,
        _ => return,
    };
    // SAFETY: as the caller promises.
    unsafe { on_seccomp(call, operation, 0, program) }
}

/// # Safety
/// The arguments must be those of the `seccomp` system call.
unsafe fn on_seccomp(call: Call, operation: c_uint, flags: c_uint, program: usize) {
    // A library's constructor may install a filter before ours has run.
    let Some(runtime) = ensure_started() else { return };
    if operation == libc::SECCOMP_SET_MODE_STRICT && flags == 0 {
        sandbox::on_strict_mode(runtime, call);
    } else if operation == libc::SECCOMP_SET_MODE_FILTER
        // SAFETY: for this operation the kernel takes a `sock_fprog`.
        && let Some(filter) = unsafe { filters::read_program(program) }
    {
        let is_for_all = c_ulong::from(flags) & libc::SECCOMP_FILTER_FLAG_TSYNC != 0;
        sandbox::on_filter(runtime, call, filter, is_for_all);
    }
}

/// The handler, the flags, the restorer and the mask.
type KernelSigaction = [usize; 4];

/// # Safety
/// From `position` on, the call's arguments must be a signal, and pointers to its new and its old
/// `Action` that may be null. An `Action` starts with the handler, and all zeros is the default.
unsafe fn on_sigaction<Action>(mut call: Call, position: usize) {
    let Some(change) = ActionChange::begin(call.argument(position) as c_int) else { return };
    let new_handler = call.argument(position + 1) as *const libc::sighandler_t;
    let old_action = call.argument(position + 2) as *mut Action;
    // SAFETY: as the caller promises. Without a new action, the call only reads the old one.
    unsafe {
        let keeps_ours = new_handler.as_ref().is_some_and(|&new| change.keeps_ours(new));
        if keeps_ours {
            call.set_argument(position + 1, 0);
        }
        if call.make() != 0 {
            return;
        }
        if keeps_ours {
            change.install_ours();
        }
        if change.was_ours() && !old_action.is_null() {
            old_action.write_bytes(0, 1);
        }
    }
}
