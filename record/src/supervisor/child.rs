//! A program that we start and stand in for: it gets the signals that are sent to us.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitStatus};

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::signals::{Signals, is_to_forward};
use super::terminal::SavedTerminal;

pub struct Child {
    process: process::Child,
    signals: Signals,
    terminal: Option<SavedTerminal>,
}

impl Child {
    /// Call this before starting any thread, so that every one has the signals blocked.
    pub fn spawn(mut command: Command) -> anyhow::Result<Child> {
        let signals = Signals::intercept(&mut command)?;
        raise_own_file_limit(&mut command);
        let terminal = SavedTerminal::save();
        let process = command
            .spawn()
            .with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Child { process, signals, terminal })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Becomes readable when a signal comes, as one does when the program ends.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }

    /// Forwards the signals that have come, and returns how many asked for a snapshot.
    pub fn forward_signals(&self) -> usize {
        let mut snapshot_requests = 0;
        while let Some(signal) = self.signals.receive() {
            let number = signal.ssi_signo as i32;
            if number == libc::SIGTRAP {
                snapshot_requests += 1;
            } else if is_to_forward(&signal, self.pid()) {
                self.signal(number);
            }
        }
        snapshot_requests
    }

    /// Takes a number, because the safe wrappers of `kill` have no real-time signals.
    pub fn signal(&self, signal: i32) {
        // SAFETY: no pointers. The child has not been waited for, so its pid is still its own.
        unsafe { libc::kill(self.pid() as i32, signal) };
    }

    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        let status = self.process.try_wait()?;
        let was_killed = status.is_some_and(|status| status.signal().is_some());
        if was_killed && let Some(terminal) = &self.terminal {
            terminal.restore();
        }
        Ok(status)
    }
}

/// We hold several descriptors for each traced process. The program keeps the limit that it had.
fn raise_own_file_limit(command: &mut Command) {
    let original = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: original.maximum, ..original });
    // SAFETY: the closure only makes a system call.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, original)?)) };
}

/// As a shell reports it.
pub fn exit_code(status: ExitStatus) -> u8 {
    match status.signal() {
        Some(signal) => (128 + signal) as u8,
        None => status.code().unwrap_or(0) as u8,
    }
}
