//! From one thread's X, B and E events to nested calls.

use std::cmp::Reverse;

use funtrace_decoder::trace::{Call, FunctionId, Nanos, Notes, nest};

use crate::load::Batch;
use crate::profile::Name;
use crate::text::units::counted;

/// To save memory, each event is stored in the `Call` that it will become. Until B and E events
/// are paired, the call's depth holds the event's phase and the `BATCHED` flag.
const COMPLETE: u32 = 0;
const BEGIN: u32 = 1;
const END: u32 = 2;
const PHASE_MASK: u32 = 3;
/// The event's `end` is its position in `Slices::batched`, and its true end is there.
const BATCHED: u32 = 4;

#[derive(Clone, Default)]
pub struct Slices {
    /// The events, in the order of the file.
    events: Vec<Call>,
    /// The end and the batch number of each event that has `args.batch`.
    batched: Vec<(Nanos, i64)>,
}

/// Counts of the events that had to be skipped or repaired. Each count becomes a warning.
#[derive(Clone, Copy, Default)]
pub struct Defects {
    pub missing_times: u64,
    unmatched_ends: u64,
    unmatched_begins: u64,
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

    /// Slices still open end at `latest`. `final_time` gives each time its final value.
    pub fn finish(
        self,
        thread: u32,
        latest: Nanos,
        final_time: impl Fn(Nanos) -> Nanos,
    ) -> (Vec<Call>, Vec<Batch>, Defects) {
        let mut calls = self.events;
        let mut defects = Defects::default();
        if !calls.is_sorted_by_key(|event| event.start) {
            calls.sort_by_key(|event| event.start);
        }
        // Pairing works in place: `calls[..kept]` are slices, and `open` indexes the unended ones.
        let mut kept = 0;
        let mut open = Vec::new();
        let mut batched = Vec::new();
        for index in 0..calls.len() {
            let mut event = calls[index];
            let mut batch = None;
            if event.depth() & BATCHED != 0 {
                let (end, number) = self.batched[event.end.0 as usize];
                event.end = end;
                batch = Some(number);
            }
            event.start = final_time(event.start);
            event.end = final_time(event.end);
            let slice = if event.depth() & PHASE_MASK == END {
                let may_end = |begun: &mut usize| {
                    [FunctionId(Name::UNKNOWN.0), calls[*begun].function].contains(&event.function)
                };
                let Some(begun) = open.pop_if(may_end) else {
                    defects.unmatched_ends += 1;
                    continue;
                };
                let call: &mut Call = &mut calls[begun];
                call.end = event.start;
                begun
            } else {
                if event.depth() & PHASE_MASK == BEGIN {
                    open.push(kept);
                }
                calls[kept] = event;
                kept += 1;
                kept - 1
            };
            if let Some(batch) = batch {
                batched.push((slice, batch));
            }
        }
        calls.truncate(kept);
        calls.shrink_to_fit();
        defects.unmatched_begins = open.len() as u64;
        for begun in open {
            calls[begun].end = final_time(latest);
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

        for same_start in calls.chunk_by_mut(|call, next| call.start == next.start) {
            same_start.sort_by_key(|call| Reverse(call.end));
        }
        defects.overlaps = mark_overlaps(&mut calls);
        nest(&mut calls);
        (calls, batches, defects)
    }
}

/// Adds a note to each call that `nest` will cut short, and returns how many there are.
fn mark_overlaps(calls: &mut [Call]) -> u64 {
    let mut open_ends = Vec::new();
    let mut overlaps = 0;
    for call in calls {
        while open_ends.pop_if(|end| *end <= call.start).is_some() {}
        let end = open_ends.last().map_or(call.end, |&end| call.end.min(end));
        // Writers round starts and durations separately, so one nanosecond is not an overlap.
        if call.end - end > Nanos(1) && !call.notes().contains(Notes::RUNNING) {
            call.add_notes(Notes::END_GUESSED);
            overlaps += 1;
        }
        open_ends.push(end);
    }
    overlaps
}

impl Defects {
    pub fn add(&mut self, other: Defects) {
        self.missing_times += other.missing_times;
        self.unmatched_ends += other.unmatched_ends;
        self.unmatched_begins += other.unmatched_begins;
        self.overlaps += other.overlaps;
    }

    pub fn warnings(self) -> impl Iterator<Item = String> {
        [
            (self.missing_times, "skipped", "slice", "with no `ts`, no `dur` or a negative `dur`"),
            (self.unmatched_ends, "skipped", "E event", "with no B event"),
            (self.unmatched_begins, "ended", "B event", "with no E event at the end of the trace"),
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
