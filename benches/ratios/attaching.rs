//! How long attaching stops a process. The baseline is the same process's stop by SIGSTOP.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use regex::Regex;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::measure::{print_line, program};
use crate::support::{Run, Sandbox, have};

const VISITS: usize = 11;

pub fn run() {
    let sandbox = Sandbox::new();
    sandbox.shell(&format!("gcc -O2 -pthread '{}' -o sleepers", program("sleepers.c"))).succeeds();
    for (threads, gigabytes) in [(8, 0), (100, 0), (1000, 0), (8, 10)] {
        let what = format!("{threads} threads and a heap of {gigabytes} GB");
        if (gigabytes + 2) << 30 > rustix::system::sysinfo().totalram {
            print_line(&format!("  {what}: skipped, for lack of memory"));
            continue;
        }
        measure(&sandbox, &what, &format!("./sleepers {threads} {gigabytes}"), "ready");
    }
    if have("redis-server") {
        let redis = "redis-server --port 0 --unixsocket redis.socket --save ''";
        measure(&sandbox, "Debian's Redis, with its libraries", redis, "ready to accept");
    }
}

fn measure(sandbox: &Sandbox, what: &str, line: &str, ready: &str) {
    let mut command = sandbox.shell(&format!("exec {line}"));
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(process.stdout.take().unwrap()).lines();
    output.find(|line| line.as_ref().unwrap().contains(ready)).unwrap().unwrap();

    let stops = Regex::new(r"(?:threads?|one) for ([\d.]+) (\w+)").unwrap();
    let visit = |_| {
        let began = Instant::now();
        let stderr =
            sandbox.funtrace(&format!("attach {} --for 10ms", process.id())).succeeds().stderr;
        let times = stops.captures_iter(&stderr).map(|found| {
            humantime::parse_duration(&format!("{}{}", &found[1], &found[2])).unwrap()
        });
        times.chain([began.elapsed()]).collect::<Vec<Duration>>()
    };
    let visits: Vec<_> = (0..VISITS).map(visit).collect();
    let baseline = stop_by_signal(&process);
    process.kill().unwrap();
    process.wait().unwrap();

    print_line(&format!("  {what}; SIGSTOP and SIGCONT took {baseline:.2?}"));
    let columns = ["stop to patch", "one thread borrowed", "stop to restore", "the whole command"];
    for (column, name) in columns.into_iter().enumerate() {
        let mut times: Vec<Duration> = visits.iter().map(|visit| visit[column]).collect();
        let first = times[0];
        times.sort();
        let (least, median, most) = (times[0], times[VISITS / 2], times[VISITS - 1]);
        print_line(&format!(
            "    {name:<24} {median:>9.2?}  ({least:.2?} to {most:.2?}; the first time {first:.2?})"
        ));
    }
}

/// It is measured once and last, since it cuts the threads' waits short.
fn stop_by_signal(process: &Child) -> Duration {
    let pid = Pid::from_child(process);
    let began = Instant::now();
    kill_process(pid, Signal::STOP).unwrap();
    waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
    kill_process(pid, Signal::CONT).unwrap();
    began.elapsed()
}
