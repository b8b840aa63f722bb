//! The supervisor: standing in for a program, finding its processes, and attaching to one.

mod attaching;
mod processes;
mod transparency;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use crate::support::{Run, Sandbox};

/// A wait that takes longer than this has hung.
const TIMEOUT: Duration = Duration::from_secs(120);

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "waited in vain");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn with_family() -> Sandbox {
    Sandbox::with_program("gcc", "supervised/family.c")
}

fn kill(arguments: &str) {
    Sandbox::new().shell(&format!("kill {arguments}")).succeeds();
}

/// A field of `/proc/PID/status`.
fn status(pid: u32, name: &str) -> String {
    let text = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap_or_default().trim().to_owned()
}

fn is_stopped(pid: u32) -> bool {
    status(pid, "State").starts_with('T')
}

/// A command in a process group of its own, as a shell starts one. Its stderr is the file `stderr`.
struct Job {
    process: Child,
    output: BufReader<ChildStdout>,
    /// The pid that the program printed first.
    program: u32,
}

impl Job {
    fn start(sandbox: &Sandbox, command: &str) -> Job {
        let mut shell = sandbox.shell(&format!("exec {command}"));
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process =
            shell.stderr(File::create(sandbox.path("stderr")).unwrap()).spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let mut job = Job { process, output, program: 0 };
        job.program = job.read_line().parse().unwrap();
        job
    }

    fn pid(&self) -> u32 {
        self.process.id()
    }

    fn read_line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim().to_owned()
    }

    fn tell(&mut self, word: &str) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{word}").unwrap();
    }

    /// Has `family.c` obey a word, and returns the pid of the process that takes the next.
    fn ask(&mut self, word: &str) -> u32 {
        self.tell(word);
        self.read_line().parse().unwrap()
    }

    /// Closes its input and waits for it to succeed.
    fn finish(&mut self) {
        self.process.stdin = None;
        wait_until(|| self.process.try_wait().unwrap().is_some());
        assert!(self.process.wait().unwrap().success());
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if matches!(self.process.try_wait(), Ok(None)) {
            kill(&format!("-KILL -{}", self.pid()));
            let _ = self.process.wait();
        }
    }
}

fn stderr(sandbox: &Sandbox) -> String {
    String::from_utf8(sandbox.read("stderr")).unwrap()
}
