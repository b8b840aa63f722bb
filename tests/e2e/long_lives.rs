//! Processes that outlive many threads and libraries, a move of their code or a jump of the clock.

use crate::support::{
    Run, Sandbox, calls, have, kernel_allows_perf, program, repository_file, skip, sleeps_in,
};

fn has_warning(sandbox: &Sandbox, words: &str) -> bool {
    sandbox.trace().warnings.iter().any(|warning| warning.contains(words))
}

fn count(sandbox: &Sandbox, function: &str) -> usize {
    calls(&sandbox.trace()).filter(|(name, _)| *name == function).count()
}

/// Runs a script around `ended_threads.c`, and returns by how many MiB that grew.
fn growth(sandbox: &Sandbox, script: &str) -> u64 {
    let mut command = sandbox.shell(script);
    let ran =
        command.env("FUNTRACE_GC_MAX_AGE_MS", "600000").env("FUNTRACE_SCHED", "off").succeeds();
    ran.stdout.trim().parse().unwrap()
}

const DROPPED: &str = "threads that had just ended are missing";

#[test]
fn short_threads_are_all_kept_in_little_memory() {
    let sandbox = Sandbox::with_program("gcc", "limits/ended_threads.c");
    for script in ["SNAPSHOT=1 ./program 300 2", "funtrace run ./program 300 2"] {
        // Untrimmed, the rings would take 4,800 MiB.
        assert!(growth(&sandbox, &format!("FUNTRACE_LOG_BUF_SIZE=24 {script}")) < 400, "{script}");
        assert_eq!((count(&sandbox, "leaf"), has_warning(&sandbox, DROPPED)), (600, false));
    }
}

#[test]
fn ended_threads_take_a_small_share_of_a_limit_and_the_trace_says_so() {
    let sandbox = Sandbox::with_program("gcc", "limits/ended_threads.c");
    for script in [
        "SNAPSHOT=1 prlimit --as=64000000 ./program 400 2000",
        "SNAPSHOT=1 prlimit --data=64000000 ./program 400 2000",
        "SNAPSHOT=1 prlimit --memlock=8000000 ./program 400 2000 lock",
        "funtrace run prlimit --as=64000000 ./program 400 2000",
    ] {
        // Each ring takes 104 KiB.
        assert!(growth(&sandbox, &format!("FUNTRACE_LOG_BUF_SIZE=16 {script}")) < 10, "{script}");
        assert!(count(&sandbox, "errand") > 0 && has_warning(&sandbox, DROPPED), "{script}");
    }
}

#[test]
fn a_whole_run_keeps_to_the_bound_and_loses_no_thread() {
    let sandbox = Sandbox::with_program("gcc", "limits/ended_threads.c");
    let script = "funtrace run --whole-run prlimit --as=64000000 ./program 400 2";
    assert!(growth(&sandbox, script) < 10);
    assert_eq!((count(&sandbox, "leaf"), has_warning(&sandbox, DROPPED)), (800, false));
}

#[test]
fn a_trace_tells_of_threads_without_rings_and_of_too_many_stack_windows() {
    let sandbox = Sandbox::new();
    for (case, size, words) in
        [("no_memory", 24, "no room for their rings"), ("stacks_far_apart", 12, "address ranges")]
    {
        let source = repository_file(&format!("tests/conformance/cases/{case}.c"));
        sandbox.funtrace("cc gcc -O2 -pthread").arg(source).succeeds();
        sandbox.shell(&format!("FUNTRACE_LOG_BUF_SIZE={size} ./a.out")).succeeds();
        assert!(has_warning(&sandbox, words), "{case}");
    }
}

/// The plugins have long paths, so that a few hundred unloads fill the registry's log.
fn reloading() -> Sandbox {
    let sandbox = Sandbox::with_program("gcc", "limits/reloads.c");
    let folder = vec!["x".repeat(200); 4].join("/");
    sandbox.shell(&format!("mkdir -p {folder}")).succeeds();
    for name in ["even", "odd"] {
        let path = format!("{folder}/{name}.so");
        sandbox.build(&format!("gcc -shared -fPIC -DPLUGIN={name}"), "limits/reloads.c", &path);
        std::os::unix::fs::symlink(path, sandbox.path(&format!("{name}.so"))).unwrap();
    }
    sandbox
}

