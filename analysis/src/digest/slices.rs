//! The largest slices: of one frame, and of the mean frame.

use std::cmp::Reverse;

use funtrace_decoder::trace::{Call, FunctionId, Nanos, Notes};
use serde::Serialize;

use super::frames::Frame;
use super::time_range::TimeRange;
use super::track::ThreadName;
use super::{FramedTrace, smallest_by_key};

/// The slices of one name on one thread.
#[derive(Debug, Serialize)]
pub struct Slices {
    pub name: String,
    pub thread: ThreadName,
    pub count: u64,
    pub time_ns: u64,
}

#[derive(Debug, Serialize)]
pub struct SlowFrame {
    pub frame: i64,
    pub thread: ThreadName,
    pub start_ns: u64,
    pub time_ns: u64,
    /// The trace holds only a part of it.
    pub cut: bool,
    pub slices: Vec<Slices>,
}

/// The slices of one name on all threads.
#[derive(Debug, Serialize)]
pub struct MeanSlices {
    pub name: String,
    pub count: u64,
    pub per_frame_ns: u64,
    pub longest_ns: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub count: u64,
    pub time: Nanos,
    longest: Nanos,
    /// The thread and the end of the latest slice. A recursive call is within that, and adds no time.
    latest: (usize, Nanos),
}

/// Adds up calls by function. The calls must come one thread after another, each in order of start.
pub struct Tally {
    sums: Vec<Sum>,
    seen: Vec<FunctionId>,
}

impl Tally {
    pub fn new(framed: &FramedTrace) -> Tally {
        Tally { sums: vec![Sum::default(); framed.trace.functions.len()], seen: Vec::new() }
    }

    #[inline]
    pub fn add(&mut self, track: usize, call: &Call, time: Nanos) {
        if time == Nanos(0) {
            return;
        }
        let sum = &mut self.sums[call.function.0 as usize];
        if sum.count == 0 {
            self.seen.push(call.function);
        }
        sum.count += 1;
        if (track, call.start) >= sum.latest {
            sum.time = sum.time + time;
            sum.longest = sum.longest.max(time);
            sum.latest = (track, call.end);
        }
    }

    /// Returns the `top` largest sums, and resets the tally.
    pub fn take(&mut self, top: usize) -> Vec<(FunctionId, Sum)> {
        let sums =
            self.seen.drain(..).map(|id| (id, std::mem::take(&mut self.sums[id.0 as usize])));
        let sums = smallest_by_key(sums.enumerate().collect(), top, |&(seen, (_, sum))| {
            (Reverse(sum.time), seen)
        });
        sums.into_iter().map(|(_, sum)| sum).collect()
    }
}

pub fn slowest_frames(framed: &FramedTrace, count: usize, top: usize) -> Vec<SlowFrame> {
    let mut tally = Tally::new(framed);
    let describe = |frame: &Frame| SlowFrame {
        frame: frame.number,
        thread: framed.tracks[frame.track].name(),
        start_ns: frame.range.start.0,
        time_ns: frame.length().0,
        cut: frame.is_cut,
        slices: slices_of(framed, frame, &mut tally, top),
    };
    framed.frames.slowest(count).into_iter().map(describe).collect()
}

fn slices_of(framed: &FramedTrace, frame: &Frame, tally: &mut Tally, top: usize) -> Vec<Slices> {
    let mut found = Vec::new();
    for (index, track) in framed.tracks.iter().enumerate().filter(|(_, track)| !track.is_left_out) {
        let add = |call: &Call| {
            tally.add(index, call, track.counted_time(TimeRange::of(call).clip(frame.range)));
        };
        match frame.call {
            None => track.calls_during(frame.range).for_each(add),
            Some(call) if index == frame.track => track.calls_under(call).for_each(add),
            Some(_) => {
                // Of the calls that last through the frame, only the innermost says anything.
                let stack = track.stack_at(frame.range.start);
                let lasting = stack.iter().rfind(|call| call.end >= frame.range.end);
                let depth = lasting.map_or(0, |call| call.depth());
                track.calls_during(frame.range).filter(|call| call.depth() >= depth).for_each(add);
            }
        }
        found.extend(tally.take(top).into_iter().map(|(function, sum)| (index, function, sum)));
    }
    found.sort_by_key(|&(track, _, sum)| (Reverse(sum.time), track != frame.track));
    let describe = |&(track, function, sum): &(usize, FunctionId, Sum)| Slices {
        name: framed.name(function),
        thread: framed.tracks[track].name(),
        count: sum.count,
        time_ns: sum.time.0,
    };
    found.iter().take(top).map(describe).collect()
}

pub fn mean_slices(framed: &FramedTrace, top: usize) -> Vec<MeanSlices> {
    let frames = &framed.frames;
    let mut tally = Tally::new(framed);
    // The callers of a frame, and the loops of other threads, would fill the list and say nothing.
    let too_long = if frames.function.is_some() { frames.percentiles.max } else { Nanos(u64::MAX) };
    let first = &frames.all[0];
    let function = first.call.map(|call| framed.tracks[first.track].thread.calls[call].function);
    let mut own_calls = vec![Vec::new(); framed.tracks.len()];
    for frame in &frames.all {
        own_calls[frame.track].extend(frame.call);
    }
    for (index, (track, own_calls)) in framed.tracks.iter().zip(own_calls).enumerate() {
        if track.is_left_out {
            continue;
        }
        let calls = &track.thread.calls;
        let mut time_in_frames = frames.covered.overlap_cursor();
        let mut own_calls = own_calls.into_iter().peekable();
        for (position, call) in calls.iter().enumerate() {
            own_calls.next_if_eq(&position);
            let holds_frame = Some(call.function) == function
                || own_calls.peek().is_some_and(|&next| calls[next].start < call.end);
            let outlasts_trace = call.notes().contains(Notes::ENTRY_LOST | Notes::RUNNING);
            if !holds_frame && !outlasts_trace && call.duration() <= too_long {
                let range = TimeRange::of(call);
                let time = match track.counted {
                    None => time_in_frames(range),
                    Some(_) => (frames.covered.within(range))
                        .fold(Nanos(0), |sum, part| sum + track.counted_time(part)),
                };
                tally.add(index, call, time);
            }
        }
    }
    let describe = |(function, sum): (FunctionId, Sum)| MeanSlices {
        name: framed.name(function),
        count: sum.count,
        per_frame_ns: frames.mean(sum.time),
        longest_ns: sum.longest.0,
    };
    tally.take(top).into_iter().map(describe).collect()
}
