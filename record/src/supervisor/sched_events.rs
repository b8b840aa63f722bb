//! Collects the scheduler's events for the program and its descendants. Each traced process's are
//! written to its scheduler log, so that it needs no thread of its own for that.

use std::collections::VecDeque;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use funtrace_format::registry::RegistryHeader;
use funtrace_format::schedule::{SchedEvent, SchedKind, TimeWindow};
use funtrace_format::settings::{FTRACE_EVENTS_IN_BUF, SCHED, Sched};
use funtrace_sched::{Scope, Source};
use rustc_hash::FxHashMap;

use super::sched_log::{LogMemory, LogWriter};
use crate::environment::read_variable;
use crate::process::{self, HeaderPage, Live, Shared};
use crate::{Notice, Notices};

/// A process's first events come before its registration does, so this many are kept.
const RECENT_EVENTS: usize = 4096;

/// Does nothing if the kernel offers no source of events.
pub struct SchedCollector {
    state: Arc<State>,
    thread: Option<JoinHandle<()>>,
}

/// What the supervisor shares with the collecting thread.
struct State {
    router: Mutex<Option<Router>>,
    closed: Condvar,
}

impl SchedCollector {
    /// Call this on the thread that then starts the program.
    pub fn open(must_be_cheap: bool, notices: &Notices) -> SchedCollector {
        let choice = chosen_source();
        let open = |choice| Source::open(choice, Scope::Children, process::clock_pair);
        // `auto` gives root ftrace, whose text costs a busy server several percent.
        let tries_perf =
            must_be_cheap && choice == Sched::Auto && rustix::process::geteuid().is_root();
        let source =
            if tries_perf { open(Sched::Perf).or_else(|_| open(choice)) } else { open(choice) };
        let router = match source {
            Ok(source) => Some(Router::new(source)),
            Err(error) => {
                if choice != Sched::Off {
                    let reason = funtrace_sched::explain(choice, error).to_string();
                    notices.send(Notice::NoThreadStates { reason });
                }
                None
            }
        };
        SchedCollector::with_router(router)
    }

    /// Takes over the log of a running process that nobody else writes.
    pub fn of_orphan(process: &Shared) -> Option<SchedCollector> {
        let live = Live::open_for_patching(process.pid).ok()?;
        let header = process.current_header()?;
        // If its own thread has ever written, that thread is only stopped.
        let has_own_thread = live.has_private_rings()
            && header.schedule.until().0 != 0
            && !header.features.has(RegistryHeader::VISITOR);
        if has_own_thread || !has_our_tids(process) {
            return None;
        }
        let scope = Scope::Process(process.pid);
        let mut router =
            Router::new(Source::open(chosen_source(), scope, process::clock_pair).ok()?);
        let gap = SchedEvent::loss(header.schedule.until().max(header.started), process::now());
        let log = LogWriter { header, memory: LogMemory::Live(live), unwritten: vec![gap] };
        router.logs.insert(process.pid, log);
        let mut collector = SchedCollector::with_router(Some(router));
        collector.drain_on_request_of(process);
        collector.start();
        Some(collector)
    }

    fn with_router(router: Option<Router>) -> SchedCollector {
        let state = State { router: Mutex::new(router), closed: Condvar::new() };
        SchedCollector { state: Arc::new(state), thread: None }
    }

    /// From now on a thread drains the source, however busy the supervisor is.
    pub fn start(&mut self) {
        if self.state.lock().is_some() {
            let state = self.state.clone();
            let builder = thread::Builder::new().name("funtrace-sched".into());
            self.thread = builder.spawn(move || state.drain_until_closed()).ok();
        }
    }

    pub fn add_process(&self, process: &Shared) {
        if let Some(router) = &mut *self.state.lock() {
            router.add_process(process);
        }
        self.drain_on_request_of(process);
    }

    fn drain_on_request_of(&self, process: &Shared) {
        let state = Arc::downgrade(&self.state);
        process.set_sched_drain(move || state.upgrade().iter().for_each(|state| state.drain()));
    }

    /// Brings every process's log up to the present.
    pub fn drain(&self) {
        self.state.drain();
    }

