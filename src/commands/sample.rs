//! `funtrace sample`: record call stacks with Linux perf.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use funtrace_analysis::load::{RUN_START, run_line};
use funtrace_record::process::Live;
use funtrace_record::supervisor::{Child, exit_code};
use rustix::event::{PollFd, PollFlags, poll};
use which::which;

use crate::options::{Symbols, parse_duration};
use crate::{say, terminal};

const HARDWARE_EVENTS: [&str; 5] =
    ["cycles", "branches", "branch-misses", "cache-references", "cache-misses"];

/// Record a program's call stacks with Linux perf, and add the run to a file
#[derive(clap::Args)]
#[command(after_help = "Examples:
  funtrace sample -o tests.runs -- ./unit_tests --filter parser
  funtrace sample -p 4711 --for 10s
  funtrace report tests.runs --own-code

Build with -g -fno-omit-frame-pointer to get lines and whole stacks.")]
pub struct Args {
    /// The file to add the run to. Programs that run at the same time may share one
    #[arg(short, long, value_name = "FILE", default_value = "funtrace.runs")]
    output: PathBuf,
    /// Sample this running process, until it ends or Ctrl-C is pressed
    #[arg(short, long, value_name = "PID", conflicts_with = "command")]
    pid: Option<u32>,
    /// Sample it for no longer than this
    #[arg(long = "for", value_name = "DURATION", requires = "pid", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Events as `perf record -e` takes them; repeatable [default: cycles, branches, branch-misses,
    /// cache-references and cache-misses, or cpu-clock without hardware counters]
    #[arg(short, long = "event", value_name = "EVENTS")]
    events: Vec<String>,
    /// Samples of each event a second
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    frequency: u32,
    /// Take a sample after every N events instead
    #[arg(short = 'c', long, value_name = "N", conflicts_with = "frequency", value_parser = clap::value_parser!(u64).range(1..))]
    period: Option<u64>,
    /// The perf program
    #[arg(long, value_name = "PATH", default_value = "perf")]
    perf_bin: PathBuf,
    #[command(flatten)]
    symbols: Symbols,
    /// The program and its arguments
    #[arg(required_unless_present = "pid", trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let perf = self.perf_bin.display();
        ensure!(
            which(&self.perf_bin).is_ok(),
            "cannot run {perf}; install Linux perf, or give its path with --perf-bin"
        );
        match (self.pid, self.command.first()) {
            (Some(pid), _) => ensure!(Live::is_running(pid), "there is no running process {pid}"),
            (None, Some(program)) if which(program).is_err() => bail!(
                "cannot run {}: there is no such program, or it is not executable",
                program.display()
            ),
            (None, _) => {}
        }
        let loader = self.symbols.loader()?;
        let cannot_add = || format!("cannot add to {}", self.output.display());
        // Find out before the run whether it can be kept.
        append(&self.output, "").with_context(cannot_add)?;

