//! `funtrace run --whole-run` and `--count`, which lose no event.

use std::collections::BTreeMap;

use crate::support::{Run, Sandbox, edges};

#[test]
fn counts_and_whole_runs_are_exact() {
    let sandbox = Sandbox::with_program("gcc", "production/counted.c");
    let stderr = sandbox.funtrace("run --count -- ./program 500000").succeeds().stderr;
    assert!(stderr.contains("2000007  inner\n") && stderr.contains("1000000  outer\n"), "{stderr}");
    let trace = sandbox.trace();
    let counts: BTreeMap<_, _> =
        trace.counts.iter().map(|&(id, calls)| (&trace[id].name[..], calls)).collect();
    assert_eq!(
        counts,
        [("inner", 2_000_007), ("main", 1), ("outer", 1_000_000), ("work", 2)].into()
    );

    for (size, calls) in [("20", 350_000), ("8", 500)] {
        let mut run = sandbox.funtrace(&format!("run --whole-run -- ./program {calls}"));
        run.env("FUNTRACE_LOG_BUF_SIZE", size).env("FUNTRACE_GC_MAX_AGE_MS", "0").succeeds();
        let trace = sandbox.trace();
        let roots = [(("", "inner"), 7), (("", "main"), 1), (("", "work"), 2)];
        let inside = [(("work", "outer"), 2 * calls), (("outer", "inner"), 4 * calls)];
        assert_eq!(edges(&trace), roots.into_iter().chain(inside).collect());
        assert!(trace.threads.iter().all(|thread| thread.gaps.is_empty()));
    }
}

#[test]
fn the_program_goes_on_when_the_recorder_dies_or_cannot_write() {
    let sandbox = Sandbox::with_program("gcc", "production/counted.c");
    let killed = sandbox.funtrace("run --whole-run -- ./program 500000 kill").exits_with(128 + 9);
    assert_eq!(killed.stdout, "done\n");
    let full = sandbox.funtrace("run --whole-run -o /dev/full -- ./program 500000").succeeds();
    assert_eq!(full.stdout, "done\n");
    assert!(full.stderr.contains("cannot write /dev/full"), "{}", full.stderr);
}
