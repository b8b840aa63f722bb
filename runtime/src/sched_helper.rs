//! The thread that moves scheduler events from the kernel to this process's ring of them, and from
//! there to the snapshots that the program holds. Under `funtrace run` the supervisor does the first
//! part, so the thread starts only with the first such snapshot.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};
use core::time::Duration;

use funtrace_format::clock::Ticks;
use funtrace_format::schedule::{SchedEvent, TimeWindow};
use funtrace_format::settings::Sched;
use funtrace_sched::{Scope, Source};
use funtrace_seccomp::FORBIDDEN;
use rustix::io::{Errno, Result};
use rustix_futex_sync::Mutex;

use crate::held_snapshot::{self, HeldSnapshot};
use crate::os::credentials::Credentials;
use crate::os::files::read_file;
use crate::os::syscalls::{self, Job, SignalsBlocked};
use crate::os::{filters, futex};
use crate::registry::OwnRegistry;
use crate::runtime::Runtime;
use crate::warn::WarnOnce;
use crate::{clock, hook_state};

/// Setting up and removing an ftrace instance takes seconds on a busy machine. A helper that takes
/// longer than this has been killed by a sandbox, or is held by a debugger.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// Under a supervisor, how often the helper looks whether a snapshot's events have come.
const SUPERVISED_PERIOD: Duration = Duration::from_millis(10);
const IDLE_TIME: Duration = Duration::from_secs(1);

/// What other threads ask of the helper, which drains the kernel's buffers first in any case.
#[derive(Clone, Copy)]
enum Request {
    Drain = 1,
    CopyCredentials,
    Stop,
}

/// Callers block signals, except where a method does so itself.
pub struct SchedHelper {
    runtime: &'static Runtime,
    registry: &'static OwnRegistry,
    /// Held from a request to its answer.
    asking: Mutex<()>,
    /// 0 while the thread is not running.
    tid: AtomicU64,
    /// The [`Request`], until the helper answers by putting 0 here.
    request: AtomicU32,
    open_error: AtomicI32,
    must_stop_at_exit: AtomicBool,
    has_snapshots: AtomicBool,
    /// It has nothing to do until the next snapshot wakes it.
    is_idle: AtomicBool,
    credentials: Mutex<Credentials>,
}

impl SchedHelper {
    pub fn new(runtime: &'static Runtime, registry: &'static OwnRegistry) -> SchedHelper {
        SchedHelper {
            runtime,
            registry,
            asking: Mutex::new(()),
            tid: AtomicU64::new(0),
            request: AtomicU32::new(0),
            open_error: AtomicI32::new(0),
            must_stop_at_exit: AtomicBool::new(false),
            has_snapshots: AtomicBool::new(false),
            is_idle: AtomicBool::new(false),
            credentials: Mutex::new(Credentials::NONE),
        }
    }

    fn is_supervised(&self) -> bool {
        self.runtime.settings.supervisor.is_some()
    }

    /// Returns once events are being recorded, or cannot be.
    pub fn start(&'static self) {
        static FAILED: WarnOnce = WarnOnce::new();
        let is_needed = !self.is_supervised() || self.has_snapshots.load(Relaxed);
        if !self.registry.has_sched_ring() || !is_needed || hook_state::is_visitor() {
            return;
        }
        let _asking = self.asking.lock();
        if self.tid.load(Acquire) != 0 {
            return;
        }
        self.request.store(Request::Drain as u32, Release);
        let error = match check_filters().and_then(|()| syscalls::spawn(self)) {
            Ok(()) if self.await_answer() => self.open_error.swap(0, AcqRel),
            Ok(()) => 0,
            Err(error) => {
                self.request.store(0, Release);
                error.raw_os_error()
            }
        };
        if let choice @ (Sched::Ftrace | Sched::Perf) = self.choice()
            && error != 0
            && !self.is_supervised()
        {
            let reason = funtrace_sched::explain(choice, Errno::from_raw_os_error(error));
            FAILED.warn(format_args!("no thread states: {reason}"));
        }
    }

    /// Sees to it that a snapshot which was just taken gets its events before they are overwritten.
    pub fn attend_to(&'static self, snapshot: &HeldSnapshot) {
        if !self.is_supervised() || !self.registry.has_sched_ring() {
            return;
        }
        if !self.has_snapshots.swap(true, Relaxed) {
            self.start();
        }
        if self.tid.load(Acquire) == 0 {
            self.drain();
            snapshot.contents().keep_schedule();
        } else if self.is_idle.swap(false, AcqRel) {
            futex::wake_all(&self.request);
        }
    }

    /// Brings the ring up to the present.
    pub fn drain(&self) {
        if !self.registry.has_sched_ring() {
            return;
        }
        if let Some(supervisor) = &self.runtime.settings.supervisor {
            let _ = supervisor.ask_to_drain();
        } else if self.ask(Request::Drain).is_none() {
            let _asking = self.asking.lock();
            if self.tid.load(Acquire) == 0 && self.request.load(Acquire) == 0 {
                self.note_unwatched_time();
            }
        }
    }

    /// Has the trace say that events are missing since the helper stopped, if it ever ran.
    fn note_unwatched_time(&self) {
        if let stopped @ Ticks(1..) = self.registry.header().schedule.until() {
            let now = clock::now();
            let loss = SchedEvent::loss(stopped, now);
            self.registry.add_sched_events(&[loss], TimeWindow { from: now, to: now });
        }
    }

    /// Has the helper take on the caller's user and groups, as the threads that glibc knows of do.
    pub fn share_credentials(&self) {
        if self.tid.load(Acquire) != 0 {
            self.credentials.lock().read_own();
            self.ask(Request::CopyCredentials);
        }
    }

