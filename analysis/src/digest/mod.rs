//! `funtrace digest`: why the slow frames of a trace were slow.
//!
//! A frame is the unit of work that the trace is cut into: one call of a function such as a request
//! handler, or the time between two `present` events. A slice is a call, or any other named span of
//! time in a Chrome trace.

mod cause;
mod choose;
mod context;
mod frames;
mod gpu;
mod incident;
mod input;
mod main_frame;
pub mod markdown;
mod session;
mod slices;
mod stacks;
mod summary;
#[cfg(test)]
mod tests;
mod threads;
mod time_range;
mod track;

use std::path::PathBuf;

use funtrace_decoder::names::{FunctionName, Pattern, nearest_names};
use funtrace_decoder::state_filter::{NO_STATES, StateKind, TimeInStates};
use funtrace_decoder::trace::{FunctionId, Nanos, SourceLine, Trace};
use rustc_hash::FxHashSet;
use serde::Serialize;

use crate::filter::is_own_function;
use crate::load::{Marks, Problem};
use crate::text::escape::{printable_json, terminal, truncate};
use frames::{FrameKind, Frames};
pub use incident::IncidentSummary;
use summary::Capture;
use time_range::TimeRange;
use track::Track;

#[derive(Debug, Default)]
pub struct Options {
    /// The function whose calls are the frames.
    pub frame: Option<String>,
    /// How many slow frames to list.
    pub frames: usize,
    /// How many rows the other lists have.
    pub top: usize,
    /// Slices that match these count as waits too.
    pub waits: Vec<Pattern>,
    /// Leave the parked threads out of the tables.
    pub hides_parked: bool,
    /// The tables of slices and waits count only the time in these states. Empty for all the time.
    pub states: Vec<StateKind>,
    pub summary: Option<PathBuf>,
    pub stacks: Option<PathBuf>,
}

/// The fields' names are the keys of the JSON output, so they must not change.
#[derive(Debug, Serialize)]
pub struct Digest {
    input: String,
    #[serde(flatten)]
    body: Body,
    #[serde(skip_serializing_if = "Option::is_none")]
    stacks: Option<stacks::Stacks>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
enum Body {
    Timeline(Box<Timeline>),
    Session(session::Session),
}

#[derive(Debug, Serialize)]
struct Timeline {
    cause: cause::Verdict,
    #[serde(skip)]
    main_frame: main_frame::MainFrame,
    /// When and where the slowest frame began.
    #[serde(skip_serializing_if = "Option::is_none")]
    recorded: Option<context::Recorded>,
    #[serde(skip_serializing_if = "Option::is_none")]
    capture: Option<Capture>,
    culled: Vec<String>,
    /// The time within frames that falls in gaps between snapshots, summed over the threads.
    lost_ns: u64,
    frames: FrameFacts,
    slowest_frames: Vec<slices::SlowFrame>,
    threads: Vec<threads::ThreadTimes>,
    /// The names of the parked threads that the tables leave out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    left_out_threads: Vec<String>,
    /// As `--state` has them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    states: Vec<&'static str>,
    slices: Vec<slices::MeanSlices>,
    waits: Vec<threads::LongWait>,
    gpu_batches: Vec<gpu::GpuBatch>,
}

#[derive(Debug, Serialize)]
struct FrameFacts {
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<String>,
    chosen_by: FrameSource,
    count: usize,
    p50_ns: u64,
    p90_ns: u64,
    p99_ns: u64,
    max_ns: u64,
    typical_ns: u64,
    /// The number of calls that `run --slowest` saw. It keeps only some of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    calls_seen: Option<u64>,
    left_out: usize,
}

/// What decided where the frames are.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
enum FrameSource {
    Flag,
    Incident,
    Stall,
    Slowest,
    Presents,
    Guess,
}

impl Digest {
    pub fn to_json(&self) -> String {
        printable_json(serde_json::to_string_pretty(self).expect("every key is a string")) + "\n"
    }
}

/// A trace that is cut into frames. Every section of the digest is computed from it.
struct FramedTrace<'a> {
    trace: &'a Trace,
    tracks: Vec<Track<'a>>,
    frames: Frames,
    /// For each function, whether its name says that it waits.
    is_wait: Vec<bool>,
    /// For each function, whether its hooks were off during some frame.
    is_culled: Vec<bool>,
    /// For each function, whether it has hooks, be they on or culled.
    is_hooked: Vec<bool>,
    hooked_modules: FxHashSet<&'a str>,
}

