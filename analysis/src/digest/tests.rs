//! The words for made-up traces, in which every time and thread state is exact.

use funtrace_decoder::thread_states::{Action, Reason, Task, TaskEvent, Watch};
use funtrace_decoder::trace::{Call, Culling, Function, Notes, Thread, nest};
use proptest::prelude::*;

use super::*;

/// Writes the calls of thread 1, one after another. Times are in microseconds.
#[derive(Default)]
struct Program {
    trace: Trace,
    calls: Vec<Call>,
    now: Nanos,
}

fn task(tid: u64) -> Task {
    Task { tid, name: ["", "server", "other"][tid as usize].into() }
}

impl Program {
    /// Runs `serve` 20 times. `body` is told whether this is the slow request.
    fn serving(mut body: impl FnMut(&mut Program, bool)) -> Program {
        let mut program = Program::default();
        program.call("main", |p| (0..20).for_each(|n| p.call("serve", |p| body(p, n == 7))));
        program
    }

    fn function(&mut self, name: &str) -> FunctionId {
        let functions = &mut self.trace.functions;
        let known = functions.iter().position(|function| function.name == name);
        functions
            .extend(known.is_none().then(|| Function { name: name.into(), ..Function::default() }));
        FunctionId(known.unwrap_or(functions.len() - 1) as u32)
    }

    fn call(&mut self, name: &str, body: impl FnOnce(&mut Program)) {
        let (index, function) = (self.calls.len(), self.function(name));
        self.calls.push(Call::new(function, self.now, self.now));
        body(self);
        self.calls[index].end = self.now;
    }

    fn work(&mut self, micros: u64) {
        self.now = self.now + Nanos(micros * 1000);
    }

    fn leaf(&mut self, name: &str, micros: u64) {
        self.call(name, |p| p.work(micros));
    }

    fn happen(&mut self, tid: u64, action: Action) {
        self.trace.schedule.events.push(TaskEvent {
            time: self.now,
            cpu: 0,
            task: task(tid),
            action,
        });
    }

    /// Leaves the CPU to thread 2, which spends the time in `compact`.
    fn leave_cpu(&mut self, reason: Reason, micros: u64, is_woken: bool) {
        let (start, compact) = (self.now, self.function("compact"));
        self.happen(1, Action::Switch { reason, next: task(2) });
        self.work(micros);
        if is_woken {
            self.happen(2, Action::Wake { woken: task(1), by_interrupt: false });
        }
        self.happen(2, Action::Switch { reason: Reason::Sleep, next: task(1) });
        let calls = vec![Call::new(compact, start, self.now)];
        self.trace.threads =
            vec![Thread { pid: 1, tid: 2, name: "other".into(), calls, ..Thread::default() }];
    }

    fn watched(mut self) -> Program {
        self.trace.schedule.threads.extend([(1, 1), (2, 1)]);
        self.trace.schedule.watches.push(Watch { pid: 1, from: Nanos(0), to: self.now });
        self
    }

    fn digest(mut self) -> Timeline {
        nest(&mut self.calls);
        let thread = Thread {
            pid: 1,
            tid: 1,
            name: "server".into(),
            calls: self.calls,
            ..Thread::default()
        };
        self.trace.threads.insert(0, thread);
        let options = Options { frames: 5, top: 10, ..Options::default() };
        Timeline::new(&self.trace, &Marks::default(), None, &options).unwrap()
    }

    fn words(self) -> String {
        self.digest().cause.text.join("\n")
    }
}

#[track_caller]
fn assert_says(program: Program, words: &str) {
    let said = program.words();
    assert!(said.contains(words), "{said}");
}

