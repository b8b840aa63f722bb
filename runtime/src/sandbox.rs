//! What the runtime does when the program installs a seccomp filter.

use core::ffi::c_long;

use funtrace_seccomp::Syscall;
use funtrace_seccomp::bpf::{self, Instruction};

use crate::arch::Call;
use crate::os::syscalls::{self, SignalsBlocked};
use crate::os::{filters, substitutes};
use crate::process::Process;
use crate::ring_table::this_thread;
use crate::runtime::Runtime;
use crate::warn::WarnOnce;
use crate::{clock, signal, thread};

/// `is_for_all` says that the process's other threads get the filter too.
pub fn on_filter(runtime: &Runtime, call: Call, filter: &[Instruction], is_for_all: bool) {
    static MUTED: WarnOnce = WarnOnce::new();

    let install = || filters::add(filter, is_for_all, || call.make() >= 0);
    if Process::is_vfork_child() {
        // Its parent would have to obey the filter too, so it is kept only if the hooks need it.
        if !allows(filter, libc::SYS_getpid) || !allows(filter, libc::SYS_rt_sigprocmask) {
            install();
        }
        return;
    }
    let can_check_stderr = allows(filter, libc::SYS_fstat) || allows(filter, libc::SYS_newfstatat);
    if Process::was_ever_open() && !can_check_stderr {
        MUTED.warn("the program's seccomp filter may cost snapshots or threads, without a warning");
    }
    let has_stopped_helper = prepare(runtime, filter, is_for_all);
    install();
    if has_stopped_helper && let Some(process) = Process::if_open() {
        let _blocked = SignalsBlocked::new();
        process.sched_helper.start();
    }
}

/// Strict mode also takes the CPU's clock away, so the thread must log nothing more.
pub fn on_strict_mode(runtime: &Runtime, call: Call) {
    static UNTRACED: WarnOnce = WarnOnce::new();

    if Process::was_ever_open() {
        UNTRACED.warn("a thread in seccomp's strict mode goes untraced");
    }
    prepare(runtime, &bpf::STRICT_MODE, false);
    if filters::add(&bpf::STRICT_MODE, false, || call.make() == 0) {
        this_thread().ignore();
    }
}

fn allows(filter: &[Instruction], number: c_long) -> bool {
    // Most calls take a descriptor first, and the one that matters here is stderr.
    bpf::allows(filter.iter().copied(), &Syscall::new(number, &[libc::STDERR_FILENO as usize]))
}

/// Does now what the filter may forbid later. Returns whether it has stopped the helper thread.
fn prepare(runtime: &Runtime, filter: &[Instruction], is_for_all: bool) -> bool {
    signal::await_snapshots();
    let blocked = SignalsBlocked::new();
    substitutes::remember_pid(syscalls::pid());
    let reading = Syscall::new(libc::SYS_clock_gettime, &[libc::CLOCK_MONOTONIC_RAW as usize]);
    if !bpf::allows(filter.iter().copied(), &reading) {
        let rate = runtime.clock.rate();
        substitutes::remember_time(clock::pair(), rate);
    }
    if Process::was_ever_open() {
        thread::attach(&blocked);
    }
    let Some(process) = Process::if_open() else { return false };
    process.registry.scan_modules();
    // A filter on the main thread is meant for the whole program, and a thread of ours that
    // lacked it would be a way out of the sandbox.
    (is_for_all || syscalls::tid() == syscalls::pid()) && process.sched_helper.stop()
}
