//! The ring of a process's latest scheduler events. It is ordinary memory, unlike the kernel's own
//! buffers, and so can be read from outside and is in core files.

use alloc::vec::Vec;
use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, Release};

use zerocopy::{FromBytes, IntoBytes};

use super::{SchedEvent, TimeWindow};
use crate::buffer::{OutOfMemory, store_words, zeroed};
use crate::clock::Ticks;
use crate::registry::{Place, ProcessMemory, RegistryHeader};
use crate::settings::FTRACE_EVENTS_IN_BUF;

/// The part of the registry that describes the ring. It has one writer.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct SchedLog {
    pub events: Place,
    /// 0 if there is no ring.
    pub capacity: u64,
    /// The number of events ever begun, and ever finished.
    reserved: AtomicU64,
    head: AtomicU64,
    /// The TSC when watching began, and up to which every event has been added.
    from: AtomicU64,
    until: AtomicU64,
}

impl SchedLog {
    fn place(header: &RegistryHeader) -> Place {
        header.place.plus(offset_of!(RegistryHeader, schedule))
    }

    fn slot(&self, index: u64) -> Place {
        self.events.plus((index % self.capacity) as usize * size_of::<SchedEvent>())
    }

    /// The indexes, in parts that each lie in one piece of memory.
    fn runs(&self, mut indexes: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        core::iter::from_fn(move || {
            let start = indexes.start;
            indexes.start = indexes.end.min((start / self.capacity + 1) * self.capacity);
            Some(start..indexes.start).filter(|run| !run.is_empty())
        })
    }

    /// Adds the events of a stretch of time from outside the process. `header` is the writer's own
    /// copy, and `store` writes whole words to the process in the order given.
    pub fn append(
        header: &RegistryHeader,
        events: &[SchedEvent],
        watched: TimeWindow,
        mut store: impl FnMut(Place, &[u8]),
    ) {
        let log = &header.schedule;
        if log.capacity == 0 {
            return;
        }
        let field = |offset| SchedLog::place(header).plus(offset);
        let head = log.reserve(events);
        if !events.is_empty() {
            store(field(offset_of!(SchedLog, reserved)), head.as_bytes());
        }
        for (index, part) in log.parts(events, head) {
            store(log.slot(index), part.as_bytes());
        }
        let counters = log.commit(head, watched);
        store(field(offset_of!(SchedLog, head)), counters.as_bytes());
    }

    /// The same from inside the process, where `ring` is the memory of the events.
    pub fn append_in_place(&self, events: &[SchedEvent], watched: TimeWindow, ring: &[AtomicU64]) {
        const EVENT_WORDS: usize = size_of::<SchedEvent>() / size_of::<u64>();
        let head = self.reserve(events);
        for (index, part) in self.parts(events, head) {
            store_words(&ring[(index % self.capacity) as usize * EVENT_WORDS..], part.as_bytes());
        }
        self.commit(head, watched);
    }

    /// Warns readers of what is about to be overwritten. Returns the index after the new events.
    fn reserve(&self, events: &[SchedEvent]) -> u64 {
        let head = self.head.load(Relaxed) + events.len() as u64;
        self.reserved.store(head, Release);
        head
    }

