//! What each text format means, and what its faults are called.

use funtrace_analysis::load::run_line;
use funtrace_analysis::{Cost, Input};
use funtrace_decoder::trace::{Call, Culling, Function, FunctionId, Nanos, Notes, Thread, Trace};

use crate::*;

#[test]
fn chrome_events_nest_in_any_order() {
    let expected = ["main,1,6500,10000", "café 😀,1,3500,3500", "draw,render,2000,2000"];
    assert_eq!(rows(load(CHROME), columns("function thread self total")), expected);
}

#[test]
fn chrome_marks_are_kept_on_request() {
    let loader = Loader { keep_marks: true, ..Loader::default() };
    let Ok(Input::Trace(_, marks)) = loader.read("in", CHROME.as_bytes()) else { panic!() };
    let (instant, counter, batch) = (marks.instants[0], marks.counters[0], marks.batches[0]);
    assert_eq!(
        (&marks.names[instant.name], instant.time, instant.present),
        ("present", Nanos(4000), Some(12))
    );
    assert_eq!((&marks.names[counter.series], counter.value), ("ms", 0.25));
    assert_eq!((batch.start, batch.end, batch.batch), (Nanos(2000), Nanos(5500), 7));
}

#[test]
fn frame_and_batch_numbers_may_have_a_decimal_point() {
    let text = r#"[{"ph":"i","ts":0,"args":{"present":12.0}},{"ph":"i","ts":1,"args":{"present":12.5}},
        {"ph":"X","ts":0,"dur":1,"args":{"batch":7.0}}]"#;
    let loader = Loader { keep_marks: true, ..Loader::default() };
    let Ok(Input::Trace(_, marks)) = loader.read("in", text.as_bytes()) else { panic!() };
    assert_eq!([marks.instants[0].present, marks.instants[1].present], [Some(12), None]);
    assert_eq!(marks.batches[0].batch, 7);
}

#[test]
fn chrome_times_are_exact_at_any_magnitude() {
    for base in ["", "-", "1700000000000000", "1700000000000000000000"] {
        let (early, late) = if base == "-" { ("5.003", "5.002") } else { ("5.001", "5.002") };
        let text = format!(
            r#"[{{"ph":"B","ts":{base}{early},"name":"a"}},{{"ph":"E","ts":{base}{late}}}"#
        );
        assert_eq!(rows(load(text), columns("self")), ["1,a"], "{base}");
    }
}

#[test]
fn each_defect_in_a_chrome_trace_gets_a_warning() {
    let profile = load(
        r#"[{"ph":"E","ts":0},{"ph":"X","ts":1,"dur":4,"name":"a"},{"ph":"X","ts":3,"dur":4,"name":"b"},
            {"ph":"B","ts":8,"name":"open"},{"ph":"i","ts":9},{"ph":"X","ts":2,"name":"c"},{"ph":"X","ts"#,
    );
    let warnings = profile.warnings.join("\n");
    for defect in ["cut short; the events before", "1 E event", "1 B event", "no `dur`", "overlap"]
    {
        assert!(warnings.contains(defect), "{defect} in {warnings}");
    }
    assert_eq!(
        rows(profile, columns("self p50 untimed")),
        ["2000,4000,0,a", "2000,,1,b", "1000,,1,open"]
    );
}

#[test]
fn uftraces_threads_and_preemptions_are_understood() {
    let text = r#"[{"ts":0,"ph":"M","pid":8,"name":"thread_name","args":{"name":"worker"}},
        {"ts":0,"ph":"B","pid":7,"name":"main"}, {"ts":1,"ph":"E","pid":7,"name":"linux:schedule"},
        {"ts":2,"ph":"B","pid":7,"name":"linux:schedule"}, {"ts":5,"ph":"E","pid":7,"name":"linux:schedule"},
        {"ts":9,"ph":"E","pid":7,"name":"main"}, {"ts":0,"dur":1,"ph":"X","pid":7,"tid":8,"name":"work"}]"#;
    let expected = ["main,7,6000,9000", "linux:schedule,7,3000,3000", "work,worker (8),1000,1000"];
    assert_eq!(rows(load(text), columns("function thread self total")), expected);
}

