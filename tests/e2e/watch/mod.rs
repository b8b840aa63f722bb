//! `funtrace watch`, beside a server that the tests drive.
//!
//! A loaded machine makes ordinary calls slow too, so no test counts on there being no other incidents.

mod deployments;
mod installed;
mod long_runs;
mod operations;
mod plain;
mod restoring;
mod showing;
mod triggers;
mod visiting;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use funtrace_decoder::symbols::Search;
use funtrace_decoder::{Recording, Selection, Trace};
use serde_json::Value;

use crate::support::Sandbox;

const FOLDER: &str = "funtrace-incidents";

fn with_server() -> Sandbox {
    Sandbox::with_program("gcc", "production/event_loop.c")
}

/// For a test that can be made to run longer.
fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[track_caller]
fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// A child that does not outlive its test.
struct Job(Child);

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A program that prints its pid, alone or under `watch`. Its stderr goes to the file `stderr`.
struct Server {
    job: Job,
    answers: Lines<BufReader<ChildStdout>>,
    pid: u32,
}

impl Server {
    fn start(sandbox: &Sandbox, command: &mut Command) -> Server {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child =
            command.stderr(File::create(sandbox.path("stderr")).unwrap()).spawn().unwrap();
        let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
        let pid = answers
            .next()
            .unwrap_or_else(|| panic!("{}", stderr(sandbox)))
            .unwrap()
            .parse()
            .unwrap();
        Server { job: Job(child), answers, pid }
    }

    fn watched(sandbox: &Sandbox, arguments: &str) -> Server {
        Server::start(sandbox, &mut sandbox.funtrace(&format!("watch {arguments}")))
    }

    fn send(&mut self, commands: &str) {
        self.job.0.stdin.as_mut().unwrap().write_all(commands.as_bytes()).unwrap();
    }

    /// Returns once the server has carried out the commands.
    fn run(&mut self, commands: &str) {
        self.send(commands);
        for _ in commands.chars() {
            assert_eq!(self.answers.next().unwrap().unwrap(), "done");
        }
    }

    /// Closes its input, and returns its exit code.
    fn finish(mut self) -> Option<i32> {
        self.job.0.wait().unwrap().code()
    }
}

/// `watch -p`, once it is ready. Its stderr goes to the file `watch.err`.
fn attach(sandbox: &Sandbox, server: &Server, arguments: &str) -> Job {
    let mut watch = sandbox.funtrace(&format!("watch {arguments} -p {}", server.pid));
    let mut job =
        Job(watch.stderr(File::create(sandbox.path("watch.err")).unwrap()).spawn().unwrap());
    eventually("`watching`", || {
        let has_ended = job.0.try_wait().unwrap().is_some();
        let said = String::from_utf8_lossy(&sandbox.read("watch.err")).into_owned();
        assert!(said.contains("watching") || !has_ended, "{said}");
        said.contains("watching").then_some(())
    });
    job
}

fn stderr(sandbox: &Sandbox) -> String {
    String::from_utf8_lossy(&sandbox.read("stderr")).into_owned()
}

fn incidents(sandbox: &Sandbox) -> Vec<Value> {
    let log = fs::read_to_string(sandbox.path(FOLDER).join("incidents.jsonl")).unwrap_or_default();
    let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Waits for an incident that `matches`.
#[track_caller]
fn await_incident(sandbox: &Sandbox, matches: impl Fn(&Value) -> bool) -> Value {
    let deadline = Instant::now() + Duration::from_secs(30);
    eventually("an incident", || {
        let all = incidents(sandbox);
        assert!(Instant::now() < deadline, "{all:#?}\n{}", stderr(sandbox));
        all.into_iter().find(&matches)
    })
}

fn cause(incident: &Value) -> &str {
    incident["cause"].as_str().unwrap()
}

fn milliseconds(incident: &Value) -> u64 {
    incident["duration_ns"].as_u64().unwrap() / 1_000_000
}

fn file_of(incident: &Value) -> String {
    format!("{FOLDER}/{}", incident["file"].as_str().unwrap())
}

fn trace_of(sandbox: &Sandbox, incident: &Value) -> Trace {
    let recording = Recording::open(&sandbox.path(&file_of(incident))).unwrap();
    recording.trace(&Selection::default(), &Search::default()).unwrap()
}
