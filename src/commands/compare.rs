//! `funtrace compare`: build, run and compare two versions of a program.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use crate::compare::{Comparison, Outcome, PhaseOptions};
use crate::options::percent;
use crate::terminal::Terminal;

/// Build, run and compare two versions of a program
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    funtrace compare --ref-a main --ref-b HEAD --exe-relpath solver --fail-above 5 -- mesh.txt\n  \
    funtrace compare --exe-a old/solver --exe-b new/solver -- mesh.txt")]
pub struct Args {
    /// Exit 1 if B costs this much more than A: in estimated cycles, or without callgrind in wall
    /// time beyond its noise
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    fail_above: Option<f64>,
    /// Where the results go [default: a new funtrace-compare-DATE-TIME]
    #[arg(long, value_name = "DIR")]
    result_dir: Option<PathBuf>,
    /// The program's arguments
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
    #[command(flatten)]
    phases: Box<PhaseOptions>,
    #[command(flatten, next_help_heading = "Output")]
    terminal: Terminal,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let comparison = Comparison {
            phases: *self.phases,
            arguments: self.arguments,
            fail_above: self.fail_above,
            result_dir: self.result_dir,
        };
        Ok(match comparison.run(&self.terminal)? {
            Outcome::NoRegression => ExitCode::SUCCESS,
            Outcome::Regression => ExitCode::from(1),
            Outcome::Interrupted { signal } => ExitCode::from(128 + signal),
        })
    }
}
