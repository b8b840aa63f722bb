//! The options that `run` and `attach` share: what to keep, and in which file.

use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::ensure;
use funtrace_record::Notices;
use funtrace_record::code::{Hooks, Modules};
use funtrace_record::supervisor::modes::{
    EveryEvent, FileMode, Keep, LastMoments, Slowest, WithCulling, WithFile,
};
use funtrace_record::trace_file::TraceFile;

use crate::cull_options::CullOptions;
use crate::following::find_functions;
use crate::patch_options::PatchOptions;
use crate::say;
use crate::show_options::ShowOptions;

#[derive(clap::Args)]
pub struct RecordingOptions {
    /// The file to write; %p is the pid [default: $FUNTRACE_OUTPUT, or funtrace.raw]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub patch: PatchOptions,
    /// Switch off the hooks of hot, tiny functions while the program runs [default: off, but auto
    /// for patched code unless --whole-run or --count is given]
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
    #[command(flatten)]
    show: ShowOptions,
    /// Stream every event to the file
    #[arg(long, group = "mode")]
    whole_run: bool,
    /// Keep only the number of calls to each function, and print the most called
    #[arg(long, group = "mode", conflicts_with_all = ["cull", "drop"])]
    count: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Cull {
    /// Whenever the overhead is over the budget
    Auto,
    /// Only what --drop names
    Off,
}

impl RecordingOptions {
    pub fn follows_calls(&self) -> bool {
        !self.slowest.is_empty()
    }

    pub fn needs_every_event(&self) -> bool {
        self.whole_run || self.count
    }

    pub fn mode(
        &self,
        program: &OsStr,
        hooks: Hooks,
        is_patched: bool,
        notices: &Notices,
    ) -> anyhow::Result<WithCulling<WithFile>> {
        let modules = Arc::new(Modules::new(notices.clone()));
        let mut choices = self.cull_options.choices();
        let is_implied = is_patched && !self.needs_every_event();
        let is_auto = self.cull.map_or(is_implied, |cull| cull == Cull::Auto);
        ensure!(is_auto || choices.budget.is_none(), "--budget needs --cull auto");
        ensure!(self.follows_calls() || !self.show.is_given(), "--show needs --slowest");
        let mode: Box<dyn FileMode> = if self.follows_calls() {
            let functions = find_functions(&self.slowest, program, hooks, &modules, &mut choices)?;
            let shows = self.show.prepare(program, hooks, &modules, &mut choices, notices)?;
            Box::new(Slowest::new(functions, shows, self.top, notices.clone()))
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
}

pub fn say_written(file: &TraceFile) {
    let lack = if file.is_incomplete() { ", but part of the trace is missing" } else { "" };
    say(format_args!("wrote {}{lack}", file.path.display()));
}
