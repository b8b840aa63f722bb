//! `funtrace watch`: stay beside a program, and save each slow call as it happens.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use funtrace_record::code::{Hooks, Modules};
use funtrace_record::supervisor::modes::{OutputOptions, Watch, WatchOptions, WithCulling};
use funtrace_record::supervisor::{self, Attachment, Launch};

use crate::background_printer::BackgroundPrinter;
use crate::cull_options::CullOptions;
use crate::following;
use crate::options::parse_duration;
use crate::patch_options::PatchOptions;
use crate::show_options::ShowOptions;

const DEFAULT_STALL: Duration = Duration::from_millis(100);

/// Stay beside a program, and save each slow call with its cause
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  funtrace watch -- ./server --port 8080\n  \
                        funtrace watch --over serve=50ms -p 4711")]
pub struct Args {
    /// A call that lasts longer is an incident; repeatable
    #[arg(long, value_name = "FUNCTION=DURATION", value_parser = parse_over)]
    over: Vec<(String, Duration)>,
    /// So is a thread that stays away this long from its epoll_wait, poll or select
    /// [default without --over: 100ms]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    stall: Option<Duration>,
    #[command(flatten)]
    show: ShowOptions,
    /// Where incidents go
    #[arg(short, long, value_name = "DIR", default_value = "funtrace-incidents")]
    dir: PathBuf,
    /// The most that DIR holds, its log included
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = parse_size)]
    max_size: u64,
    /// Recorded in each incident [default: the machine's name]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// Recorded in each incident; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// Run by sh after each incident, with its JSON on stdin and its path in FUNTRACE_INCIDENT
    #[arg(long, value_name = "COMMAND")]
    on_incident: Option<OsString>,
    /// Keep this file up to date, in Prometheus's text format
    #[arg(long, value_name = "FILE")]
    metrics: Option<PathBuf>,
    #[command(flatten)]
    culling: CullOptions,
    #[command(flatten)]
    patch: PatchOptions,
    /// Watch this running process instead of starting a program
    #[arg(short, long, value_name = "PID", conflicts_with = "command")]
    pid: Option<u32>,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required_unless_present = "pid", trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// A C++ name may have a `=` of its own, so the last one counts.
fn parse_over(text: &str) -> Result<(String, Duration), String> {
    match text.rsplit_once('=') {
        Some((function, duration)) if !function.is_empty() => {
            Ok((function.to_owned(), parse_duration(duration)?))
        }
        _ => Err("expected FUNCTION=DURATION, such as serve=50ms".to_owned()),
    }
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let size = text.parse::<bytesize::ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| "expected a size, such as 500M or 2G")
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.to_owned(), value.to_owned())),
        _ => Err("expected KEY=VALUE, such as region=west"),
    }
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let printer = BackgroundPrinter::start()?;
        let notices = printer.notices();
        if let Some(pid) = self.pid {
            supervisor::ensure_not_followed(pid)?;
        }
        let modules = Arc::new(Modules::new(notices.clone()));
        let mut choices = self.culling.choices();
        let (names, thresholds): (Vec<_>, Vec<_>) = self.over.into_iter().unzip();
        let program = match self.pid {
            Some(pid) => format!("/proc/{pid}/exe").into(),
            None => self.command[0].clone(),
        };
        let preparation = match self.pid {
            Some(_) => None,
            None => Some(self.patch.prepare_where_needed(&self.command, &notices)?),
        };
        let visitor =
            self.pid.map(|pid| self.patch.visitor_for(pid, &notices)).transpose()?.flatten();
        let hooks = match &preparation {
            Some(preparation) => preparation.hooks(),
            None if visitor.is_some() => Hooks::Patched,
            None => Hooks::Compiled,
        };
        let functions = following::find_functions(&names, &program, hooks, &modules, &mut choices)?;
        let options = WatchOptions {
            over: functions.into_iter().zip(thresholds).collect(),
            stall: self.stall.or(names.is_empty().then_some(DEFAULT_STALL)),
            shows: self.show.prepare(&program, hooks, &modules, &mut choices, &notices)?,
            is_patched: matches!(hooks, Hooks::Patched),
            output: OutputOptions {
                folder: self.dir,
                max_size: self.max_size,
                host: self.host,
                labels: self.label.into_iter().collect(),
                command: self.on_incident,
                metrics: self.metrics,
            },
        };
        let watch = Watch::new(options, modules.clone(), notices.clone())?;
        let mut mode = WithCulling::new(watch, modules, choices, true, notices.clone());
        if let Some(pid) = self.pid {
            supervisor::attach(&Attachment { pid, visitor, duration: None }, &mut mode, &notices)?;
        }
        let Some(preparation) = preparation else { return Ok(ExitCode::SUCCESS) };
        let launch = Launch {
            program: &program,
            arguments: &self.command[1..],
            output: None,
            runtime_library: preparation.runtime_library.as_deref(),
            patching: preparation.patching,
            follows_daemons: true,
        };
        let outcome = supervisor::run(&launch, &mut mode, &notices)?;
        Ok(supervisor::exit_code(outcome.status).into())
    }
}
