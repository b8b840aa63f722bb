//! `funtrace digest` on real programs, each with one planted cause or none.

use serde_json::Value;

use crate::support::{Run, Sandbox, kernel_allows_perf, program};

/// The `cause` of the JSON digest of `causes.c`.
fn verdict(planted: &str, run_flags: &str) -> Value {
    let sandbox = Sandbox::new();
    let script = format!(
        "funtrace cc gcc -O2 -g -pthread '{}' -o causes
         funtrace run {run_flags} -- ./causes {planted}
         funtrace digest funtrace.raw --json",
        program("causes.c")
    );
    let mut digest: Value =
        serde_json::from_str(&sandbox.shell(&script).succeeds().stdout).unwrap();
    assert_eq!(digest["frames"]["function"], "serve");
    let markdown = sandbox.funtrace("digest funtrace.raw").succeeds().stdout;
    assert_eq!(markdown.lines().nth(2), digest["cause"]["text"][0].as_str());
    let decoded = sandbox
        .shell("funtrace decode funtrace.raw | funtrace digest - --json --frame serve")
        .succeeds();
    let decoded: Value = serde_json::from_str(&decoded.stdout).unwrap();
    let slowest_state =
        |digest: &Value| digest["cause"]["causes"][0]["findings"][0]["state"].clone();
    // The JSON keeps the thread states, but not the median of `--slowest`.
    if run_flags.is_empty() && !["uniform", "noisy"].contains(&planted) {
        assert_eq!(slowest_state(&decoded), slowest_state(&digest), "in the decoded JSON");
    }
    digest["cause"].take()
}

/// Checks that the first paragraph has the phrases `always`, and also the phrases `with_states` if
/// the kernel lets us record thread states.
#[track_caller]
fn assert_says(verdict: &Value, always: &[&str], with_states: &[&str]) {
    let text = verdict["text"][0].as_str().unwrap();
    let mut expected = always.to_vec();
    if kernel_allows_perf() {
        expected.extend(with_states);
    }
    for words in expected {
        assert!(
            text.starts_with("`serve` took ") && text.contains(words),
            "no {words:?} in: {text}"
        );
    }
}

#[test]
fn a_rare_expensive_call() {
    let always = [
        "was in `lookup` → `rebuild_index`",
        "never enters",
        "`hash_row` (1,000 calls)",
        "frame 121",
    ];
    assert_says(&verdict("rare", ""), &always, &["`rebuild_index`, running"]);
}

#[test]
fn a_loop_that_ran_longer() {
    let always = ["`scan_rows`", "more calls of `match_row`: 15,000 against a typical 10"];
    assert_says(&verdict("loop", ""), &always, &["`scan_rows`, running"]);
}

#[test]
fn a_loop_that_ran_longer_without_calls() {
    assert_says(
        &verdict("slower", ""),
        &["`checksum` itself", "one slower call"],
        &["itself, running"],
    );
}

#[test]
fn a_sleep() {
    assert_says(&verdict("sleep", ""), &["`write_log` itself"], &["itself, asleep"]);
}

#[test]
fn a_contended_mutex() {
    let with_states = ["itself, asleep", "hread `compactor` (", "`compact_table`"];
    assert_says(&verdict("mutex", ""), &["`lock_table` itself"], &with_states);
}

#[test]
fn preemption() {
    let verdict = verdict("preemption", "");
    assert_says(&verdict, &["`encode`"], &["was spent waiting for a CPU during `encode`"]);
    if kernel_allows_perf() {
        assert_eq!(verdict["causes"][0]["findings"][0]["kind"], "waiting_for_cpu");
    }
}

#[test]
fn uniform_and_noisy_requests_get_no_invented_cause() {
    for planted in ["uniform", "noisy"] {
        let verdict = verdict(planted, "");
        // The machine may really hold a request up, but the program does nothing unusual in any.
        for cause in verdict["causes"].as_array().unwrap() {
            let first = &cause["findings"][0];
            let is_long_pause =
                first["kind"] == "slower_calls" && first["time_ns"].as_u64() > Some(1_000_000);
            assert!(first["kind"] == "waiting_for_cpu" || is_long_pause, "{}", verdict["text"]);
        }
        let is_clear = verdict["text"][0].as_str().unwrap().starts_with("No cause stands out.");
        assert_eq!(is_clear, verdict["causes"][0].is_null());
    }
}

#[test]
fn the_slowest_call_of_a_run_needs_no_flags() {
    let verdict = verdict("rare", "--slowest serve");
    assert_says(
        &verdict,
        &["against a typical", "was in `lookup` → `rebuild_index`"],
        &["running"],
    );
}

#[test]
fn a_snapshot_that_the_program_took_is_about_its_slow_call() {
    let sandbox = Sandbox::with_program("gcc", "own_snapshot.c");
    let digest = sandbox.shell("./program; funtrace digest slow.raw").succeeds().stdout;
    assert!(digest.lines().nth(2).unwrap().starts_with("`answer` took "), "{digest}");
}

#[test]
fn gaps_between_the_slowest_calls_are_no_loss() {
    let sandbox = Sandbox::with_program("gcc", "causes.c");
    sandbox.funtrace("run --slowest serve --top 4 -- ./program rare").succeeds();
    let tree = sandbox.funtrace("decode funtrace.raw --format tree").succeeds().stdout;
    assert!(tree.contains("... calls not kept from "), "{tree}");
    for command in ["decode", "decode --format folded", "report", "digest"] {
        let outcome = sandbox.funtrace(command).arg("funtrace.raw").succeeds();
        let said = outcome.stdout + &outcome.stderr;
        for loss in ["events lost", "were lost", "between snapshots"] {
            assert!(!said.contains(loss), "{command} says {loss:?}");
        }
    }
}
