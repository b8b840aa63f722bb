//! What taking a snapshot costs the thread that asks for it, against a `memcpy` of its ring.

use crate::measure::{print_line, print_ratio, program};
use crate::support::{Run, Sandbox, calls};

const ROUNDS: usize = 2000;

pub fn run() {
    let sandbox = Sandbox::new();
    sandbox.funtrace("cc gcc -O2 -o program").arg(program("snapshots.c")).succeeds();
    report(&sandbox, "./program");
    print_line("  under funtrace run:");
    report(&sandbox, "funtrace run -o run.raw ./program");
}

fn report(sandbox: &Sandbox, command: &str) {
    let printed = sandbox.shell(&format!("{command} {ROUNDS}")).succeeds().stdout;
    for (file, expected) in [("whole.raw", 32_000..=32_768), ("recent.raw", 100..=100)] {
        std::fs::rename(sandbox.path(file), sandbox.path("funtrace.raw")).unwrap();
        let found = calls(&sandbox.trace()).count();
        assert!(expected.contains(&found), "{file} has {found} calls");
    }

    let micros = |word: &str| word.parse::<f64>().unwrap() / 1e3;
    let rounds: Vec<Vec<f64>> =
        printed.lines().map(|line| line.split(' ').map(micros).collect()).collect();
    let [_, memcpy, _] = quartiles(rounds.iter().map(|round| round[0]));
    for (what, column) in [
        ("the same memcpy again / a memcpy of the ring", 1),
        ("a snapshot of a full 1 MiB ring / that memcpy", 2),
        ("a snapshot of the last 100 calls / that memcpy", 3),
    ] {
        let [low, median, high] = quartiles(rounds.iter().map(|round| round[column]));
        print_ratio(what, (median, memcpy), "µs");
        let (low, high) = (low / memcpy, high / memcpy);
        print_line(&format!("    half of {ROUNDS} rounds took from {low:.2}x to {high:.2}x"));
    }
}

fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarters| values[values.len() * quarters / 4])
}
