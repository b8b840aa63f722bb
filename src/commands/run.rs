//! `funtrace run`: run a program and keep its trace, however it ends.

use std::ffi::OsString;
use std::process::ExitCode;

use funtrace_format::settings::{LOG_BUF_SIZE, LOG_BUF_SIZES};
use funtrace_record::supervisor::{self, Launch, Outcome};

use crate::recording_options::{RecordingOptions, say_written};
use crate::{ending, notices, say};

/// Run a program and keep its trace, however it ends
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  funtrace run -o crash.raw -- ./server --port 8080\n  \
                        funtrace run --patch --slowest serve --top 3 -- ./server")]
pub struct Args {
    #[command(flatten)]
    recording: RecordingOptions,
    /// When the program succeeds and leaves traced processes running, record until they end too.
    /// --slowest, --whole-run and --count imply this
    #[arg(long)]
    follow_daemons: bool,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let notices = notices::printer();
        let recording = &self.recording;
        let is_patched = recording.patch.is_given();
        let preparation = recording.patch.prepare(&self.command, &notices)?;
        let mut mode =
            recording.mode(&self.command[0], preparation.hooks(), is_patched, &notices)?;
        let launch = Launch {
            program: &self.command[0],
            arguments: &self.command[1..],
            output: recording.output.as_deref(),
            runtime_library: preparation.runtime_library.as_deref(),
            patching: preparation.patching,
            follows_daemons: self.follow_daemons
                || recording.follows_calls()
                || recording.needs_every_event(),
        };
        let outcome = supervisor::run(&launch, &mut mode, &notices)?;
        let mut file = mode.inner.file;

        let program = launch.program.to_string_lossy();
        if let Some(backtraces) = &outcome.backtraces {
            say(ending::describe(&program, outcome.status, backtraces));
        }
        if outcome.missed_processes > 0 && !file.is_empty() {
            let traced = outcome.missed_processes + outcome.traced_processes;
            file.warn(format!(
                "the trace lacks {} of the {traced} traced processes",
                outcome.missed_processes
            ));
        }
        let path = file.path.display();
        if !file.is_empty() {
            say_written(&file);
        } else if !outcome.has_failed {
            let reason = if preparation.is_refused && outcome.traced_processes == 0 {
                "it has no hooks".to_owned()
            } else {
                why_nothing_was_recorded(&outcome, is_patched)
            };
            say(format_args!("{program} recorded nothing, so {path} was not written: {reason}"));
        }
        let lacks_calls = outcome.has_failed && recording.follows_calls() && !file.is_incomplete();
        if lacks_calls && outcome.status.success() {
            return Ok(crate::ERROR.into());
        }
        Ok(supervisor::exit_code(outcome.status).into())
    }
}

fn why_nothing_was_recorded(outcome: &Outcome, is_patched: bool) -> String {
    let name = LOG_BUF_SIZE.name.to_string_lossy();
    let size =
        std::env::var_os(&*name).and_then(|text| LOG_BUF_SIZE.parse(text.as_encoded_bytes()));
    match size {
        Some(size) if !LOG_BUF_SIZES.contains(&size) => format!("{name}={size} turns tracing off"),
        _ if outcome.missed_processes > 0 => {
            "its traced processes could not be recorded".to_owned()
        }
        _ if outcome.has_left_daemon => {
            "no traced function had run when it went into the background".to_owned()
        }
        _ if is_patched => "no patched function ran".to_owned(),
        _ if outcome.traced_processes == 0 => {
            "it is not instrumented, or ran in a sandbox that shares neither our network namespace \
             nor /dev/shm. Add --patch, or compile and link it with `funtrace cc`"
                .to_owned()
        }
        _ => "it is linked with the runtime, but no instrumented function ran with tracing on. \
              Compile it with `funtrace cc` too, and check for a -DFUNTRACE_LOG_BUF_SIZE below 5"
            .to_owned(),
    }
}
