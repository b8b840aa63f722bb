//! The traced processes that are still being recorded, and noticing when they end.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::process::{self, Shared};

#[derive(Default)]
pub struct LivingProcesses {
    processes: Vec<Shared>,
    /// For each process, a descriptor that becomes readable when it ends.
    pidfds: Vec<Option<OwnedFd>>,
}

impl LivingProcesses {
    pub fn all(&self) -> &[Shared] {
        &self.processes
    }

    pub fn add(&mut self, mut process: Shared) -> &Shared {
        // The same pid again means that the earlier process has called `exec`.
        for earlier in &mut self.processes {
            if earlier.pid == process.pid {
                earlier.ended = Some(process.header.clock.ticks.max(earlier.header.started));
            }
        }
        let pidfd =
            Pid::from_raw(process.pid as i32).map(|pid| pidfd_open(pid, PidfdFlags::empty()));
        if let Some(Err(Errno::SRCH)) = pidfd {
            process.ended = Some(process::now());
        }
        self.pidfds.push(pidfd.and_then(Result::ok));
        self.processes.push(process);
        &self.processes[self.processes.len() - 1]
    }

    /// Removes the oldest process that `matches`.
    pub fn remove(&mut self, matches: impl Fn(&Shared) -> bool) -> Option<Shared> {
        let position = self.processes.iter().position(matches)?;
        self.pidfds.remove(position);
        Some(self.processes.remove(position))
    }

    pub fn refresh(&mut self) {
        for process in &mut self.processes {
            process.refresh();
        }
    }

    pub fn mark_ended(&mut self, pid: u32) {
        for process in &mut self.processes {
            if process.pid == pid {
                process.mark_ended();
            }
        }
    }

    /// Waits until a process ends or one of `others` is readable, and marks those that have ended.
    pub fn wait<'a>(&mut self, others: impl Iterator<Item = BorrowedFd<'a>>, timeout: Duration) {
        let mut watched = Vec::new();
        let mut polled = Vec::new();
        for (process, pidfd) in self.processes.iter_mut().zip(&self.pidfds) {
            if let Some(pidfd) = pidfd {
                watched.push(process);
                polled.push(PollFd::from_borrowed_fd(pidfd.as_fd(), PollFlags::IN));
            }
        }
        for descriptor in others {
            polled.push(PollFd::from_borrowed_fd(descriptor, PollFlags::IN));
        }
        // A failure only ends the wait early.
        let _ = poll(&mut polled, Timespec::try_from(timeout).ok().as_ref());
        for (process, pidfd) in watched.into_iter().zip(polled) {
            if !pidfd.revents().is_empty() {
                process.mark_ended();
            }
        }
    }
}
