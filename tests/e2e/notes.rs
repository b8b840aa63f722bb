//! Notes, and when and where a snapshot was taken, from the runtime to each output.

use std::time::{Duration, SystemTime};

use funtrace_decoder::trace::Notes;
use serde_json::{Value, json};

use crate::support::{Run, Sandbox, have, program};

const ODD_TEXT: &str = "/a\"b\\\n\x1b[2J`|<i>\u{fffd}";

fn recorded(compiler: &str) -> Sandbox {
    let sandbox = Sandbox::with_program(compiler, "notes.c");
    sandbox.funtrace("run -- ./program").succeeds();
    sandbox
}

/// The `args` of each call of `function` in the JSON timeline.
fn arguments(timeline: &str, function: &str) -> Vec<Value> {
    let timeline: Value = serde_json::from_str(timeline).unwrap();
    let is_call = |event: &&Value| {
        event["ph"] == "X" && event["name"].as_str().unwrap().starts_with(&format!("{function} ("))
    };
    let calls = timeline["traceEvents"].as_array().unwrap().iter().filter(is_call);
    calls.map(|call| call["args"].clone()).collect()
}

#[test]
fn a_note_is_an_argument_of_its_call_in_every_mode() {
    let modes = ["gcc", "--link shared gcc", "--link preload gcc", "--mode finstrument gcc"];
    for compiler in modes.into_iter().chain(have("clang").then_some("clang")) {
        let timeline = recorded(compiler).funtrace("decode funtrace.raw").succeeds().stdout;
        let ids: Vec<Value> = (0..20).map(|id| json!({ "id": id })).collect();
        assert_eq!(arguments(&timeline, "serve"), ids, "{compiler}");
        let odd = json!({
            "x".repeat(32): "x".repeat(96), "note (2)": "(null)", "twice": i64::MIN, "twice (2)": 2
        });
        for (function, expected) in [
            ("parse", json!({ "path": ODD_TEXT })),
            ("odd_notes", odd),
            ("on_signal", json!({ "signal": 10 })),
            ("on_thread", json!({ "thread": "" })),
            ("main", Value::Null),
        ] {
            assert_eq!(arguments(&timeline, function), [expected], "{compiler}: {function}");
        }
    }
}

#[test]
fn a_note_does_nothing_in_an_untraced_process() {
    let sandbox = Sandbox::with_program("--link preload gcc", "notes.c");
    let outcome = sandbox.command("./program").succeeds();
    assert!(outcome.stderr.is_empty() && !sandbox.path("funtrace.raw").exists());
}

#[test]
fn the_header_is_valid_c_and_cpp() {
    let sandbox = Sandbox::new();
    sandbox.write("a.c", "#include <funtrace.h>\nvoid (*f)(const char *, const char *) = funtrace_note;\nvoid g(void) { funtrace_note_number(\"a\", 1); }\n");
    for compiler in ["gcc -std=c99", "g++ -std=c++11 -xc++", "clang -std=c99", "clang++ -xc++"] {
        if have(compiler.split(' ').next().unwrap()) {
            sandbox
                .funtrace(&format!("cc {compiler} -Wall -Wextra -pedantic -Werror -c a.c"))
                .succeeds();
        }
    }
}

#[test]
fn notes_stay_text_in_the_tree_and_the_digest() {
    let sandbox = recorded("gcc");
    let tree = sandbox.funtrace("decode funtrace.raw --format tree").succeeds().stdout;
    let shown = r#"path="/a\"b\\\n\u{1b}[2J`|<i>�""#;
    assert!(tree.lines().any(|line| line.contains("parse (") && line.ends_with(shown)), "{tree}");

    let digest = sandbox.funtrace("digest funtrace.raw --frame serve").succeeds().stdout;
    let first = digest.split("\n\n").nth(1).unwrap();
    assert!(first.contains(&format!("Notes: `id=7` and ``{shown}``.")), "{digest}");
    let digest = sandbox.funtrace("digest funtrace.raw --frame serve --json").succeeds().stdout;
    let digest: Value = serde_json::from_str(&digest).unwrap();
    assert_eq!(digest["cause"]["notes"], json!({ "id": 7, "path": ODD_TEXT }));
}

