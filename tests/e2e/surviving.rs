//! Getting a trace out of a program that is stuck or dead: `funtrace run` and `funtrace snapshot`.

use std::fs;

use funtrace_decoder::symbols::Search;
use funtrace_decoder::trace::{Call, Notes, Thread};
use funtrace_decoder::{Recording, Selection};

use crate::support::{Run, Sandbox, have, is_root, program, skip};

const DEADLOCK: [&str; 3] = [
    "credit: transfer* take_own take_other*",
    "debit: transfer* take_own take_other*",
    "stuck: main* wait_for_ever*",
];

/// Shell functions. `start` runs its arguments in the background as `$job`, until the program is
/// stuck as `$pid`. `finish` prints the job's exit code.
const JOBS: &str = r#"
    await() { for try in $(seq 3000); do "$@" && return; sleep 0.02; done; false; }
    start() {
        rm -f ready; "$@" & job=$!
        trap 'kill -KILL $job $pid' EXIT
        await test -e ready; pid=$(cat ready)
    }
    finish() { trap - EXIT; code=0; wait $job || code=$?; echo $code; }
"#;

fn with_stuck_program() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.funtrace("cc gcc -O2 -g -pthread -o stuck").arg(program("stuck.c")).succeeds();
    sandbox
}

fn jobs(sandbox: &Sandbox, script: &str) -> crate::support::Outcome {
    sandbox.shell(&format!("{JOBS}{script}")).succeeds()
}

/// Each thread's calls in each snapshot, with a star on those still running.
fn snapshots(sandbox: &Sandbox, file: &str) -> Vec<Vec<String>> {
    let recording = Recording::open(&sandbox.path(file)).unwrap();
    let snapshot = |sample| {
        let selection = Selection { samples: vec![sample], ..Selection::default() };
        let trace = recording.trace(&selection, &Search::default()).unwrap();
        let word = |call: &Call| {
            let star = if call.notes() == Notes::RUNNING { "*" } else { "" };
            format!(" {}{star}", trace[call.function].name)
        };
        let line = |thread: &Thread| {
            format!("{}:{}", thread.name, thread.calls.iter().map(word).collect::<String>())
        };
        let mut lines: Vec<String> = trace.threads.iter().map(line).collect();
        lines.sort();
        lines
    };
    (0..recording.captures()).map(snapshot).collect()
}

#[test]
fn run_forwards_signals_and_says_what_each_thread_was_in() {
    let sandbox = with_stuck_program();
    for (signal, code, ending) in [
        ("TERM", "143", "./stuck was killed by SIGTERM"),
        ("HUP", "129", "./stuck was killed by SIGHUP"),
        ("USR1", "42", "./stuck exited with code 42"),
    ] {
        let outcome =
            jobs(&sandbox, &format!("start funtrace run ./stuck; kill -{signal} $job; finish"));
        assert_eq!(outcome.stdout.trim(), code);
        for phrase in [ending, "\"debit\" was in\n    take_other (", "wrote funtrace.raw"] {
            assert!(outcome.stderr.contains(phrase), "{}", outcome.stderr);
        }
        assert_eq!(snapshots(&sandbox, "funtrace.raw"), [DEADLOCK]);
    }
}

#[test]
fn a_sigtrap_to_run_or_to_its_program_adds_a_snapshot() {
    let sandbox = with_stuck_program();
    let script = "start funtrace run -o out.raw ./stuck
         has() { [ $(grep -ao ENDTRACE out.raw | wc -l) = $1 ]; }
         kill -TRAP $job; await has 1
         kill -TRAP $pid; await has 2
         kill -KILL $pid; finish";
    assert_eq!(jobs(&sandbox, script).stdout, "137\n");
    assert_eq!(snapshots(&sandbox, "out.raw"), [DEADLOCK; 3]);
}

#[test]
fn a_program_outlives_run_and_then_writes_a_file_of_its_own() {
    let sandbox = with_stuck_program();
    let script = "start funtrace run ./stuck; kill -KILL $job; wait $job || true
         kill -TRAP $pid; await grep -qs ENDTRACE funtrace.$pid.raw; mv funtrace.$pid.raw own.raw
         trap - EXIT; kill $pid";
    jobs(&sandbox, script);
    assert_eq!(snapshots(&sandbox, "own.raw"), [DEADLOCK]);
}