#[test]
fn a_rare_call_is_named_with_its_hot_spot() {
    let program = Program::serving(|p, is_slow| {
        p.leaf("parse", 200);
        if is_slow {
            p.call("rebuild_index", |p| (0..100).for_each(|_| p.leaf("hash", 300)));
        }
    });
    assert_eq!(
        program.watched().words(),
        "`serve` took 30.2 ms against a typical 200 µs; 30.0 ms was in `rebuild_index`, running, which a typical \
         call never enters. Of that, 30.0 ms was in `hash` (100 calls). This is frame 8."
    );
}

#[test]
fn a_snapshot_of_one_call_is_about_that_call_unless_it_is_the_threads_first() {
    for (has_earlier_events, expected) in [(true, "slow_query"), (false, "tick")] {
        let mut background = Program::default();
        (0..200).for_each(|_| background.leaf("tick", 250));
        let call = Call::new(background.function("slow_query"), Nanos(0), Nanos(49_000_000));
        let thread = Thread { tid: 2, calls: vec![call], has_earlier_events, ..Thread::default() };
        background.trace.threads.push(thread);
        assert_eq!(background.digest().frames.function.unwrap(), expected);
    }
}

#[test]
fn missing_states_are_mentioned_only_for_the_call_that_lacks_them() {
    let mut program = Program::serving(|p, is_slow| {
        p.work(100);
        if is_slow {
            p.call("nap", |p| p.leave_cpu(Reason::Sleep, 50_000, true));
        }
    })
    .watched();
    program.call("serve", |p| p.leaf("quit", 9000));
    let text = program.digest().cause.text;
    assert!(text[0].contains("`nap`, asleep") && !text[0].contains("states"), "{text:?}");
    assert!(text[1].ends_with("Thread states do not cover all of this call."), "{text:?}");
}

#[test]
fn a_thread_that_logs_nothing_is_not_counted_as_busy() {
    for notes in [Notes::RUNNING, Notes::RUNNING | Notes::ENTRY_LOST] {
        let mut program = Program::serving(|p, _| p.work(100));
        let mut parked = Call::new(program.function("idle"), Nanos(0), program.now);
        parked.add_notes(notes);
        let thread = Thread { pid: 1, tid: 2, calls: vec![parked], ..Thread::default() };
        program.trace.threads.push(thread);
        // A thread that began a call while it was watched, and was never switched out, is running.
        let program = if notes == Notes::RUNNING { program } else { program.watched() };
        let threads = program.digest().threads;
        let times: Vec<_> = threads.iter().map(|times| (times.busy_ns, times.unknown_ns)).collect();
        assert_eq!(times, [(100_000, 0), (0, 100_000)]);
    }
}

#[test]
fn more_calls_differ_from_slower_calls() {
    let scanning = |rows: u64, micros: u64| {
        Program::serving(move |p, is_slow| {
            let (rows, micros) = if is_slow { (rows, micros) } else { (10, 10) };
            p.call("scan", |p| {
                for _ in 0..rows {
                    p.leaf("compare", micros);
                    p.work(30);
                }
            });
        })
    };
    assert_says(
        scanning(1000, 10).watched(),
        "39.6 ms more was in `scan`, running, which made more calls of `compare`: 1,000 against a typical 10.",
    );
    assert_says(
        scanning(10, 1000).watched(),
        "9.90 ms more was in `scan` → `compare` itself, running: slower calls, 10 averaging 1.00 ms against a \
         typical 10 averaging 10.0 µs.",
    );
}

#[test]
fn deeper_recursion_is_more_calls() {
    fn fib(p: &mut Program, n: u64) {
        p.call("fib", |p| {
            p.work(1);
            (n.saturating_sub(2)..n).filter(|_| n > 1).for_each(|n| fib(p, n));
        });
    }
    let program = Program::serving(|p, is_slow| fib(p, if is_slow { 15 } else { 5 }));
    assert_says(program, "made more calls of `fib`: 1,973 against a typical 15.");
}

fn locking(reason: Reason, is_woken: bool) -> Program {
    let program = Program::serving(|p, is_slow| {
        p.leaf("parse", 200);
        p.call("lock", |p| {
            p.work(1);
            if is_slow {
                p.leave_cpu(reason, 9000, is_woken);
            }
            p.work(1);
        });
    });
    program.watched()
}

