//! `run --whole-run`, which streams every event to the file, and `run --count`, which counts them.

use std::time::Duration;

use funtrace_analysis::text::{escape, units};
use funtrace_decoder::symbols::Search;
use funtrace_decoder::{Recording, Selection};
use funtrace_format::chunk::{self, Counter};
use funtrace_format::clock::Ticks;
use funtrace_format::modules::segments;
use funtrace_format::ring::RingExcerpt;
use funtrace_format::schedule::{self, TimeWindow};
use funtrace_format::slot::WINDOWS;
use funtrace_format::snapshot::Snapshot;
use rustc_hash::FxHashMap;

use super::Keeper;
use super::follower::{Follower, Pace, stop_following};
use crate::process::{self, Shared};
use crate::say;
use crate::trace_file::TraceFile;

const MOST_CALLED: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    Events,
    Counts,
}

pub struct EveryEvent {
    keep: Keep,
    capture: u64,
    followed: FxHashMap<(u32, Ticks), Followed>,
    excerpts: Vec<RingExcerpt>,
    bytes: Vec<u8>,
    /// For each process, a snapshot with a counter for each address that it logged. They are the
    /// file of `--count`, and spare `--whole-run` reading its file again to find the names.
    tallies: Vec<u8>,
    pace: Pace,
    /// Slots that were overwritten all the same.
    lost: u64,
    has_failed: bool,
}

#[derive(Default)]
struct Followed {
    follower: Follower,
    /// By address, and by how many modules had been unloaded, since another may take their place.
    counters: FxHashMap<(u64, usize), Counter>,
    /// The index that each thread's next excerpt should begin at.
    next_index: FxHashMap<u64, u64>,
    /// The time up to which the file has the scheduler events.
    scheduled_until: Ticks,
}

impl Followed {
    fn count(&mut self, snapshot: &Snapshot) {
        let mut unloads: Vec<Ticks> = segments(&snapshot.modules)
            .filter(|old| !old.is_loaded())
            .map(|old| old.gone)
            .collect();
        unloads.sort_unstable();
        for event in snapshot.threads.iter().flat_map(|thread| thread.events(&[0; WINDOWS])) {
            let key = (event.address, unloads.partition_point(|&gone| gone < event.time));
            let counter = self.counters.entry(key).or_insert(Counter {
                address: event.address,
                when: event.time,
                calls: 0,
            });
            counter.calls += u64::from(event.kind.is_entry());
        }
    }
}

impl EveryEvent {
    pub fn new(keep: Keep) -> EveryEvent {
        let (followed, excerpts, bytes, tallies, pace) = Default::default();
        EveryEvent {
            keep,
            capture: process::now().0,
            followed,
            excerpts,
            bytes,
            tallies,
            pace,
            lost: 0,
            has_failed: false,
        }
    }

    /// Returns whether there was anything to take.
    fn take(
        &mut self,
        process: &Shared,
        file: &mut TraceFile,
        is_last: bool,
    ) -> anyhow::Result<bool> {
        let followed = self.followed.entry((process.pid, process.header.started)).or_default();
        let mut excerpts = std::mem::take(&mut self.excerpts);
        followed.follower.read(process, &mut excerpts, is_last)?;
        if excerpts.is_empty() {
            return Ok(false);
        }
        for excerpt in &excerpts {
            let expected =
                followed.next_index.remove(&excerpt.serial).unwrap_or(excerpt.first_index);
            self.lost += excerpt.first_index.saturating_sub(expected);
            followed.next_index.insert(excerpt.serial, excerpt.end_index());
        }
        let Some(mut snapshot) = process.snapshot_of(excerpts)? else { return Ok(false) };
        followed.count(&snapshot);
        if self.keep == Keep::Events && !followed.counters.is_empty() {
            let new = TimeWindow::since(followed.scheduled_until);
            snapshot.schedule = schedule::SchedExcerpt::read(process, &snapshot.header, new)?;
            snapshot.schedule.name_threads(&snapshot.threads, process)?;
            followed.scheduled_until = snapshot.schedule.windows.last().map_or(new.from, |w| w.to);
            self.bytes.clear();
            snapshot.write(
                &mut self.bytes,
                process::ticks_per_second(&snapshot.header),
                self.capture,
            )?;
            file.append(&self.bytes[..])?;
        }
        self.excerpts = snapshot.threads;
        Ok(true)
    }

