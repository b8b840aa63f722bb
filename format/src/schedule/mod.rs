//! Scheduler events: as the sources give them, as a process keeps them, and as `FTRACETX` has them.

mod excerpt;
mod log;
#[cfg(test)]
mod tests;
mod text;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::chunk::ThreadName;
use crate::clock::Ticks;
pub use excerpt::SchedExcerpt;
pub use log::SchedLog;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Task {
    /// 0 for an idle CPU, and for a thread that the source does not name.
    pub tid: u32,
    /// 0 for a thread that is not watched.
    pub pid: u32,
    pub name: ThreadName,
}

impl Task {
    pub const NOBODY: Task = Task { tid: 0, pid: 0, name: [0; 16] };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct SchedKind(u32);

impl SchedKind {
    /// `task` leaves the CPU to `other`. The detail is the kernel's letter for its new state.
    pub const SWITCH: SchedKind = SchedKind(1);
    /// `task` wakes `other`. The detail is 1 if it was an interrupt on `task`'s CPU that did.
    pub const WAKE: SchedKind = SchedKind(2);
    /// `task` starts `other`. The detail is the flags of `clone`.
    pub const SPAWN: SchedKind = SchedKind(3);
    /// `other` has its new name.
    pub const RENAME: SchedKind = SchedKind(4);
    /// Events before this one are missing. The detail is the TSC since which.
    pub const LOSS: SchedKind = SchedKind(5);
}

/// The letters for a thread that leaves its CPU, as far as every source tells them apart.
pub const PREEMPTED: u64 = b'R' as u64;
pub const ASLEEP: u64 = b'S' as u64;
pub const EXITED: u64 = b'X' as u64;

pub const CLONE_THREAD: u64 = 0x10000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SchedEvent {
    pub time: Ticks,
    pub kind: SchedKind,
    pub cpu: u32,
    pub detail: u64,
    /// Who was on the CPU.
    pub task: Task,
    pub other: Task,
}

impl SchedEvent {
    pub fn loss(from: Ticks, to: Ticks) -> SchedEvent {
        SchedEvent { time: to, kind: SchedKind::LOSS, detail: from.0, ..SchedEvent::default() }
    }

    pub fn is_exit(&self) -> bool {
        self.kind == SchedKind::SWITCH && [EXITED, b'Z'.into(), b'x'.into()].contains(&self.detail)
    }

    /// The threads that the event is about.
    pub fn subjects(&self) -> impl Iterator<Item = &Task> {
        (self.kind == SchedKind::SWITCH).then_some(&self.task).into_iter().chain([&self.other])
    }
}

/// A record of `SCHEDWIN`: `FTRACETX` has every event between these two times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct TimeWindow {
    pub from: Ticks,
    pub to: Ticks,
}

impl TimeWindow {
    pub const ALL: TimeWindow = TimeWindow::since(Ticks(0));

    pub const fn since(from: Ticks) -> TimeWindow {
        TimeWindow { from, to: Ticks::NEVER }
    }
}