impl FramedTrace<'_> {
    /// `line` is where it was seen, if that is known.
    fn is_own(&self, function: FunctionId, line: Option<&SourceLine>) -> bool {
        let function = &self.trace[function];
        let file = line.or(function.source.as_ref()).map_or("", |source| &source.file);
        let mut module = function.module.as_deref().unwrap_or_default();
        // A traced module is the user's in whatever folder it is installed.
        if self.hooked_modules.contains(module) {
            module = module.rsplit('/').next().unwrap_or_default();
        }
        is_own_function(&function.name, module, file)
    }

    fn name(&self, function: FunctionId) -> String {
        self.trace[function].name.clone()
    }
}

fn hooked_functions(trace: &Trace) -> Vec<bool> {
    let mut is_hooked = vec![false; trace.functions.len()];
    let called = trace.threads.iter().flat_map(|thread| &thread.calls).map(|call| call.function);
    for function in called.chain(trace.culled.iter().map(|culling| culling.function)) {
        is_hooked[function.0 as usize] = true;
    }
    is_hooked
}

impl Timeline {
    fn new(
        trace: &Trace,
        marks: &Marks,
        capture: Option<Capture>,
        options: &Options,
    ) -> Result<Timeline, Problem> {
        let is_wait = track::wait_functions(trace, &options.waits);
        let mut tracks = track::index_threads(trace, marks, &is_wait);
        let (frames, chosen_by) = find_frames(trace, marks, &tracks, capture.as_ref(), options)?;
        if options.hides_parked {
            for (track, is_parked) in tracks.iter_mut().zip(trace.parked_threads()) {
                track.is_left_out = is_parked;
            }
            for frame in &frames.all {
                tracks[frame.track].is_left_out = false;
            }
        }
        if !options.states.is_empty() {
            let times = TimeInStates::of_threads(trace, &options.states);
            let times = times.ok_or_else(|| Problem::Unusable(NO_STATES.to_owned()))?;
            tracks.iter_mut().zip(times).for_each(|(track, times)| track.counted = Some(times));
        }
        let left_out = tracks.iter().filter(|track| track.is_left_out);
        let left_out_threads = left_out.map(|track| track.thread.name.clone()).collect();
        let mut is_culled = vec![false; trace.functions.len()];
        let mut culled = Vec::new();
        for culling in &trace.culled {
            let off =
                TimeRange { start: culling.from, end: culling.until.unwrap_or(Nanos(u64::MAX)) };
            let function = culling.function.0 as usize;
            if frames.covered.overlap(off) > Nanos(0) && !is_culled[function] {
                is_culled[function] = true;
                culled.push(trace[culling.function].name.clone());
            }
        }
        let gaps = trace.threads.iter().flat_map(|thread| trace.losses(thread));
        let lost = gaps.fold(Nanos(0), |lost, &(start, end)| {
            lost + frames.covered.overlap(TimeRange { start, end })
        });
        let is_hooked = hooked_functions(trace);
        let hooked = trace.functions.iter().zip(&is_hooked).filter(|&(_, &is_hooked)| is_hooked);
        let hooked_modules = hooked.filter_map(|(it, _)| it.module.as_deref()).collect();
        let framed =
            &FramedTrace { trace, tracks, frames, is_wait, is_culled, is_hooked, hooked_modules };
        let frames = &framed.frames;
        let top = options.top;
        let cause = cause::Verdict::new(framed, options.frames);
        Ok(Timeline {
            main_frame: main_frame::MainFrame::of(framed, &cause),
            cause,
            recorded: frames
                .slowest(1)
                .first()
                .and_then(|frame| context::Recorded::of(trace, frame)),
            capture,
            culled,
            lost_ns: lost.0,
            frames: FrameFacts {
                function: frames.function.clone(),
                chosen_by,
                count: frames.all.len(),
                p50_ns: frames.percentiles.p50.0,
                p90_ns: frames.percentiles.p90.0,
                p99_ns: frames.percentiles.p99.0,
                max_ns: frames.percentiles.max.0,
                typical_ns: frames.typical.0,
                calls_seen: frames.focus.map(|all| all.calls),
                left_out: frames.left_out,
            },
            slowest_frames: slices::slowest_frames(framed, options.frames, top),
            threads: threads::thread_times(framed, marks),
            left_out_threads,
            states: options.states.iter().map(|state| state.name()).collect(),
            slices: slices::mean_slices(framed, top),
            waits: threads::longest_waits(framed, top),
            gpu_batches: gpu::largest_batches(framed, marks, top),
        })
    }
}

