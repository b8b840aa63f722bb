//! `funtrace flame`: a flame graph.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use funtrace_analysis::filter::{Condition, Filter};
use funtrace_analysis::flame::{Side, flame};
use funtrace_analysis::load::{View, files_of};
use funtrace_analysis::profile::EventId;
use funtrace_analysis::{CallTree, Input, Profile};

use super::profiles;
use crate::options::Symbols;
use crate::say;
use crate::terminal;
use crate::thread_options::{ThreadOptions, tell_of_left_out};

/// Draw a flame graph, as an SVG with zoom, search and tooltips
#[derive(clap::Args)]
#[command(after_help = "Examples:
  funtrace flame funtrace.raw -o flame.svg
  funtrace flame after.raw --base before.raw -o change.svg")]
pub struct Args {
    /// Anything that `report` reads
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The file to write; - is stdout
    #[arg(short, long, value_name = "FILE", default_value = "-", hide_default_value = true)]
    output: PathBuf,
    /// Colour each frame by its change per run from this file, or folder of runs
    #[arg(long, value_name = "INPUT")]
    base: Option<PathBuf>,
    /// The event to draw [default: the input's first]
    #[arg(short, long)]
    event: Option<String>,
    /// The heading [default: the first input's name]
    #[arg(long)]
    title: Option<String>,
    /// Keep only the thread with this name or id; repeatable
    #[arg(long)]
    thread: Vec<String>,
    /// Keep only your own code, and charge the time in libraries to their callers
    #[arg(long)]
    own_code: bool,
    #[command(flatten)]
    symbols: Symbols,
    #[command(flatten)]
    threads: ThreadOptions,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut loader = self.symbols.loader()?;
        loader.skip_lines = !self.own_code;
        let filter = Filter {
            conditions: self.thread.iter().map(|thread| Condition::thread(thread)).collect(),
            own_code: self.own_code,
            ..Filter::default()
        };
        // Two runs are probed at different moments, so their samples do not compare.
        loader.view = View { has_samples: self.base.is_none(), ..self.threads.view(false) };
        let mut runs = loader.load_runs(&self.inputs)?;
        let mut base_runs = match &self.base {
            Some(path) => loader.load_runs(&files_of(path)?)?,
            None => Vec::new(),
        };
        match &self.base {
            _ if self.threads.parked || filter.names_threads() => {}
            Some(_) => Profile::leave_out_parked_in_all(runs.iter_mut().chain(&mut base_runs)),
            None => runs.iter_mut().for_each(Profile::leave_out_parked),
        }
        let add_up = |runs: Vec<Profile>| {
            let count = runs.len();
            let mut profile = Input::Profiles(runs).into_profile();
            terminal::warn(&profile.warnings);
            filter.apply(&mut profile);
            (CallTree::new(profile), count)
        };
        let (tree, runs) = add_up(runs);
        tell_of_left_out(tree.profile());
        let event = self
            .event
            .as_ref()
            .map_or(Ok(EventId::default()), |name| tree.profile().event_named(name))?;
        let title = self.title.clone().unwrap_or_else(|| self.inputs[0].display().to_string());
        let flame = match &self.base {
            None => flame(&title, Side { tree: &tree, event, runs: 1 }, None),
            Some(path) => {
                let (base, base_runs) = add_up(base_runs);
                let base_event = base.profile().event_named(&tree.profile()[event].name);
                let base_event =
                    base_event.with_context(|| format!("{} is in another unit", path.display()))?;
                let base = Side { tree: &base, event: base_event, runs: base_runs };
                flame(&title, Side { tree: &tree, event, runs }, Some(base))
            }
        };
        if tree.profile().total(event).is_zero() {
            say("there is no cost to draw");
        }
        if flame.is_cut {
            say("the deepest frames are left out, as a browser cannot draw so many");
        }
        profiles::save(
            &self.output,
            &flame.svg,
            &[self.inputs, Vec::from_iter(self.base)].concat(),
        )?;
        Ok(ExitCode::SUCCESS)
    }
}
