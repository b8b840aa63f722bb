//! The snapshot signal. Its handler starts a thread, which takes the snapshot and ends. So an idle
//! program has no thread of ours for this, and a forked child needs none restarted.

use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::AcqRel;
use core::time::Duration;

use crate::hook_state::WIPED_BY_FORK;
use crate::os::syscalls::{self, Job};
use crate::os::{futex, glibc};
use crate::process::Process;
use crate::snapshot;
use crate::warn::{Cause, warn};

/// Signals beyond this many unfinished snapshots are dropped.
const MAX_THREADS: u32 = 16;
/// How long an exiting program waits for its snapshots.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

static THREADS: &AtomicU32 = &WIPED_BY_FORK.0.snapshot_threads;

pub fn install(signal: c_int) {
    glibc::handle_if_default(signal, handle);
}

extern "C" fn handle(signal: c_int, info: Option<&libc::siginfo_t>, _context: *mut c_void) {
    if signal == libc::SIGTRAP && info.is_some_and(|info| info.si_code > 0) {
        // The CPU raised it, at a breakpoint or a failed assertion: end as the program would have.
        syscalls::restore_default_action(signal);
        let _ = syscalls::signal_thread(syscalls::tid(), signal);
    } else if !Process::was_ever_open() {
        warn("no snapshot: this program has made no instrumented call");
    } else if THREADS.fetch_add(1, AcqRel) >= MAX_THREADS {
        count_finished();
    } else if let Err(error) = syscalls::spawn(&TakeSnapshot) {
        warn(format_args!("cannot start a thread for a snapshot: {}", Cause(error)));
        count_finished();
    }
}

struct TakeSnapshot;

impl Job for TakeSnapshot {
    fn run(&self) {
        // An old kernel leaves the descriptors shared, which as a rule works too.
        let _ = syscalls::unshare_descriptors(libc::STDERR_FILENO + 1);
        let _ = rustix::thread::set_name(c"funtrace-snap");
        snapshot::add_to_output();
        count_finished();
    }
}

fn count_finished() {
    THREADS.fetch_sub(1, AcqRel);
    futex::wake_all(THREADS);
}

/// Lets the snapshots that were asked for reach their file before the process ends.
pub fn await_snapshots() {
    futex::wait_for_zero(THREADS, EXIT_TIMEOUT);
}