    fn tally(&mut self, process: &Shared) -> anyhow::Result<()> {
        let followed =
            self.followed.remove(&(process.pid, process.header.started)).unwrap_or_default();
        let mut counters: Vec<Counter> =
            followed.counters.into_values().filter(|counter| counter.address != 0).collect();
        counters.retain(|counter| self.keep == Keep::Events || counter.calls > 0);
        counters.sort_unstable_by_key(|counter| (counter.address, counter.when));
        if let Some(snapshot) = process.snapshot_of(Vec::new())?.filter(|_| !counters.is_empty()) {
            snapshot.write_unclosed(
                &mut self.tallies,
                process::ticks_per_second(&snapshot.header),
                self.capture,
            )?;
            chunk::write(&mut self.tallies, chunk::COUNTERS, &counters[..])?;
            chunk::write(&mut self.tallies, chunk::ENDTRACE, b"")?;
        }
        Ok(())
    }

    /// After a failure, such as a full disk, the program must not wait for us.
    fn guarded(
        &mut self,
        process: &Shared,
        file: &mut TraceFile,
        is_last: bool,
    ) -> anyhow::Result<bool> {
        if self.has_failed {
            stop_following(process);
            return Ok(false);
        }
        self.take(process, file, is_last).inspect_err(|_| {
            self.has_failed = true;
            stop_following(process);
        })
    }
}

impl Keeper for EveryEvent {
    fn follows(&self) -> bool {
        true
    }

    fn poll(&mut self, living: &[Shared], file: &mut TraceFile) -> anyhow::Result<Duration> {
        let mut was_busy = false;
        for process in living {
            was_busy |= self.guarded(process, file, false)?;
        }
        Ok(if self.has_failed { Duration::MAX } else { self.pace.next(was_busy) })
    }

    fn release(&mut self, process: &Shared, file: &mut TraceFile) -> anyhow::Result<()> {
        let taken = self.guarded(process, file, true);
        self.tally(process)?;
        taken.map(drop)
    }

    fn finish(&mut self, file: &mut TraceFile) -> anyhow::Result<()> {
        if self.lost > 0 {
            say(format_args!(
                "{} were overwritten before they were read",
                units::counted(self.lost, "event")
            ));
        }
        if self.tallies.is_empty() {
            return Ok(());
        }
        if self.keep == Keep::Counts {
            file.append(&self.tallies[..])?;
        }
        let tallies = Recording::from_bytes(
            file.path.display().to_string(),
            std::mem::take(&mut self.tallies),
        )?;
        if self.keep == Keep::Counts {
            say(most_called(&tallies)?);
        }
        file.embed_names_of(&tallies)
    }
}

fn most_called(tallies: &Recording) -> anyhow::Result<String> {
    let mut trace = tallies.trace(&Selection::default(), &Search::default())?;
    trace.counts.sort_by_key(|&(_, calls)| std::cmp::Reverse(calls));
    let total = trace.counts.iter().map(|&(_, calls)| calls).sum::<u64>();
    let mut text = format!(
        "{total} calls to {}; the most called:",
        units::counted(trace.counts.len() as u64, "function")
    );
    let width = total.to_string().len() + 2;
    for &(function, calls) in trace.counts.iter().take(MOST_CALLED) {
        text += &format!("\n{calls:width$}  {}", escape::terminal(&trace[function].name));
    }
    Ok(text)
}
