//! The thread that moves scheduler events from the kernel to this process's ring of them. Under
//! `funtrace run` there is none, for the supervisor does that.

use alloc::vec::Vec;
use core::num::NonZero;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};
use core::time::Duration;

use funtrace_format::clock::Ticks;
use funtrace_format::registry::{Place, RegistryHeader};
use funtrace_format::schedule::{SchedEvent, SchedLog, TimeWindow};
use funtrace_format::settings::Sched;
use funtrace_sched::{Scope, Source};
use rustix::io::{Errno, Result};
use rustix::thread::futex;
use rustix_futex_sync::Mutex;

use crate::memory::Store;
use crate::process::{Process, WIPED_BY_FORK};
use crate::startup::Runtime;
use crate::warn::{WarnOnce, warn};
use crate::{clock, credentials, sys};

/// What other threads ask of the helper, which drains first in any case.
#[derive(Clone, Copy)]
enum Request {
    Drain = 1,
    CopyCredentials,
    Stop,
}

/// All zeros is a process without a helper.
pub struct Helper {
    /// Held from a request to its answer.
    asking: Mutex<()>,
    /// 0 while there is no helper.
    tid: AtomicU64,
    /// The [`Request`], until the helper has answered it by putting 0 here.
    request: AtomicU32,
    open_error: AtomicI32,
    must_be_stopped: AtomicBool,
    pub credentials: Mutex<credentials::Credentials>,
}

static HELPER: &Helper = &WIPED_BY_FORK.helper;

impl Helper {
    pub const fn new() -> Helper {
        Helper {
            asking: Mutex::new(()),
            tid: AtomicU64::new(0),
            request: AtomicU32::new(0),
            open_error: AtomicI32::new(0),
            must_be_stopped: AtomicBool::new(false),
            credentials: Mutex::new(credentials::Credentials::NONE),
        }
    }

    fn post(&self, request: u32) {
        self.request.store(request, Release);
        let _ = futex::wake(&self.request, futex::Flags::PRIVATE, u32::MAX >> 1);
    }

    /// Gives up on a helper that a sandbox has killed or a debugger holds.
    fn await_answer(&self, patience: Duration) -> bool {
        let deadline = sys::raw_clock_nanos() + patience.as_nanos() as u64;
        while let asked @ 1.. = self.request.load(Acquire) {
            let Some(left) = deadline.checked_sub(sys::raw_clock_nanos()) else { return false };
            let left = sys::timespec(left);
            let _ = futex::wait(&self.request, futex::Flags::PRIVATE, asked, Some(&left));
        }
        true
    }

    /// Returns the tid of the helper, if one answered. Signals must be blocked.
    fn ask(&self, request: Request) -> Option<u64> {
        let _asking = self.asking.lock();
        let tid = NonZero::new(self.tid.load(Acquire))?.get();
        // This fails in a `vfork` child too, which has our memory but not our threads.
        sys::signal_thread(tid, 0).ok().filter(|()| self.request.load(Acquire) == 0)?;
        self.post(request as u32);
        self.await_answer(PATIENCE).then_some(tid)
    }
}

/// Setting up and removing ftrace instances takes seconds on a busy machine.
const PATIENCE: Duration = Duration::from_secs(10);

/// Gives a new registry its ring, which takes no memory until it is written.
pub fn make_ring(header: &mut RegistryHeader, runtime: &Runtime, store: &mut Store) {
    let settings = &runtime.settings;
    if settings.sched == Sched::Off || settings.sched_events == 0 || settings.log_buf_size == 0 {
        return;
    }
    match store.allocate_ring(settings.sched_events as usize * size_of::<SchedEvent>()) {
        Ok(place) => {
            (header.schedule.events, header.schedule.capacity) = (place, settings.sched_events)
        }
        Err(_) => warn("no thread states: there is not enough memory"),
    }
}

/// Returns once events are being recorded, or cannot be. Signals must be blocked.
pub fn start(process: Process) {
    static FAILED: WarnOnce = WarnOnce::new();
    if process.header().schedule.capacity == 0 || process.is_supervised() {
        return;
    }
    let _asking = HELPER.asking.lock();
    if HELPER.tid.load(Acquire) != 0 {
        return;
    }
    HELPER.request.store(Request::Drain as u32, Release);
    let error = match sys::spawn(work) {
        Ok(()) if HELPER.await_answer(PATIENCE) => HELPER.open_error.swap(0, AcqRel),
        Ok(()) => 0,
        Err(error) => error.raw_os_error(),
    };
    if let choice @ (Sched::Ftrace | Sched::Perf) = choice(process)
        && error != 0
    {
        let reason = funtrace_sched::explain(choice, Errno::from_raw_os_error(error));
        FAILED.warn(format_args!("no thread states: {reason}"));
    }
}

