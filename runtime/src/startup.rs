//! The beginning and the end of the program.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::clock::Clock;
use crate::hook_state::{self, Mode};
use crate::os::glibc::{self, ExitKey};
use crate::os::loader::{self, EntryTable};
use crate::os::syscalls::{self, SignalsBlocked};
use crate::os::{filters, memory};
use crate::process::Process;
use crate::runtime::Runtime;
use crate::settings::Settings;
use crate::{signal, thread, warn};

/// The constructor of each copy of the runtime.
pub fn construct() {
    let own = EntryTable::own();
    let active = EntryTable::active();
    active.serve(own, own.is_in_executable());
    if active != own {
        hook_state::set_mode(Mode::Forwarding);
    }
}

/// For the API, which a constructor that runs before ours may call.
pub fn ensure_started() -> Option<&'static Runtime> {
    if Runtime::get().is_none() {
        construct();
    }
    Runtime::get()
}

/// Runs in the active copy whenever a module of ours is loaded. A program that merely has the
/// runtime preloaded, such as a shell, gets no registry until its first event.
pub fn on_module_loaded(is_instrumented: bool) {
    static MODULES_SEEN: AtomicU64 = AtomicU64::new(0);

    if Runtime::get().is_none() {
        filters::start(may_fork_to_probe);
    }
    let _blocked = SignalsBlocked::new();
    if Runtime::get().is_none() {
        warn::remember_stderr();
        start(glibc::entry_point());
    }
    if !is_instrumented {
        return;
    }
    let loaded = loader::modules_loaded();
    if MODULES_SEEN.swap(loaded, Relaxed) == loaded {
        return;
    }
    if let Some(process) = Process::if_open() {
        // The new module may sit where an unloaded one did, and none of its code has run yet.
        process.registry.scan_modules();
        process.await_follow_request();
    } else {
        Process::open();
    }
}

/// The setting is for a seccomp filter that kills a process for forking. Valgrind, which shows
/// itself by what it preloads, does not know our kind of child and would end the program.
fn may_fork_to_probe() -> bool {
    glibc::with_variable(c"FUNTRACE_SECCOMP_PROBE", |value| value != b"off")
        && glibc::with_variable(c"LD_PRELOAD", |list| {
            !list.split(|&byte| byte == b'/').any(|name| name.starts_with(b"vgpreload_core"))
        })
}

/// Runs in a copy that a tool has put into a running process, each time that one visits. Its calls
/// to glibc do nothing, so it has the default settings and installs no handler. It never prints.
pub fn begin_visit(entry_point: u64) {
    if Runtime::get().is_none() {
        start(entry_point);
    }
    if let Some(process) = Process::open() {
        process.registry.scan_modules();
    }
}

fn start(entry_point: u64) {
    let runtime = Runtime {
        clock: Clock::start(),
        settings: Settings::read(),
        first_pid: syscalls::pid(),
        entry_point,
        exit_key: ExitKey::new(thread::on_exit),
    };
    memory::prepare_for_forks();
    let runtime = runtime.publish();
    if let Some(signal) = runtime.settings.signal {
        signal::install(signal);
    }
    runtime.set_recording(true);
}

/// The destructor of each copy of the runtime.
pub fn destruct() {
    let Some(process) = Process::if_open() else { return };
    signal::await_snapshots();
    process.sched_helper.stop_at_exit();
    if process.runtime.settings.supervisor.is_some() {
        // The supervisor cannot look the modules up once the process is gone.
        let _blocked = SignalsBlocked::new();
        process.registry.scan_modules();
    }
    process.registry.header().exited.store(1, Relaxed);
}
