//! What a traced call and start-up cost. The floor is the cost of hooks that only read the clock.

use crate::measure::{Cost, cost, print_line, print_ratio, program, quickest};
use crate::support::{Run, Sandbox, have};

const CALLS: usize = 5_000_000;
const ROUNDS: usize = 9;

pub fn run() {
    let sandbox = Sandbox::new();
    let source = program("hot_calls.c");
    let floor = program("floor_hooks.s");
    let notes = program("notes.c");
    let build = format!(
        "for mode in pg finstrument; do
             funtrace cc --mode $mode gcc -O2 -c '{source}'
             funtrace cc --mode $mode gcc -pthread hot_calls.o -o $mode
             gcc -pthread hot_calls.o '{floor}' -o $mode-floor
         done
         funtrace cc gcc -O2 '{notes}' -o notes
         gcc -O2 -pthread '{source}' -o plain
         gcc -O2 -pthread -pg '{source}' -o profiled"
    );
    sandbox.shell(&build).succeeds();
    let run = |line: String| {
        let mut words = line.split(' ');
        cost(sandbox.command(words.next().unwrap()).args(words))
    };
    let hot = |program: &str, rest: &str| run(format!("./{program} {CALLS} {rest}"));
    let per_call = |[top, bottom]: [Cost; 2]| {
        (top.seconds * 1e9 / CALLS as f64, bottom.seconds * 1e9 / CALLS as f64)
    };

    for (what, mode, ours, floor) in [
        ("a call in pg mode / the floor", "pg", "1", "1"),
        ("a call in finstrument mode / the floor", "finstrument", "1", "1"),
        ("a call on each of two threads / the floor", "pg", "2", "2"),
        ("a call while disabled / the floor", "pg", "1 off", "1"),
    ] {
        let sides =
            quickest(ROUNDS, [&|| hot(mode, ours), &|| hot(&format!("{mode}-floor"), floor)]);
        print_ratio(what, per_call(sides), "ns");
    }
    for length in [0, 16, 40, 96] {
        let text = "x".repeat(length);
        let note = || run(format!("./notes {CALLS} {text}").trim_end().to_owned());
        let what = if length == 0 { "a number".to_owned() } else { format!("{length} bytes") };
        let sides = quickest(ROUNDS, [&note, &|| hot("pg", "1")]);
        print_ratio(&format!("a note of {what} / a call"), per_call(sides), "ns");
    }
    if have("uftrace") {
        let theirs = || run(format!("uftrace record --no-libcall --no-event ./profiled {CALLS} 1"));
        let sides = quickest(3, [&theirs, &|| hot("pg", "1")]);
        print_ratio("a call: uftrace record / ours", per_call(sides), "ns");
    }
    let [traced, plain] = quickest(50, [&|| run("./pg 1 1".into()), &|| run("./plain 1 1".into())]);
    let added = (traced.seconds - plain.seconds) * 1e3;
    print_line(&format!("  added to start-up and exit: {added:.1} ms"));
}
