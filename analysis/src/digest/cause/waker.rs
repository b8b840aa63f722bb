//! Who ended a sleep, and what they had been doing.

use funtrace_decoder::thread_states::Waker;
use funtrace_decoder::trace::{Call, Nanos};
use serde::Serialize;

use crate::digest::FramedTrace;
use crate::digest::time_range::TimeRange;
use crate::digest::track::{ThreadName, Track, WaitKind};

/// A call coincides with the end of a sleep if it ends within the sleep's length divided by this.
const COINCIDENCE_DIVISOR: u64 = 8;

/// What ended a sleep.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Wakeup {
    /// A timer or a device.
    Interrupt,
    /// `path` has the waker's calls that lasted through most of the sleep, the outermost first.
    Thread { thread: ThreadName, path: Vec<String> },
    /// The trace has no waker. These calls lasted through most of the sleep, and ended just before it.
    Coincidence { thread: ThreadName, path: Vec<String>, before_ns: u64 },
}

/// `sleeper` is the index of the track that slept.
pub fn wakeup(
    framed: &FramedTrace,
    sleeper: usize,
    sleep: TimeRange,
    kind: &WaitKind,
) -> Option<Wakeup> {
    match kind {
        WaitKind::Asleep { waker: Some(Waker::Interrupt), .. } => Some(Wakeup::Interrupt),
        WaitKind::Asleep { waker: Some(Waker::Thread(task)), .. } => {
            let traced = framed.tracks.iter().filter(|track| track.thread.tid == task.tid);
            let calls: Vec<&Call> = traced.flat_map(|track| lasting_calls(track, sleep)).collect();
            Some(Wakeup::Thread { thread: task.into(), path: names(framed, &calls) })
        }
        _ => {
            let others = framed.tracks.iter().enumerate().filter(|&(index, _)| index != sleeper);
            let mut suspects = others.filter_map(|(_, track)| coincidence(framed, track, sleep));
            match (suspects.next(), suspects.next()) {
                (Some(only), None) => Some(only),
                _ => None,
            }
        }
    }
}

/// The calls of this track that lasted through most of the sleep and ended just before it did.
fn coincidence(framed: &FramedTrace, track: &Track, sleep: TimeRange) -> Option<Wakeup> {
    let margin = Nanos(sleep.length().0 / COINCIDENCE_DIVISOR);
    let mut calls = lasting_calls(track, sleep);
    calls.retain(|call| call.end >= sleep.end - margin);
    let before_ns = sleep.end.0.checked_sub(calls.last()?.end.0)?;
    // A thread that slept as long is more likely to have waited for the same thing.
    let sleeps =
        track.waits_during(sleep).filter(|wait| !matches!(wait.kind, WaitKind::Cpu { .. }));
    let slept: u64 = sleeps.map(|wait| wait.range.clip(sleep).length().0).sum();
    if slept >= sleep.length().0 / 2 {
        return None;
    }
    Some(Wakeup::Coincidence { thread: track.name(), path: names(framed, &calls), before_ns })
}

fn names(framed: &FramedTrace, calls: &[&Call]) -> Vec<String> {
    calls.iter().map(|call| framed.name(call.function)).collect()
}

/// The calls that hold over half of a range of time, the outermost first.
fn lasting_calls<'a>(track: &'a Track, range: TimeRange) -> Vec<&'a Call> {
    let mut calls = track.stack_at(range.middle());
    calls.retain(|call| TimeRange::of(call).clip(range).length().0 > range.length().0 / 2);
    calls
}
