//! What every phase works with: the two programs, run in turn.

use std::ffi::OsString;
use std::process::Command;

use funtrace_analysis::text::units::counted;

use super::figures::{Figures, Reading};
use super::job::Log;
use super::report::{Report, Section};
use super::results::Results;
use super::sides::{Program, Side};
use crate::say;

pub struct Session<'a> {
    pub sides: &'a [Side; 2],
    pub arguments: &'a [OsString],
    pub results: &'a Results,
    pub report: &'a mut Report,
}

/// One run of one side.
pub struct Turn<'a> {
    /// 0 for A and 1 for B.
    pub index: usize,
    pub side: &'a Side,
    /// `timing-a-3`, for its files.
    pub name: String,
    pub log: Log,
}

impl<'a> Session<'a> {
    /// The program with its arguments, under a tool if `tool` has any words.
    pub fn command(&self, tool: &[OsString], program: &Program) -> Command {
        let exe = program.exe.as_os_str();
        let mut command = match tool {
            [] => Command::new(exe),
            [tool, options @ ..] => {
                let mut command = Command::new(tool);
                command.args(options).arg(exe);
                command
            }
        };
        command.args(self.arguments).current_dir(&program.workdir).env("PWD", &program.workdir);
        // A program that is linked with the runtime must not leave a trace file in its folder.
        command.env("FUNTRACE_OUTPUT", self.results.profile("funtrace.raw"));
        command
    }

    /// A, B, A, B and so on, so that a drift in the machine's speed falls on both.
    pub fn turns(&self, phase: &'a str, runs: usize) -> impl Iterator<Item = Turn<'a>> + use<'a> {
        say(format_args!("{phase}: {} of each side", counted(runs as u64, "run")));
        let Session { sides, results, .. } = *self;
        (1..=runs).flat_map(|run| [(run, 0), (run, 1)]).map(move |(run, index)| {
            let side = &sides[index];
            let name = format!("{phase}-{}-{run}", side.version.key);
            let log = results.log(&format!("{phase} run {run} of {}", side.version.title()), &name);
            Turn { index, side, name, log }
        })
    }

    /// Adds a run to its phase's figures and to their CSV, so that a later failure cannot lose it.
    pub fn record(
        &self,
        figures: &mut Figures,
        turn: &Turn,
        readings: Vec<Reading>,
    ) -> anyhow::Result<()> {
        figures.add(turn.index, readings);
        let versions = self.sides.each_ref().map(|side| &side.version);
        self.results.write(&format!("{}.csv", figures.phase), figures.csv(versions)?)
    }

    pub fn publish(&mut self, section: Section) -> anyhow::Result<()> {
        self.report.add(section);
        self.report.save(self.results)
    }
}