#[test]
fn run_says_why_there_is_no_trace() {
    let sandbox = Sandbox::new();
    sandbox.write("app.c", "int main(void) { return 3; }");
    sandbox.write("funtrace.raw", "older");
    let build = "funtrace cc gcc app.c -o traced; gcc -c app.c; gcc app.o -o plain
         funtrace cc gcc app.o -o linked";
    sandbox.shell(build).succeeds();
    for (command, reason) in [
        ("funtrace run ./plain", "not instrumented"),
        ("funtrace run ./linked", "no instrumented function ran"),
        ("FUNTRACE_LOG_BUF_SIZE=0 funtrace run ./traced", "FUNTRACE_LOG_BUF_SIZE=0"),
        ("funtrace run -o /dev/full ./traced", "cannot write /dev/full: No space left"),
    ] {
        let stderr = sandbox.shell(command).exits_with(3).stderr;
        assert!(stderr.contains(reason) && !stderr.contains("wrote"), "{command}: {stderr}");
    }
    assert!(sandbox.funtrace("run ./absent").fails().contains("cannot run ./absent"));
    assert!(sandbox.funtrace("run -o no/t.raw ./traced").fails().contains("cannot write no/t.raw"));
    assert_eq!(sandbox.read("funtrace.raw"), b"older");
}

#[test]
fn run_leaves_the_terminal_usable_after_a_crash_and_passes_on_its_keys() {
    if !have("tmux") {
        return;
    }
    let sandbox = with_stuck_program();
    let in_terminal = "stty -g > before; funtrace run ./stuck raw; echo $? > codes; stty -g > after
         trap : INT; funtrace run ./stuck; echo $? >> codes; touch done";
    sandbox.write("in_terminal.sh", in_terminal);
    let script = "tmux -S socket -f /dev/null new-session -d sh in_terminal.sh
         await test -e ready; tmux -S socket send-keys C-c; await test -e done";
    jobs(&sandbox, script);
    assert_eq!(sandbox.read("before"), sandbox.read("after"));
    assert_eq!(sandbox.read("codes"), b"139\n130\n");
    assert_eq!(snapshots(&sandbox, "funtrace.raw"), [DEADLOCK]);
}

#[test]
fn snapshot_reads_a_deadlocked_or_stopped_process_without_its_help() {
    let sandbox = with_stuck_program();
    for wrapper in ["", "funtrace run -o /dev/null"] {
        let script = format!(
            "start {wrapper} ./stuck; funtrace snapshot $pid -o live.raw
             kill -STOP $pid; funtrace snapshot $pid -o stopped.raw; kill -KILL $pid; finish"
        );
        jobs(&sandbox, &script);
        assert_eq!(snapshots(&sandbox, "live.raw"), [DEADLOCK]);
        assert_eq!(snapshots(&sandbox, "stopped.raw"), [DEADLOCK]);
    }
}

fn check_core(sandbox: &Sandbox) {
    sandbox.funtrace("snapshot --core dump -o core.raw").succeeds();
    assert_eq!(snapshots(sandbox, "core.raw"), [DEADLOCK]);
    for length in [100, 100_000] {
        sandbox.shell(&format!("head -c {length} dump > cut")).succeeds();
        let error = sandbox.funtrace("snapshot --core cut -o core.raw").fails();
        assert!(error.contains("cut: the core file is cut short"), "{error}");
    }
    assert_eq!(snapshots(sandbox, "core.raw"), [DEADLOCK]);
}

#[test]
fn snapshot_reads_the_kernels_core_files() {
    let sandbox = with_stuck_program();
    let pattern = fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap_or_default();
    if !pattern.starts_with("core") || sandbox.shell("ulimit -c unlimited").outcome().code != 0 {
        return skip("the kernel does not write core files to the current folder");
    }
    for wrapper in ["", "funtrace run -o /dev/null"] {
        let script = format!(
            "ulimit -c unlimited; ulimit -s 1024; rm -f core*
             start {wrapper} ./stuck; kill -ABRT $pid; finish; mv core* dump"
        );
        jobs(&sandbox, &script);
        check_core(&sandbox);
    }
}

#[test]
fn snapshot_reads_gcores_core_files() {
    if have("gcore") {
        let sandbox = with_stuck_program();
        let script = "ulimit -s 1024; export MALLOC_ARENA_MAX=1
             start ./stuck; gcore $pid; kill $pid; finish; mv core.$pid dump";
        jobs(&sandbox, script);
        check_core(&sandbox);
    }
}

#[test]
fn snapshot_says_why_it_cannot_read_a_process() {
    let sandbox = Sandbox::new();
    sandbox.write("text", "not a dump");
    for (command, cause) in [
        ("funtrace snapshot $$; true", "is not traced"),
        ("funtrace snapshot 99999999", "there is no running process 99999999"),
        ("funtrace snapshot --core text", "text: not a core file"),
        ("funtrace snapshot --core /bin/sh", "/bin/sh: not a core file"),
        ("funtrace snapshot --core absent", "absent: No such file"),
    ] {
        let error = sandbox.shell(command).fails();
        assert!(error.contains(cause), "{command}: {error}");
    }
    assert!(!sandbox.path("funtrace.raw").exists());
}

#[test]
fn snapshot_may_not_read_another_users_process() {
    if !is_root() {
        return;
    }
    let sandbox = Sandbox::new();
    let script = "cp $(command -v funtrace) .; chmod 755 .
         setpriv --reuid=65534 --regid=65534 --clear-groups ./funtrace snapshot $$; true";
    assert!(sandbox.shell(script).fails().contains("no permission"));
}
