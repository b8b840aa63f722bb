//! Switching off the hooks of hot functions: during a run, in a live process and in a file.

mod unloading;

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use funtrace_decoder::Trace;
use funtrace_decoder::trace::Notes;

use crate::support::{
    Run, Sandbox, called_functions, calls, culled_functions, edges, have, program,
};

/// The ways to instrument, as (mode, C compiler, C++ compiler).
fn configurations() -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
    let all =
        [("pg", "gcc", "g++"), ("finstrument", "gcc", "g++"), ("finstrument", "clang", "clang++")];
    all.into_iter().filter(|(_, compiler, _)| have(compiler))
}

#[test]
fn auto_culling_follows_phases_threads_forks_and_plugins() {
    for (mode, compiler, _) in configurations() {
        let how = format!("--mode {mode} {compiler}");
        let sandbox = Sandbox::with_program(&how, "production/phases.c");
        sandbox.build(&format!("{how} -shared -fPIC"), "production/plugin.c", "plugin.so");
        let mut run = sandbox.funtrace("run --cull auto -- ./program");
        let outcome = run.env("FUNTRACE_GC_MAX_AGE_MS", "600000").succeeds();
        assert_eq!(outcome.stdout, "same results\n");

        let trace = sandbox.trace();
        let mut culled = culled_functions(&trace);
        assert_eq!(culled.remove("inlined"), (mode, compiler) == ("finstrument", "gcc"), "{how}");
        let hot = ["hot_child", "hot_first", "hot_plugin", "hot_recursive", "hot_thread"];
        assert_eq!(culled, hot.into(), "{how}");
        assert_eq!(trace.threads.len(), 3, "{how}");
        // If a hot function still had a hook, its calls would have pushed the requests out.
        for thread in &trace.threads {
            let requests =
                thread.calls.iter().filter(|call| trace[call.function].name == "request");
            assert!(requests.count() > 100, "{how}");
        }
        for (caller, callee) in edges(&trace).into_keys() {
            let callers: &[&str] = match callee {
                "main" => &[""],
                "phase" => &["", "main"],
                "request" => &["phase"],
                "hot_recursive" => &["request", "hot_recursive"],
                "inlined" => &["hot_first", "hot_thread", "request"],
                _ => &["request"],
            };
            assert!(callers.contains(&caller), "{how}: {caller} calls {callee}");
        }
    }
}

#[test]
fn keep_and_drop_overrule_the_policy() {
    let sandbox = Sandbox::with_program("gcc", "production/requests.c");
    let plain = sandbox.command("./program").succeeds().stdout;
    let outcome = sandbox
        .funtrace(
            "run --cull auto --keep ^mix$ --drop cause --drop nonesuch --keep third -- ./program",
        )
        .succeeds();
    assert_eq!(outcome.stdout, plain);
    assert!(outcome.stderr.contains("no function to drop matches nonesuch"), "{}", outcome.stderr);
    let trace = sandbox.trace();
    let culled = culled_functions(&trace);
    assert!(culled.is_superset(&["first_cause", "second_cause"].into()), "{culled:?}");
    assert!(culled.is_disjoint(&["mix", "third_cause"].into()), "{culled:?}");
    let tree = sandbox.funtrace("decode funtrace.raw --format tree").succeeds().stdout;
    assert!(tree.lines().any(|line| line.contains("culled") && line.contains("first_cause")));
}

#[test]
fn a_dropped_function_is_absent_even_from_a_short_run() {
    let sandbox = Sandbox::with_program("gcc", "production/counted.c");
    sandbox.funtrace("run --drop ^outer$ -- ./program 3").succeeds();
    let expected =
        [(("", "inner"), 7), (("", "main"), 1), (("", "work"), 2), (("work", "inner"), 12)];
    assert_eq!(edges(&sandbox.trace()), expected.into());
}

/// A run of `many.c`, which calls a thousand functions in a loop until this is dropped.
struct BusyProgram(Child);

impl BusyProgram {
    fn start(sandbox: &Sandbox) -> BusyProgram {
        let mut command = sandbox.command("./program");
        command.env("FUNTRACE_LOG_BUF_SIZE", "17").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        BusyProgram(child)
    }

