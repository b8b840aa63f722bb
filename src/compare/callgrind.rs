//! Each function's cost under callgrind, which does not depend on how busy the machine is.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use funtrace_analysis::diff::{Diff, Run};
use funtrace_analysis::stats::Spread;
use funtrace_analysis::text::table::Format;
use funtrace_analysis::{Cost, Event, Loader};
use serde_json::json;
use which::which;

use super::estimate::{BRANCH_MISSES, INSTRUCTIONS, L1_MISSES, LL_MISSES, Model, Penalties};
use super::figures::{Figure, Figures, Reading};
use super::report::Section;
use super::rows;
use super::session::{Session, Turn};

#[derive(clap::Args)]
#[command(next_help_heading = "Callgrind")]
#[group(skip)]
pub struct Options {
    /// Leave out callgrind
    #[arg(long)]
    skip_callgrind: bool,
    /// An argument for valgrind; repeatable
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    callgrind_arg: Vec<OsString>,
    #[command(flatten)]
    penalties: Penalties,
}

impl Options {
    pub fn is_on(&self) -> bool {
        !self.skip_callgrind
    }

    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.skip_callgrind || which("valgrind").is_ok(),
            "valgrind is not installed; install it, or give --skip-callgrind"
        );
        Ok(())
    }

    pub fn measure(
        &self,
        session: &mut Session,
        ipc: Option<&Figure>,
        rows: &rows::Options,
    ) -> anyhow::Result<()> {
        if self.skip_callgrind {
            return Ok(());
        }
        let mut figures = Figures::new("callgrind");
        let mut model = None;
        let mut events = json!({});
        let mut estimates: [Vec<f64>; 2] = Default::default();
        let mut runs: [Vec<Run>; 2] = Default::default();
        for turn in session.turns(figures.phase, 1) {
            let files = self.run(session, &turn)?;
            let totals = Totals::read(&files)?;
            if totals.get(INSTRUCTIONS).is_none_or(|count| count == 0.0) {
                return Err(turn.log.failure("callgrind counted no instructions"));
            }
            let has = |event: &str| totals.get(event).is_some();
            let model = model.get_or_insert_with(|| Model::new(&self.penalties, has, ipc));
            let divisors = model.divisors(turn.index);
            let total = model.cost(|event| totals.get(event).unwrap_or(0.0));
            estimates[turn.index] = divisors.iter().map(|divisor| total / divisor).collect();
            let mut readings =
                vec![Reading::count(model.cost_name, Spread::of(&estimates[turn.index]).mean)];
            readings.extend(totals.readings().filter(|total| total.name != model.cost_name));
            session.record(&mut figures, &turn, readings)?;
            events[turn.side.version.key] = json!(totals.0);

            let mut profile = Loader { skip_stacks: true, ..Loader::default() }.load_sum(&files)?;
            for warning in profile.warnings.drain(..) {
                session.report.warn(warning);
            }
            let run = rows.run_of(profile, |profile, node| {
                let cost = |event| profile.self_cost(node, event).to_f64();
                Cost::from_f64(model.cost(|event| profile.find_event(event).map_or(0.0, cost)))
            });
            runs[turn.index] = divisors.iter().map(|&divisor| divided(&run, divisor)).collect();
        }
        let model = model.expect("both sides have run");
        figures.all[0].runs = estimates;
        let chosen = Diff::new(Event::new(model.cost_name), &runs[0], &runs[1]);
        let diff = Diff { total: figures.all[0].to_change(), ..chosen };
        session
            .results
            .write("functions.csv", rows.table(&diff, Format::Csv).render(Format::Csv))?;
        let plot = figures.plot("Change in callgrind's totals", "For the whole program.", |_| true);
        let mut section = Section::new("Callgrind", model.description, figures);
        section.facts = vec![("model", model.kind.into()), ("events", events)];
        section.add_functions(&diff, rows.table(&diff, Format::Table));
        section.add_plot(session.results, "functions.svg", &rows.plot(&diff))?;
        section.add_plot(session.results, "callgrind.svg", &plot)?;
        session.publish(section)
    }

    /// Runs one side, and gives the files of all its processes.
    fn run(&self, session: &Session, turn: &Turn) -> anyhow::Result<Vec<PathBuf>> {
        let folder = session.results.profile(&format!("callgrind-{}", turn.side.version.key));
        fs::create_dir_all(&folder)?;
        let pattern = folder.to_string_lossy().replace('%', "%%") + "/callgrind.out.%p";
        let ours = [
            "valgrind",
            "--tool=callgrind",
            "--cache-sim=yes",
            "--branch-sim=yes",
            "--trace-children=yes",
            // A child would otherwise count again what its parent had done.
            "--dump-before=fork",
        ];
        let mut tool: Vec<OsString> = ours.map(OsString::from).into();
        tool.extend(self.callgrind_arg.iter().cloned());
        tool.push(format!("--callgrind-out-file={pattern}").into());
        turn.log.run(&mut session.command(&tool, &turn.side.program))?;
        files_with_content(&folder)
    }
}

/// The program's count of each event, from the `summary:` lines that `callgrind_annotate` prints.
/// They hold a process's last few instructions too, which callgrind charges to no function.
#[derive(Default)]
struct Totals(BTreeMap<String, u64>);

impl Totals {
    fn read(files: &[PathBuf]) -> io::Result<Totals> {
        let mut totals = Totals::default();
        let mut events = String::new();
        for file in files {
            for line in BufReader::new(File::open(file)?).split(b'\n') {
                let line = line?;
                if let Some(names) = line.strip_prefix(b"events:") {
                    events = String::from_utf8_lossy(names).into_owned();
                } else if let Some(counts) = line.strip_prefix(b"summary:") {
                    totals.add(&events, &String::from_utf8_lossy(counts));
                }
            }
        }
        Ok(totals)
    }

    /// Callgrind leaves out the zeros at the end of `counts`.
    fn add(&mut self, events: &str, counts: &str) {
        let mut counts = counts.split_whitespace().map_while(|count| count.parse::<u64>().ok());
        for event in events.split_whitespace() {
            *self.0.entry(event.to_owned()).or_default() += counts.next().unwrap_or(0);
        }
    }

    fn get(&self, event: &str) -> Option<f64> {
        self.0.get(event).map(|&count| count as f64)
    }

    fn readings(&self) -> impl Iterator<Item = Reading> {
        let groups: [(&str, &[&str]); 4] = [
            ("instructions", &[INSTRUCTIONS]),
            ("L1 misses", &L1_MISSES),
            ("last-level misses", &LL_MISSES),
            ("mispredicted branches", &BRANCH_MISSES),
        ];
        groups.into_iter().filter_map(|(name, events)| {
            let total: Option<f64> = events.iter().map(|event| self.get(event)).sum();
            Some(Reading::count(name, total?))
        })
    }
}

fn divided(run: &Run, divisor: f64) -> Run {
    run.iter().map(|(name, cost)| (name.clone(), Cost::from_f64(cost.to_f64() / divisor))).collect()
}

/// Callgrind leaves an empty file for a process whose costs are in numbered parts.
fn files_with_content(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.metadata()?.len() > 0 {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}