fn find_frames(
    trace: &Trace,
    marks: &Marks,
    tracks: &[Track],
    capture: Option<&Capture>,
    options: &Options,
) -> Result<(Frames, FrameSource), Problem> {
    let calls_of = |name: &str| {
        let names = || trace.functions.iter().map(|function| function.name.as_str());
        let mut wanted = FunctionName::new(name);
        wanted.prefer_exact(names());
        let is_wanted: Vec<bool> = names().map(|name| wanted.matches(name)).collect();
        let focus = trace.focus.iter().copied().find(|focus| is_wanted[focus.function.0 as usize]);
        Frames::of_calls(trace, name, &is_wanted, focus)
    };
    if let Some(name) = &options.frame {
        return Ok((calls_of(name).ok_or_else(|| no_such_call(trace, name))?, FrameSource::Flag));
    }
    if let Some(frames) = incident::frames(trace) {
        let is_stall = frames.kind == FrameKind::Rounds;
        return Ok((frames, if is_stall { FrameSource::Stall } else { FrameSource::Incident }));
    }
    if let Some(focus) = trace.focus.first()
        && let Some(frames) = calls_of(&trace[focus.function].name)
    {
        return Ok((frames, FrameSource::Slowest));
    }
    let window = capture.and_then(|capture| capture.window.as_ref());
    if let Some(frames) = Frames::of_presents(marks, window) {
        return Ok((frames, FrameSource::Presents));
    }
    if let Some(function) =
        choose::subject_of_snapshot(trace).or_else(|| choose::guess_frame_function(trace, tracks))
        && let Some(frames) = calls_of(&trace[function].name)
    {
        return Ok((frames, FrameSource::Guess));
    }
    Err(Problem::Unusable("it holds no calls, and no two `present` events".to_owned()))
}

fn no_such_call(trace: &Trace, wanted: &str) -> Problem {
    let mut is_called = vec![false; trace.functions.len()];
    for call in trace.threads.iter().flat_map(|thread| &thread.calls) {
        is_called[call.function.0 as usize] = true;
    }
    let called = trace.functions.iter().zip(is_called).filter(|&(_, is_called)| is_called);
    let names = called.map(|(function, _)| track::without_location(&function.name));
    let nearest: Vec<String> = nearest_names(wanted, names, 3)
        .into_iter()
        .map(|name| format!("`{}`", terminal(&truncate(name, 200))))
        .collect();
    let hint = if nearest.is_empty() {
        String::new()
    } else {
        format!("; the nearest names are {}", nearest.join(", "))
    };
    Problem::Unusable(format!("it holds no call of `{}`{hint}", terminal(wanted)))
}

/// The `count` items with the lowest keys, in order.
fn smallest_by_key<T, Key: Ord>(
    mut items: Vec<T>,
    count: usize,
    key: impl Fn(&T) -> Key,
) -> Vec<T> {
    if count < items.len() {
        items.select_nth_unstable_by_key(count, &key);
        items.truncate(count);
    }
    items.sort_by_key(key);
    items
}
