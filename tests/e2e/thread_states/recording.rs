//! Every way of recording keeps the thread states, with no privilege.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use funtrace_decoder::schedule::{Span, State};
use funtrace_decoder::trace::Nanos;

use super::{WORKER, build, check_timelines, import};
use crate::support::{Run, have, sleeps_in};

#[test]
fn perf_shows_a_sleep_inside_its_call() {
    let Some(sandbox) = build("sleeper.c", "") else { return };
    assert_eq!(sandbox.command("./app").succeeds().stderr, "");
    check_timelines(&sandbox, false);
    sandbox.funtrace("run ./app kill").env("FUNTRACE_SCHED", "perf").exits_with(137);
    check_timelines(&sandbox, false);
}

#[test]
fn a_forked_child_has_states_of_its_own() {
    let Some(sandbox) = build("sleeper.c", "") else { return };
    sandbox.shell("./app fork; cat funtrace.*.raw >> funtrace.raw").succeeds();
    assert_eq!(sleeps_in(&sandbox.trace(), "nap"), 2);
    sandbox.funtrace("run ./app fork").succeeds();
    assert_eq!(sleeps_in(&sandbox.trace(), "nap"), 2);
}

#[test]
fn a_snapshot_since_a_time_has_no_older_event() {
    let Some(sandbox) = build("sleeper.c", "") else { return };
    for command in ["./app since", "funtrace run -o other.raw ./app since"] {
        let start: u64 = sandbox.shell(command).succeeds().stdout.trim().parse().unwrap();
        let file = sandbox.read("funtrace.raw");
        let text = String::from_utf8_lossy(&file);
        let events: Vec<_> =
            text.lines().filter_map(funtrace_format::schedule::SchedEvent::parse).collect();
        assert!(!events.is_empty() && events.iter().all(|event| event.time.0 >= start));
        assert_eq!(sleeps_in(&sandbox.trace(), "nap"), 1, "{command}");
    }
}

#[test]
fn a_thread_that_never_left_its_cpu_since_the_time_shows_as_running() {
    let Some(sandbox) = build("sleeper.c", "") else { return };
    sandbox.command("./app").arg("busy").succeeds();
    let trace = sandbox.trace();
    let first = &trace.schedule.states()[&trace.threads[0].tid];
    let running = |span: &&Span| matches!(span.state, State::Running { .. });
    assert_eq!(first.iter().find(running).unwrap().start, Nanos(0));
}

#[test]
fn every_way_of_running_keeps_the_states() {
    let Some(sandbox) = build("sleeper.c", "") else { return };
    for mode in ["--whole-run", "--slowest nap"] {
        sandbox.funtrace(&format!("run {mode} ./app kill")).exits_with(137);
        let trace = sandbox.trace();
        assert_eq!((sleeps_in(&trace, "nap"), trace.schedule.losses().count()), (1, 0), "{mode}");
    }
}

#[test]
fn snapshots_join_and_selections_apply() {
    let Some(sandbox) = build("sleeper.c", "") else { return };
    sandbox.command("./app").arg("twice").succeeds();
    let whole = sandbox.trace();
    assert_eq!((sleeps_in(&whole, "nap"), whole.schedule.watches.len()), (1, 1));
    assert!(whole.schedule.events.windows(2).all(|pair| pair[0] != pair[1]));

    let worker = whole.threads.iter().find(|thread| thread.name == WORKER).unwrap().tid;
    let threads = "select distinct tid from thread_state join thread using (utid) where tid != 0";
    for arguments in [&format!("-t {worker}"), "--function await_ping"] {
        let Some(mut imported) = import(&sandbox, arguments, "t.json") else { break };
        assert_eq!(imported.query(threads), format!("{worker}\n"), "{arguments}");
    }
    if let Some(mut imported) = import(&sandbox, "--from 5ms --to 45ms", "t.json") {
        let times = "select min(ts), max(ts) from thread_state";
        assert_eq!(imported.query(&format!("{times} having min(ts) < 5e6 or max(ts) > 45e6")), "");
        assert_ne!(imported.query(times), "NULL|NULL\n");
    }

    sandbox.shell("funtrace decode funtrace.raw -o copy.raw; mv copy.raw funtrace.raw").succeeds();
    assert_eq!(sandbox.trace().schedule, whole.schedule);
    let script =
        format!("funtrace decode funtrace.raw -t {worker} -o one.raw; mv one.raw funtrace.raw");
    sandbox.shell(&script).succeeds();
    assert_eq!(sandbox.trace().schedule.threads.into_keys().collect::<Vec<_>>(), [worker]);
}

#[test]
fn lost_events_are_marked_and_the_import_stays_clean() {
    let Some(sandbox) = build("sleeper.c", "-DFUNTRACE_FTRACE_EVENTS_IN_BUF=500") else { return };
    sandbox.command("./app").arg("burst").succeeds();
    let trace = sandbox.trace();
    assert!(trace.schedule.events.len() <= 1000);
    assert_eq!((trace.schedule.losses().count(), sleeps_in(&trace, "nap")), (1, 2));
    for output in ["t.json", "t.pftrace"] {
        let Some(mut imported) = import(&sandbox, "", output) else { return };
        let marks = "select count(*) from slice where name = 'scheduler events lost'";
        assert_eq!(imported.query(marks), "1\n");
    }
}

#[test]
fn a_hung_process_and_its_core_have_states() {
    let Some(sandbox) = build("sleeper.c", "") else { return };
    let mut command = sandbox.command("./app");
    let mut app = command.arg("hang").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(app.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    sleep(Duration::from_millis(300));
    let pid = app.id();
    let mut scripts = vec![format!("funtrace snapshot {pid}")];
    if have("gcore") {
        scripts.push(format!("gcore {pid}; funtrace snapshot --core core.{pid}"));
    }
    for script in scripts {
        sandbox.shell(&script).succeeds();
        let trace = sandbox.trace();
        assert_eq!((sleeps_in(&trace, "nap"), sleeps_in(&trace, "hang")), (1, 1), "{script}");
    }
    assert!(app.wait().unwrap().success());
}

#[test]
fn a_burst_that_overruns_the_kernels_buffer_loses_its_oldest_events() {
    let Some(sandbox) = build("sleeper.c", "") else { return };
    // The supervisor is stopped while the buffer fills.
    let mut run = sandbox.funtrace("run ./app overrun");
    run.env("FUNTRACE_SCHED", "perf").env("FUNTRACE_FTRACE_EVENTS_IN_BUF", "200000").succeeds();
    let trace = sandbox.trace();
    assert_eq!((trace.schedule.losses().count(), sleeps_in(&trace, "nap")), (1, 2));
    import(&sandbox, "", "t.pftrace");
}
