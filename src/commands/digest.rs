//! `funtrace digest`: why the slow frames were slow.

use std::path::PathBuf;
use std::process::ExitCode;

use funtrace_analysis::digest::{Digest, Options};
use funtrace_decoder::names::Pattern;

use crate::options::Symbols;
use crate::terminal;
use crate::thread_options::ThreadOptions;

/// Say why the slow requests or frames were slow, in Markdown
#[derive(clap::Args)]
#[command(after_help = "Examples:
  funtrace run --slowest serve -- ./server && funtrace digest funtrace.raw
  funtrace digest funtrace.raw --frame handle_request --frames 3
  funtrace digest game.json.gz --wait '^Fence' --stacks worker.folded --json
  funtrace digest summary.jsonl")]
pub struct Args {
    /// A FUNTRACE file, a Chrome trace or a summary file; - is stdin
    input: PathBuf,
    /// A frame is one call of this function [default: that of --slowest, else `present` events, else a guess]
    #[arg(long, value_name = "FUNCTION")]
    frame: Option<String>,
    /// List the N slowest frames
    #[arg(long, value_name = "N", default_value_t = 5)]
    frames: usize,
    /// Show N rows in the other lists
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Without thread states, slices that match this name or regular expression are waits too; repeatable
    #[arg(long = "wait", value_name = "PATTERN")]
    waits: Vec<Pattern>,
    /// Take the capture's line from this file [default: a *summary.jsonl beside the trace]
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    /// Add the hottest functions of these collapsed stacks
    #[arg(long, value_name = "FILE")]
    stacks: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The same choice, as the other commands spell it
    #[arg(long, value_parser = ["markdown", "json"], conflicts_with = "json")]
    format: Option<String>,
    #[command(flatten)]
    threads: ThreadOptions,
    #[command(flatten)]
    symbols: Symbols,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let Args {
            input,
            frame,
            frames,
            top,
            waits,
            summary,
            stacks,
            threads: ThreadOptions { states, parked },
            json,
            format,
            symbols,
        } = self;
        let json = json || format.as_deref() == Some("json");
        let options = Options {
            frame,
            frames,
            top,
            waits,
            hides_parked: !json && !parked,
            states,
            summary,
            stacks,
        };
        let digest = Digest::load(symbols.loader()?, &input, &options)?;
        terminal::warn(&digest.warnings);
        let text = if json { digest.to_json() } else { digest.to_markdown() };
        terminal::print(|out| out.write_all(text.as_bytes()))?;
        Ok(ExitCode::SUCCESS)
    }
}
