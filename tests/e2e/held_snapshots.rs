//! Snapshots that a program takes into memory, and writes later or never.

use crate::support::{Run, Sandbox, kernel_allows_perf, sleeps_in};

#[test]
fn a_snapshot_that_is_written_late_shows_the_time_when_it_was_taken() {
    let sandbox = Sandbox::with_program("gcc", "limits/held.c");
    for name in ["even", "odd"] {
        let compiler = format!("gcc -shared -fPIC -DPLUGIN={name}");
        sandbox.build(&compiler, "limits/reloads.c", &format!("{name}.so"));
    }
    let has_perf = kernel_allows_perf();
    for script in ["./program", "./program fork", "funtrace run -o run.raw ./program"] {
        // The program then overwrites its scheduler events several times over.
        let settings = "FUNTRACE_FTRACE_EVENTS_IN_BUF=300 FUNTRACE_GC_MAX_AGE_MS=600000";
        let check = "[ $(wc -c <first.raw) = $(wc -c <held.raw) ]; mv held.raw funtrace.raw";
        sandbox.shell(&format!("{settings} {script}; {check}")).succeeds();
        assert_eq!(sandbox.call_paths(), "errand even nap", "{script}");
        let trace = sandbox.trace();
        let names: Vec<_> = trace.threads.iter().map(|thread| &thread.name).collect();
        assert_eq!(names, ["before", "helper"], "{script}");
        assert_eq!(sleeps_in(&trace, "nap"), usize::from(has_perf), "{script}");
    }
}

#[test]
fn a_freed_snapshots_memory_is_used_again_and_little_of_it_is_kept() {
    let sandbox = Sandbox::with_program("gcc", "limits/many_snapshots.c");
    let printed = sandbox.command("./program").env("FUNTRACE_SCHED", "off").succeeds().stdout;
    let numbers: Vec<i64> = printed.split_whitespace().map(|word| word.parse().unwrap()).collect();
    // A copy of the ring has 256 pages.
    assert!(numbers[0] < 3 * 256 && numbers[1] < 6, "{printed}");
}
