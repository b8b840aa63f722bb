//! From a process's registry and rings to the chunks of a snapshot.

mod origin;
mod shortfalls;
mod stacks;

use alloc::vec::Vec;

use crate::buffer::{Append, Lossy, OutOfMemory, push, until_nul};
use crate::chunk::{self, Culling, RingInfo, SnapshotInfo, ThreadId};
use crate::clock::Ticks;
use crate::event::{StoredEvent, StoredMark};
use crate::modules::{self, segments};
use crate::record::{self, Replacement};
use crate::registry::{Place, ProcessMemory, RegistryHeader};
use crate::ring::RingExcerpt;
use crate::schedule::{self, TimeWindow};
use crate::slot::WINDOWS;
pub use origin::{Origin, Stamp};
pub use shortfalls::Shortfalls;
pub use stacks::{StackWord, Stacks};

/// What was copied from a process, before it is turned into chunks.
pub struct Snapshot {
    pub header: RegistryHeader,
    pub taken: Ticks,
    /// At first as the process stated it when it started. See [`Origin::update`].
    pub origin: Origin,
    pub threads: Vec<RingExcerpt>,
    pub modules: Vec<u8>,
    pub cullings: Vec<Culling>,
    /// The list of [`crate::patched`].
    pub patched: Vec<u8>,
    /// Empty unless the caller has read them.
    pub stacks: Stacks,
    /// Sorted by thread and index.
    pub replacements: Vec<Replacement>,
    /// Empty until [`Snapshot::with_schedule`].
    pub schedule: schedule::SchedExcerpt,
}

const COPY_ATTEMPTS: usize = 4;

/// Copies every ring's events at or after `since`. Do this first: busy threads are overwriting them.
pub fn copy_rings(
    process: &impl ProcessMemory,
    registry: Place,
    since: Ticks,
) -> Result<Vec<RingExcerpt>, OutOfMemory> {
    let mut threads = Vec::new();
    let Some(header) = RegistryHeader::read(process, registry) else { return Ok(threads) };
    for place in header.read_rings(process)? {
        // If we lose the CPU while copying, a busy thread may overwrite all that we have copied.
        for _ in 0..COPY_ATTEMPTS {
            let Some(excerpt) = RingExcerpt::read(process, place, 0)? else { break };
            if !excerpt.slots.is_empty() {
                push(&mut threads, excerpt)?;
                break;
            }
        }
    }
    drop_events_before(since, &mut threads);
    Ok(threads)
}

/// Also drops the threads that are left with no events.
pub fn drop_events_before(time: Ticks, threads: &mut Vec<RingExcerpt>) {
    threads.retain_mut(|thread| {
        thread.skip_until(time);
        !thread.slots.is_empty()
    });
}

/// The scheduler events of a stretch of time, and these threads' states at its start.
pub fn read_schedule(
    process: &impl ProcessMemory,
    header: &RegistryHeader,
    threads: &[RingExcerpt],
    wanted: TimeWindow,
) -> Result<schedule::SchedExcerpt, OutOfMemory> {
    let mut schedule = schedule::SchedExcerpt::read(process, header, wanted)?;
    // If events are missing at the start, older ones cannot tell the threads' first states.
    if schedule.windows.first().is_some_and(|first| first.from == wanted.from) {
        schedule.look_back(process, header, threads)?;
    }
    schedule.name_threads(threads, process)?;
    Ok(schedule)
}

impl Snapshot {
    /// Adds what the registry says to slots that have just been copied. `None` if the registry
    /// cannot be read.
    pub fn around(
        process: &impl ProcessMemory,
        registry: Place,
        mut threads: Vec<RingExcerpt>,
    ) -> Result<Option<Snapshot>, OutOfMemory> {
        let taken = process.now();
        for thread in &mut threads {
            thread.name = process.thread_name(thread.tid).unwrap_or(thread.name);
        }
        Snapshot::at(taken, process, registry, threads)
    }

    /// The same for slots that were copied at an earlier time. The threads keep their names.
    pub fn at(
        taken: Ticks,
        process: &impl ProcessMemory,
        registry: Place,
        mut threads: Vec<RingExcerpt>,
    ) -> Result<Option<Snapshot>, OutOfMemory> {
        // The header is read after the slots, so that it has every stack window that they refer to.
        let Some(header) = RegistryHeader::read(process, registry) else { return Ok(None) };
        // A thread that is moving to a ring of another size is listed twice for a moment.
        threads.sort_unstable_by_key(|thread| (thread.serial, u64::MAX - thread.end_index()));
        threads.dedup_by_key(|thread| thread.serial);
        let modules = modules::as_of(header.read_modules(process)?, taken)?;
        let cullings = header.read_cullings(process)?;
        let patched = header.read_patched(process)?;
        let schedule = schedule::SchedExcerpt::default();
        let origin = Origin::new(&header.stamp, header.entry_point, &modules)?;
        let stacks = Stacks::default();
        Ok(Some(Snapshot {
            header,
            taken,
            origin,
            threads,
            modules,
            cullings,
            patched,
            stacks,
            replacements: Vec::new(),
            schedule,
        }))
    }

    /// Adds the scheduler events of a stretch of time, and the threads' states at its start.
    pub fn with_schedule(
        mut self,
        process: &impl ProcessMemory,
        wanted: TimeWindow,
    ) -> Result<Snapshot, OutOfMemory> {
        let window = TimeWindow { to: wanted.to.min(self.taken), ..wanted };
        self.schedule = read_schedule(process, &self.header, &self.threads, window)?;
        Ok(self)
    }

