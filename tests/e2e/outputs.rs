//! Each output format, from traces made by hand. Timelines go through the real importer.

use funtrace_decoder::output::{Format, Naming};
use funtrace_decoder::trace::{
    Call, Culling, Function, FunctionId, Nanos, Notes, Process, SourceLine, Thread, Trace, nest,
};
use serde_json::{Value, json};

use crate::support::{Imported, Perfetto, Run, Sandbox};

const ODD_NAME: &str = "odd \"é\\;\n\x1b[31m\x7f";

fn function(name: &str, file: Option<&str>) -> Function {
    let source = file.map(|file| SourceLine { file: file.into(), line: 3 });
    Function { name: name.into(), source, module: Some("/bin/app".into()), address: 0x1a0 }
}

fn thread(tid: u64, calls: impl IntoIterator<Item = (u32, u64, u64)>) -> Thread {
    let call = |(id, start, end)| Call::new(FunctionId(id), Nanos(start), Nanos(end));
    let mut calls: Vec<Call> = calls.into_iter().map(call).collect();
    nest(&mut calls);
    Thread { pid: 7, tid, name: format!("worker {tid}"), calls, ..Thread::default() }
}

/// A trace with one of everything.
fn sample() -> Trace {
    let mut main =
        thread(7, [(0, 0, 90_000), (1, 1_001, 2_500), (2, 1_001, 2_500), (1, 50_000, 50_007)]);
    main.calls[0].add_notes(Notes::ENTRY_LOST | Notes::RUNNING);
    main.gaps.push((Nanos(3_000), Nanos(40_000)));
    Trace {
        functions: vec![
            function("main", Some("a.c")),
            function("step(int)", Some("a.c")),
            function("tiny", None),
        ],
        processes: vec![Process { pid: 7, name: "app --fast".into() }],
        threads: vec![main, thread(8, [(0, 10, 30), (1, 15, 20)])],
        culled: vec![Culling {
            pid: 7,
            function: FunctionId(2),
            from: Nanos(2_600),
            until: Some(Nanos(9_000)),
        }],
        warnings: vec!["the file is cut short".into()],
        ..Trace::default()
    }
}

fn bytes(trace: &Trace, format: Format) -> Vec<u8> {
    let mut bytes = Vec::new();
    format.write(trace, Naming::default(), &mut bytes).unwrap();
    bytes
}

fn text(trace: &Trace, format: Format) -> String {
    String::from_utf8(bytes(trace, format)).unwrap()
}

fn json(trace: &Trace) -> Value {
    serde_json::from_slice(&bytes(trace, Format::Json)).unwrap()
}

/// The trace as Perfetto has it, from the JSON and then from the protobuf.
fn imports(trace: &Trace) -> Vec<Imported> {
    let Some(perfetto) = Perfetto::find() else { return Vec::new() };
    let import = |format| perfetto.import(&Sandbox::new().write("trace", bytes(trace, format)));
    [Format::Json, Format::Perfetto].map(import).into()
}

#[test]
fn tree_shows_everything() {
    let expected = "\
process 7: app --fast
warning: the file is cut short
culled in process 7 from 2.600 us to 9.000 us: tiny (??:0)

thread 7 of process 7: worker 7
  main (a.c:3)  90.000 us at 0.000  [entry lost, still running]
    step(int) (a.c:3)  1.499 us at 1.001
      tiny (??:0)  1.499 us at 1.001
  ... events lost from 3.000 us to 40.000 us
    step(int) (a.c:3)  0.007 us at 50.000

thread 8 of process 7: worker 8
  main (a.c:3)  0.020 us at 0.010
    step(int) (a.c:3)  0.005 us at 0.015
";
    assert_eq!(text(&sample(), Format::Tree), expected);
}

#[test]
fn many_cullings_come_after_the_calls_of_a_tree() {
    let mut trace = sample();
    trace.culled = vec![trace.culled[0].clone(); 6];
    let tree = text(&trace, Format::Tree);
    let (before, after) = tree.split_once("thread 8").unwrap();
    assert!(before.contains("6 cullings") && !before.contains("culled in"), "{tree}");
    assert_eq!(after.matches("culled in").count(), 6);
}

#[test]
fn folded_merges_threads_and_says_what_it_cannot_show() {
    let expected = "main 88509\nmain;step(int) 12\nmain;step(int);tiny 1499\n";
    assert_eq!(text(&sample(), Format::Folded), expected);
    let omissions = Format::Folded.omissions(&sample()).join("\n");
    for fact in ["\"entry lost\": 1", "\"still running\": 1", "were lost: 1", "their callers: 1"] {
        assert!(omissions.contains(fact), "{omissions}");
    }
}

