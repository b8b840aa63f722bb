//! What `run` costs beside processes that only sleep.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::measure::{print_line, program};
use crate::support::{Run, Sandbox};

const PROCESSES: usize = 200;
const SETTLING_TIME: Duration = Duration::from_secs(3);
const MEASURED_TIME: Duration = Duration::from_secs(5);

pub fn run() {
    let sandbox = Sandbox::new();
    sandbox.funtrace("cc gcc -O2 -o sleepers").arg(program("sleeping_processes.c")).succeeds();
    for command in ["run", "run --cull auto"] {
        let what = format!("{command} beside {PROCESSES} sleeping processes");
        let percent = 100.0 * share_of_core(&sandbox, command);
        print_line(&format!("  {what:<52} {percent:>7.2}%  of a core"));
    }
}

fn share_of_core(sandbox: &Sandbox, command: &str) -> f64 {
    let mut run = sandbox.funtrace(&format!("{command} -- ./sleepers {PROCESSES}"));
    run.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut run = run.spawn().unwrap();
    BufReader::new(run.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    sleep(SETTLING_TIME);
    let (start, cpu_at_start) = (Instant::now(), cpu_time(run.id()));
    sleep(MEASURED_TIME);
    let share = (cpu_time(run.id()) - cpu_at_start).div_duration_f64(start.elapsed());
    // This closes the program's input, which ends it.
    assert!(run.wait().unwrap().success());
    assert_eq!(sandbox.trace().threads.len(), PROCESSES + 1, "every process is recorded");
    share
}

/// Of all the process's threads.
fn cpu_time(pid: u32) -> Duration {
    let of_thread = |thread: std::io::Result<fs::DirEntry>| {
        let text = fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap();
        Duration::from_nanos(text.split(' ').next().unwrap().parse().unwrap())
    };
    fs::read_dir(format!("/proc/{pid}/task")).unwrap().map(of_thread).sum()
}
