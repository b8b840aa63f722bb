//! The largest GPU batches, each with the slices that belong to it.

use std::cmp::Reverse;

use funtrace_decoder::trace::{FunctionId, Nanos};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::slices::Slices;
use super::time_range::TimeRange;
use super::{FramedTrace, smallest_by_key};
use crate::load::Marks;
use crate::profile::IndexMap;

#[derive(Debug, Serialize)]
pub struct GpuBatch {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<i64>,
    pub start_ns: u64,
    pub time_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frame: Option<i64>,
    pub gpu_slices: Vec<Slices>,
    pub cpu_slices: Vec<Slices>,
}

/// A count and a time for each thread and name.
type Members = IndexMap<(usize, FunctionId), (u64, Nanos)>;

pub fn largest_batches(framed: &FramedTrace, marks: &Marks, top: usize) -> Vec<GpuBatch> {
    let is_gpu = |track: usize| framed.tracks[track].thread.name == "gpu";
    let is_batch =
        |track, function: FunctionId| is_gpu(track) && framed.trace[function].name == "batch";

    // Numbered batches come from the marks, which keep the true ends of batches that overlap.
    // Batches without a number are only among the calls.
    let numbered =
        marks.batches.iter().filter(|slice| is_batch(slice.thread as usize, slice.function));
    let mut batches: Vec<(usize, TimeRange, Option<i64>)> = numbered
        .map(|slice| {
            (
                slice.thread as usize,
                TimeRange { start: slice.start, end: slice.end },
                Some(slice.batch),
            )
        })
        .collect();
    let known: FxHashSet<_> =
        batches.iter().map(|&(track, range, _)| (track, range.start)).collect();
    for track in (0..framed.tracks.len()).filter(|&track| is_gpu(track)) {
        let calls = framed.tracks[track].thread.calls.iter();
        let others = calls
            .filter(|call| is_batch(track, call.function) && !known.contains(&(track, call.start)));
        batches.extend(others.map(|call| (track, TimeRange::of(call), None)));
    }
    let batches =
        smallest_by_key(batches, top, |&(_, range, _)| (Reverse(range.length()), range.start));

    let mut members: FxHashMap<i64, Members> =
        batches.iter().filter_map(|&(.., number)| Some((number?, Members::default()))).collect();
    for slice in
        marks.batches.iter().filter(|slice| !is_batch(slice.thread as usize, slice.function))
    {
        if let Some(members) = members.get_mut(&slice.batch) {
            let (count, time) = members.entry((slice.thread as usize, slice.function)).or_default();
            *count += 1;
            *time = *time + (slice.end - slice.start);
        }
    }
    let slices_of_batch = |number: Option<i64>, on_gpu: bool| {
        let all = number.into_iter().flat_map(|number| &members[&number]);
        let mut slices: Vec<Slices> = (all.filter(|((track, _), _)| is_gpu(*track) == on_gpu))
            .map(|(&(track, function), &(count, time))| Slices {
                name: framed.name(function),
                thread: framed.tracks[track].name(),
                count,
                time_ns: time.0,
            })
            .collect();
        slices.sort_by_key(|slices| Reverse(slices.time_ns));
        slices.truncate(top);
        slices
    };
    let describe = |(track, range, batch): (usize, TimeRange, Option<i64>)| GpuBatch {
        batch,
        start_ns: range.start.0,
        time_ns: range.length().0,
        frame: framed.frames.number_at(range, track),
        gpu_slices: slices_of_batch(batch, true),
        cpu_slices: slices_of_batch(batch, false),
    };
    batches.into_iter().map(describe).collect()
}
