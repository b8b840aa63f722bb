//! What a patched call costs, and how much later a patched server starts.

use std::process::Stdio;

use crate::measure::{Cost, cost, print_line, print_ratio, program, quickest};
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
        print_ratio("a patched call: uftrace record -P . / ours", (theirs, ours), "ns");
    }
    if have("redis-server") {
        let patched = "funtrace run --patch redis-server --version";
        // Root does without a cache that other users cannot read.
        let empty_cache = "export XDG_CACHE_HOME=$(mktemp -dp $PWD); chmod 755 . $XDG_CACHE_HOME";
        let with_empty_cache = || run(&format!("{empty_cache}; {patched}"));
        let [first, later, alone] = quickest(
            ROUNDS,
            [&with_empty_cache, &|| run(patched), &|| run("redis-server --version")],
        );
        let added = |cost: Cost| (cost.seconds - alone.seconds) * 1e3;
        print_line(&format!(
            "  added to Redis's start and exit: {:.0} ms the first time, and {:.0} ms later",
            added(first),
            added(later)
        ));
    }
}
