//! The followed functions of all the processes.

use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use funtrace_format::clock::Ticks;
use funtrace_format::follow::{FOLLOWED, FollowedCall, Position, ROUNDS};
use funtrace_format::registry::ProcessMemory;
use funtrace_format::snapshot::Snapshot;
use rustc_hash::FxHashMap;

use super::capture::Capture;
use super::counter::{Wishes, new_follower_id};
use super::function::FollowedFunction;
use super::histogram::Histogram;
use super::process::{Findings, FollowedProcess, read_rings};
use super::show::Shows;
use crate::probe::Prober;
use crate::process::{self, ProcessId, Shared};
use crate::{Notice, Notices};

/// We say so if a function has not been called this long after the first traced process began.
const SILENCE_TO_REPORT: Duration = Duration::from_secs(3);

/// What to do when a process could not keep up its counts, or its list of slow calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Thoroughness {
    /// Find the missing calls among its events, whatever that costs.
    EveryCall,
    /// Go without them.
    StayLight,
}

pub struct Follower {
    /// At most [`funtrace_format::follow::MAX_FUNCTIONS`].
    pub functions: Vec<FollowedFunction>,
    shows: Shows,
    wishes: Wishes,
    thoroughness: Thoroughness,
    processes: FxHashMap<ProcessId, FollowedProcess>,
    /// By function, from the processes that have ended.
    ended_durations: [Histogram; FOLLOWED],
    /// A bit for each function that is known to have been called.
    called: u32,
    silence_check: SilenceCheck,
    ticks_per_second: u64,
    next_look: Ticks,
    prober: Prober,
    notices: Notices,
}

enum SilenceCheck {
    NoProcessYet,
    DueAt(Instant),
    Done,
}

impl Follower {
    /// No call is slow until [`Follower::set_slow_ticks`].
    pub fn new(
        functions: Vec<FollowedFunction>,
        shows: Shows,
        follows_rounds: bool,
        thoroughness: Thoroughness,
        notices: Notices,
    ) -> Follower {
        let slow_ticks = [u64::MAX; FOLLOWED];
        Follower {
            functions,
            shows,
            wishes: Wishes { follower: new_follower_id(), follows_rounds, slow_ticks },
            thoroughness,
            processes: FxHashMap::default(),
            ended_durations: Default::default(),
            called: 0,
            silence_check: SilenceCheck::NoProcessYet,
            ticks_per_second: 1,
            next_look: Ticks::NEVER,
            prober: Prober::default(),
            notices,
        }
    }

    /// A process learns of it at the next look, or through [`Follower::send_thresholds`].
    pub fn set_slow_ticks(&mut self, function: usize, ticks: u64) {
        self.wishes.slow_ticks[function] = ticks;
    }

    pub fn send_thresholds(&mut self, process: &Shared) -> anyhow::Result<()> {
        let followed = self.processes.get_mut(&process.id());
        if let Some(counter) = followed.and_then(|followed| followed.counter.as_mut()) {
            counter.request(process, &self.wishes)?;
        }
        Ok(())
    }

