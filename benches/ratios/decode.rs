//! The decoder's speed, memory and scaling, writing to a file as users do.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::Command;

use crate::measure::{Cost, cost, print_ratio, print_times, program, quickest};
use crate::support::{Run, Sandbox, have};

const CALLS: usize = 2_000_000;
/// A ring that holds them all.
const LOG_BUF_SIZE: u32 = 27;
const ROUNDS: usize = 5;

pub fn run() {
    let sandbox = Sandbox::new();
    let source = program("call_tree.c");
    let record = format!(
        "funtrace cc gcc -O2 -g '{source}' -o traced
         export FUNTRACE_LOG_BUF_SIZE={LOG_BUF_SIZE}
         funtrace run -o big.raw -- ./traced {CALLS}
         funtrace run -o small.raw -- ./traced {}",
        CALLS / 10
    );
    sandbox.shell(&record).succeeds();
    let megabytes = |name| fs::metadata(sandbox.path(name)).unwrap().len() as f64 / 1e6;
    let millis = |cost: Cost| cost.seconds * 1e3;
    let decode = |input, output| cost_into(&sandbox, sandbox.funtrace("decode").arg(input), output);
    let decode_big = || decode("big.raw", "big.json");

    let [big, small] = quickest(ROUNDS, [&decode_big, &|| decode("small.raw", "small.json")]);
    assert_calls(&sandbox, "big.json", r#""ph":"X""#);
    let memory = (big.peak_bytes / 1e6, megabytes("big.raw"));
    print_ratio("peak memory / the file's size", memory, "MB");
    print_ratio("2 million calls / 200 thousand", (millis(big), millis(small)), "ms");

    sandbox.funtrace("decode big.raw -o big.pftrace").succeeds();
    let sizes = (megabytes("big.json"), megabytes("big.pftrace"));
    print_ratio("size of the JSON / the protobuf", sizes, "MB");

    if have("uftrace") {
        let record = format!(
            "gcc -O2 -g -pg '{source}' -o profiled
             uftrace record --no-libcall --no-event ./profiled {CALLS}"
        );
        sandbox.shell(&record).succeeds();
        let dump = || {
            cost_into(
                &sandbox,
                sandbox.command("uftrace").args(["dump", "--chrome"]),
                "uftrace.json",
            )
        };
        let [theirs, ours] = quickest(ROUNDS, [&dump, &decode_big]);
        assert_calls(&sandbox, "uftrace.json", r#""ph":"B""#);
        print_times("2 million calls to JSON: uftrace dump / ours", theirs, ours);
    }
}

/// Freeing an older output is not part of the cost.
fn cost_into(sandbox: &Sandbox, command: &mut Command, output: &str) -> Cost {
    let _ = fs::remove_file(sandbox.path(output));
    cost(command.stdout(File::create(sandbox.path(output)).unwrap()))
}

/// Checks that a side did all the work: it wrote an event for each call, and one for `main`.
fn assert_calls(sandbox: &Sandbox, output: &str, event: &str) {
    let lines = BufReader::new(File::open(sandbox.path(output)).unwrap()).lines();
    let calls = lines.filter(|line| line.as_ref().unwrap().contains(event)).count();
    assert_eq!(calls, CALLS + 1, "{output}");
}
