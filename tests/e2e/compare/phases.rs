//! What each phase measures.

use std::collections::HashMap;

use super::{Fixture, QUICK, assert_has};
use crate::support::{Run, program, skip};

const NO_SIMULATION: &str = "--callgrind-arg --cache-sim=no --callgrind-arg=--branch-sim=no";

#[test]
fn wall_time_takes_turns_and_fails_on_a_clear_slowdown() {
    let Some(fixture) = Fixture::with(&[]) else { return };
    // The change is large, so that the noise of a busy machine cannot hide it.
    fixture.script("old", "printf a >>order");
    fixture.script("new", "printf b >>order; sleep 0.5");
    let outcome =
        fixture.compare_programs("--skip-callgrind --timing-runs 6 --fail-above 5").exits_with(1);
    // Each side has one more run, to warm up.
    assert_eq!(fixture.read("order"), b"ab".repeat(7));
    assert_eq!(fixture.column("timing.csv", "side").concat(), "ab".repeat(6));
    assert!(fixture.means("timing", "wall time")[1] > 5e8);
    assert_has(&outcome.stdout, &["99% interval"]);
    assert_eq!(fixture.json("summary.json")["judged_by"], "wall time");
}

#[test]
fn a_slowdown_within_the_noise_passes() {
    let Some(fixture) = Fixture::with(&[]) else { return };
    fixture.script("old", "true");
    // Only the first run after the warm-up is slow.
    fixture.script("new", "echo >>runs; [ $(wc -l <runs) != 2 ] || sleep 1");
    fixture.compare_programs("--skip-callgrind --timing-runs 4 --fail-above 5").succeeds();
    let [old, new] = fixture.means("timing", "wall time");
    assert!(new > 1.05 * old, "{old} {new}");
}

#[test]
fn metrics_are_read_without_timing_too() {
    let Some(fixture) = Fixture::with(&[]) else { return };
    fixture.script("old", r"printf 'residual=2e-12\r\n' >&2");
    fixture.script("new", "echo residual=1; echo residual=3e-12");
    fixture
        .compare_programs(&format!(r"{QUICK} --skip-timing --metric r=^residual=(.*)$"))
        .succeeds();
    assert_eq!(fixture.means("metrics", "r"), [2e-12, 3e-12]);
    assert_eq!(fixture.column("metrics.csv", "r").len(), 4);
    let error = fixture.compare_programs(&format!(r"{QUICK} --metric steps=steps=(\d+)")).fails();
    assert_has(&error, &["`steps` is missing", "warm-up-a-1.log", "residual=2e-12"]);
}

