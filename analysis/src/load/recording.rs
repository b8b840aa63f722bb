//! FUNTRACE files. The decoder reads them; this tells the monitor how far it is.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use funtrace_decoder::recording::{Recording, Sample, Selection};
use funtrace_decoder::sums::CallSums;
use funtrace_decoder::symbols::Search;
use funtrace_decoder::trace::{FunctionId, Nanos};
use rustc_hash::FxHashMap;

use super::{Input, Monitor, Problem, Stream};
use crate::profile::{FrameId, Thread};
use crate::{CostEvent, Profile};

/// What is kept of a file's calls.
#[derive(Clone, Copy)]
pub enum Detail {
    Calls,
    /// Only their profile, which takes far less memory. What was probed has its place only among
    /// the calls, so a file with probes keeps them.
    Sums,
}

/// If `file` is given, it holds the same bytes as the stream, and is mapped instead.
pub fn read(
    name: &str,
    stream: Stream,
    file: Option<&Path>,
    search: &Search,
    detail: Detail,
) -> Result<Input, Problem> {
    let monitor = stream.monitor();
    monitor.set_sample_noun("event");
    let (recording, unread_bytes) = match file {
        Some(path) => (
            Recording::open(path)?,
            path.metadata()?.len().saturating_sub(stream.unread().len() as u64),
        ),
        None => (Recording::from_bytes(name, read_whole(stream, search)?)?, 0),
    };
    let partial = Mutex::new(PartialProfile::default());
    let watcher = |sample: &Sample| {
        let share = sample.events as f64 / sample.all_events.max(1) as f64;
        monitor.add_bytes_read((share * unread_bytes as f64) as u64);
        match partial.lock().unwrap_or_else(PoisonError::into_inner).add(sample, monitor) {
            Ok(()) => ControlFlow::Continue(()),
            Err(_) => ControlFlow::Break(()),
        }
    };
    let input = match detail {
        Detail::Sums if !recording.has_probes() => {
            let (trace, sums) = recording.summed_trace(search, &watcher)?;
            let work: Vec<_> = sums.iter().map(CallSums::work).collect();
            Profile::from_sums(&trace, sums, &trace.parked_threads_by(&work)).into()
        }
        Detail::Sums | Detail::Calls => {
            let trace = recording.watched_trace(&Selection::default(), search, &watcher)?;
            Input::Trace(trace.into(), Box::default())
        }
    };
    monitor.check()?;
    Ok(input)
}

/// Reads a pipe or a compressed file. Meanwhile, a partial profile holds its whole snapshots.
fn read_whole(stream: Stream, search: &Search) -> Result<Vec<u8>, Problem> {
    let monitor = stream.monitor();
    stream.into_bytes(|bytes| {
        monitor.report_later(0, Nanos(0), || {
            let (bytes, search) = (bytes.to_vec(), search.clone());
            move || {
                let trace = Recording::from_bytes("", bytes)
                    .and_then(|start| start.trace(&Selection::default(), &search));
                trace.map(|trace| Profile::from_trace(&trace)).unwrap_or_default()
            }
        })
    })
}

/// An estimate of the profile so far, from the decoder's samples.
#[derive(Default)]
struct PartialProfile {
    events: u64,
    latest: Nanos,
    /// The time that is not in `profile` yet, by thread name, thread id and stack. Looking up
    /// function names is slow, so it waits until a partial profile is requested.
    pending: FxHashMap<(String, u64, Vec<FunctionId>), Nanos>,
    frames: FxHashMap<FunctionId, FrameId>,
    profile: Profile,
}

impl PartialProfile {
    fn add(&mut self, sample: &Sample, monitor: &Monitor) -> Result<(), Problem> {
        self.events += sample.events;
        self.latest = self.latest.max(sample.time);
        if sample.weight > Nanos(0) && monitor.has_partial_requests() {
            let key = (sample.thread.name.clone(), sample.thread.tid, sample.stack.to_vec());
            let weight = self.pending.entry(key).or_default();
            *weight = *weight + sample.weight;
        }
        monitor.report(self.events, self.latest, || self.estimate(sample))
    }

    fn estimate(&mut self, sample: &Sample) -> Profile {
        let PartialProfile { pending, frames, profile, .. } = self;
        for ((name, tid, stack), weight) in pending.drain() {
            let event = profile.add_event(CostEvent::TIME);
            let thread = profile.add_thread(Thread { name, tid: Some(tid) });
            let mut innermost = None;
            for id in stack {
                let frame = *frames
                    .entry(id)
                    .or_insert_with(|| profile.add_function(&(sample.describe)(id)));
                innermost = Some(profile.add_node(thread, innermost, frame));
            }
            if let Some(node) = innermost {
                profile.add_cost(node, event, weight.into());
            }
        }
        profile.clone()
    }
}
