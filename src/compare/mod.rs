//! `funtrace compare` at work: it gets two programs, measures them in phases, and gives a verdict.

mod build;
mod callgrind;
mod cmake_cache;
mod counters;
mod estimate;
mod figures;
mod git;
mod interrupt;
mod job;
mod petsc;
mod report;
mod results;
mod rows;
mod session;
mod sides;
mod timing;
mod trace;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::ensure;

use crate::say;
use crate::terminal::Terminal;
use report::Report;
use results::Results;
use session::Session;
use sides::Plan;

/// The options of every phase. Each phase defines its own beside the code that reads them.
#[derive(clap::Args)]
#[group(skip)]
pub struct PhaseOptions {
    #[command(flatten)]
    sides: sides::Options,
    #[command(flatten)]
    build: build::Options,
    #[command(flatten)]
    timing: timing::Options,
    #[command(flatten)]
    petsc: petsc::Options,
    #[command(flatten)]
    counters: counters::Options,
    #[command(flatten)]
    callgrind: callgrind::Options,
    #[command(flatten)]
    trace: trace::Options,
    #[command(flatten)]
    rows: rows::Options,
}

/// Parses a number of runs.
fn run_count() -> clap::builder::RangedU64ValueParser<usize> {
    (1..=1_000_000).into()
}

pub struct Comparison {
    pub phases: PhaseOptions,
    /// The arguments that both programs get.
    pub arguments: Vec<OsString>,
    /// The growth, in percent, that counts as a regression.
    pub fail_above: Option<f64>,
    pub result_dir: Option<PathBuf>,
}

pub enum Outcome {
    NoRegression,
    Regression,
    Interrupted { signal: u8 },
}

impl Comparison {
    pub fn run(&self, terminal: &Terminal) -> anyhow::Result<Outcome> {
        let phases = &self.phases;
        // Everything that can be checked is checked before the long work begins.
        ensure!(
            self.fail_above.is_none() || phases.callgrind.is_on() || phases.timing.shows_noise(),
            "--fail-above needs callgrind, or at least two timing runs"
        );
        let plan = Plan::new(&phases.sides, &phases.build, phases.trace.is_on())?;
        phases.timing.check()?;
        phases.callgrind.check()?;
        let probe = phases.counters.probe()?;

        let results = Results::create(self.result_dir.as_deref())?;
        writeln!(io::stdout(), "Results: {}", results.folder().display())?;
        interrupt::catch()?;
        let mut report = Report::new(&plan.versions, &self.arguments, self.fail_above);
        for warning in plan.warning.iter().chain(&probe.warning) {
            report.warn(warning.clone());
        }
        let measured = self.measure(&plan, &probe, &results, &mut report);
        let measured = measured.and_then(|()| interrupt::check());
        report.conclude(measured.as_ref().err());
        let saved = report.save(&results);
        // A closed stdout must not change the exit code, which carries the verdict.
        let _ = report.print(terminal.style());

        if let Some(signal) = interrupt::signal() {
            say(format_args!(
                "interrupted; what was measured is in {}",
                results.folder().display()
            ));
            return Ok(Outcome::Interrupted { signal });
        }
        measured?;
        saved?;
        Ok(if report.is_regression() { Outcome::Regression } else { Outcome::NoRegression })
    }

    fn measure(
        &self,
        plan: &Plan,
        probe: &counters::Probe,
        results: &Results,
        report: &mut Report,
    ) -> anyhow::Result<()> {
        let Comparison { phases, arguments, .. } = self;
        results.write_metadata(&plan.versions, None, arguments)?;
        let sides = plan.prepare(results)?;
        results.write_metadata(&plan.versions, Some(&sides), arguments)?;
        let mut session = Session { sides: &sides, arguments, results, report };
        phases.trace.warm_up(&session)?;
        phases.timing.measure(&mut session)?;
        phases.petsc.measure(&mut session, phases.timing.runs())?;
        let ipc = phases.counters.measure(&mut session, probe)?;
        phases.callgrind.measure(&mut session, ipc.as_ref(), &phases.rows)?;
        phases.trace.measure(&mut session, &phases.rows)
    }
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, cases: 32, ..Default::default() }
}
