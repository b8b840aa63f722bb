//! `run --cull` and `--drop`. Culling has a thread of its own, so that reading the rings never
//! waits for a binary to be disassembled.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use funtrace_decoder::parallel::thread_builder;
use rustc_hash::FxHashSet;

use crate::code::Modules;
use crate::cull::{Choices, MAX_OBSTACLES, Obstacle, Patcher, Policy, Session};
use crate::process::{ProcessId, Shared};
use crate::supervisor::Mode;
use crate::{Failure, Notice, Notices};

const WAIT_AFTER_FAILURE: Duration = Duration::from_secs(1);

enum Request {
    Add(ProcessId, Box<anyhow::Result<Patcher>>),
    /// The sender is dropped once the process's records of what was culled are complete.
    Remove(ProcessId, Sender<()>),
    /// See [`Mode::take_causes`].
    Restore(Vec<String>),
}

/// Adds culling to another mode.
pub struct WithCulling<Inner> {
    pub inner: Inner,
    /// `None` if there is nothing to cull.
    requests: Option<Sender<Request>>,
    /// Until the first process comes. A thread that was started before the program would not have
    /// the signals blocked that the supervisor handles.
    unstarted: Option<(Culler, Receiver<Request>)>,
    thread: Option<JoinHandle<()>>,
    has_drops: bool,
    is_auto: bool,
}

impl<Inner> WithCulling<Inner> {
    /// Without `is_auto`, only the functions that `choices` drops by name are culled.
    pub fn new(
        inner: Inner,
        modules: Arc<Modules>,
        choices: Choices,
        is_auto: bool,
        notices: Notices,
    ) -> WithCulling<Inner> {
        let has_drops = !choices.drop.is_empty();
        if !is_auto && !has_drops {
            return WithCulling {
                inner,
                requests: None,
                unstarted: None,
                thread: None,
                has_drops,
                is_auto,
            };
        }
        let culler = Culler {
            modules,
            policy: is_auto.then(|| choices.policy()),
            choices,
            processes: Vec::new(),
            totals: Totals::default(),
            obstacles: BTreeSet::new(),
            has_failed: false,
            notices,
        };
        let (sender, receiver) = mpsc::channel();
        WithCulling {
            inner,
            requests: Some(sender),
            unstarted: Some((culler, receiver)),
            thread: None,
            has_drops,
            is_auto,
        }
    }

    /// Starts the thread when the first process, `pid`, comes.
    fn start_thread(&mut self, pid: u32) {
        if let Some((culler, receiver)) = self.unstarted.take() {
            let notices = culler.notices.clone();
            match thread_builder().and_then(|new| new.spawn(move || culler.serve(&receiver))) {
                Ok(thread) => self.thread = Some(thread),
                Err(error) => {
                    let error = anyhow::Error::new(error).context("cannot start a thread");
                    notices.send(Notice::CannotCull { pid, error });
                }
            }
        }
    }

    fn send(&self, request: Request) {
        if let Some(requests) = &self.requests {
            // If the thread has died, the recording goes on without it.
            let _ = requests.send(request);
        }
    }
}

impl<Inner: Mode> Mode for WithCulling<Inner> {
    fn is_lossless(&self) -> bool {
        self.inner.is_lossless()
    }

    fn must_be_cheap(&self) -> bool {
        self.is_auto
    }

