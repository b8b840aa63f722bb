//! What a patched call costs, and how much later a patched server starts.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::measure::{cost, print_line, print_ratio, program, quickest};
use crate::support::{Run, Sandbox, have};

const CALLS: usize = 20_000_000;
const ROUNDS: usize = 9;

pub fn run() {
    let sandbox = Sandbox::new();
    let source = program("hot_calls.c");
    let floor = program("floor_hooks.s");
    let build = format!(
        "funtrace cc gcc -O2 -c '{source}'
         gcc -pthread hot_calls.o '{floor}' -o floor
         gcc -O2 -pthread '{source}' -o plain"
    );
    sandbox.shell(&build).succeeds();
    let run = |line: &str| cost(sandbox.shell(line).stdout(Stdio::null()).stderr(Stdio::null()));
    // The start and the end cost the same however many calls there are.
    let per_call = |line: &str, calls: usize, rounds| {
        let [many, one] = [calls, 1].map(|calls| format!("{line} {calls} 1"));
        let [many, one] = quickest(rounds, [&|| run(&many), &|| run(&one)]);
        (many.cpu_seconds - one.cpu_seconds) * 1e9 / calls as f64
    };
    let ours = per_call("funtrace run --patch --cull off ./plain", CALLS, ROUNDS);
    print_ratio("a patched call / the floor", (ours, per_call("./floor", CALLS, ROUNDS)), "ns");
    if have("uftrace") {
        let theirs = per_call("uftrace record --no-libcall --no-event -P . ./plain", CALLS / 4, 3);
        assert!(sandbox.shell("uftrace report").succeeds().stdout.contains("leaf"));
        print_ratio("a patched call: uftrace record -P . / ours", (theirs, ours), "ns");
    }
    if have("redis-server") {
        let patched = "funtrace run --patch redis-server --version";
        // Root does without a cache that other users cannot read.
        let empty_cache = "export XDG_CACHE_HOME=$(mktemp -dp $PWD); chmod 755 . $XDG_CACHE_HOME";
        let [first, later, alone] =
            [&format!("{empty_cache}; {patched}"), patched, "redis-server --version"]
                .map(|line| (0..ROUNDS).map(|_| time_to_first_line(&sandbox, line)).min().unwrap());
        print_line(&format!(
            "  added to Redis's start of {alone:.0?}: {:.0?} the first time, and {:.0?} later",
            first - alone,
            later - alone
        ));
    }
}

fn time_to_first_line(sandbox: &Sandbox, line: &str) -> Duration {
    let began = Instant::now();
    let mut child =
        sandbox.shell(line).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let elapsed = began.elapsed();
    assert!(child.wait().unwrap().success());
    elapsed
}
