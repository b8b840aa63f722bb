//! Cutting a trace into frames, and telling the slow ones from the typical.

use std::cmp::Reverse;

use funtrace_decoder::trace::{Focus, Nanos, Notes, Trace};

use super::summary::Window;
use super::time_range::{TimeRange, TimeSet};
use crate::Profile;
use crate::load::Marks;
use crate::stats::Percentiles;

/// A slow frame exceeds the median by this many median deviations, about five standard deviations.
const OUTLIER_DEVIATIONS: u64 = 7;
/// A slow frame also exceeds it by this much, which is more than the jitter of reading the clock.
pub const MIN_EXCESS: Nanos = Nanos(1000);

#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub number: i64,
    pub range: TimeRange,
    /// The index of the track that made the call or the present.
    pub track: usize,
    /// The index of the call in that thread, if the frame is a call.
    pub call: Option<usize>,
    /// The trace holds only a part of the call.
    pub is_cut: bool,
    /// The frame began this long before its range, and its calls in that time were overwritten.
    pub unseen: Nanos,
}

impl Frame {
    pub fn length(&self) -> Nanos {
        self.range.length()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Calls,
    /// The times between `present` events.
    Presents,
    /// The times between an event loop's waits for events.
    Rounds,
}

pub struct Frames {
    pub kind: FrameKind,
    /// Whether one frame is an incident's, and the others are only there for comparison.
    pub is_incident: bool,
    /// Ordered by start, and never empty. Calls on different threads may overlap.
    pub all: Vec<Frame>,
    /// The function of the calls, or the one that runs the event loop.
    pub function: Option<String>,
    /// What is known of all the calls, when the trace keeps only the slowest.
    pub focus: Option<Focus>,
    pub percentiles: Percentiles,
    pub typical: Nanos,
    /// The least length of a slow frame.
    pub slow: Nanos,
    /// The number of calls that were left out because the trace holds only a part of them.
    pub left_out: usize,
    /// The longest of those, if it is slow and a clean exit cut it short. It is most likely the
    /// call that shut the program down, so it is not ranked with the others.
    pub cut_by_exit: Option<Frame>,
    /// The time that is within any frame.
    pub covered: TimeSet,
}

/// Sorts frames by their starts, and numbers them from 1.
fn numbered(mut frames: Vec<Frame>) -> Vec<Frame> {
    frames.sort_by_key(|frame| frame.range.start);
    for (frame, number) in frames.iter_mut().zip(1..) {
        frame.number = number;
    }
    frames
}

/// Gives each call that `--slowest` kept the number of its snapshot, by which `decode` knows it.
/// The other frames get the numbers after those of the snapshots.
fn number_by_snapshot(frames: &mut [Frame], trace: &Trace, is_wanted: &[bool]) {
    let mut numbers = vec![None; frames.len()];
    for kept in trace.kept_calls.iter().filter(|kept| is_wanted[kept.function.0 as usize]) {
        let range = TimeRange { start: kept.start, end: kept.end };
        let distance = |frame: &Frame| {
            let starts = frame.range.start.0.abs_diff(range.start.0);
            starts.saturating_add(frame.range.end.0.abs_diff(range.end.0))
        };
        let overlapping =
            frames.iter().zip(&mut numbers).filter(|(it, _)| it.range.overlaps(range));
        if let Some((_, number)) = overlapping.min_by_key(|(frame, _)| distance(frame)) {
            number.get_or_insert(kept.snapshot as i64);
        }
    }
    let mut last = trace.kept_calls.iter().map(|kept| kept.snapshot as i64).max().unwrap_or(0);
    for (frame, number) in frames.iter_mut().zip(numbers) {
        last += i64::from(number.is_none());
        frame.number = number.unwrap_or(last);
    }
}

fn is_cut_by_exit(trace: &Trace, frame: &Frame) -> bool {
    frame.is_cut
        && trace.origin_of(trace.threads[frame.track].pid).is_some_and(|origin| {
            origin.is_after_clean_exit && frame.range.end + MIN_EXCESS >= origin.taken
        })
}

impl Frames {
    pub fn of_presents(marks: &Marks, window: Option<&Window>) -> Option<Frames> {
        let name = marks.names.find("present")?;
        let presents: Vec<_> = marks.instants.iter().filter(|mark| mark.name == name).collect();
        let last_end = window.and_then(|window| {
            let opening = presents.iter().find(|present| present.present == window.first_present);
            Some(opening.or(presents.first())?.time + Nanos((window.ms? * 1e6).round() as u64))
        });
        let last_end = last_end.filter(|&end| presents.last().is_some_and(|last| last.time < end));
        let ends = presents.iter().skip(1).map(|present| present.time).chain(last_end);
        let frames = presents.iter().zip(ends).zip(0..).map(|((present, end), position)| Frame {
            number: present.present.unwrap_or(position),
            range: TimeRange { start: present.time, end },
            track: present.thread as usize,
            call: None,
            is_cut: false,
            unseen: Nanos(0),
        });
        Frames::new(frames.collect(), FrameKind::Presents, None, None)
    }