    /// Takes a snapshot, and checks that each call in it has the right caller.
    fn checked_snapshot(&self, sandbox: &Sandbox) -> Trace {
        sandbox.funtrace(&format!("snapshot {}", self.0.id())).succeeds();
        let trace = sandbox.trace();
        assert!(calls(&trace).next().is_some(), "the snapshot is empty");
        for (caller, callee) in edges(&trace).into_keys() {
            let is_recursion = (caller, callee) == ("step_recursive", "step_recursive");
            let is_real_caller = match callee {
                "leaf" => caller != "leaf",
                "lap" | "work" | "main" => ["", "work"].contains(&caller),
                _ => ["", "lap"].contains(&caller) || is_recursion,
            };
            assert!(is_real_caller, "{caller} calls {callee}");
        }
        assert!(calls(&trace).all(|(_, call)| !call.notes().contains(Notes::END_GUESSED)));
        trace
    }

    fn finish(mut self) {
        drop(self.0.stdin.take());
        assert!(self.0.wait().unwrap().success());
    }
}

#[test]
fn toggling_hooks_100_000_times_changes_no_result_and_breaks_no_nesting() {
    for (mode, rounds) in [("pg", 45), ("finstrument", 5)] {
        let sandbox = Sandbox::with_program(&format!("--mode {mode} gcc"), "production/many.c");
        let busy = BusyProgram::start(&sandbox);
        let cull =
            |how: &str| sandbox.funtrace(&format!("cull {} {how}", busy.0.id())).succeeds().stderr;
        for round in 0..rounds {
            assert!(cull("--drop ^step_").contains("culled 1,001 functions"));
            if round % 22 == 0 {
                busy.checked_snapshot(&sandbox);
            }
            assert!(cull("--undo").contains("restored 1,001 functions"));
            if round % 22 == 1 {
                busy.checked_snapshot(&sandbox);
            }
        }
        busy.finish();
    }
}

#[test]
fn a_running_process_is_culled_once_and_restored() {
    let sandbox = Sandbox::with_program("gcc", "production/many.c");
    let busy = BusyProgram::start(&sandbox);
    let pid = busy.0.id();
    std::fs::rename(sandbox.path("program"), sandbox.path("moved")).unwrap();
    sandbox.funtrace(&format!("cull {pid} --keep ^lap$")).succeeds();
    let trace = busy.checked_snapshot(&sandbox);
    assert!(
        culled_functions(&trace).is_superset(&["leaf", "step_recursive"].into())
            && !culled_functions(&trace).contains("lap")
    );
    sandbox.funtrace(&format!("cull {pid} --undo")).succeeds();
    let trace = busy.checked_snapshot(&sandbox);
    assert!(
        trace.culled.iter().all(|culling| culling.until.is_some())
            && called_functions(&trace).contains("leaf")
    );
    busy.finish();
    assert!(sandbox.funtrace(&format!("cull {pid}")).fails().contains("no running process"));
    assert!(
        sandbox.funtrace(&format!("cull {}", std::process::id())).fails().contains("not traced")
    );
}

#[test]
fn a_culled_copy_runs_and_decodes() {
    for (mode, compiler, _) in configurations() {
        let sandbox =
            Sandbox::with_program(&format!("--mode {mode} {compiler}"), "production/counted.c");
        let original = sandbox.read("program");
        sandbox.write("names.txt", "\u{feff}outer\r\n\r\nnonesuch\r\n");
        let stderr = sandbox.funtrace("cull program --names names.txt").succeeds().stderr;
        assert!(stderr.contains("no function named nonesuch"), "{stderr}");
        assert_eq!(sandbox.funtrace("run -- ./program.culled 3").succeeds().stdout, "done\n");
        assert_eq!(edges(&sandbox.trace())[&("work", "inner")], 12);

        sandbox.funtrace("run -o hot.raw -- ./program 100000").succeeds();
        sandbox.funtrace("cull program --trace hot.raw -o lean").succeeds();
        sandbox.funtrace("run -- ./lean 100000").succeeds();
        assert_eq!(called_functions(&sandbox.trace()), ["main", "work"].into());

        assert!(
            sandbox
                .funtrace("cull program --drop inner -o ./program")
                .fails()
                .contains("--in-place")
        );
        assert!(sandbox.funtrace("cull program").fails().contains("--trace"));
        assert!(
            sandbox
                .funtrace("cull names.txt --drop x")
                .fails()
                .contains("names.txt: not an x86-64 ELF")
        );
        assert_eq!(sandbox.read("program"), original);
    }
}

