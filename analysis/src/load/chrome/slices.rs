//! From one thread's X, B and E events to nested calls.

use std::cmp::Reverse;

use funtrace_decoder::trace::{Call, FunctionId, Nanos, Notes, nest};

use crate::load::Batch;
use crate::profile::Name;
use crate::text::units::counted;

/// Until they are paired, events keep their phase and batch in a call's depth, to stay small.
const COMPLETE: u32 = 0;
const BEGIN: u32 = 1;
const END: u32 = 2;
const PHASE: u32 = 3;
/// The event's `end` is its position in `Slices::batched`, and its true end is there.
const BATCHED: u32 = 4;

#[derive(Clone, Default)]
pub struct Slices {
    /// In the order of the file.
    events: Vec<Call>,
    batched: Vec<(Nanos, i64)>,
}

#[derive(Clone, Copy, Default)]
pub struct Flaws {
    pub timeless: u64,
    stray_ends: u64,
    unended: u64,
    overlaps: u64,
}

impl Slices {
    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// An E event that has a function ends only a slice of that function.
    pub fn add(&mut self, phase: u8, mut event: Call, batch: Option<i64>) {
        event.set_depth(match phase {
            b'B' => BEGIN,
            b'E' => END,
            _ => COMPLETE,
        });
        if let Some(batch) = batch {
            self.batched.push((event.end, batch));
            event.end = Nanos(self.batched.len() as u64 - 1);
            event.set_depth(event.depth() | BATCHED);
        }
        self.events.push(event);
    }

    /// Slices still open end at `latest`. `place` gives each time its final value.
    pub fn finish(
        self,
        thread: u32,
        latest: Nanos,
        place: impl Fn(Nanos) -> Nanos,
    ) -> (Vec<Call>, Vec<Batch>, Flaws) {
        let (mut calls, mut flaws) = (self.events, Flaws::default());
        if !calls.is_sorted_by_key(|event| event.start) {
            calls.sort_by_key(|event| event.start);
        }
        let (mut kept, mut open, mut batched) = (0, Vec::new(), Vec::new());
        for index in 0..calls.len() {
            let mut event = calls[index];
            let mut batch = None;
            if event.depth() & BATCHED != 0 {
                let (end, number) = self.batched[event.end.0 as usize];
                (event.end, batch) = (end, Some(number));
            }
            (event.start, event.end) = (place(event.start), place(event.end));
            let slice = if event.depth() & PHASE == END {
                let may_end = |begun: &mut usize| {
                    [FunctionId(Name::UNKNOWN.0), calls[*begun].function].contains(&event.function)
                };
                let Some(begun) = open.pop_if(may_end) else {
                    flaws.stray_ends += 1;
                    continue;
                };
                let call: &mut Call = &mut calls[begun];
                call.end = event.start;
                begun
            } else {
                open.extend((event.depth() & PHASE == BEGIN).then_some(kept));
                calls[kept] = event;
                kept += 1;
                kept - 1
            };
            batched.extend(batch.map(|batch| (slice, batch)));
        }
        calls.truncate(kept);
        calls.shrink_to_fit();
        flaws.unended = open.len() as u64;
        for begun in open {
            calls[begun].end = place(latest);
            calls[begun].add_notes(Notes::RUNNING);
        }
        // A slice's B and E may both name its batch.
        batched.sort_by_key(|&(slice, _)| slice);
        batched.dedup_by_key(|&mut (slice, _)| slice);
        let batches = batched.into_iter().map(|(slice, batch)| {
            let Call { start, end, function, .. } = calls[slice];
            Batch { start, end, thread, function, batch }
        });
        let batches = batches.collect();

        for tied in calls.chunk_by_mut(|a, b| a.start == b.start) {
            tied.sort_by_key(|call| Reverse(call.end));
        }
        flaws.overlaps = mark_overlaps(&mut calls);
        nest(&mut calls);
        (calls, batches, flaws)
    }
}

/// Notes and counts the calls that `nest` will cut short.
fn mark_overlaps(calls: &mut [Call]) -> u64 {
    let (mut open_ends, mut overlaps) = (Vec::new(), 0);
    for call in calls {
        while open_ends.pop_if(|end| *end <= call.start).is_some() {}
        let end = open_ends.last().map_or(call.end, |&end| call.end.min(end));
        // Writers round starts and durations apart, so a nanosecond too many is no overlap.
        if call.end - end > Nanos(1) && !call.notes().contains(Notes::RUNNING) {
            call.add_notes(Notes::END_GUESSED);
            overlaps += 1;
        }
        open_ends.push(end);
    }
    overlaps
}

impl Flaws {
    pub fn add(&mut self, more: Flaws) {
        self.timeless += more.timeless;
        self.stray_ends += more.stray_ends;
        self.unended += more.unended;
        self.overlaps += more.overlaps;
    }

    pub fn warnings(self) -> impl Iterator<Item = String> {
        [
            (self.timeless, "skipped", "slice", "with no `ts`, no `dur` or a negative `dur`"),
            (self.stray_ends, "skipped", "E event", "with no B event"),
            (self.unended, "ended", "B event", "with no E event at the end of the trace"),
            (
                self.overlaps,
                "cut short",
                "slice",
                "that would overlap another without nesting in it",
            ),
        ]
        .into_iter()
        .filter(|&(count, ..)| count > 0)
        .map(|(count, action, noun, why)| format!("{action} {} {why}", counted(count, noun)))
    }
}
