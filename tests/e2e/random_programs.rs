//! Real programs that play a random script and report what they did, from rings of every size.

use funtrace_decoder::symbols::Search;
use funtrace_decoder::trace::Notes;
use funtrace_decoder::{Recording, Selection};

use crate::support::{Run, Sandbox, check_every_cut, have, program};

const SEEDS: u32 = 10;

/// A function, the position of its caller if that is in the same list, and whether it returned.
type ScriptCall = (String, Option<usize>, bool);

/// The calls whose entries the ring still has.
fn traced(recording: &Recording) -> Vec<ScriptCall> {
    let trace = recording.trace(&Selection::default(), &Search::default()).unwrap();
    let mut calls = Vec::new();
    let mut open = Vec::new();
    for call in trace.threads.iter().flat_map(|thread| &thread.calls) {
        let name = trace[call.function].name.split('(').next().unwrap();
        assert!(!call.notes().intersects(Notes::END_GUESSED | Notes::RUNNING), "{name}");
        let is_listed = !call.notes().contains(Notes::ENTRY_LOST) && !name.starts_with("__");
        open.truncate(call.depth() as usize);
        let caller = open.last().copied().flatten();
        open.push(is_listed.then_some(calls.len()));
        if is_listed {
            calls.push((name.to_owned(), caller, call.notes().is_empty()));
        }
    }
    calls
}

/// The last `count` calls that the program printed.
fn reported(printed: &str, count: usize) -> Vec<ScriptCall> {
    let skipped = printed.lines().count().checked_sub(count).expect("no call is invented");
    let calls = printed.lines().skip(skipped).map(|line| {
        let words: Vec<&str> = line.split(' ').collect();
        let caller = words[1].parse().ok().and_then(|line: usize| line.checked_sub(skipped));
        (words[0].to_owned(), caller, words[2] == "1")
    });
    calls.collect()
}

fn trace_matches_the_script(mode: &str, compiler: &str) {
    if !have(compiler) {
        return;
    }
    let sandbox = Sandbox::new();
    let build = format!("cc --mode {mode} {compiler} -O2 -o script");
    sandbox.funtrace(&build).arg(program("random_script.cpp")).succeeds();
    for seed in 0..SEEDS {
        let log_buf_size = if seed % 2 == 0 { 20 } else { 9 + seed / 2 };
        let script =
            format!("FUNTRACE_SCHED=off FUNTRACE_LOG_BUF_SIZE={log_buf_size} ./script {seed}");
        let printed = sandbox.shell(&script).succeeds().stdout;
        let recording = Recording::open(&sandbox.path("funtrace.raw")).unwrap();
        let traced = traced(&recording);
        assert_eq!(traced, reported(&printed, traced.len()), "{script}");
        assert_eq!(traced.len() == printed.lines().count(), seed % 2 == 0, "{script}");
        if seed == 0 {
            check_every_cut(&recording, &script);
        }
    }
}

#[test]
fn gcc_pg() {
    trace_matches_the_script("pg", "g++");
}

#[test]
fn gcc_finstrument() {
    trace_matches_the_script("finstrument", "g++");
}

#[test]
fn clang_finstrument() {
    trace_matches_the_script("finstrument", "clang++");
}

#[test]
fn clang_xray() {
    trace_matches_the_script("xray", "clang++");
}
