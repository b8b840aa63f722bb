//! `run --cull` and `--drop`. Culling has a thread of its own, so that a follower never waits for
//! a binary to be disassembled.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use funtrace_analysis::text::units;
use funtrace_format::clock::Ticks;
use rustc_hash::FxHashSet;

use super::Keeper;
use crate::code::Modules;
use crate::cull::{Choices, Patcher, Policy, Session, overhead_remark};
use crate::process::Shared;
use crate::say;
use crate::trace_file::TraceFile;

/// A process's pid and the time that it started.
type Identity = (u32, Ticks);

enum Request {
    Watch(Identity, Box<anyhow::Result<Patcher>>),
    /// The sender is dropped when the process's records are complete.
    Release(Identity, mpsc::Sender<()>),
}

/// Adds culling to another way of recording.
pub struct Culling {
    inner: Box<dyn Keeper>,
    culler: Option<Culler>,
    thread: Option<(mpsc::Sender<Request>, JoinHandle<()>)>,
    has_drops: bool,
    modules: Arc<Modules>,
}

impl Culling {
    pub fn new(
        inner: Box<dyn Keeper>,
        modules: Arc<Modules>,
        choices: Choices,
        is_auto: bool,
    ) -> Culling {
        let (policy, has_drops) = (is_auto.then(|| choices.policy()), !choices.drop.is_empty());
        let culler = Culler {
            modules: modules.clone(),
            choices,
            policy,
            sessions: Vec::new(),
            summary: Summary::default(),
        };
        Culling { inner, culler: Some(culler), thread: None, has_drops, modules }
    }

    fn send(&mut self, request: Request) {
        // Started only now, the thread has the signals blocked that the supervisor takes.
        if let Some(culler) = self.culler.take() {
            let (sender, requests) = mpsc::channel();
            self.thread = Some((sender, thread::spawn(move || culler.serve(&requests))));
        }
        self.thread
            .iter()
            .zip([request])
            .for_each(|((sender, _), request)| _ = sender.send(request));
    }
}

impl Keeper for Culling {
    fn follows(&self) -> bool {
        self.inner.follows()
    }

    fn environment(&self) -> Vec<(String, String)> {
        self.inner.environment()
    }

    fn admit(&mut self, process: &Shared) {
        self.send(Request::Watch(
            (process.pid, process.header.started),
            Box::new(Patcher::of_shared(process)),
        ));
        self.inner.admit(process);
    }

    fn keep_snapshot(&mut self, bytes: Vec<u8>, file: &mut TraceFile) -> anyhow::Result<()> {
        self.inner.keep_snapshot(bytes, file)
    }

    fn poll(&mut self, living: &[Shared], file: &mut TraceFile) -> anyhow::Result<Duration> {
        self.inner.poll(living, file)
    }

    fn release(&mut self, process: &Shared, file: &mut TraceFile) -> anyhow::Result<()> {
        let (done, waiting) = mpsc::channel();
        self.send(Request::Release((process.pid, process.header.started), done));
        if self.has_drops {
            let _ = waiting.recv();
        }
        self.inner.release(process, file)
    }

    fn finish(&mut self, file: &mut TraceFile) -> anyhow::Result<()> {
        if let Some((sender, thread)) = self.thread.take() {
            drop(sender);
            let _ = thread.join();
        }
        file.search.opened = self.modules.binaries();
        self.inner.finish(file)
    }
}

#[derive(Default)]
struct Summary {
    culled: usize,
    overhead: Option<f64>,
    matched_drops: FxHashSet<usize>,
    has_failed: bool,
}

impl Summary {
    fn fail(&mut self, pid: u32, error: &anyhow::Error) {
        if !std::mem::replace(&mut self.has_failed, true) {
            say(format_args!("cannot cull process {pid}, which is traced in full: {error:#}"));
        }
    }
}

struct Culler {
    modules: Arc<Modules>,
    choices: Choices,
    policy: Option<Policy>,
    /// Each with the time of its next step.
    sessions: Vec<(Identity, Session, Instant)>,
    summary: Summary,
}

impl Culler {
    fn serve(mut self, requests: &mpsc::Receiver<Request>) {
        loop {
            let next = self.sessions.iter().map(|(.., due)| *due).min();
            match requests.recv_timeout(
                next.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now())),
            ) {
                Ok(Request::Watch(identity, patcher)) => self.watch(identity, *patcher),
                Ok(Request::Release(identity, _done)) => self.release(identity),
                Err(RecvTimeoutError::Timeout) => self.step(),
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        let Summary { culled, overhead, matched_drops, has_failed } = self.summary;
        if !has_failed || culled > 0 {
            self.choices.warn_of_unmatched(&matched_drops);
            say(format_args!(
                "culled {}{}",
                units::counted(culled as u64, "function"),
                overhead_remark(overhead)
            ));
        }
    }

    fn watch(&mut self, (pid, started): Identity, patcher: anyhow::Result<Patcher>) {
        match patcher {
            Ok(patcher) => {
                let session = Session::new(
                    pid,
                    patcher,
                    self.modules.clone(),
                    self.choices.clone(),
                    self.policy,
                    started,
                );
                self.sessions.push(((pid, started), session, Instant::now()));
            }
            Err(error) => self.summary.fail(pid, &error),
        }
    }

    fn step(&mut self) {
        for ((pid, _), session, due) in
            self.sessions.iter_mut().filter(|(.., due)| *due <= Instant::now())
        {
            let wait = session.step().inspect_err(|error| self.summary.fail(*pid, error));
            *due = Instant::now() + wait.unwrap_or(Duration::from_secs(1));
        }
    }

    fn release(&mut self, identity: Identity) {
        for (_, mut session, _) in
            self.sessions.extract_if(.., |(watched, ..)| *watched == identity)
        {
            // A short program may end before its first step.
            if !self.choices.drop.is_empty() {
                let _ = session.update_code(false);
            }
            self.summary.culled += session.culled;
            self.summary.overhead =
                [self.summary.overhead, session.overhead].into_iter().flatten().reduce(f64::max);
            self.summary.matched_drops.extend(session.matched_drops);
        }
    }
}
