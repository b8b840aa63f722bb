//! The commands that read traces, with little memory, no threads, odd names or a huge input.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;

use crate::support::{Run, Sandbox, binaries, have, is_root};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_lack_of_memory_is_an_error() {
    let sandbox = Sandbox::new();
    let header = gzip(&[&b"PROCMAPS"[..], &(1u64 << 40).to_le_bytes()].concat());
    sandbox.write("bomb.gz", [header, gzip(&[0; 1 << 20]).repeat(500)].concat());
    let limited = |command: &str| sandbox.shell(&format!("ulimit -v 150000; {command}")).fails();
    for command in ["report", "decode"] {
        let error = limited(&format!("funtrace {command} bomb.gz"));
        assert!(error.contains("bomb.gz: out of memory"), "{error}");
    }
    // Names are kept in many small allocations, none of which is allowed to fail.
    let error = limited("seq -f '%0100000.0f 1' 9999 | funtrace report -");
    assert!(error.ends_with("funtrace: out of memory\n"), "{error}");
}

#[test]
fn no_command_needs_a_thread() {
    // Root is exempt from the limit, and any other user has processes that count towards it.
    if !is_root() || !have("setpriv") || !have("prlimit") {
        return;
    }
    let sandbox = Sandbox::with_handmade_trace();
    sandbox.command("cp").arg(binaries().join("funtrace")).arg(".").succeeds();
    sandbox.shell("funtrace decode app.raw -o app.json; chmod -R a+rX .").succeeds();
    let limit = "setpriv --reuid=54329 --regid=54329 --clear-groups prlimit --nproc=1";
    for command in [
        "decode app.raw --hide leaf",
        "decode app.json --format tree",
        "report app.raw app.json",
        "diff app.raw app.raw",
        "digest app.json",
        "annotate app.raw",
        "flame app.raw -o -",
    ] {
        let limited = sandbox.shell(&format!("{limit} ./funtrace {command}")).succeeds();
        assert_eq!(limited.stdout, sandbox.funtrace(command).succeeds().stdout, "{command}");
    }
}

#[test]
fn odd_bytes_in_names_are_read_and_never_printed() {
    let sandbox = Sandbox::new();
    let name = b"odd\xff\0\r\x1b[2J\x7f\xc2\x9b\xe2\x80\xaename";
    let inputs: [(&str, &[u8], &[u8]); 5] = [
        ("folded", b"main;", b" 5\nmain;plain 3\n"),
        ("callgrind", b"events: Ir\nfn=", b"\n1 5\nfn=plain\n1 3\n"),
        ("csv", b"function,self\n\"", b"\",5\nplain,3\n"),
        ("json", br#"[{"ph":"X","ts":0,"dur":5,"name":""#, br#""}]"#),
        ("summary", br#"{"interval_start_s":0,"top_phases_ms_per_frame":{""#, b"\":1}}\n"),
    ];
    let check = |command: &str, code: i32| {
        let outcome = sandbox.funtrace(command).exits_with(code);
        let said = outcome.stdout + &outcome.stderr;
        let is_odd = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
        assert!(said.contains("odd") && !said.contains(is_odd), "{command}: {said:?}");
    };
    for (file, before, after) in inputs {
        sandbox.write(file, [before, name, after].concat());
    }
    for file in ["folded", "callgrind", "csv", "json"] {
        for format in ["table", "csv", "json", "markdown"] {
            check(&format!("report {file} --format {format}"), 0);
        }
    }
    for command in [
        "diff folded csv --format csv --all",
        "flame folded -o -",
        "digest json",
        "digest json --json",
        "digest summary",
        "decode json",
        "decode json --format tree",
        "decode json --format folded",
    ] {
        check(command, 0);
    }
    check("report odd\x1b[2J", 2);
}

#[test]
fn a_window_is_cut_out_of_a_chrome_trace() {
    let sandbox = Sandbox::new();
    let trace = r#"[{"ph":"B","name":"whole (a.py:1)","pid":1,"tid":"gpu","ts":0},
        {"ph":"X","name":"early","pid":1,"tid":7,"ts":0,"dur":100},
        {"ph":"X","name":"middle","pid":1,"tid":7,"ts":10000,"dur":100},
        {"ph":"X","name":"late","pid":1,"tid":7,"ts":20000,"dur":100},
        {"ph":"E","pid":1,"tid":"gpu","ts":30000}]"#;
    sandbox.write("in.json.gz", gzip(trace.as_bytes()));
    let cut = sandbox.funtrace("decode in.json.gz --from 9ms --to 11ms").succeeds().stdout;
    let cut: Value = serde_json::from_str(&cut).unwrap();
    let slices = cut["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
    let show = |x: &Value| format!("{} {} {} {}", x["tid"], x["name"], x["ts"], x["dur"]);
    assert_eq!(
        slices.map(show).collect::<Vec<_>>(),
        [r#"8 "whole (a.py:1)" 0.0 30000.0"#, r#"7 "middle" 10000.0 100.0"#]
    );
    assert!(sandbox.funtrace("decode in.json.gz --samples 0").fails().contains("--from"));
    assert!(sandbox.funtrace("decode in.json.gz --dry").fails().contains("a Chrome trace"));
}

#[test]
fn our_own_json_is_cut_as_its_funtrace_file_is() {
    let sandbox = Sandbox::with_handmade_trace();
    sandbox.funtrace("decode app.raw -o app.json").succeeds();
    let cut = |file| sandbox.funtrace("decode --to 25us --format tree").arg(file).succeeds().stdout;
    assert_eq!(cut("app.json"), cut("app.raw"));
}
