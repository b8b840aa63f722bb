//! `funtrace digest`: why the slow frames were slow.

use std::path::PathBuf;
use std::process::ExitCode;

use funtrace_analysis::digest::{Digest, Options};
use funtrace_decoder::names::Pattern;

use crate::many_incidents::TimeRange;
use crate::options::Symbols;
use crate::terminal;
use crate::thread_options::ThreadOptions;

/// Say why the slow requests or frames were slow, or group many incidents by cause
#[derive(clap::Args)]
#[command(after_help = "Examples:
  funtrace run --slowest serve -- ./server && funtrace digest funtrace.raw
  funtrace digest funtrace.raw --frame handle_request --frames 3
  funtrace digest game.json.gz --wait '^Fence' --stacks worker.folded --json
  funtrace digest funtrace-incidents --since 24h
  funtrace digest summary.jsonl")]
pub struct Args {
    /// A FUNTRACE file, a Chrome trace or a summary file; - is stdin. Or many incidents, as files or folders
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// A frame is one call of this function [default: that of --slowest, else `present` events, else a guess]
    #[arg(long, value_name = "FUNCTION")]
    frame: Option<String>,
    /// List the N slowest frames
    #[arg(long, value_name = "N", default_value_t = 5)]
    frames: usize,
    /// Show N rows in the other lists, or N causes of many incidents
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
    #[command(flatten)]
    time_range: TimeRange,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let Args {
            inputs,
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
            time_range,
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
        let text = if time_range.asks_for_groups(&inputs) {
            let Options { frame, waits, states, summary, stacks, .. } = options;
            anyhow::ensure!(
                frame.is_none()
                    && waits.is_empty()
                    && states.is_empty()
                    && summary.is_none()
                    && stacks.is_none(),
                "--frame, --wait, --state, --summary and --stacks are for one trace, not for many incidents"
            );
            let digest = time_range.digest(&inputs, &symbols)?;
            terminal::warn(&digest.warnings);
            if json { digest.to_json() } else { digest.to_markdown(top) }
        } else {
            let digest = Digest::load(symbols.loader()?, &inputs[0], &options)?;
            terminal::warn(&digest.warnings);
            if json { digest.to_json() } else { digest.to_markdown() }
        };
        terminal::print(|out| out.write_all(text.as_bytes()))?;
        Ok(ExitCode::SUCCESS)
    }
}
