//! Probing, from a program with one planted cause to the first paragraph of its digest.
//!
//! A busy machine adds a wait for a CPU to any of them, so the tests allow that.

use regex::Regex;
use serde_json::Value;

use crate::support::{Run, Sandbox, kernel_allows_perf, program};

fn stalls() -> Sandbox {
    Sandbox::with_program("gcc", "probing/stalls.c")
}

/// The `cause` of the JSON digest. The program is removed first, since the trace has its names.
fn verdict(sandbox: &Sandbox, wrapper: &str, cause: &str) -> Value {
    let script = format!(
        "cp program copy
         FUNTRACE_SCHED=perf {wrapper} funtrace run --slowest serve -- ./copy {cause}
         rm copy
         funtrace digest funtrace.raw --json"
    );
    let digest = sandbox.shell(&script).succeeds().stdout;
    serde_json::from_str::<Value>(&digest).unwrap()["cause"].take()
}

#[track_caller]
fn assert_paragraph(text: &str, patterns: &[&str]) {
    for pattern in patterns {
        assert!(Regex::new(pattern).unwrap().is_match(text), "no {pattern:?} in: {text}");
    }
    assert!(!text.contains("innocent") && !text.contains("funtrace-sched"), "{text}");
    assert!(text.chars().count() <= 700, "{text}");
}

#[track_caller]
fn assert_cause(verdict: &Value, kind: &str, patterns: &[&str]) {
    assert_paragraph(verdict["text"][0].as_str().unwrap(), patterns);
    assert_eq!(verdict["causes"][0]["kind"], kind, "{}", verdict["text"]);
}

const MUTEX: &[&str] = &[
    r"waited for the mutex `journal_lock` in `append` \(stalls.c:\d+\)",
    r"held by thread `archiver` \(\d+\), which slept in `\w*nanosleep`, called from .*`upload`",
];

const CHAIN: &[&str] = &[
    "waited for the semaphore `committed` in `await_commit`",
    "probably ended by thread `committer` .* the mutex `journal_lock` .* `archiver` .*`upload`",
];

#[test]
fn a_mutex_and_its_holder_however_the_program_is_built() {
    // The kernel does not tell a sleeping thread's frame pointer.
    for compiler in ["gcc", "gcc -fno-omit-frame-pointer", "clang -static"] {
        let sandbox = Sandbox::with_program(compiler, "probing/stalls.c");
        assert_cause(&verdict(&sandbox, "", "mutex"), "lock", MUTEX);
    }
}

#[test]
fn a_chain_is_followed_and_its_guess_is_worded_as_one() {
    let verdict = verdict(&stalls(), "", "chain");
    assert_cause(&verdict, "waiting_for_thread", CHAIN);
    let chain = verdict["causes"][0]["probed"]["chain"].as_array().unwrap();
    let links: Vec<_> = chain.iter().map(|step| step["link"].as_str().unwrap()).collect();
    assert_eq!(links, ["own", "guessed_waker", "holder"]);
}

#[test]
fn a_wait_that_timed_out_blames_no_thread() {
    let verdict = verdict(&stalls(), "", "timeout");
    assert_cause(&verdict, "waiting_for_thread", &["`give_up_on_commit` .* until it timed out"]);
    assert_eq!(verdict["causes"][0]["probed"]["chain"].as_array().unwrap().len(), 1);
}

#[test]
fn the_wrappers_of_cpp() {
    let sandbox = Sandbox::with_program("g++", "probing/wrappers.cpp");
    let future = ["a future in `get_thumbnail`", "thread `worker` .*`resize_image`"];
    assert_cause(&verdict(&sandbox, "", "future"), "waiting_for_thread", &future);
    let lock = ["read-write lock `routing::table` in `find_route`", "held by thread `reloader`"];
    assert_cause(&verdict(&sandbox, "", "shared_mutex"), "lock", &lock);
}

#[test]
fn a_socket_and_its_peer_without_interrupting_the_wait() {
    let patterns = ["`epoll_wait` on the socket `service.sock`", "`pricing`", "`ask_service`"];
    assert_cause(&verdict(&stalls(), "", "socket"), "system_call", &patterns);
}

#[test]
fn a_pipe_between_threads_is_not_blamed_on_a_child_that_inherited_it() {
    let patterns = ["a pipe whose other end is in this process", "`database` .*`run_query`"];
    assert_cause(&verdict(&stalls(), "", "pipe"), "system_call", &patterns);
}

#[test]
fn the_pipes_from_a_shell_and_its_command() {
    let patterns = ["`poll` on a pipe whose other end is in process `sh`.*`await_output`"];
    assert_cause(&verdict(&stalls(), "", "output"), "system_call", &patterns);
}

#[test]
fn a_thread_that_finished_before_the_wait_did_is_not_its_waker() {
    if kernel_allows_perf() {
        assert_cause(&verdict(&stalls(), "", "decoy"), "waiting_for_thread", &["`committed`"]);
    }
}

#[test]
fn a_file_lock_is_followed_into_the_other_process() {
    let patterns =
        ["`flock` for a lock on the file `.*/ledger`", "process `backup` .*`copy_ledger`"];
    assert_cause(&verdict(&stalls(), "", "flock"), "file_lock", &patterns);
}

