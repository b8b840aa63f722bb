//! Plain `run`, which keeps each process's rings as it left them.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::FileMode;
use crate::Failure;
use crate::process::{self, Shared};
use crate::trace_file::TraceFile;

/// Beyond this, the snapshots of processes that ended earlier make room for later ones.
const MAX_BYTES: usize = 128 << 20;

/// The snapshots of all the processes are one capture, at the end of the file.
pub struct LastMoments {
    capture_id: u64,
    first_process: Option<process::ProcessId>,
    /// In the order that the processes were removed.
    ended: VecDeque<EndedProcess>,
    bytes: usize,
    /// This many of the newest snapshots are kept whatever their size, so that a server has all
    /// its workers. Their rings took about as much memory while they ran.
    most_living: usize,
    left_out: u64,
}

struct EndedProcess {
    snapshot: Vec<u8>,
    priority: Priority,
}

/// When something must be left out, the lowest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    RanExit,
    MayHaveCrashed,
    FirstProcess,
}

impl Default for LastMoments {
    fn default() -> LastMoments {
        LastMoments {
            capture_id: process::now().0,
            first_process: None,
            ended: VecDeque::new(),
            bytes: 0,
            most_living: 0,
            left_out: 0,
        }
    }
}

impl LastMoments {
    fn priority(&self, process: &Shared) -> Priority {
        if self.first_process == Some(process.id()) {
            Priority::FirstProcess
        } else if process.current_header().is_some_and(|header| header.exited.load(Relaxed) != 0) {
            Priority::RanExit
        } else {
            Priority::MayHaveCrashed
        }
    }

    fn keep(&mut self, process: EndedProcess) {
        self.bytes += process.snapshot.len();
        self.ended.push_back(process);
        // One more stays, so that the first process never has to go.
        while self.bytes > MAX_BYTES && self.ended.len() > self.most_living + 1 {
            let older = 0..self.ended.len() - self.most_living;
            let lowest = older.min_by_key(|&position| self.ended[position].priority);
            let removed = lowest.and_then(|position| self.ended.remove(position));
            self.bytes -= removed.map_or(0, |process| process.snapshot.len());
            self.left_out += 1;
        }
    }

    /// Writes all the snapshots, or else as many as the disk has room for, to within a half.
    fn write(&mut self, file: &mut TraceFile) -> anyhow::Result<()> {
        let mut append = |processes: &[EndedProcess]| {
            file.append_together(&Vec::from_iter(processes.iter().map(|ended| &ended.snapshot[..])))
        };
        let all = self.ended.make_contiguous();
        let written = append(all);
        if written.is_err() {
            all.sort_by_key(|process| process.priority);
            let mut highest = &all[..];
            while highest.len() > 1 {
                highest = &highest[highest.len() / 2..];
                if append(highest).is_ok() {
                    break;
                }
            }
        }
        written
    }
}

impl FileMode for LastMoments {
    fn add_process(&mut self, process: &Shared) {
        self.first_process.get_or_insert(process.id());
    }

    fn poll(&mut self, living: &[Shared], _file: &mut TraceFile) -> anyhow::Result<Duration> {
        self.most_living = self.most_living.max(living.len());
        Ok(Duration::MAX)
    }

    fn remove_process(&mut self, process: &Shared, _file: &mut TraceFile) -> anyhow::Result<()> {
        let mut snapshot = process::encode(process.snapshot()?, self.capture_id)?;
        if !snapshot.is_empty() {
            snapshot.shrink_to_fit();
            self.keep(EndedProcess { snapshot, priority: self.priority(process) });
        }
        Ok(())
    }

    fn finish(&mut self, file: &mut TraceFile) -> Result<(), Failure> {
        let written = self.write(file);
        if self.left_out > 0 {
            file.warn(format!(
                "the trace leaves out {} of the processes that ended earlier, to stay near {} MiB",
                self.left_out,
                MAX_BYTES >> 20
            ));
        }
        Ok(written?)
    }
}
