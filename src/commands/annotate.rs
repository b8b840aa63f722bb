//! `funtrace annotate`: source lines with their costs.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, io};

use funtrace_analysis::CallTree;
use funtrace_analysis::annotate::{Annotation, Options};
use funtrace_analysis::filter::Filter;
use funtrace_analysis::profile::EventId;
use funtrace_analysis::text::{escape, units};

use super::profiles::{self, Filters};
use crate::options::{self, Symbols};
use crate::say;
use crate::terminal::{self, Terminal};
use crate::thread_options::ThreadOptions;

const MAX_SOURCE_BYTES: u64 = 64 << 20;

/// Print source code with the cost of each line
#[derive(clap::Args)]
#[command(after_help = "Examples:
  funtrace annotate perf.data --threshold 2 --context 5
  funtrace annotate callgrind.out.1234 --source src/parser.c --whole-files")]
pub struct Args {
    /// Anything that `report` reads. A timeline has each function's cost on its first line
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The event to show [default: the input's first]
    #[arg(short, long)]
    event: Option<String>,
    /// Show a line, and mark it with >, from this share of the cost
    #[arg(long, value_name = "PERCENT", default_value = "1", value_parser = options::percent)]
    threshold: f64,
    /// Mark a line with >> from this share of the cost
    #[arg(long, value_name = "PERCENT", default_value = "10", value_parser = options::percent)]
    very_hot: f64,
    /// Show N lines around each hot one
    #[arg(long, value_name = "N", default_value_t = 3)]
    context: u32,
    /// Show every file that has a cost, in full
    #[arg(long, conflicts_with = "context")]
    whole_files: bool,
    /// Look here for sources that are not where they were compiled; repeatable
    #[arg(long, value_name = "DIR")]
    source_dir: Vec<PathBuf>,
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
        let filter = Filter::from(self.filters);
        let mut loader = self.symbols.loader()?;
        loader.view = self.threads.view(!filter.names_threads());
        let mut profile = profiles::load_sum(&loader, &self.inputs)?;
        let selection = filter.apply(&mut profile);
        let options = Options {
            event: self.event.map_or(Ok(EventId::default()), |name| profile.event_named(&name))?,
            threshold: self.threshold,
            very_hot: self.very_hot,
            context: (!self.whole_files).then_some(self.context),
            style: self.terminal.style(),
        };
        let tree = CallTree::new(profile);
        let annotation = Annotation::new(&tree, &selection, options);
        anyhow::ensure!(
            annotation.has_lines,
            "{}: no cost has a source line; build with -g, and check the filters",
            self.inputs[0].display()
        );
        for (index, file) in annotation.files.iter().enumerate() {
            let source = read_source(
                file.path,
                &loader.search.substitutions.apply(file.path),
                &self.source_dir,
            );
            let path = escape::terminal(file.path);
            match &source {
                Err(error) => say(format_args!(
                    "cannot read {path} ({error}); --source-dir says where to look"
                )),
                Ok(text) if text.lines().count() < file.last_line() as usize => {
                    say(format_args!("{path} has changed: it is shorter than its costs"))
                }
                Ok(_) => {}
            }
            terminal::print(|out| {
                out.write_all(if index == 0 { b"" } else { b"\n" })?;
                annotation.write_file(out, file, source.as_deref().ok())
            })?;
        }
        if annotation.files.is_empty() {
            say(format_args!(
                "no line has {}% of the cost; try a lower --threshold",
                self.threshold
            ));
        }
        if annotation.unplaced >= self.threshold.max(0.05) {
            say(format_args!(
                "{} of the cost is in code with no source lines",
                units::percent(annotation.unplaced)
            ));
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Tries the path, then its substitute, then ever shorter ends of it under each folder.
fn read_source(path: &str, substitute: &str, folders: &[PathBuf]) -> io::Result<String> {
    let ends = || path.match_indices('/').map(|(slash, _)| &path[slash + 1..]);
    let moved = folders
        .iter()
        .flat_map(|folder| [path].into_iter().chain(ends()).map(|end| folder.join(end)));
    let mut candidates = [path, substitute].map(PathBuf::from).into_iter().chain(moved);
    let found = candidates.find(|candidate| candidate.is_file());
    let metadata = found.as_deref().unwrap_or(Path::new(path)).metadata()?;
    let found = found
        .filter(|_| metadata.len() <= MAX_SOURCE_BYTES)
        .ok_or(io::Error::other("not a file of at most 64 MiB"))?;
    Ok(String::from_utf8_lossy(&fs::read(found)?).trim_start_matches('\u{feff}').to_owned())
}
