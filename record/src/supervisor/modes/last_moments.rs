//! Plain `run`, which keeps each process's rings as it left them.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use super::Mode;
use crate::Failure;
use crate::process::{self, Shared};
use crate::trace_file::TraceFile;

/// Beyond this, the snapshots of processes that ended earlier make room for later ones.
const MAX_BYTES: usize = 128 << 20;

/// The snapshots of all the processes are one capture, at the end of the file.
pub struct LastMoments {
    capture_id: u64,
    /// In the order that the processes ended.
    ended: VecDeque<EndedProcess>,
    bytes: usize,
    living: usize,
    /// This many of the newest snapshots are kept whatever their size, so that a server has all
    /// its workers. Their rings took about as much memory while they ran.
    most_living: usize,
    left_out: u64,
}

struct EndedProcess {
    snapshot: Vec<u8>,
    ran_exit: bool,
}

impl Default for LastMoments {
    fn default() -> LastMoments {
        LastMoments {
            capture_id: process::now().0,
            ended: VecDeque::new(),
            bytes: 0,
            living: 0,
            most_living: 0,
            left_out: 0,
        }
    }
}

impl LastMoments {
    fn keep(&mut self, process: EndedProcess) {
        self.bytes += process.snapshot.len();
        self.ended.push_back(process);
        while self.bytes > MAX_BYTES && self.ended.len() > self.most_living {
            // A process that did not run `exit` may have crashed, so it is kept longer.
            let mut older = self.ended.range(..self.ended.len() - self.most_living);
            let position = older.position(|process| process.ran_exit).unwrap_or(0);
            self.bytes -= self.ended.remove(position).map_or(0, |process| process.snapshot.len());
            self.left_out += 1;
        }
    }
}

impl Mode for LastMoments {
    fn add_process(&mut self, _process: &Shared) {
        self.living += 1;
        self.most_living = self.most_living.max(self.living);
    }

    fn remove_process(&mut self, process: &Shared, _file: &mut TraceFile) -> anyhow::Result<()> {
        self.living = self.living.saturating_sub(1);
        let mut snapshot = process::encode(process.snapshot()?, self.capture_id)?;
        if !snapshot.is_empty() {
            snapshot.shrink_to_fit();
            let header = process.current_header();
            let ran_exit = header.is_some_and(|header| header.exited.load(Relaxed) != 0);
            self.keep(EndedProcess { snapshot, ran_exit });
        }
        Ok(())
    }

    fn finish(&mut self, file: &mut TraceFile) -> Result<(), Failure> {
        let snapshots: Vec<&[u8]> = self.ended.iter().map(|ended| &ended.snapshot[..]).collect();
        let written = file.append_together(&snapshots);
        if written.is_err() {
            // The disk may have room for the processes that ended last.
            let mut newest = &snapshots[..];
            while newest.len() > 1 {
                newest = &newest[newest.len() / 2..];
                if file.append_together(newest).is_ok() {
                    break;
                }
            }
        }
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