#[test]
fn a_missing_tid_pairs_with_zero() {
    let text = r#"[{"ts":0,"ph":"B","pid":7,"tid":0,"name":"f"}, {"ts":1,"ph":"E","pid":7}]"#;
    assert_eq!(rows(load(text), columns("function thread max")), ["f,0,1000"]);
}

#[test]
fn collapsed_stacks_count_recursion_once() {
    let expected =
        ["90.78,90.78,read", "12,46,parse file (a.py:3)", "0,102.78,main", "0,56.78,walk"];
    assert_eq!(rows(load(COLLAPSED), columns("self total")), expected);
    assert_eq!(rows(load("thread;self;Self::run;work 5"), columns("self"))[0], "5,work");
    assert_eq!(
        rows(load("[unknown];a 1\n{main};#b 2\n#c;d 3"), columns("self"))[..3],
        ["3,d", "2,#b", "1,a"]
    );
}

#[test]
fn runs_read_back_and_survive_a_cut_one() {
    let line = run_line(&load("main;a 3\nmain;b 4")).unwrap();
    let file = format!("{line}{}\n{line}", &line[..40]);
    let runs = Loader::default().read("in", file.as_bytes()).unwrap().into_runs();
    assert_eq!(runs[0].warnings, ["in: line 2: a run was cut short, and is left out"]);
    assert_eq!(
        runs.into_iter().map(csv).collect::<Vec<_>>(),
        vec![csv(load("main;a 3\nmain;b 4")); 2]
    );
}

#[test]
fn guesses_are_not_passed_off_as_latencies() {
    let call = |start, end, notes| {
        let mut call = Call::new(FunctionId(0), Nanos(start), Nanos(end));
        call.add_notes(notes);
        call
    };
    let calls = vec![
        call(0, 100, Notes::ENTRY_LOST),
        call(100, 107, Notes::UNWOUND),
        call(200, 300, Notes::SUSPENDED),
        call(400, 500, Notes::RESUMED),
        call(500, 600, Notes::RUNNING),
    ];
    let profile = Profile::from_trace(&Trace {
        functions: ["f", "tiny"]
            .map(|name| Function { name: name.into(), ..Function::default() })
            .into(),
        threads: vec![Thread { calls, ..Thread::default() }],
        culled: vec![Culling { pid: 0, function: FunctionId(1), from: Nanos(0), until: None }],
        ..Trace::default()
    });
    assert_eq!(profile.total(Default::default()), Cost::from(407));
    assert_eq!(rows(profile, columns("calls untimed max note")), ["4,3,7,,f", "0,,,culled,tiny"]);
}

#[test]
fn a_bad_file_gets_its_name_the_place_and_the_cause() {
    let deep = format!(r#"[{{"args":{}"#, "[".repeat(100_000));
    let cases = [
        (" \n", "in: it is empty"),
        ("\x7fELF\0\0\0\0", "in: it is not a FUNTRACE file"),
        ("hello world", "in: line 1: `hello world` is not the start of"),
        ("a 1\r\n\r\nb -2", "in: line 3: expected a stack and a count"),
        (r#"{"name": "x"}"#, "it has no `traceEvents`"),
        ("[{\"ph\":\"X\"},\n{\"ph\" 1}]", "in: line 2, byte 19: expected `:`"),
        (r#"[{"ph":"B","ts":"soon"}]"#, "`ts` is `soon`, which is not a time"),
        (r#"[{"ph":"B","ts":0},{"ph":"E","ts":1e20}]"#, "limit of 292 years"),
        (r#"[{"ph":"B","ts":0}] x"#, "expected the end of the trace"),
        (r#"[{"ph":"#, "cut short"),
        (&deep, "nested deeper than the limit of 256"),
        ("events: Ir\nfn=(3)\n", "in: line 2: function (3) is used before it is named"),
        ("events: Ir\nfn=f\n1 2 3\n", "in: line 3: there are more costs than events"),
        ("function,self\nf,1\ng,many\n", "in: line 3: expected a number under `self`"),
        ("PERFILE2h\0\0\0\0\0\0\0", "in: byte 0: the perf.data header is damaged"),
    ];
    for (input, message) in cases {
        let error = try_load(input).map(csv).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn an_endless_line_is_refused() {
    let error = Loader::default().read("in", std::io::repeat(b'a')).unwrap_err();
    assert!(error.to_string().ends_with("the limit of 64 MiB"), "{error}");
}
