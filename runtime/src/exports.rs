//! The functions that the assembly calls, by the names that `entries.s` and `runtime.s` list. Each
//! turns the program's raw arguments into safe values, and passes them on.

use alloc::boxed::Box;
use core::ffi::{CStr, c_char, c_int};
use core::slice;

use funtrace_format::chunk::thread_name;
use funtrace_format::clock::{NANOS_PER_SECOND, Ticks};
use funtrace_format::event::EventKind;

use crate::arch::{self, Call, Landing};
use crate::held_snapshot::HeldSnapshot;
use crate::os::filters::ThreadFilters;
use crate::os::loader::{self, EntryTable};
use crate::os::syscalls::SignalsBlocked;
use crate::os::{glibc, memory};
use crate::process::Process;
use crate::runtime::Runtime;
use crate::startup::{self, ensure_started};
use crate::transfers::{self, record_transfer};
use crate::warn::{Cause, WarnOnce};
use crate::{api, clock, observers, snapshot, thread, unloading};

// Loading.

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_construct() {
    startup::construct();
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_destruct() {
    startup::destruct();
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_start(is_instrumented: bool) {
    startup::on_module_loaded(is_instrumented);
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_unload() {
    unloading::wait_for_code_lease();
}

/// Called by the constructor of `stub.s`.
#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_attach(entries: *mut usize, count: usize) {
    // SAFETY: the stub passes its table.
    EntryTable::active().serve(unsafe { EntryTable::new(entries, count) }, true);
}

/// Called by the constructor of `sleds.s`.
#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_patch_sleds(start: u64, end: u64, on_entry: u64, on_return: u64) {
    static FAILED: WarnOnce = WarnOnce::new();
    if start == end || Runtime::get().is_none_or(|runtime| runtime.settings.log_buf_size == 0) {
        return;
    }
    // SAFETY: the linker gives the bounds of the map, and this runs before the module's own code.
    let patched = unsafe {
        let map = slice::from_raw_parts(start as *const u8, (end - start) as usize);
        loader::patch_sleds(map, on_entry, on_return)
    };
    if let Err(error) = patched {
        FAILED.warn(format_args!("cannot patch XRay code, so it is untraced: {}", Cause(error)));
    }
}

// The functions of `include/funtrace.h`.

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_funtrace_pause_and_write_current_snapshot() {
    ensure_started();
    snapshot::add_to_output();
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_funtrace_pause_and_get_snapshot() -> Option<&'static HeldSnapshot> {
    funtrace_own_funtrace_pause_and_get_snapshot_starting_at_time(Ticks(0))
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_funtrace_pause_and_get_snapshot_starting_at_time(
    time: Ticks,
) -> Option<&'static HeldSnapshot> {
    ensure_started()?;
    snapshot::take(time)
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_funtrace_pause_and_get_snapshot_up_to_age(
    age: u64,
) -> Option<&'static HeldSnapshot> {
    let time = Ticks(clock::now().0.saturating_sub(age));
    funtrace_own_funtrace_pause_and_get_snapshot_starting_at_time(time)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_funtrace_write_snapshot(
    path: *const c_char,
    snapshot: Option<&HeldSnapshot>,
) {
    if let Some(snapshot) = snapshot
        && !path.is_null()
    {
        // SAFETY: the caller passes a string.
        api::write_snapshot(snapshot, unsafe { CStr::from_ptr(path) });
    }
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_funtrace_free_snapshot(snapshot: Option<&HeldSnapshot>) {
    if let Some(snapshot) = snapshot {
        snapshot.free();
    }
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_funtrace_time() -> Ticks {
    clock::now()
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_funtrace_ticks_per_second() -> u64 {
    ensure_started().map_or(NANOS_PER_SECOND, api::ticks_per_second)
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_funtrace_ignore_this_thread() {
    funtrace_own_funtrace_set_thread_log_buf_size(0);
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_funtrace_set_thread_log_buf_size(log_buf_size: c_int) {
    ensure_started();
    thread::set_log_buf_size(log_buf_size.try_into().unwrap_or(0));
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_funtrace_disable_tracing() {
    if let Some(runtime) = ensure_started() {
        api::set_recording(runtime, false);
    }
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_funtrace_enable_tracing() {
    if let Some(runtime) = ensure_started() {
        api::set_recording(runtime, true);
    }
}

// Threads.

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_make_room(stack: u64) -> bool {
    thread::make_room(stack)
}

/// A thread's start routine and its argument.
#[repr(C)]
struct ThreadStart {
    routine: usize,
    argument: usize,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_on_pthread_create(call: Call) {
    // SAFETY: that is where `pthread_create` takes the routine.
    unsafe { create_thread(call, 2) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_on_thrd_create(call: Call) {
    // SAFETY: that is where `thrd_create` takes the routine.
    unsafe { create_thread(call, 1) }
}

/// Makes the new thread begin in `threads.s`.
///
/// # Safety
/// The call's argument at `position` must be a start routine, and the next that routine's argument.
unsafe fn create_thread(mut call: Call, position: usize) {
    if !Process::was_ever_open() {
        return;
    }
    // After a fork, this thread must let go of its parent's ring now. Once the new thread has
    // numbered a window, the hooks here would no longer take their slow path.
    thread::attach(&SignalsBlocked::new());
    let start =
        ThreadStart { routine: call.argument(position), argument: call.argument(position + 1) };
    let Ok(start) = memory::try_box((start, ThreadFilters::own())).map(Box::into_raw) else {
        return;
    };
    // SAFETY: our routine takes the box over. If the call fails, there is no thread to do so.
    unsafe {
        call.set_argument(position, arch::funtrace_thread_start as *const () as usize);
        call.set_argument(position + 1, start as usize);
        if call.make() != 0 {
            drop(Box::from_raw(start));
        }
    }
}

/// Runs first on a new thread, so that no traced call pays for making its ring.
#[unsafe(no_mangle)]
extern "C" fn funtrace_own_begin_thread(handed: Box<(ThreadStart, ThreadFilters)>) -> ThreadStart {
    let (start, filters) = *handed;
    filters.adopt();
    thread::attach(&SignalsBlocked::new());
    start
}

/// The personality routine of the frame under a thread's start routine.
#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_thread_unwound(_version: c_int, actions: c_int) -> c_int {
    const UA_FORCE_UNWIND: c_int = 8;
    const URC_CONTINUE_UNWIND: c_int = 8;
    if actions & UA_FORCE_UNWIND != 0 {
        thread::record_exit();
    }
    URC_CONTINUE_UNWIND
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_vfork(_call: Call) {
    observers::on_vfork();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_on_pthread_setname(call: Call) {
    let name = call.argument(1) as *const c_char;
    // SAFETY: the program vouches for the thread, and the call has succeeded in reading the name.
    unsafe {
        if let Some(process) = Process::if_open()
            && let Some(tid) = glibc::tid_of(call.argument(0) as _)
            && call.make() == 0
        {
            observers::on_thread_named(process, tid, thread_name(CStr::from_ptr(name).to_bytes()));
        }
    }
}

// Calls that concern the whole process.

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_dlclose(call: Call) {
    observers::on_dlclose(call);
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_credentials(call: Call) {
    observers::on_credentials(call);
}

// Transfers of control.

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_exception_call(call: Call) {
    transfers::on_exception_call(call);
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_begin_catch(call: Call) {
    transfers::on_begin_catch(call);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_on_personality(call: Call) {
    let from_stack = call.caller_stack();
    // SAFETY: `observed.s` sends only personality routines here.
    if let Some(stack) = unsafe { call.make_personality() } {
        record_transfer(from_stack, EventKind::Unwind, Landing { address: 0, stack });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_on_longjmp(call: Call) {
    static UNREADABLE: WarnOnce = WarnOnce::new();
    // SAFETY: the first argument is a `jmp_buf`.
    match unsafe { arch::jump_landing(call.argument(0)) } {
        Some(landing) => record_transfer(call.caller_stack(), EventKind::Jump, landing),
        None => UNREADABLE.warn("cannot read this glibc's jmp_buf, so a longjmp may go unseen"),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_on_register_cancel(call: Call) {
    // SAFETY: `observed.s` sends only `__pthread_register_cancel` here.
    unsafe { arch::detour_cleanup_handler(&call) }
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_cleanup_landing(address: u64, stack: u64) {
    record_transfer(stack, EventKind::Unwind, Landing { address, stack });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_on_setcontext(call: Call) {
    // SAFETY: that argument is the context to switch to.
    unsafe { record_switch(call.caller_stack(), call.argument(0)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_on_swapcontext(call: Call) {
    // SAFETY: that argument is the context to switch to.
    unsafe { record_switch(call.caller_stack(), call.argument(1)) }
}

/// A fiber's function has returned. Returns the address at which to go on.
#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_on_fiber_end(successor: usize, stack: u64) -> u64 {
    // SAFETY: `landings.s` passes the fiber's `uc_link`.
    unsafe { record_switch(stack, successor) };
    arch::real_fiber_end()
}

/// # Safety
/// `context` must be null, or the context that the thread is about to switch to.
unsafe fn record_switch(from_stack: u64, context: usize) {
    // SAFETY: as the caller promises.
    unsafe {
        if let Some(context) = (context as *const libc::ucontext_t).as_ref() {
            record_transfer(from_stack, EventKind::Switch, arch::context_landing(context));
            arch::detour_fiber_end(context);
        }
    }
}
