//! `funtrace watch`, which saves each slow call, stall and crash as an incident when it happens.
//!
//! This thread only copies events out of the rings. Naming, explaining and writing them takes far
//! longer, and is left to the [`writer`].

mod draft;
mod heap;
mod memo;
mod writer;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::{CStr, OsString};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use funtrace_format::chunk::Trigger;
use funtrace_format::follow::{FOLLOWED, FollowedCall, ROUNDS};
use funtrace_format::registry::ProcessMemory;
use funtrace_format::settings::{FOLLOW_WAIT_MS, GC_MAX_AGE_MS, LOG_BUF_SIZE};
use nix::sys::signal::Signal;
use rustc_hash::FxHashMap;

use crate::code::Modules;
use crate::incidents::RateLimit;
use crate::process::{self, ProcessId, Shared};
use crate::supervisor::Mode;
use crate::supervisor::follow::{FollowedFunction, Follower, Histogram, Shows, Thoroughness};
use crate::{Failure, Notice, Notices, WatchNotice};
use draft::IncidentDraft;
use memo::ProcessMemo;
use writer::{Counts, ReportLimit, Writer};

/// Rings are four times the usual size, so that a slow call's own callees are less likely to fill one.
const DEFAULT_SETTINGS: [(&CStr, u64); 3] =
    [(LOG_BUF_SIZE.name, 22), (GC_MAX_AGE_MS.name, 2000), (FOLLOW_WAIT_MS.name, 1000)];

/// A call that is still running this long past its threshold gets an incident without waiting for its end.
const HANG_DELAY: Duration = Duration::from_secs(2);
/// An incident shows this much of the time before its call.
const LEAD: Duration = Duration::from_millis(2);
/// The incident of a crash shows this much.
const LEAD_OF_CRASH: Duration = Duration::from_millis(100);
/// How often the metrics and the count of skipped incidents are brought up to date.
const COUNT_PERIOD: Duration = Duration::from_secs(1);
/// We say so if no traced process has appeared after this long.
const SILENCE_TO_REPORT: Duration = Duration::from_secs(3);
/// A large program appears only once its patches have been planned.
const SILENCE_TO_REPORT_IF_PATCHED: Duration = Duration::from_secs(60);

/// The name under which rounds of event loops are counted.
const EVENT_LOOP: &str = "(event loop)";

/// The signals that end a process because someone wanted it to end.
const SIGNALS_TO_STOP: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGPIPE, libc::SIGTERM];

pub struct WatchOptions {
    /// Each function, and the duration that a call must exceed.
    pub over: Vec<(FollowedFunction, Duration)>,
    pub stall: Option<Duration>,
    pub shows: Shows,
    pub is_patched: bool,
    pub output: OutputOptions,
}

pub struct OutputOptions {
    pub folder: PathBuf,
    pub max_size: u64,
    /// If not the machine's own name.
    pub host: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub command: Option<OsString>,
    pub metrics: Option<PathBuf>,
}

pub struct Watch {
    follower: Follower,
    /// By the numbers of the followed functions.
    thresholds: [Option<Duration>; FOLLOWED],
    memos: FxHashMap<ProcessId, ProcessMemo>,
    rate_limit: RateLimit,
    /// The slow calls that were not saved for other reasons than the rate limit.
    missed: u64,
    /// By function, the calls that the metrics have. `None` if there are no metrics.
    counted: Option<[Histogram; FOLLOWED]>,
    last_count: Instant,
    stage: Stage,
    failure_reports: ReportLimit,
    ticks_per_second: u64,
    writer: Writer,
    notices: Notices,
}

enum Stage {
    /// With the time at which to say so.
    NoProcess(Instant),
    NoProcessReported,
    Watching,
}

impl Watch {
    /// Fails if incidents or metrics could not be written.
    pub fn new(
        options: WatchOptions,
        modules: Arc<Modules>,
        notices: Notices,
    ) -> anyhow::Result<Watch> {
        heap::unmap_large_blocks();
        let mut thresholds = [None; FOLLOWED];
        thresholds[ROUNDS] = options.stall;
        let mut functions = Vec::new();
        for (function, threshold) in options.over {
            thresholds[functions.len()] = Some(threshold);
            functions.push(function);
        }
        let follows_rounds = options.stall.is_some();
        let silence =
            if options.is_patched { SILENCE_TO_REPORT_IF_PATCHED } else { SILENCE_TO_REPORT };
        Ok(Watch {
            follower: Follower::new(
                functions,
                options.shows,
                follows_rounds,
                Thoroughness::StayLight,
                notices.clone(),
            ),
            thresholds,
            memos: FxHashMap::default(),
            rate_limit: RateLimit::default(),
            missed: 0,
            counted: options.output.metrics.is_some().then(Default::default),
            last_count: Instant::now(),
            stage: Stage::NoProcess(Instant::now() + silence),
            failure_reports: ReportLimit::default(),
            ticks_per_second: 1,
            writer: Writer::open(options.output, modules, notices.clone())?,
            notices,
        })
    }

