//! The flags and the output that the commands which read profiles share.

use std::env;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use funtrace_analysis::filter::{Condition, Filter};
use funtrace_analysis::text::{Style, escape, table};
use funtrace_analysis::{Loader, Profile};
use funtrace_decoder::symbols::{Search, Substitutions};
use regex::Regex;

use crate::destination::Destination;
use crate::say;

#[derive(clap::Args)]
pub struct Symbols {
    /// Look here too for binaries and debug files; repeatable
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
}

impl Symbols {
    pub fn search(&self) -> anyhow::Result<Search> {
        for dir in &self.debug_dir {
            anyhow::ensure!(dir.is_dir(), "--debug-dir {}: no such folder", dir.display());
        }
        let (debug_dirs, substitutions) =
            (self.debug_dir.clone(), Substitutions::from_current_dir()?);
        Ok(Search { debug_dirs, substitutions, ..Search::default() })
    }

    pub fn loader(&self) -> anyhow::Result<Loader> {
        Ok(Loader { search: self.search()?, ..Loader::default() })
    }
}

/// Adds the inputs up, and prints their warnings.
pub fn load_sum(loader: &Loader, inputs: &[PathBuf]) -> anyhow::Result<Profile> {
    let profile = loader.load_sum(inputs)?;
    warn(&profile.warnings);
    Ok(profile)
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Keep what has this function, file, line, module or thread; != drops it; repeatable
    #[arg(long = "where", value_name = "FIELD=VALUE")]
    conditions: Vec<Condition>,
    /// Keep the code in this source file or folder; repeatable
    #[arg(long, value_name = "PATH")]
    source: Vec<PathBuf>,
    /// Keep the functions that match this regular expression; repeatable
    #[arg(long, value_name = "PATTERN")]
    include: Vec<Regex>,
    /// Drop the functions that match this regular expression; repeatable
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<Regex>,
    /// Keep only your own code, and charge the time in libraries to their callers
    #[arg(long)]
    own_code: bool,
}

impl From<Filters> for Filter {
    fn from(Filters { conditions, source, include, exclude, own_code }: Filters) -> Filter {
        Filter { conditions, sources: source, include, exclude, own_code }
    }
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Markdown,
}

impl From<Format> for table::Format {
    fn from(format: Format) -> table::Format {
        match format {
            Format::Table => table::Format::Table,
            Format::Csv => table::Format::Csv,
            Format::Json => table::Format::Json,
            Format::Markdown => table::Format::Markdown,
        }
    }
}

#[derive(clap::Args)]
pub struct Terminal {
    /// Fit the output into N columns [default: the terminal's width, or $COLUMNS]
    #[arg(long, value_name = "N")]
    width: Option<usize>,
    /// When to use colour; `auto` honours NO_COLOR
    #[arg(long, value_name = "WHEN", default_value = "auto", num_args = 0..=1, default_missing_value = "always")]
    color: clap::ColorChoice,
}

impl Terminal {
    pub fn style(&self) -> Style {
        let measured =
            rustix::termios::tcgetwinsize(io::stdout()).ok().map(|size| usize::from(size.ws_col));
        let width = self
            .width
            .or(measured.filter(|&width| width > 0))
            .or_else(|| env::var("COLUMNS").ok()?.parse().ok());
        let color = match self.color {
            clap::ColorChoice::Auto => io::stdout().is_terminal() && allows_color(),
            choice => choice == clap::ColorChoice::Always,
        };
        Style { width: width.filter(|&width| width > 0), color }
    }
}

pub fn allows_color() -> bool {
    env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// How many rows to show. A terminal gets a screenful unless told otherwise, so that the first stays in view.
pub fn row_limit(top: Option<usize>, all: bool, format: table::Format) -> Option<usize> {
    const SCREENFUL: usize = 30;
    top.or(
        (!all && format == table::Format::Table && io::stdout().is_terminal()).then_some(SCREENFUL)
    )
}

/// Prints each warning once.
pub fn warn<'a>(warnings: impl IntoIterator<Item = &'a String>) {
    let mut seen = std::collections::HashSet::new();
    for warning in warnings.into_iter().filter(|warning| seen.insert(*warning)) {
        say(format_args!("warning: {}", escape::terminal(warning)));
    }
}

pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    write(&mut out).and_then(|()| out.flush()).context("cannot write to stdout")
}

/// Writes a picture to `path`, or to stdout for `-`, but never over one of the inputs.
pub fn save(path: &Path, text: &str, inputs: &[PathBuf]) -> anyhow::Result<()> {
    if path == "-" {
        return print(|out| out.write_all(text.as_bytes()));
    }
    let is_input = path.canonicalize().is_ok_and(|path| {
        inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == path))
    });
    anyhow::ensure!(!is_input, "{} is an input, so it is not overwritten", path.display());
    let is_raster = path
        .extension()
        .is_some_and(|end| ["png", "jpg", "jpeg", "pdf"].iter().any(|other| end == *other));
    anyhow::ensure!(!is_raster, "{}: the picture is SVG, so name it .svg", path.display());
    Destination::open(Some(path), Path::new(""))?.write(|out| Ok(out.write_all(text.as_bytes())?))
}

/// Reads `5` or `5%`.
pub fn percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse::<f64>().ok();
    percent
        .filter(|percent| percent.is_finite() && *percent >= 0.0)
        .ok_or("expected a percentage, such as 5")
}
