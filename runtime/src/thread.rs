//! A thread's life: it gets a ring when it starts or first logs, and leaves it behind when it ends.

use alloc::boxed::Box;
use core::arch::asm;
use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;

use funtrace_format::event::EventKind;
use funtrace_format::settings::LOG_BUF_SIZES;

use crate::process::Process;
use crate::ring::Ring;
use crate::sys::{self, SignalsBlocked};
use crate::warn::{Cause, WarnOnce, warn};
use crate::{clock, hooks, rings, supervisor};

/// Negative, so that the hook tells it from a ring's address and from 0 with one test.
const IGNORED: i64 = -1;

/// The thread-local block, which starts as zeros.
#[repr(C)]
pub struct Local {
    /// First, for the hooks: `ring`, or 0 to send them to their slow path.
    for_hooks: Cell<i64>,
    ring: Cell<i64>,
    /// The process's generation when the ring was made: after a fork the ring is the parent's.
    generation: Cell<u64>,
    /// 0 for the default.
    log_buf_size: Cell<u64>,
}

impl Local {
    fn set_ring(&self, ring: i64) {
        self.ring.set(ring);
        self.for_hooks.set(ring);
    }
}

fn local() -> &'static Local {
    let local: *const Local;
    // SAFETY: `asm/x86_64/hooks.s` defines the block. `Local` is not `Sync`, so it stays on its thread.
    unsafe {
        asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + funtrace_thread@gottpoff]",
            out(reg) local, options(nostack, readonly),
        );
        &*local
    }
}

/// Whether the thread has a ring, or had one before a fork.
pub fn has_recorded() -> bool {
    local().ring.get() > 0
}

pub fn own_ring() -> Option<Ring> {
    let current = Process::if_open().is_some() && local().generation.get() == Process::generation();
    // SAFETY: the address is that of this thread's own ring.
    (has_recorded() && current).then(|| unsafe { Ring::at(local().ring.get() as u64) })?
}

/// The thread's ring, made now if need be. Signals must be blocked.
pub fn attach() -> Option<(Process, Ring)> {
    if local().ring.get() == IGNORED {
        return None;
    }
    let Some(process) = Process::open() else {
        local().set_ring(IGNORED);
        return None;
    };
    // A `vfork` child shares the thread-local block and the ring.
    if sys::pid() != process.header().pid {
        return None;
    }
    let ring = own_ring().or_else(|| replace_ring(process, None))?;
    local().set_ring(ring.place.address as i64);
    Some((process, ring))
}

/// The slow path gives it back, to the parent alone.
pub fn hide_ring_from_vfork_child() {
    local().for_hooks.set(local().ring.get().min(0));
}

/// Gives the thread a ring of the size that it asked for, or ignores it.
fn replace_ring(process: Process, old: Option<Ring>) -> Option<Ring> {
    static FAILED: WarnOnce = WarnOnce::new();

    let log_buf_size = match local().log_buf_size.get() {
        0 => process.runtime.settings.log_buf_size,
        chosen => chosen,
    };
    rings::collect_if_due(process);
    let wanted =
        LOG_BUF_SIZES.contains(&log_buf_size) && process.runtime.settings.log_buf_size != 0;
    let ring = match wanted.then(|| rings::add(process, log_buf_size as u32, old)) {
        Some(Err(error)) => {
            let cause = Cause(error);
            FAILED.warn(format_args!(
                "cannot give a thread a ring of 2^{log_buf_size} bytes: {cause}"
            ));
            old
        }
        made => made.and_then(Result::ok),
    };
    local().generation.set(Process::generation());
    local().set_ring(ring.map_or(IGNORED, |ring| ring.place.address as i64));
    process.runtime.exit_key.arm();
    if let Some(old) = old.filter(|old| old.place.address as i64 != local().ring.get()) {
        rings::abandon(process, old);
    }
    ring
}

/// A size that is too small for a ring ignores the thread.
pub fn set_log_buf_size(log_buf_size: u64) {
    if log_buf_size > *LOG_BUF_SIZES.end() {
        return warn(format_args!("a ring of 2^{log_buf_size} bytes is too large"));
    }
    if let (Some(process), Some(ring)) = (Process::if_open(), own_ring()) {
        supervisor::await_follower(process, ring, Ring::has_unread_slots);
    }
    let _blocked = SignalsBlocked::new();
    local().log_buf_size.set(log_buf_size.max(1));
    if let Some(process) = Process::open() {
        replace_ring(process, own_ring());
    }
}

/// The hooks' slow path: mends whatever kept an event out. Returns whether to try again.
pub extern "C" fn make_room(stack: u64) -> bool {
    let blocked = SignalsBlocked::new();
    let Some((process, ring)) = attach() else { return false };
    process.number_window(stack);
    ring.move_deadline_if_due();
    drop(blocked);
    supervisor::await_follower(process, ring, Ring::is_at_limit);
    true
}

/// A thread's start routine and its argument.
#[repr(C)]
pub struct Start {
    pub routine: usize,
    pub argument: usize,
}

/// Runs first on a thread made by `pthread_create`, so that no traced call pays for the ring.
pub extern "C" fn begin(start: Box<Start>) -> Start {
    let _blocked = SignalsBlocked::new();
    attach();
    *start
}

/// The personality routine of the frame under a thread's start routine.
pub extern "C" fn on_unwound(_version: c_int, actions: c_int) -> c_int {
    const UA_FORCE_UNWIND: c_int = 8;
    const URC_CONTINUE_UNWIND: c_int = 8;
    if actions & UA_FORCE_UNWIND != 0 {
        record_exit();
    }
    URC_CONTINUE_UNWIND
}

fn record_exit() {
    let on_this_stack = 0u64;
    hooks::record(EventKind::ThreadExit, 0, &raw const on_this_stack as u64);
}

/// A pthread key whose destructor sees every thread end, however it was made.
pub struct ExitKey(Option<libc::pthread_key_t>);

impl ExitKey {
    pub fn new() -> ExitKey {
        /// Setting a later key allocates, which a hook inside `malloc` must not.
        const INLINE_KEYS: libc::pthread_key_t = 32;
        let mut key = 0;
        // SAFETY: the runtime is never unloaded, so the destructor stays.
        let created = unsafe { libc::pthread_key_create(&raw mut key, Some(on_exit)) } == 0;
        ExitKey(Some(key).filter(|&key| created && key < INLINE_KEYS))
    }

    fn arm(&self) {
        if let Some(key) = self.0 {
            // SAFETY: the key is ours, and its value is never read.
            unsafe { libc::pthread_setspecific(key, core::ptr::dangling()) };
        }
    }
}

/// The ring stays with the thread, whose other destructors may be traced.
extern "C" fn on_exit(_value: *mut c_void) {
    record_exit();
    let _blocked = SignalsBlocked::new();
    if let (Some(process), Some(ring)) = (Process::if_open(), own_ring()) {
        ring.set_name(sys::own_thread_name());
        ring.exited.store(clock::now().0, Relaxed);
        rings::collect_if_due(process);
    }
}
