//! Each function's time, calls and tail latency, from recordings of instrumented builds.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use funtrace_analysis::diff::{Diff, Run, Status, stable_name};
use funtrace_analysis::profile::{EventId, Latencies};
use funtrace_analysis::stats::Percentiles;
use funtrace_analysis::text::table::{Cell, Format, Table};
use funtrace_analysis::text::units::counted;
use funtrace_analysis::{Cost, Event, Loader, Profile, Unit};
use funtrace_format::settings::LOG_BUF_SIZE;
use rustc_hash::FxHashMap;

use super::figures::{Figures, Reading};
use super::report::Section;
use super::session::{Session, Turn};
use super::{rows, run_count};

/// The rings are large, because a thread whose ring is full waits for the recorder, and that wait
/// would count as its function's time.
const LOG_RING_BYTES: &str = "24";

#[derive(clap::Args)]
#[command(next_help_heading = "Tracing")]
#[group(skip)]
pub struct Options {
    /// Record instrumented builds, and compare each function's time, calls and tail latency
    #[arg(long)]
    trace: bool,
    /// Recordings of each side
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = run_count())]
    trace_runs: usize,
}

impl Options {
    pub fn is_on(&self) -> bool {
        self.trace
    }

    /// Comes before the other phases, so that a program with no hooks is found out early.
    pub fn warm_up(&self, session: &Session) -> anyhow::Result<()> {
        if self.trace {
            for turn in session.turns("trace-warm-up", 1) {
                std::fs::remove_file(record(session, &turn, &[])?)?;
            }
        }
        Ok(())
    }

    pub fn measure(&self, session: &mut Session, rows: &rows::Options) -> anyhow::Result<()> {
        if !self.trace {
            return Ok(());
        }
        let mut figures = Figures::new("trace");
        let mut runs: [Vec<Run>; 2] = Default::default();
        let mut calls: [Calls; 2] = Default::default();
        for turn in session.turns(figures.phase, self.trace_runs) {
            let mut profile =
                Loader::default().load_sum(&[record(session, &turn, &["--whole-run"])?])?;
            for warning in profile.warnings.drain(..) {
                session.report.warn(warning);
            }
            let time = EventId::default();
            let readings = vec![
                Reading::time("traced time", profile.total(time).to_f64()),
                Reading::count(
                    "calls",
                    profile.nodes().map(|node| profile.calls(node) as f64).sum(),
                ),
            ];
            session.record(&mut figures, &turn, readings)?;
            calls[turn.index].add(&mut profile);
            runs[turn.index]
                .push(rows.run_of(profile, |profile, node| profile.self_cost(node, time)));
        }
        let chosen = Diff::new(Event::new(Event::TIME), &runs[0], &runs[1]);
        let diff = Diff { total: figures.all[0].to_change(), ..chosen };
        let table = |format| table(&diff, &calls, format, rows.limit(format));
        session.results.write("trace-functions.csv", table(Format::Csv).render(Format::Csv))?;
        if !session.report.has_functions() {
            session.results.write("functions.svg", rows.plot(&diff))?;
            session
                .results
                .write("functions.csv", rows.table(&diff, Format::Csv).render(Format::Csv))?;
        }
        let runs = counted(self.trace_runs as u64, "recording");
        let note = format!("The mean of {runs} a side. Base, new and change are of self time.");
        let mut section = Section::new("Trace", note, figures);
        section.add_functions(&diff, table(Format::Table));
        section.add_plot(session.results, "trace-functions.svg", &rows.plot(&diff))?;
        session.publish(section)
    }
}

