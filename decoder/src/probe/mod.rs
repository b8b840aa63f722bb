//! What was seen of threads from outside while a call was overdue.
//!
//! All of it is sampled: a thread is looked at now and then, and the time between two looks is
//! given to what they found. The types that take a `Time` are also what a file stores, in ticks.

mod calls;
mod stored;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::trace::{FunctionId, Nanos, SourceLine};
pub use calls::{is_hook, is_sampled};
pub(crate) use stored::add_to_trace;
pub use stored::{StoredFrame, StoredProbes};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Probes {
    /// By tid. It includes threads of other processes, and threads that made no traced call.
    pub threads: BTreeMap<u64, ProbedThread>,
    pub frames: Vec<Frame>,
    /// Positions in `frames`, the outermost first. A stack may lack its outer frames.
    pub stacks: Vec<Vec<usize>>,
    /// The sources that were refused, a sentence each.
    pub missing: Vec<String>,
}

impl Probes {
    /// The outermost frame first. It is empty if the stack was not seen.
    pub fn stack(&self, sighting: &Sighting) -> impl DoubleEndedIterator<Item = &Frame> {
        let stack = sighting.stack.map_or(&[][..], |stack| &self.stacks[stack]);
        stack.iter().map(|&frame| &self.frames[frame])
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProbedThread<Time = Nanos> {
    pub thread: Party,
    /// Disjoint and in order.
    pub sightings: Vec<Sighting<Time>>,
    /// Disjoint and in order.
    pub contentions: Vec<Contention<Time>>,
}

impl ProbedThread {
    /// The sightings that overlap a range of time.
    pub fn during(&self, from: Nanos, to: Nanos) -> &[Sighting] {
        let later = &self.sightings[self.sightings.partition_point(|seen| seen.to < from)..];
        &later[..later.partition_point(|seen| seen.from < to)]
    }
}

/// A thread of any process. If it stands for a whole process, `tid` is the pid.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Party {
    pub pid: u64,
    pub tid: u64,
    pub name: String,
}

/// A frame of a sampled stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// A function that also has traced calls has the same id in both.
    pub function: FunctionId,
    /// The line that was running, or that made the next call.
    pub line: Option<SourceLine>,
    /// It was inlined into the frame before it.
    pub is_inlined: bool,
}

/// A range of time that is given to one state and one stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting<Time = Nanos> {
    pub from: Time,
    pub to: Time,
    /// The last moment at which the thread was really seen so. `from` and `to` are estimates.
    pub seen: Time,
    pub state: State,
    /// A position in [`Probes::stacks`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<usize>,
    /// When a wait for a lock was due to time out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Time>,
    #[serde(default, skip_serializing_if = "Usage::is_zero")]
    pub usage: Usage,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum State {
    /// On a CPU or waiting for one, in the program or in the kernel. [`Usage`] tells which.
    #[default]
    Running,
    /// Running in a loop that seems only to wait for `variable` to change. This is a guess.
    Spinning { variable: Option<String> },
    /// Asleep in a system call.
    SystemCall { name: String, target: Option<Target> },
    /// Asleep on a futex.
    Lock(Lock),
    /// Asleep until a page has been read.
    PageFault,
    /// By a signal or a debugger.
    Stopped,
    /// Asleep, and the system call could not be read.
    Asleep { kernel_function: Option<String> },
    /// A state that a later release has added.
    #[serde(other)]
    Unknown,
}

impl State {
    pub fn is_running(&self) -> bool {
        matches!(self, State::Running | State::Spinning { .. })
    }

    /// Who the thread is known to be waiting for.
    pub fn awaited(&self) -> Option<&Party> {
        match self {
            State::Lock(lock) => lock.holder.as_ref(),
            State::SystemCall { target: Some(target), .. } => target.awaited(),
            _ => None,
        }
    }
}

/// What a system call waits for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Target {
    pub kind: TargetKind,
    /// A path, the address of a socket's peer, or nothing.
    pub name: String,
    /// The child, the holder of the lock, or the process that has the other end open.
    pub party: Option<Party>,
}

impl Target {
    /// A process that has the other end of a pipe or a socket open may have nothing to do with it.
    pub fn awaited(&self) -> Option<&Party> {
        let is_awaited = matches!(self.kind, TargetKind::Child | TargetKind::FileLock);
        self.party.as_ref().filter(|_| is_awaited)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TargetKind {
    File,
    FileLock,
    Pipe,
    Socket,
    Child,
    /// Such as an eventfd, which `name` then says.
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lock {
    pub kind: LockKind,
    /// Of the futex. Threads that wait for the same thing have the same address.
    pub address: u64,
    /// The global variable that the lock is, or is a part of.
    pub variable: Option<String>,
    /// As the lock itself records it. For a join, the thread that has yet to end.
    pub holder: Option<Party>,
    /// Only a thread of this process or the sighting's deadline can end the wait.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_internal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LockKind {
    Mutex,
    ReadWriteLock,
    /// The lock of a `FILE`.
    Stream,
    ConditionVariable,
    Semaphore,
    Future,
    Channel,
    Barrier,
    /// Something that only one thread initializes.
    Once,
    Join,
    #[serde(other)]
    Futex,
}

/// What the kernel charged a thread. It counts late, so only sums over many sightings are good.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub cpu_ns: u64,
    /// The part of `cpu_ns` that was in the kernel, in steps of 10 ms.
    pub system_ns: u64,
    /// Ready to run, and waiting for a CPU.
    pub cpu_wait_ns: u64,
    pub page_faults: u64,
}

impl Usage {
    fn is_zero(&self) -> bool {
        *self == Usage::default()
    }

    /// Applies `combine` to each pair of fields.
    pub fn zip(self, other: Usage, combine: impl Fn(u64, u64) -> u64) -> Usage {
        Usage {
            cpu_ns: combine(self.cpu_ns, other.cpu_ns),
            system_ns: combine(self.system_ns, other.system_ns),
            cpu_wait_ns: combine(self.cpu_wait_ns, other.cpu_wait_ns),
            page_faults: combine(self.page_faults, other.page_faults),
        }
    }

    pub fn scaled(self, factor: f64) -> Usage {
        self.zip(self, |amount, _| (amount as f64 * factor).round() as u64)
    }
}

/// Who used a thread's CPU in a range of time in which the thread had to wait for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contention<Time = Nanos> {
    pub from: Time,
    pub to: Time,
    /// For how long the thread's cgroup was over its CPU quota.
    pub throttled_ns: u64,
    /// Other processes, and other threads of this one. funtrace's own are left out.
    pub rivals: Vec<Rival>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rival {
    pub party: Party,
    /// This is an estimate, since the rival may have moved between CPUs.
    pub cpu_ns: u64,
}
