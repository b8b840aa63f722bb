//! `funtrace-sched`, the runtime's thread that collects the states when there is no `funtrace run`.

use super::build;
use crate::support::{Run, have, sleeps_in};

#[test]
fn settings_turn_the_thread_off_and_a_failure_costs_one_line() {
    let Some(sandbox) = build("sched_host.c", "") else { return };
    let run = |prefix: &str| sandbox.shell(&format!("{prefix} ./app threads")).succeeds();
    assert_eq!(run("").stdout, "Name:\tapp\nName:\tfuntrace-sched\n");
    assert_eq!(run("funtrace run").stdout, "Name:\tapp\n");
    for setting in ["FUNTRACE_SCHED=off", "FUNTRACE_FTRACE_EVENTS_IN_BUF=0"] {
        assert_eq!(run(setting).stdout, "Name:\tapp\n");
        assert_eq!(sandbox.trace().schedule, Default::default());
    }
    assert_eq!(run("FUNTRACE_SCHED=fast").stderr.lines().count(), 1);
    assert_eq!(sleeps_in(&sandbox.trace(), "nap"), 1);

    // One descriptor is enough for the loader, and too few for ftrace even where tracefs is mounted.
    let starved = "rm funtrace.raw; exec 0<&- ; ulimit -n 1; FUNTRACE_SCHED=ftrace";
    let failure = sandbox.shell(&format!("{starved} exec ./app nap")).succeeds().stderr;
    assert!(failure.starts_with("funtrace: no thread states: "), "{failure}");
    assert_eq!(failure.lines().count(), 1, "{failure}");
    assert!(!sandbox.trace().threads.is_empty());
}

#[test]
fn the_thread_stays_out_of_the_programs_way() {
    for flags in ["", "-static"] {
        let Some(sandbox) = build("sched_host.c", flags) else { return };
        for action in ["descriptors", "unshare", "raw-unshare"] {
            let run = |source| {
                sandbox.command("./app").arg(action).env("FUNTRACE_SCHED", source).succeeds()
            };
            assert_eq!(run("off").stdout, run("auto").stdout, "{action}");
            assert_eq!(sleeps_in(&sandbox.trace(), "nap"), 1, "{action}");
        }
        sandbox.command("./app").arg("exit").exits_with(7);
    }
}

#[test]
fn perfs_buffers_leave_most_of_the_locked_memory_to_the_program() {
    const LIMIT: usize = 1 << 20;
    let Some(sandbox) = build("sched_host.c", "") else { return };
    let command = format!("ulimit -l {}; FUNTRACE_SCHED=perf ./app maps", LIMIT >> 10);
    let maps = sandbox.shell(&command).succeeds().stdout;
    let size = |line: &str| {
        let mut bounds = line.split(['-', ' ']).map(|hex| usize::from_str_radix(hex, 16).unwrap());
        bounds.next().unwrap().abs_diff(bounds.next().unwrap())
    };
    let sizes: Vec<_> = maps.lines().filter(|line| line.contains("perf_event")).map(size).collect();
    // On a machine with many CPUs, even the smallest buffers take more.
    let allowed = (LIMIT / 16).max(sizes.len() * 8192);
    assert!((1..=allowed).contains(&sizes.iter().sum()), "{sizes:?}");
}

#[test]
fn a_plugin_sees_the_threads_that_were_there_before_it() {
    let Some(sandbox) = build("sleeper.c", "-shared -fPIC").filter(|_| have("python3")) else {
        return;
    };
    let host = "import concurrent.futures as f, ctypes
with f.ThreadPoolExecutor(1) as pool:
    pool.submit(int).result()
    plugin = ctypes.CDLL('./app')
    pool.submit(plugin.nap).result()
    plugin.nap()
plugin.main(1, None)";
    sandbox
        .command("python3")
        .args(["-c", host])
        .env("FUNTRACE_GC_MAX_AGE_MS", "600000")
        .succeeds();
    assert_eq!(sleeps_in(&sandbox.trace(), "nap"), 3);
}
