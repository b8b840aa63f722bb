//! The functions that the assembly calls for patching.

use core::mem::transmute;

use funtrace_format::event::EventKind;
use funtrace_format::follow::Wait;
use funtrace_format::patch::{Observed, split_word};
use zerocopy::TryFromBytes;

use crate::arch::{self, HookFrame, Landing};
use crate::os::stubs::{CulledFunction, Linker};
use crate::os::syscalls::SignalsBlocked;
use crate::os::thread_table;
use crate::ring_table::this_thread;
use crate::transfers::record_transfer;
use crate::{following, patching, startup, thread};

/// Called by `module_start.s`.
#[unsafe(no_mangle)]
extern "C" fn funtrace_own_start_for_patching() -> bool {
    patching::start_if_wanted()
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_patch_module(caller: u64, linker: &Linker) {
    patching::patch_module(caller, linker);
}

/// Called by a hook of a function that is culled or observed.
#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_on_untraced_hook(hook: &HookFrame, kind: EventKind) {
    let (address, state) = split_word(hook.word());
    match Observed::try_read_from_bytes(&[state]) {
        // SAFETY: the tool gives such a state only to the function that it is meant for.
        Ok(observed) => unsafe { observe(observed, hook, kind, address) },
        Err(_) => patching::switch_off(&CulledFunction::of(hook)),
    }
}

/// Called by `visitor.s`.
#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_begin_visit(tid_offset: u64, entry_point: u64) {
    // SAFETY: the tool has found a thread's id there.
    if unsafe { thread_table::start(tid_offset) }.is_ok() {
        startup::begin_visit(entry_point);
    }
}

/// # Safety
/// The hook must be that of such a function, and `address` what its descriptor has.
unsafe fn observe(observed: Observed, hook: &HookFrame, kind: EventKind, address: u64) {
    if !this_thread().has_ring() {
        thread::attach(&SignalsBlocked::new());
    }
    let stack = hook.entry_stack();
    let first = hook.argument(0);
    let wait = |epoll, descriptors| {
        following::on_patched_wait(Wait { stack, epoll }, address, kind, descriptors);
    };
    // SAFETY: each of these functions takes a pointer to what is read here.
    let (kind, landing) = unsafe {
        let context = |address: usize| (address as *const libc::ucontext_t).as_ref();
        let switch_to = |address| (EventKind::Switch, context(address).map(arch::context_landing));
        match observed {
            Observed::Epoll => return wait(Some(first as u32), 1),
            Observed::Poll => return wait(None, hook.argument(1)),
            Observed::Select => return wait(None, first),
            Observed::Longjmp => (EventKind::Jump, arch::jump_landing(first)),
            Observed::Setcontext => switch_to(first),
            Observed::Swapcontext => switch_to(hook.argument(1)),
            Observed::UnwindSetIp => {
                let get_cfa = transmute::<u64, extern "C" fn(usize) -> u64>(address);
                (EventKind::Unwind, Some(Landing { address: 0, stack: get_cfa(first) }))
            }
        }
    };
    if let Some(landing) = landing {
        record_transfer(stack + size_of::<u64>() as u64, kind, landing);
    }
}
