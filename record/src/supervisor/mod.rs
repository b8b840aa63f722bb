//! Runs a program and holds the rings of every traced descendant, so that their events survive
//! however each one ends.
//!
//! This file is the event loop. What is kept, and when, is decided by one of the [`modes`].

mod backoff;
mod child;
mod ending;
mod follow;
mod launch;
mod living;
mod lossless;
mod missed;
pub mod modes;
mod sched_events;
mod signals;
mod socket;
mod terminal;

use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::Context;

use crate::process::{self, Shared};
use crate::trace_file::{TraceFile, output_path};
use crate::{Failure, Notice, Notices};
pub use child::{Child, exit_code};
pub use ending::{Backtrace, BacktraceFrame};
pub use follow::FollowedFunction;
pub use launch::Launch;
use living::LivingProcesses;
pub use missed::{MissCause, ProcessName, ProcessNotice};
use modes::Mode;
use sched_events::SchedCollector;
use socket::{Message, Socket};

/// How often each process is checked for libraries that it has loaded, and for an `exec`.
const REFRESH_PERIOD: Duration = Duration::from_millis(100);

pub struct Outcome {
    pub status: ExitStatus,
    /// Where the program's threads were when it ended. `None` after a clean exit with code 0.
    pub backtraces: Option<Vec<Backtrace>>,
    pub file: TraceFile,
    /// How many processes had an active runtime.
    pub traced_processes: usize,
    /// A [`Notice::Failure`] was sent while the program was being recorded.
    pub has_failed: bool,
}

struct Supervisor<'a> {
    child: Child,
    socket: Socket,
    sched_events: SchedCollector,
    mode: &'a mut dyn Mode,
    file: TraceFile,
    living: LivingProcesses,
    /// The program's own process, once it has ended.
    main_process: Option<Shared>,
    traced_processes: usize,
    has_failed: bool,
    notices: &'a Notices,
}

/// Runs the program to its end. Once it has started, no failure of ours disturbs it.
pub fn run(launch: &Launch, mode: &mut dyn Mode, notices: &Notices) -> anyhow::Result<Outcome> {
    // The path may depend on the pid, but a bad one should stop us before the program starts.
    let path_without_pid = output_path(launch.output, 0);
    let mut file = TraceFile::open(path_without_pid.clone(), notices)?;
    let socket = Socket::open()?;
    let mut sched_events = SchedCollector::open(notices);
    let child = Child::spawn(launch.command(&socket, mode))?;
    sched_events.start();
    let path = output_path(launch.output, child.pid());
    if path != path_without_pid {
        match TraceFile::open(path, notices) {
            Ok(file_with_pid) => file = file_with_pid,
            Err(error) => notices.send(Notice::Failure(error.into())),
        }
    }
    let mut supervisor = Supervisor {
        child,
        socket,
        sched_events,
        mode,
        file,
        living: LivingProcesses::default(),
        main_process: None,
        traced_processes: 0,
        has_failed: false,
        notices,
    };
    let status = supervisor.record_until_exit()?;
    Ok(supervisor.finish(status))
}

impl Supervisor<'_> {
    fn record_until_exit(&mut self) -> anyhow::Result<ExitStatus> {
        let mut timeout = Duration::ZERO;
        let mut last_refresh = Instant::now();
        loop {
            let descriptors = self.socket.descriptors().chain([self.child.descriptor()]);
            self.living.wait(descriptors, timeout.min(REFRESH_PERIOD));
            let snapshot_requests = self.child.forward_signals();
            let status = self.child.try_wait()?;
            self.receive_messages();
            if last_refresh.elapsed() >= REFRESH_PERIOD || snapshot_requests > 0 {
                self.living.refresh();
                last_refresh = Instant::now();
            }
            if let Some(status) = status {
                self.living.mark_ended(self.child.pid());
                return Ok(status);
            }
            self.remove_processes(|process| process.ended.is_some());
            for _ in 0..snapshot_requests {
                self.snapshot_all();
            }
            self.sched_events.drain();
            let polled = self.mode.poll(self.living.all(), &mut self.file);
            timeout = self.report_failure(polled).unwrap_or(REFRESH_PERIOD);
        }
    }

    /// Only the first failure is reported, since as a rule it is the cause of any others.
    fn report_failure<T>(&mut self, result: Result<T, impl Into<Failure>>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(failure) => {
                if !self.has_failed {
                    self.has_failed = true;
                    self.notices.send(Notice::Failure(failure.into()));
                }
                None
            }
        }
    }

    fn receive_messages(&mut self) {
        for message in self.socket.receive() {
            match message {
                Message::Register { pid, memfd } => {
                    let process = Shared::new(pid, memfd)
                        .with_context(|| format!("cannot trace process {pid}"));
                    if let Some(process) = self.report_failure(process) {
                        self.add_process(process);
                    }
                }
                Message::Snapshot { bytes, reply } => {
                    let kept = self.mode.keep_snapshot(bytes, &mut self.file);
                    if self.report_failure(kept).is_some() {
                        reply.confirm();
                    }
                }
                Message::DrainSchedEvents { reply } => {
                    self.sched_events.drain();
                    reply.confirm();
                }
            }
        }
    }

    fn add_process(&mut self, process: Shared) {
        let process = self.living.add(process);
        self.mode.add_process(process);
        self.sched_events.add_process(process);
        self.traced_processes += 1;
    }

    fn remove_processes(&mut self, matches: impl Fn(&Shared) -> bool) {
        while let Some(process) = self.living.remove(&matches) {
            self.sched_events.remove_process(&process);
            let removed = self.mode.remove_process(&process, &mut self.file);
            self.report_failure(removed);
            if process.pid == self.child.pid() {
                self.main_process = Some(process);
            }
        }
    }

    fn snapshot_all(&mut self) {
        self.sched_events.drain();
        let capture_id = process::now().0;
        // All are copied before any is encoded, so that they show the same moment.
        let snapshots: Vec<_> = self.living.all().iter().map(Shared::snapshot).collect();
        for snapshot in snapshots {
            let kept = snapshot
                .and_then(|snapshot| process::encode(snapshot, capture_id))
                .map_err(anyhow::Error::from)
                .and_then(|bytes| self.mode.keep_snapshot(bytes, &mut self.file));
            self.report_failure(kept);
        }
    }

    fn finish(mut self, status: ExitStatus) -> Outcome {
        self.remove_processes(|_| true);
        self.sched_events.close();
        let finished = self.mode.finish(&mut self.file);
        self.report_failure(finished);
        if !self.file.is_empty() {
            let embedded = self.file.embed_names();
            self.report_failure(embedded);
        }
        let main_process = self.main_process.as_ref();
        let backtraces = if ending::is_clean_exit(status, main_process) {
            None
        } else {
            Some(main_process.map(ending::backtraces).unwrap_or_default())
        };
        Outcome {
            status,
            backtraces,
            file: self.file,
            traced_processes: self.traced_processes,
            has_failed: self.has_failed,
        }
    }
}
