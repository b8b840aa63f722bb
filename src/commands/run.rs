//! `funtrace run`: run a program and keep its trace, however it ends.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::ensure;
use funtrace_format::settings::{LOG_BUF_SIZE, LOG_BUF_SIZES};

use crate::say;
use funtrace_record::code::Modules;
use funtrace_record::cull::Choices;
use funtrace_record::supervisor::slowest::{Slowest, Target};
use funtrace_record::supervisor::{self, Culling, EveryEvent, Keep, Keeper, LastMoments, Outcome};

/// Run a program and keep its trace, however it ends
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  funtrace run -o crash.raw -- ./server --port 8080\n  \
                        funtrace run --cull auto --slowest serve --top 3 -- ./server")]
pub struct Args {
    /// The file to write; %p is the pid [default: $FUNTRACE_OUTPUT, or funtrace.raw]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Switch off the hooks of hot, tiny functions while the program runs
    #[arg(long, value_enum, value_name = "WHEN", default_value_t)]
    cull: Cull,
    #[command(flatten)]
    choices: Choices,
    /// Keep only the slowest calls to this function, with what every thread did meanwhile
    #[arg(long, value_name = "FUNCTION", group = "keeper")]
    slowest: Option<String>,
    /// How many of them
    #[arg(long, value_name = "N", requires = "slowest", default_value = "1")]
    top: NonZeroUsize,
    /// Stream every event to the file
    #[arg(long, group = "keeper")]
    whole_run: bool,
    /// Keep only the number of calls to each function, and print the most called
    #[arg(long, group = "keeper", conflicts_with_all = ["cull", "drop"])]
    count: bool,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Cull {
    /// Whenever the overhead is over the budget
    Auto,
    /// Only what --drop names
    #[default]
    Off,
}

impl Args {
    fn keeper(&self) -> anyhow::Result<Box<dyn Keeper>> {
        let (modules, mut choices) = (Arc::new(Modules::default()), self.choices.clone());
        let is_auto = self.cull == Cull::Auto;
        ensure!(is_auto || choices.budget.is_none(), "--budget needs --cull auto");
        let keeper: Box<dyn Keeper> = match &self.slowest {
            Some(name) => {
                let mut target = Target::new(name, modules.clone());
                target.check(&self.command[0])?;
                choices.keep.push(target.pattern.clone());
                Box::new(Slowest::new(target, self.top.get()))
            }
            None if self.whole_run => Box::new(EveryEvent::new(Keep::Events)),
            None if self.count => Box::new(EveryEvent::new(Keep::Counts)),
            None => Box::new(LastMoments::new()),
        };
        let culls = is_auto || !choices.drop.is_empty();
        Ok(if culls { Box::new(Culling::new(keeper, modules, choices, is_auto)) } else { keeper })
    }

    pub fn run(self) -> anyhow::Result<ExitCode> {
        let outcome = supervisor::run(&self.command, self.output.as_deref(), &mut *self.keeper()?)?;
        let path = outcome.file.path.display();
        if !outcome.file.is_empty() {
            say(format_args!("wrote {path}"));
        } else if outcome.failed && self.slowest.is_some() && outcome.status.success() {
            return Ok(crate::ERROR.into());
        } else if !outcome.failed {
            let (program, reason) = (self.command[0].display(), likely_reason(&outcome));
            say(format_args!("{program} recorded nothing, so {path} was not written: {reason}"));
        }
        Ok(supervisor::exit_code(outcome.status).into())
    }
}

fn likely_reason(outcome: &Outcome) -> String {
    let name = LOG_BUF_SIZE.name.to_string_lossy();
    let size =
        std::env::var_os(&*name).and_then(|text| LOG_BUF_SIZE.parse(text.as_encoded_bytes()));
    match size {
        Some(size) if !LOG_BUF_SIZES.contains(&size) => format!("{name}={size} turns tracing off"),
        _ if outcome.processes == 0 => {
            "it is not instrumented, or was started with a cleared environment. Compile and link it \
             with `funtrace cc`".to_owned()
        }
        _ => "it is linked with the runtime, but no instrumented function ran with tracing on. \
              Compile it with `funtrace cc` too, and check for a -DFUNTRACE_LOG_BUF_SIZE below 5"
            .to_owned(),
    }
}
