//! Keeps a module from being unloaded while a tool writes to its code.

use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use funtrace_format::link::CODE_LEASE_WAIT;

use crate::clock;
use crate::hook_state::WIPED_BY_FORK;
use crate::os::futex;
use crate::runtime::Runtime;

/// The tool has no way to wake us.
const POLL_INTERVAL: Duration = Duration::from_micros(100);

/// Runs in the last destructor of each of our modules, whoever unloads it. The module has already
/// cleared its `on_unload` entry, so a tool that takes a lease after this one will leave it alone.
pub fn wait_for_code_lease() {
    let lease = &WIPED_BY_FORK.0.code_lease;
    let token @ 1.. = lease.load(SeqCst) else { return };
    let Some(runtime) = Runtime::get() else { return };
    // The TSC can be read even where a seccomp filter forbids asking for the time.
    let max_ticks = runtime.clock.rough_rate() / 1000 * CODE_LEASE_WAIT.as_millis() as u64;
    let began = clock::now();
    while lease.load(SeqCst) == token && clock::now().since(began) < max_ticks {
        futex::wait_for_change(lease, token, POLL_INTERVAL);
    }
    // The tool was stopped or killed, and its lease has run out. Nobody need wait for it again.
    let _ = lease.compare_exchange(token, 0, SeqCst, SeqCst);
}