    /// The newest events that fit before `head`, in parts that each lie in one piece of memory.
    fn parts<'a>(
        &self,
        events: &'a [SchedEvent],
        head: u64,
    ) -> impl Iterator<Item = (u64, &'a [SchedEvent])> {
        let first = head - events.len() as u64;
        let runs = self.runs(first.max(head.saturating_sub(self.capacity))..head);
        runs.map(move |run| {
            (run.start, &events[(run.start - first) as usize..(run.end - first) as usize])
        })
    }

    /// Shows readers the new events. Returns the values of `head`, `from` and `until`.
    fn commit(&self, head: u64, watched: TimeWindow) -> [u64; 3] {
        let from = match self.from.load(Relaxed) {
            0 => watched.from.0,
            earlier => earlier,
        };
        self.head.store(head, Release);
        self.from.store(from, Release);
        self.until.store(watched.to.0, Release);
        [head, from, watched.to.0]
    }

    /// The time up to which the ring is complete, or 0.
    pub fn until(&self) -> Ticks {
        Ticks(self.until.load(Relaxed))
    }

    /// The description as it is now, unless there is no ring or it is damaged.
    fn current(process: &impl ProcessMemory, header: &RegistryHeader) -> Option<SchedLog> {
        process.get(SchedLog::place(header)).filter(|log: &SchedLog| {
            (1..=FTRACE_EVENTS_IN_BUF.max).contains(&log.capacity)
                && log.head.load(Relaxed) <= u64::MAX / 2
        })
    }

    fn indexes(&self) -> Range<u64> {
        let head = self.head.load(Relaxed);
        head.saturating_sub(self.capacity)..head
    }

    /// Copies as many events as `into` holds. Returns the oldest index that is still intact.
    fn copy(
        &self,
        process: &impl ProcessMemory,
        header: &RegistryHeader,
        first: u64,
        into: &mut [SchedEvent],
    ) -> Option<u64> {
        for run in self.runs(first..first + into.len() as u64) {
            let part = (run.start - first) as usize..(run.end - first) as usize;
            process.read(self.slot(run.start), into[part].as_mut_bytes())?;
        }
        Some(
            SchedLog::current(process, header)?.reserved.into_inner().saturating_sub(self.capacity),
        )
    }

    /// The events from the start of `wanted` on, and the part of `wanted` that the ring covers.
    pub(super) fn read(
        process: &impl ProcessMemory,
        header: &RegistryHeader,
        wanted: TimeWindow,
    ) -> Result<Option<(Vec<SchedEvent>, TimeWindow)>, OutOfMemory> {
        // Read first, since the writer moves it last.
        let to = SchedLog::current(process, header).map(|log| log.until().min(wanted.to));
        let (Some(to), Some(log)) = (to, SchedLog::current(process, header)) else {
            return Ok(None);
        };
        let (first, head) = (log.search(process, wanted.from), log.indexes().end);
        let mut events: Vec<SchedEvent> = zeroed((head - first) as usize)?;
        let Some(intact) = log.copy(process, header, first, &mut events) else { return Ok(None) };
        events.drain(..(intact.clamp(first, head) - first) as usize);
        let mut from = wanted.from.max(Ticks(log.from.into_inner()));
        if intact >= first.max(1) {
            from = from.max(events.first().map_or(to, |oldest| oldest.time));
        }
        Ok(Some((events, TimeWindow { from, to })))
    }

    /// Shows the events before `time`, the newest first, while `wants_more` says so.
    pub(super) fn read_backwards(
        process: &impl ProcessMemory,
        header: &RegistryHeader,
        time: Ticks,
        mut wants_more: impl FnMut(&SchedEvent) -> Result<bool, OutOfMemory>,
    ) -> Result<(), OutOfMemory> {
        const BLOCK: u64 = 256;
        let Some(log) = SchedLog::current(process, header) else { return Ok(()) };
        let (oldest, mut end) = (log.indexes().start, log.search(process, time));
        let mut block: Vec<SchedEvent> = zeroed(BLOCK as usize)?;
        while end > oldest {
            let first = end.saturating_sub(BLOCK).max(oldest);
            let block = &mut block[..(end - first) as usize];
            let intact = log.copy(process, header, first, block).unwrap_or(end).clamp(first, end);
            for event in block[(intact - first) as usize..].iter().rev() {
                if !wants_more(event)? {
                    return Ok(());
                }
            }
            end = if intact == first { first } else { oldest };
        }
        Ok(())
    }

    /// The index of the first event that is not older than `time`.
    fn search(&self, process: &impl ProcessMemory, time: Ticks) -> u64 {
        let mut indexes = self.indexes();
        while !indexes.is_empty() {
            let middle = indexes.start.midpoint(indexes.end);
            match process.get::<Ticks>(self.slot(middle)) {
                Some(found) if found < time => indexes.start = middle + 1,
                _ => indexes.end = middle,
            }
        }
        indexes.start
    }
}
