//! The options with which commands turn a FUNTRACE file or a Chrome trace into a `Trace`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use funtrace_analysis::Loader;
use funtrace_decoder::filter::Filter;
use funtrace_decoder::names::{Pattern, SourcePattern};
use funtrace_decoder::output::{Format, Naming, printable};
use funtrace_decoder::parked::left_out_line;
use funtrace_decoder::state_filter::{NO_STATES, TimeInStates};
use funtrace_decoder::symbols::Search;
use funtrace_decoder::trace::Nanos;
use funtrace_decoder::{Recording, Selection, Trace};

use crate::options::Symbols;
use crate::progress::Progress;
use crate::say;
use crate::thread_options::ThreadOptions;

#[derive(clap::Args)]
#[command(next_help_heading = "Events")]
pub struct SelectionOptions {
    /// Keep only these snapshots, counted from 0
    #[arg(short, long, value_name = "N", value_delimiter = ',')]
    samples: Vec<usize>,
    /// Keep only these threads
    #[arg(short, long, visible_alias = "thread", value_name = "TID", value_delimiter = ',')]
    threads: Vec<u64>,
    /// Drop events this much older than their snapshot's newest
    #[arg(short, long, value_name = "TICKS")]
    max_event_age: Option<u64>,
    /// Drop events before this reading of the time stamp counter
    #[arg(long, value_name = "TICKS")]
    oldest_event_time: Option<u64>,
    /// Do not shift time to start at 0
    #[arg(short, long)]
    raw_timestamps: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Names")]
pub struct NameOptions {
    /// Add each function's module and static address to its name
    #[arg(short, long)]
    executable_file_info: bool,
    #[command(flatten)]
    symbols: Symbols,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterOptions {
    /// Drop calls that ended before this time, such as 1.5ms
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from: Option<Nanos>,
    /// Drop calls that began after this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    to: Option<Nanos>,
    /// Drop calls shorter than this, such as 10us
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    min_duration: Option<Nanos>,
    /// Keep only this many levels of calls
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_depth: Option<u32>,
    /// Keep only calls to matching functions, and the calls under them; repeatable
    #[arg(long, value_name = "PATTERN")]
    function: Vec<Pattern>,
    /// Keep only functions defined in this file or folder, or in matching paths; repeatable
    #[arg(long, value_name = "SOURCE")]
    source: Vec<SourcePattern>,
    /// Hide matching functions, such as std::, and keep the calls under them; repeatable
    #[arg(long, value_name = "PATTERN")]
    hide: Vec<Pattern>,
    /// Hide functions defined in this file or folder, or in matching paths such as ^/usr/; repeatable
    #[arg(long, value_name = "SOURCE")]
    hide_source: Vec<SourcePattern>,
}

#[derive(clap::Args)]
pub struct DecodingOptions {
    #[command(flatten)]
    selection: SelectionOptions,
    #[command(flatten)]
    filter: FilterOptions,
    #[command(flatten)]
    threads: ThreadOptions,
    #[command(flatten)]
    names: NameOptions,
}

/// The decoding options, after they have been checked.
pub struct Decoding {
    pub selection: Selection,
    pub filter: Filter,
    pub threads: ThreadOptions,
    /// Add the frames and waits that probing saw.
    pub has_samples: bool,
    pub hides_parked: bool,
    pub search: Search,
    pub naming: Naming,
}

impl DecodingOptions {
    pub fn check(self) -> Result<Decoding> {
        let DecodingOptions { selection, filter, threads: by_state, names } = self;
        let window = filter.from.zip(filter.to);
        ensure!(window.is_none_or(|(from, to)| from <= to), "--from is later than --to");
        let SelectionOptions { samples, threads, max_event_age, oldest_event_time, raw_timestamps } =
            selection;
        Ok(Decoding {
            selection: Selection {
                samples,
                threads,
                max_event_age,
                oldest_event_time,
                raw_timestamps,
            },
            filter: Filter {
                from: filter.from,
                to: filter.to,
                min_duration: filter.min_duration,
                max_depth: filter.max_depth,
                functions: filter.function,
                sources: filter.source,
                hidden_functions: filter.hide,
                hidden_sources: filter.hide_source,
            },
            threads: by_state,
            has_samples: true,
            hides_parked: false,
            search: names.symbols.search()?,
            naming: Naming { with_module: names.executable_file_info, as_written: false },
        })
    }
}

impl Decoding {
    /// Chooses what to show by who reads the format.
    pub fn adapt_to(&mut self, format: Format) {
        // Flame graph tools would add the sampled time to the measured.
        self.has_samples = format != Format::Folded;
        self.hides_parked =
            format == Format::Tree && !self.threads.parked && self.selection.threads.is_empty();
    }

