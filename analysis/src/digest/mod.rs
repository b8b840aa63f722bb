//! `funtrace digest`: why the slow frames of a trace were slow.

mod cause;
mod choose;
mod cover;
mod frames;
mod gpu;
mod input;
mod lane;
mod markdown;
mod session;
mod slices;
mod stacks;
mod summary;
#[cfg(test)]
mod tests;
mod threads;

use std::path::PathBuf;

use funtrace_decoder::names::{FunctionName, Pattern, nearest_names};
use funtrace_decoder::trace::{FunctionId, Nanos, Trace};
use serde::Serialize;

use crate::load::{Marks, Problem};
use crate::text::escape::{terminal, truncate};
use cover::Stretch;
use frames::Frames;
use lane::Lane;
use summary::Capture;

#[derive(Debug, Default)]
pub struct Options {
    /// The function whose calls are the frames.
    pub frame: Option<String>,
    /// How many slow frames to list.
    pub frames: usize,
    /// The length of the other lists.
    pub top: usize,
    /// More names of waits.
    pub waits: Vec<Pattern>,
    pub summary: Option<PathBuf>,
    pub stacks: Option<PathBuf>,
}

/// Its fields are those of the JSON, so they keep their names.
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
    #[serde(skip_serializing_if = "Option::is_none")]
    capture: Option<Capture>,
    culled: Vec<String>,
    /// The time within frames whose calls were overwritten, summed over the threads.
    lost_ns: u64,
    frames: FrameFacts,
    slowest_frames: Vec<slices::SlowFrame>,
    threads: Vec<threads::ThreadTimes>,
    slices: Vec<slices::MeanSlices>,
    waits: Vec<threads::LongWait>,
    gpu_batches: Vec<gpu::GpuBatch>,
}

#[derive(Debug, Serialize)]
struct FrameFacts {
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<String>,
    chosen_by: Choice,
    count: usize,
    p50_ns: u64,
    p90_ns: u64,
    p99_ns: u64,
    max_ns: u64,
    typical_ns: u64,
    /// By `run --slowest`, which keeps only some of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    calls_seen: Option<u64>,
    left_out: usize,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
enum Choice {
    Flag,
    Slowest,
    Presents,
    Guess,
}

impl Digest {
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("every key is a string") + "\n"
    }
}

/// A trace cut into frames: what every section is worked out from.
struct Scene<'a> {
    trace: &'a Trace,
    lanes: Vec<Lane<'a>>,
    frames: Frames,
    /// By function.
    is_wait: Vec<bool>,
    /// By function: whether its hooks were off during some frame.
    is_culled: Vec<bool>,
}

impl Scene<'_> {
    fn name(&self, function: FunctionId) -> String {
        self.trace[function].name.clone()
    }
}

impl Timeline {
    fn new(
        trace: &Trace,
        marks: &Marks,
        capture: Option<Capture>,
        options: &Options,
    ) -> Result<Timeline, Problem> {
        let is_wait = lane::wait_functions(trace, &options.waits);
        let lanes = lane::lanes(trace, marks, &is_wait);
        let (frames, chosen_by) = find_frames(trace, marks, &lanes, capture.as_ref(), options)?;
        let (mut is_culled, mut culled) = (vec![false; trace.functions.len()], Vec::new());
        for culling in &trace.culled {
            let off =
                Stretch { start: culling.from, end: culling.until.unwrap_or(Nanos(u64::MAX)) };
            if frames.cover.within(off) > Nanos(0)
                && !std::mem::replace(&mut is_culled[culling.function.0 as usize], true)
            {
                culled.push(trace[culling.function].name.clone());
            }
        }
        let gaps = trace.threads.iter().flat_map(|thread| &thread.gaps);
        let lost = gaps.fold(Nanos(0), |lost, &(start, end)| {
            lost + frames.cover.within(Stretch { start, end })
        });
        let scene = &Scene { trace, lanes, frames, is_wait, is_culled };
        let (frames, top) = (&scene.frames, options.top);
        Ok(Timeline {
            cause: cause::Verdict::new(scene, options.frames),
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
            slowest_frames: slices::slowest_frames(scene, options.frames, top),
            threads: threads::thread_times(scene, marks),
            slices: slices::mean_slices(scene, top),
            waits: threads::longest_waits(scene, top),
            gpu_batches: gpu::largest_batches(scene, marks, top),
        })
    }
}

fn find_frames(
    trace: &Trace,
    marks: &Marks,
    lanes: &[Lane],
    capture: Option<&Capture>,
    options: &Options,
) -> Result<(Frames, Choice), Problem> {
    let calls_of = |name: &str| {
        let names = || trace.functions.iter().map(|function| function.name.as_str());
        let mut wanted = FunctionName::new(name);
        wanted.prefer_exact(names());
        let is_wanted: Vec<bool> = names().map(|name| wanted.matches(name)).collect();
        let focus = trace.focus.filter(|focus| is_wanted[focus.function.0 as usize]);
        Frames::of_calls(trace, name, &is_wanted, focus)
    };
    if let Some(name) = &options.frame {
        return Ok((calls_of(name).ok_or_else(|| no_such_call(trace, name))?, Choice::Flag));
    }
    let window = capture.and_then(|capture| capture.window.as_ref());
    (trace.focus.and_then(|focus| Some((calls_of(&trace[focus.function].name)?, Choice::Slowest))))
        .or_else(|| Some((Frames::of_presents(marks, window)?, Choice::Presents)))
        .or_else(|| Some((calls_of(&trace[choose::choose(trace, lanes)?].name)?, Choice::Guess)))
        .ok_or_else(|| {
            Problem::Unusable("it holds no calls, and no two `present` events".to_owned())
        })
}

fn no_such_call(trace: &Trace, wanted: &str) -> Problem {
    let mut is_called = vec![false; trace.functions.len()];
    for call in trace.threads.iter().flat_map(|thread| &thread.calls) {
        is_called[call.function.0 as usize] = true;
    }
    let called = trace.functions.iter().zip(is_called).filter(|&(_, is_called)| is_called);
    let names = called.map(|(function, _)| lane::bare(&function.name));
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
fn first_by<T, Key: Ord>(mut items: Vec<T>, count: usize, key: impl Fn(&T) -> Key) -> Vec<T> {
    if count < items.len() {
        items.select_nth_unstable_by_key(count, &key);
        items.truncate(count);
    }
    items.sort_by_key(key);
    items
}
