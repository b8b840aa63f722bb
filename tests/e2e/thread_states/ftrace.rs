//! ftrace, which needs privilege and also shows who woke a thread.

use funtrace_decoder::schedule::{State, Waker};

use super::{WORKER, build, check_timelines, import};
use crate::support::{Run, Sandbox, kernel_allows_ftrace};

const INSTANCES: &str = "/sys/kernel/tracing/instances";

#[test]
fn ftrace_shows_who_woke_a_thread_and_leaves_no_instance() {
    if !kernel_allows_ftrace() {
        return;
    }
    let Some(sandbox) = build("sleeper.c", "") else { return };
    for (command, code) in [("FUNTRACE_SCHED=ftrace ./app", 0), ("funtrace run ./app kill", 137)] {
        let script = format!(
            "true & dead=$!; wait; mkdir -p {INSTANCES}/funtrace.$dead
             {command} & pid=$!; code=0; wait $pid || code=$?
             test ! -e {INSTANCES}/funtrace.$pid; test ! -e {INSTANCES}/funtrace.$dead; exit $code"
        );
        sandbox.shell_with_tracefs(&script).exits_with(code);
        check_timelines(&sandbox, true);

        let trace = sandbox.trace();
        let worker = trace.threads.iter().find(|thread| thread.name == WORKER).unwrap();
        let woken_by_main = trace.schedule.states()[&worker.tid].iter().any(|span| {
            matches!(&span.state, State::Asleep { waker: Some(Waker::Thread(task)), .. } if task.tid == worker.pid)
        });
        assert!(woken_by_main, "{command}");
    }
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