    /// The time of the earliest event of any thread.
    pub fn oldest_event(&self) -> Option<Ticks> {
        self.threads.iter().filter_map(RingExcerpt::first_time).min()
    }

    /// Leaves out the modules that were unloaded before the oldest event, with their cullings. In
    /// a snapshot of a moment of a long life, they can be most of the bytes.
    pub fn without_earlier_modules(mut self) -> Result<Snapshot, OutOfMemory> {
        let Some(oldest) = self.oldest_event() else { return Ok(self) };
        for earlier in segments(&self.modules).filter(|segment| segment.gone < oldest) {
            self.cullings.retain(|it| !earlier.contains(it.address) || it.from > earlier.gone);
        }
        self.modules = modules::select(&self.modules, |segment| segment.gone >= oldest)?;
        Ok(self)
    }

    /// Appends the whole snapshot.
    pub fn write(
        &self,
        out: &mut Vec<u8>,
        ticks_per_second: u64,
        capture: u64,
    ) -> Result<(), OutOfMemory> {
        self.write_unclosed(out, ticks_per_second, capture)?;
        chunk::write(out, chunk::ENDTRACE, b"")
    }

    /// Appends all but `ENDTRACE`, for a caller that has chunks to add.
    pub fn write_unclosed(
        &self,
        out: &mut Vec<u8>,
        ticks_per_second: u64,
        capture: u64,
    ) -> Result<(), OutOfMemory> {
        let RegistryHeader { pid, started, .. } = self.header;
        let version = chunk::FORMAT_VERSION;
        chunk::write_with(out, chunk::PROCMAPS, |out| self.write_maps(out))?;
        chunk::write(out, chunk::FUNTRACE, &ticks_per_second)?;
        let command_line = Lossy(until_nul(&self.header.command_line));
        chunk::write_with(out, chunk::CMD_LINE, |out| out.put_text(command_line))?;
        let info = SnapshotInfo { version, pid, started, capture, taken: self.taken };
        chunk::write(out, chunk::SNAPINFO, &info)?;
        chunk::write_with(out, chunk::SNAPORIG, |out| self.origin.write(out))?;
        chunk::write(out, chunk::SEGMENTS, &self.modules[..])?;
        if !self.cullings.is_empty() {
            chunk::write(out, chunk::CULLINGS, &self.cullings[..])?;
        }
        if !self.patched.is_empty() {
            chunk::write(out, chunk::PATCHING, &self.patched[..])?;
        }
        shortfalls::write_warnings(self, out)?;
        self.schedule.write(out)?;
        let windows = self.header.windows();
        self.threads.iter().try_for_each(|thread| self.write_thread(out, thread, &windows))
    }

    fn write_maps(&self, out: &mut Vec<u8>) -> Result<(), OutOfMemory> {
        segments(&self.modules).filter(|segment| segment.is_loaded()).try_for_each(|segment| {
            let (start, end, offset) = (segment.start, segment.end, segment.file_offset);
            let path = Lossy(segment.path);
            out.put_text(format_args!("{start:x}-{end:x} r-xp {offset:08x} 0:0 0 {path}\n"))
        })
    }

    fn write_thread(
        &self,
        out: &mut Vec<u8>,
        thread: &RingExcerpt,
        windows: &[u64; WINDOWS],
    ) -> Result<(), OutOfMemory> {
        let mut stacks = Vec::<u64>::new();
        let mut marks = Vec::new();
        stacks.try_reserve_exact(thread.slots.len())?;
        out.try_reserve(thread.slots.len() * (size_of::<StoredEvent>() + size_of::<u64>()))?;
        let start = out.len();
        let mut id = ThreadId { pid: self.header.pid, tid: thread.tid, name: thread.name };
        make_valid_utf8(&mut id.name);
        chunk::write(out, chunk::THREADID, &id)?;
        chunk::write_with(out, chunk::TRACEBUF, |out| {
            thread.events(windows).try_for_each(|event| {
                if event.kind.is_mark() {
                    return push(&mut marks, StoredMark::pack(&event, stacks.len() as u64));
                }
                let (stored, stack) = StoredEvent::pack(&event, self.header.gcc_hooks != 0);
                stacks.push(stack);
                out.put(&stored)
            })
        })?;
        if stacks.is_empty() {
            // yosefk/funtrace's decoder cannot take an empty `TRACEBUF`.
            out.truncate(start);
        }
        let RingExcerpt { serial, first_index, until, .. } = *thread;
        chunk::write(out, chunk::RINGINFO, &RingInfo { serial, first_index, until })?;
        chunk::write(out, chunk::STACKPTR, &stacks[..])?;
        chunk::write(out, chunk::RINGMARK, &marks[..])?;
        stacks::write(self, thread, out)?;
        write_records(out, thread, &self.replacements)
    }
}

/// Appends `RINGDATA` if the thread has records. Their kinds need not be known to this release.
fn write_records(
    out: &mut Vec<u8>,
    thread: &RingExcerpt,
    replacements: &[Replacement],
) -> Result<(), OutOfMemory> {
    let mut records = record::find_all(&thread.slots).peekable();
    if records.peek().is_none() {
        return Ok(());
    }
    chunk::write_with(out, chunk::RINGDATA, |out| {
        records.try_for_each(|record| {
            let place = (thread.serial, thread.first_index + record.position as u64);
            match replacements.binary_search_by_key(&place, |it| (it.thread, it.index)) {
                Ok(position) => replacements[position].write(out),
                Err(_) => record.write(out, thread.first_index),
            }
        })
    })
}

fn make_valid_utf8(text: &mut [u8]) {
    while let Err(error) = str::from_utf8(text) {
        text[error.valid_up_to()] = b'?';
    }
}
