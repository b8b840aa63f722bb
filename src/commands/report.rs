//! `funtrace report`: a table or tree of costs.

use std::path::PathBuf;
use std::process::ExitCode;

use funtrace_analysis::filter::{Field, Filter};
use funtrace_analysis::profile::FrameId;
use funtrace_analysis::report::{Options, Report, histogram};
use funtrace_analysis::text::{escape, table, units};
use funtrace_analysis::{CallTree, Profile};
use funtrace_decoder::names::FunctionName;

use super::profiles::{self, Filters, Format};
use crate::options::Symbols;
use crate::say;
use crate::terminal::{self, Terminal};
use crate::thread_options::ThreadOptions;

/// Show where the time went, as a table or a tree
#[derive(clap::Args)]
#[command(after_help = "Examples:
  funtrace report funtrace.raw --top 10
  funtrace report funtrace.raw --where function=serve --depth 2
  funtrace report perf.data --own-code --by line
  funtrace report callgrind.out.* --format csv > before.csv")]
pub struct Args {
    /// FUNTRACE files, Chrome traces, collapsed stacks, perf.data, callgrind output or CSV reports; - is stdin
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Group by function, file, line, module or thread, or by several [default: function]
    #[arg(long, value_name = "FIELDS", value_delimiter = ',')]
    by: Vec<Field>,
    /// Any of self, self%, total, total%, rate, calls, p50, p90, p99, max, untimed, note and the fields
    #[arg(long, value_delimiter = ',')]
    columns: Vec<String>,
    /// The events to show, or `all` [default: the input's first]
    #[arg(short, long = "event", value_name = "EVENTS", value_delimiter = ',')]
    events: Vec<String>,
    /// Show mispredicted branches and their rate
    #[arg(long)]
    branches: bool,
    /// Show cache misses and their rate
    #[arg(long)]
    caches: bool,
    /// Sort by this column: numbers from the largest, names from A [default: self]
    #[arg(long, value_name = "COLUMN")]
    sort: Option<String>,
    /// Sort the other way
    #[arg(long)]
    reverse: bool,
    /// Show the first N rows [default: 30 in a terminal, else all]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Show every row, in a terminal too
    #[arg(long, conflicts_with = "top")]
    all: bool,
    /// Show the total alone
    #[arg(long)]
    total: bool,
    /// Show N levels of callees under each row
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    depth: usize,
    /// Count a cost in the totals of at most N callers
    #[arg(long, value_name = "N")]
    propagate: Option<usize>,
    /// Show how this function's latencies are spread
    #[arg(long, value_name = "FUNCTION", conflicts_with_all = ["by", "columns", "sort", "top", "total", "depth"])]
    histogram: Option<String>,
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
        let format: table::Format = self.format.into();
        let style = self.terminal.style();
        let filter = Filter::from(self.filters);
        let mut loader = self.symbols.loader()?;
        let named = self.columns.iter().chain(&self.sort).filter_map(|name| name.parse().ok());
        let fields: Vec<Field> = named.chain(self.by.clone()).collect();
        let shows_lines = fields.iter().any(|field| field.is_source());
        loader.skip_lines = !shows_lines && !filter.needs_lines();
        loader.skip_stacks = self.depth == 0
            && self.propagate.is_none()
            && fields.iter().all(|&field| field == Field::Function)
            && !filter.needs_stacks();
        let is_overview = format.is_readable() && self.histogram.is_none();
        loader.view = self.threads.view(is_overview && !filter.names_threads());
        // In any other grouping, a row would mix sampled time with measured.
        loader.view.has_samples = is_overview
            && self.propagate.is_none()
            && (fields.is_empty() || fields.contains(&Field::Function));
        let mut profile = profiles::load_sum(&loader, &self.inputs)?;
        if profile.nodes().any(|node| profile.is_sampled(node)) && !self.total {
            say("[sampled] rows are estimates of where the self time of traced calls went");
        }
        let had_rows = profile.nodes().len() > 0;
        let selection = filter.apply(&mut profile);
        if !had_rows {
            say("the input holds no calls or samples");
        } else if !profile.nodes().any(|node| selection.contains(profile[node].frame)) {
            anyhow::ensure!(self.histogram.is_none(), "nothing matches the filters");
            say("nothing matches the filters");
        }
        if let Some(function) = &self.histogram {
            keep_latencies_of(&mut profile, FunctionName::new(function));
            let table = histogram(&profile, function, format)?;
            terminal::print(|out| table.write(out, format, style))?;
            return Ok(ExitCode::SUCCESS);
        }

        let has_chosen_events =
            !self.events.is_empty() || !self.columns.is_empty() || self.branches || self.caches;
        let options = Options {
            format,
            by: self.by,
            columns: self.columns,
            events: self.events,
            branches: self.branches,
            caches: self.caches,
            sort: self.sort,
            reverse: self.reverse,
            top: profiles::row_limit(self.top, self.all, format),
            total_only: self.total,
            depth: self.depth,
            propagate: self.propagate,
        };
        let tree = CallTree::new(profile);
        let report = Report::new(&tree, &selection, &options)?;
        terminal::print(|out| report.table.write(out, format, style))?;
        if report.hidden_rows > 0 && self.top.is_none() {
            say(format_args!(
                "--all shows {}",
                units::counted(report.hidden_rows as u64, "more row")
            ));
        }
        let hidden: Vec<&str> = report.hidden_events().map(|event| event.name.as_str()).collect();
        if !hidden.is_empty() && !has_chosen_events {
            say(format_args!(
                "--event shows the other events: {}",
                escape::terminal(&hidden.join(", "))
            ));
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Drops the latencies of the other functions, if `wanted` has any.
fn keep_latencies_of(profile: &mut Profile, mut wanted: FunctionName) {
    let mut latencies = std::mem::take(&mut profile.latencies);
    let function_of = |frame: FrameId| &profile[profile[frame].function];
    wanted.prefer_exact(latencies.keys().map(|&(_, frame)| function_of(frame)));
    if latencies.keys().any(|&(_, frame)| wanted.matches(function_of(frame))) {
        latencies.retain(|&(_, frame), _| wanted.matches(function_of(frame)));
    }
    profile.latencies = latencies;
}