        let folder = tempfile::Builder::new()
            .prefix("funtrace-sample-")
            .tempdir()
            .context("cannot make a temporary folder")?;
        let data = folder.path().join("perf.data");
        let status = self.record(&data)?;
        if !is_finished(&data) {
            bail!(
                "{perf} recorded nothing ({status}); `perf list` has the events, and /proc/sys/kernel/perf_event_paranoid says who may record them"
            );
        }
        let kept = loader.load(&data).map_err(anyhow::Error::from).and_then(|input| {
            let mut run = input.into_profile();
            let prefix = format!("{}: ", data.display());
            for warning in &mut run.warnings {
                *warning = warning.replacen(&prefix, "", 1);
            }
            terminal::warn(&run.warnings);
            append(&self.output, &run_line(&run).context("the run has too many different stacks")?)
        });
        kept.with_context(|| {
            format!("{}; the recording is kept in {}", cannot_add(), folder.keep().display())
        })?;
        if self.pid.is_some() {
            say(format_args!("added the run to {}", self.output.display()));
            return Ok(ExitCode::SUCCESS);
        }
        Ok(exit_code(status).into())
    }

    /// Runs the program under perf, which exits as the program did.
    fn record(&self, data: &Path) -> anyhow::Result<ExitStatus> {
        let mut perf = self.perf_record(data);
        if !self.may_record_kernel_stacks(&data.with_extension("probe")) {
            // perf falls back to user mode by itself, but goes on asking for the kernel's stacks.
            perf.arg("--user-callchains");
        }
        perf.arg(match self.period {
            Some(period) => format!("--count={period}"),
            None => format!("--freq={}", self.frequency),
        });
        let events =
            if self.events.is_empty() { self.default_events() } else { self.events.clone() };
        perf.args(events.iter().map(|event| format!("--event={event}")));
        perf.args(self.pid.map(|pid| format!("--pid={pid}")));
        perf.arg("--").args(&self.command);
        if let Some(duration) = self.duration {
            perf.arg("sleep").arg(duration.as_secs_f64().to_string());
        }

        let mut child = Child::spawn(perf)?;
        loop {
            child.forward_signals();
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            let _ = poll(&mut [PollFd::new(&child.descriptor(), PollFlags::IN)], None);
        }
    }

    fn perf_record(&self, data: &Path) -> Command {
        let mut perf = Command::new(&self.perf_bin);
        // Names are looked up at once, so build-ids are not needed. Small buffers let many runs share
        // the memory that a user may lock. Watching for BPF programs would delay the exit by a second.
        perf.args(["record", "-g", "--quiet", "--no-buildid", "--no-buildid-cache"]);
        perf.args(["--no-bpf-event", "--mmap-pages=64", "--output"]).arg(data);
        perf
    }

    fn may_record_kernel_stacks(&self, scratch: &Path) -> bool {
        let mut probe = self.perf_record(scratch);
        probe.args(["--event=cpu-clock", "true"]).stdin(Stdio::null());
        probe.output().is_ok_and(|output| output.status.success())
    }

    fn default_events(&self) -> Vec<String> {
        let mut probe = Command::new(&self.perf_bin);
        probe.args(["stat", "-x,", "-e", &HARDWARE_EVENTS.join(","), "true"]).stdin(Stdio::null());
        let report = probe
            .output()
            .ok()
            .filter(|output| output.status.success())
            .map(|output| output.stderr);
        let report = String::from_utf8_lossy(report.as_deref().unwrap_or_default());
        let is_counted = |event: &&str| {
            report.lines().any(|line| line.contains(event) && !line.contains("<not supported>"))
        };
        let (counted, missing): (Vec<&str>, Vec<&str>) =
            HARDWARE_EVENTS.into_iter().partition(is_counted);
        if counted.is_empty() {
            say("this machine has no hardware counters to use, so sampling cpu-clock");
            return vec!["cpu-clock".to_owned()];
        }
        if !missing.is_empty() {
            say(format_args!("this machine cannot count {}", missing.join(", ")));
        }
        counted.into_iter().map(str::to_owned).collect()
    }
}

/// perf fills in the size of the data when it ends in good order.
fn is_finished(data: &Path) -> bool {
    const DATA_SIZE_OFFSET: u64 = 48;
    let mut size = [0; 8];
    File::open(data).and_then(|file| file.read_exact_at(&mut size, DATA_SIZE_OFFSET)).is_ok()
        && size != [0; 8]
}

/// Adds a line under a lock, whole or not at all.
fn append(path: &Path, line: &str) -> anyhow::Result<()> {
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    file.lock()?;
    let length = file.metadata()?.len();
    let mut start = vec![0; RUN_START.len().min(length as usize)];
    let mut last = [b'\n'];
    if length > 0 {
        file.read_exact_at(&mut start, 0)?;
        file.read_exact_at(&mut last, length - 1)?;
    }
    ensure!(
        RUN_START.as_bytes().starts_with(&start),
        "it holds something other than the runs of `funtrace sample`"
    );
    // A writer that was killed may have left half a line.
    let separator = if last == [b'\n'] { "" } else { "\n" };
    let written = file.write_all(format!("{separator}{line}").as_bytes());
    if written.is_err() {
        let _ = file.set_len(length);
    }
    Ok(written?)
}
