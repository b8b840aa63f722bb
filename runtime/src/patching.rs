//! Giving plain modules their hooks under `funtrace run --patch`, and taking those of a culled
//! function out again.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use funtrace_format::buffer::Lossy;
use funtrace_format::patch_orders::{COVERS_EVERYTHING, COVERS_LOADED, Order, Request, orders};

use crate::hook_state::WIPED_BY_FORK;
use crate::os::loader;
use crate::os::stubs::{self, CulledFunction, Linker};
use crate::os::syscalls::SignalsBlocked;
use crate::process::Process;
use crate::runtime::Runtime;
use crate::supervisor::Supervisor;
use crate::warn::{Cause, WarnOnce};
use crate::{arch, startup, unwinder};

/// Another thread may map something where the stubs were meant to go.
const ATTEMPTS: usize = 3;

static FAILED: WarnOnce = WarnOnce::new();

/// Runs in the preloaded copy of the runtime before each module's constructors, and perhaps before
/// its own. Returns whether modules are to be patched.
pub fn start_if_wanted() -> bool {
    // The program may clear its environment before it loads a plugin.
    static IS_WANTED: AtomicBool = AtomicBool::new(false);
    if !IS_WANTED.load(Relaxed) && Supervisor::wants_patching() {
        IS_WANTED.store(true, Relaxed);
        startup::construct();
    }
    IS_WANTED.load(Relaxed)
}

/// Runs next, in the active copy. `caller` is an address in that module.
pub fn patch_module(caller: u64, linker: &Linker) {
    static HAS_ASKED: AtomicBool = AtomicBool::new(false);
    static IS_FINISHED: AtomicBool = AtomicBool::new(false);
    /// How many modules had been loaded when an answer covered them all.
    static MODULES_COVERED: AtomicU64 = AtomicU64::new(0);

    let supervisor = Runtime::get().and_then(|runtime| runtime.settings.supervisor.as_ref());
    let Some(supervisor) = supervisor else { return };
    if IS_FINISHED.load(Relaxed) || MODULES_COVERED.load(Relaxed) == loader::modules_loaded() {
        return;
    }
    let (enter_hook, return_hook) = arch::patched_hooks();
    let is_first = !HAS_ASKED.swap(true, Relaxed);
    let request = Request { caller, is_first: is_first.into(), enter_hook, return_hook };
    for attempts_left in (0..ATTEMPTS).rev() {
        // A supervisor that has stopped or gone must not hold up every later `dlopen` too.
        let Ok((answer, bytes)) = supervisor.ask_for_orders(&request) else {
            return IS_FINISHED.store(true, Relaxed);
        };
        // The linker calls `malloc`, which is not to be traced yet.
        if let Some(order) = orders(&bytes).find(|order| !linker.load_stubs(order)) {
            if attempts_left == 0 {
                let path = Lossy(order.object.to_bytes());
                FAILED.warn(format_args!("cannot load {path}, so some code is not traced"));
            }
            continue;
        }
        if orders(&bytes).any(|order| order.set_ip_pointer.is_some()) {
            unwinder::find(linker);
        }
        carry_out(orders(&bytes));
        match answer.covers {
            COVERS_LOADED => MODULES_COVERED.store(loader::modules_loaded(), Relaxed),
            COVERS_EVERYTHING => IS_FINISHED.store(true, Relaxed),
            _ => {}
        }
        return;
    }
}

/// The stubs must have been loaded.
fn carry_out<'a>(orders: impl Iterator<Item = Order<'a>> + Clone) {
    if orders.clone().next().is_none() {
        return;
    }
    let _blocked = SignalsBlocked::new();
    let Some(process) = Process::open() else { return };
    process.registry.scan_modules();
    for order in orders {
        // Only a listed module can be culled, and every call of one that cannot would be traced.
        if !stubs::is_unchanged(&order) {
            FAILED.warn("some code is not traced, because it differs from its file");
        } else if !process.registry.list_patched(order.listing) {
            FAILED.warn("some code is not traced, because too many modules have been patched");
        } else if let Err(error) = stubs::switch_on(&order) {
            FAILED.warn(format_args!("cannot patch code, so it is not traced: {}", Cause(error)));
        } else {
            unwinder::observe(&order);
        }
    }
    process.await_follow_request();
}

/// Runs in a hook of a function that has just been culled. The thread is in that function, so its
/// module cannot be unloaded meanwhile.
pub fn switch_off(function: &CulledFunction) {
    let _blocked = SignalsBlocked::new();
    // If another thread is at work, a later call will do.
    if let Some(_writing) = WIPED_BY_FORK.0.writing_code.try_lock() {
        function.switch_off();
    }
}
