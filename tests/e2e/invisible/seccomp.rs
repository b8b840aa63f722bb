//! A program that survives a seccomp filter untraced survives it traced.

use std::collections::BTreeSet;
use std::path::Path;

use libc::*;

use super::LINKS;
use crate::support::{
    Run, Sandbox, called_functions, have, installed, kernel_allows_perf, program, sleeps_in,
};

/// What glibc needs to start a thread, sleep and exit.
const FOR_THREADS: [c_long; 16] = [
    SYS_exit,
    SYS_exit_group,
    SYS_brk,
    SYS_mmap,
    SYS_munmap,
    SYS_mprotect,
    SYS_madvise,
    SYS_futex,
    SYS_clone,
    SYS_clone3,
    SYS_rseq,
    SYS_set_robust_list,
    SYS_rt_sigprocmask,
    SYS_rt_sigaction,
    SYS_clock_nanosleep,
    SYS_getrandom,
];
/// The calls of ours that systemd's `@system-service` less `@privileged` and `@resources` kills on.
const SYSTEMD_KILLS: [c_long; 5] =
    [SYS_perf_event_open, SYS_setpriority, SYS_setresuid, SYS_setgroups, SYS_ptrace];

fn list<'a>(calls: impl IntoIterator<Item = &'a c_long>) -> String {
    calls.into_iter().map(c_long::to_string).collect::<Vec<_>>().join(",")
}

/// A sandbox with `confined.c` as `./program`, and with `./confine`.
fn build() -> Sandbox {
    let sandbox = Sandbox::with_program("gcc", "invisible/confined.c");
    sandbox.command("gcc").args(["-o", "confine", &program("invisible/confine.c")]).succeeds();
    sandbox
}

/// The numbers of the system calls that a command makes. `runner` runs strace.
fn calls_of(sandbox: &Sandbox, runner: &str, command: &str) -> BTreeSet<c_long> {
    sandbox.shell(&format!("{runner} strace -fn -o calls {command}")).succeeds();
    let number = |line: &str| line.split(['[', ']']).nth(1)?.trim().parse().ok();
    String::from_utf8_lossy(&sandbox.read("calls")).lines().filter_map(number).collect()
}

fn calls_of_the_plain_program(sandbox: &Sandbox) -> BTreeSet<c_long> {
    let source = program("invisible/confined.c");
    sandbox.command("gcc").args(["-DPLAIN", "-pthread", "-o", "plain", &source]).succeeds();
    calls_of(sandbox, "", "./plain everything")
}

/// The calls that the traced program makes, alone or under `run`, and the plain one does not.
fn calls_of_the_runtime(sandbox: &Sandbox) -> BTreeSet<c_long> {
    let traced = |runner| calls_of(sandbox, runner, "./program everything");
    let ours = &(&traced("") | &traced("funtrace run")) - &calls_of_the_plain_program(sandbox);
    assert!(ours.contains(&SYS_process_vm_readv) && ours.contains(&SYS_connect), "{ours:?}");
    ours
}

#[test]
fn a_filter_may_kill_on_any_call_that_only_the_runtime_makes() {
    if !have("strace") {
        return;
    }
    let sandbox = build();
    let ours = calls_of_the_runtime(&sandbox);
    for calls in ours.iter().map(c_long::to_string).chain([list(&ours)]) {
        let script = format!(
            "./program everything tsync kill {calls}
             ./confine kill {calls} ./program everything
             FUNTRACE_SCHED=off funtrace run -o /dev/null sh -ec '
                 ./program everything prctl trap {calls}
                 ./confine kill {calls} ./program everything'"
        );
        sandbox.shell(&script).succeeds();
    }
}

#[test]
fn an_inherited_filter_may_allow_only_what_the_plain_program_needs() {
    if !have("strace") {
        return;
    }
    let sandbox = build();
    let mut allowed = calls_of_the_plain_program(&sandbox);
    let run = |allowed: &BTreeSet<c_long>| {
        sandbox.shell(&format!("./confine only {} ./program everything", list(allowed))).succeeds()
    };
    run(&allowed);
    allowed.extend([SYS_write, SYS_fcntl]);
    run(&allowed);
    assert!(called_functions(&sandbox.trace()).contains("in_thread"));
}

/// If this fails, a call is missing from `seccomp/src/trials.rs`.
#[test]
fn an_inherited_filter_that_kills_costs_no_call_that_it_allows() {
    if !have("strace") {
        return;
    }
    let sandbox = build();
    for runner in ["", "funtrace run"] {
        let calls =
            |confine: &str| calls_of(&sandbox, runner, &format!("{confine} ./program everything"));
        let mut missing = &calls("") - &calls(&format!("./confine kill {SYS_pidfd_open}"));
        // Whether the runtime has to wait is a matter of timing.
        missing.remove(&SYS_nanosleep);
        assert!(missing.is_empty(), "{runner}: {missing:?}");
    }
}

#[test]
fn an_allow_list_is_seen_however_it_is_installed_and_the_program_linked() {
    for (compiler, runner) in LINKS {
        let sandbox = Sandbox::with_program(compiler, "invisible/confined.c");
        for way in ["prctl", "seccomp", "tsync"] {
            let command = format!("{runner} ./program thread {way} only {}", list(&FOR_THREADS));
            let stderr = sandbox.shell(&command).succeeds().stderr;
            assert!(stderr.contains("seccomp filter may cost snapshots"), "{command}: {stderr}");
        }
    }
}

