//! What was found, for the terminal, for a pull request and for programs.

use std::ffi::OsString;
use std::io::{self, Write};

use funtrace_analysis::Unit;
use funtrace_analysis::diff::{Change, Diff};
use funtrace_analysis::text::table::{Format, Table};
use funtrace_analysis::text::{Ink, Style, escape, units};
use serde_json::{Value, json};

use super::figures::{Figure, Figures};
use super::results::Results;
use super::sides::Version;
use super::timing::WALL_TIME;
use crate::{shell, terminal};

/// The findings of one phase.
pub struct Section {
    title: &'static str,
    note: String,
    figures: Figures,
    functions: Option<Functions>,
    /// Files in the results folder.
    plots: Vec<&'static str>,
    /// More members for the phase's object in `summary.json`.
    pub facts: Vec<(&'static str, Value)>,
}

struct Functions {
    table: Table,
    /// The function whose self cost grew most, if any grew beyond the noise.
    largest_rise: Option<(String, Change)>,
    largest_fall: Option<(String, Change)>,
    cost_name: String,
    unit: Unit,
}

impl Section {
    pub fn new(title: &'static str, note: String, figures: Figures) -> Section {
        Section { title, note, figures, functions: None, plots: Vec::new(), facts: Vec::new() }
    }

    pub fn add_functions(&mut self, diff: &Diff, table: Table) {
        let [largest_rise, largest_fall] = [true, false].map(|grew| {
            let mut clear = diff.functions.iter().filter(|(_, change)| change.is_beyond_noise());
            clear.find(|(_, change)| (change.new > change.base) == grew).cloned()
        });
        self.functions = Some(Functions {
            table,
            largest_rise,
            largest_fall,
            cost_name: diff.event.name.clone(),
            unit: diff.event.unit(),
        });
    }

    pub fn add_plot(
        &mut self,
        results: &Results,
        name: &'static str,
        svg: &str,
    ) -> anyhow::Result<()> {
        self.plots.push(name);
        results.write(name, svg)
    }

    fn tables(&self) -> impl Iterator<Item = Table> {
        let functions = self.functions.as_ref().map(|functions| functions.table.clone());
        [self.figures.table()].into_iter().chain(functions).filter(|table| !table.rows.is_empty())
    }
}

enum State {
    Running,
    Complete,
    Stopped(String),
}

pub struct Report {
    versions: [Version; 2],
    arguments: String,
    fail_above: Option<f64>,
    sections: Vec<Section>,
    warnings: Vec<String>,
    state: State,
}

impl Report {
    pub fn new(versions: &[Version; 2], arguments: &[OsString], fail_above: Option<f64>) -> Report {
        Report {
            versions: versions.clone(),
            arguments: shell::join(arguments),
            fail_above,
            sections: Vec::new(),
            warnings: Vec::new(),
            state: State::Running,
        }
    }

    pub fn add(&mut self, section: Section) {
        self.sections.push(section);
    }

    pub fn warn(&mut self, warning: String) {
        terminal::warn([&warning]);
        self.warnings.push(warning);
    }

    pub fn conclude(&mut self, error: Option<&anyhow::Error>) {
        self.state = error.map_or(State::Complete, |error| State::Stopped(format!("{error:#}")));
    }

    pub fn has_functions(&self) -> bool {
        self.sections.iter().any(|section| section.functions.is_some())
    }

    /// What the verdict rests on: callgrind's cost, which is its first figure, or else wall time.
    fn deciding_figure(&self) -> Option<&Figure> {
        let mut phases = self.sections.iter().map(|section| &section.figures);
        let callgrind = phases.clone().find(|figures| figures.phase == "callgrind");
        let timing = phases.find(|figures| figures.phase == "timing");
        let figure = callgrind.map(|figures| &figures.all[0]).or_else(|| timing?.get(WALL_TIME));
        figure.filter(|_| matches!(self.state, State::Complete))
    }

    pub fn is_regression(&self) -> bool {
        self.deciding_figure()
            .zip(self.fail_above)
            .is_some_and(|(figure, limit)| figure.grew_above(limit))
    }

    fn verdict(&self) -> Option<String> {
        let phrase = match &self.state {
            State::Running => return Some("Not finished.".to_owned()),
            State::Stopped(error) => {
                return Some(format!("Not finished: {}.", error.lines().next()?));
            }
            State::Complete => self.deciding_figure()?.phrase(),
        };
        Some(match self.fail_above {
            Some(limit) if self.is_regression() => {
                format!("Regression: {phrase}, above the limit of {limit}%.")
            }
            Some(limit) => format!("No regression above {limit}%: {phrase}."),
            None => format!("From A to B: {phrase}."),
        })
    }

