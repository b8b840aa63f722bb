//! Copies a few ordinary calls of a function, against which a slow one can be compared.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use funtrace_format::clock::Ticks;
use funtrace_format::follow::{MAX_FUNCTIONS, Position, ROUNDS};
use funtrace_format::ring::{RingExcerpt, RingHeader};
use funtrace_format::schedule::TimeWindow;
use funtrace_format::slot::WINDOWS;
use funtrace_format::snapshot::Snapshot;

use super::capture::count_before;
use super::function::LoadedRange;
use super::process::{read_rings, stack_windows};
use super::scanner::Scanner;
use crate::process::Shared;

const WANTED_CALLS: usize = 16;
/// No more than this many slots are searched in one ring, nor kept in all.
const MAX_SLOTS: u64 = 1 << 15;
/// The rounds of an event loop are not searched for. This many slots hold some.
const SLOTS_OF_ROUNDS: usize = 1 << 12;
const MAX_THREADS: usize = 64;

/// The function's latest calls that ended before `time`. `None` if the rings have none.
pub fn sample(
    process: &Shared,
    code: &[LoadedRange],
    function: usize,
    time: Ticks,
) -> anyhow::Result<Option<Snapshot>> {
    let mut rings = read_rings(process);
    rings.retain(|ring| may_have_calls(process, ring, function));
    rings.sort_by_key(|ring| Reverse(ring.exited().unwrap_or(Ticks::NEVER)));
    let mut excerpts: Vec<RingExcerpt> = Vec::new();
    let mut calls = 0;
    let mut slots = 0;
    for ring in rings.iter().take(MAX_THREADS) {
        let first_wanted = ring.head.load(Relaxed).saturating_sub(MAX_SLOTS);
        let Some(mut excerpt) = RingExcerpt::read(process, ring.place, first_wanted)? else {
            continue;
        };
        excerpt.slots.truncate(count_before(&excerpt, time));
        calls += match function {
            ROUNDS => {
                excerpt.skip(excerpt.slots.len().saturating_sub(SLOTS_OF_ROUNDS));
                0
            }
            _ => keep_last_calls(process, &mut excerpt, code, function, WANTED_CALLS - calls),
        };
        let Some(last) = excerpt.events(&[0; WINDOWS]).last() else { continue };
        excerpt.until = last.time;
        excerpt.slots.shrink_to_fit();
        slots += excerpt.slots.len() as u64;
        excerpts.push(excerpt);
        if calls >= WANTED_CALLS || slots >= MAX_SLOTS {
            break;
        }
    }
    let Some(from) = excerpts.iter().filter_map(RingExcerpt::first_time).min() else {
        return Ok(None);
    };
    let to = excerpts.iter().map(|excerpt| excerpt.until).fold(from, Ticks::max);
    let Some(snapshot) = process.snapshot_of(excerpts)? else { return Ok(None) };
    let snapshot = snapshot.without_earlier_modules()?;
    process.drain_sched_events();
    Ok(Some(snapshot.with_schedule(process, TimeWindow { from, to })?))
}

fn may_have_calls(process: &Shared, ring: &RingHeader, function: usize) -> bool {
    let Some(calls) = ring.read_followed(process) else { return true };
    // A thread that has ended has handed its counts in, and one that is scanned has none.
    let is_unknown = ring.exited().is_some() || calls.stopped_at().is_some() || calls.is_for(0);
    calls.has_counts(function) || (is_unknown && function != ROUNDS)
}

/// Cuts the excerpt down to at most `wanted` whole calls, and returns how many it has.
fn keep_last_calls(
    process: &Shared,
    excerpt: &mut RingExcerpt,
    code: &[LoadedRange],
    function: usize,
    wanted: usize,
) -> usize {
    let start = Position { time: Ticks(0), index: excerpt.first_index };
    let mut scanner = Scanner::new(excerpt.serial, MAX_FUNCTIONS, start);
    scanner.scan(excerpt, code, &stack_windows(process));
    let mut calls = scanner.take_calls();
    calls.retain(|call| call.function == function as u64);
    let kept = &calls[calls.len().saturating_sub(wanted)..];
    let first = kept.iter().map(|call| call.start.index).min().unwrap_or(start.index);
    let end = kept.last().map_or(start.index, |call| call.end.index + 1);
    excerpt.slots.truncate((end - start.index) as usize);
    excerpt.skip((first - start.index) as usize);
    kept.len()
}