fn record(session: &Session, turn: &Turn, options: &[&str]) -> anyhow::Result<PathBuf> {
    let file = session.results.profile(&format!("{}.raw", turn.name));
    let mut tool: Vec<OsString> = vec![env::current_exe()?.into(), "run".into()];
    tool.extend(options.iter().map(OsString::from));
    tool.extend(["-o".into(), (&file).into(), "--".into()]);
    let mut command = session.command(&tool, &turn.side.traced);
    let ring_size = &*LOG_BUF_SIZE.name.to_string_lossy();
    command.env(ring_size, env::var_os(ring_size).unwrap_or(LOG_RING_BYTES.into()));
    turn.log.run(&mut command)?;
    let advice =
        "it recorded nothing; build it with `funtrace cc`, or give --trace-exe-a and --trace-exe-b";
    if file.exists() { Ok(file) } else { Err(turn.log.failure(advice)) }
}

/// By stable name: a function's number of calls and its latencies, in each run that called it.
#[derive(Default)]
struct Calls(FxHashMap<String, Vec<(u64, Option<Percentiles>)>>);

impl Calls {
    fn add(&mut self, profile: &mut Profile) {
        let mut by_name: FxHashMap<String, Latencies> = FxHashMap::default();
        for ((_, frame), more) in std::mem::take(&mut profile.latencies) {
            let name = stable_name(&profile[profile[frame].function]).into_owned();
            by_name.entry(name).or_default().merge(more);
        }
        for (name, Latencies { durations, untimed, .. }) in by_name {
            let run =
                (durations.total_count() + untimed, Percentiles::of_counts(durations.counts()));
            self.0.entry(name).or_default().push(run);
        }
    }

    /// The means of the calls, p50, p99 and max.
    fn cells(&self, name: &str, runs: usize) -> [Cell; 4] {
        let seen = self.0.get(&*stable_name(name)).map_or(&[][..], Vec::as_slice);
        let calls = Cost::from(seen.iter().map(|&(calls, _)| calls).sum::<u64>()).per(runs);
        let timed: Vec<Percentiles> = seen.iter().filter_map(|&(_, timed)| timed).collect();
        let mean = |of: fn(&Percentiles) -> Cost| match timed.len() {
            0 => Cell::Empty,
            count => Cell::Cost(timed.iter().map(of).sum::<Cost>().per(count), Unit::Nanoseconds),
        };
        let calls = Cell::Cost(calls, Unit::Count);
        [calls, mean(|run| run.p50.into()), mean(|run| run.p99.into()), mean(|run| run.max.into())]
    }
}

/// A table for people has the calls and p99, with the changes beyond the noise first. CSV has every column.
fn table(diff: &Diff, calls: &[Calls; 2], format: Format, limit: usize) -> Table {
    let is_readable = format.is_readable();
    let mut functions: Vec<_> = diff.functions.iter().collect();
    functions.sort_by_key(|(_, change)| is_readable && !change.is_beyond_noise());
    let mut table = Table::default();
    for (name, change) in functions.into_iter().take(limit) {
        let time = |cost| Cell::Cost(cost, Unit::Nanoseconds);
        let mut cells = vec![
            ("base".to_owned(), time(change.base)),
            ("new".to_owned(), time(change.new)),
            ("change".to_owned(), Cell::Change(change.change(), Unit::Nanoseconds)),
        ];
        let sides = calls.each_ref().map(|calls| calls.cells(name, diff.base_runs));
        for (column, measure) in ["calls", "p50", "p99", "max"].into_iter().enumerate() {
            if !is_readable || ["calls", "p99"].contains(&measure) {
                cells.push((format!("base_{measure}"), sides[0][column].clone()));
                cells.push((format!("new_{measure}"), sides[1][column].clone()));
            }
        }
        let is_plain = is_readable && change.status == Status::Changed;
        let status = if is_plain { "" } else { change.status.words() };
        cells.push(("status".to_owned(), Cell::Text(status.to_owned())));
        let function = ("function".to_owned(), Cell::Name(name.clone()));
        cells.insert(if is_readable { cells.len() } else { 0 }, function);
        let (headings, cells) = cells.into_iter().unzip();
        table.headings = headings;
        table.push(cells);
    }
    table
}
