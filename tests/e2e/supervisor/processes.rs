//! `run` records a program's processes wherever they go, or names them and says why not.

use super::{Job, kill, stderr, wait_until, with_family};
use crate::support::{Run, Sandbox, calls, is_root, skip};

fn calls_to_work(sandbox: &Sandbox) -> usize {
    calls(&sandbox.trace()).filter(|(name, _)| *name == "work").count()
}

fn kernel_allows_namespaces() -> bool {
    let probe = "unshare -rnmpf --mount-proc mount -t tmpfs none /dev/shm";
    let is_allowed = Sandbox::new().shell(probe).outcome().code == 0;
    if !is_allowed {
        skip("the kernel refuses namespaces");
    }
    is_allowed
}

fn check_recorded(sandbox: &Sandbox, command: &str) {
    let said = sandbox.shell(&format!("rm -f funtrace.raw; funtrace run -- {command}")).succeeds();
    assert!(said.stderr.contains("wrote funtrace.raw"), "{command}: {}", said.stderr);
    assert_eq!(calls_to_work(sandbox), 1, "{command}");
}

#[test]
fn a_process_with_a_cleared_environment_is_recorded() {
    let sandbox = with_family();
    check_recorded(&sandbox, "env -i ./program work");
    check_recorded(&sandbox, "env -i sh -c './program work; true'");
}

#[test]
fn processes_in_other_namespaces_are_recorded() {
    if kernel_allows_namespaces() {
        let sandbox = with_family();
        check_recorded(&sandbox, "unshare -rn ./program work");
        check_recorded(&sandbox, "unshare -rnmpf --mount-proc ./program work");
        check_recorded(&sandbox, "./program unshare fork-and-exit work");
    }
}

#[test]
fn a_process_of_another_user_is_recorded() {
    if is_root() {
        let sandbox = with_family();
        sandbox.shell("chmod 755 . program").succeeds();
        let as_nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups";
        check_recorded(&sandbox, &format!("{as_nobody} env -i ./program work"));
        if kernel_allows_namespaces() {
            check_recorded(&sandbox, &format!("unshare -n {as_nobody} ./program work"));
        }
    }
}

#[test]
fn a_process_that_cannot_reach_run_is_named() {
    if !kernel_allows_namespaces() {
        return;
    }
    let sandbox = with_family();
    for (isolated, cause) in [
        ("unshare -rnm sh -c 'mount -t tmpfs none /dev/shm; exec ./program'", "network namespace"),
        ("unshare -rmpf --mount-proc env -i ./program", "lacks FUNTRACE_RUN"),
    ] {
        let mut job = Job::start(&sandbox, &format!("funtrace run -- {isolated}"));
        wait_until(|| stderr(&sandbox).contains("(program) is not recorded"));
        job.finish();
        let said = stderr(&sandbox);
        assert!(said.contains(cause) && !said.contains("not instrumented"), "{said}");
    }
}

#[test]
fn processes_beyond_the_file_limit_are_counted_and_do_not_wait() {
    let sandbox = with_family();
    for mode in ["", "--whole-run"] {
        // With rings this small, each process of --whole-run waits until it is read or released.
        let limits = "prlimit --nofile=64 env FUNTRACE_LOG_BUF_SIZE=12";
        let mut job = Job::start(&sandbox, &format!("{limits} funtrace run {mode} ./program"));
        job.ask("crowd");
        wait_until(|| stderr(&sandbox).contains("its limit of 64 open files"));
        job.tell("release");
        job.finish();
        let said = stderr(&sandbox);
        let lacking = said.split("the trace lacks ").nth(1).expect(&said);
        let (missed, rest) = lacking.split_once(' ').unwrap();
        assert!(rest.starts_with("of the 101 traced processes"), "{said}");
        assert_eq!(sandbox.trace().threads.len(), 101 - missed.parse::<usize>().unwrap());
    }
}

#[test]
fn a_daemon_is_recorded_to_its_end_or_until_run_is_ended() {
    let sandbox = with_family();
    for option in ["--follow-daemons", "--slowest work", "--whole-run"] {
        let mut job = Job::start(&sandbox, &format!("funtrace run {option} ./program"));
        job.ask("daemon");
        wait_until(|| stderr(&sandbox).contains("running as a daemon"));
        job.ask("daemon");
        job.ask("work");
        if option == "--whole-run" {
            kill(&format!("-TERM {}", job.pid()));
            wait_until(|| stderr(&sandbox).contains("wrote"));
            job.ask("flood");
        }
        job.finish();
        assert_eq!(calls_to_work(&sandbox), 1, "{option}");
    }
}

#[test]
fn plain_run_names_the_daemon_that_it_leaves() {
    let sandbox = with_family();
    let mut job = Job::start(&sandbox, "funtrace run ./program");
    let daemon = job.ask("daemon");
    wait_until(|| job.process.try_wait().unwrap().is_some());
    let said = stderr(&sandbox);
    assert!(
        said.contains(&format!("process {daemon} (program) goes on in the background")),
        "{said}"
    );
    assert_eq!(job.ask("work"), daemon);
}
