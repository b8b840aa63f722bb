//! What the runtime does when the program calls a function of `observed.s` that returns normally.

use core::ffi::c_int;

use funtrace_format::chunk::ThreadName;

use crate::arch::Call;
use crate::os::syscalls::{self, SignalsBlocked};
use crate::process::Process;
use crate::ring_table::{Ring, this_thread};
use crate::signal::ActionChange;

/// Keeps a thread's new name in its ring. Nobody can ask the kernel for the names in a core file,
/// or for those of a process that was killed.
pub fn on_thread_named(process: &Process, tid: u64, name: ThreadName) {
    let rename = |ring: Ring| {
        let is_the_thread = ring.tid == tid && ring.exited().is_none();
        if is_the_thread {
            ring.rename(name);
        }
        is_the_thread
    };
    if process.rings.with_own_ring(rename) != Some(true) {
        let _blocked = SignalsBlocked::new();
        for ring in process.rings.lock().iter() {
            rename(ring);
        }
    }
}

pub fn on_own_name(call: Call) {
    if let Some(process) = Process::if_open()
        && !Process::is_vfork_child()
        && call.make() == 0
    {
        process.rings.with_own_ring(|ring| ring.rename(syscalls::own_thread_name()));
    }
}

/// The child must not write to the ring. The slow path gives it back to the parent alone.
pub fn on_vfork() {
    // A forked process that has no registry yet must not get one from its `vfork` child.
    if Process::was_ever_open() && Process::if_open().is_none() {
        let _blocked = SignalsBlocked::new();
        Process::open();
    }
    this_thread().hide_ring_from_hooks();
}

pub fn on_signal(call: Call) {
    let Some(change) = ActionChange::begin(call.argument(0) as c_int) else { return };
    if change.keeps_ours(call.argument(1)) {
        change.install_ours();
        call.answer(change.old_handler());
    } else if change.was_ours() {
        call.make_and_answer(libc::SIG_DFL);
    }
}

/// Notes a library before it goes, and then that it has gone, before another takes its addresses.
pub fn on_dlclose(call: Call) {
    let scan = || {
        let _blocked = SignalsBlocked::new();
        Process::if_open().map(|process| process.registry.scan_modules())
    };
    if scan().is_some() {
        call.make();
        scan();
    }
}

/// Our thread must not keep a privilege that the program gives up.
pub fn on_credentials(call: Call) {
    if call.make() == 0
        && let Some(process) = Process::if_open()
        && !Process::is_vfork_child()
    {
        let _blocked = SignalsBlocked::new();
        process.sched_helper.share_credentials();
    }
}

/// The call limits only its own thread and those that it starts later. From the main thread it is
/// meant for the whole program, so our thread starts anew.
pub fn on_restriction(call: Call) {
    if syscalls::tid() == syscalls::pid() {
        make_without_helper(call);
    }
}

pub fn on_unshare(call: Call, flags: c_int) {
    const NEEDS_ONE_THREAD: c_int =
        libc::CLONE_NEWUSER | libc::CLONE_THREAD | libc::CLONE_SIGHAND | libc::CLONE_VM;
    if flags & NEEDS_ONE_THREAD != 0 {
        make_without_helper(call);
    }
}

pub fn on_setns(call: Call, kinds: c_int) {
    const NEEDS_ONE_THREAD: c_int = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWTIME;
    if kinds == 0 || kinds & NEEDS_ONE_THREAD != 0 {
        make_without_helper(call);
    }
}

/// Makes a call that would fail beside our thread, or would not apply to it.
fn make_without_helper(call: Call) {
    let _blocked = SignalsBlocked::new();
    if let Some(process) = Process::if_open()
        && !Process::is_vfork_child()
        && process.sched_helper.stop()
    {
        call.make();
        process.sched_helper.start();
    }
}
