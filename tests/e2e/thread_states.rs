//! Thread states, from the kernel to Perfetto's importer.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use funtrace_decoder::schedule::{Span, State, Waker};
use funtrace_decoder::symbols::Search;
use funtrace_decoder::trace::Nanos;
use funtrace_decoder::{Recording, Selection, Trace};

use crate::support::{FUNTRACE, Imported, Perfetto, Run, Sandbox, have, program, skip};

const WORKER: &str = "io: \"a-1\" b";
const INSTANCES: &str = "/sys/kernel/tracing/instances";

/// A sandbox with the program as `app`, if this machine has perf.
fn build(source: &str, flags: &str) -> Option<Sandbox> {
    let sandbox = Sandbox::new();
    sandbox
        .funtrace(&format!("cc gcc -O1 -g -pthread -DFUNTRACE_GC_MAX_AGE_MS=600000 -o app {flags}"))
        .arg(program(source))
        .succeeds();
    let refusal = sandbox.funtrace("run true").env("FUNTRACE_SCHED", "perf").succeeds().stderr;
    let is_refused = refusal.contains("no thread states");
    if is_refused {
        skip(refusal.trim());
    }
    (!is_refused).then_some(sandbox)
}

fn is_root() -> bool {
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        skip("this needs root");
    }
    is_root
}

/// A script that runs with a tracefs that nobody else sees.
fn with_tracefs(sandbox: &Sandbox, script: &str) -> Option<Command> {
    let wrap = |script| {
        let mount =
            "mountpoint -q /sys/kernel/tracing || mount -t tracefs nodev /sys/kernel/tracing";
        let mut command = sandbox.shell("exec unshare -m sh -ec \"$0\"");
        command.arg(format!("{mount}\n{script}"));
        command
    };
    let probe = wrap("FUNTRACE_SCHED=ftrace funtrace run true").outcome();
    let works = probe.code == 0 && !probe.stderr.contains("no thread states");
    if !works {
        skip(probe.stderr.trim());
    }
    works.then(|| wrap(script))
}

fn trace(sandbox: &Sandbox) -> Trace {
    let recording = Recording::open(&sandbox.path("funtrace.raw")).unwrap();
    recording.trace(&Selection::default(), &Search::default()).unwrap()
}

/// How many calls of the function hold a sleep of most of 20 ms.
fn sleeps_in(trace: &Trace, function: &str) -> usize {
    let states = trace.schedule.states();
    let calls = trace.threads.iter().flat_map(|thread| {
        let calls = thread.calls.iter().filter(|call| trace[call.function].name == function);
        calls.filter(|call| {
            states.get(&thread.tid).into_iter().flatten().any(|span| {
                matches!(span.state, State::Asleep { .. })
                    && (call.start <= span.start && span.end <= call.end)
                    && (span.end - span.start).0 > 10_000_000
            })
        })
    });
    calls.count()
}

fn import(sandbox: &Sandbox, arguments: &str, output: &str) -> Option<Imported> {
    sandbox.funtrace(&format!("decode funtrace.raw -o {output} {arguments}")).succeeds();
    Some(Perfetto::find()?.import(&sandbox.path(output)))
}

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
    assert_eq!(sleeps_in(&trace(sandbox), "nap"), 1);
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

#[test]
fn perf_shows_a_sleep_inside_its_call() {
    let Some(sandbox) = build("sleeper.c", "") else { return };
    assert_eq!(sandbox.command("./app").succeeds().stderr, "");
    check_timelines(&sandbox, false);
    sandbox.funtrace("run ./app kill").env("FUNTRACE_SCHED", "perf").exits_with(137);
    check_timelines(&sandbox, false);
}

#[test]
fn perf_works_for_an_ordinary_user_with_no_memory_to_lock() {
    let Some(sandbox) = build("sleeper.c", "").filter(|_| is_root() && have("setpriv")) else {
        return;
    };
    let paranoia = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    if paranoia.trim().parse::<i32>().unwrap() > 2 {
        return skip("this kernel keeps perf for root");
    }
    fs::set_permissions(sandbox.dir(), fs::Permissions::from_mode(0o777)).unwrap();
    fs::copy(FUNTRACE, sandbox.path("funtrace")).unwrap();
    let as_user = "ulimit -l 0; HOME=$PWD XDG_CACHE_HOME=$PWD setpriv --reuid 4321 --regid 4321 --clear-groups";
    for command in ["./app", "./funtrace run ./app kill || true"] {
        sandbox.shell(&format!("rm -f funtrace.raw; {as_user} {command}")).succeeds();
        assert_eq!(sleeps_in(&trace(&sandbox), "nap"), 1, "{command}");
    }
}

