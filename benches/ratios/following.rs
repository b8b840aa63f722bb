//! What it costs to lose no event: `run --whole-run` and `run --count`.

use std::fs;
use std::process::Stdio;

use crate::measure::{Cost, cost, print_line, print_ratio, program, quickest};
use crate::support::{Run, Sandbox, have};

const CALLS: usize = 10_000_000;
const ROUNDS: usize = 3;

pub fn run() {
    if !have("uftrace") {
        return;
    }
    let sandbox = Sandbox::new();
    let source = program("call_tree.c");
    let build =
        format!("funtrace cc gcc -O2 '{source}' -o traced; gcc -O2 -pg '{source}' -o profiled");
    sandbox.shell(&build).succeeds();
    // Freeing an older output is not part of the cost.
    let ours = |how: &str| {
        let _ = fs::remove_file(sandbox.path("funtrace.raw"));
        cost(
            sandbox
                .funtrace(&format!("run {how} -- ./traced {CALLS}"))
                .stdout(Stdio::null())
                .stderr(Stdio::null()),
        )
    };
    let theirs = || {
        let _ = fs::remove_dir_all(sandbox.path("uftrace.data"));
        let record = format!("record --no-libcall --no-event ./profiled {CALLS}");
        cost(sandbox.command("uftrace").args(record.split(' ')).stdout(Stdio::null()))
    };
    let [theirs, count, whole] =
        quickest(ROUNDS, [&theirs, &|| ours("--count"), &|| ours("--whole-run")]);
    let per_call = |side: Cost| side.seconds * 1e9 / CALLS as f64;
    print_ratio("a call: uftrace record / --whole-run", (per_call(theirs), per_call(whole)), "ns");
    print_ratio("a call: uftrace record / --count", (per_call(theirs), per_call(count)), "ns");
    let size = fs::metadata(sandbox.path("funtrace.raw")).unwrap().len() as f64;
    assert!(size > 32.0 * CALLS as f64, "the file cannot hold every call");
    print_line(&format!(
        "  --whole-run wrote {:.0} MB with {:.0} MB of memory",
        size / 1e6,
        whole.peak_bytes / 1e6
    ));
}
