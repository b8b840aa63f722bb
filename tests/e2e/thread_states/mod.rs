//! Thread states, from the kernel to Perfetto's importer.

mod background_thread;
mod ftrace;
mod privileges;
mod recording;

use crate::support::{Imported, Perfetto, Run, Sandbox, kernel_allows_perf, program, sleeps_in};

/// The name of the thread that `sleeper.c` wakes.
const WORKER: &str = "io: \"a-1\" b";

/// A sandbox with the program as `app`, if the kernel allows perf.
fn build(source: &str, flags: &str) -> Option<Sandbox> {
    if !kernel_allows_perf() {
        return None;
    }
    let sandbox = Sandbox::new();
    sandbox
        .funtrace(&format!("cc gcc -O1 -g -pthread -DFUNTRACE_GC_MAX_AGE_MS=600000 -o app {flags}"))
        .arg(program(source))
        .succeeds();
    Some(sandbox)
}

/// Decodes `funtrace.raw` to `output`, and imports that if Perfetto is installed.
fn import(sandbox: &Sandbox, arguments: &str, output: &str) -> Option<Imported> {
    sandbox.funtrace(&format!("decode funtrace.raw -o {output} {arguments}")).succeeds();
    Some(Perfetto::find()?.import(&sandbox.path(output)))
}

/// SQL that counts the calls of `function` that hold a thread state which meets `condition`.
fn states_in(function: &str, condition: &str) -> String {
    format!(
        "select count(distinct s.id) from slice s join thread_track t on s.track_id = t.id
         join thread_state x using (utid)
         where s.name glob '{function} (*' and x.ts >= s.ts and x.dur > 0
         and x.ts + x.dur <= s.ts + s.dur and {condition}"
    )
}

/// Checks both timeline formats of a trace of `sleeper.c`.
fn check_timelines(sandbox: &Sandbox, has_wakers: bool) {
    assert_eq!(sleeps_in(&sandbox.trace(), "nap"), 1);
    for output in ["t.json", "t.pftrace"] {
        let Some(mut imported) = import(sandbox, "", output) else { return };
        assert_eq!(imported.query(&states_in("nap", "state = 'S' and x.dur > 1e7")), "1\n");
        assert_ne!(imported.query(&states_in("spin", "state = 'R'")), "0\n", "{output}");
        let workers = "select count(*) from thread join process using (upid) \
                       where thread.name glob 'io:?\"a-1\" b' and process.name glob '*app*'";
        assert_eq!(imported.query(workers), "1\n", "{output}");
        let ours = "select tid from thread where name glob 'funtrace-*' and upid is not null";
        assert_eq!(imported.query(ours), "");
        let by_main = "waker_utid in (select utid from thread where name = 'app')";
        let woken = imported.query(&states_in("await_ping", by_main));
        assert_eq!(woken, if has_wakers { "1\n" } else { "0\n" }, "{output}");
    }
}
