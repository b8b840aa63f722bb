//! `funtrace decode`, which is also the program `funtrace-decode`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use funtrace_analysis::load::is_chrome_trace;
use funtrace_decoder::output::{self, Naming, printable};
use funtrace_decoder::recording::{self, CaptureSummary, ThreadSummary};
use funtrace_decoder::{Recording, Trace};

use crate::decoding::{Decoding, DecodingOptions, open_recording, warn};
use crate::destination::Destination;
use crate::say;

const EXAMPLES: &str = "\
Examples:
  funtrace decode funtrace.raw > trace.json
  funtrace decode funtrace.raw -o trace.pftrace --hide std:: --min-duration 1us
  funtrace decode funtrace.raw --format tree --function handle_request | less";

const NOT_TEXT: &str = "this format is not text: name a file with -o";

/// Turn snapshots into a timeline
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A FUNTRACE file or a Chrome trace, gzipped or not
    file: PathBuf,
    /// Write a file for each snapshot: BASENAME.json, BASENAME.1.json, ...
    basename: Option<PathBuf>,
    /// What to write [default: by the extension of OUT, else json]
    #[arg(long, value_name = "F")]
    format: Option<Format>,
    /// Write this file instead of stdout; .gz compresses. Beside BASENAME, -o is short for
    /// --oldest-event-time
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Only list the snapshots and threads, with their event counts and time spans
    #[arg(short, long)]
    dry: bool,
    #[command(flatten)]
    decoding: DecodingOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// Chrome trace events with sources, for Perfetto and vizviewer (.json)
    Json,
    /// Perfetto's protobuf, for big traces (.pftrace)
    Perfetto,
    /// Collapsed stacks in nanoseconds, for flame graph tools (.folded)
    Folded,
    /// Indented text (.txt)
    Tree,
    /// A FUNTRACE file that carries its own symbols (.raw)
    Raw,
}

impl Format {
    /// The first is the one that we give to files.
    fn extensions(self) -> &'static [&'static str] {
        match self {
            Format::Json => &["json"],
            Format::Perfetto => &["pftrace", "perfetto-trace", "perfetto", "pb"],
            Format::Folded => &["folded", "collapsed"],
            Format::Tree => &["txt", "tree"],
            Format::Raw => &["raw"],
        }
    }

    fn of_file(path: &Path) -> Option<Format> {
        let name = path.to_string_lossy().to_lowercase();
        let (_, extension) = name.trim_end_matches(".gz").rsplit_once('.')?;
        Format::value_variants()
            .iter()
            .copied()
            .find(|format| format.extensions().contains(&extension))
    }

    /// `None` for the format that holds events and not calls.
    fn of_calls(self) -> Option<output::Format> {
        match self {
            Format::Json => Some(output::Format::Json),
            Format::Perfetto => Some(output::Format::Perfetto),
            Format::Folded => Some(output::Format::Folded),
            Format::Tree => Some(output::Format::Tree),
            Format::Raw => None,
        }
    }
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let Args { file, basename, format, mut output, dry, decoding } = self;
        let mut decoding = decoding.check()?;
        if basename.is_some()
            && let Some(ticks) = output.take()
        {
            let ticks = ticks.to_str().and_then(|ticks| ticks.parse().ok());
            let ticks =
                ticks.context("beside BASENAME, -o takes a time in ticks and not a file")?;
            decoding.selection.oldest_event_time = Some(ticks);
        }
        let format = format.or(output.as_deref().and_then(Format::of_file)).unwrap_or(Format::Json);
        if let Some(format) = format.of_calls() {
            decoding.adapt_to(format);
        }
        let keeps_all = decoding.filter.keeps_everything() && decoding.threads.states.is_empty();
        ensure!(
            format != Format::Raw || keeps_all,
            "the raw format holds events, not calls: narrow it with --samples, --threads or \
             --max-event-age"
        );
        if is_chrome_trace(&file) {
            let format = format.of_calls().filter(|_| !dry && basename.is_none()).with_context(|| {
                let file = file.display();
                format!("{file} is a Chrome trace; --dry, BASENAME and the raw format need a FUNTRACE file")
            })?;
            let to = Destination::open(output.as_deref(), &file)?;
            ensure!(format != output::Format::Perfetto || !to.is_terminal(), NOT_TEXT);
            write_calls(&decoding.chrome_trace(&file)?, decoding.naming, format, to)?;
            return Ok(ExitCode::SUCCESS);
        }
        let recording = open_recording(&file)?;

        if dry {
            let captures = recording.summary(&decoding.selection)?;
            warn(&recording.warnings());
            let list = |out: &mut dyn Write| {
                captures.iter().try_for_each(|capture| list_capture(capture, out))
            };
            Destination::open(output.as_deref(), &file)?.write(list)?;
        } else if let Some(basename) = basename {
            for capture in recording.summary(&decoding.selection)? {
                let path = numbered(&basename, capture.number, format);
                decoding.selection.samples = vec![capture.number];
                write(&recording, &decoding, format, Destination::open(Some(&path), &file)?)?;
                say(format_args!("wrote {}", path.display()));
            }
        } else {
            write(&recording, &decoding, format, Destination::open(output.as_deref(), &file)?)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn numbered(basename: &Path, number: usize, format: Format) -> PathBuf {
    let mut path = basename.as_os_str().to_owned();
    if number > 0 {
        path.push(format!(".{number}"));
    }
    path.push(format!(".{}", format.extensions()[0]));
    path.into()
}

fn write(
    recording: &Recording,
    decoding: &Decoding,
    format: Format,
    to: Destination,
) -> Result<()> {
    let is_binary = matches!(format, Format::Perfetto | Format::Raw);
    ensure!(!(is_binary && to.is_terminal()), NOT_TEXT);
    let Decoding { selection, search, naming, .. } = decoding;
    if let Some(format) = format.of_calls() {
        write_calls(&decoding.trace(recording)?, *naming, format, to)?;
    } else {
        warn(&to.write(
            |mut out| match recording.write_with_symbols(selection, search, &mut out) {
                // Unwrapped, so that a closed pipe is recognised.
                Err(recording::Error::Output(cause)) => Err(cause.into()),
                written => Ok(written?),
            },
        )?);
    }
    Ok(())
}

fn write_calls(
    trace: &Trace,
    naming: Naming,
    format: output::Format,
    to: Destination,
) -> Result<()> {
    to.write(|out| Ok(format.write(trace, naming, out)?))?;
    format.omissions(trace).iter().for_each(say);
    Ok(())
}

fn list_capture(capture: &CaptureSummary, out: &mut dyn Write) -> Result<()> {
    let CaptureSummary { number, ticks_per_second, processes, threads } = capture;
    writeln!(out, "snapshot {number}, {ticks_per_second} ticks per second")?;
    for (pid, command_line) in processes {
        writeln!(out, "  process {pid}: {}", printable(command_line))?;
        for ThreadSummary { tid, name, events, first, last, .. } in
            threads.iter().filter(|thread| thread.pid == *pid)
        {
            let millis = last.saturating_sub(*first) as f64 * 1e3 / *ticks_per_second as f64;
            let span = format!("{millis:.3} ms, ticks {first} to {last}");
            writeln!(out, "    thread {tid} ({}): {events} events in {span}", printable(name))?;
        }
    }
    Ok(())
}
