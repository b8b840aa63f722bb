//! What the default source of thread states costs, against `FUNTRACE_SCHED=off`.

use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use crate::measure::{cost, print_ratio, program, quickest};
use crate::support::{Run, Sandbox};

pub fn run() {
    let sandbox = Sandbox::new();
    sandbox.funtrace("cc gcc -O2 -pthread -o app").arg(program("switches.c")).succeeds();
    let time = |source: &str, argument: Option<&str>| {
        let mut app = sandbox.command("./app");
        cost(app.args(argument).env("FUNTRACE_SCHED", source).stderr(Stdio::null()))
    };
    let row = |what: &str, on: f64, off: f64| print_ratio(what, (on * 1e6, off * 1e6), "µs");
    for (what, argument, count, rounds) in [
        ("start-up and exit", None, 1.0, 50),
        ("a thread's start and end", Some("threads"), 1e3, 5),
        ("fork, a traced call and exec", Some("programs"), 1e2, 5),
        ("a context switch", Some("switches"), 2e5, 5),
    ] {
        let [on, off] = quickest(rounds, [&|| time("auto", argument), &|| time("off", argument)]);
        row(what, on.seconds / count, off.seconds / count);
    }
    // The kernel takes its scheduler hooks out a second after their last user has gone.
    let cold = || {
        sleep(Duration::from_millis(1200));
        time("auto", None)
    };
    let [on, off] = quickest(3, [&cold, &|| time("off", None)]);
    row("start-up and exit, as perf's first user", on.seconds, off.seconds);
}
