//! `run --slowest`, which keeps what every thread did during the slowest calls of one function.

mod durations;
mod ranking;
mod warnings;

use std::cmp::Reverse;
use std::ffi::CStr;
use std::num::NonZeroUsize;
use std::time::Duration;

use funtrace_decoder::trace::Nanos;
use funtrace_format::chunk::{self, Focus};
use funtrace_format::clock::NANOS_PER_SECOND;
use funtrace_format::settings::{GC_MAX_AGE_MS, LOG_BUF_SIZE};
use rustc_hash::FxHashMap;

use super::Mode;
use crate::process::{self, ProcessId, Shared};
use crate::supervisor::backoff::Backoff;
use crate::supervisor::follow::{Capture, FollowedFunction, FollowedProcess};
use crate::trace_file::TraceFile;
use crate::{Failure, Notice, Notices};
use durations::Durations;
use ranking::Ranking;
use warnings::Problems;

/// With every call traced, a ring of the usual size is overwritten in a millisecond, which is less
/// than we may have to wait for a CPU. And a slow call may outlast the threads that it starts.
const DEFAULT_SETTINGS: [(&CStr, u64); 2] = [(LOG_BUF_SIZE.name, 24), (GC_MAX_AGE_MS.name, 2000)];

pub struct Slowest {
    function: FollowedFunction,
    processes: FxHashMap<ProcessId, FollowedProcess>,
    ranking: Ranking,
    durations: Durations,
    problems: Problems,
    backoff: Backoff,
    notices: Notices,
}

impl Slowest {
    /// Keeps the `top` slowest calls.
    pub fn new(function: FollowedFunction, top: NonZeroUsize, notices: Notices) -> Slowest {
        Slowest {
            function,
            processes: FxHashMap::default(),
            ranking: Ranking::new(top),
            durations: Durations::default(),
            problems: Problems::default(),
            backoff: Backoff::default(),
            notices,
        }
    }

    /// Ranks the process's new calls. Returns whether its rings are filling fast.
    fn scan(&mut self, process: &Shared, is_last: bool) -> anyhow::Result<bool> {
        let followed = self.processes.entry(process.id()).or_default();
        let mut scan = followed.scan(process, &mut self.function, is_last)?;
        self.problems.has_tail_call |= scan.has_tail_call;
        for loss in &scan.losses {
            self.problems.add_loss(loss);
        }
        for call in &scan.calls {
            self.durations.add(call.span.ticks());
        }
        // Taking the slowest first spares capturing a call only to push it out again.
        scan.calls.retain(|call| self.ranking.has_place_for(call));
        scan.calls.sort_by_key(|call| Reverse(call.span.ticks()));
        for call in scan.calls {
            if self.ranking.has_place_for(&call)
                && let Some(capture) = followed.capture(process, call)?
            {
                self.ranking.insert(capture);
            }
        }
        Ok(scan.is_busy)
    }

    fn write_slowest(&self, file: &mut TraceFile) -> Result<(), Failure> {
        let name = self.function.name();
        let captures = self.ranking.captures();
        let threshold = self.ranking.threshold().unwrap_or(0);
        let warnings = self.problems.warnings(name, captures, threshold);
        for warning in &warnings {
            self.notices.send(Notice::TraceWarning(warning.clone()));
        }
        let Some(slowest) = captures.first() else {
            return self.function.explain_no_calls().map_or(Ok(()), Err);
        };
        let rate = process::ticks_per_second(&slowest.snapshot.header);
        let first_capture_id = slowest.call.span.start.time.0;
        let mut bytes = Vec::new();
        for (capture, capture_id) in captures.iter().zip(first_capture_id..) {
            bytes.extend(self.encode(capture, capture_id, rate, &warnings)?);
        }
        // They go before any requested snapshots, so that they are the first samples.
        file.prepend(&bytes)?;
        let nanos = |ticks| Nanos((ticks as f64 * NANOS_PER_SECOND as f64 / rate as f64) as u64);
        self.notices.send(Notice::SlowestCalls {
            function: name.to_owned(),
            calls: self.durations.count(),
            slowest: captures.iter().map(|capture| nanos(capture.call.span.ticks())).collect(),
            median: nanos(self.durations.median()),
        });
        Ok(())
    }

    fn encode(
        &self,
        capture: &Capture,
        capture_id: u64,
        ticks_per_second: u64,
        warnings: &[String],
    ) -> anyhow::Result<Vec<u8>> {
        let focus = Focus {
            address: capture.call.address,
            start: capture.call.span.start.time,
            end: capture.call.span.end.time,
            calls: self.durations.count(),
            median: self.durations.median(),
        };
        let mut bytes = Vec::new();
        capture.snapshot.write_unclosed(&mut bytes, ticks_per_second, capture_id)?;
        chunk::write(&mut bytes, chunk::FOCUSING, &focus)?;
        if !warnings.is_empty() {
            chunk::write(&mut bytes, chunk::WARNINGS, warnings.join("\n").as_str())?;
        }
        chunk::write(&mut bytes, chunk::ENDTRACE, b"")?;
        Ok(bytes)
    }
}

impl Mode for Slowest {
    fn default_settings(&self) -> &[(&'static CStr, u64)] {
        &DEFAULT_SETTINGS
    }

    fn poll(&mut self, living: &[Shared], _file: &mut TraceFile) -> anyhow::Result<Duration> {
        let mut was_busy = false;
        for process in living {
            was_busy |= self.scan(process, false)?;
        }
        Ok(self.backoff.next_wait(was_busy))
    }

    fn remove_process(&mut self, process: &Shared, _file: &mut TraceFile) -> anyhow::Result<()> {
        let scanned = self.scan(process, true);
        self.processes.remove(&process.id());
        scanned?;
        Ok(())
    }

    fn finish(&mut self, file: &mut TraceFile) -> Result<(), Failure> {
        self.write_slowest(file)
    }
}
