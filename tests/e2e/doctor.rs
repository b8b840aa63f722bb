//! `funtrace doctor` names the cause, and its commands mend it.

use crate::cc::sources;
use crate::support::{Run, Sandbox, have, kernel_allows_perf};

/// What it says of `a.out` and its libraries, once `build` has made them.
#[track_caller]
fn diagnosis(sandbox: &Sandbox, build: &str) -> String {
    let report = sandbox.shell(&format!("{build}; funtrace doctor ./a.out")).succeeds().stdout;
    report.split_once("This machine").expect("it checks the machine").0.to_owned()
}

#[test]
fn each_fault_is_the_only_problem_named() {
    if !have("gcc") || !have("clang") {
        return;
    }
    let sandbox = sources();
    sandbox.write(
        "own.c",
        "void __cyg_profile_func_enter(void) {} void __cyg_profile_func_exit(void) {}",
    );
    for (build, cause) in [
        ("gcc -g -static waiter.c", "not instrumented, and it cannot be patched"),
        ("gcc -g -c waiter.c; funtrace cc gcc waiter.o", "compiled without it"),
        ("gcc -g -pg waiter.c", "plain -pg, which calls gprof's mcount"),
        ("gcc -g -pg -static waiter.c", "plain -pg, which calls gprof's mcount"),
        ("gcc -g -pg -mfentry waiter.c", "plain -pg, which calls __fentry__"),
        ("gcc -g -pg -mfentry -c waiter.c; funtrace cc gcc waiter.o", "no hook for returns"),
        ("gcc -g -finstrument-functions waiter.c", "glibc's hooks win"),
        ("gcc -g -finstrument-functions -static waiter.c", "glibc's hooks"),
        ("gcc -c own.c; gcc -finstrument-functions waiter.c own.o", "its own hooks"),
        (
            "clang -c -O2 $(funtrace flags --cflags --mode xray clang) waiter.c; clang waiter.o",
            "XRay",
        ),
        ("funtrace cc gcc -g -s waiter.c", "stripped"),
        (
            "XDG_CACHE_HOME=$PWD/cache funtrace cc --link shared gcc waiter.c; rm -r cache",
            "it needs libfuntrace.so",
        ),
    ] {
        let report = diagnosis(&sandbox, build);
        let problems: Vec<_> =
            report.lines().filter(|line| line.starts_with("  problem")).collect();
        assert!(matches!(problems[..], [only] if only.contains(cause)), "{build}\n{report}");
    }
}

#[test]
fn sound_builds_are_described() {
    if !have("g++") || !have("clang") {
        return;
    }
    let sandbox = sources();
    for (options, expected) in [
        ("gcc -static-pie", "pg mode: 2 functions"),
        ("clang -no-pie", "finstrument mode: 2 functions"),
        ("--mode xray clang", "xray mode: 2 functions"),
        ("--link shared gcc", "the runtime is in libfuntrace.so"),
        ("--link preload gcc", "$ funtrace run -- ./a.out"),
    ] {
        let report = diagnosis(&sandbox, &format!("funtrace cc {options} -O2 -g waiter.c"));
        assert!(report.contains(expected) && !report.contains("problem"), "{options}\n{report}");
        assert!(report.contains("symbols and lines"), "{options}\n{report}");
    }
    let library = "funtrace cc g++ -O2 -g -shared -fPIC plugin.cpp -o p.so";
    let report = diagnosis(&sandbox, &format!("{library}; gcc waiter.c -Wl,--no-as-needed ./p.so"));
    assert!(report.contains("./p.so\n  ok       instrumented in pg mode"), "{report}");
    assert!(
        report.contains("a host with no runtime gets") && !report.contains("problem"),
        "{report}"
    );
}

#[test]
fn the_commands_that_it_gives_work() {
    if !have("gcc") {
        return;
    }
    let sandbox = sources();
    for (build, then) in [
        ("gcc -g", ""),
        ("gcc -g -pg", "; funtrace run -- ./a.out"),
        ("gcc -g -finstrument-functions", ""),
    ] {
        let report = diagnosis(&sandbox, &format!("rm -f funtrace.raw; {build} waiter.c"));
        let command = report.split_once("$ ").unwrap().1.lines().next().unwrap();
        sandbox.shell(&(command.replace("SOURCES", "waiter.c") + then)).succeeds();
        assert_eq!(sandbox.call_paths(), "main", "{command}");
    }
}

#[test]
fn the_machine_and_the_environment_are_checked_without_a_program() {
    let sandbox = Sandbox::new();
    let report = sandbox.funtrace("doctor").env("FUNTRACE_LOG_BUF_SIZE", "0").succeeds().stdout;
    for topic in ["TSC", "perf", "ftrace", "patching", "=0 turns tracing off"] {
        assert!(report.contains(topic), "{topic}\n{report}");
    }
    assert_eq!(report.contains("perf events work"), kernel_allows_perf(), "{report}");
}

#[test]
fn what_is_not_a_program_is_an_error() {
    let sandbox = Sandbox::new();
    sandbox.write("script", "#!/bin/sh\n");
    sandbox.write("empty", "");
    for name in ["./absent", "absent", "script", "empty", "."] {
        let error = sandbox.funtrace("doctor").arg(name).fails();
        assert!(error.contains(name), "{error}");
    }
}
