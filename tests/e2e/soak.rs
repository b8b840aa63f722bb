//! Snapshots of a process that is busy with threads and signals. It runs for two seconds, or for
//! `SOAK_SECONDS`, which can be up to 150.

use funtrace_decoder::symbols::Search;
use funtrace_decoder::trace::{Nanos, Notes};
use funtrace_decoder::{Recording, Selection};

use crate::support::{Run, Sandbox, program};

/// A function is called only by those before it.
const FUNCTIONS: [&str; 5] = ["outer", "inner", "leaf", "on_signal", "signal_leaf"];

#[test]
fn snapshots_of_a_busy_process_are_all_sound() {
    let seconds: u64 = std::env::var("SOAK_SECONDS").map_or(2, |text| text.parse().unwrap());
    let sandbox = Sandbox::new();
    sandbox.funtrace("cc gcc -O2 -pthread -o soak").arg(program("soak.c")).succeeds();
    // The rings are small, so that their threads overtake the reader.
    let settings =
        "FUNTRACE_LOG_BUF_SIZE=12 FUNTRACE_GC_MAX_AGE_MS=10 FUNTRACE_FTRACE_EVENTS_IN_BUF=50";
    let started = std::time::Instant::now();
    let outcome =
        sandbox.shell(&format!("MALLOC_ARENA_MAX=1 {settings} ./soak {seconds}")).succeeds();
    let lifetime = Nanos(started.elapsed().as_nanos() as u64);
    eprint!("{}", outcome.stderr);

    let recording = Recording::open(&sandbox.path("funtrace.raw")).unwrap();
    assert_eq!(recording.captures().to_string(), outcome.stdout);
    let trace = recording.trace(&Selection::default(), &Search::default()).unwrap();
    assert!(trace.threads.len() > 2);
    // A torn event would have a function, a time or a stack pointer that fits nowhere.
    for thread in &trace.threads {
        let mut open = Vec::new();
        for call in &thread.calls {
            let name = &trace[call.function].name;
            let rank = FUNCTIONS.iter().position(|known| known == name);
            open.truncate(call.depth() as usize);
            assert!(rank > open.last().copied().flatten(), "{name} in {open:?}: {call:?}");
            assert!((Notes::ENTRY_LOST | Notes::RUNNING).contains(call.notes()), "{call:?}");
            assert!(call.end < lifetime, "{call:?}");
            open.push(rank);
        }
    }
}
