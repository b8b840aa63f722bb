//! `run --slowest`: keeps what every thread did during the slowest calls of one function.

mod target;
mod tracker;
mod watched;

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::time::Duration;

use anyhow::bail;
use funtrace_analysis::text::{escape, units};
use funtrace_decoder::trace::Nanos;
use funtrace_format::chunk::{self, Focus};
use funtrace_format::clock::{NANOS_PER_SECOND, Ticks};
use funtrace_format::ring::LOG_SLOT_SIZE;
use funtrace_format::schedule::TimeWindow;
use funtrace_format::settings::{GC_MAX_AGE_MS, LOG_BUF_SIZE};
use funtrace_format::snapshot::Snapshot;
use rustc_hash::FxHashMap;

use super::Keeper;
use super::follower::Pace;
use super::keeper::Spool;
use crate::process::{self, Shared};
use crate::say;
use crate::trace_file::TraceFile;
pub use target::Target;
use tracker::Span;
use watched::Watched;

/// With every call traced the usual ring is overwritten in a millisecond, which is less than we may
/// have to wait for a processor. And a slow call may outlast the threads that it starts.
const DEFAULTS: [(&CStr, u64); 2] = [(LOG_BUF_SIZE.name, 24), (GC_MAX_AGE_MS.name, 2000)];

struct Kept {
    call: Span,
    snapshot: Snapshot,
    slots_needed: Option<u64>,
    lacks_threads: bool,
}

pub struct Slowest {
    target: Target,
    top: usize,
    watched: FxHashMap<(u32, Ticks), Watched>,
    /// The slowest first.
    kept: Vec<Kept>,
    /// How many calls took each time, in ticks rounded to about 1%.
    durations: BTreeMap<u64, u64>,
    /// For each number of slots that would have avoided a loss, the longest call that one could hide.
    doubts: BTreeMap<u64, u64>,
    pace: Pace,
    other_snapshots: Spool,
}

impl Slowest {
    pub fn new(target: Target, top: usize) -> Slowest {
        let (watched, kept, durations, doubts, pace, other_snapshots) = Default::default();
        Slowest { target, top, watched, kept, durations, doubts, pace, other_snapshots }
    }

    /// The ticks that a call must exceed to be kept.
    fn threshold(&self) -> u64 {
        self.kept.get(self.top - 1).map_or(0, |last| last.call.ticks())
    }

    /// Returns whether the rings are filling fast.
    fn read(&mut self, process: &Shared, is_last: bool) -> anyhow::Result<bool> {
        let identity = (process.pid, process.header.started);
        let mut reading =
            self.watched.entry(identity).or_default().read(process, &mut self.target, is_last)?;
        for (capacity, doubt) in reading.doubts {
            let longest =
                self.doubts.entry((doubt.slots() + capacity).next_power_of_two()).or_default();
            *longest = doubt.ticks().max(*longest);
        }
        for (_, call) in &reading.calls {
            let dropped_bits = (call.ticks() >> 7).checked_ilog2().map_or(0, |log| log + 1);
            *self.durations.entry(call.ticks() >> dropped_bits << dropped_bits).or_default() += 1;
        }
        reading.calls.retain(|(_, call)| call.ticks() >= self.threshold());
        reading.calls.sort_by_key(|(_, call)| std::cmp::Reverse(call.ticks()));
        for (serial, call) in reading.calls {
            if call.ticks() <= self.threshold() && self.kept.len() == self.top {
                break;
            }
            let found = self.watched[&identity].surroundings(process, serial, &call)?;
            if let Some(snapshot) = process.snapshot_of(found.threads)? {
                let during = TimeWindow { from: call.start.time, to: call.end.time };
                let snapshot = snapshot.with_schedule(process, during)?;
                let position = self.kept.partition_point(|kept| kept.call.ticks() >= call.ticks());
                self.kept.insert(
                    position,
                    Kept {
                        call,
                        snapshot,
                        slots_needed: found.slots_needed,
                        lacks_threads: found.lacks_threads,
                    },
                );
                self.kept.truncate(self.top);
            }
        }
        Ok(reading.is_busy)
    }

    fn median(&self, calls: u64) -> u64 {
        let mut below = 0;
        let middle = self.durations.iter().find(|&(_, count)| {
            below += count;
            below * 2 >= calls
        });
        middle.map_or(0, |(&ticks, _)| ticks)
    }