    /// Gives the process its last events.
    pub fn remove_process(&self, process: &Shared) {
        if let Some(router) = &mut *self.state.lock() {
            router.drain();
            router.logs.retain(|_, log| log.header.started != process.header.started);
        }
    }

    /// Has the thread close the source, which takes a while with ftrace. Dropping waits for that.
    pub fn close(&self) {
        if let Some(router) = &mut *self.state.lock() {
            router.is_closed = true;
        }
        self.state.closed.notify_all();
    }
}

impl Drop for SchedCollector {
    fn drop(&mut self) {
        self.close();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// Bad values are ignored here, because the runtime reports them.
fn chosen_source() -> Sched {
    match FTRACE_EVENTS_IN_BUF.parse(read_variable(FTRACE_EVENTS_IN_BUF.name).as_bytes()) {
        Some(0) => Sched::Off,
        _ => Sched::parse(read_variable(SCHED).as_bytes()).unwrap_or(Sched::Auto),
    }
}

/// A process in a PID namespace of its own logs other tids than the events have.
fn has_our_tids(process: &Shared) -> bool {
    process.header.pid == u64::from(process.pid)
}

impl State {
    fn lock(&self) -> MutexGuard<'_, Option<Router>> {
        self.router.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn drain(&self) {
        if let Some(router) = &mut *self.lock() {
            router.drain();
        }
    }

    fn drain_until_closed(&self) {
        let mut guard = self.lock();
        while let Some(router) = &mut *guard
            && !router.is_closed
        {
            router.drain();
            let period = router.source.period();
            (guard, _) =
                self.closed.wait_timeout(guard, period).unwrap_or_else(PoisonError::into_inner);
        }
        // Closing the source is slow, so the lock is released first.
        let router = guard.take();
        drop(guard);
        drop(router);
    }
}

/// Passes each event of the source to the processes that it concerns.
struct Router {
    source: Source,
    /// By pid.
    logs: FxHashMap<u32, LogWriter>,
    /// Every event of `recent_window`.
    recent: VecDeque<SchedEvent>,
    recent_window: TimeWindow,
    /// Kept for its memory.
    events: Vec<SchedEvent>,
    is_closed: bool,
}

impl Router {
    fn new(source: Source) -> Router {
        Router {
            source,
            logs: FxHashMap::default(),
            recent: VecDeque::new(),
            recent_window: TimeWindow::default(),
            events: Vec::new(),
            is_closed: false,
        }
    }

    fn add_process(&mut self, process: &Shared) {
        // What came before an `exec` belongs to the log that is about to be replaced.
        if self.logs.contains_key(&process.pid) {
            self.drain();
        }
        let Some(header) = process.current_header() else { return };
        let Some(memfd) = process.memfd().cloned() else { return };
        let Ok(header_page) = HeaderPage::map(process, header.place) else { return };
        if !has_our_tids(process) {
            return;
        }
        let memory = LogMemory::Memfd { file: memfd, header_page };
        let mut log = LogWriter { header, memory, unwritten: Vec::new() };
        for event in &self.recent {
            log.add_if_relevant(event);
        }
        log.flush(self.recent_window);
        self.logs.insert(process.pid, log);
    }

    fn route(&mut self, event: &SchedEvent) {
        if event.kind == SchedKind::LOSS {
            for log in self.logs.values_mut() {
                log.add_if_relevant(event);
            }
            return;
        }
        if let Some(log) = self.logs.get_mut(&event.task.pid) {
            log.add_if_relevant(event);
        }
        if event.other.pid != event.task.pid
            && let Some(log) = self.logs.get_mut(&event.other.pid)
        {
            log.add_if_relevant(event);
        }
    }

    fn drain(&mut self) {
        let mut events = std::mem::take(&mut self.events);
        let window = self.source.drain(&mut events);
        for event in &events {
            self.route(event);
        }
        for log in self.logs.values_mut() {
            log.flush(window);
        }

        self.recent.extend(&events);
        let excess = self.recent.len().saturating_sub(RECENT_EVENTS);
        if let Some(dropped) = self.recent.drain(..excess).next_back() {
            self.recent_window.from = dropped.time;
        }
        self.recent_window.to = window.to;
        self.events = events;
    }
}
