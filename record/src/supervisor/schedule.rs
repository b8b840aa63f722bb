//! Scheduler events under `funtrace run`: we watch the program and its descendants, and write each
//! traced process's events to its ring of them, so that it needs no thread for that.

use std::collections::VecDeque;
use std::env;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use funtrace_format::registry::RegistryHeader;
use funtrace_format::schedule::{SchedEvent, SchedKind, SchedLog, TimeWindow};
use funtrace_format::settings::{FTRACE_EVENTS_IN_BUF, SCHED, Sched};
use funtrace_sched::{Scope, Source};
use rustc_hash::FxHashMap;

use crate::process::{self, Shared};
use crate::say;

/// A process's first events come before its registration does, so this many are kept.
const RECENT_EVENTS: usize = 4096;

/// Does nothing if there is no source.
pub struct Scheduler {
    shared: Arc<(Mutex<Option<Router>>, Condvar)>,
    thread: Option<JoinHandle<()>>,
}

impl Scheduler {
    /// Call this on the thread that then starts the program.
    pub fn open() -> Scheduler {
        // The runtime reports bad values.
        let variable = |name: &std::ffi::CStr| {
            env::var_os(&*name.to_string_lossy()).unwrap_or_default().into_encoded_bytes()
        };
        let choice = match FTRACE_EVENTS_IN_BUF.parse(&variable(FTRACE_EVENTS_IN_BUF.name)) {
            Some(0) => Sched::Off,
            _ => Sched::parse(&variable(SCHED)).unwrap_or(Sched::Auto),
        };
        let source = Source::open(choice, Scope::Children, process::clock_pair);
        if let (Sched::Ftrace | Sched::Perf, Err(error)) = (choice, &source) {
            say(format_args!("no thread states: {}", funtrace_sched::explain(choice, *error)));
        }
        let router = source.ok().map(Router::new);
        Scheduler { shared: Arc::new((Mutex::new(router), Condvar::new())), thread: None }
    }

    /// Drains on a thread of its own from now on, however busy the supervisor is.
    pub fn start(&mut self) {
        let shared = self.shared.clone();
        let work = move || {
            let mut guard = lock(&shared.0);
            while let Some(router) = guard.as_mut().filter(|router| !router.is_closed) {
                router.drain();
                let period = router.source.period();
                guard = shared.1.wait_timeout(guard, period).unwrap_or_else(|e| e.into_inner()).0;
            }
            let router = guard.take();
            drop(guard);
            drop(router);
        };
        if lock(&self.shared.0).is_some() {
            self.thread = thread::Builder::new().name("funtrace-sched".into()).spawn(work).ok();
        }
    }

    fn with_router(&self, action: impl FnOnce(&mut Router)) {
        lock(&self.shared.0).as_mut().map(action);
    }

    pub fn admit(&self, process: &Shared) {
        self.with_router(|router| router.admit(process));
    }

    /// Brings every process's ring up to the present.
    pub fn drain(&self) {
        self.with_router(Router::drain);
    }

    /// Gives the process its last events.
    pub fn release(&self, process: &Shared) {
        self.with_router(|router| {
            router.drain();
            router.rings.retain(|_, ring| ring.header.started != process.header.started);
        });
    }

    /// Begins to give the source up, which takes a while with ftrace. Dropping waits for that.
    pub fn close(&self) {
        self.with_router(|router| router.is_closed = true);
        self.shared.1.notify_all();
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.close();
        self.thread.take().map(JoinHandle::join);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Router {
    source: Source,
    /// By pid.
    rings: FxHashMap<u32, Ring>,
    /// Every event of `recent_window`.
    recent: VecDeque<SchedEvent>,
    recent_window: TimeWindow,
    is_closed: bool,
}

impl Router {
    fn new(source: Source) -> Router {
        let (rings, recent, recent_window) = Default::default();
        Router { source, rings, recent, recent_window, is_closed: false }
    }

    fn admit(&mut self, process: &Shared) {
        // What came before an `exec` belongs to the ring that is about to be replaced.
        if self.rings.contains_key(&process.pid) {
            self.drain();
        }
        let (Some(header), Ok(memfd)) = (process.current_header(), process.memfd.try_clone())
        else {
            return;
        };
        // Inside a PID namespace of its own, its calls have other tids than we see.
        if header.pid == u64::from(process.pid) {
            let mut ring = Ring { header, memfd, waiting: Vec::new() };
            self.recent.iter().for_each(|event| ring.offer(event));
            ring.flush(self.recent_window);
            self.rings.insert(process.pid, ring);
        }
    }

    fn drain(&mut self) {
        let mut events = Vec::new();
        let window = self.source.drain(&mut events);
        for event in &events {
            if event.kind == SchedKind::LOSS {
                self.rings.values_mut().for_each(|ring| ring.offer(event));
                continue;
            }
            let second = Some(event.other.pid).filter(|&pid| pid != event.task.pid);
            for pid in [event.task.pid].into_iter().chain(second) {
                self.rings.entry(pid).and_modify(|ring| ring.offer(event));
            }
        }
        self.rings.values_mut().for_each(|ring| ring.flush(window));

        self.recent.extend(events);
        let excess = self.recent.len().saturating_sub(RECENT_EVENTS);
        if let Some(dropped) = self.recent.drain(..excess).next_back() {
            self.recent_window.from = dropped.time;
        }
        self.recent_window.to = window.to;
    }
}

struct Ring {
    header: RegistryHeader,
    memfd: File,
    waiting: Vec<SchedEvent>,
}

impl Ring {
    /// Takes the event if it is about this process, to which any other is a stranger.
    fn offer(&mut self, event: &SchedEvent) {
        let mut event = *event;
        for task in [&mut event.task, &mut event.other] {
            if u64::from(task.pid) != self.header.pid {
                task.pid = 0;
            }
        }
        let is_wanted = event.kind == SchedKind::LOSS || event.subjects().any(|task| task.pid != 0);
        if is_wanted && event.time >= self.header.started {
            self.waiting.push(event);
        }
    }

    fn flush(&mut self, window: TimeWindow) {
        let window = TimeWindow { from: window.from.max(self.header.started), ..window };
        SchedLog::append(&self.header, &self.waiting, window, |place, bytes| {
            let _ = self.memfd.write_all_at(bytes, place.offset);
        });
        self.waiting.clear();
    }
}
