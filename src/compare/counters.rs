//! Counters, from `perf stat`.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::{env, fs};

use anyhow::{Context, ensure};
use funtrace_analysis::Event;
use funtrace_analysis::text::units::counted;
use which::which;

use super::figures::{Figure, Figures, Reading};
use super::report::Section;
use super::run_count;
use super::session::Session;
use crate::shell;

const BASIC_EVENTS: [&str; 2] = ["instructions", "cycles"];
const IPC: &str = "IPC";

#[derive(clap::Args)]
#[command(next_help_heading = "Counters")]
#[group(skip)]
pub struct Options {
    /// Count instructions and cycles with `perf stat`
    #[arg(long)]
    perf_stat: bool,
    /// Count this event too; repeatable
    #[arg(long, value_name = "EVENT")]
    perf_event: Vec<String>,
    /// Runs of each side under perf
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = run_count())]
    perf_runs: usize,
    /// The perf program
    #[arg(long, value_name = "PATH", default_value = "perf")]
    perf_bin: PathBuf,
    /// Stop with an error if a counter is not available
    #[arg(long)]
    require_perf: bool,
}

/// What a trial of perf showed.
#[derive(Default)]
pub struct Probe {
    /// `None` if there is nothing to count.
    perf: Option<PathBuf>,
    pub warning: Option<String>,
}

impl Options {
    pub fn probe(&self) -> anyhow::Result<Probe> {
        if !self.perf_stat && !self.require_perf && self.perf_event.is_empty() {
            return Ok(Probe::default());
        }
        let working_perf = which(&self.perf_bin)
            .ok()
            .with_context(|| format!("{} is not installed", self.perf_bin.display()))
            .and_then(|perf| trial(&perf, &[]).map(|_| perf));
        let mut probe = Probe::default();
        let shortcoming = match working_perf {
            Err(error) => format!("there are no counters: {error:#}"),
            Ok(perf) => {
                let counts = trial(&perf, &self.perf_event).context("perf refuses --perf-event")?;
                if !counts.readings.is_empty() {
                    probe.perf = Some(perf);
                }
                if counts.missing.is_empty() {
                    return Ok(probe);
                }
                format!("this machine has no counters for {}", counts.missing.join(", "))
            }
        };
        ensure!(!self.require_perf, "--require-perf: {shortcoming}");
        probe.warning = Some(format!("{shortcoming}; going on without them"));
        Ok(probe)
    }

    /// Gives the instructions per cycle, where the machine counts them.
    pub fn measure(&self, session: &mut Session, probe: &Probe) -> anyhow::Result<Option<Figure>> {
        let Some(perf) = &probe.perf else { return Ok(None) };
        // perf can report success for a program that crashed, so a shell notes how it ended.
        // perf runs in the C locale so that we can read its numbers, and the shell restores the user's.
        let locale = match env::var_os("LC_ALL") {
            Some(locale) => format!("LC_ALL={}", shell::quote(locale)),
            None => "unset LC_ALL".to_owned(),
        };
        let script = format!(r#"{locale}; "$@"; echo $? >"$0""#);
        let mut figures = Figures::new("perf");
        for turn in session.turns(figures.phase, self.perf_runs) {
            let output = session.results.profile(&format!("{}.csv", turn.name));
            let status_file = output.with_extension("status");
            let mut tool = stat_command(perf, &self.perf_event, &output);
            tool.extend(["sh".into(), "-c".into(), (&script).into(), (&status_file).into()]);
            turn.log.run(session.command(&tool, &turn.side.program).env("LC_ALL", "C"))?;
            let code =
                fs::read_to_string(&status_file).ok().and_then(|code| code.trim().parse().ok());
            let code: i32 =
                code.ok_or_else(|| turn.log.failure("perf did not run it to its end"))?;
            fs::remove_file(&status_file)?;
            let is_signal = (129..=128 + libc::SIGSYS).contains(&code);
            turn.log.check(ExitStatus::from_raw(if is_signal { code - 128 } else { code << 8 }))?;

            let counts = Counts::read(&output)?;
            if self.require_perf && !counts.missing.is_empty() {
                return Err(turn
                    .log
                    .failure(&format!("perf did not count {}", counts.missing.join(", "))));
            }
            session.record(&mut figures, &turn, counts.readings)?;
        }
        let note = format!(
            "The mean of {} a side under perf stat.",
            counted(self.perf_runs as u64, "run")
        );
        let ipc = figures.get(IPC).cloned();
        // The plot shows all growth as bad, so IPC is left out of it.
        let plot = figures.plot("Change in the counters", &note, |name| name != IPC);
        let mut section = Section::new("Counters", note, figures);
        section.add_plot(session.results, "perf.svg", &plot)?;
        session.publish(section)?;
        Ok(ipc)
    }
}

fn stat_command(perf: &Path, more_events: &[String], output: &Path) -> Vec<OsString> {
    let mut words: Vec<OsString> =
        vec![perf.into(), "stat".into(), "-x,".into(), "-o".into(), output.into()];
    for event in BASIC_EVENTS.into_iter().chain(more_events.iter().map(String::as_str)) {
        words.extend(["-e".into(), event.into()]);
    }
    words.push("--".into());
    words
}

/// Runs `perf stat` on a program that does nothing, to see which events it can count.
fn trial(perf: &Path, more_events: &[String]) -> anyhow::Result<Counts> {
    let file = tempfile::NamedTempFile::new()?;
    let mut command = Command::new(perf);
    command.args(&stat_command(perf, more_events, file.path())[1..]).arg("true");
    let output = command.env("LC_ALL", "C").stdin(Stdio::null()).output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let complaint: Vec<&str> = complaint.lines().map(str::trim).take(2).collect();
    ensure!(output.status.success(), "{} failed: {}", perf.display(), complaint.join(" "));
    let counts = Counts::read(file.path())?;
    ensure!(counts.readings.len() + counts.missing.len() > 0, "{} counts nothing", perf.display());
    Ok(counts)
}

#[derive(Default)]
struct Counts {
    readings: Vec<Reading>,
    missing: Vec<String>,
}

impl Counts {
    fn read(path: &Path) -> anyhow::Result<Counts> {
        let text = funtrace_files::text::read(path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Counts::parse(&text))
    }