    /// Names the function that moved most in the direction of the whole. `show` formats its name.
    fn cause(&self, show: impl Fn(&str) -> String) -> Option<String> {
        let functions = self.sections.iter().find_map(|section| section.functions.as_ref())?;
        let fell =
            self.deciding_figure().and_then(Figure::percent).is_some_and(|percent| percent < 0.0);
        let (direction, largest) = if fell {
            ("fall", &functions.largest_fall)
        } else {
            ("rise", &functions.largest_rise)
        };
        let (name, change) = largest.as_ref()?;
        let percent = change.percent().map_or("added".to_owned(), units::percent_change);
        let amount = units::change(change.change(), functions.unit);
        let cost = &functions.cost_name;
        Some(format!(
            "The largest {direction} in self {cost} is in {}: {amount} ({percent}).",
            show(name)
        ))
    }

    pub fn save(&self, results: &Results) -> anyhow::Result<()> {
        results.write("summary.json", escape::printable_json(format!("{:#}\n", self.json())))?;
        results.write("report.md", self.markdown())
    }

    pub fn print(&self, style: Style) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if self.sections.is_empty() {
            return Ok(());
        }
        let [a, b] = self.versions.each_ref().map(Version::title);
        writeln!(out, "\nThe base is {a}, and the new side is {b}.")?;
        for section in &self.sections {
            writeln!(out, "\n{}\n{}", style.paint(Some(Ink::Bold), section.title), section.note)?;
            for table in section.tables() {
                writeln!(out)?;
                table.write(&mut out, Format::Table, style)?;
            }
        }
        if matches!(self.state, State::Complete) {
            let ink = if self.is_regression() { Ink::Red } else { Ink::Bold };
            let verdict = self.verdict().map(|verdict| style.paint(Some(ink), &verdict));
            let cause = self.cause(|name| escape::terminal(name).into_owned());
            writeln!(out)?;
            for line in verdict.iter().chain(&cause) {
                writeln!(out, "{line}")?;
            }
        }
        Ok(())
    }

    fn markdown(&self) -> String {
        let [a, b] = self.versions.each_ref().map(|version| escape::markdown_code(&version.label));
        let mut blocks = vec![format!("## Performance: {a} → {b}")];
        blocks.extend(self.verdict().map(|verdict| format!("**{}**", escape::markdown(&verdict))));
        blocks.extend(self.cause(escape::markdown_code));
        let side = |(role, version): (&str, &Version)| {
            let commit = version.commit.as_ref().map(|commit| {
                let is_hash = commit.bytes().all(|byte| byte.is_ascii_hexdigit());
                format!(
                    " at {}",
                    escape::markdown_code(commit.get(..12).filter(|_| is_hash).unwrap_or(commit))
                )
            });
            let state = if version.is_modified { ", with uncommitted changes" } else { "" };
            format!(
                "- {role}: {}{}{state}",
                escape::markdown_code(&version.label),
                commit.unwrap_or_default()
            )
        };
        let mut facts: Vec<String> =
            ["Base (A)", "New (B)"].into_iter().zip(&self.versions).map(side).collect();
        if !self.arguments.is_empty() {
            facts.push(format!("- Arguments: {}", escape::markdown_code(&self.arguments)));
        }
        facts.extend(
            self.warnings.iter().map(|warning| format!("- Warning: {}", escape::markdown(warning))),
        );
        blocks.push(facts.join("\n"));
        for section in &self.sections {
            blocks.extend([format!("### {}", section.title), escape::markdown(&section.note)]);
            blocks.extend(
                section.tables().map(|table| table.render(Format::Markdown).trim_end().to_owned()),
            );
            blocks.extend(section.plots.iter().map(|plot| format!("![{plot}]({plot})")));
        }
        blocks.join("\n\n") + "\n"
    }

    fn json(&self) -> Value {
        let (status, error) = match &self.state {
            State::Running => ("running", None),
            State::Complete => ("complete", None),
            State::Stopped(_) if super::interrupt::signal().is_some() => ("interrupted", None),
            State::Stopped(error) => ("failed", Some(error)),
        };
        let phase = |section: &Section| {
            let facts = section.facts.iter().cloned().chain([("figures", section.figures.json())]);
            (section.figures.phase, facts.collect::<Value>())
        };
        let [a, b] = self
            .versions
            .each_ref()
            .map(|version| json!({"label": version.label, "commit": version.commit}));
        let functions = self.sections.iter().find_map(|section| section.functions.as_ref());
        let largest_rise = functions.and_then(|functions| functions.largest_rise.as_ref());
        let largest_fall = functions.and_then(|functions| functions.largest_fall.as_ref());
        json!({
            "status": status,
            "error": error,
            "a": a,
            "b": b,
            "fail_above": self.fail_above,
            "regression": self.deciding_figure().and(self.fail_above).map(|_| self.is_regression()),
            "judged_by": self.deciding_figure().map(|figure| &figure.name),
            "percent": self.deciding_figure().and_then(Figure::percent),
            "largest_rise": largest_rise.map(|(name, _)| name),
            "largest_fall": largest_fall.map(|(name, _)| name),
            "warnings": self.warnings,
            "phases": self.sections.iter().map(phase).collect::<Value>(),
        })
    }
}