/// A forked child would take too long over an ftrace instance, and its parent's has its events.
fn choice(process: Process) -> Sched {
    match process.runtime.settings.sched {
        Sched::Auto | Sched::Ftrace if sys::pid() != process.runtime.first_pid => Sched::Quick,
        choice => choice,
    }
}

/// Brings the ring up to the present.
pub fn drain(process: Process) {
    match &process.runtime.settings.supervisor {
        _ if process.header().schedule.capacity == 0 => {}
        Some(supervisor) => _ = supervisor.ask_to_drain(),
        None => _ = HELPER.ask(Request::Drain),
    }
}

/// Has the helper take on the caller's user and groups, as the threads that glibc knows of do.
pub fn share_credentials() {
    if HELPER.tid.load(Acquire) != 0 {
        HELPER.credentials.lock().read_own();
        HELPER.ask(Request::CopyCredentials);
    }
}

/// Returns whether there was a helper, which the kernel then no longer counts as a thread.
pub fn stop() -> bool {
    let Some(tid) = HELPER.ask(Request::Stop) else { return false };
    let deadline = sys::raw_clock_nanos() + PATIENCE.as_nanos() as u64;
    while sys::signal_thread(tid, 0).is_ok() && sys::raw_clock_nanos() < deadline {
        let _ = rustix::thread::nanosleep(&sys::timespec(20_000));
    }
    true
}

pub fn stop_at_exit() {
    if HELPER.must_be_stopped.load(Relaxed) {
        let _blocked = sys::SignalsBlocked::new();
        HELPER.ask(Request::Stop);
    }
}

extern "C" fn work() {
    let Some(process) = Process::if_open() else { return HELPER.post(0) };
    match open(process) {
        Ok(source) => {
            HELPER.must_be_stopped.store(source.must_be_dropped(), Relaxed);
            HELPER.tid.store(sys::tid(), Release);
            serve(process.header(), source);
            HELPER.tid.store(0, Release);
        }
        Err(error) => HELPER.open_error.store(error.raw_os_error(), Release),
    }
    HELPER.post(0);
}

fn open(process: Process) -> Result<Source> {
    const HIGHEST_PRIORITY: i32 = -20;
    sys::drop_descriptors()?;
    let _ = rustix::thread::set_name(c"funtrace-sched");
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), HIGHEST_PRIORITY);
    Source::open(choice(process), Scope::OwnProcess, clock::pair)
}

/// Drains and answers requests. The last one is left for the caller to answer.
fn serve(header: &RegistryHeader, mut source: Source) {
    let mut events = Vec::new();
    if let stopped @ Ticks(1..) = header.schedule.until() {
        let now = clock::now();
        SchedLog::append(
            header,
            &[SchedEvent::loss(stopped, now)],
            TimeWindow { from: now, to: now },
            store,
        );
    }
    let mut idle = Duration::ZERO;
    loop {
        let request = HELPER.request.load(Acquire);
        let window = source.drain(&mut events);
        SchedLog::append(header, &events, window, store);
        if request == Request::Stop as u32
            || request == Request::CopyCredentials as u32 && !HELPER.credentials.lock().adopt()
        {
            return;
        } else if request != 0 {
            HELPER.post(0);
        }
        idle = if events.is_empty() { idle + source.period() } else { Duration::ZERO };
        if idle >= Duration::from_secs(1) {
            idle = Duration::ZERO;
            if let Some(code) = exit_code_if_alone() {
                drop(source);
                sys::exit_process(code);
            }
        }
        let period = sys::timespec(source.period().as_nanos() as u64);
        let _ = futex::wait(&HELPER.request, futex::Flags::PRIVATE, 0, Some(&period));
    }
}

fn store(place: Place, bytes: &[u8]) {
    for (index, word) in bytes.as_chunks().0.iter().enumerate() {
        // SAFETY: the place is aligned and in our own ring or its description, which we alone write.
        unsafe { AtomicU64::from_ptr((place.address as *mut u64).add(index)) }
            .store(u64::from_ne_bytes(*word), Release);
    }
}

/// A program may end by the `exit` system call in each of its threads. We must not outlive them.
fn exit_code_if_alone() -> Option<i32> {
    // The positions in `/proc/PID/stat`, after the name.
    const STATE: usize = 0;
    const THREADS: usize = 17;
    const EXIT_STATUS: usize = 49;
    let stat = sys::read_file(c"/proc/self/stat").ok()?;
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let field = |position| fields.split_ascii_whitespace().nth(position);
    // A main thread that has ended still counts.
    let is_alone = field(STATE)? == "Z" && field(THREADS)? == "2";
    is_alone.then(|| field(EXIT_STATUS)?.parse().ok().map(|status: i32| status >> 8))?
}
