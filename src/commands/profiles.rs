//! The flags and the output that the commands which read profiles share.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use funtrace_analysis::filter::{Condition, Filter};
use funtrace_analysis::text::table;
use funtrace_analysis::{Loader, Profile};
use funtrace_decoder::names::{Pattern, SourcePattern};

use crate::destination::Destination;
use crate::terminal::{print, warn};
use crate::thread_options::tell_of_left_out;

/// Adds the inputs up, and prints their warnings and what is left out.
pub fn load_sum(loader: &Loader, inputs: &[PathBuf]) -> anyhow::Result<Profile> {
    let profile = loader.load_sum(inputs)?;
    warn(&profile.warnings);
    tell_of_left_out(&profile);
    Ok(profile)
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Keep what has this function, file, line, module or thread; != drops it; repeatable
    #[arg(long = "where", value_name = "FIELD=VALUE")]
    conditions: Vec<Condition>,
    /// Keep the code in this source file or folder, or in matching paths; repeatable
    #[arg(long, value_name = "SOURCE")]
    source: Vec<SourcePattern>,
    /// Keep the functions that match this name or regular expression; repeatable
    #[arg(long, value_name = "PATTERN")]
    include: Vec<Pattern>,
    /// Drop the functions that match this name or regular expression; repeatable
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<Pattern>,
    /// Keep only your own code, and charge the time in libraries to their callers
    #[arg(long)]
    own_code: bool,
}

impl From<Filters> for Filter {
    fn from(options: Filters) -> Filter {
        Filter {
            conditions: options.conditions,
            sources: options.source,
            included_functions: options.include,
            excluded_functions: options.exclude,
            own_code: options.own_code,
            ..Filter::default()
        }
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

/// How many rows to show. A terminal gets a screenful unless told otherwise, so that the first stays in view.
pub fn row_limit(top: Option<usize>, all: bool, format: table::Format) -> Option<usize> {
    const SCREENFUL: usize = 30;
    let fits_screen = !all && format == table::Format::Table && io::stdout().is_terminal();
    top.or(fits_screen.then_some(SCREENFUL))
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
