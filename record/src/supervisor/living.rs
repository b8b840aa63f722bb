//! The traced processes that are still being recorded, and noticing when they end.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::descriptors;
use crate::process::{Shared, Stat};

pub struct LivingProcesses {
    processes: Vec<Shared>,
    /// One for each process.
    endings: Vec<Ending>,
    /// It has the pidfds, so that a wait costs the same however many there are.
    epoll: OwnedFd,
}

/// How we learn that a process has ended.
enum Ending {
    /// Closing it takes it out of the epoll set.
    Pidfd(OwnedFd),
    /// On an old kernel, or when descriptors are short, we have to ask.
    Polled(Stat),
    Known,
}

impl Ending {
    /// `/proc` has it until the parent waits, and a pidfd afterwards.
    fn exit_status(&self, pid: u32) -> Option<ExitStatus> {
        Stat::read(pid).and_then(|stat| stat.exit_status).or_else(|| {
            let Ending::Pidfd(pidfd) = self else { return None };
            // SAFETY: all zeros is a valid `pidfd_info`, and the request states its size.
            let info = unsafe {
                let mut info: libc::pidfd_info = std::mem::zeroed();
                info.mask = libc::PIDFD_INFO_EXIT.into();
                let result = libc::ioctl(pidfd.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info);
                (result == 0).then_some(info)?
            };
            let has_status = info.mask & u64::from(libc::PIDFD_INFO_EXIT) != 0;
            has_status.then(|| ExitStatus::from_raw(info.exit_code))
        })
    }
}

impl LivingProcesses {
    pub fn new() -> io::Result<LivingProcesses> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        Ok(LivingProcesses { processes: Vec::new(), endings: Vec::new(), epoll })
    }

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
        let ending = match self.watch_pidfd(process.pid) {
            Ok(pidfd) => Ending::Pidfd(pidfd),
            Err(_) => {
                let running = Stat::read(process.pid).filter(|stat| stat.exit_status.is_none());
                running.map_or(Ending::Known, Ending::Polled)
            }
        };
        if matches!(ending, Ending::Known) {
            process.mark_ended(ending.exit_status(process.pid));
        }
        self.endings.push(ending);
        self.processes.push(process);
        &self.processes[self.processes.len() - 1]
    }

    fn watch_pidfd(&self, pid: u32) -> rustix::io::Result<OwnedFd> {
        let pidfd = pidfd_open(Pid::from_raw(pid as i32).ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
        if !descriptors::can_afford(&pidfd) {
            return Err(Errno::MFILE);
        }
        let once = epoll::EventFlags::IN | epoll::EventFlags::ONESHOT;
        epoll::add(&self.epoll, &pidfd, epoll::EventData::new_u64(pid.into()), once)?;
        Ok(pidfd)
    }

    /// Removes the oldest process that `matches`.
    pub fn remove(&mut self, matches: impl Fn(&Shared) -> bool) -> Option<Shared> {
        let position = self.processes.iter().position(matches)?;
        self.endings.remove(position);
        Some(self.processes.remove(position))
    }

    pub fn refresh(&mut self) {
        for (process, ending) in self.processes.iter_mut().zip(&self.endings) {
            match ending {
                Ending::Polled(stat) if stat.has_ended() => {
                    process.mark_ended(ending.exit_status(process.pid))
                }
                _ => process.refresh(),
            }
        }
    }

    /// `known_status` is for a process that we have waited for ourselves.
    pub fn mark_ended(&mut self, pid: u32, known_status: Option<ExitStatus>) {
        let mut all = self.processes.iter_mut().zip(&self.endings);
        // Any earlier one with the pid has ended by `exec`.
        if let Some((process, ending)) = all.rfind(|(process, _)| process.pid == pid) {
            process.mark_ended(known_status.or_else(|| ending.exit_status(pid)));
        }
    }

    /// Waits until a process ends or one of `others` is readable, and marks those that have ended.
    /// Returns false if it is known that none of `others` is readable.
    pub fn wait<'a>(
        &mut self,
        others: impl Iterator<Item = BorrowedFd<'a>>,
        timeout: Duration,
    ) -> bool {
        let readable = |descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN);
        let mut polled = vec![readable(self.epoll.as_fd())];
        for descriptor in others {
            polled.push(readable(descriptor));
        }
        // A failure only ends the wait early.
        let ready = poll(&mut polled, Timespec::try_from(timeout).ok().as_ref());
        if !polled[0].revents().is_empty() {
            self.mark_all_ended();
        }
        ready != Ok(0)
    }

    fn mark_all_ended(&mut self) {
        let mut events = Vec::with_capacity(self.processes.len().max(1));
        let room = rustix::buffer::spare_capacity(&mut events);
        let _ = epoll::wait(&self.epoll, room, Some(&Timespec::default()));
        for event in events {
            self.mark_ended(event.data.u64() as u32, None);
        }
    }
}
