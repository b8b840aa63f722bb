//! The system call that a thread sleeps in, and the file, pipe, socket or child that it waits for.

use funtrace_decoder::probe::{Party, State, Target, TargetKind};

use super::address_space::Memory;
use super::descriptors::{Descriptors, Effort};
use super::procfs::{self, Task};

/// A thread that waits for more descriptors than this is waiting for none in particular.
const MAX_POLLED: usize = 4;

/// Which arguments say what a call waits for.
#[derive(Clone, Copy)]
pub enum Subject {
    Nothing,
    Descriptor,
    FileLock,
    PollList,
    SelectSets,
    Epoll,
    /// In the argument at this position.
    Path(usize),
    Child(usize),
}

pub struct SystemCall<'a> {
    pub task: Task,
    pub number: i64,
    pub arguments: [u64; 6],
    pub memory: &'a Memory,
}

impl SystemCall<'_> {
    pub fn describe(&self, descriptors: &mut Descriptors, effort: Effort) -> State {
        match super::cpu::system_call(self.number) {
            Some((name, subject)) => State::SystemCall {
                name: name.to_owned(),
                target: self.target(subject, descriptors, effort),
            },
            None => State::SystemCall { name: format!("syscall {}", self.number), target: None },
        }
    }

    fn target(
        &self,
        subject: Subject,
        descriptors: &mut Descriptors,
        effort: Effort,
    ) -> Option<Target> {
        let first = self.arguments[0] as u32;
        let awaited = match subject {
            Subject::Nothing => return None,
            Subject::FileLock => return descriptors.describe_lock(self.task, first),
            Subject::Path(position) => {
                let name = self.memory.read_string(self.arguments[position])?;
                return Some(Target { kind: TargetKind::File, name, party: None });
            }
            Subject::Child(position) => {
                let party = self.child(self.arguments[position] as i32);
                return Some(Target { kind: TargetKind::Child, name: String::new(), party });
            }
            Subject::Descriptor => vec![first],
            Subject::PollList => self.polled()?,
            Subject::SelectSets => self.selected()?,
            Subject::Epoll if effort == Effort::Thorough => self.registered(first)?,
            Subject::Epoll => return None,
        };
        if awaited.len() > MAX_POLLED {
            return None;
        }
        let describe = |&descriptor: &u32| descriptors.describe(self.task, descriptor, effort);
        let mut targets: Vec<Target> = awaited.iter().filter_map(describe).collect();
        // Such are the pipes from a child's stdout and stderr.
        targets.dedup();
        // Libraries poll a pipe or an eventfd beside their socket, so that they can be cancelled.
        if targets.len() > 1 {
            targets.retain(|target| target.kind == TargetKind::Socket);
        }
        only(targets)
    }

    fn polled(&self) -> Option<Vec<u32>> {
        const POLLFD_BYTES: u64 = 8;
        let [list, count, ..] = self.arguments;
        let entries = 0..count.min(MAX_POLLED as u64 + 1);
        entries.map(|index| self.memory.read(list.wrapping_add(index * POLLFD_BYTES))).collect()
    }

    fn selected(&self) -> Option<Vec<u32>> {
        let [count, readable, writable, ..] = self.arguments;
        let count = (count as usize).min(libc::FD_SETSIZE);
        let mut descriptors = Vec::new();
        for set in [readable, writable].into_iter().filter(|&set| set != 0) {
            let bits: [u8; libc::FD_SETSIZE / 8] = self.memory.read(set)?;
            let is_set = |&descriptor: &usize| bits[descriptor / 8] >> (descriptor % 8) & 1 != 0;
            descriptors.extend((0..count).filter(is_set).map(|descriptor| descriptor as u32));
        }
        descriptors.dedup();
        Some(descriptors)
    }

    fn registered(&self, epoll: u32) -> Option<Vec<u32>> {
        // The kernel locks the set while it lists it, so a large one is not read.
        const MAX_OPEN_DESCRIPTORS: u64 = 256;
        if std::fs::metadata(self.task.path("fd")).ok()?.len() > MAX_OPEN_DESCRIPTORS {
            return None;
        }
        let info = self.task.read(&format!("fdinfo/{epoll}")).ok()?;
        let entries = info.lines().filter_map(|line| line.strip_prefix("tfd:"));
        entries.map(|entry| entry.split_whitespace().next()?.parse().ok()).collect()
    }

    /// The child with this pid. A wait for any child names one only if there is no other.
    fn child(&self, pid: i32) -> Option<Party> {
        let pid = match u32::try_from(pid) {
            Ok(pid @ 1..) => pid,
            _ => {
                only(procfs::threads(self.task.pid).into_iter().flat_map(Task::children).collect())?
            }
        };
        Task::main_thread(pid).party()
    }
}

pub fn only<T>(mut items: Vec<T>) -> Option<T> {
    items.pop().filter(|_| items.is_empty())
}
