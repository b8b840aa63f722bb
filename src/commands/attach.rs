//! `funtrace attach`: record a process that is already running.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use funtrace_record::code::Hooks;
use funtrace_record::supervisor::{self, Attachment};

use crate::options::parse_duration;
use crate::recording_options::{RecordingOptions, say_written};
use crate::{notices, say};

/// Patch a running process, record it, and put its code back
///
/// It records until the time is up, the process ends, or Ctrl-C is pressed.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  funtrace attach 4711 --for 2s -o moment.raw\n  \
                        funtrace attach 4711 --for 1m --slowest serve --top 3")]
pub struct Args {
    /// The process. The workers that it has forked are recorded too
    pid: u32,
    /// How long to record
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    recording: RecordingOptions,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let Args { pid, duration, recording } = self;
        ensure!(
            !recording.needs_every_event(),
            "--whole-run and --count make a program wait for funtrace, so they need `funtrace run`"
        );
        let notices = notices::printer();
        let visitor = recording.patch.visitor_for(pid, &notices)?;
        let is_patched = visitor.is_some();
        let hooks = if is_patched { Hooks::Patched } else { Hooks::Compiled };
        let program = OsString::from(format!("/proc/{pid}/exe"));
        let mut mode = recording.mode(&program, hooks, is_patched, &notices)?;
        let attachment = Attachment { pid, visitor, duration };
        let has_failed = supervisor::attach(&attachment, &mut mode, &notices)?;
        let file = mode.inner.file;
        if !file.is_empty() {
            say_written(&file);
        } else if !has_failed {
            let path = file.path.display();
            say(format_args!("process {pid} made no traced call, so {path} was not written"));
        }
        Ok(if has_failed { crate::ERROR.into() } else { ExitCode::SUCCESS })
    }
}
