//! Copies what every thread of a process did during one call.

use funtrace_format::ring::RingExcerpt;
use funtrace_format::schedule::TimeWindow;
use funtrace_format::slot::{Slot, WINDOWS};
use funtrace_format::snapshot::Snapshot;

use super::calls::FoundCall;
use super::process::FollowedProcess;
use crate::process::Shared;

/// How many of another thread's slots from before the call are searched for the calls it was in.
const CONTEXT_SLOTS: u64 = 4096;

pub struct Capture {
    pub call: FoundCall,
    pub snapshot: Snapshot,
    /// If a ring no longer had the beginning of the call, how large a ring would have had it.
    pub slots_needed: Option<u64>,
    /// A thread ended during the call, and its ring has been freed.
    pub lacks_threads: bool,
}

impl FollowedProcess {
    /// Call this soon after the scan that found `call`. `None` if the process's registry is gone.
    pub fn capture(&self, process: &Shared, call: FoundCall) -> anyhow::Result<Option<Capture>> {
        let start = call.span.start;
        let end = call.span.end;
        let mut excerpts = Vec::new();
        let mut slots_needed = None;
        // The caller's ring matters most, so it is copied before any more of it is overwritten.
        let mut threads: Vec<_> = self.threads.iter().collect();
        threads.sort_by_key(|&(&serial, _)| serial != call.thread);
        for (&serial, thread) in threads {
            let is_caller = serial == call.thread;
            let first_wanted = if is_caller {
                start.index
            } else {
                thread.checkpoints.index_before(start.time).saturating_sub(CONTEXT_SLOTS)
            };
            let Some(mut excerpt) = RingExcerpt::read(process, thread.place, first_wanted)? else {
                continue;
            };
            let during = if is_caller {
                0..(end.index + 1).saturating_sub(excerpt.first_index) as usize
            } else {
                let times = || excerpt.events(&[0; WINDOWS]).map(|event| event.time);
                let before_start = times().take_while(|&time| time < start.time).count();
                let until_end = times().take_while(|&time| time <= end.time).count();
                before_start..until_end
            };
            if excerpt.first_index > first_wanted && during.start == 0 {
                slots_needed = slots_needed.max(Some(excerpt.end_index() - first_wanted));
            }
            let first_kept = outermost_open_entry(&excerpt.slots[..during.start]);
            excerpt.slots.truncate(during.end);
            excerpt.skip(first_kept);
            excerpt.slots.shrink_to_fit();
            let was_alive = excerpt.until >= start.time;
            if was_alive && !excerpt.slots.is_empty() {
                excerpt.until = excerpt.until.min(end.time);
                excerpts.push(excerpt);
            }
        }
        let Some(snapshot) = process.snapshot_of(excerpts)? else { return Ok(None) };
        let snapshot =
            snapshot.with_schedule(process, TimeWindow { from: start.time, to: end.time })?;
        let lacks_threads = self.last_freed_exit >= start.time;
        Ok(Some(Capture { call, snapshot, slots_needed, lacks_threads }))
    }
}

/// The position of the first entry that has no return after it, or else the length.
fn outermost_open_entry(slots: &[Slot]) -> usize {
    let mut outermost = slots.len();
    let mut unmatched_returns = 0;
    for (position, slot) in slots.iter().enumerate().rev() {
        match slot.kind() {
            kind if kind.is_return() => unmatched_returns += 1,
            kind if kind.is_entry() && unmatched_returns > 0 => unmatched_returns -= 1,
            kind if kind.is_entry() => outermost = position,
            _ => {}
        }
    }
    outermost
}
