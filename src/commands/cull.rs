//! `funtrace cull`: switch off the hooks of hot, tiny functions.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, ensure};
use funtrace_analysis::text::{escape, units};
use funtrace_decoder::names::{FunctionName, Pattern};
use funtrace_decoder::symbols::Search;
use funtrace_decoder::{Recording, Selection};
use funtrace_record::code::Modules;
use funtrace_record::cull::{Evidence, Patcher, Session, cull_file, read_names};
use funtrace_record::{Notice, process};

use crate::cull_options::{CullOptions, overhead_remark};
use crate::{notices, say};

/// How long we wait for a process's overhead to be measured. That of an idle one never is.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(2);

/// Switch off the hooks of hot, tiny functions, in a process or in a copy of a program
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  funtrace cull $(pidof server)\n  funtrace cull $(pidof server) --undo\n  \
                        funtrace cull ./server --trace funtrace.raw -o server.culled"
)]
pub struct Args {
    /// A running process, or an executable or library
    #[arg(value_name = "PID|PROGRAM")]
    target: PathBuf,
    #[command(flatten)]
    options: CullOptions,
    /// Cull the functions named in this file, one to a line or separated by spaces if mangled
    #[arg(long, value_name = "FILE")]
    names: Option<PathBuf>,
    /// In a process: switch culled functions on again; all of them, or those that --keep matches
    #[arg(long, conflicts_with_all = ["names", "drop", "budget"])]
    undo: bool,
    /// For a program: cull what this trace shows to be hot, or was culled in it; repeatable
    #[arg(long, value_name = "FILE")]
    trace: Vec<PathBuf>,
    /// For a program: the copy to write [default: PROGRAM.culled]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// For a program: replace it with the copy
    #[arg(long, conflicts_with = "output")]
    in_place: bool,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.target.to_str().and_then(|text| text.parse().ok()) {
            Some(pid) => self.cull_process(pid)?,
            None => self.cull_program()?,
        }
        Ok(ExitCode::SUCCESS)
    }

    /// The names in the file that `--names` gives.
    fn listed_names(&self) -> anyhow::Result<Vec<String>> {
        self.names.as_deref().map_or(Ok(Vec::new()), read_names)
    }

    fn cull_process(self, pid: u32) -> anyhow::Result<()> {
        ensure!(
            self.trace.is_empty() && self.output.is_none() && !self.in_place,
            "--trace, -o and --in-place are for a program; for a file named {pid}, write ./{pid}"
        );
        let mut patcher = Patcher::of_process(pid)?;
        let modules = Arc::new(Modules::new(notices::printer()));
        let mut choices = self.options.choices();
        if self.undo {
            patcher.update_code(&modules, true);
            let restored =
                patcher.restore(|function| choices.keep.is_empty() || choices.keeps(function))?;
            say(format_args!(
                "restored {} in process {pid}",
                units::counted(restored as u64, "function")
            ));
            return Ok(());
        }
        choices
            .drop
            .extend(self.listed_names()?.iter().map(|name| Pattern::from(FunctionName::new(name))));
        let by_name = self.names.is_some() || !choices.drop.is_empty();
        let policy = (!by_name || choices.budget.is_some()).then(|| choices.policy());
        let mut session =
            Session::new(pid, patcher, modules, choices.clone(), policy, process::now());
        session.update_code(true)?;
        let began = Instant::now();
        let is_done = |session: &Session| {
            !session.has_work_left() && (policy.is_none() || session.overhead().is_some())
        };
        while !is_done(&session) && began.elapsed() < SETTLE_TIMEOUT {
            thread::sleep(session.step()?);
        }
        session.obstacles.iter().cloned().map(Notice::NotCulled).for_each(notices::print);
        if session.has_work_left() {
            say(
                "some hooks are still on: their module was being unloaded, or another funtrace was writing",
            );
        }
        choices.unmatched_drops(&session.matched_drops).for_each(notices::print);
        let culled = units::counted(session.culled as u64, "function");
        say(format_args!(
            "culled {culled} in process {pid}{}",
            overhead_remark(session.overhead())
        ));
        Ok(())
    }

    fn cull_program(self) -> anyhow::Result<()> {
        let program = self.target.display();
        ensure!(!self.undo, "--undo is for a running process");
        let choices = self.options.choices();
        let has_evidence =
            !self.trace.is_empty() || self.names.is_some() || !choices.drop.is_empty();
        ensure!(
            has_evidence,
            "say what to cull in {program}: --trace FILE, --names FILE or --drop PATTERN"
        );
        let original = self.target.canonicalize().with_context(|| program.to_string())?;
        let output =
            self.output.clone().unwrap_or_else(|| self.target.with_added_extension("culled"));
        let is_output = |input: &Path| {
            input
                .canonicalize()
                .is_ok_and(|input| output.canonicalize().is_ok_and(|output| input == output))
        };
        ensure!(!is_output(&original), "{program} is the input itself; --in-place replaces it");
        ensure!(
            !self.trace.iter().chain(&self.names).any(|input| is_output(input)),
            "{} is an input",
            output.display()
        );

        let listed = self.listed_names()?;
        let mut evidence = Evidence { names: listed.iter().cloned().collect() };
        for path in &self.trace {
            let trace = Recording::open(path)?.trace(&Selection::default(), &Search::default())?;
            trace.warnings.iter().for_each(say);
            evidence.add_trace(&trace, choices.policy(), &choices);
        }
        let culled = cull_file(&self.target, &evidence, &choices)?;
        for name in culled.unknown.iter().filter(|name| listed.contains(name)) {
            say(format_args!("{program} has no function named {}", escape::terminal(name)));
        }
        for name in &culled.skipped {
            say(format_args!(
                "{} stays: not all of its hook calls can be found and told apart",
                escape::terminal(name)
            ));
        }
        choices.unmatched_drops(&culled.matched_drops).for_each(notices::print);
        let output = if self.in_place { &original } else { &output };
        funtrace_files::replace(output, &culled.bytes, fs::metadata(&original)?.permissions())?;
        say(format_args!(
            "wrote {} with {} culled",
            output.display(),
            units::counted(culled.functions as u64, "function")
        ));
        Ok(())
    }
}