#[test]
fn libseccomps_filters_are_seen() {
    if !installed("libseccomp-dev", Path::new("/usr/include/seccomp.h").exists()) {
        return;
    }
    for (compiler, runner) in LINKS {
        let sandbox = Sandbox::new();
        let build = format!("cc {compiler} -O2 -pthread -DLIBSECCOMP -o program");
        sandbox.funtrace(&build).args([&program("invisible/confined.c"), "-lseccomp"]).succeeds();
        sandbox.shell(&format!("{runner} ./program thread")).succeeds();
        assert!(called_functions(&sandbox.trace()).contains("in_thread"), "{compiler}");
    }
}

#[test]
fn a_snapshot_needs_only_the_calls_that_glibc_uses_for_files() {
    let sandbox = build();
    let for_files = [SYS_read, SYS_write, SYS_close, SYS_newfstatat, SYS_fcntl, SYS_pread64];
    let mut allowed = [&FOR_THREADS[..], &for_files].concat();
    let run = |allowed: &[c_long]| {
        sandbox.shell(&format!("./program thread tsync only {}", list(allowed))).succeeds().stderr
    };
    let refusal = run(&allowed);
    assert!(refusal.contains("funtrace.raw: the program's seccomp filter forbids it"), "{refusal}");

    allowed.push(SYS_openat);
    assert_eq!(run(&allowed), "");
    let trace = sandbox.trace();
    assert!(called_functions(&trace).is_superset(&["in_thread", "leaf", "nap"].into()));
    let (_, nap) = crate::support::calls(&trace).find(|(name, _)| *name == "nap").unwrap();
    assert!((19_000_000..60_000_000_000).contains(&(nap.end - nap.start).0));
}

#[test]
fn ended_threads_rings_are_freed_although_signals_are_forbidden() {
    let sandbox = build();
    let command = format!("FUNTRACE_GC_MAX_AGE_MS=1 ./program threads tsync kill {SYS_tgkill}");
    sandbox.shell(&command).succeeds();
    let trace = sandbox.trace();
    assert!(called_functions(&trace).contains("nap") && trace.threads.len() < 25);
}

#[test]
fn one_threads_filter_costs_the_other_threads_nothing() {
    let sandbox = build();
    let worker = format!("./program worker seccomp only {}", list(&FOR_THREADS));
    for (command, function) in [(&worker[..], "in_thread"), ("./program strict", "nap")] {
        sandbox.shell(command).succeeds();
        assert!(called_functions(&sandbox.trace()).contains(function), "{command}");
        if kernel_allows_perf() {
            assert_eq!(sleeps_in(&sandbox.trace(), "nap"), 1, "{command}");
        }
    }
}

#[test]
fn tracing_works_under_systemds_filter_and_leaves_no_sign_of_the_probe() {
    let sandbox = build();
    let confine = format!("ulimit -c $(ulimit -Hc); ./confine kill {}", list(&SYSTEMD_KILLS));
    let alone =
        sandbox.shell(&format!("{confine} env --block-signal=CHLD ./program children")).succeeds();
    assert_eq!(alone.stderr, "");
    assert!(called_functions(&sandbox.trace()).contains("nap"));

    let run =
        sandbox.shell(&format!("rm funtrace.raw; {confine} funtrace run ./program nap")).succeeds();
    assert!(run.stderr.contains("wrote funtrace.raw"), "{}", run.stderr);
    assert!(called_functions(&sandbox.trace()).contains("nap"));
    sandbox.shell(&format!("{confine} funtrace doctor || [ $? -lt 128 ]")).succeeds();
    assert_eq!(sandbox.shell("ls | grep -c ^core || true").succeeds().stdout, "0\n");
}

#[test]
fn thread_states_work_under_a_filter_that_allows_perf() {
    if !kernel_allows_perf() {
        return;
    }
    let sandbox = build();
    let calls = list(&[SYS_process_vm_readv, SYS_setpriority]);
    for command in [
        format!("./confine eperm {calls} ./program nap"),
        format!("./confine kill {calls} ./program nap"),
        format!("./confine kill {calls} funtrace run ./program nap"),
        format!("./program nap tsync kill {calls}"),
    ] {
        sandbox.shell(&format!("rm -f funtrace.raw; {command}")).succeeds();
        assert_eq!(sleeps_in(&sandbox.trace(), "nap"), 1, "{command}");
    }
}

#[test]
fn run_says_once_why_there_are_no_thread_states_and_a_program_alone_does_not() {
    let sandbox = build();
    // perf fails with EACCES where `kernel.perf_event_paranoid` forbids it. ftrace needs `mkdirat`.
    for (rule, remedy) in [("eacces", "perf_event_paranoid=2"), ("kill", "allow perf_event_open")] {
        let confine = format!("./confine {rule} {}", list(&[SYS_perf_event_open, SYS_mkdirat]));
        let stderr = |command| sandbox.shell(&format!("{confine} {command}")).succeeds().stderr;
        assert_eq!(stderr("./program nap"), "");
        let said = stderr("funtrace run sh -c './program nap; ./program nap'");
        assert!(said.matches("no thread states").count() == 1 && said.contains(remedy), "{said}");
        assert!(!stderr("env FUNTRACE_SCHED=off funtrace run ./program nap").contains("states"));
    }
}

#[test]
fn the_probe_can_be_turned_off_for_a_filter_that_kills_on_forks() {
    let sandbox = build();
    let calls = list(&[SYS_wait4, SYS_perf_event_open, SYS_clone]);
    let settings = "FUNTRACE_SECCOMP_PROBE=off FUNTRACE_SCHED=off";
    sandbox.shell(&format!("{settings} ./confine kill {calls} ./program nap")).succeeds();
    assert!(called_functions(&sandbox.trace()).contains("nap"));
}
