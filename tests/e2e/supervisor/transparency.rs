//! A program has under `run` what it would have alone, whatever becomes of `run`.

use std::fs;

use super::{Job, is_stopped, kill, status, stderr, wait_until, with_family};
use crate::support::{Run, Sandbox, called_functions, is_root, kernel_allows_ftrace};

fn children(pid: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    list.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

#[test]
fn the_program_inherits_signals_limits_and_descriptors() {
    let sandbox = Sandbox::new();
    for setting in ["env", "env --ignore-signal=PIPE,CHLD,XFSZ,40 --block-signal=USR1,TSTP,41"] {
        for probe in
            ["grep ^Sig[BI] /proc/self/status", "cat /proc/self/limits", "ls /proc/self/fd"]
        {
            let [alone, supervised] = ["", "funtrace run --"].map(|wrapper| {
                let script = format!("ulimit -Sn 100; {setting} {wrapper} {probe} <&- 7</dev/null");
                sandbox.shell(&script).succeeds().stdout
            });
            assert_eq!(alone, supervised, "{setting} {probe}");
        }
    }
}

#[test]
fn a_reader_notices_when_the_program_closes_its_output() {
    let sandbox = Sandbox::new();
    let mut job = Job::start(&sandbox, "funtrace run -- sh -c 'echo $$; exec >&-; read line'");
    assert_eq!(job.read_line(), "");
    job.tell("done");
    job.finish();
}

#[test]
fn each_signal_comes_once_however_it_is_sent() {
    let sandbox = Sandbox::with_program("gcc", "supervised/signals.c");
    for argument in ["", "own-group"] {
        let mut job = Job::start(&sandbox, &format!("funtrace run ./program {argument}"));
        let run = job.pid();
        let is_in_our_group = |pid| status(pid, "NSpgid") == status(run, "NSpgid");
        wait_until(|| match children(run)[..] {
            [program, witness] => is_in_our_group(program) == is_in_our_group(witness),
            _ => false,
        });
        // Stopping `run` keeps a slow sender from mattering.
        kill(&format!("-STOP {run}"));
        wait_until(|| is_stopped(run));
        kill(&format!("-40 {run} {run}"));
        kill(&format!("-41 -{run}"));
        for pid in [run].into_iter().chain(children(run)) {
            kill(&format!("-42 {pid}"));
        }
        // SAFETY: the value is only copied.
        unsafe { libc::sigqueue(run as i32, 43, libc::sigval { sival_ptr: 7 as *mut _ }) };
        kill(&format!("-CONT {run}"));
        assert_eq!(job.read_line(), "2 1 1 7", "{argument}");
        job.finish();
    }
}

#[test]
fn run_and_the_program_stop_and_continue_together() {
    let sandbox = with_family();
    let mut job = Job::start(&sandbox, "funtrace run ./program");
    for target in [job.pid().to_string(), format!("-{}", job.pid())] {
        kill(&format!("-TSTP {target}"));
        wait_until(|| is_stopped(job.pid()) && is_stopped(job.program));
        kill(&format!("-CONT {target}"));
        job.ask("work");
    }
    job.finish();
}

#[test]
fn a_snapshot_does_not_wait_for_ever_for_a_stopped_run() {
    let sandbox = with_family();
    let mut job = Job::start(&sandbox, "funtrace run ./program");
    kill(&format!("-STOP {}", job.pid()));
    wait_until(|| is_stopped(job.pid()));
    job.ask("work");
    job.tell("snapshot");
    wait_until(|| sandbox.path(&format!("funtrace.{}.raw", job.program)).exists());
    kill(&format!("-CONT {}", job.pid()));
    job.finish();
    assert!(called_functions(&sandbox.trace()).contains("work"));
}

#[test]
fn a_program_goes_on_with_flat_memory_when_run_is_killed() {
    let sandbox = with_family();
    for mode in ["", "--count"] {
        let command = format!("env FUNTRACE_GC_MAX_AGE_MS=0 funtrace run {mode} ./program");
        let mut job = Job::start(&sandbox, &command);
        job.process.kill().unwrap();
        let program = job.program;
        let megabytes = || {
            let size = status(program, "VmSize");
            size.trim_end_matches(" kB").parse::<u64>().unwrap() >> 10
        };
        wait_until(|| {
            status(job.pid(), "Threads") == "1" && status(job.pid(), "VmSize").is_empty()
        });
        let before = megabytes();
        // Each thread has a ring of at least a megabyte.
        job.ask("threads");
        assert!(megabytes() < before + 200, "{mode}: {before} MB, then {} MB", megabytes());
        job.ask("flood");
        job.ask("fork");
        job.ask("flood");
        assert!(!stderr(&sandbox).contains("cannot"), "{}", stderr(&sandbox));
    }
}

#[test]
fn another_user_can_load_the_preloaded_runtime() {
    if is_root() {
        let script = "chmod 700 .; umask 077; export XDG_CACHE_HOME=$PWD/cache
            funtrace run -- setpriv --reuid=65534 --regid=65534 --clear-groups cat /proc/self/maps";
        let outcome = Sandbox::new().shell(script).succeeds();
        assert!(outcome.stdout.contains("libfuntrace.so"), "{}", outcome.stderr);
    }
}

#[test]
fn a_killed_run_leaves_ftrace_off() {
    if kernel_allows_ftrace() {
        let sandbox = Sandbox::new();
        let program = "instance=/sys/kernel/tracing/instances/funtrace.$PPID
            cat $instance/tracing_on; kill -KILL $PPID
            for try in $(seq 3000); do grep -q 1 $instance/tracing_on || break; sleep 0.02; done
            cat $instance/tracing_on; rmdir $instance";
        sandbox.write("program.sh", program);
        let script = "FUNTRACE_SCHED=ftrace funtrace run -- sh program.sh | cat";
        // Another test's `run` may remove the instance first.
        let states = sandbox.shell_with_tracefs(script).succeeds().stdout;
        assert!(states == "1\n0\n" || states == "1\n", "{states}");
    }
}