#[test]
fn a_hidden_or_culled_calls_notes_pass_to_its_caller_and_survive_a_rewrite() {
    let sandbox = recorded("gcc");
    let both = json!({ "id": 7, "path": ODD_TEXT });
    sandbox.funtrace("decode funtrace.raw -o again.raw").succeeds();
    let timeline = sandbox.funtrace("decode again.raw --hide ^parse$").succeeds().stdout;
    assert_eq!(arguments(&timeline, "serve")[7], both);
    let timeline = sandbox.funtrace("decode again.raw --function ^parse$").succeeds().stdout;
    assert!(!timeline.contains("note in thread") && !timeline.contains(r#""id":"#));

    sandbox.funtrace("cull program -o culled --drop ^parse$").succeeds();
    sandbox.funtrace("run -- ./culled").succeeds();
    let timeline = sandbox.funtrace("decode funtrace.raw").succeeds().stdout;
    assert_eq!(arguments(&timeline, "serve")[7], both);
}

/// Runs `older.c` in the background with a small ring, and then `command` once it is ready.
fn beside(mode: &str, command: &str) -> String {
    format!(
        "rm -f out funtrace.raw; mkfifo out; FUNTRACE_LOG_BUF_SIZE=18 ./program {mode} >out & pid=$!
         trap 'kill $pid' EXIT; read line <out; {command}"
    )
}

const FROM_INSIDE: &str = "rm -f funtrace.raw; FUNTRACE_LOG_BUF_SIZE=18 ./program api";
const ON_SIGNAL_TO_RUN: &str = "rm -f out funtrace.raw; mkfifo out
    FUNTRACE_LOG_BUF_SIZE=18 funtrace run -- ./program wait >out & run=$!
    read line <out; kill -TRAP $run; until [ -s funtrace.raw ]; do sleep 0.05; done
    kill $run; wait $run || true";

#[test]
fn every_kind_of_snapshot_says_when_and_where_and_has_the_older_calls() {
    let sandbox = Sandbox::with_program("gcc -Wl,--build-id=0x0123456789abcdef", "older.c");
    let host = sandbox.shell("uname -n").succeeds().stdout;
    let from_core = beside("wait", "gcore -o core $pid; funtrace snapshot --core core.$pid");
    let scripts = [FROM_INSIDE, ON_SIGNAL_TO_RUN, &beside("wait", "funtrace snapshot $pid")];
    for script in scripts.into_iter().chain(have("gcore").then_some(from_core.as_str())) {
        let before = SystemTime::now() - Duration::from_millis(50);
        sandbox.shell(script).succeeds();
        let trace = sandbox.trace();
        let call = trace.threads[0].calls.last().unwrap();
        assert!(
            (before..SystemTime::now()).contains(&trace.wall_time(call.start).unwrap()),
            "{script}"
        );
        let place = format!("Z, host {}, build-id 0123456789abcdef", host.trim());
        for format in ["tree", "json", "perfetto"] {
            sandbox
                .funtrace(&format!("decode funtrace.raw --format {format} -o timeline"))
                .succeeds();
            assert!(
                String::from_utf8_lossy(&sandbox.read("timeline")).contains(&place),
                "{script}"
            );
        }
        let digest = sandbox.funtrace("digest funtrace.raw").succeeds().stdout;
        assert!(digest.contains("began at 20") && digest.contains("0123456789abcdef"), "{digest}");
        assert_eq!(older_calls(&sandbox), "main outer hang", "{script}");
    }
}

/// The calls that are marked as older than the ring, which must be the outermost.
fn older_calls(sandbox: &Sandbox) -> String {
    let trace = sandbox.trace();
    let calls = trace.threads[0].calls.iter();
    let older = calls.filter(|call| call.notes().contains(Notes::OLDER_THAN_RING));
    let names = older.zip(0..).map(|(call, depth)| {
        assert_eq!(call.depth(), depth);
        trace[call.function].name.clone()
    });
    names.collect::<Vec<_>>().join(" ")
}

#[test]
fn older_calls_are_found_in_every_kind_of_build() {
    let builds = [
        "gcc -O0",
        "gcc -O2 -fno-omit-frame-pointer",
        "gcc -O2 -static",
        "--link shared gcc -O2",
        "--link preload gcc -O2",
        "--mode finstrument gcc -O0",
        "--mode finstrument --link shared gcc -O2",
    ];
    let by_clang = ["--mode xray clang -O2", "--mode finstrument clang -O2"];
    for build in builds.into_iter().chain(by_clang.into_iter().filter(|_| have("clang"))) {
        let sandbox = Sandbox::new();
        sandbox.funtrace(&format!("cc {build} -w -o program")).arg(program("older.c")).succeeds();
        // The first snapshot is the one that the program takes.
        let script = "FUNTRACE_LOG_BUF_SIZE=18 funtrace run -- ./program api
                      funtrace decode funtrace.raw -s 0 -o first.raw; mv first.raw funtrace.raw; rm program";
        sandbox.shell(script).succeeds();
        assert_eq!(older_calls(&sandbox), "main outer hang", "{build}");
        assert!(sandbox.call_paths().contains("main;outer;hang;leaf"), "{build}");
    }
}

#[test]
fn an_older_call_is_never_one_that_was_not_running() {
    let sandbox = Sandbox::with_program("gcc", "older.c");
    sandbox.shell("FUNTRACE_LOG_BUF_SIZE=18 ./program off").succeeds();
    assert!(!older_calls(&sandbox).contains("save"));

    sandbox.shell(&beside("spin", "funtrace snapshot $pid")).succeeds();
    assert!("main outer hang".starts_with(&older_calls(&sandbox)));

    sandbox
        .shell(&beside("turns", "for _ in $(seq 10); do funtrace snapshot $pid || true; done"))
        .succeeds();
    let paths = sandbox.call_paths();
    assert!(paths.contains("main;"), "{paths}");
    assert!(!paths.contains("first;in_second") && !paths.contains("second;in_first"), "{paths}");
}
