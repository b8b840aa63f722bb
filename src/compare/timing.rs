//! Wall time, and the figures that the program prints in the same runs.

use std::str::FromStr;

use funtrace_analysis::text::units::counted;
use regex::{Regex, RegexBuilder};

use super::figures::{Figures, Reading};
use super::job::Log;
use super::report::Section;
use super::run_count;
use super::session::Session;

pub const WALL_TIME: &str = "wall time";

#[derive(clap::Args)]
#[command(next_help_heading = "Wall time and the program's own figures")]
#[group(skip)]
pub struct Options {
    /// Leave out wall time
    #[arg(long)]
    skip_timing: bool,
    /// Runs of each side for wall time, metrics and PETSc events
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = run_count())]
    timing_runs: usize,
    /// A number in the program's output: the first group of the last match; repeatable
    #[arg(long, value_name = "NAME=REGEX")]
    metric: Vec<Metric>,
}

impl Options {
    pub fn runs(&self) -> usize {
        self.timing_runs
    }

    pub fn shows_noise(&self) -> bool {
        !self.skip_timing && self.timing_runs > 1
    }

    pub fn check(&self) -> anyhow::Result<()> {
        for (index, Metric { name, .. }) in self.metric.iter().enumerate() {
            let is_new = self.metric[..index].iter().all(|earlier| earlier.name != *name);
            anyhow::ensure!(is_new, "two metrics are named `{name}`");
        }
        Ok(())
    }

    pub fn measure(&self, session: &mut Session) -> anyhow::Result<()> {
        if self.skip_timing && self.metric.is_empty() {
            return Ok(());
        }
        for turn in session.turns("warm-up", 1) {
            turn.log.run(&mut session.command(&[], &turn.side.program))?;
            self.metrics(&turn.log)?;
        }
        let mut times = Figures::new("timing");
        let mut metrics = Figures::new("metrics");
        let phase = if self.skip_timing { metrics.phase } else { times.phase };
        for turn in session.turns(phase, self.timing_runs) {
            let time = turn.log.run(&mut session.command(&[], &turn.side.program))?;
            if !self.skip_timing {
                let reading = Reading::time(WALL_TIME, time.as_nanos() as f64);
                session.record(&mut times, &turn, vec![reading])?;
            }
            if !self.metric.is_empty() {
                session.record(&mut metrics, &turn, self.metrics(&turn.log)?)?;
            }
        }
        let note = format!("The mean of {} a side.", counted(self.timing_runs as u64, "run"));
        for (title, figures) in [("Wall time", times), ("The program's own figures", metrics)] {
            if !figures.all.is_empty() {
                session.publish(Section::new(title, note.clone(), figures))?;
            }
        }
        Ok(())
    }

    fn metrics(&self, log: &Log) -> anyhow::Result<Vec<Reading>> {
        let output = if self.metric.is_empty() { String::new() } else { log.text()? };
        let read = |metric: &Metric| match metric.read(&output) {
            Ok(value) => Ok(Reading::count(&metric.name, value)),
            Err(cause) => Err(log.failure(&format!("the metric `{}` {cause}", metric.name))),
        };
        self.metric.iter().map(read).collect()
    }
}

#[derive(Clone)]
struct Metric {
    name: String,
    pattern: Regex,
}

impl FromStr for Metric {
    type Err = String;

    fn from_str(text: &str) -> Result<Metric, String> {
        let parts = text.split_once('=').filter(|(name, _)| !name.is_empty());
        let (name, pattern) = parts.ok_or("expected NAME=REGEX")?;
        let pattern = RegexBuilder::new(pattern).multi_line(true).build();
        Ok(Metric { name: name.to_owned(), pattern: pattern.map_err(|error| error.to_string())? })
    }
}

impl Metric {
    fn read(&self, output: &str) -> Result<f64, String> {
        let last = self.pattern.captures_iter(output).last();
        let last = last.ok_or_else(|| format!("is missing: nothing matches `{}`", self.pattern))?;
        let text = last.iter().skip(1).flatten().next().map_or(&last[0], |group| group.as_str());
        let number = without_separators(text.trim()).parse().ok();
        number
            .filter(|number: &f64| number.is_finite())
            .ok_or_else(|| format!("is {text:.40?}, not a number"))
    }
}

/// Drops commas that mark thousands. Any other comma stays, and makes the text fail to parse.
fn without_separators(text: &str) -> String {
    let is_group = |part: &str| part.bytes().take_while(u8::is_ascii_digit).count() == 3;
    let is_grouped = !text.starts_with('0') && text.split(',').skip(1).all(is_group);
    if is_grouped { text.replace(',', "") } else { text.to_owned() }
}

#[test]
fn a_metric_is_the_last_match() {
    let read = |metric: &str, output| metric.parse::<Metric>().unwrap().read(output);
    assert_eq!(read(r"t=^t=(\S+)$", "t=1\nt=-2.5e-12\nat=3\n"), Ok(-2.5e-12));
    assert_eq!(read(r"n=[\d,.]+", "did 1,234,567.5 steps"), Ok(1_234_567.5));
    for output in ["t=1,5", "t=nan", "t=fast", "nothing"] {
        assert!(read(r"t=t=(\S+)", output).is_err(), "{output}");
    }
}