#[test]
fn timelines_show_everything() {
    for mut imported in imports(&sample()) {
        let calls = imported.query(
            "select process_name, thread_name, depth, name, ts, dur, coalesce(
                 extract_arg(arg_set_id, 'args.note'), extract_arg(arg_set_id, 'debug.note'), '')
             from (select s.*, t.name thread_name, p.name process_name from slice s
                   join thread_track k on k.id = track_id join thread t using (utid)
                   join process p using (upid))
             where category is null order by thread_name, ts, depth",
        );
        let expected = "\
app --fast|worker 7|0|main (a.c:3)|0|90000|entry lost, still running
app --fast|worker 7|1|step(int) (a.c:3)|1001|1499|
app --fast|worker 7|2|tiny (??:0)|1001|1499|
app --fast|worker 7|1|step(int) (a.c:3)|50000|7|
app --fast|worker 8|0|main (a.c:3)|10|20|
app --fast|worker 8|1|step(int) (a.c:3)|15|5|
";
        assert_eq!(calls, expected);
        let expected = "\
warning: the file is cut short|0|0
culled: tiny (??:0)|2600|0
events lost: worker 7 7|3000|37000
restored: tiny (??:0)|9000|0
";
        let marks = "select name, ts, dur from slice where category = 'funtrace' order by ts";
        assert_eq!(imported.query(marks), expected);
    }
}

#[test]
fn timelines_stop_at_the_depth_that_perfetto_can_show() {
    let dive = (0..3000).map(|depth| (1, depth, 10_000 - depth));
    let trace = Trace { threads: vec![thread(7, dive.chain([(0, 20_000, 20_001)]))], ..sample() };
    for mut imported in imports(&trace) {
        let shape = "select count(*), max(depth), max(ts + dur) from slice where category is null";
        assert_eq!(imported.query(shape), "513|511|20001\n");
        let notes = "select depth, string_value from slice join args using (arg_set_id)
                     where key like '%.note'";
        assert_eq!(imported.query(notes), "511|deeper calls not shown: 2488\n");
    }
    assert!(Format::Json.omissions(&trace)[0].contains("512 levels: 2488"));
    assert!(text(&trace, Format::Tree).contains(" [depth 2999] step(int)"));
}

#[test]
fn odd_names_and_sources_stay_text() {
    let sandbox = Sandbox::new();
    let source = sandbox.write("odd.c", b"\x7f\x01 \xff\r\n\"two\"\n");
    let source = source.to_str().unwrap();
    let mut trace = sample();
    trace.functions[0] = function(ODD_NAME, Some(source));
    trace.functions[1].name = "long".repeat(100);
    (trace.threads[0].name, trace.processes[0].name) = (ODD_NAME.into(), ODD_NAME.into());
    trace.warnings = vec![ODD_NAME.into()];

    let expected = json!({
        "files": { source: ["\x7f\x01 \u{fffd}\r\n\"two\"\n", 2] },
        "functions": { format!("{ODD_NAME} ({source}:3)"): [source, 3] },
    });
    assert_eq!(json(&trace)["file_info"], expected);
    for mut imported in imports(&trace) {
        assert_eq!(
            imported.query("select count(*) from slice where name glob 'odd \"é\\;*'"),
            "2\n"
        );
        assert_eq!(imported.query("select count(*) from slice where length(name) = 408"), "3\n");
    }
    assert!(text(&trace, Format::Folded).starts_with("odd \"é\\:\\n\\u{1b}[31m\\u{7f} 88509\n"));
    assert!(!text(&trace, Format::Tree).contains(['\x1b', '\x7f']));
}

#[test]
fn only_regular_text_files_of_bounded_size_are_embedded() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkfifo fifo; mkdir dir; yes | head -c 17M > huge; cp /bin/sh binary").succeeds();
    for name in ["fifo", "dir", "huge", "binary", "absent", "/dev/zero"] {
        let mut trace = sample();
        trace.functions[0] = function("main", sandbox.path(name).to_str());
        assert_eq!(json(&trace)["file_info"], json!({ "files": {}, "functions": {} }), "{name}");
    }
}

#[test]
fn many_calls_keep_their_order() {
    let calls = || (0..10_000).map(|index| (1, index * 1000, index * 1000 + 5));
    let trace = Trace { threads: vec![thread(7, calls()), thread(8, calls())], ..sample() };
    let json = json(&trace);
    let events = json["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
    let found = events.map(|event| (event["tid"].as_u64().unwrap(), event["ts"].as_f64().unwrap()));
    assert!(
        found
            .eq([7, 8].into_iter().flat_map(|tid| (0..10_000).map(move |ts| (tid, f64::from(ts)))))
    );
}

#[test]
fn a_failed_write_ends_the_output() {
    let trace =
        Trace { threads: vec![thread(7, (0..50_000).map(|at| (1, at, at + 1)))], ..sample() };
    for format in [Format::Json, Format::Perfetto, Format::Tree] {
        let mut little_room = &mut [0u8; 1000][..];
        assert!(format.write(&trace, Naming::default(), &mut little_room).is_err());
    }
}

#[test]
fn an_empty_trace_is_valid_json() {
    assert_eq!(json(&Trace::default())["traceEvents"], json!([]));
}
