//! `funtrace snapshot`: read the rings from outside the process.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use funtrace_record::process::{self, CoreFile, Live};
use funtrace_record::trace_file::{TraceFile, output_path};

use crate::{notices, say};

/// Read the rings of a live or hung process, or of a core file
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  funtrace snapshot $(pidof server) -o hung.raw\n  funtrace snapshot --core core"
)]
pub struct Args {
    /// The process to read. It is neither stopped nor signalled
    #[arg(required_unless_present = "core", conflicts_with = "core")]
    pid: Option<u32>,
    /// A core file from the kernel or from gcore
    #[arg(long)]
    core: Option<PathBuf>,
    /// The file to write [default: $FUNTRACE_OUTPUT, or funtrace.raw]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (snapshot, rate) = if let Some(core) = &self.core {
            let snapshot = CoreFile::snapshot(core)?;
            let rate = snapshot.header.rate();
            (snapshot, rate)
        } else {
            let snapshot = Live::open(self.pid.unwrap_or_default())?.snapshot()?;
            let rate = process::ticks_per_second(&snapshot.header);
            (snapshot, rate)
        };
        let pid = self.pid.unwrap_or(snapshot.header.pid as u32);
        ensure!(
            !snapshot.threads.is_empty(),
            "process {pid} has the runtime but has recorded no calls"
        );
        let path = output_path(self.output.as_deref(), pid);
        let is_core = |core: &PathBuf| core.canonicalize().ok() == path.canonicalize().ok();
        ensure!(
            !self.core.as_ref().is_some_and(is_core),
            "{} is the core file itself",
            path.display()
        );

        let mut bytes = Vec::new();
        snapshot.write(&mut bytes, rate, snapshot.taken.0)?;
        let mut file = TraceFile::open(path, &notices::printer())?;
        if self.output.is_none() {
            file.continue_snapshots_of(snapshot.header.pid)?;
        }
        file.append(&bytes[..])?;
        if let Some(pid) = self.pid {
            file.search.open_modules_of(pid, &snapshot.modules);
        }
        file.embed_names()?;
        say(format_args!("wrote {} thread(s) to {}", snapshot.threads.len(), file.path.display()));
        Ok(ExitCode::SUCCESS)
    }
}
