//! A thread's life: it gets a ring when it starts or first logs, and leaves it behind when it ends.

use core::ffi::c_void;
use core::sync::atomic::Ordering::Relaxed;

use funtrace_format::event::EventKind;
use funtrace_format::ring::RingHeader;
use funtrace_format::settings::LOG_BUF_SIZES;

use crate::os::syscalls::{self, SignalsBlocked};
use crate::process::Process;
use crate::ring_table::this_thread;
use crate::warn::{Cause, WarnOnce, warn};
use crate::{arch, clock, hook_state};

/// Logs an event of the runtime's own, if the thread is being recorded.
pub fn record(kind: EventKind, address: u64, stack: u64) {
    if hook_state::is_recording() && this_thread().has_ring() {
        arch::record(kind, address, stack);
    }
}

/// Gives the thread a ring if it should have one and has none. Returns the process if it then has.
pub fn attach(_blocked: &SignalsBlocked) -> Option<&'static Process> {
    if this_thread().is_ignored() || this_thread().is_attaching.replace(true) {
        return None;
    }
    let process = find_or_make_ring();
    this_thread().is_attaching.set(false);
    process
}

fn find_or_make_ring() -> Option<&'static Process> {
    let Some(process) = Process::open() else {
        this_thread().ignore();
        return None;
    };
    // A `vfork` child shares the thread-local block and the ring, and must leave them alone.
    if syscalls::pid() != process.registry.header().pid {
        return None;
    }
    if !process.rings.has_own_ring() {
        replace_ring(process);
    }
    this_thread().show_ring_to_hooks();
    process.rings.has_own_ring().then_some(process)
}

/// Gives the thread a ring of the size that it asked for, or ignores the thread.
fn replace_ring(process: &'static Process) {
    static FAILED: WarnOnce = WarnOnce::new();

    let log_buf_size = match this_thread().log_buf_size.get() {
        0 => process.runtime.settings.log_buf_size,
        chosen => chosen,
    };
    process.collector.run_if_needed(&process.rings);
    let had_ring = process.rings.has_own_ring();
    if !LOG_BUF_SIZES.contains(&log_buf_size) {
        process.rings.drop_own_ring();
    } else if let Err(error) = process.rings.replace_own_ring(log_buf_size as u32) {
        let cause = Cause(error);
        FAILED.warn(format_args!("cannot give a thread a ring of 2^{log_buf_size} bytes: {cause}"));
        if !had_ring {
            this_thread().ignore();
            process.registry.header().shortfalls.threads_without_ring.fetch_add(1, Relaxed);
        }
    }
    process.runtime.exit_key.arm();
    if had_ring {
        process.collector.run(&process.rings);
    }
}

/// Waits while `must_wait` holds and a supervisor is there to read the thread's ring.
fn await_follower(process: &Process, must_wait: fn(&RingHeader) -> bool) {
    if let Some(supervisor) = &process.runtime.settings.supervisor {
        let registry = process.registry.header();
        process.rings.with_own_ring(|ring| supervisor.await_follower(registry, &ring, must_wait));
    }
}

/// A size that is too small for a ring ignores the thread.
pub fn set_log_buf_size(log_buf_size: u64) {
    if log_buf_size > *LOG_BUF_SIZES.end() {
        return warn(format_args!("a ring of 2^{log_buf_size} bytes is too large"));
    }
    if let Some(process) = Process::if_open() {
        await_follower(process, RingHeader::has_unread_slots);
    }
    let _blocked = SignalsBlocked::new();
    this_thread().log_buf_size.set(log_buf_size.max(1));
    if let Some(process) = Process::open() {
        replace_ring(process);
        if process.rings.has_own_ring() {
            process.runtime.opt_in();
        }
    }
}

/// The hooks' slow path. It provides whatever was missing for an event, and returns whether the
/// hook should try again.
pub fn make_room(stack: u64) -> bool {
    let blocked = SignalsBlocked::new();
    let Some(process) = attach(&blocked) else { return false };
    process.registry.number_window(stack);
    process.rings.with_own_ring(|ring| ring.writer.move_deadline_if_due(clock::now()));
    drop(blocked);
    await_follower(process, RingHeader::is_at_limit);
    true
}

pub fn record_exit() {
    let on_this_stack = 0u64;
    record(EventKind::ThreadExit, 0, &raw const on_this_stack as u64);
}

/// The destructor of the exit key. The thread keeps its ring, as its other destructors may be traced.
pub extern "C" fn on_exit(_value: *mut c_void) {
    record_exit();
    let blocked = SignalsBlocked::new();
    let Some(process) = Process::if_open() else { return };
    let marked = process.rings.with_own_ring(|ring| {
        ring.set_name(syscalls::own_thread_name());
        process.collector.mark_ended(ring);
    });
    if marked.is_none() {
        return;
    }
    process.collector.run_if_needed(&process.rings);
    drop(blocked);
    // No ring is freed before a follower has read it, so threads must not end faster than that.
    if process.registry.header().followed.load(Relaxed) != 0
        && process.collector.is_over_allowance()
    {
        await_follower(process, RingHeader::has_unread_slots);
    }
}