#[test]
fn ftrace_shows_who_woke_a_thread_and_leaves_no_instance() {
    let Some(sandbox) = build("sleeper.c", "") else { return };
    for (command, code) in [("FUNTRACE_SCHED=ftrace ./app", 0), ("funtrace run ./app kill", 137)] {
        let script = format!(
            "true & dead=$!; wait; mkdir -p {INSTANCES}/funtrace.$dead
             {command} & pid=$!; code=0; wait $pid || code=$?
             test ! -e {INSTANCES}/funtrace.$pid; test ! -e {INSTANCES}/funtrace.$dead; exit $code"
        );
        let Some(mut script) = with_tracefs(&sandbox, &script) else { return };
        script.exits_with(code);
        check_timelines(&sandbox, true);

        let trace = trace(&sandbox);
        let worker = trace.threads.iter().find(|thread| thread.name == WORKER).unwrap();
        let woken_by_main = trace.schedule.states()[&worker.tid].iter().any(|span| {
            matches!(&span.state, State::Asleep { waker: Some(Waker::Thread(task)), .. } if task.tid == worker.pid)
        });
        assert!(woken_by_main, "{command}");
    }
}

#[test]
fn a_forked_child_has_states_of_its_own() {
    let Some(sandbox) = build("sleeper.c", "") else { return };
    sandbox.shell("./app fork; cat funtrace.*.raw >> funtrace.raw").succeeds();
    assert_eq!(sleeps_in(&trace(&sandbox), "nap"), 2);
    sandbox.funtrace("run ./app fork").succeeds();
    assert_eq!(sleeps_in(&trace(&sandbox), "nap"), 2);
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
        assert_eq!(sleeps_in(&trace(&sandbox), "nap"), 1, "{command}");
    }
}

#[test]
fn a_thread_that_never_left_its_cpu_since_the_time_shows_as_running() {
    let Some(sandbox) = build("sleeper.c", "") else { return };
    sandbox.command("./app").arg("busy").succeeds();
    let trace = trace(&sandbox);
    let first = &trace.schedule.states()[&trace.threads[0].tid];
    let running = |span: &&Span| matches!(span.state, State::Running { .. });
    assert_eq!(first.iter().find(running).unwrap().start, Nanos(0));
}

#[test]
fn every_way_of_running_keeps_the_states() {
    let Some(sandbox) = build("sleeper.c", "") else { return };
    for mode in ["--whole-run", "--slowest nap"] {
        sandbox.funtrace(&format!("run {mode} ./app kill")).exits_with(137);
        let trace = trace(&sandbox);
        assert_eq!((sleeps_in(&trace, "nap"), trace.schedule.losses().count()), (1, 0), "{mode}");
    }
}

#[test]
fn snapshots_join_and_selections_apply() {
    let Some(sandbox) = build("sleeper.c", "") else { return };
    sandbox.command("./app").arg("twice").succeeds();
    let whole = trace(&sandbox);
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
    assert_eq!(trace(&sandbox).schedule, whole.schedule);
    let script =
        format!("funtrace decode funtrace.raw -t {worker} -o one.raw; mv one.raw funtrace.raw");
    sandbox.shell(&script).succeeds();
    assert_eq!(trace(&sandbox).schedule.threads.into_keys().collect::<Vec<_>>(), [worker]);
}

#[test]
fn lost_events_are_marked_and_the_import_stays_clean() {
    let Some(sandbox) = build("sleeper.c", "-DFUNTRACE_FTRACE_EVENTS_IN_BUF=500") else { return };
    sandbox.command("./app").arg("burst").succeeds();
    let trace = trace(&sandbox);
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
    let from_core = format!("gcore {pid}; funtrace snapshot --core core.{pid}");
    for script in
        [format!("funtrace snapshot {pid}")].into_iter().chain(have("gcore").then_some(from_core))
    {
        sandbox.shell(&script).succeeds();
        let trace = trace(&sandbox);
        assert_eq!((sleeps_in(&trace, "nap"), sleeps_in(&trace, "hang")), (1, 1), "{script}");
    }
    assert!(app.wait().unwrap().success());
}

#[test]
fn settings_turn_the_thread_off_and_a_failure_costs_one_line() {
    let Some(sandbox) = build("sched_host.c", "") else { return };
    let run = |prefix: &str| sandbox.shell(&format!("{prefix} ./app threads")).succeeds();
    assert_eq!(run("").stdout, "Name:\tapp\nName:\tfuntrace-sched\n");
    assert_eq!(run("funtrace run").stdout, "Name:\tapp\n");
    for setting in ["FUNTRACE_SCHED=off", "FUNTRACE_FTRACE_EVENTS_IN_BUF=0"] {
        assert_eq!(run(setting).stdout, "Name:\tapp\n");
        assert_eq!(trace(&sandbox).schedule, Default::default());
    }
    assert_eq!(run("FUNTRACE_SCHED=fast").stderr.lines().count(), 1);
    assert_eq!(sleeps_in(&trace(&sandbox), "nap"), 1);

    // One descriptor is enough for the loader, and too few for ftrace even where tracefs is mounted.
    let starved = "rm funtrace.raw; exec 0<&- ; ulimit -n 1; FUNTRACE_SCHED=ftrace";
    let failure = sandbox.shell(&format!("{starved} exec ./app nap")).succeeds().stderr;
    assert!(failure.starts_with("funtrace: no thread states: "), "{failure}");
    assert_eq!(failure.lines().count(), 1, "{failure}");
    assert!(!trace(&sandbox).threads.is_empty());
}

