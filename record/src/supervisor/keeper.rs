//! What `funtrace run` keeps of the processes that it watches.

use std::fs::File;
use std::io::{Seek, Write};
use std::time::Duration;

use anyhow::Context;
use funtrace_format::chunk::TRACEBUF;
use funtrace_format::snapshot::Snapshot;

use crate::process::{self, Shared};
use crate::trace_file::TraceFile;

/// A way of recording. The supervisor calls it as processes come and go.
pub trait Keeper {
    /// Whether threads must wait for it rather than overwrite events that it has not read.
    fn follows(&self) -> bool {
        false
    }

    /// Variables to add to the program's environment.
    fn environment(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    fn admit(&mut self, _process: &Shared) {}

    /// Takes a snapshot that a process or a signal has asked for.
    fn keep_snapshot(&mut self, bytes: Vec<u8>, file: &mut TraceFile) -> anyhow::Result<()> {
        // One without events is no reason to replace an older trace.
        let has_events = || bytes.windows(TRACEBUF.len()).any(|tag| tag == TRACEBUF);
        if file.is_empty() && !has_events() { Ok(()) } else { file.append(&bytes[..]) }
    }

    /// Reads the rings of the living processes. Returns how soon it wants to again.
    fn poll(&mut self, _living: &[Shared], _file: &mut TraceFile) -> anyhow::Result<Duration> {
        Ok(Duration::MAX)
    }

    /// The last chance to read a process, which has ended or is outliving the program.
    fn release(&mut self, process: &Shared, file: &mut TraceFile) -> anyhow::Result<()>;

    fn finish(&mut self, file: &mut TraceFile) -> anyhow::Result<()>;
}

/// The bytes of a snapshot that has any events.
pub fn encode(snapshot: Option<Snapshot>, capture: u64) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(snapshot) = snapshot.filter(|snapshot| !snapshot.threads.is_empty()) {
        snapshot.write(&mut bytes, process::ticks_per_second(&snapshot.header), capture)?;
    }
    Ok(bytes)
}

/// Snapshots that wait for their place in the file: in memory, and then on disk.
#[derive(Default)]
pub struct Spool {
    held: Vec<Vec<u8>>,
    spilled: Option<File>,
}

impl Spool {
    const MAX_HELD: usize = 32 << 20;

    pub fn push(&mut self, snapshot: Vec<u8>) -> anyhow::Result<()> {
        if self.held.iter().map(Vec::len).sum::<usize>() > Spool::MAX_HELD {
            let spilled = self.spilled.take().map_or_else(tempfile::tempfile, Ok);
            let spilled = self.spilled.insert(spilled.context("cannot create a temporary file")?);
            self.held
                .drain(..)
                .try_for_each(|bytes| spilled.write_all(&bytes))
                .context("cannot write a temporary file")?;
        }
        self.held.push(snapshot);
        Ok(())
    }

    pub fn empty_into(&mut self, file: &mut TraceFile) -> anyhow::Result<()> {
        if let Some(mut spilled) = self.spilled.take() {
            spilled.rewind()?;
            file.append(spilled)?;
        }
        self.held.drain(..).try_for_each(|bytes| file.append(&bytes[..]))
    }
}

/// Keeps each process's rings as it left them, all as one capture at the end of the file.
pub struct LastMoments {
    capture: u64,
    spool: Spool,
}

impl LastMoments {
    pub fn new() -> LastMoments {
        LastMoments { capture: process::now().0, spool: Spool::default() }
    }
}

impl Keeper for LastMoments {
    fn release(&mut self, process: &Shared, _file: &mut TraceFile) -> anyhow::Result<()> {
        self.spool.push(encode(process.snapshot()?, self.capture)?)
    }

    fn finish(&mut self, file: &mut TraceFile) -> anyhow::Result<()> {
        self.spool.empty_into(file)
    }
}
