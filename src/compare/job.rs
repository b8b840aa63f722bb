//! Running one command with its output in a log.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::iter;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use funtrace_analysis::text::escape;

use super::interrupt;
use crate::{ending, shell};

const LAST_LINES: usize = 20;
const LAST_BYTES: u64 = 8192;

/// The file that takes a job's stdout and stderr.
pub struct Log {
    /// What the job is, for messages: `the build of A (main)`.
    subject: String,
    path: PathBuf,
}

impl Log {
    pub fn new(subject: String, path: PathBuf) -> Log {
        Log { subject, path }
    }

    /// Runs the command to a successful end, and gives its wall time.
    pub fn run(&self, command: &mut Command) -> anyhow::Result<Duration> {
        interrupt::check()?;
        let file = self.open()?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let start = Instant::now();
        let status = interrupt::run(command);
        let elapsed = start.elapsed();
        interrupt::check()?;
        let program = command.get_program().display();
        self.check(status.with_context(|| format!("{}: cannot run {program}", self.subject))?)?;
        Ok(elapsed)
    }

    /// Like [`Log::run`], for one of several commands: the log names it first.
    pub fn step(&self, command: &mut Command) -> anyhow::Result<()> {
        let words = iter::once(command.get_program()).chain(command.get_args());
        writeln!(self.open()?, "$ {}", shell::join(words))?;
        self.run(command)?;
        Ok(())
    }

    pub fn check(&self, status: ExitStatus) -> anyhow::Result<()> {
        if status.success() {
            Ok(())
        } else {
            Err(self.failure(&ending::describe("it", status, &[])))
        }
    }

    pub fn text(&self) -> anyhow::Result<String> {
        let bytes = fs::read(&self.path).with_context(|| self.path.display().to_string())?;
        Ok(String::from_utf8_lossy(&bytes).replace("\r\n", "\n"))
    }

    /// An error with the log's path and its last lines.
    pub fn failure(&self, cause: &str) -> anyhow::Error {
        let tail = self.tail().unwrap_or_default();
        let lines: Vec<&str> = tail.trim_end().lines().collect();
        let quote = |line: &&str| format!("\n  {}", escape::terminal(&line.replace('\t', "    ")));
        let last: String =
            lines[lines.len().saturating_sub(LAST_LINES)..].iter().map(quote).collect();
        let state = if last.is_empty() { "is empty" } else { "ends with:" };
        anyhow!("{} failed: {cause}\nThe log {} {state}{last}", self.subject, self.path.display())
    }

    fn tail(&self) -> std::io::Result<String> {
        let mut file = File::open(&self.path)?;
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LAST_BYTES)))?;
        file.take(LAST_BYTES).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn open(&self) -> anyhow::Result<File> {
        let file = File::options().create(true).append(true).open(&self.path);
        file.with_context(|| format!("cannot write {}", self.path.display()))
    }
}
