//! Copies what every thread of a process did during one call.

use funtrace_format::buffer::OutOfMemory;
use funtrace_format::chunk::{self, Focus};
use funtrace_format::clock::Ticks;
use funtrace_format::follow::FollowedCall;
use funtrace_format::registry::ProcessMemory;
use funtrace_format::ring::RingExcerpt;
use funtrace_format::schedule::TimeWindow;
use funtrace_format::slot::{Slot, WINDOWS};
use funtrace_format::snapshot::{Snapshot, Stacks};

use super::histogram::Histogram;
use super::process::{read_rings, stack_windows};
use crate::probe::{Probed, Prober};
use crate::process::Shared;

/// How many of a thread's earlier slots are searched for the calls that it was in.
const CONTEXT_SLOTS: u64 = 4096;

pub struct Capture {
    pub call: FollowedCall,
    /// The time that the snapshot covers. Earlier events only show what a thread was in.
    pub window: TimeWindow,
    pub snapshot: Snapshot,
    probed: Probed,
    /// If a ring no longer had the beginning of the call, how large a ring would have had it.
    pub slots_needed: Option<u64>,
    /// A thread ended during the call, and its ring has been freed.
    pub lacks_threads: bool,
}

impl Capture {
    pub(super) fn take(
        process: &Shared,
        call: FollowedCall,
        lead: u64,
        last_freed_exit: Ticks,
        prober: &Prober,
    ) -> anyhow::Result<Option<Capture>> {
        let from = Ticks(call.start.time.0.saturating_sub(lead));
        // The caller's ring matters most, so it is copied before any more of it is overwritten.
        let mut rings = read_rings(process);
        rings.sort_by_key(|ring| ring.serial != call.thread);
        let copy_rings = || {
            let window = TimeWindow { from, to: call.end.time.min(process.now()) };
            let living = rings.iter().filter(|ring| ring.exited().is_none_or(|exit| exit >= from));
            let copies = living.filter_map(|ring| {
                let first_wanted = ring.index_near(process, from).saturating_sub(CONTEXT_SLOTS);
                RingExcerpt::read(process, ring.place, first_wanted).transpose()
            });
            (window, copies.collect::<Result<Vec<_>, _>>())
        };
        // Without a lead, the capture is of the call alone and not of the calls around it.
        let ((window, excerpts), mut stacks) = if lead > 0 {
            process.with_stacks(copy_rings)
        } else {
            (copy_rings(), Stacks::default())
        };
        let mut excerpts = excerpts?;
        let slots_needed =
            excerpts.iter().filter_map(|excerpt| slots_to_reach(excerpt, &call)).max();
        let windows = stack_windows(process);
        let mut with_same_frames = Vec::new();
        for excerpt in &mut excerpts {
            let end = count_before(excerpt, Ticks(window.to.0.saturating_add(1)));
            let first = if excerpt.serial == call.thread && lead == 0 {
                call.start.index.saturating_sub(excerpt.first_index) as usize
            } else {
                outermost_open_entry(&excerpt.slots[..count_before(excerpt, from)])
            };
            let first = first.min(end);
            let stack_pointers = || excerpt.events(&windows).map(|event| event.stack);
            if stack_pointers().skip(end).max() <= stack_pointers().take(end).skip(first).max() {
                with_same_frames.push(excerpt.serial);
            }
            excerpt.slots.truncate(end);
            excerpt.skip(first);
            excerpt.slots.shrink_to_fit();
            excerpt.until = excerpt.until.min(window.to);
        }
        excerpts.retain(|excerpt| !excerpt.slots.is_empty());
        stacks.retain(&with_same_frames);
        let Some(snapshot) = process.snapshot_of(excerpts)? else { return Ok(None) };
        let snapshot = Snapshot { stacks, ..snapshot }.without_earlier_modules()?;
        process.drain_sched_events();
        let snapshot = snapshot.with_schedule(process, window)?;
        let lacks_threads = last_freed_exit >= call.start.time;
        let caller = rings.iter().find(|ring| ring.serial == call.thread);
        let probed = caller.map(|ring| prober.probed(process.pid, ring.tid as u32, window));
        let probed = probed.unwrap_or_default();
        Ok(Some(Capture { call, window, snapshot, probed, slots_needed, lacks_threads }))
    }

    /// Whether the call was still running when its process exited with 0.
    pub fn is_cut_by_exit(&self) -> bool {
        self.snapshot.origin.is_after_clean_exit && self.call.end.time >= self.snapshot.taken
    }

    /// Appends the snapshot, all but its `ENDTRACE`. `durations` are of all the function's calls.
    pub fn write_unclosed(
        &self,
        out: &mut Vec<u8>,
        ticks_per_second: u64,
        capture_id: u64,
        durations: &Histogram,
        warnings: &[String],
    ) -> Result<(), OutOfMemory> {
        let FollowedCall { address, start, end, .. } = self.call;
        let calls = durations.count();
        let focus =
            Focus { address, start: start.time, end: end.time, calls, median: durations.median() };
        self.snapshot.write_unclosed(out, ticks_per_second, capture_id)?;
        chunk::write(out, chunk::FOCUSING, &focus)?;
        self.probed.write(out)?;
        if warnings.is_empty() {
            return Ok(());
        }
        chunk::write(out, chunk::WARNINGS, warnings.join("\n").as_str())
    }
}

pub(super) fn count_before(excerpt: &RingExcerpt, time: Ticks) -> usize {
    excerpt.events(&[0; WINDOWS]).take_while(|event| event.time < time).count()
}

/// If the ring has lost events from during the call, how many slots would have held them.
fn slots_to_reach(excerpt: &RingExcerpt, call: &FollowedCall) -> Option<u64> {
    if excerpt.serial == call.thread {
        let is_cut = excerpt.first_index > call.start.index;
        return is_cut.then(|| excerpt.end_index() - call.start.index);
    }
    let oldest = excerpt.first_time()?;
    // The thread is taken to have logged at the same rate in the time that is lost.
    let factor =
        excerpt.until.since(call.start.time) as f64 / excerpt.until.since(oldest).max(1) as f64;
    let estimate = ((excerpt.slots.len() as f64 * factor) as u64).min(excerpt.end_index());
    (excerpt.first_index > 0 && oldest > call.start.time).then_some(estimate)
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