    /// Returns whether the helper was running. The kernel then no longer counts it as a thread.
    pub fn stop(&self) -> bool {
        let Some(tid) = self.ask(Request::Stop) else { return false };
        let deadline = syscalls::monotonic_time() + ANSWER_TIMEOUT;
        while syscalls::signal_thread(tid, 0).is_ok() && syscalls::monotonic_time() < deadline {
            syscalls::sleep(Duration::from_micros(20));
        }
        true
    }

    pub fn stop_at_exit(&self) {
        if self.must_stop_at_exit.load(Relaxed) {
            let _blocked = SignalsBlocked::new();
            self.ask(Request::Stop);
        }
    }

    /// Returns the helper's tid, if it answered.
    fn ask(&self, request: Request) -> Option<u64> {
        let _asking = self.asking.lock();
        let tid = self.tid.load(Acquire);
        // A `vfork` child has our memory but not our threads, so it must not find the helper.
        let is_ready =
            tid != 0 && !syscalls::has_thread_ended(tid) && self.request.load(Acquire) == 0;
        if !is_ready {
            return None;
        }
        self.request.store(request as u32, Release);
        futex::wake_all(&self.request);
        self.await_answer().then_some(tid)
    }

    fn await_answer(&self) -> bool {
        futex::wait_for_zero(&self.request, ANSWER_TIMEOUT)
    }

    fn answer(&self) {
        self.request.store(0, Release);
        futex::wake_all(&self.request);
    }

    /// An ftrace instance would delay a forked child too much, and its parent's has its events.
    fn choice(&self) -> Sched {
        match self.runtime.settings.sched {
            Sched::Auto | Sched::Ftrace if syscalls::pid() != self.runtime.first_pid => {
                Sched::Quick
            }
            choice => choice,
        }
    }

    fn open_source(&self) -> Result<Option<Source>> {
        const HIGHEST_PRIORITY: i32 = -20;
        // This thread lasts, so it must not keep the program's pipes open.
        syscalls::unshare_descriptors(0)?;
        let _ = rustix::thread::set_name(c"funtrace-sched");
        if self.is_supervised() {
            return Ok(None);
        }
        let _ =
            rustix::process::setpriority_process(Some(rustix::thread::gettid()), HIGHEST_PRIORITY);
        Source::open(self.choice(), Scope::OwnProcess, clock::pair).map(Some)
    }

    /// Drains the source and answers requests. The last request is left for the caller to answer.
    fn serve(&self, mut source: Option<Source>) {
        if source.is_some() {
            self.note_unwatched_time();
        }
        let mut events = Vec::new();
        let mut idle = Duration::ZERO;
        loop {
            let request = self.request.load(Acquire);
            if let Some(source) = &mut source {
                let window = source.drain(&mut events);
                self.registry.add_sched_events(&events, window);
            }
            let had_work = held_snapshot::keep_schedules(self.registry);
            let must_stop = request == Request::Stop as u32
                || (request == Request::CopyCredentials as u32 && !self.credentials.lock().adopt());
            if must_stop {
                return;
            }
            if request != 0 {
                self.answer();
            }
            let usual = if had_work { SUPERVISED_PERIOD } else { IDLE_TIME };
            let period = source.as_ref().map_or(usual, Source::period);
            idle = if events.is_empty() { idle + period } else { Duration::ZERO };
            if idle >= IDLE_TIME {
                idle = Duration::ZERO;
                if let Some(status) = exit_status_if_alone() {
                    drop(source);
                    if libc::WIFSIGNALED(status) {
                        syscalls::kill_process(libc::WTERMSIG(status));
                    }
                    syscalls::exit_process(libc::WEXITSTATUS(status));
                }
            }
            self.is_idle.swap(!had_work, AcqRel);
            if had_work || source.is_some() || !held_snapshot::is_schedule_wanted() {
                futex::wait_for_change(&self.request, 0, period);
            }
        }
    }
}

impl Job for SchedHelper {
    fn run(&self) {
        match self.open_source() {
            Ok(source) => {
                self.must_stop_at_exit
                    .store(source.as_ref().is_some_and(Source::must_be_dropped), Relaxed);
                self.tid.store(syscalls::tid(), Release);
                self.serve(source);
                self.tid.store(0, Release);
            }
            Err(error) => self.open_error.store(error.raw_os_error(), Release),
        }
        self.answer();
    }
}

/// Without these calls the helper could not sleep, be found or tell the time.
fn check_filters() -> Result<()> {
    let may_use_futex = |operation| {
        filters::allows(libc::SYS_futex, &[0, (operation | libc::FUTEX_PRIVATE_FLAG) as usize])
    };
    let is_allowed = may_use_futex(libc::FUTEX_WAIT)
        && may_use_futex(libc::FUTEX_WAKE)
        && filters::allows(libc::SYS_gettid, &[])
        && filters::allows(libc::SYS_clock_gettime, &[libc::CLOCK_MONOTONIC_RAW as usize]);
    if is_allowed { Ok(()) } else { Err(FORBIDDEN) }
}

/// A program may end by the `exit` system call in each of its threads, or a seccomp filter may kill
/// them one by one. We must not outlive them.
fn exit_status_if_alone() -> Option<i32> {
    // The positions in `/proc/PID/stat`, after the name.
    const STATE: usize = 0;
    const THREADS: usize = 17;
    const EXIT_STATUS: usize = 49;
    let stat = read_file(c"/proc/self/stat").ok()?;
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let field = |position| fields.split_ascii_whitespace().nth(position);
    // A main thread that has ended still counts as a thread.
    if field(STATE)? != "Z" || field(THREADS)? != "2" {
        return None;
    }
    field(EXIT_STATUS)?.parse().ok()
}