    /// Whether no option narrows or changes the trace.
    pub fn is_default(&self) -> bool {
        self.selection == Selection::default()
            && self.filter.keeps_everything()
            && self.threads.states.is_empty()
            && !self.naming.with_module
    }

    /// Decodes and filters a recording, and prints its warnings.
    pub fn trace(&self, recording: &Recording) -> Result<Trace> {
        let progress = Progress::start("decoding");
        let whole = recording.trace(&self.selection, &self.search)?;
        drop(progress);
        self.filtered(whole).with_context(|| recording.name().to_owned())
    }

    /// Reads and filters a Chrome trace, prints its warnings, and adapts the naming to it.
    pub fn chrome_trace(&mut self, file: &Path) -> Result<Trace> {
        let name = file.display();
        let threads = self.selection.threads.clone();
        ensure!(
            self.selection == Selection { threads: threads.clone(), ..Selection::default() },
            "{name} is a Chrome trace, which has no snapshots or ticks; cut it with --from and --to"
        );
        let progress = Progress::start(format_args!("reading {name}"));
        let (mut whole, marks) = Loader::default().load_chrome_trace(file)?;
        drop(progress);
        self.naming.as_written = marks.is_foreign;
        if marks.is_foreign {
            say(format_args!("{name}: only slices are kept, without their `args`"));
        }
        whole.threads.retain(|thread| threads.is_empty() || threads.contains(&thread.tid));
        whole.schedule.retain_threads(|tid| threads.is_empty() || threads.contains(&tid));
        self.filtered(whole).with_context(|| name.to_string())
    }

    fn filtered(&self, mut whole: Trace) -> Result<Trace> {
        let has_calls = |trace: &Trace| trace.threads.iter().any(|thread| !thread.calls.is_empty());
        let had_calls = has_calls(&whole);
        if self.hides_parked
            && let Some(line) = left_out_line(&whole.remove_parked_threads(), str::to_owned)
        {
            say(printable(&line));
        }
        let times = (!self.threads.states.is_empty())
            .then(|| TimeInStates::of_threads(&whole, &self.threads.states).context(NO_STATES))
            .transpose()?;
        if self.has_samples {
            whole.keep_sightings_in(&self.threads.states);
            whole.add_sampled_calls();
        } else {
            whole.remove_sampled_calls();
        }
        if let Some(times) = times {
            whole.threads.iter_mut().zip(times).for_each(|(thread, times)| times.prune(thread));
            whole.threads.retain(|thread| !thread.calls.is_empty());
        }
        let trace = self.filter.apply(whole);
        warn(&trace.warnings);
        if !has_calls(&trace) {
            warn(&[if had_calls {
                "no call passes the filters"
            } else {
                "the trace has no calls"
            }]);
        }
        Ok(trace)
    }
}

pub fn open_recording(file: &Path) -> Result<Recording> {
    let _progress = Progress::start(format_args!("reading {}", file.display()));
    Ok(Recording::open(file)?)
}

pub fn warn(warnings: &[impl AsRef<str>]) {
    for warning in warnings {
        say(format_args!("warning: {}", printable(warning.as_ref())));
    }
}

/// Parses a number and its unit, such as `1.5ms`.
pub fn parse_time(text: &str) -> Result<Nanos, &'static str> {
    let units = [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("ms", 1e6), ("s", 1e9)];
    let nanos = units.iter().find_map(|(unit, nanos_per_unit)| {
        let number: f64 = text.strip_suffix(unit)?.trim().parse().ok()?;
        Some(number * nanos_per_unit)
    });
    match nanos {
        Some(nanos) if nanos.is_finite() && nanos >= 0.0 => Ok(Nanos(nanos.round() as u64)),
        None if text == "0" => Ok(Nanos(0)),
        _ => Err("expected a number and ns, us, ms or s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_need_a_unit() {
        for (text, nanos) in [("0", 0), ("7ns", 7), ("0.29us", 290), ("1.5 ms", 1_500_000)] {
            assert_eq!(parse_time(text), Ok(Nanos(nanos)));
        }
        for text in ["5", "-1s", "infs", "nans", "ms", "5m"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }
}