#[test]
fn the_thread_stays_out_of_the_programs_way() {
    for flags in ["", "-static"] {
        let Some(sandbox) = build("sched_host.c", flags) else { return };
        for deed in ["descriptors", "unshare"] {
            let run = |source| {
                sandbox.command("./app").arg(deed).env("FUNTRACE_SCHED", source).succeeds()
            };
            assert_eq!(run("off").stdout, run("auto").stdout, "{deed}");
            assert_eq!(sleeps_in(&trace(&sandbox), "nap"), 1, "{deed}");
        }
        sandbox.command("./app").arg("exit").exits_with(7);
    }
}

#[test]
fn the_thread_gives_up_root_with_the_program() {
    let Some(sandbox) = build("sched_host.c", "").filter(|_| is_root()) else { return };
    fs::set_permissions(sandbox.dir(), fs::Permissions::from_mode(0o777)).unwrap();
    let listed = sandbox.command("./app").arg("setuid").succeeds().stdout;
    let lines: Vec<_> = listed.lines().collect();
    assert_eq!((lines.len(), lines[0]), (8, "Uid:\t1234\t1234\t1234\t1234"));
    assert!(lines.chunks(2).all(|threads| threads[0] == threads[1]), "{listed}");
    assert_eq!(sleeps_in(&trace(&sandbox), "nap"), 1);
}

#[test]
fn a_plugin_sees_the_threads_that_were_there_before_it() {
    let Some(sandbox) = build("sleeper.c", "-shared -fPIC").filter(|_| have("python3")) else {
        return;
    };
    let host = "import concurrent.futures as f, ctypes
with f.ThreadPoolExecutor(1) as pool:
    pool.submit(int).result()
    plugin = ctypes.CDLL('./app')
    pool.submit(plugin.nap).result()
    plugin.nap()
plugin.main(1, None)";
    sandbox
        .command("python3")
        .args(["-c", host])
        .env("FUNTRACE_GC_MAX_AGE_MS", "600000")
        .succeeds();
    assert_eq!(sleeps_in(&trace(&sandbox), "nap"), 3);
}

#[test]
fn the_kernels_own_text_in_a_file_of_yosefk_funtrace_gives_states() {
    let switch = |time: u64, from: (&str, u32), state: &str, to: (&str, u32)| {
        let ((name, tid), (next, next_tid)) = (from, to);
        format!(
            "{name:>16}-{tid:<7} [001] d..2. {time}: sched_switch: prev_comm={name} prev_pid={tid} \
             prev_prio=120 prev_state={state} ==> next_comm={next} next_pid={next_tid} next_prio=120\n"
        )
    };
    let (app, hog, other) = (("app", 100), ("a hog", 7), ("other", 8));
    let text = [
        switch(900, other, "S", app),
        switch(1010, app, "D", hog),
        "  other-8 [000] d..3. 1030: sched_waking: comm=app pid=100 prio=120 target_cpu=001\n"
            .into(),
        switch(1040, other, "R", app),
        switch(1050, app, "R+", hog),
        switch(1060, hog, "S", app),
        switch(1070, app, "S", hog),
        "CPU:1 [LOST 5 EVENTS]\n".into(),
        switch(1090, hog, "S", app),
    ]
    .concat();
    let sandbox = Sandbox::with_handmade_trace();
    let snapshot = sandbox.handmade_snapshot(&[(100, "+main 1000 -main 1100")]);
    let (body, end) = snapshot.split_at(snapshot.len() - 16);
    let length = text.len().to_le_bytes();
    sandbox.write("funtrace.raw", [body, b"FTRACETX", &length, text.as_bytes(), end].concat());
    let states = "select ts / 1000, state from thread_state join thread using (utid)
                  where tid = 100 order by ts";
    let expected = "0|Running\n10|D\n30|R\n40|Running\n50|R\n60|Running\n70|S\n90|Running\n100|I\n";
    for output in ["t.json", "t.pftrace"] {
        let Some(mut imported) = import(&sandbox, "", output) else { return };
        assert_eq!(imported.query(states), expected, "{output}");
        let others =
            "select ts / 1000, dur / 1000 from sched join thread using (utid) where tid = 7";
        assert_eq!(imported.query(others), "50|10\n", "{output}");
    }
}

#[test]
fn a_burst_that_overruns_the_kernels_buffer_loses_its_oldest_events() {
    let Some(sandbox) = build("sleeper.c", "") else { return };
    // The supervisor is stopped while the buffer fills.
    let mut run = sandbox.funtrace("run ./app overrun");
    run.env("FUNTRACE_SCHED", "perf").env("FUNTRACE_FTRACE_EVENTS_IN_BUF", "200000").succeeds();
    let trace = trace(&sandbox);
    assert_eq!((trace.schedule.losses().count(), sleeps_in(&trace, "nap")), (1, 2));
    import(&sandbox, "", "t.pftrace");
}