    /// The processes to look at now.
    pub fn due<'a>(&self, living: &'a [Shared]) -> Vec<&'a Shared> {
        let now = process::now();
        // A process that has loaded code wakes us, and does not say which one it is.
        let was_woken = now < self.next_look;
        let is_due = |process: &&Shared| match self.processes.get(&process.id()) {
            Some(followed) => {
                followed.pace.next_look(living.len()) <= now
                    || (was_woken && followed.is_waiting_for_us(process))
            }
            None => true,
        };
        living.iter().filter(is_due).collect()
    }

    /// Call this after looking at the processes that were due. Returns how soon more will be.
    pub fn next_wait(&mut self, living: &[Shared]) -> Duration {
        self.report_silent_functions(living);
        let looks = self.processes.values().map(|followed| followed.pace.next_look(living.len()));
        self.next_look = looks.min().unwrap_or(Ticks::NEVER);
        let seconds = self.next_look.since(process::now()) as f64 / self.ticks_per_second as f64;
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    }

    pub fn look(&mut self, process: &Shared) -> anyhow::Result<Findings> {
        if let SilenceCheck::NoProcessYet = self.silence_check {
            self.silence_check = SilenceCheck::DueAt(Instant::now() + SILENCE_TO_REPORT);
        }
        self.ticks_per_second = process.header.rate();
        let followed = match self.processes.entry(process.id()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(FollowedProcess::new(process, &self.wishes)?),
        };
        let findings = followed.look(
            process,
            &mut self.functions,
            &mut self.shows,
            &self.wishes,
            self.thoroughness,
        )?;
        let overdue = followed.overdue_calls(process, &findings.running, &self.wishes);
        if !overdue.is_empty() {
            // A slow call may begin a burst of switches, for which an idle collector is too late.
            process.drain_sched_events();
        }
        followed.readings.take(&self.shows, process, &overdue);
        let threads = followed.threads_of(process, &overdue);
        self.prober.set_overdue(process.pid, &threads, self.ticks_per_second);
        for call in &findings.running {
            self.called |= 1 << call.function;
        }
        Ok(findings)
    }

    /// Whether the process's runtime can follow the rounds of event loops.
    pub fn can_follow_rounds(process: &Shared) -> bool {
        process.header.following_place().is_some()
    }

    /// Ends the running calls of a process that has ended, or that we are leaving, and counts them.
    pub fn cut_short(&mut self, process: &Shared, running: &[FollowedCall]) -> Vec<FollowedCall> {
        let mut calls = running.to_vec();
        calls.retain(|call| call.function != ROUNDS as u64);
        for call in &mut calls {
            call.end.time = process.now();
            self.ended_durations[call.function as usize].add(call.ticks());
        }
        calls
    }

    /// A process that lives on stops working for us.
    pub fn remove(&mut self, process: &Shared) {
        self.prober.set_overdue(process.pid, &[], self.ticks_per_second);
        let Some(mut followed) = self.processes.remove(&process.id()) else { return };
        for function in (0..self.functions.len()).chain([ROUNDS]) {
            self.ended_durations[function].add_all(&followed.durations(process, function));
        }
        // The children of a process that has ended may have yet to inherit our request from it.
        if let Some(counter) = followed.counter.as_mut().filter(|_| process.ended.is_none()) {
            // If this fails, the process has gone.
            let _ = counter.stop(process);
        }
    }

    /// The durations of all the function's calls so far.
    pub fn durations(&self, function: usize, living: &[Shared]) -> Histogram {
        let mut histogram = self.ended_durations[function].clone();
        for process in living {
            if let Some(followed) = self.processes.get(&process.id()) {
                histogram.add_all(&followed.durations(process, function));
            }
        }
        histogram
    }

    /// What every thread did from `lead` ticks before the call to its end. Call this soon after the
    /// look that found it. `None` if the process's memory is gone.
    pub fn capture(
        &self,
        process: &Shared,
        call: FollowedCall,
        lead: u64,
    ) -> anyhow::Result<Option<Capture>> {
        let followed = self.processes.get(&process.id());
        let last_freed_exit = followed.map_or(Ticks(0), |followed| followed.last_freed_exit);
        let mut capture = Capture::take(process, call, lead, last_freed_exit, &self.prober)?;
        if let Some((capture, followed)) = capture.as_mut().zip(followed) {
            self.shows.add_notes(capture, &followed.readings)?;
        }
        Ok(capture)
    }

    /// What every thread is in now, or was when the process ended, and did for `lead` ticks before.
    pub fn capture_moment(&self, process: &Shared, lead: u64) -> anyhow::Result<Option<Capture>> {
        let now = Position { time: process.now(), index: 0 };
        let no_call =
            FollowedCall { thread: u64::MAX, start: now, end: now, ..FollowedCall::default() };
        self.capture(process, no_call, lead)
    }

    /// When the process was last seen to have logged events.
    pub fn last_activity(&self, process: &Shared) -> Ticks {
        self.processes.get(&process.id()).map_or(Ticks(0), |followed| followed.pace.last_activity)
    }

    /// A few of the function's latest calls that ended before `time`, for comparison.
    pub fn typical_calls(
        &self,
        process: &Shared,
        function: usize,
        time: Ticks,
    ) -> anyhow::Result<Option<Snapshot>> {
        let Some(followed) = self.processes.get(&process.id()) else { return Ok(None) };
        super::typical::sample(process, &followed.code, function, time)
    }

    fn report_silent_functions(&mut self, living: &[Shared]) {
        if !matches!(self.silence_check, SilenceCheck::DueAt(due) if due <= Instant::now()) {
            return;
        }
        self.silence_check = SilenceCheck::Done;
        for (number, function) in self.functions.iter().enumerate() {
            if self.called & 1 << number == 0
                && self.durations(number, living).count() == 0
                && let Some(reason) = function.explain_no_calls()
            {
                self.notices.send(Notice::NoCallsYet { after: SILENCE_TO_REPORT, reason });
            }
        }
        let may_have_loop = |process: &Shared| {
            !Follower::can_follow_rounds(process) || has_waited_for_events(process)
        };
        if self.wishes.follows_rounds && !living.iter().any(may_have_loop) {
            self.notices.send(Notice::NoEventLoopYet { after: SILENCE_TO_REPORT });
        }
    }
}

fn has_waited_for_events(process: &Shared) -> bool {
    let threads = read_rings(process).into_iter().filter_map(|ring| ring.read_followed(process));
    threads.into_iter().any(|calls| calls.has_waited())
}
