//! Where in the code a thread was, from its sampled stacks or else from its traced calls.

use funtrace_decoder::probe::{self, Sighting};
use funtrace_decoder::trace::{FunctionId, Nanos, Notes, SourceLine};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::survey::{Weighted, heaviest, range_of, tally};
use super::{lasting_calls, track_of};
use crate::digest::FramedTrace;
use crate::digest::time_range::TimeRange;
use crate::digest::track::Track;

/// The place is the innermost function that is on this share of the stacks.
const DOMINANT_SHARE: f64 = 0.6;
/// Its callees are told of if they have this share.
const NOTABLE_SHARE: f64 = 0.2;
const MIN_SAMPLES: usize = 3;
const CALLERS_OF_A_JOB: usize = 2;

#[derive(Debug, Default, Serialize)]
pub struct Place {
    /// The user's functions, the outermost first.
    pub path: Vec<String>,
    /// In the last of them, as `file:line`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<String>,
    /// The function of a system library that the last of them had called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub library_call: Option<String>,
    /// For running code, how many samples were in this place, and how many there were.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub samples: Option<(u64, u64)>,
    /// The functions that had many of those samples, with their numbers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub callees: Vec<(String, u64)>,
}

impl Place {
    pub fn own_function(&self) -> Option<&str> {
        self.path.last().map(String::as_str)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Spot<'a> {
    function: FunctionId,
    line: Option<&'a SourceLine>,
    is_own: bool,
}

/// The outermost first. It has a library's frames only where that was last called.
type Stack<'a> = Vec<Spot<'a>>;

/// Finds the places of one thread.
pub struct Places<'a> {
    framed: &'a FramedTrace<'a>,
    track: Option<&'a Track<'a>>,
    /// The calls around this range are left out.
    frame: Option<TimeRange>,
}

