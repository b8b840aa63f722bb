//! `run --whole-run`, which streams every event to the file, and `run --count`, which counts them.

mod unloads;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use funtrace_decoder::{Recording, Selection};
use funtrace_format::chunk::{self, Counter};
use funtrace_format::clock::Ticks;
use funtrace_format::ring::{RingExcerpt, RingHeader};
use funtrace_format::schedule::{SchedExcerpt, TimeWindow};
use funtrace_format::slot::WINDOWS;
use funtrace_format::snapshot::Snapshot;
use rustc_hash::{FxHashMap, FxHashSet};

use super::FileMode;
use crate::process::{self, ProcessId, Shared};
use crate::supervisor::backoff::Backoff;
use crate::supervisor::lossless::{self, LosslessReader};
use crate::trace_file::TraceFile;
use crate::{Failure, Notice, Notices};
use unloads::Unloads;

/// The counters of ended processes are written out when they take this much memory.
const MAX_COUNTER_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    Events,
    Counts,
}

pub struct EveryEvent {
    keep: Keep,
    capture_id: u64,
    processes: FxHashMap<ProcessId, ProcessState>,
    /// These two are kept for their memory.
    excerpts: Vec<RingExcerpt>,
    bytes: Vec<u8>,
    /// For each removed process, a snapshot with a counter for each address that it logged. They are
    /// the file of `--count`, and spare `--whole-run` reading its file again to find the names.
    counter_snapshots: Vec<u8>,
    /// What `--count` has written so far, by function.
    calls: BTreeMap<FunctionKey, u64>,
    backoff: Backoff,
    /// Events that were overwritten although their threads should have waited.
    lost_events: u64,
    has_failed: bool,
    notices: Notices,
}

/// A function's name, module and address.
type FunctionKey = (String, Option<String>, u64);

#[derive(Default)]
struct ProcessState {
    reader: LosslessReader,
    /// By address, and by how many modules had been unloaded, since another may take their place.
    counters: FxHashMap<(u64, usize), Counter>,
    unloads: Unloads,
    /// The index that each thread's next excerpt should begin at.
    next_index: FxHashMap<u64, u64>,
    /// How many there were when `next_index` was last pruned.
    threads_with_rings: usize,
    /// The time up to which the file has the scheduler events.
    sched_events_until: Ticks,
}

impl ProcessState {
    /// The number of events between each thread's last excerpt and its one in `excerpts`.
    fn count_lost_events(&mut self, excerpts: &[RingExcerpt]) -> u64 {
        let mut lost = 0;
        for excerpt in excerpts {
            if let Some(expected) = self.next_index.insert(excerpt.serial, excerpt.end_index()) {
                lost += excerpt.first_index.saturating_sub(expected);
            }
        }
        lost
    }

    /// Keeps `next_index` in proportion to the threads that still have rings.
    fn forget_ended_threads(&mut self, process: &Shared) -> anyhow::Result<()> {
        if self.next_index.len() > 2 * self.threads_with_rings
            && let Some(header) = process.current_header()
        {
            let places = header.read_rings(process)?;
            let rings = places.into_iter().filter_map(|place| RingHeader::read(process, place));
            let serials: FxHashSet<u64> = rings.map(|ring| ring.serial).collect();
            self.next_index.retain(|serial, _| serials.contains(serial));
            self.threads_with_rings = serials.len();
        }
        Ok(())
    }

    fn count_calls(&mut self, snapshot: &Snapshot) {
        for event in snapshot.threads.iter().flat_map(|thread| thread.events(&[0; WINDOWS])) {
            let key = (event.address, self.unloads.count_before(event.time));
            let counter = self.counters.entry(key).or_insert(Counter {
                address: event.address,
                when: event.time,
                calls: 0,
            });
            counter.calls += u64::from(event.kind.is_entry());
        }
    }

    /// Gives `snapshot` the scheduler events that no earlier one had.
    fn add_sched_events(
        &mut self,
        process: &Shared,
        snapshot: &mut Snapshot,
    ) -> anyhow::Result<()> {
        let unwritten = TimeWindow::since(self.sched_events_until);
        process.drain_sched_events();
        snapshot.schedule = SchedExcerpt::read(process, &snapshot.header, unwritten)?;
        snapshot.schedule.name_threads(&snapshot.threads, process)?;
        if let Some(last) = snapshot.schedule.windows.last() {
            self.sched_events_until = last.to;
        }
        Ok(())
    }
}

impl EveryEvent {
    pub fn new(keep: Keep, notices: Notices) -> EveryEvent {
        EveryEvent {
            keep,
            capture_id: process::now().0,
            processes: FxHashMap::default(),
            excerpts: Vec::new(),
            bytes: Vec::new(),
            counter_snapshots: Vec::new(),
            calls: BTreeMap::new(),
            backoff: Backoff::default(),
            lost_events: 0,
            has_failed: false,
            notices,
        }
    }

