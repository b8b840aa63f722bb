//! Choosing snapshots, threads and times from a file, and listing what there is to choose from.

use funtrace_format::clock::Ticks;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::parse::{Contents, Problem, Snapshot};
use super::ring_copy::RingCopy;

/// The default selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// The captures to keep, counted from 0. A capture is the snapshots of one or more processes
    /// that were taken together.
    pub samples: Vec<usize>,
    /// The tids to keep.
    pub threads: Vec<u64>,
    /// Drop events that are more ticks than this before their capture's newest event.
    pub max_event_age: Option<u64>,
    /// Drop events before this time, in ticks.
    pub oldest_event_time: Option<u64>,
    /// Count time from the TSC's zero, and not from the oldest event.
    pub raw_timestamps: bool,
}

impl Selection {
    pub(super) fn apply<'a>(&self, mut contents: Contents<'a>) -> Result<Contents<'a>, Problem> {
        let available = contents.captures();
        if let Some(&wanted) = self.samples.iter().find(|&&sample| sample >= available) {
            return Err(Problem::NoSuchSample { wanted, available });
        }
        let ids = contents.snapshots.iter().flat_map(|snapshot| {
            snapshot
                .copies
                .iter()
                .filter_map(|copy| Some((snapshot.process(), copy.id?.tid, copy.info)))
        });
        let chosen: Vec<_> = ids.filter(|(_, tid, _)| self.threads.contains(tid)).collect();
        if let Some(&tid) =
            self.threads.iter().find(|&&tid| chosen.iter().all(|&(_, found, _)| found != tid))
        {
            return Err(Problem::NoSuchThread(tid));
        }
        let serials: FxHashSet<_> = chosen
            .iter()
            .filter_map(|(process, _, info)| Some((*process, info.as_ref()?.serial)))
            .collect();

        let snapshots = &mut contents.snapshots;
        snapshots
            .retain(|snapshot| self.samples.is_empty() || self.samples.contains(&snapshot.capture));
        // Sorting comes after selecting, so that taking one snapshot does not sort them all.
        let copies = snapshots.par_iter_mut().flat_map(|snapshot| &mut snapshot.copies);
        copies.for_each(RingCopy::put_in_order);
        for capture in snapshots.chunk_by_mut(|a, b| a.capture == b.capture) {
            let newest = capture.iter().map(Snapshot::newest_event).max().unwrap_or_default();
            let by_age = self.max_event_age.map(|age| newest.0.saturating_sub(age));
            let cutoff = Ticks(by_age.max(self.oldest_event_time).unwrap_or(0));
            for snapshot in capture {
                snapshot.cutoff = cutoff;
            }
        }
        if !self.threads.is_empty() {
            for snapshot in snapshots {
                let process = snapshot.process();
                snapshot.copies.retain(|copy| match (copy.id, copy.info) {
                    (Some(id), _) => self.threads.contains(&id.tid),
                    (None, info) => {
                        info.is_some_and(|info| serials.contains(&(process, info.serial)))
                    }
                });
            }
        }
        contents.chosen = self.threads.clone();
        Ok(contents)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CaptureSummary {
    /// What `--samples` takes.
    pub number: usize,
    pub ticks_per_second: u64,
    /// Each process's pid and command line.
    pub processes: Vec<(u64, String)>,
    pub threads: Vec<ThreadSummary>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadSummary {
    pub pid: u64,
    pub tid: u64,
    pub name: String,
    pub events: usize,
    /// The TSC at the first event and at the last.
    pub first: u64,
    pub last: u64,
}

pub(super) fn summarize(contents: &Contents) -> Vec<CaptureSummary> {
    let summary = |capture: &[Snapshot]| CaptureSummary {
        number: capture[0].capture,
        ticks_per_second: capture[0].ticks_per_second,
        processes: capture
            .iter()
            .map(|snapshot| (snapshot.pid(), snapshot.command_line()))
            .collect(),
        threads: capture.iter().flat_map(summarize_threads).collect(),
    };
    contents.snapshots.chunk_by(|a, b| a.capture == b.capture).map(summary).collect()
}

fn summarize_threads(snapshot: &Snapshot) -> impl Iterator<Item = ThreadSummary> {
    snapshot.copies.iter().filter_map(|copy| {
        let id = copy.id?;
        let (_, last) = copy.span()?;
        let mut kept =
            copy.events().filter(|event| !event.kind.is_mark() && event.time >= snapshot.cutoff);
        let first = kept.next()?.time.0;
        let events = kept.count() + 1;
        Some(ThreadSummary {
            pid: id.pid,
            tid: id.tid,
            name: copy.name(),
            events,
            first,
            last: last.0,
        })
    })
}
