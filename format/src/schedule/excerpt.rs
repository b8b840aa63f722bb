//! The scheduler events of a snapshot.

use alloc::vec::Vec;

use super::{PREEMPTED, SchedEvent, SchedKind, SchedLog, Task, TimeWindow};
use crate::buffer::{Append, OutOfMemory, copy_of, push};
use crate::chunk::{self, ThreadName};
use crate::clock::Ticks;
use crate::registry::{ProcessMemory, RegistryHeader};
use crate::ring;

/// Events copied from a ring, and the times for which none is missing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SchedExcerpt {
    pub events: Vec<SchedEvent>,
    pub windows: Vec<TimeWindow>,
    /// Older events that give threads their first state, moved to the start of the first window.
    pub earlier: Vec<SchedEvent>,
}

impl SchedExcerpt {
    /// Copies the events of a stretch of time. What cannot be read counts as empty.
    pub fn read(
        process: &impl ProcessMemory,
        header: &RegistryHeader,
        wanted: TimeWindow,
    ) -> Result<SchedExcerpt, OutOfMemory> {
        let (events, window) = SchedLog::read(process, header, wanted)?.unwrap_or_default();
        SchedExcerpt::new(events, window)
    }

    pub fn try_clone(&self) -> Result<SchedExcerpt, OutOfMemory> {
        Ok(SchedExcerpt {
            events: copy_of(&self.events)?,
            windows: copy_of(&self.windows)?,
            earlier: copy_of(&self.earlier)?,
        })
    }

    /// Finds the events that left these threads in the state that they had when the excerpt begins.
    pub fn look_back(
        &mut self,
        process: &impl ProcessMemory,
        header: &RegistryHeader,
        threads: &[ring::RingExcerpt],
    ) -> Result<(), OutOfMemory> {
        let Some(&TimeWindow { from, .. }) = self.windows.first() else { return Ok(()) };
        let mut sought = Vec::new();
        threads.iter().try_for_each(|thread| push(&mut sought, thread.tid as u32))?;
        SchedLog::read_backwards(process, header, from, |event| {
            let event = SchedEvent { time: from, ..*event };
            // A switch may be old news for its other thread.
            let arrival = match event.kind {
                SchedKind::SWITCH => SchedEvent { task: Task::NOBODY, detail: PREEMPTED, ..event },
                _ => event,
            };
            let departure = SchedEvent { other: Task::NOBODY, ..event };
            for half in
                [arrival, departure].into_iter().filter(|half| half.kind != SchedKind::RENAME)
            {
                let is_subject = |tid: &u32| half.subjects().any(|task| task.tid == *tid);
                if let Some(position) = sought.iter().position(is_subject) {
                    push(&mut self.earlier, half)?;
                    if half.kind != SchedKind::WAKE {
                        sought.swap_remove(position);
                    }
                }
            }
            Ok(event.kind != SchedKind::LOSS && !sought.is_empty())
        })?;
        self.earlier.reverse();
        Ok(())
    }

    /// Takes the losses among the events out of the window.
    pub fn new(
        mut events: Vec<SchedEvent>,
        mut rest: TimeWindow,
    ) -> Result<SchedExcerpt, OutOfMemory> {
        let (whole, mut losses, mut windows) = (rest, Vec::new(), Vec::new());
        for loss in events.iter().filter(|event| event.kind == SchedKind::LOSS) {
            push(&mut losses, (Ticks(loss.detail), loss.time))?;
        }
        losses.sort_unstable();
        for (from, to) in losses {
            push(&mut windows, TimeWindow { from: rest.from, to: from.min(rest.to) })?;
            rest.from = rest.from.max(to);
        }
        push(&mut windows, rest)?;
        windows.retain(|window| window.from < window.to);
        events.retain(|event| {
            event.kind != SchedKind::LOSS && (whole.from..=whole.to).contains(&event.time)
        });
        Ok(SchedExcerpt { events, windows, earlier: Vec::new() })
    }

    /// Fills in the names that perf does not give.
    pub fn name_threads(
        &mut self,
        threads: &[ring::RingExcerpt],
        process: &impl ProcessMemory,
    ) -> Result<(), OutOfMemory> {
        let mut names: Vec<(u64, ThreadName)> = Vec::new();
        threads.iter().try_for_each(|thread| push(&mut names, (thread.tid, thread.name)))?;
        names.sort_unstable();
        let tasks = self.events.iter_mut().flat_map(|event| [&mut event.task, &mut event.other]);
        for task in tasks.filter(|task| task.pid != 0 && task.name[0] == 0) {
            let tid = u64::from(task.tid);
            let at = names.partition_point(|&(other, _)| other < tid);
            if names.get(at).is_none_or(|&(other, _)| other != tid) {
                names.try_reserve(1)?;
                names.insert(at, (tid, process.thread_name(tid).unwrap_or_default()));
            }
            task.name = names[at].1;
        }
        Ok(())
    }

    /// Appends `FTRACETX`, `SCHEDPRE` and `SCHEDWIN`, if anything was watched.
    pub fn write(&self, out: &mut Vec<u8>) -> Result<(), OutOfMemory> {
        if self.windows.is_empty() {
            return Ok(());
        }
        for (tag, events) in [(chunk::FTRACETX, &self.events), (chunk::SCHEDPRE, &self.earlier)] {
            chunk::write_with(out, tag, |out| events.iter().try_for_each(|it| out.put_text(it)))?;
        }
        chunk::write(out, chunk::SCHEDWIN, &self.windows[..])
    }
}