#[test]
fn the_build_flags_leave_functions_out() {
    for (mode, _, compiler) in configurations() {
        let sandbox = Sandbox::new();
        sandbox.write("no.txt", "unwanted()\nnonesuch _Z9favouritev\n");
        sandbox.write("do.txt", "\t_Z9favouritev\r\n");
        let lists = "-funtrace-no-trace=no.txt -funtrace-do-trace=do.txt -funtrace-instr-thresh=60";
        let how = format!("--mode {mode} {compiler}");
        let traced = |expected: &[&str]| {
            assert_eq!(sandbox.funtrace("run -- ./program").succeeds().stdout, "406\n");
            let trace = sandbox.trace();
            let mut found: Vec<_> = edges(&trace).into_keys().collect();
            found.retain(|&edge| edge != ("", "main"));
            assert_eq!(
                found,
                expected.iter().map(|&name| ("main", name)).collect::<Vec<_>>(),
                "{how}"
            );
        };
        sandbox.build(&format!("{how} {lists}"), "production/sizes.cpp", "program");
        traced(&["favourite()", "large()", "looping(int)"]);
        for code_model in ["-fPIC", "-fno-pic"] {
            sandbox.build(
                &format!("{how} {lists} -funtrace-ignore-loops {code_model} -c"),
                "production/sizes.cpp",
                "sizes.o",
            );
            sandbox.funtrace(&format!("cc {how} -no-pie sizes.o -o program")).succeeds();
            traced(&["favourite()", "large()"]);
        }
        let mut verbose = sandbox.funtrace(&format!("cc {how} {lists} -funtrace-verbose -O2 -c"));
        let stderr = verbose.arg(program("production/sizes.cpp")).succeeds().stderr;
        for line in ["sizes.o: unwanted() is culled: it is listed", "favourite() stays", "has only"]
        {
            assert!(stderr.contains(line), "{how}: {stderr}");
        }
        let missing =
            sandbox.funtrace(&format!("cc {how} -funtrace-no-trace=gone.txt sizes.o")).fails();
        assert!(missing.contains("gone.txt"), "{missing}");
    }
}

#[test]
fn a_function_that_cannot_be_wholly_disassembled_is_left_alone() {
    for (mode, compiler, _) in configurations() {
        let how = format!("--mode {mode} {compiler}");
        let sandbox = Sandbox::with_program(&how, "production/undecodable.c");
        let drops = "--drop ^odd$ --drop ^inlined$ --drop ^plain$";
        let stderr = sandbox.funtrace(&format!("cull program {drops}")).succeeds().stderr;
        assert!(stderr.contains("odd stays"), "{how}: {stderr}");
        for command in ["./program.culled", &format!("{drops} ./program")] {
            sandbox.funtrace(&format!("run {command}")).succeeds();
            let trace = sandbox.trace();
            assert_eq!(edges(&trace)[&("main", "odd")], 3, "{how} {command}");
            assert!(!called_functions(&trace).contains("plain"), "{how} {command}");
            assert!(!culled_functions(&trace).contains("inlined"), "{how} {command}");
            assert!(calls(&trace).all(|(_, call)| call.notes().is_empty()), "{how} {command}");
        }
    }
}

#[test]
fn hooks_are_found_whatever_the_linker() {
    for linker in ["gold", "lld", "mold"].into_iter().filter(|name| have(&format!("ld.{name}"))) {
        for link in ["static", "shared"] {
            let sandbox = Sandbox::with_program(
                &format!("--link {link} gcc -fuse-ld={linker}"),
                "production/counted.c",
            );
            let stderr = sandbox.funtrace("cull program --drop ^inner$").succeeds().stderr;
            assert!(stderr.contains("with 1 function culled"), "{linker} {link}: {stderr}");
        }
    }
}