    /// As `read`, but after a failure, such as a full disk, no process waits for us any more.
    fn read_or_give_up(
        &mut self,
        process: &Shared,
        file: &mut TraceFile,
        is_last: bool,
    ) -> anyhow::Result<bool> {
        let result = if self.has_failed { Ok(false) } else { self.read(process, file, is_last) };
        self.has_failed |= result.is_err();
        if self.has_failed {
            lossless::stop(process);
        }
        result
    }

    /// Counts or writes the process's new events. Returns whether there were any.
    fn read(
        &mut self,
        process: &Shared,
        file: &mut TraceFile,
        is_last: bool,
    ) -> anyhow::Result<bool> {
        let state = self.processes.entry(process.id()).or_default();
        let mut excerpts = std::mem::take(&mut self.excerpts);
        state.reader.read(process, &mut excerpts, is_last)?;
        if excerpts.is_empty() {
            return Ok(false);
        }
        self.lost_events += state.count_lost_events(&excerpts);
        state.forget_ended_threads(process)?;
        let Some(mut snapshot) = process.snapshot_of(excerpts)? else { return Ok(false) };
        snapshot.modules = state.unloads.take_in(&snapshot.modules)?;
        state.count_calls(&snapshot);
        if self.keep == Keep::Events && !state.counters.is_empty() {
            state.add_sched_events(process, &mut snapshot)?;
            let rate = process::ticks_per_second(&snapshot.header);
            self.bytes.clear();
            snapshot.write(&mut self.bytes, rate, self.capture_id)?;
            file.append(&self.bytes[..])?;
        }
        self.excerpts = snapshot.threads;
        Ok(true)
    }

    fn save_counters(&mut self, process: &Shared, state: ProcessState) -> anyhow::Result<()> {
        let mut counters: Vec<Counter> = state
            .counters
            .into_values()
            .filter(|counter| counter.address != 0)
            .filter(|counter| self.keep == Keep::Events || counter.calls > 0)
            .collect();
        counters.sort_unstable_by_key(|counter| (counter.address, counter.when));
        if !counters.is_empty()
            && let Some(mut snapshot) = process.snapshot_of(Vec::new())?
        {
            snapshot.modules = state.unloads.complete(&snapshot.modules)?;
            let rate = process::ticks_per_second(&snapshot.header);
            snapshot.write_unclosed(&mut self.counter_snapshots, rate, self.capture_id)?;
            chunk::write(&mut self.counter_snapshots, chunk::COUNTERS, &counters[..])?;
            chunk::write(&mut self.counter_snapshots, chunk::ENDTRACE, b"")?;
        }
        Ok(())
    }

    /// Empties `counter_snapshots` into the file, with the names of their functions.
    fn write_counters(&mut self, file: &mut TraceFile) -> anyhow::Result<()> {
        let bytes = std::mem::take(&mut self.counter_snapshots);
        if bytes.is_empty() {
            return Ok(());
        }
        let appended = if self.keep == Keep::Counts { file.append(&bytes) } else { Ok(()) };
        let counters = Recording::from_bytes(file.path.display().to_string(), bytes)?;
        if self.keep == Keep::Counts {
            let trace = counters.trace(&Selection::default(), &process::search())?;
            for &(id, calls) in &trace.counts {
                let function = trace[id].clone();
                let key = (function.name, function.module, function.address);
                *self.calls.entry(key).or_default() += calls;
            }
        }
        appended?;
        file.embed_names_of(&counters)
    }
}

impl FileMode for EveryEvent {
    fn is_lossless(&self) -> bool {
        true
    }

    fn poll(&mut self, living: &[Shared], file: &mut TraceFile) -> anyhow::Result<Duration> {
        let mut was_busy = false;
        for process in living {
            was_busy |= self.read_or_give_up(process, file, false)?;
        }
        Ok(if self.has_failed { Duration::MAX } else { self.backoff.next_wait(was_busy) })
    }

    fn remove_process(&mut self, process: &Shared, file: &mut TraceFile) -> anyhow::Result<()> {
        // What was counted before a failure is still saved.
        let last_read = self.read_or_give_up(process, file, true);
        if let Some(state) = self.processes.remove(&process.id()) {
            self.save_counters(process, state)?;
        }
        if self.counter_snapshots.len() > MAX_COUNTER_BYTES {
            self.write_counters(file)?;
        }
        last_read?;
        Ok(())
    }

    fn finish(&mut self, file: &mut TraceFile) -> Result<(), Failure> {
        if self.lost_events > 0 {
            self.notices.send(Notice::EventsLost { events: self.lost_events });
        }
        let written = self.write_counters(file);
        if !self.calls.is_empty() {
            let calls = std::mem::take(&mut self.calls).into_iter();
            let mut counts: Vec<_> = calls.map(|((name, ..), calls)| (name, calls)).collect();
            counts.sort_by_key(|&(_, calls)| Reverse(calls));
            self.notices.send(Notice::CallCounts(counts));
        }
        Ok(written?)
    }
}