#[test]
fn a_sleep_has_its_waker_only_if_the_trace_does() {
    assert_says(locking(Reason::Sleep, true), "9.00 ms more was in `lock` itself, asleep");
    assert_says(
        locking(Reason::Sleep, true),
        "Thread `other` (2) woke it, and had been in `compact`.",
    );
    assert_says(
        locking(Reason::Sleep, false),
        "The trace has no waker, but the sleep ended 0 ns after thread `other` (2) left `compact`.",
    );
}

#[test]
fn preemption_names_who_had_the_cpu() {
    let program = || locking(Reason::Preempted, false);
    assert_says(
        program(),
        "; 9.00 ms was spent waiting for a CPU during `lock`, preempted by `other` (2).",
    );
    let digest = program().digest();
    let wait = digest.waits.iter().find(|wait| wait.thread.name == "server").unwrap();
    assert_eq!(
        (wait.name.as_deref(), wait.time_ns, wait.frame),
        (Some("lock"), 9_000_000, Some(8))
    );
    assert_eq!(
        (digest.threads[1].waiting_ns, digest.threads[1].busy_ns),
        (9_000_000 / 20, 202_000)
    );
}

#[test]
fn noise_gets_no_cause() {
    let mut request = 0;
    let mut requests = |delay: fn(u64, u64) -> u64| {
        request = 0;
        Program::serving(|p, _| {
            request += 1;
            for (name, step) in ["parse", "lookup", "encode"].into_iter().zip(0..) {
                p.leaf(name, 100 + delay(request, step));
            }
        })
    };
    assert_says(
        requests(|_, _| 0),
        "No cause stands out. The slowest of 20 calls of `serve` took 300 µs",
    );
    assert_says(
        requests(|request, step| (request * 37 + step * 91) % 200),
        "within their usual spread",
    );
    assert_says(
        requests(|request, step| if (request, step) == (3, 1) { 400 } else { 0 }),
        "No cause stands out",
    );
    assert_says(
        requests(|request, step| if request == step * 5 + 2 { 4000 } else { 0 }),
        "scattered places",
    );
    // The same delay is a cause when it keeps to one place, or dwarfs the others.
    assert_says(
        requests(|request, step| if (request % 5, step) == (0, 1) { 4000 } else { 0 }),
        "`lookup` itself",
    );
    let outsized =
        requests(
            |request, step| {
                if request == step * 5 + 2 { [3000, 25_000, 4000][step as usize] } else { 0 }
            },
        );
    assert_says(outsized, "25.0 ms more was in `lookup` itself");
    assert_says(requests(|request, _| if request == 3 { 3000 } else { 0 }), "none stands out");
}

#[test]
fn culling_is_not_a_difference_between_frames() {
    let mut requests = 0;
    let mut program = Program::serving(|p, _| {
        requests += 1;
        p.work(100);
        (0..if requests == 1 { 200 } else { 0 }).for_each(|_| p.leaf("tiny", 1));
    });
    let function = program.function("tiny");
    program.trace.culled.push(Culling { pid: 1, function, from: Nanos(300_000), until: None });
    let digest = program.digest();
    assert_eq!(digest.culled, ["tiny"]);
    assert!(digest.cause.causes.is_empty() && digest.cause.text[0].contains("culled later"));
}

#[test]
fn a_single_frame_shows_where_its_time_went() {
    let mut program = Program::default();
    program.call("main", |p| {
        p.call("load", |p| p.leaf("parse", 6000));
        p.leaf("save", 3000);
        p.work(1000);
    });
    assert_eq!(
        program.watched().words(),
        "`main` took 10.0 ms; 6.00 ms was in `load` → `parse`, running. 3.00 ms was in `save`, running. \
         There is no typical call to compare it with."
    );
}