    /// A frame for each outermost call of the functions that `is_wanted` marks.
    pub fn of_calls(
        trace: &Trace,
        name: &str,
        is_wanted: &[bool],
        focus: Option<Focus>,
    ) -> Option<Frames> {
        let mut frames = numbered(Frames::outermost_calls(trace, is_wanted));
        if focus.is_some() {
            number_by_snapshot(&mut frames, trace, is_wanted);
        }
        let has_whole = frames.iter().any(|frame| !frame.is_cut);
        let at_exit: Vec<Frame> =
            frames.extract_if(.., |frame| has_whole && is_cut_by_exit(trace, frame)).collect();
        let mut frames = Frames::new(frames, FrameKind::Calls, Some(name.to_owned()), focus)?;
        frames.left_out += at_exit.len();
        let longest = at_exit.into_iter().max_by_key(Frame::length);
        frames.cut_by_exit = longest.filter(|frame| frame.length() >= frames.slow);
        Some(frames)
    }

    pub fn outermost_calls(trace: &Trace, is_wanted: &[bool]) -> Vec<Frame> {
        let mut frames = Vec::new();
        for (track, thread) in trace.threads.iter().enumerate() {
            let mut previous_end = Nanos(0);
            for (index, call) in thread.calls.iter().enumerate() {
                if is_wanted[call.function.0 as usize] && call.start >= previous_end {
                    previous_end = call.end;
                    // A guessed end is near enough to the true one.
                    let is_cut = !Profile::is_timed(call) && call.notes() != Notes::END_GUESSED;
                    let range = TimeRange::of(call);
                    frames.push(Frame {
                        number: 0,
                        range,
                        track,
                        call: Some(index),
                        is_cut,
                        unseen: Nanos(0),
                    });
                }
            }
        }
        frames
    }

    /// An incident's `own` frame, and those of the `others` that are typical.
    pub fn of_incident(
        own: Frame,
        mut others: Vec<Frame>,
        kind: FrameKind,
        function: Option<String>,
        focus: Focus,
    ) -> Option<Frames> {
        let typical = focus.median;
        let slow = (typical + Nanos(typical.0 / 2).max(MIN_EXCESS)).min(own.length());
        // If most calls are slow, the question is where the time goes and not what differs.
        let stands_out = own.length().0 > typical.0 / 2 * 3;
        others.retain(|frame| {
            let is_own = frame.track == own.track && frame.range.overlaps(own.range);
            stands_out && !is_own && !frame.is_cut && frame.length() < slow
        });
        let mut all = numbered(others);
        // An incident is the only snapshot of its file, and so has the number 0 in `decode`.
        let position = all.partition_point(|frame| frame.range.start < own.range.start);
        all.insert(position, Frame { number: 0, ..own });
        let has_other_calls = focus.calls > u64::from(!own.is_cut);
        Some(Frames {
            kind,
            is_incident: true,
            percentiles: Percentiles::of(&mut all.iter().map(Frame::length).collect::<Vec<_>>())?,
            left_out: 0,
            cut_by_exit: None,
            covered: all.iter().map(|frame| frame.range).collect(),
            all,
            function,
            focus: has_other_calls.then_some(focus),
            typical,
            slow,
        })
    }

