//! `run --slowest`, which keeps what every thread did during the slowest calls of some functions.

mod ranking;
mod warnings;

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ffi::CStr;
use std::num::NonZeroUsize;
use std::time::Duration;

use funtrace_decoder::trace::Nanos;
use funtrace_format::chunk;
use funtrace_format::clock::NANOS_PER_SECOND;
use funtrace_format::follow::FollowedCall;
use funtrace_format::settings::{FOLLOW_WAIT_MS, GC_MAX_AGE_MS, LOG_BUF_SIZE};
use funtrace_format::snapshot::Snapshot;

use super::FileMode;
use crate::process::{self, Shared};
use crate::supervisor::follow::{FollowedFunction, Follower, Shows, Thoroughness};
use crate::trace_file::TraceFile;
use crate::{Failure, Notice, Notices};
use ranking::Ranking;
use warnings::Problems;

/// With every call traced, a ring of the usual size is overwritten in a millisecond, which is less
/// than we may have to wait for a CPU. And a slow call may outlast the threads that it starts.
const DEFAULT_SETTINGS: [(&CStr, u64); 3] =
    [(LOG_BUF_SIZE.name, 24), (GC_MAX_AGE_MS.name, 2000), (FOLLOW_WAIT_MS.name, 1000)];

/// If no followed function is called, the rings of this many processes are saved instead.
const MAX_LAST_MOMENTS: usize = 4;

pub struct Slowest {
    follower: Follower,
    /// By function.
    results: Vec<Results>,
    /// The rings of the processes that ended last, for as long as there is no call to keep.
    last_moments: VecDeque<Snapshot>,
    notices: Notices,
}

struct Results {
    ranking: Ranking,
    problems: Problems,
}

impl Slowest {
    /// Keeps the `top` slowest calls of each function.
    pub fn new(
        functions: Vec<FollowedFunction>,
        shows: Shows,
        top: NonZeroUsize,
        notices: Notices,
    ) -> Slowest {
        let count = functions.len();
        let mut follower =
            Follower::new(functions, shows, false, Thoroughness::EveryCall, notices.clone());
        let mut results = Vec::new();
        for function in 0..count {
            follower.set_slow_ticks(function, 0);
            results.push(Results { ranking: Ranking::new(top), problems: Problems::default() });
        }
        Slowest { follower, results, last_moments: VecDeque::new(), notices }
    }

    /// Ranks the process's new slow calls. With `is_last`, those that are still running count too.
    fn look(&mut self, process: &Shared, is_last: bool) -> anyhow::Result<()> {
        let mut findings = self.follower.look(process)?;
        for (function, results) in self.results.iter_mut().enumerate() {
            results.problems.has_tail_call |= findings.tail_calls & 1 << function != 0;
        }
        for loss in &findings.losses {
            self.results[loss.function].problems.add_loss(loss);
        }
        if is_last {
            findings.slow.extend(self.follower.cut_short(process, &findings.running));
        }
        // Taking the slowest first spares capturing a call only to push it out again.
        findings.slow.sort_by_key(|call| Reverse(call.ticks()));
        for call in findings.slow {
            self.rank(process, call)?;
        }
        self.follower.send_thresholds(process)
    }

    fn rank(&mut self, process: &Shared, call: FollowedCall) -> anyhow::Result<()> {
        let function = call.function as usize;
        if let Some(Results { ranking, .. }) = self.results.get_mut(function)
            && ranking.has_place_for(&call)
            && let Some(capture) = self.follower.capture(process, call, 0)?
        {
            ranking.insert(capture);
            self.follower.set_slow_ticks(function, ranking.threshold().unwrap_or(0));
        }
        Ok(())
    }

    fn has_calls(&self) -> bool {
        self.results.iter().any(|results| !results.ranking.captures().is_empty())
    }

    /// Appends the snapshots of one function's slowest calls, and tells of them.
    fn encode(&self, function: usize, bytes: &mut Vec<u8>) -> Result<(), Failure> {
        let followed = &self.follower.functions[function];
        let Results { ranking, problems } = &self.results[function];
        let captures = ranking.captures();
        let warnings =
            problems.warnings(followed.name(), captures, ranking.threshold().unwrap_or(0));
        for warning in &warnings {
            self.notices.send(Notice::TraceWarning(warning.clone()));
        }
        let Some(slowest) = captures.first() else {
            return followed.explain_no_calls().map_or(Ok(()), Err);
        };
        let durations = self.follower.durations(function, &[]);
        let rate = process::ticks_per_second(&slowest.snapshot.header);
        for (capture, capture_id) in captures.iter().zip(slowest.call.start.time.0..) {
            capture.write_unclosed(bytes, rate, capture_id, &durations, &warnings)?;
            chunk::write(bytes, chunk::ENDTRACE, b"")?;
        }
        let nanos = |ticks| Nanos((ticks as f64 * NANOS_PER_SECOND as f64 / rate as f64) as u64);
        self.notices.send(Notice::SlowestCalls {
            function: followed.name().to_owned(),
            calls: durations.count(),
            slowest: captures.iter().map(|capture| nanos(capture.call.ticks())).collect(),
            median: nanos(durations.median()),
        });
        Ok(())
    }
}

impl FileMode for Slowest {
    fn default_settings(&self) -> &[(&'static CStr, u64)] {
        &DEFAULT_SETTINGS
    }

    fn poll(&mut self, living: &[Shared], _file: &mut TraceFile) -> anyhow::Result<Duration> {
        for process in self.follower.due(living) {
            self.look(process, false)?;
        }
        Ok(self.follower.next_wait(living))
    }

    fn remove_process(&mut self, process: &Shared, _file: &mut TraceFile) -> anyhow::Result<()> {
        let looked = self.look(process, true);
        self.follower.remove(process);
        if self.has_calls() {
            self.last_moments.clear();
        } else {
            self.last_moments.extend(process.snapshot()?);
            self.last_moments.drain(..self.last_moments.len().saturating_sub(MAX_LAST_MOMENTS));
        }
        looked
    }

    fn finish(&mut self, file: &mut TraceFile) -> Result<(), Failure> {
        let mut bytes = Vec::new();
        let functions = 0..self.results.len();
        let mut failures: Vec<Failure> =
            functions.filter_map(|function| self.encode(function, &mut bytes).err()).collect();
        // They go before any requested snapshots, so that they are the first samples.
        file.prepend(&bytes)?;
        let capture_id = process::now().0;
        for snapshot in self.last_moments.drain(..) {
            file.append(&process::encode(Some(snapshot), capture_id)?)?;
        }
        let last_failure = failures.pop();
        for failure in failures {
            self.notices.send(Notice::Failure(failure));
        }
        last_failure.map_or(Ok(()), Err)
    }
}
