//! The part of recording that is the same whoever started the program: keeping a mode informed.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use super::living::LivingProcesses;
use super::missed::{MissCause, ProcessName, ProcessNotice};
use super::mode::Mode;
use crate::process::{self, Shared};
use crate::{Failure, Notice, Notices};

const SHORTEST_REFRESH_PERIOD: Duration = Duration::from_millis(100);
const LONGEST_REFRESH_PERIOD: Duration = Duration::from_millis(500);
const REFRESH_PERIOD_PER_PROCESS: Duration = Duration::from_millis(2);
/// Any more missed processes are only counted.
const MAX_NAMED: usize = 5;

pub struct Recorder<'a> {
    pub living: LivingProcesses,
    pub traced_processes: usize,
    pub missed_processes: usize,
    pub has_failed: bool,
    mode: &'a mut dyn Mode,
    /// What the mode asked for at its last poll.
    next_wait: Duration,
    last_refresh: Instant,
    /// When the newest process was added.
    last_arrival: Instant,
    notices: &'a Notices,
}

impl<'a> Recorder<'a> {
    pub fn new(mode: &'a mut dyn Mode, notices: &'a Notices) -> io::Result<Recorder<'a>> {
        Ok(Recorder {
            living: LivingProcesses::new()?,
            traced_processes: 0,
            missed_processes: 0,
            has_failed: false,
            mode,
            next_wait: Duration::ZERO,
            last_refresh: Instant::now(),
            last_arrival: Instant::now(),
            notices,
        })
    }

    pub fn start(&mut self, pid: u32) {
        let started = self.mode.start(pid);
        self.report_failure(started);
    }

    /// Waits for a process to end, for one of `others` to be readable, or for the next poll.
    /// Returns false if it is known that none of `others` is readable.
    pub fn wait<'b>(
        &mut self,
        others: impl Iterator<Item = BorrowedFd<'b>>,
        at_most: Duration,
    ) -> bool {
        self.living.wait(others, self.next_wait.min(at_most).min(self.refresh_period()))
    }

    /// How often each process is checked for libraries that it has loaded, and for an `exec`. Both
    /// are likeliest while it is young.
    fn refresh_period(&self) -> Duration {
        let period = REFRESH_PERIOD_PER_PROCESS * self.living.all().len() as u32;
        let period = period.max(self.last_arrival.elapsed() / 8);
        period.clamp(SHORTEST_REFRESH_PERIOD, LONGEST_REFRESH_PERIOD)
    }

    /// Returns whether it was time.
    pub fn refresh_if_due(&mut self) -> bool {
        let is_due = self.last_refresh.elapsed() >= self.refresh_period();
        if is_due {
            self.living.refresh();
            self.last_refresh = Instant::now();
        }
        is_due
    }

    pub fn poll(&mut self) {
        let polled = self.mode.poll(self.living.all());
        self.next_wait = self.report_failure(polled).unwrap_or(Duration::MAX);
    }

    pub fn add_process(&mut self, process: Shared) -> &Shared {
        self.traced_processes += 1;
        self.last_arrival = Instant::now();
        let process = self.living.add(process);
        self.mode.add_process(process);
        process
    }

    /// Tells the mode of a process that has been taken out of `living`.
    pub fn remove_process(&mut self, process: &Shared) {
        let removed = self.mode.remove_process(process);
        self.report_failure(removed);
    }

    pub fn miss_process(&mut self, pid: u32, cause: MissCause) {
        self.missed_processes += 1;
        if self.missed_processes <= MAX_NAMED {
            self.tell(ProcessNotice::Missed(ProcessName::of(pid), cause));
        }
    }

    pub fn tell(&self, notice: ProcessNotice) {
        self.notices.send(Notice::Process(notice));
    }

    /// Returns whether the snapshot is safe.
    pub fn keep_snapshot(&mut self, bytes: Vec<u8>) -> bool {
        let kept = self.mode.keep_snapshot(bytes);
        self.report_failure(kept).unwrap_or(false)
    }

    pub fn snapshot_all(&mut self) {
        self.living.refresh();
        let capture_id = process::now().0;
        // All are copied before any is encoded, so that they show the same moment.
        let snapshots: Vec<_> = self.living.all().iter().map(Shared::snapshot).collect();
        for snapshot in snapshots {
            let encoded = snapshot.and_then(|snapshot| process::encode(snapshot, capture_id));
            if let Some(bytes) = self.report_failure(encoded) {
                self.keep_snapshot(bytes);
            }
        }
    }

    /// Call this once every process has been removed.
    pub fn finish(&mut self) {
        let finished = self.mode.finish();
        self.report_failure(finished);
    }

    /// Only the first failure is reported, since as a rule it is the cause of any others.
    fn report_failure<T>(&mut self, result: Result<T, impl Into<Failure>>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(failure) => {
                if !self.has_failed {
                    self.has_failed = true;
                    self.notices.send(Notice::Failure(failure.into()));
                }
                None
            }
        }
    }
}
