//! What is left of a trace after a full disk, a kill, or another writer of the same file.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use funtrace_decoder::symbols::Search;
use funtrace_decoder::{Recording, Selection, Trace};

use crate::support::{Outcome, Run, Sandbox, called_functions, skip};

fn with_writer() -> Sandbox {
    Sandbox::with_program("gcc", "writer.c")
}

fn trace_of(sandbox: &Sandbox, file: &str) -> Trace {
    let recording = Recording::open(&sandbox.path(file)).unwrap();
    recording.trace(&Selection::default(), &Search::default()).unwrap()
}

fn functions_in(trace: &Trace) -> String {
    Vec::from_iter(called_functions(trace)).join(" ")
}

fn files_in(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(sandbox.path(folder)).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.retain(|name| name != "program");
    names.sort();
    names
}

/// The functions of the only file that has a pid in its name, which is then deleted.
#[track_caller]
fn take_substitute(sandbox: &Sandbox) -> String {
    let files = files_in(sandbox, ".");
    assert!(files.len() == 2 && files[1] == "funtrace.raw", "{files:?}");
    let functions = functions_in(&trace_of(sandbox, &files[0]));
    fs::remove_file(sandbox.path(&files[0])).unwrap();
    functions
}

/// Runs `script` where it may mount. `None`, and a reported skip, if the kernel refuses.
fn with_mounts(sandbox: &Sandbox, script: &str) -> Option<Outcome> {
    if sandbox.shell("unshare -rm mount -t tmpfs tmpfs .").outcome().code != 0 {
        skip("the kernel refuses mounts in a user namespace");
        return None;
    }
    Some(sandbox.shell(r#"exec unshare -rm sh -ec "$0""#).arg(script).succeeds())
}

/// Runs `script` in a folder that has `size` bytes, and copies what it leaves there to `left`.
fn on_small_disk(sandbox: &Sandbox, size: &str, script: &str) -> Option<Outcome> {
    let script = format!(
        "rm -rf left; mkdir -p small; mount -t tmpfs -o size={size} tmpfs small; cd small
         {script}
         cp -r . ../left"
    );
    with_mounts(sandbox, &script)
}

#[test]
fn a_full_disk_keeps_the_older_file_in_every_mode() {
    let sandbox = with_writer();
    for command in [
        "../program early add",
        "../program early write funtrace.raw",
        "funtrace run ../program early",
        "funtrace run ../program early add",
        "funtrace run --whole-run ../program early",
        "funtrace run --count ../program early",
        "funtrace run --slowest early ../program early",
        "../program early sh 'funtrace snapshot $PPID'",
    ] {
        let script = format!("echo older > funtrace.raw; {command} || true");
        let Some(Outcome { stderr, .. }) = on_small_disk(&sandbox, "4k", &script) else { return };
        if command.contains("snapshot") && stderr.contains("ptrace") {
            skip("the kernel does not let a child read its parent");
            continue;
        }
        assert!(stderr.contains("space left") && !stderr.contains("wrote"), "{command}: {stderr}");
        assert_eq!(files_in(&sandbox, "left"), ["funtrace.raw"], "{command}");
        assert_eq!(sandbox.read("left/funtrace.raw"), b"older\n", "{command}");
    }
}

#[test]
fn a_disk_that_fills_leaves_a_file_that_opens_and_says_so() {
    let sandbox = with_writer();
    for (command, kept) in [
        ("funtrace run ../program early add fill", "early"),
        ("funtrace run ../program late children 3", "late"),
        ("funtrace run --slowest filler ../program early add fill add", "early"),
        ("funtrace run --whole-run ../program early add fill", "early"),
    ] {
        let Some(outcome) = on_small_disk(&sandbox, "256k", command) else { return };
        assert!(outcome.stderr.contains("No space left"), "{command}: {}", outcome.stderr);
        let trace = trace_of(&sandbox, "left/funtrace.raw");
        assert!(called_functions(&trace).contains(kept), "{command}");
        let warnings = trace.warnings.join("\n");
        assert!(warnings.contains("part of the trace could not be"), "{command}: {warnings}");
        assert!(!warnings.contains("truncated"), "{command}: {warnings}");
    }
    on_small_disk(&sandbox, "1m", "../program early add fill add");
    let trace = trace_of(&sandbox, "left/funtrace.raw");
    assert_eq!((&functions_in(&trace)[..], &trace.warnings[..]), ("early", &[][..]));
}

#[test]
fn a_killed_run_leaves_what_it_confirmed_and_no_empty_file() {
    let sandbox = with_writer();
    for mode in ["", "--slowest early", "--count", "--whole-run"] {
        sandbox.funtrace(&format!("run {mode} ./program kill-parent")).exits_with(128 + 9);
        assert_eq!(files_in(&sandbox, "."), [""; 0], "{mode}");
        sandbox.funtrace(&format!("run {mode} ./program early add kill-parent")).exits_with(137);
        assert_eq!(functions_in(&sandbox.trace()), "early", "{mode}");
        fs::remove_file(sandbox.path("funtrace.raw")).unwrap();
    }
}

#[test]
fn the_slowest_call_comes_before_the_requested_snapshots() {
    let sandbox = with_writer();
    sandbox.funtrace("run --slowest late ./program early add late").succeeds();
    assert!(sandbox.snapshot(0).keeps_only_slowest());
    assert_eq!(functions_in(&sandbox.snapshot(1)), "early");
}

#[test]
fn a_snapshot_that_was_cut_short_hides_no_later_one() {
    let sandbox = with_writer();
    let script = "./program early add fill add sh 'truncate -s -99999 funtrace.raw' exec late add";
    sandbox.shell(script).succeeds();
    let trace = sandbox.trace();
    assert_eq!(functions_in(&trace), "early late");
    assert!(trace.warnings[0].contains("1 snapshot(s) were not written to their end"));
}

#[test]
fn run_and_its_program_never_overwrite_each_other() {
    let sandbox = with_writer();
    sandbox.shell("funtrace run sh -c 'echo precious > funtrace.raw'").succeeds();
    assert_eq!(sandbox.read("funtrace.raw"), b"precious\n");

    let stderr = sandbox.funtrace("run ./program early write funtrace.raw late").succeeds().stderr;
    assert!(!stderr.contains("wrote funtrace.raw"), "{stderr}");
    assert_eq!(functions_in(&sandbox.trace()), "early");
    assert_eq!(take_substitute(&sandbox), "early late");

    sandbox.funtrace("run ./program early add write funtrace.raw late").succeeds();
    assert_eq!(functions_in(&sandbox.trace()), "early late");
    assert_eq!(take_substitute(&sandbox), "early");

    sandbox.shell("funtrace run ./program early add sh 'echo precious > funtrace.raw'").succeeds();
    assert_eq!(sandbox.read("funtrace.raw"), b"precious\n");
    assert_eq!(take_substitute(&sandbox), "early");
}

#[test]
fn the_first_run_to_start_has_the_name() {
    let sandbox = with_writer();
    sandbox.shell("funtrace run ./program early sh 'funtrace run ./program late'").succeeds();
    assert_eq!(functions_in(&sandbox.trace()), "early");
    assert_eq!(take_substitute(&sandbox), "late");
}

#[test]
fn a_file_that_is_moved_away_is_begun_again() {
    let sandbox = with_writer();
    for wrapper in ["", "funtrace run"] {
        let script = format!("{wrapper} ./program early add sh 'mv funtrace.raw moved' late add");
        sandbox.shell(&script).succeeds();
        assert_eq!(functions_in(&trace_of(&sandbox, "moved")), "early");
        assert_eq!(functions_in(&sandbox.trace()), "early late");
    }
}

#[test]
fn a_link_is_followed_and_permissions_are_kept() {
    let sandbox = with_writer();
    sandbox
        .shell("mkdir folder; ln -s folder/link funtrace.raw; ln -s real folder/link")
        .succeeds();
    for command in ["./program early add", "funtrace run ./program early"] {
        sandbox.shell(&format!("rm -f folder/real; {command}; chmod 600 folder/real")).succeeds();
        sandbox.shell(&command.replace("early", "late")).succeeds();
        assert_eq!(functions_in(&trace_of(&sandbox, "folder/real")), "late");
        let permissions = fs::metadata(sandbox.path("folder/real")).unwrap().permissions();
        assert_eq!(permissions.mode() & 0o777, 0o600);
        assert_eq!(files_in(&sandbox, "folder"), ["link", "real"]);
    }
}

#[test]
fn a_file_that_is_a_mount_point_is_overwritten() {
    let sandbox = with_writer();
    for command in ["./program early add", "funtrace run ./program early"] {
        let script = format!(
            "echo older | tee real > funtrace.raw; mount --bind real funtrace.raw; {command}"
        );
        if with_mounts(&sandbox, &script).is_some() {
            assert_eq!(functions_in(&trace_of(&sandbox, "real")), "early");
            assert_eq!(files_in(&sandbox, "."), ["funtrace.raw", "real"]);
        }
    }
}

#[test]
fn the_processes_that_ended_are_bounded_and_a_crash_outlasts_the_others() {
    let sandbox = with_writer();
    let stderr =
        sandbox.funtrace("run ./program late crashing-child children 100").succeeds().stderr;
    assert!(stderr.contains("of the processes that ended earlier"), "{stderr}");
    assert!(fs::metadata(sandbox.path("funtrace.raw")).unwrap().len() < 129 << 20);
    let trace = sandbox.trace();
    assert_eq!(functions_in(&trace), "crash filler late");
    let left_out = format!("leaves out {} of", 102 - trace.processes.len());
    assert!(trace.warnings[0].contains(&left_out), "{:?}", trace.warnings);
}