#[test]
fn a_child() {
    let patterns = ["`wait4` for a child, called from `run_command`", "process `sleep`"];
    assert_cause(&verdict(&stalls(), "", "child"), "child_process", &patterns);
}

#[test]
fn a_stop() {
    assert_cause(&verdict(&stalls(), "", "stop"), "stopped", &["stopped by a signal"]);
}

#[test]
fn page_faults() {
    let verdict = verdict(&stalls(), "", "faults");
    assert_paragraph(verdict["text"][0].as_str().unwrap(), &[r"[\d,]+ page faults"]);
}

#[test]
fn a_process_that_takes_the_cpu() {
    let verdict = verdict(&stalls(), "", "hog");
    assert_paragraph(
        verdict["text"][0].as_str().unwrap(),
        &["waiting for a CPU, of which process"],
    );
    // On a busy machine others may have had more of it.
    let parts = verdict["causes"][0]["probed"]["chain"][0]["parts"].as_array().unwrap();
    let mut rivals = parts.iter().filter_map(|part| part["rivals"].as_array()).flatten();
    assert!(rivals.any(|rival| rival["name"] == "transcoder"), "{parts:?}");
}

#[test]
fn running_code_that_is_untraced_and_inlined() {
    if kernel_allows_perf() {
        let verdict = verdict(&stalls(), "", "inlined");
        let pattern = r"running in `verify` → `checksum` → `churn` \(server.h:\d+\)";
        assert_paragraph(verdict["text"][0].as_str().unwrap(), &[pattern]);
    }
}

#[test]
fn a_spin_and_the_thread_that_ended_it() {
    if kernel_allows_perf() {
        let patterns = ["spinning on `is_rotating` in `write_log`", "`rotator` .*`reopen_log`"];
        assert_cause(&verdict(&stalls(), "", "spin"), "spinning", &patterns);
    }
}

#[test]
fn the_call_that_shut_the_program_down_is_not_the_headline() {
    let verdict = verdict(&stalls(), "", "shutdown");
    assert_cause(&verdict, "lock", MUTEX);
    let patterns = ["still running when the program exited", "`shut_down`"];
    assert_paragraph(verdict["text"][1].as_str().unwrap(), &patterns);
}

#[test]
fn with_nothing_planted_nothing_is_blamed() {
    let verdict = verdict(&stalls(), "", "nothing");
    assert_paragraph(verdict["text"][0].as_str().unwrap(), &[]);
    // The machine may really hold a request up, but no thread, lock or system call does.
    for cause in verdict["causes"].as_array().unwrap() {
        let kind = cause["kind"].as_str().unwrap();
        let is_innocent = [
            "waiting_for_cpu",
            "throttled",
            "running",
            "time",
            "slower_throughout",
            "own_time",
            "slower_calls",
        ];
        assert!(is_innocent.contains(&kind), "{kind}: {}", verdict["text"]);
        assert!(cause["probed"]["chain"][1].is_null(), "{}", verdict["text"]);
    }
}

#[test]
fn without_perf_waits_are_explained_and_the_lack_of_samples_is_told() {
    let sandbox = stalls();
    let mut gcc = sandbox.command("gcc");
    gcc.args([&program("probing/without_perf.c"), "-o", "without_perf"]).succeeds();
    assert_cause(&verdict(&sandbox, "./without_perf", "mutex"), "lock", MUTEX);
    assert_cause(&verdict(&sandbox, "./without_perf", "chain"), "waiting_for_thread", CHAIN);
    let running = verdict(&sandbox, "./without_perf", "inlined");
    assert_paragraph(running["text"][0].as_str().unwrap(), &["perf was refused"]);
}

#[test]
fn watch_logs_equal_keys_for_one_cause_and_finds_a_deadlock() {
    let sandbox = stalls();
    let watch = "funtrace watch -d found --over serve=200ms -- ./program";
    let script = format!(
        "{watch} mutex; {watch} mutex
         {watch} deadlock &
         while kill -0 $! && ! grep -q '\"running\": *true' found/incidents.jsonl; do sleep 0.1; done
         kill $!; wait"
    );
    sandbox.shell(&script).succeeds();
    let log = String::from_utf8(sandbox.read("found/incidents.jsonl")).unwrap();
    let mut lines: Vec<Value> =
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    lines.retain(|line| line["kind"] != "waiting_for_cpu");
    let [first, second, deadlock, ..] = &lines[..] else { panic!("{log}") };
    assert_paragraph(first["cause"].as_str().unwrap(), MUTEX);
    assert_eq!((&first["kind"], &deadlock["kind"]), (&"lock".into(), &"deadlock".into()), "{log}");
    assert_eq!(first["cause_key"], second["cause_key"]);
    assert_ne!(first["cause_key"], deadlock["cause_key"]);
    let patterns = ["`index_lock` .* `reindexer` .* `journal_lock` .* `program` .* a deadlock"];
    assert_paragraph(deadlock["cause"].as_str().unwrap(), &patterns);
}