#[test]
fn a_cut_call_counts_only_if_it_is_slow_already() {
    let ending_after = |micros| {
        let mut program = Program::serving(|p, _| p.leaf("parse", 200));
        let last = program.calls.len();
        program.call("serve", |p| p.leaf("retry", micros));
        program.calls[last].add_notes(Notes::RUNNING);
        program
    };
    assert_says(
        ending_after(50_000),
        "`serve` took at least 50.0 ms against a typical 200 µs; 50.0 ms was in `retry`",
    );
    let frames = ending_after(50).digest().frames;
    assert_eq!((frames.count, frames.left_out), (20, 1));
}

#[test]
fn the_chosen_function_is_the_work_and_not_the_idling_between() {
    let mut program = Program::default();
    program.call("worker", |p| {
        for _ in 0..20 {
            p.leaf("next_job", 1000);
            p.call("execute", |p| (0..5).for_each(|_| p.leaf("step", 100)));
        }
    });
    assert_eq!(program.digest().frames.function.unwrap(), "execute");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_trace_has_a_digest_whose_times_add_up(
        slices in prop::collection::vec((0..3u8, 0..4usize, 0..9000u32, 0..3000u32, 0..4u8), 1..60),
        presents in prop::collection::vec(0..9000u32, 0..6),
    ) {
        let slices = slices.iter().map(|&(tid, name, ts, dur, batch)| {
            let name = ["a", "b.wait", "batch", "d"][name];
            serde_json::json!({"ph": "X", "tid": tid, "name": name, "ts": ts, "dur": dur, "args": {"batch": batch}})
        });
        let presents = presents.iter().map(|ts| serde_json::json!({"ph": "i", "tid": 0, "name": "present", "ts": ts}));
        let gpu = serde_json::json!({"ph": "M", "tid": 2, "name": "thread_name", "args": {"name": "gpu"}});
        let json = serde_json::Value::from_iter(slices.chain(presents).chain([gpu])).to_string();
        let loader = crate::Loader { keep_marks: true, ..Default::default() };
        let Ok(crate::Input::Trace(trace, marks)) = loader.read("", json.as_bytes()) else { panic!("{json}") };
        let options = Options { frames: 3, top: 3, ..Options::default() };
        let timeline = Timeline::new(&trace, &marks, None, &options).unwrap();
        let sums = timeline.threads.iter().map(|times| times.busy_ns + times.waiting_ns + times.untraced_ns);
        assert!(sums.clone().max().unwrap_or(0) - sums.min().unwrap_or(0) <= 3);
        assert!(timeline.slowest_frames.iter().all(|frame| frame.slices.iter().all(|slices| slices.time_ns <= frame.time_ns)));
        let digest = Digest { input: String::new(), body: Body::Timeline(timeline.into()), stacks: None, warnings: Vec::new() };
        assert!(digest.to_markdown().contains("## Frames") && !digest.to_json().contains("NaN"));
    }

    #[test]
    fn a_damaged_summary_is_read_or_refused(at in 0..200usize, byte: u8) {
        let mut text = br#"{"interval_start_s":0,"frame_ms":{"p99":1e308},"worker_busy_pct":{"w":null},"env":{}}
            {"interval_end_s":9,"frame_ms":{"p99":-1e308},"presents":-3,"trace_dropped":2,"env":{"A":[1]}}"#.to_vec();
        text.get_mut(at).into_iter().for_each(|place| *place = byte);
        let monitor = crate::load::Monitor::default();
        match crate::load::Stream::open(&text[..], &monitor).and_then(|stream| summary::read(stream, drop)) {
            Err(problem) => assert!(problem.to_string().starts_with("line ")),
            Ok(lines) => {
                let body = Body::Session(session::Session::new(&lines).unwrap());
                let digest = Digest { input: String::new(), body, stacks: None, warnings: Vec::new() };
                assert!(digest.to_markdown().contains("## Intervals"));
            }
        }
    }
}
