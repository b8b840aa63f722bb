//! Snapshots that must wait for their place in the file.

use std::fs::File;
use std::io::{Seek, Write};

use anyhow::Context;

use crate::trace_file::TraceFile;

const MAX_BYTES_IN_MEMORY: usize = 32 << 20;

/// The newest snapshots are in memory, and any older ones in a temporary file.
#[derive(Default)]
pub struct Spool {
    in_memory: Vec<Vec<u8>>,
    on_disk: Option<File>,
}

impl Spool {
    pub fn push(&mut self, snapshot: Vec<u8>) -> anyhow::Result<()> {
        if self.in_memory.iter().map(Vec::len).sum::<usize>() > MAX_BYTES_IN_MEMORY {
            self.spill()?;
        }
        self.in_memory.push(snapshot);
        Ok(())
    }

    fn spill(&mut self) -> anyhow::Result<()> {
        let file = match &mut self.on_disk {
            Some(file) => file,
            none => none.insert(tempfile::tempfile().context("cannot create a temporary file")?),
        };
        for snapshot in self.in_memory.drain(..) {
            file.write_all(&snapshot).context("cannot write a temporary file")?;
        }
        Ok(())
    }

    pub fn move_to(&mut self, file: &mut TraceFile) -> anyhow::Result<()> {
        if let Some(mut spilled) = self.on_disk.take() {
            spilled.rewind()?;
            file.append(spilled)?;
        }
        for snapshot in self.in_memory.drain(..) {
            file.append(&snapshot[..])?;
        }
        Ok(())
    }
}
