//! `funtrace run`: run a program and keep its trace, however it ends.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::ensure;
use funtrace_format::settings::{LOG_BUF_SIZE, LOG_BUF_SIZES};
use funtrace_record::Notices;
use funtrace_record::code::{Hooks, Modules};
use funtrace_record::supervisor::modes::{
    EveryEvent, FileMode, Keep, LastMoments, Slowest, WithCulling, WithFile,
};
use funtrace_record::supervisor::{self, Launch, Outcome};

use crate::cull_options::CullOptions;
use crate::following::find_functions;
use crate::patch_options::PatchOptions;
use crate::{ending, notices, say};

/// Run a program and keep its trace, however it ends
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  funtrace run -o crash.raw -- ./server --port 8080\n  \
                        funtrace run --patch --slowest serve --top 3 -- ./server")]
pub struct Args {
    /// The file to write; %p is the pid [default: $FUNTRACE_OUTPUT, or funtrace.raw]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    patch: PatchOptions,
    /// Switch off the hooks of hot, tiny functions while the program runs [default: off, but auto
    /// with --patch unless --whole-run or --count is given]
    #[arg(long, value_enum, value_name = "WHEN")]
    cull: Option<Cull>,
    #[command(flatten)]
    cull_options: CullOptions,
    /// Keep only the slowest calls to this function, with what every thread did meanwhile; repeatable
    #[arg(long, value_name = "FUNCTION", group = "mode")]
    slowest: Vec<String>,
    /// How many of them, for each function
    #[arg(long, value_name = "N", requires = "slowest", default_value = "1")]
    top: NonZeroUsize,
    /// Stream every event to the file
    #[arg(long, group = "mode")]
    whole_run: bool,
    /// Keep only the number of calls to each function, and print the most called
    #[arg(long, group = "mode", conflicts_with_all = ["cull", "drop"])]
    count: bool,
    /// When the program succeeds and leaves traced processes running, record until they end too.
    /// --slowest, --whole-run and --count imply this
    #[arg(long)]
    follow_daemons: bool,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Cull {
    /// Whenever the overhead is over the budget
    Auto,
    /// Only what --drop names
    Off,
}

impl Args {
    fn mode(&self, hooks: Hooks, notices: &Notices) -> anyhow::Result<WithCulling<WithFile>> {
        let modules = Arc::new(Modules::new(notices.clone()));
        let mut choices = self.cull_options.choices();
        let is_implied = self.patch.is_given() && !self.whole_run && !self.count;
        let is_auto = self.cull.map_or(is_implied, |cull| cull == Cull::Auto);
        ensure!(is_auto || choices.budget.is_none(), "--budget needs --cull auto");
        let mode: Box<dyn FileMode> = if !self.slowest.is_empty() {
            let functions =
                find_functions(&self.slowest, &self.command[0], hooks, &modules, &mut choices)?;
            Box::new(Slowest::new(functions, self.top, notices.clone()))
        } else if self.whole_run {
            Box::new(EveryEvent::new(Keep::Events, notices.clone()))
        } else if self.count {
            Box::new(EveryEvent::new(Keep::Counts, notices.clone()))
        } else {
            Box::new(LastMoments::default())
        };
        let mode = WithFile::open(mode, self.output.as_deref(), modules.clone(), notices.clone())?;
        Ok(WithCulling::new(mode, modules, choices, is_auto, notices.clone()))
    }

    pub fn run(self) -> anyhow::Result<ExitCode> {
        let notices = notices::printer();
        let preparation = self.patch.prepare(&self.command, &notices)?;
        let mut mode = self.mode(preparation.hooks(), &notices)?;
        let launch = Launch {
            program: &self.command[0],
            arguments: &self.command[1..],
            output: self.output.as_deref(),
            runtime_library: preparation.runtime_library.as_deref(),
            patching: preparation.patching,
            follows_daemons: self.follow_daemons
                || !self.slowest.is_empty()
                || self.whole_run
                || self.count,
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
        if !file.is_empty() && file.is_incomplete() {
            say(format_args!("wrote {path}, but part of the trace is missing"));
        } else if !file.is_empty() {
            say(format_args!("wrote {path}"));
        } else if !outcome.has_failed {
            let reason = if preparation.is_refused && outcome.traced_processes == 0 {
                "it has no hooks".to_owned()
            } else {
                why_nothing_was_recorded(&outcome, self.patch.is_given())
            };
            say(format_args!("{program} recorded nothing, so {path} was not written: {reason}"));
        }
        let lacks_calls = outcome.has_failed && !self.slowest.is_empty() && !file.is_incomplete();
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