impl<'a> Places<'a> {
    pub fn new(framed: &'a FramedTrace<'a>, tid: u64, frame: Option<TimeRange>) -> Places<'a> {
        Places { framed, track: track_of(framed, tid), frame }
    }

    pub fn is_of_frame(&self) -> bool {
        self.frame.is_some()
    }

    pub fn own_function(&self, sighting: &Sighting) -> Option<FunctionId> {
        self.stack(sighting).iter().rfind(|spot| spot.is_own).map(|spot| spot.function)
    }

    pub fn of_wait(&self, wait: &[Weighted]) -> Place {
        let stacks = wait.iter().map(|&(sighting, time)| (self.stack(sighting), time));
        heaviest(stacks).map(|(stack, _)| self.place(&stack)).unwrap_or_default()
    }

    /// Improves the place of a thread that another waited for during `range`, by its traced calls.
    pub fn refine(&self, place: &mut Place, range: TimeRange) {
        let calls: Vec<_> =
            self.track.into_iter().flat_map(|it| lasting_calls(it, range)).collect();
        if place.path.is_empty() && place.library_call.is_none() {
            *place =
                self.place(&calls.iter().map(|it| self.spot(it.function, None)).collect::<Stack>());
        }
        // A long path begins with the thread's main loop, which says less than the job in it.
        let job = calls.iter().find(|call| !call.notes().contains(Notes::RUNNING));
        let job = job.map(|call| &self.framed.trace[call.function].name);
        let depth = place.path.iter().position(|name| Some(name) == job).unwrap_or(0);
        place.path.drain(..depth.saturating_sub(CALLERS_OF_A_JOB));
    }

    pub fn of_samples(&self, running: &[Weighted]) -> Place {
        let sampled = running.iter().filter(|(sighting, _)| sighting.stack.is_some());
        let is_sampled = sampled.clone().count() >= MIN_SAMPLES;
        let stacks: Vec<(Stack, u64)> = if is_sampled {
            sampled.map(|(sighting, _)| (self.stack(sighting), 1)).collect()
        } else {
            let middle = |sighting| range_of(sighting).middle();
            running.iter().map(|&(sighting, time)| (self.traced(middle(sighting)), time)).collect()
        };
        let total: f64 = stacks.iter().map(|&(_, weight)| weight as f64).sum();
        let mut weights: FxHashMap<FunctionId, f64> = FxHashMap::default();
        for (stack, weight) in &stacks {
            for function in stack.iter().map(|spot| spot.function).collect::<FxHashSet<_>>() {
                *weights.entry(function).or_default() += *weight as f64;
            }
        }
        let is_dominant = |spot: &Spot| weights[&spot.function] >= total * DOMINANT_SHARE;
        let cut = stacks.iter().filter_map(|(stack, weight)| {
            Some((stack.split_at(stack.iter().rposition(is_dominant)? + 1), *weight))
        });
        let ends =
            cut.clone().filter_map(|((outer, _), weight)| Some((outer.last()?.function, weight)));
        let Some((function, _)) = heaviest(ends) else { return Place::default() };
        let there =
            cut.filter(|((outer, _), _)| outer.last().is_some_and(|it| it.function == function));
        let outer = heaviest(there.clone().map(|((outer, _), weight)| (outer, weight)));
        let mut place = outer.map(|(outer, _)| self.place(outer)).unwrap_or_default();
        if is_sampled {
            place.samples = Some((weights[&function] as u64, total as u64));
            let callees =
                there.filter_map(|((_, inner), weight)| Some((inner.first()?.function, weight)));
            let notable =
                tally(callees).into_iter().filter(|it| it.1 as f64 >= total * NOTABLE_SHARE);
            place.callees =
                notable.map(|(callee, count)| (self.framed.name(callee), count)).collect();
        }
        place
    }

    fn place(&self, stack: &[Spot]) -> Place {
        let own = || stack.iter().filter(|spot| spot.is_own);
        let line = own().next_back().and_then(|spot| spot.line);
        Place {
            path: own().map(|spot| self.framed.name(spot.function)).collect(),
            line: line.map(|SourceLine { file, line }| format!("{file}:{line}")),
            library_call: stack
                .last()
                .filter(|it| !it.is_own)
                .map(|it| self.framed.name(it.function)),
            ..Place::default()
        }
    }

    fn spot(&self, function: FunctionId, line: Option<&'a SourceLine>) -> Spot<'a> {
        Spot { function, line, is_own: self.framed.is_own(function, line) }
    }

    /// The traced calls at a time, from the innermost one that began before the frame.
    fn traced(&self, time: Nanos) -> Stack<'a> {
        let time = self.frame.map_or(time, |frame| time.min(frame.end - Nanos(1)).max(frame.start));
        let calls = self.track.map(|track| track.stack_at(time)).unwrap_or_default();
        let around = self.frame.and_then(|frame| {
            let first = calls.iter().position(|call| Some(call.function) == self.framed_function());
            first.or(calls.iter().rposition(|call| call.start <= frame.start))
        });
        calls[around.unwrap_or(0)..].iter().map(|call| self.spot(call.function, None)).collect()
    }

    fn framed_function(&self) -> Option<FunctionId> {
        self.framed.frames.focus.map(|focus| focus.function)
    }

    fn stack(&self, sighting: &Sighting) -> Stack<'a> {
        let trace = self.framed.trace;
        let is_hook = |function: FunctionId| probe::is_hook(&trace[function].name);
        let frames: Vec<_> = trace.probes.stack(sighting).collect();
        // The runtime's stand-ins for library functions have no lines, unlike the code around them.
        let with_lines = frames.iter().filter(|frame| frame.line.is_some());
        let modules_with_lines: Vec<_> = with_lines.map(|it| &trace[it.function].module).collect();
        let mut sampled: Stack = Vec::new();
        for frame in frames.iter().filter(|frame| !is_hook(frame.function)) {
            let mut spot = self.spot(frame.function, frame.line.as_ref());
            spot.is_own &= spot.line.is_some()
                || self.framed.is_hooked[spot.function.0 as usize]
                || !modules_with_lines.contains(&&trace[spot.function].module);
            sampled.push(spot);
        }
        let after_own = sampled.iter().rposition(|spot| spot.is_own).map_or(0, |last| last + 1);
        let has_name = |spot: &&Spot| !trace[spot.function].name.contains("+0x");
        let mut library = sampled[after_own..].iter().filter(has_name).copied();
        let library_call = if after_own == 0 { library.next_back() } else { library.next() };

        // A sampled stack may lack its outer frames, and has those around the frame.
        let mut stack = self.traced(sighting.seen);
        let is_whole = sampled.first().is_some_and(|outermost| !outermost.is_own)
            && sampled.iter().any(|spot| spot.is_own);
        stack.retain(|spot| spot.is_own);
        sampled.retain(|spot| spot.is_own);
        let common = stack.iter().enumerate().find_map(|(depth, traced)| {
            Some((depth, sampled.iter().position(|spot| spot.function == traced.function)?))
        });
        let (traced_depth, sampled_depth) = match common {
            Some((depth, _)) if self.frame.is_none() => (depth, 0),
            common => common.unwrap_or((stack.len(), 0)),
        };
        stack.truncate(if is_whole { 0 } else { traced_depth });
        stack.extend(&sampled[sampled_depth..]);
        stack.extend(library_call);
        stack
    }
}
