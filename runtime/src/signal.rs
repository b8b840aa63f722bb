//! The snapshot signal. Its handler starts a thread, which takes the snapshot and ends. So an idle
//! program has no thread of ours for this, and a forked child needs none restarted.

use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::AcqRel;
use core::time::Duration;

use crate::hook_state::WIPED_BY_FORK;
use crate::os::syscalls::{self, Job};
use crate::os::{futex, signal_action};
use crate::process::Process;
use crate::runtime::Runtime;
use crate::snapshot;
use crate::warn::{Cause, warn};

/// Signals beyond this many unfinished snapshots are dropped.
const MAX_THREADS: u32 = 16;
/// How long an exiting program waits for its snapshots.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

static THREADS: &AtomicU32 = &WIPED_BY_FORK.0.snapshot_threads;

/// Takes the signal, unless the program already handles or ignores it.
pub fn install(signal: c_int) {
    if signal_action::current(signal).is_some_and(|action| action.sa_sigaction == libc::SIG_DFL) {
        signal_action::handle(signal, handle);
    }
}

/// The program is about to read or set the action of the snapshot signal. To the program, our
/// handler is the default action: it reads as that, and asking for the default brings it back.
pub struct ActionChange {
    signal: c_int,
    old: libc::sigaction,
}

impl ActionChange {
    /// `None` for any other signal.
    pub fn begin(signal: c_int) -> Option<ActionChange> {
        Runtime::get()?.settings.signal.filter(|&ours| ours == signal)?;
        Some(ActionChange { signal, old: signal_action::current(signal)? })
    }

    pub fn was_ours(&self) -> bool {
        self.old.sa_sigaction == handle as *const () as usize
    }

    /// The old handler, as the program is to see it.
    pub fn old_handler(&self) -> libc::sighandler_t {
        if self.was_ours() { libc::SIG_DFL } else { self.old.sa_sigaction }
    }

    /// Whether our handler is to be installed in place of this one.
    pub fn keeps_ours(&self, new_handler: libc::sighandler_t) -> bool {
        // A crash handler restores the default and raises its signal again, in order to die of it.
        let may_be_crashing = match self.old.sa_sigaction {
            libc::SIG_DFL => true,
            libc::SIG_IGN => false,
            _ if self.was_ours() => false,
            _ => self.old.sa_flags & libc::SA_NODEFER != 0 || syscalls::is_blocked(self.signal),
        };
        new_handler == libc::SIG_DFL && !may_be_crashing
    }

    pub fn install_ours(&self) {
        signal_action::handle(self.signal, handle);
    }
}

extern "C" fn handle(signal: c_int, info: Option<&libc::siginfo_t>, _context: *mut c_void) {
    if signal == libc::SIGTRAP && info.is_some_and(|info| info.si_code > 0) {
        // The CPU raised it, at a breakpoint or a failed assertion: end as the program would have.
        syscalls::restore_default_action(signal);
        let _ = syscalls::signal_thread(syscalls::tid(), signal);
    } else if !Process::was_ever_open() {
        warn("no snapshot: this program has made no instrumented call");
    } else if Process::is_vfork_child() {
        // Its `exec` would end our thread, and leave the locks in its parent's memory held.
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

/// Lets the snapshots that were asked for reach their file before that becomes impossible.
pub fn await_snapshots() {
    futex::wait_for_zero(THREADS, EXIT_TIMEOUT);
}
