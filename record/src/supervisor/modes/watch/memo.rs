//! What `watch` remembers of a process, for the incidents to come.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use funtrace_format::clock::Ticks;
use funtrace_format::follow::{FOLLOWED, FollowedCall};
use funtrace_format::registry::ProcessMemory;
use funtrace_format::snapshot::Snapshot;
use rustc_hash::FxHashSet;

use crate::process::Shared;
use crate::supervisor::follow::{Capture, Follower};

/// The copies are renewed this soon at first, and then at twice the interval each time.
const FIRST_PERIOD: Duration = Duration::from_millis(50);
const LONGEST_PERIOD: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct ProcessMemo {
    /// The running calls that have had an incident.
    saved_hangs: FxHashSet<(u64, u64, Ticks)>,
    /// By function. A slow call may overwrite all the calls before it, so some are copied in advance.
    typical_calls: [Option<Arc<Mutex<Snapshot>>>; FOLLOWED],
    /// For a process whose rings will be gone if it crashes.
    recent_moments: Option<Capture>,
    last_refresh: Option<(Instant, Ticks)>,
    period: Duration,
}

fn identity(call: &FollowedCall) -> (u64, u64, Ticks) {
    (call.thread, call.function, call.start.time)
}

impl ProcessMemo {
    /// Takes the calls that hang now, and returns those that have had no incident.
    pub fn unsaved_hangs(&mut self, mut hangs: Vec<FollowedCall>) -> Vec<FollowedCall> {
        let present: FxHashSet<_> = hangs.iter().map(identity).collect();
        self.saved_hangs.retain(|hang| present.contains(hang));
        hangs.retain(|call| !self.saved_hangs.contains(&identity(call)));
        hangs
    }

    pub fn note_saved_hang(&mut self, call: &FollowedCall) {
        self.saved_hangs.insert(identity(call));
    }

    pub fn typical_calls(&self, function: usize) -> Option<Arc<Mutex<Snapshot>>> {
        self.typical_calls[function].clone()
    }

    /// Keeps the older copy if the rings have no calls that ended before `time`.
    pub fn refresh_typical_calls(
        &mut self,
        follower: &Follower,
        process: &Shared,
        function: usize,
        time: Ticks,
    ) -> anyhow::Result<()> {
        if let Some(snapshot) = follower.typical_calls(process, function, time)? {
            self.typical_calls[function] = Some(Arc::new(Mutex::new(snapshot)));
        }
        Ok(())
    }

    pub fn take_recent_moments(&mut self) -> Option<Capture> {
        self.recent_moments.take()
    }

    /// An idle process is left alone.
    pub fn refresh_if_due(
        &mut self,
        follower: &Follower,
        process: &Shared,
        functions: impl Iterator<Item = usize>,
        running: &[FollowedCall],
    ) -> anyhow::Result<()> {
        if let Some((instant, ticks)) = self.last_refresh
            && (instant.elapsed() < self.period || follower.last_activity(process) <= ticks)
        {
            return Ok(());
        }
        self.last_refresh = Some((Instant::now(), process.now()));
        self.period = (self.period * 2).clamp(FIRST_PERIOD, LONGEST_PERIOD);
        for function in functions {
            // The events of a call that is running may be a slow one's.
            let calls = running.iter().filter(|call| call.function == function as u64);
            let time = calls.map(|call| call.start.time).max().unwrap_or(Ticks::NEVER);
            self.refresh_typical_calls(follower, process, function, time)?;
        }
        if process.memfd().is_none()
            && let Some(capture) = follower.capture_moment(process, 0)?
        {
            self.recent_moments = Some(capture);
        }
        Ok(())
    }
}