#[test]
fn petsc_events_are_read_with_or_without_a_prefix() {
    let Some(fixture) = Fixture::with(&[]) else { return };
    fixture.write("table", std::fs::read(program("compare/log_view.txt")).unwrap());
    fixture.script("old", r#"if [ "$*" = "-n -log_view" ]; then cat table; fi"#);
    // With many ranks, a large ratio touches the number before it.
    fixture.script("new", r#"./old "$@" | sed 's/e-03 1.0/e-0312.5/; s/^/[0] <inform> [petsc] /'"#);
    let mut compare = fixture.compare_programs(&format!("{QUICK} --petsc-event MatMult"));
    compare.args(["--petsc-event", "My long assembly event", "--", "-n"]).succeeds();
    assert_eq!(fixture.means("petsc", "MatMult"), [51_246.0 + 1_184_300.0; 2]);
    assert_eq!(fixture.means("petsc", "sum"), [51_246.0 + 1_184_300.0 + 5_305_800.0; 2]);
    assert_eq!(fixture.result("logs/timing-a-1.log"), "");

    let error = |arguments: &str| fixture.compare_programs(&format!("{QUICK} {arguments}")).fails();
    assert_has(
        &error("--petsc-event Solve -- -n"),
        &["no event `Solve`, only KSPSetUp, KSPSolve,"],
    );
    assert_has(&error("--petsc-event KSPSolve"), &["no -log_view table"]);
    assert!(fixture.means("timing", "wall time")[0] > 0.0, "the earlier phase is kept");
}

fn perf_works(fixture: &Fixture) -> bool {
    let works = fixture.shell("perf stat -e page-faults true").outcome().code == 0;
    if !works {
        skip("perf may not count here");
    }
    works
}

#[test]
fn perf_counts_what_the_machine_has() {
    let Some(fixture) = Fixture::with_programs(&["perf"]).filter(perf_works) else { return };
    let compare = |arguments: &str| {
        fixture.compare_programs(&format!("--skip-timing --skip-callgrind --perf-stat {arguments}"))
    };
    let stderr = compare("--perf-event page-faults --perf-runs 2").succeeds().stderr;
    assert_eq!(fixture.column("perf.csv", "run"), ["1", "1", "2", "2"]);
    assert_has(&fixture.result("perf.svg"), &["page-faults"]);
    if fixture.sh("perf stat -e instructions,cycles true 2>&1").contains("not supported") {
        assert_has(&stderr, &["no counters for instructions"]);
        assert_has(&compare("--require-perf").fails(), &["no counters for instructions"]);
    } else {
        assert!(fixture.means("perf", "IPC")[0] > 0.0);
    }
    assert_has(&compare("--perf-event page-faults -- crash").fails(), &["SIGSEGV"]);
    assert_has(&compare("--perf-event nonsense").fails(), &["nonsense"]);
    assert_has(&compare("--perf-bin ./absent").succeeds().stderr, &["./absent is not installed"]);
    compare("--perf-bin ./absent --require-perf").fails();
}

#[test]
fn without_simulation_the_cost_is_instructions_over_any_ipc() {
    let Some(fixture) = Fixture::with_programs(&["valgrind", "perf"]).filter(perf_works) else {
        return;
    };
    let plain = format!("--skip-timing {NO_SIMULATION}");
    assert_has(&fixture.compare_programs(&plain).succeeds().stdout, &["plain instructions"]);
    let smooth: f64 = fixture.column("functions.csv", "base")[0].parse().unwrap();

    // Virtual machines have no counters, so software events stand in for them.
    let events = "page-faults/name=instructions/,minor-faults/name=cycles/";
    let tenfold = r#"sed -i '/,cycles,/s/^[0-9]*/&0/' "$4""#;
    fixture.script(
        "my-perf",
        &format!(r#"(o=$4; shift 8; perf stat -x, -o "$o" -e {events} "$@"); {tenfold}"#),
    );
    let with_ipc = format!("{plain} --require-perf --perf-bin ./my-perf --perf-runs 1");
    assert_has(&fixture.compare_programs(&with_ipc).succeeds().stdout, &["measured IPC"]);
    let ipc = fixture.means("perf", "IPC")[0];
    assert_eq!(ipc, fixture.means("perf", "instructions")[0] / fixture.means("perf", "cycles")[0]);
    let estimate: f64 = fixture.column("functions.csv", "base")[0].parse().unwrap();
    assert!(ipc < 0.5 && (estimate - smooth / ipc).abs() < 0.01, "{estimate} {smooth} {ipc}");
}

/// The events in the first line of `callgrind_annotate` that has `row`.
fn annotated(fixture: &Fixture, side: &str, row: &str) -> HashMap<String, f64> {
    let text =
        fixture.sh(&format!("callgrind_annotate --show-percs=no out/profiles/callgrind-{side}/*"));
    let events = text.lines().find_map(|line| line.strip_prefix("Events shown:")).unwrap();
    let counts = text.lines().find(|line| line.contains(row)).unwrap().split_whitespace();
    let counts = counts.map(|count| count.replace(',', "").parse().unwrap_or(0.0));
    events.split_whitespace().map(String::from).zip(counts).collect()
}

fn estimate(events: &HashMap<String, f64>, [base, l1, ll, branch]: [f64; 4]) -> f64 {
    let sum = |names: &str| names.split(' ').map(|name| events[name]).sum::<f64>();
    let last_level = sum("ILmr DLmr DLmw");
    base * sum("Ir")
        + l1 * (sum("I1mr D1mr D1mw") - last_level)
        + ll * last_level
        + branch * sum("Bcm Bim")
}

#[test]
fn callgrind_costs_equal_those_of_callgrind_annotate() {
    let Some(fixture) = Fixture::with_programs(&["valgrind", "callgrind_annotate"]) else { return };
    let chosen = "--sim-base-cpi 0.5 --sim-l1-miss-penalty 7 --sim-ll-miss-penalty 100 \
                  --sim-branch-miss-penalty 11";
    for (options, weights) in [("", [1.0, 5.0, 50.0, 15.0]), (chosen, [0.5, 7.0, 100.0, 11.0])] {
        fixture.compare_programs(&format!("--skip-timing {options}")).succeeds();
        for (index, (side, column)) in [("a", "base"), ("b", "new")].into_iter().enumerate() {
            let totals = annotated(&fixture, side, "PROGRAM TOTALS");
            let ours = fixture.json("summary.json")["phases"]["callgrind"]["events"][side].clone();
            assert_eq!(serde_json::from_value::<HashMap<String, f64>>(ours).unwrap(), totals);
            assert_eq!(
                fixture.means("callgrind", "estimated cycles")[index],
                estimate(&totals, weights)
            );
            let smooth = estimate(&annotated(&fixture, side, ":smooth"), weights);
            assert_eq!(fixture.column("functions.csv", column)[0], smooth.to_string());
        }
    }
    let diff =
        fixture.sh("funtrace diff --format csv out/profiles/callgrind-a out/profiles/callgrind-b");
    assert_eq!(fixture.result("functions.csv").lines().next(), diff.lines().next());
}

#[test]
fn rows_are_chosen_and_a_child_counts_once() {
    let Some(fixture) = Fixture::with_programs(&["valgrind"]) else { return };
    let functions = |arguments: &str| {
        let sides = "--exe-a true --exe-b new --skip-timing";
        fixture.compare(&format!("{sides} {NO_SIMULATION} {arguments}")).succeeds();
        fixture.column("functions.csv", "function")
    };
    assert_eq!(
        functions("--top 2 --include-pattern ^(smooth|main|assemble)$ --exclude-pattern mb"),
        ["smooth", "main"]
    );
    let is_loader = |name: &String| name.starts_with("_dl_") || name == "(below main)";
    assert!(functions("--include-startup").iter().any(is_loader));
    assert!(!functions("").iter().any(|name| name.starts_with("0x")));
    let alone = fixture.column("functions.csv", "new")[0].clone();
    assert!(!functions("-- fork").iter().any(is_loader));
    assert_eq!(fixture.column("functions.csv", "new")[0], alone);
}

#[track_caller]
fn assert_smooth_is_traced(fixture: &Fixture) {
    let column = |heading| fixture.column("trace-functions.csv", heading);
    let row = column("function").iter().position(|name| name == "smooth").unwrap();
    assert_eq!([&column("base_calls")[row], &column("new_calls")[row]], ["2", "8"]);
    assert!(column("new_p99")[row].parse::<f64>().unwrap() > 0.0);
    assert!(fixture.column("functions.csv", "function").contains(&"smooth".to_owned()));
}

#[test]
fn refs_are_traced_in_builds_of_their_own() {
    let Some(fixture) = Fixture::with_repository(&[]) else { return };
    for build in [&[][..], &["--build-command", "make solver CC=gcc CFLAGS=-O2"]] {
        let mut compare =
            fixture.compare_refs("fast", "slow", &format!("{QUICK} --trace --trace-runs 2"));
        compare.args(build).succeeds();
        assert_smooth_is_traced(&fixture);
        let timed = fixture.json("metadata.json")["a"]["executable"].as_str().unwrap().to_owned();
        assert_has(&fixture.funtrace("run --").arg(timed).succeeds().stderr, &["not instrumented"]);
    }
}

#[test]
fn given_programs_are_traced_if_they_have_hooks() {
    let Some(fixture) = Fixture::with_programs(&[]) else { return };
    let error = fixture.compare_programs(&format!("{QUICK} --trace")).fails();
    assert_has(&error, &["recorded nothing", "funtrace cc"]);
    assert!(!fixture.path("out/timing.csv").exists(), "it is found out first");
    fixture.sh(
        "funtrace cc gcc -O2 solver.c -o old.t; funtrace cc gcc -O2 -DPASSES=8 solver.c -o new.t",
    );
    let traced = format!("{QUICK} --trace --trace-runs 1 --trace-exe-a old.t --trace-exe-b new.t");
    fixture.compare_programs(&traced).succeeds();
    assert_smooth_is_traced(&fixture);
}