    fn new(
        mut all: Vec<Frame>,
        kind: FrameKind,
        function: Option<String>,
        focus: Option<Focus>,
    ) -> Option<Frames> {
        let found = all.len();
        let has_whole = all.iter().any(|frame| !frame.is_cut);
        let measured = all.iter().filter(|frame| !frame.is_cut || !has_whole);
        let mut lengths: Vec<Nanos> = measured.map(Frame::length).collect();
        let median = Percentiles::of(&mut lengths)?.p50;
        let mut deviations: Vec<Nanos> =
            lengths.iter().map(|length| Nanos(length.0.abs_diff(median.0))).collect();
        let deviation = Percentiles::of(&mut deviations)?.p50;
        let (typical, deviation) = focus.map_or((median, deviation.0), |all| (all.median, 0));
        let slow = typical
            + Nanos(deviation.saturating_mul(OUTLIER_DEVIATIONS).max(typical.0 / 2))
                .max(MIN_EXCESS);

        // A partial call is kept if it is already slow, since it may be a hang. But the snapshot of
        // a slowest call cuts short the calls of all other threads, and those are left out.
        let is_captured =
            |frame: &&Frame| focus.is_some() && !frame.is_cut && frame.length() >= slow;
        let captured: TimeSet = all.iter().filter(is_captured).map(|frame| frame.range).collect();
        let matters = |frame: &Frame| {
            frame.length() >= slow && captured.overlap(frame.range).0 <= frame.length().0 / 2
        };
        all.retain(|frame| !frame.is_cut || !has_whole || matters(frame));

        Some(Frames {
            kind,
            is_incident: false,
            percentiles: Percentiles::of(&mut all.iter().map(Frame::length).collect::<Vec<_>>())?,
            left_out: found - all.len(),
            cut_by_exit: None,
            covered: all.iter().map(|frame| frame.range).collect(),
            all,
            function,
            focus,
            typical,
            slow,
        })
    }

    /// The slowest first.
    pub fn slowest(&self, count: usize) -> Vec<&Frame> {
        super::smallest_by_key(self.all.iter().collect(), count, |frame| {
            (Reverse(frame.length()), frame.number)
        })
    }

    /// The half of the whole frames that are nearest to the typical length, and at most `limit`.
    pub fn typical_frames(&self, limit: usize) -> Vec<&Frame> {
        let is_usual = |frame: &&Frame| {
            !frame.is_cut && (Nanos(self.typical.0 / 2)..self.slow).contains(&frame.length())
        };
        let usual: Vec<&Frame> = self.all.iter().filter(is_usual).collect();
        let count = usual.len().div_ceil(2).min(limit);
        super::smallest_by_key(usual, count, |frame| {
            (frame.length().0.abs_diff(self.typical.0), frame.number)
        })
    }

    /// The number of the first frame that overlaps `range`. The track's own frames are preferred.
    pub fn number_at(&self, range: TimeRange, track: usize) -> Option<i64> {
        let earliest = range.start - self.percentiles.max;
        let near = &self.all[self.all.partition_point(|frame| frame.range.start < earliest)..];
        let mut overlapping = (near.iter())
            .take_while(|frame| frame.range.start <= range.end)
            .filter(|frame| frame.range.overlaps(range));
        let own = overlapping.clone().find(|frame| frame.call.is_none() || frame.track == track);
        own.or_else(|| overlapping.next()).map(|frame| frame.number)
    }

    /// Divides a time by the number of frames.
    pub fn mean(&self, sum: Nanos) -> u64 {
        (sum.0 as f64 / self.all.len() as f64).round() as u64
    }
}
