//! Event times from the table that PETSc prints for `-log_view`.

use std::sync::LazyLock;

use funtrace_analysis::text::units::counted;
use regex::Regex;

use super::figures::{Figures, Reading};
use super::report::Section;
use super::session::Session;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// An event in PETSc's -log_view table, such as KSPSolve; repeatable
    #[arg(long, value_name = "NAME")]
    petsc_event: Vec<String>,
}

impl Options {
    pub fn measure(&self, session: &mut Session, runs: usize) -> anyhow::Result<()> {
        if self.petsc_event.is_empty() {
            return Ok(());
        }
        let mut figures = Figures::new("petsc");
        for turn in session.turns(figures.phase, runs) {
            turn.log.run(session.command(&[], &turn.side.program).arg("-log_view"))?;
            let readings = read(&turn.log.text()?, &self.petsc_event);
            session.record(
                &mut figures,
                &turn,
                readings.map_err(|cause| turn.log.failure(&cause))?,
            )?;
        }
        let note = format!("The mean of {} a side with -log_view.", counted(runs as u64, "run"));
        session.publish(Section::new("PETSc events", note, figures))
    }
}

/// Each event's time on the slowest rank, added over the stages, and then their sum.
fn read(output: &str, events: &[String]) -> Result<Vec<Reading>, String> {
    let rows = rows(output).ok_or("it printed no -log_view table")?;
    let mut readings: Vec<Reading> = Vec::new();
    for event in events {
        let times = rows.iter().filter(|(name, _)| name == event).map(|(_, time)| time.parse());
        let times: Vec<f64> = times.collect::<Result<_, _>>().map_err(|_| {
            format!("PETSc did not time `{event}`; on a GPU it needs -log_view_gpu_time")
        })?;
        if times.is_empty() {
            let mut names: Vec<&str> = rows.iter().map(|&(name, _)| name).collect();
            names.sort_unstable();
            names.dedup();
            return Err(format!("PETSc's table has no event `{event}`, only {}", names.join(", ")));
        }
        if readings.iter().all(|reading| reading.name != *event) {
            readings.push(Reading::time(event, times.iter().sum::<f64>() * 1e9));
        }
    }
    readings.push(Reading::time("sum", readings.iter().map(|reading| reading.value).sum()));
    Ok(readings)
}

/// The name and the seconds in each row of the last table.
fn rows(output: &str) -> Option<Vec<(&str, &str)>> {
    static HEADING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^(.*?)Event +Count +Time \(sec\)").expect("it is valid"));
    let heading = HEADING.captures_iter(output).last()?;
    // A logger puts the heading's prefix on every row, with perhaps another rank or time in it.
    let prefix =
        Regex::new("[0-9]+").ok()?.replace_all(&regex::escape(&heading[1]), "[0-9]+").into_owned();
    // The count and its ratio come before the time. A large ratio touches the number on its left.
    let columns = r"(\S.*?) +[0-9]+ *(?:[0-9]+\.[0-9]|-?nan|inf) +([0-9]\.[0-9]+e[-+][0-9]{2}|n/a)";
    let row = Regex::new(&format!("(?m)^{prefix}{columns}")).ok()?;
    let rows = row.captures_iter(&output[heading.get(0)?.end()..]);
    Some(rows.map(|row| row.extract()).map(|(_, [name, time])| (name, time)).collect())
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn any_event_is_read_under_any_prefix(
        prefix in r"[\[\]<>()*+?.:\\ a-z0-9]{0,20}",
        name in "[A-Z][A-Za-z_ ]{0,25}[a-z0-9]",
        count in 1..100_000_000,
        digits in 10_000..100_000,
    ) {
        let heading = "Event      Count      Time (sec)";
        let time = f64::from(digits) / 1e4;
        let table = format!("{prefix}{heading}\n{prefix}{name:16} {count:7} 1.0 {time:.4}e-02 1.0\n");
        assert_eq!(read(&table, &[name]).unwrap()[0].value, f64::from(digits) * 1e3);
    }
}
