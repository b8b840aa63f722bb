//! `funtrace diff`: what changed between two sets of runs.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use funtrace_analysis::Profile;
use funtrace_analysis::diff::{Diff, TableOptions};
use funtrace_analysis::filter::Filter;
use funtrace_analysis::load::files_of;
use funtrace_analysis::text::{escape, table};

use super::profiles::{self, Filters, Format};
use crate::options::{self, Symbols};
use crate::say;
use crate::terminal::{self, Terminal};
use crate::thread_options::{ThreadOptions, tell_of_left_out};

/// The number of bars in the plot, without `--top`.
const BARS: usize = 20;

/// Show what changed between two sets of runs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  funtrace diff before.raw after.raw
  funtrace diff runs/main runs/branch --fail-above 5 --format markdown --svg changes.svg")]
pub struct Args {
    /// A file, or a folder with a file for each run; - is stdin
    base: PathBuf,
    /// The same, after the change
    new: PathBuf,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// The event to compare [default: the first that both sides have]
    #[arg(short, long)]
    event: Option<String>,
    /// Show the first N rows [default: 30 in a terminal, else all]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Show unchanged functions too, and every change within the noise
    #[arg(long)]
    all: bool,
    /// Show only percentages
    #[arg(long)]
    percent: bool,
    /// Exit 1 if the total grew by more than this, and by more than the noise
    #[arg(long, value_name = "PERCENT", value_parser = options::percent)]
    fail_above: Option<f64>,
    /// Plot the largest changes in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    terminal: Terminal,
    #[command(flatten)]
    symbols: Symbols,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    threads: ThreadOptions,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        anyhow::ensure!(self.base != *"-" || self.new != *"-", "only one side can be stdin");
        let mut filter = Filter::from(self.filters);
        let mut loader = self.symbols.loader()?;
        loader.skip_lines = !filter.needs_lines();
        loader.skip_stacks = !filter.own_code;
        loader.view = self.threads.view(false);
        let files = [files_of(&self.base)?, files_of(&self.new)?];
        funtrace_decoder::parallel::prepare();
        let (base, new) =
            rayon::join(|| loader.load_runs(&files[0]), || loader.load_runs(&files[1]));
        let mut base = base?;
        let mut new = new?;
        let format: table::Format = self.format.into();
        // A gate judges the same total in every format.
        let may_hide = format.is_readable() && self.fail_above.is_none() && !filter.names_threads();
        if may_hide && !self.threads.parked {
            Profile::leave_out_parked_in_all(base.iter_mut().chain(&mut new));
            new.first().into_iter().for_each(tell_of_left_out);
        }
        for run in base.iter().chain(&new) {
            filter.prefer_exact(run);
        }
        terminal::warn(base.iter().chain(&new).flat_map(|run| &run.warnings));
        let has_reports = base.iter().chain(&new).any(|run| run.is_report);
        let has_profiles = base.iter().chain(&new).any(|run| !run.is_report);
        if filter.own_code && has_reports && has_profiles {
            say(
                "warning: a saved report has no stacks, so it compares only if it was saved with --own-code",
            );
        }
        let diff = Diff::of_profiles(base, new, self.event.as_deref(), &filter)
            .with_context(|| format!("{} and {}", self.base.display(), self.new.display()))?;
        // A gate that has nothing to judge must not pass.
        if diff.total.new.is_zero() {
            let empty = format!("{} has no costs that match the filters", self.new.display());
            anyhow::ensure!(self.fail_above.is_none(), "{empty}, so --fail-above cannot judge it");
            say(empty);
        }
        if let Some(svg) = &self.svg {
            profiles::save(svg, &diff.plot(self.top.unwrap_or(BARS)), &files.concat())?;
        }

        let top = profiles::row_limit(self.top, self.all, format);
        let table =
            diff.table(TableOptions { format, all: self.all, percent_only: self.percent, top });
        let printed = terminal::print(|out| {
            table.write(out, format, self.terminal.style())?;
            if format == table::Format::Markdown && !self.percent {
                writeln!(out, "\n{}", escape::markdown(&diff.summary()))?;
            }
            Ok(())
        });
        if format == table::Format::Table && printed.is_ok() {
            say(escape::terminal(&diff.summary()));
        }
        // A closed pipe must not hide a regression from CI.
        match self.fail_above.filter(|&limit| diff.total.grew_above(limit)) {
            Some(limit) => {
                say(format_args!("the total grew by more than the limit of {limit}%"));
                Ok(ExitCode::FAILURE)
            }
            None => printed.map(|()| ExitCode::SUCCESS),
        }
    }
}
