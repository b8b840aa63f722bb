//! Plain `run`, which keeps each process's rings as it left them.

use super::Mode;
use crate::Failure;
use crate::process::{self, Shared};
use crate::supervisor::spool::Spool;
use crate::trace_file::TraceFile;

/// The snapshots of all the processes are one capture, at the end of the file.
pub struct LastMoments {
    capture_id: u64,
    snapshots: Spool,
}

impl Default for LastMoments {
    fn default() -> LastMoments {
        LastMoments { capture_id: process::now().0, snapshots: Spool::default() }
    }
}

impl Mode for LastMoments {
    fn remove_process(&mut self, process: &Shared, _file: &mut TraceFile) -> anyhow::Result<()> {
        self.snapshots.push(process::encode(process.snapshot()?, self.capture_id)?)
    }

    fn finish(&mut self, file: &mut TraceFile) -> Result<(), Failure> {
        Ok(self.snapshots.move_to(file)?)
    }
}