    fn ticks(&self, duration: Duration) -> u64 {
        (duration.as_secs_f64() * self.ticks_per_second as f64) as u64
    }

    fn followed(&self) -> impl Iterator<Item = usize> + use<> {
        let thresholds = self.thresholds;
        (0..FOLLOWED).filter(move |&function| thresholds[function].is_some())
    }

    /// As the user gave it.
    fn name(&self, function: usize) -> &str {
        self.follower.functions.get(function).map_or(EVENT_LOOP, FollowedFunction::name)
    }

    /// Saves the process's new slow calls and hangs.
    fn look(&mut self, process: &Shared, living: &[Shared]) -> anyhow::Result<()> {
        let mut findings = self.follower.look(process)?;
        self.announce(process);
        self.missed += findings.unlisted;
        let now = process.now();
        let is_hanging = |call: &FollowedCall| {
            // A call that the end of its process has cut short will get no other incident. After a
            // clean exit, it is most likely the one that shut the server down.
            let has_failed = process.exit_status.is_some_and(|status| !status.success());
            let is_cut_short = has_failed && call.function != ROUNDS as u64;
            let delay = if is_cut_short && crash_signal(process).is_none() {
                Duration::ZERO
            } else {
                HANG_DELAY
            };
            let threshold = self.thresholds[call.function as usize];
            threshold
                .is_some_and(|it| now.since(call.start.time) > self.ticks(it.saturating_add(delay)))
        };
        let hanging = findings.running.iter().copied().filter(is_hanging).collect();
        for call in self.memos.entry(process.id()).or_default().unsaved_hangs(hanging) {
            // A hang is not skipped. It is still there when the storm has eased.
            if self.rate_limit.has_room(Instant::now()) && self.writer.has_room() {
                self.memos.entry(process.id()).or_default().note_saved_hang(&call);
                self.save_call(process, call, living)?;
            }
        }
        // If there are too many, the slowest are the ones to keep.
        findings.slow.sort_by_key(|call| Reverse(call.ticks()));
        for call in findings.slow {
            self.save_call(process, call, living)?;
        }
        let functions = self.followed();
        let memo = self.memos.entry(process.id()).or_default();
        memo.refresh_if_due(&self.follower, process, functions, &findings.running)
    }

    fn save_call(
        &mut self,
        process: &Shared,
        call: FollowedCall,
        living: &[Shared],
    ) -> anyhow::Result<()> {
        let function = call.function as usize;
        let ticks = call.end.time.min(process.now()).since(call.start.time);
        let duration = Duration::from_secs_f64(ticks as f64 / self.ticks_per_second as f64);
        let name = self.name(function).to_owned();
        if !self.rate_limit.admit(&name, duration, Instant::now()) {
            return Ok(());
        }
        let capture = match self.writer.has_room() {
            true => self.follower.capture(process, call, self.ticks(LEAD))?,
            false => None,
        };
        let Some(capture) = capture else {
            self.missed += 1;
            return Ok(());
        };
        let memo = self.memos.entry(process.id()).or_default();
        memo.refresh_typical_calls(&self.follower, process, function, call.start.time)?;
        self.writer.save(IncidentDraft {
            trigger: if function == ROUNDS { Trigger::Stall } else { Trigger::Call },
            pid: process.pid,
            signal: String::new(),
            capture,
            typical_calls: memo.typical_calls(function),
            durations: self.follower.durations(function, living),
            followed_name: (function != ROUNDS).then_some(name),
            warnings: Vec::new(),
        });
        Ok(())
    }

