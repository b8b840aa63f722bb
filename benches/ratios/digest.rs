//! `funtrace digest` beside `funtrace report`, on a gigabyte of input and on many small frames.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};

use serde_json::Value;

use crate::measure::{cost, print_ratio, program, quickest};
use crate::support::{Run, Sandbox};

/// A call takes two events, each with its stack pointer.
const CALLS_IN_A_GIGABYTE: u64 = 1_000_000_000 / 48;
const FRAMES: u64 = 100_000;
const ROUNDS: usize = 3;

pub fn run() {
    let sandbox = Sandbox::new();
    let record = format!(
        "funtrace cc gcc -O2 -g '{}' -o traced
         FUNTRACE_LOG_BUF_SIZE=30 funtrace run -o calls.raw -- ./traced {CALLS_IN_A_GIGABYTE}",
        program("call_tree.c")
    );
    sandbox.shell(&record).succeeds();
    compare(&sandbox, "calls.raw");
    for draws in [140, 1] {
        write_game(File::create(sandbox.path("game.json")).unwrap(), draws).unwrap();
        let digest = compare(&sandbox, "game.json");
        assert_eq!(digest["frames"]["count"], FRAMES);
        assert!(digest["cause"]["text"][0].as_str().unwrap().contains("`Shader.compile`"));
    }
}

/// Times `digest` against `report`. Returns the digest, and deletes the input.
fn compare(sandbox: &Sandbox, input: &str) -> Value {
    let timed = |command: &str, output: &str| {
        cost(
            sandbox
                .funtrace(command)
                .arg(input)
                .stdout(File::create(sandbox.path(output)).unwrap()),
        )
    };
    let [ours, baseline] =
        quickest(ROUNDS, [&|| timed("digest --json", "digest"), &|| timed("report", "report")]);
    let digest: Value = serde_json::from_slice(&sandbox.read("digest")).unwrap();
    let megabytes = fs::metadata(sandbox.path(input)).unwrap().len() / 1_000_000;
    let what =
        format!("{input}, {megabytes} MB, {} frames: digest / report", digest["frames"]["count"]);
    print_ratio(&what, (ours.seconds * 1e3, baseline.seconds * 1e3), "ms");
    fs::remove_file(sandbox.path(input)).unwrap();
    digest
}

/// Each frame has a present, a wait, a counter, a GPU batch and some draws. One in 100 is slow.
fn write_game(file: File, draws: u64) -> io::Result<()> {
    let mut out = BufWriter::new(file);
    write!(out, r#"[{{"ph":"M","pid":1,"tid":3,"name":"thread_name","args":{{"name":"gpu"}}}}"#)?;
    let mut now = 0;
    for frame in 0..=FRAMES {
        let mut event = |phase: char, tid: u64, name: &str, start: u64, length: u64, args: &str| {
            let times = format_args!(r#""ts":{start},"dur":{length}"#);
            write!(out, r#",{{"ph":"{phase}","pid":1,"tid":{tid},"name":"{name}",{times}{args}}}"#)
        };
        let stall = if frame % 100 == 50 { 20_000 } else { 0 };
        let batch = format!(r#","args":{{"batch":{frame}}}"#);
        event('i', 1, "present", now, 0, &format!(r#","args":{{"present":{frame}}}"#))?;
        event('X', 1, "Present.wait", now + 100, 15_000 + stall, "")?;
        event('C', 2, "short", now, 0, r#","args":{"ms":0.25}"#)?;
        event('X', 2, "Packet", now, 15_000 + stall, &batch)?;
        for draw in 0..draws {
            event('X', 2, "Draw.call", now + draw * 100, 90, "")?;
        }
        if stall > 0 {
            event('X', 2, "Shader.compile", now + 14_500, stall, "")?;
        }
        event('X', 3, "batch", now + 5000, 8000 + frame % 977, &batch)?;
        now += 16_000 + stall;
    }
    write!(out, "]")?;
    out.flush()
}
