//! `funtrace export`: incidents and their calls as Parquet.

use std::path::PathBuf;
use std::process::ExitCode;

use funtrace_analysis::text::units::{count, counted};
use funtrace_fleet::Inputs;
use funtrace_fleet::export::export;

use crate::options::Symbols;
use crate::progress::Progress;
use crate::{say, terminal};

/// Write incidents and their calls as Parquet, for DuckDB, Spark and the like
#[derive(clap::Args)]
#[command(after_help = "It adds only what DIR lacks, so run it as often as you like.

Examples:
  funtrace export funtrace-incidents -o /mnt/lake
  duckdb -c \"SELECT cause_key, count(*) FROM '/mnt/lake/incidents/*/*/*.parquet' GROUP BY 1\"")]
pub struct Args {
    /// FUNTRACE files, and folders that hold them at any depth
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// Write the tables under DIR/TABLE/date=DATE/host=HOST/
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    #[command(flatten)]
    symbols: Symbols,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let search = self.symbols.search_for_many()?;
        let inputs = Inputs { paths: &self.inputs, search: &search };
        let progress = Progress::counting_items("incidents exported");
        let exported = export(&inputs, &self.output, &|| progress.advance())?;
        drop(progress);
        terminal::warn(&exported.warnings);
        let skipped = match exported.skipped {
            0 => String::new(),
            skipped => format!(", and skipped {} that it had already", count(skipped)),
        };
        say(format_args!(
            "added {} with {} to {}{skipped}",
            counted(exported.incidents, "incident"),
            counted(exported.calls, "call"),
            self.output.display()
        ));
        Ok(ExitCode::SUCCESS)
    }
}