    fn default_settings(&self) -> &[(&'static CStr, u64)] {
        self.inner.default_settings()
    }

    fn start(&mut self, pid: u32) -> anyhow::Result<()> {
        self.inner.start(pid)
    }

    fn add_process(&mut self, process: &Shared) {
        if self.requests.is_some() {
            self.start_thread(process.pid);
            self.send(Request::Add(process.id(), Box::new(Patcher::of_shared(process))));
        }
        self.inner.add_process(process);
    }

    fn keep_snapshot(&mut self, bytes: Vec<u8>) -> anyhow::Result<bool> {
        self.inner.keep_snapshot(bytes)
    }

    fn poll(&mut self, living: &[Shared]) -> anyhow::Result<Duration> {
        let causes = self.inner.take_causes();
        if !causes.is_empty() {
            self.send(Request::Restore(causes));
        }
        self.inner.poll(living)
    }

    fn remove_process(&mut self, process: &Shared) -> anyhow::Result<()> {
        let (done, wait_until_done) = mpsc::channel();
        self.send(Request::Remove(process.id(), done));
        if self.has_drops {
            let _ = wait_until_done.recv();
        }
        self.inner.remove_process(process)
    }

    fn finish(&mut self) -> Result<(), Failure> {
        // Closing the channel ends the thread.
        self.requests = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
        self.inner.finish()
    }
}

/// Over the processes that have been removed.
#[derive(Default)]
struct Totals {
    culled: usize,
    highest_overhead: Option<f64>,
    matched_drops: FxHashSet<usize>,
}

struct CulledProcess {
    id: ProcessId,
    session: Session,
    wait: Duration,
    next_step: Instant,
}

/// The state of the culling thread.
struct Culler {
    modules: Arc<Modules>,
    choices: Choices,
    policy: Option<Policy>,
    processes: Vec<CulledProcess>,
    totals: Totals,
    /// Those that have been reported.
    obstacles: BTreeSet<Obstacle>,
    has_failed: bool,
    notices: Notices,
}

impl Culler {
    fn serve(mut self, requests: &Receiver<Request>) {
        loop {
            let timeout = match self.processes.iter().map(|process| process.next_step).min() {
                Some(next_step) => next_step.saturating_duration_since(Instant::now()),
                None => Duration::MAX,
            };
            match requests.recv_timeout(timeout) {
                Ok(Request::Add(id, patcher)) => match *patcher {
                    Ok(patcher) => self.add(id, patcher),
                    Err(error) => self.report_failure(id, error),
                },
                Ok(Request::Remove(id, _done)) => self.remove(id),
                Ok(Request::Restore(causes)) => self.restore(&causes),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            // A stream of short-lived processes must not keep the others waiting.
            self.step();
        }
        let Totals { culled, highest_overhead, matched_drops } = self.totals;
        if !self.has_failed || culled > 0 {
            self.choices
                .unmatched_drops(&matched_drops)
                .for_each(|notice| self.notices.send(notice));
            self.notices.send(Notice::Culled { functions: culled, overhead: highest_overhead });
        }
    }

    fn add(&mut self, id: ProcessId, patcher: Patcher) {
        let session = Session::new(
            id.pid,
            patcher,
            self.modules.clone(),
            self.choices.clone(),
            self.policy,
            id.started,
        );
        self.processes.push(CulledProcess {
            id,
            session,
            wait: Duration::ZERO,
            next_step: Instant::now(),
        });
    }

    fn step(&mut self) {
        let mut failures = Vec::new();
        let mut obstacles = Vec::new();
        for process in &mut self.processes {
            // Those that are nearly due go along, so that many processes share one wake-up.
            if process.next_step <= Instant::now() + process.wait / 2 {
                let wait = process.session.step().unwrap_or_else(|error| {
                    failures.push((process.id, error));
                    WAIT_AFTER_FAILURE
                });
                process.wait = wait;
                process.next_step = Instant::now() + wait;
                obstacles.extend(process.session.obstacles.difference(&self.obstacles).cloned());
            }
        }
        self.report_obstacles(obstacles);
        for (id, error) in failures {
            self.report_failure(id, error);
        }
    }

    /// It does so in every process, since the next slow call may come in another of a server's workers.
    fn restore(&mut self, causes: &[String]) {
        // If it fails, the function merely stays culled.
        let sessions = self.processes.iter_mut().map(|process| &mut process.session);
        let restored = sessions.flat_map(|it| it.restore_causes(causes).unwrap_or_default());
        for function in restored.collect::<BTreeSet<_>>() {
            self.notices.send(Notice::HooksRestored { function });
        }
    }

    fn remove(&mut self, id: ProcessId) {
        let Some(position) = self.processes.iter().position(|process| process.id == id) else {
            return;
        };
        let mut session = self.processes.remove(position).session;
        // A short program may end before its first step.
        if !self.choices.drop.is_empty() {
            let _ = session.update_code(false);
        }
        self.totals.culled += session.culled;
        if session.overhead() > self.totals.highest_overhead {
            self.totals.highest_overhead = session.overhead();
        }
        self.report_obstacles(session.obstacles);
        self.totals.matched_drops.extend(session.matched_drops);
    }

    fn report_obstacles(&mut self, obstacles: impl IntoIterator<Item = Obstacle>) {
        for obstacle in obstacles {
            if self.obstacles.len() < MAX_OBSTACLES && self.obstacles.insert(obstacle.clone()) {
                self.notices.send(Notice::NotCulled(obstacle));
            }
        }
    }

    /// Only the first is reported, since the others as a rule have the same cause.
    fn report_failure(&mut self, id: ProcessId, error: anyhow::Error) {
        if !self.has_failed {
            self.has_failed = true;
            self.notices.send(Notice::CannotCull { pid: id.pid, error });
        }
    }
}