    fn parse(text: &str) -> Counts {
        let mut counts = Counts::default();
        let mut seen = Vec::new();
        for line in text.lines().filter_map(Line::parse) {
            if !seen.contains(&line.event) {
                seen.push(line.event);
                counts.add(line);
            }
        }
        let Counts { readings, missing } = &mut counts;
        missing.retain(|name| readings.iter().all(|reading| reading.name != *name));
        let [instructions, cycles] = BASIC_EVENTS.map(|name| {
            readings.iter().find(|reading| Event::new(&reading.name).plain_name() == name)
        });
        if let (Some(instructions), Some(cycles)) = (instructions, cycles) {
            let ipc = instructions.value / cycles.value;
            if ipc.is_normal() {
                readings.push(Reading::count(IPC, ipc));
            }
        }
        counts
    }

    fn add(&mut self, line: Line) {
        // A hybrid CPU has a line for each kind of core, scaled up as if it had done the whole run.
        let core = ["cpu_core/", "cpu_atom/"].iter().find_map(|core| line.event.strip_prefix(core));
        let name =
            core.map_or(line.event.to_owned(), |name| name.trim_end_matches('/').replace('/', ":"));
        let Ok(value) = line.value.parse::<f64>() else {
            self.missing.push(name);
            return;
        };
        let value = if core.is_some() { (value * line.share_of_run).round() } else { value };
        match self.readings.iter_mut().find(|reading| reading.name == name) {
            Some(reading) => reading.value += value,
            None => self.readings.push(match line.unit {
                "msec" => Reading::time(&name, value * 1e6),
                "ns" => Reading::time(&name, value),
                _ => Reading::count(&name, value),
            }),
        }
    }
}

/// `value,unit,event,nanoseconds counted,percent counted,…`
struct Line<'a> {
    value: &'a str,
    unit: &'a str,
    event: &'a str,
    share_of_run: f64,
}

impl Line<'_> {
    fn parse(text: &str) -> Option<Line<'_>> {
        let (value, rest) = text.split_once(',')?;
        let (unit, rest) = rest.split_once(',')?;
        // The terms of `cpu/event=0x3c,umask=0/` hold commas.
        let mut in_terms = false;
        let (event, rest) = rest.split_once(|c| {
            in_terms ^= c == '/';
            c == ',' && !in_terms
        })?;
        let percent = rest.split(',').nth(1).and_then(|percent| percent.parse().ok());
        let line = Line { value, unit, event, share_of_run: percent.unwrap_or(100.0) / 100.0 };
        (!event.is_empty() && !value.starts_with('#')).then_some(line)
    }
}

#[test]
fn counts_are_read_from_any_kind_of_cpu() {
    let counts = Counts::parse(
        "# started on Monday\n\n\
         1000,,cpu_core/instructions/u,750,75.00,,\n\
         600,,cpu_atom/instructions/u,250,25.00,,\n\
         ,,,,,0.31,stalled cycles per insn\n\
         450,,cpu_core/cycles/,1000,100.00,,\n\
         <not counted>,,cpu_atom/cycles/,0,0.00,,\n\
         1.76,msec,task-clock,1755647,100.00,0.9,CPUs utilized\n\
         1.76,msec,task-clock,1755647,100.00,0.9,CPUs utilized\n\
         7,,cpu/event=0x3c,umask=0/,10,50.00,,\n\
         <not supported>,,cache-misses,0,100.00,,\n",
    );
    let read: Vec<_> = counts
        .readings
        .iter()
        .map(|reading| format!("{} {}", reading.name, reading.value))
        .collect();
    let expected = [
        "instructions:u 900",
        "cycles 450",
        "task-clock 1760000",
        "cpu/event=0x3c,umask=0/ 7",
        "IPC 2",
    ];
    assert_eq!(read, expected);
    assert_eq!(counts.missing, ["cache-misses"]);
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn a_count_is_found_after_any_lines(junk in "[,/#a-z0-9.é \n]{0,200}", count: u32) {
        let counts = Counts::parse(&format!("{junk}\n{count},,L1-loads,5,100.00,,\n"));
        assert_eq!(counts.readings.last().unwrap().value, f64::from(count));
    }
}