    fn save_crash(&mut self, process: &Shared, signal: i32) -> anyhow::Result<()> {
        if !self.rate_limit.admit("(crash)", Duration::ZERO, Instant::now()) {
            return Ok(());
        }
        if !self.writer.has_room() {
            self.missed += 1;
            return Ok(());
        }
        let last_moments = self.follower.capture_moment(process, self.ticks(LEAD_OF_CRASH))?;
        let earlier_moments =
            self.memos.get_mut(&process.id()).and_then(ProcessMemo::take_recent_moments);
        let (trigger, capture) = match (last_moments, earlier_moments) {
            (Some(capture), _) => (Trigger::Crash, capture),
            (None, Some(capture)) => (Trigger::UnseenCrash, capture),
            (None, None) => {
                self.missed += 1;
                return Ok(());
            }
        };
        self.writer.save(IncidentDraft {
            trigger,
            pid: process.pid,
            signal: Signal::try_from(signal)
                .map_or_else(|_| format!("signal {signal}"), |it| it.to_string()),
            capture,
            typical_calls: None,
            durations: Histogram::default(),
            followed_name: None,
            warnings: Vec::new(),
        });
        Ok(())
    }

    fn send_counts(&mut self, living: &[Shared]) {
        self.last_count = Instant::now();
        let mut new_calls = Vec::new();
        for function in self.followed() {
            let Some(counted) = &mut self.counted else { break };
            let rises = counted[function].catch_up(&self.follower.durations(function, living));
            let in_seconds = |(ticks, calls)| (ticks as f64 / self.ticks_per_second as f64, calls);
            new_calls.push((
                self.name(function).to_owned(),
                rises.into_iter().map(in_seconds).collect(),
            ));
        }
        self.writer.count(Counts { new_calls, skipped: self.rate_limit.skipped() + self.missed });
    }

    /// Call this after each look. The first one has turned the process's following on.
    fn announce(&mut self, process: &Shared) {
        if matches!(std::mem::replace(&mut self.stage, Stage::Watching), Stage::Watching) {
            return;
        }
        let over = self.follower.functions.iter().zip(self.thresholds.into_iter().flatten());
        let over =
            over.map(|(function, threshold)| (function.name().to_owned(), threshold)).collect();
        let stall = self.thresholds[ROUNDS];
        self.notices.send(Notice::Watch(WatchNotice::Watching { pid: process.pid, over, stall }));
        if stall.is_some() && !Follower::can_follow_rounds(process) {
            self.notices.send(Notice::Watch(WatchNotice::CannotSeeStalls { pid: process.pid }));
        }
    }
}

fn crash_signal(process: &Shared) -> Option<i32> {
    process.exit_status?.signal().filter(|signal| !SIGNALS_TO_STOP.contains(signal))
}

impl Mode for Watch {
    fn default_settings(&self) -> &[(&'static CStr, u64)] {
        &DEFAULT_SETTINGS
    }

    fn start(&mut self, _pid: u32) -> anyhow::Result<()> {
        self.writer.start()
    }

    fn add_process(&mut self, process: &Shared) {
        self.ticks_per_second = process::ticks_per_second(&process.header);
        for function in self.followed() {
            let threshold = self.thresholds[function].unwrap_or_default();
            self.follower.set_slow_ticks(function, self.ticks(threshold));
        }
    }

    fn poll(&mut self, living: &[Shared]) -> anyhow::Result<Duration> {
        for process in self.follower.due(living) {
            // One process's trouble must not end the watch over the others.
            if let Err(error) = self.look(process, living)
                && self.failure_reports.allows_one()
            {
                self.notices.send(Notice::Failure(error.into()));
            }
        }
        if matches!(self.stage, Stage::NoProcess(due) if due <= Instant::now()) {
            self.stage = Stage::NoProcessReported;
            self.notices.send(Notice::Watch(WatchNotice::NothingToWatch));
        }
        if self.last_count.elapsed() >= COUNT_PERIOD {
            self.send_counts(living);
        }
        Ok(self.follower.next_wait(living).min(COUNT_PERIOD))
    }

    fn take_causes(&mut self) -> Vec<String> {
        self.writer.take_causes()
    }

    fn remove_process(&mut self, process: &Shared) -> anyhow::Result<()> {
        let mut saved = self.look(process, std::slice::from_ref(process));
        if let Some(signal) = crash_signal(process) {
            saved = saved.and(self.save_crash(process, signal));
        }
        self.follower.remove(process);
        self.memos.remove(&process.id());
        saved
    }

    fn finish(&mut self) -> Result<(), Failure> {
        self.send_counts(&[]);
        self.writer.finish();
        if let Stage::NoProcess(_) = self.stage {
            self.notices.send(Notice::Watch(WatchNotice::NothingToWatch));
        }
        Ok(())
    }
}