    fn warnings(&self, name: &str) -> Vec<String> {
        let mut warnings = self.ring_warnings(name);
        if self.kept.iter().any(|kept| kept.lacks_threads) {
            let variable = GC_MAX_AGE_MS.name.to_string_lossy();
            warnings.push(format!("threads that ended during a call to {name} are missing; set {variable} to more than the call takes"));
        }
        if self.target.has_tail_call {
            warnings.push(format!("{name} ended in a tail call, whose time does not count as its own; compile with -fno-optimize-sibling-calls"));
        }
        warnings
    }

    fn ring_warnings(&self, name: &str) -> Vec<String> {
        // Twice the room, because the thread writes on while we read.
        let advice = |slots: u64| {
            format!(
                "FUNTRACE_LOG_BUF_SIZE={} would do",
                (2 * slots).next_power_of_two().ilog2() + LOG_SLOT_SIZE
            )
        };
        let cut = self.kept.iter().filter_map(|kept| kept.slots_needed).max();
        let missed = self
            .doubts
            .iter()
            .filter(|&(_, &ticks)| ticks > self.threshold())
            .map(|(&slots, _)| slots / 2)
            .max();
        let Some(advice) = cut.max(missed).map(advice) else { return Vec::new() };
        let cut = cut.map(|_| format!("a ring was too small for a call to {name}, so its snapshot lacks the beginning; {advice}"));
        let missed = missed.map(|_| {
            format!("a ring was too small to be read in time, so a slow call to {name} may have been missed or cut short; {advice}")
        });
        cut.into_iter().chain(missed).collect()
    }

    fn write_slowest(&self, file: &mut TraceFile) -> anyhow::Result<()> {
        let name = escape::terminal(self.target.pattern.text()).into_owned();
        let warnings = self.warnings(&name);
        warnings.iter().for_each(say);
        let Some(slowest) = self.kept.first() else {
            match (self.target.has_searched(), self.target.is_found()) {
                (false, _) => return Ok(()),
                (true, false) => return Err(self.target.not_found()),
                (true, true) => bail!(
                    "no call to {name} was seen; it may be inlined or untraced where it is called"
                ),
            }
        };
        let rate = process::ticks_per_second(&slowest.snapshot.header);
        let calls = self.durations.values().sum();
        let median = self.median(calls);
        for (kept, rank) in self.kept.iter().zip(0..) {
            let (mut bytes, Span { start, end, address }) = (Vec::new(), kept.call);
            kept.snapshot.write_unclosed(&mut bytes, rate, slowest.call.start.time.0 + rank)?;
            chunk::write(
                &mut bytes,
                chunk::FOCUSING,
                &Focus { address, start: start.time, end: end.time, calls, median },
            )?;
            if !warnings.is_empty() {
                chunk::write(&mut bytes, chunk::WARNINGS, warnings.join("\n").as_str())?;
            }
            chunk::write(&mut bytes, chunk::ENDTRACE, b"")?;
            file.append(&bytes[..])?;
        }
        let time = |ticks: u64| {
            units::time(Nanos((ticks as f64 * NANOS_PER_SECOND as f64 / rate as f64) as u64))
        };
        let times: Vec<_> = self.kept.iter().take(10).map(|kept| time(kept.call.ticks())).collect();
        let more = if self.kept.len() > times.len() { ", ..." } else { "" };
        let calls = units::counted(calls, "call");
        say(format_args!(
            "the slowest of {calls} to {name} took {}{more}; the median took {}",
            times.join(", "),
            time(median)
        ));
        Ok(())
    }
}

impl Keeper for Slowest {
    fn environment(&self) -> Vec<(String, String)> {
        let defaults = DEFAULTS
            .iter()
            .map(|(name, value)| (name.to_string_lossy().into_owned(), value.to_string()));
        defaults
            .filter(|(name, _)| std::env::var_os(name).is_none_or(|value| value.is_empty()))
            .collect()
    }

    /// They go after the slowest calls, so that those are the first samples.
    fn keep_snapshot(&mut self, bytes: Vec<u8>, _file: &mut TraceFile) -> anyhow::Result<()> {
        self.other_snapshots.push(bytes)
    }

    fn poll(&mut self, living: &[Shared], _file: &mut TraceFile) -> anyhow::Result<Duration> {
        let mut was_busy = false;
        for process in living {
            was_busy |= self.read(process, false)?;
        }
        Ok(self.pace.next(was_busy))
    }

    fn release(&mut self, process: &Shared, _file: &mut TraceFile) -> anyhow::Result<()> {
        let read = self.read(process, true);
        self.watched.remove(&(process.pid, process.header.started));
        read.map(drop)
    }

    fn finish(&mut self, file: &mut TraceFile) -> anyhow::Result<()> {
        let written = self.write_slowest(file);
        self.other_snapshots.empty_into(file).and(written)
    }
}