#[test]
fn calls_into_long_forgotten_libraries_get_no_name_rather_than_a_wrong_one() {
    let sandbox = reloading();
    sandbox.shell("SNAPSHOT=1 ./program 601").succeeds();
    let trace = sandbox.trace();
    let names: Vec<_> = calls(&trace).map(|(name, _)| name).collect();
    let unnamed = names.iter().take_while(|name| name.contains("0x")).count();
    assert!(names.len() == 601 && (1..400).contains(&unnamed), "{names:?}");
    for (number, name) in names.iter().enumerate().skip(unnamed) {
        assert_eq!(*name, ["even", "odd"][number % 2]);
    }
    assert!(has_warning(&sandbox, "so many libraries were unloaded"));
}

#[test]
fn a_whole_run_names_every_call_and_stores_each_unload_once() {
    let sandbox = reloading();
    for mode in ["--whole-run", "--count"] {
        // A small ring makes for many pieces.
        let script = format!("FUNTRACE_LOG_BUF_SIZE=10 funtrace run {mode} ./program 601");
        let stderr = sandbox.shell(&script).succeeds().stderr;
        let size = sandbox.read("funtrace.raw").len();
        assert!(size < 601 * 2000, "{mode}: {size} bytes");
        assert!(!has_warning(&sandbox, ""), "{mode}: {:?}", sandbox.trace().warnings);
        if mode == "--count" {
            assert!(stderr.contains("301  even\n") && stderr.contains("300  odd\n"), "{stderr}");
        } else {
            let expected = ["even", "odd"].into_iter().cycle().take(601);
            assert!(calls(&sandbox.trace()).map(|(name, _)| name).eq(expected));
        }
    }
}

#[test]
fn moved_code_keeps_its_names() {
    let sandbox = Sandbox::new();
    let helper = program("limits/moved_code.c");
    sandbox.command("gcc").args(["-shared", "-fPIC", "-o", "move.so"]).arg(helper).succeeds();
    for flags in ["", "-no-pie -Wl,-z,noseparate-code", "-fuse-ld=lld"] {
        if flags.contains("lld") && !have("ld.lld") {
            continue;
        }
        sandbox.build(&format!("gcc {flags}"), "limits/ended_threads.c", "program");
        for settings in ["", "IN_FILE=1"] {
            growth(&sandbox, &format!("{settings} SNAPSHOT=1 LD_PRELOAD=./move.so ./program 1 1"));
            assert_eq!(sandbox.call_paths(), "errand errand;leaf", "{flags} {settings}");
        }
    }
}

#[test]
fn durations_and_thread_states_survive_a_jump_of_the_monotonic_clock() {
    let sandbox = Sandbox::with_program("gcc", "limits/clock_jump.c");
    if sandbox.shell("unshare --time --monotonic 2 true").outcome().code != 0 {
        return skip("this needs a time namespace");
    }
    let has_perf = kernel_allows_perf();
    let core = "./program shell 'gcore -o core $PPID >&2'; funtrace snapshot --core core.*";
    let scripts = [
        ("./program snapshot", has_perf),
        ("funtrace run ./program exit", has_perf),
        ("unshare --time --monotonic 5 --fork funtrace run ./program exit", has_perf),
        ("./program shell 'funtrace snapshot $PPID'", false),
    ];
    for (script, has_states) in scripts.into_iter().chain(have("gcore").then_some((core, false))) {
        let ran = sandbox.shell(&format!("rm -f *.raw; {script}")).succeeds();
        let around: u64 = ran.stdout.trim().parse().unwrap();
        let trace = sandbox.trace();
        let (_, nap) = calls(&trace).last().unwrap();
        let nanos = (nap.end - nap.start).0;
        assert!((29_800_000..around + around / 100).contains(&nanos), "{script}: {nanos}");
        assert!(!has_states || sleeps_in(&trace, "nap") > 0, "{script}");
    }
}
