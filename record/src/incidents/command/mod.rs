//! Running the command of `--on-incident`, on a thread that nobody waits for.

#[cfg(test)]
mod tests;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::SigSet;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

use super::Saved;
use crate::{Notice, Notices};

const PATH_VARIABLE: &str = "FUNTRACE_INCIDENT";
const MAX_RUNNING: usize = 4;
const MAX_WAITING: usize = 100;
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// How long the remaining commands have once `watch` is ending.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
/// How often running commands are checked.
const POLL_PERIOD: Duration = Duration::from_millis(10);
/// Failures are reported at most this often.
const NOTICE_PERIOD: Duration = Duration::from_secs(60);

/// Dropping it waits a few seconds for the remaining commands, and then kills them.
pub struct IncidentCommand {
    queue: Option<SyncSender<Saved>>,
    state: Arc<SharedState>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct SharedState {
    /// Incidents that found the queue full, and have not been reported.
    turned_away: AtomicU64,
    exit_deadline: OnceLock<Instant>,
}

impl IncidentCommand {
    /// `script` is for `sh -c`.
    pub fn start(script: OsString, notices: Notices) -> io::Result<IncidentCommand> {
        IncidentCommand::with_time_limit(script, TIME_LIMIT, notices)
    }

    fn with_time_limit(
        script: OsString,
        time_limit: Duration,
        notices: Notices,
    ) -> io::Result<IncidentCommand> {
        let (queue, waiting) = mpsc::sync_channel(MAX_WAITING);
        let state = Arc::new(SharedState::default());
        let failures = Failures { notices, unreported: None, last_notice: None };
        let runner =
            Runner { script, time_limit, running: Vec::new(), state: state.clone(), failures };
        let thread =
            funtrace_decoder::parallel::thread_builder()?.spawn(move || runner.serve(&waiting))?;
        Ok(IncidentCommand { queue: Some(queue), state, thread: Some(thread) })
    }

    /// Returns at once. If too many incidents are waiting, this one is left out and reported.
    pub fn run(&self, incident: &Saved) {
        if self.queue.as_ref().is_some_and(|queue| queue.try_send(incident.clone()).is_err()) {
            self.state.turned_away.fetch_add(1, Relaxed);
        }
    }
}

impl Drop for IncidentCommand {
    fn drop(&mut self) {
        let _ = self.state.exit_deadline.set(Instant::now() + EXIT_TIMEOUT);
        self.queue = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// The state of the thread.
struct Runner {
    script: OsString,
    time_limit: Duration,
    /// Each command and when it started.
    running: Vec<(Child, Instant)>,
    state: Arc<SharedState>,
    failures: Failures,
}

impl Runner {
    fn serve(mut self, waiting: &Receiver<Saved>) {
        // Signals are for the thread that supervises the program, which may not have blocked them yet.
        let _ = SigSet::all().thread_block();
        while self.state.exit_deadline.get().is_none_or(|&deadline| Instant::now() < deadline) {
            self.reap();
            self.count_turned_away();
            self.failures.report_if_due();
            if self.running.len() == MAX_RUNNING {
                thread::sleep(POLL_PERIOD);
                continue;
            }
            let is_idle = self.running.is_empty();
            match waiting.recv_timeout(if is_idle { NOTICE_PERIOD } else { POLL_PERIOD }) {
                Ok(incident) => match spawn(&self.script, &incident) {
                    Ok(child) => self.running.push((child, Instant::now())),
                    Err(error) => self.failures.add(1, format!("cannot run sh: {error}")),
                },
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) if is_idle => break,
                Err(RecvTimeoutError::Disconnected) => thread::sleep(POLL_PERIOD),
            }
        }
        self.reap();
        self.count_turned_away();
        let unfinished = self.running.len() + waiting.try_iter().count();
        self.failures.add(unfinished as u64, "it had not finished when watch ended");
        self.running.iter_mut().for_each(|(child, _)| kill(child));
        self.failures.report();
    }

    fn reap(&mut self) {
        self.running.retain_mut(|(child, started)| {
            match child.try_wait() {
                Ok(None) if started.elapsed() < self.time_limit => return true,
                Ok(None) => {
                    kill(child);
                    self.failures.add(1, format!("it was killed after {:?}", self.time_limit));
                }
                Ok(Some(status)) if !status.success() => self.failures.add(1, status.to_string()),
                // An error means that it was reaped elsewhere, as when SIGCHLD is ignored.
                Ok(Some(_)) | Err(_) => {}
            }
            false
        });
    }

    fn count_turned_away(&mut self) {
        let count = self.state.turned_away.swap(0, Relaxed);
        self.failures.add(count, "it was left out, because too many were waiting");
    }
}

fn spawn(script: &OsStr, incident: &Saved) -> io::Result<Child> {
    // Unlike a pipe, this cannot fill up if the command does not read it.
    let mut input = File::from(memfd_create("incident", MemfdFlags::CLOEXEC)?);
    input.write_all(incident.line.as_bytes())?;
    input.rewind()?;
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(script).env(PATH_VARIABLE, std::path::absolute(&incident.path)?);
    // Our stdout is the program's. A group of its own lets us kill all that the command starts.
    command.stdin(input).stdout(io::stderr()).process_group(0);
    let last_signal = libc::SIGRTMAX();
    // SAFETY: the closure only makes system calls, and a default disposition runs none of our code.
    unsafe {
        command.pre_exec(move || {
            for signal in 1..=last_signal {
                libc::signal(signal, libc::SIG_DFL);
            }
            Ok(SigSet::empty().thread_set_mask()?)
        });
    }
    command.spawn()
}

fn kill(child: &mut Child) {
    let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
    // It may have left its group, or become another user's, and then it must not be waited for.
    if child.kill().is_ok() {
        let _ = child.wait();
    }
}

struct Failures {
    notices: Notices,
    /// How many there have been since the last notice, and the reason for the latest.
    unreported: Option<(u64, String)>,
    last_notice: Option<Instant>,
}

impl Failures {
    fn add(&mut self, count: u64, reason: impl Into<String>) {
        if count > 0 {
            let earlier = self.unreported.as_ref().map_or(0, |&(earlier, _)| earlier);
            self.unreported = Some((earlier + count, reason.into()));
        }
    }

    fn report_if_due(&mut self) {
        if self.last_notice.is_none_or(|last| last.elapsed() >= NOTICE_PERIOD) {
            self.report();
        }
    }

    fn report(&mut self) {
        if let Some((times, reason)) = self.unreported.take() {
            self.last_notice = Some(Instant::now());
            self.notices.send(Notice::IncidentCommandFailed { times, reason });
        }
    }
}
