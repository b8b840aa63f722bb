//! How each thread spends the frames, and the longest waits.

use std::cmp::Reverse;

use funtrace_decoder::thread_states::{Reason, Waker};
use funtrace_decoder::trace::Nanos;
use serde::Serialize;

use super::slices::Tally;
use super::time_range::{TimeRange, TimeSet};
use super::track::{ThreadName, Track, Wait, WaitKind};
use super::{FramedTrace, smallest_by_key};
use crate::load::Marks;

/// How one thread spends the mean frame.
#[derive(Debug, Serialize)]
pub struct ThreadTimes {
    pub thread: ThreadName,
    pub busy_ns: u64,
    pub waiting_ns: u64,
    /// In calls, while nothing shows whether the thread was working.
    pub unknown_ns: u64,
    pub untraced_ns: u64,
    /// Without thread states, waits are known only by their names.
    pub has_states: bool,
    #[serde(flatten)]
    pub counters: Option<Counters>,
    pub outermost: Vec<Outermost>,
}

/// The time in slices that were too short to record, which the trace sums up in counters.
#[derive(Debug, Serialize)]
pub struct Counters {
    pub counters_ns: u64,
    /// In the whole trace.
    pub counters_total_ns: u64,
}

#[derive(Debug, Serialize)]
pub struct Outermost {
    pub name: String,
    pub per_frame_ns: u64,
}

#[derive(Debug, Serialize)]
pub struct LongWait {
    /// The slice, or with thread states the innermost call at the time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub thread: ThreadName,
    pub start_ns: u64,
    pub time_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frame: Option<i64>,
    pub state: Activity,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub woken_by: Option<ThreadName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preempted_by: Option<ThreadName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Running,
    Asleep,
    Uninterruptible,
    Stopped,
    WaitingForCpu,
    /// In a slice whose name says that it waits.
    Waiting,
    Unknown,
}

impl From<&WaitKind> for Activity {
    fn from(kind: &WaitKind) -> Activity {
        match kind {
            WaitKind::Named(_) => Activity::Waiting,
            WaitKind::Asleep { reason: Reason::Uninterruptible, .. } => Activity::Uninterruptible,
            WaitKind::Asleep { reason: Reason::Stopped, .. } => Activity::Stopped,
            WaitKind::Asleep { .. } => Activity::Asleep,
            WaitKind::Cpu { .. } => Activity::WaitingForCpu,
        }
    }
}

/// The busiest first. Threads that have nothing in any frame are left out.
pub fn thread_times(framed: &FramedTrace, marks: &Marks) -> Vec<ThreadTimes> {
    let frames = &framed.frames;
    let mut tally = Tally::new(framed);
    let mut threads = Vec::new();
    for (track, counted) in framed.tracks.iter().zip(counter_sums(framed, marks)) {
        if track.is_left_out {
            continue;
        }
        let mut time_in_frames = frames.covered.overlap_cursor();
        let mut accounted: Vec<TimeRange> = Vec::new();
        for call in track.thread.calls.iter().filter(|call| call.depth() == 0) {
            tally.add(0, call, time_in_frames(TimeRange::of(call)));
            accounted.push(TimeRange::of(call));
        }
        let waits = track.waits.iter().map(|wait| wait.range);
        accounted.extend(waits.clone());
        accounted.sort_by_key(|range| range.start);
        let waiting = total_overlap(waits, &frames.covered);
        let accounted = TimeSet::from_iter(accounted);
        // Other tools' slices are taken at their word, since a track need not be a thread.
        let unknown = if marks.is_foreign {
            Nanos(0)
        } else {
            unknown_time(track, &accounted, &frames.covered)
        };
        let accounted = total_overlap(accounted.ranges(), &frames.covered);
        let outermost = tally.take(2).into_iter().map(|(function, sum)| Outermost {
            name: framed.name(function),
            per_frame_ns: frames.mean(sum.time),
        });
        if accounted + counted > Nanos(0) {
            threads.push(ThreadTimes {
                thread: track.name(),
                busy_ns: frames.mean(accounted - waiting - unknown),
                waiting_ns: frames.mean(waiting),
                unknown_ns: frames.mean(unknown),
                has_states: track.has_states(),
                untraced_ns: frames.mean(frames.covered.length() - accounted),
                counters: (!marks.counters.is_empty()).then(|| Counters {
                    counters_ns: frames.mean(counted),
                    counters_total_ns: counted.0,
                }),
                outermost: outermost.collect(),
            });
        }
    }
    threads.sort_by_key(|thread| Reverse(thread.busy_ns));
    threads
}

/// The time in frames and in calls that is neither observed nor in a call that is named as a wait.
fn unknown_time(track: &Track, accounted: &TimeSet, covered: &TimeSet) -> Nanos {
    let unobserved = track.unobserved();
    let in_calls = || unobserved.ranges().flat_map(|range| accounted.within(range));
    let in_waits = in_calls()
        .flat_map(|range| track.waits_during(range).map(move |wait| wait.range.clip(range)));
    total_overlap(in_calls(), covered) - total_overlap(in_waits, covered)
}

fn total_overlap(ranges: impl Iterator<Item = TimeRange>, covered: &TimeSet) -> Nanos {
    ranges.map(covered.overlap_cursor()).fold(Nanos(0), |sum, time| sum + time)
}

fn counter_sums(framed: &FramedTrace, marks: &Marks) -> Vec<Nanos> {
    let mut millis = vec![0.0; framed.tracks.len()];
    for counter in &marks.counters {
        millis[counter.thread as usize] += counter.value;
    }
    millis.into_iter().map(|millis| Nanos((millis * 1e6).round() as u64)).collect()
}

pub fn longest_waits(framed: &FramedTrace, top: usize) -> Vec<LongWait> {
    let frames = &framed.frames;
    let mut waits: Vec<(usize, &Wait)> = Vec::new();
    for (index, track) in framed.tracks.iter().enumerate().filter(|(_, track)| !track.is_left_out) {
        // Between two calls a server is idle, which delays nobody.
        let mut time_in_frames = frames.covered.overlap_cursor();
        let matters =
            |wait: &&Wait| frames.function.is_none() || time_in_frames(wait.range) > Nanos(0);
        let counts = |wait: &&Wait| track.counted.is_none() || track.counted_time(wait.range).0 > 0;
        waits.extend(track.waits.iter().filter(matters).filter(counts).map(|wait| (index, wait)));
    }
    let longest = smallest_by_key(waits, top, |(track, wait)| {
        (Reverse(wait.range.length()), wait.range.start, *track)
    });
    longest.into_iter().map(|(track, wait)| describe(framed, track, wait)).collect()
}

fn describe(framed: &FramedTrace, index: usize, wait: &Wait) -> LongWait {
    let track: &Track = &framed.tracks[index];
    let function = match wait.kind {
        WaitKind::Named(function) => Some(function),
        _ => track.stack_at(wait.range.middle()).last().map(|call| call.function),
    };
    LongWait {
        name: function.map(|function| framed.name(function)),
        thread: track.name(),
        start_ns: wait.range.start.0,
        time_ns: wait.range.length().0,
        frame: framed.frames.number_at(wait.range, index),
        state: (&wait.kind).into(),
        woken_by: match &wait.kind {
            WaitKind::Asleep { waker: Some(Waker::Thread(task)), .. } => Some(task.into()),
            _ => None,
        },
        preempted_by: match &wait.kind {
            WaitKind::Cpu { preempted_by } => preempted_by.as_ref().map(Into::into),
            _ => None,
        },
    }
}
