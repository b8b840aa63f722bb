//! The flags and the failures of `funtrace decode`.

use std::fs;

use crate::support::{Perfetto, Run, Sandbox, have};

const FOLDED: &str = "leaf 7\nmain 60\nmain;step 38\nmain;step;leaf 2\nstep 40\n";

/// The stacks that `decode` gives with these arguments, in microseconds.
fn stacks(sandbox: &Sandbox, arguments: &str) -> String {
    let folded = sandbox.funtrace(&format!("decode --format folded {arguments}")).succeeds().stdout;
    folded.replace("000\n", "\n")
}

fn stdout(sandbox: &Sandbox, script: &str) -> String {
    sandbox.shell(script).succeeds().stdout.replace(sandbox.dir().to_str().unwrap(), ".")
}

fn many_calls(sandbox: &Sandbox) -> Vec<u8> {
    let call = |at: u64| format!("+step {} -step {} ", 1000 + at * 3, 1001 + at * 3 + at % 2);
    sandbox.handmade_snapshot(&[(100, &(0..20_000).map(call).collect::<String>())])
}

#[test]
fn both_programs_put_all_snapshots_on_one_timeline() {
    let sandbox = Sandbox::with_handmade_trace();
    let json = stdout(&sandbox, "funtrace-decode app.raw");
    assert_eq!(json, stdout(&sandbox, "funtrace decode app.raw"));
    for expected in [
        r#"{"ph":"X","pid":100,"tid":100,"ts":10.000,"dur":40.000,"name":"step (./app.c:2)"}"#,
        r#"{"ph":"X","pid":100,"tid":101,"ts":4000.000,"dur":7.000,"name":"leaf (./app.c:1)"}"#,
        r#""step (./app.c:2)":["./app.c",2]"#,
    ] {
        assert!(json.contains(expected), "{json}");
    }
    assert!(stdout(&sandbox, "funtrace-decode --version").starts_with("funtrace-decode "));
}

#[test]
fn flags_select_events_and_filter_calls() {
    let sandbox = Sandbox::with_handmade_trace();
    for (flags, expected) in [
        ("", FOLDED),
        ("-s 1", "leaf 7\n"),
        ("--samples 1,0", FOLDED),
        ("-t 101", "leaf 7\nstep 40\n"),
        ("-t 101 --threads 100", FOLDED),
        ("-t 101 --oldest-event-time 2000", "leaf 7\n"),
        ("-s 0 -t 101 -m 20", ""),
        ("-s 0 -t 101 --max-event-age 70", "step 40\n"),
        ("--from 60us --to 1ms", "main 100\nstep 40\n"),
        ("--min-duration 41us", "main 100\n"),
        ("--max-depth 1", "leaf 7\nmain 100\nstep 40\n"),
        ("--function step", "step 78\nstep;leaf 2\n"),
        ("--hide step", "leaf 7\nmain 98\nmain;leaf 2\n"),
        (r"--source app\.c$", FOLDED),
        ("--hide-source app", ""),
    ] {
        assert_eq!(stacks(&sandbox, &format!("app.raw {flags}")), expected, "{flags}");
    }
}

#[test]
fn a_wrapped_ring_with_unused_entries_is_put_in_order() {
    let sandbox = Sandbox::with_handmade_trace();
    let ring = "-step 1050 -main 1100 +main 0 +main 1000 +step 1010";
    sandbox.write("ring.raw", sandbox.handmade_snapshot(&[(100, ring)]));
    assert_eq!(stacks(&sandbox, "ring.raw"), "main 60\nmain;step 40\n");
}

#[test]
fn flags_add_modules_and_keep_raw_times() {
    let sandbox = Sandbox::with_handmade_trace();
    let address = stdout(&sandbox, "nm app | sed -n 's/^0*//; s/ T leaf//p'");
    let line = format!("leaf [0x{} in ./app] (./app.c:1)  7.000 us at 5000.000", address.trim());
    let tree = stdout(&sandbox, "funtrace decode app.raw --format tree -e -r");
    assert!(tree.contains(&line), "{tree}");
}

#[test]
fn dry_lists_snapshots_and_writes_no_file() {
    let sandbox = Sandbox::with_handmade_trace();
    let expected = "\
snapshot 0, 1000000 ticks per second
  process 100: ./app
    thread 100 (app): 6 events in 0.100 ms, ticks 1000 to 1100
    thread 101 (app): 2 events in 0.040 ms, ticks 1030 to 1070
snapshot 1, 1000000 ticks per second
  process 100: ./app
    thread 101 (app): 2 events in 0.007 ms, ticks 5000 to 5007
";
    assert_eq!(stdout(&sandbox, "funtrace decode app.raw out -d"), expected);
    assert!(!sandbox.path("out.json").exists());
}

#[test]
fn a_basename_gives_a_file_for_each_snapshot() {
    let sandbox = Sandbox::with_handmade_trace();
    let script = r#"funtrace-decode app.raw all; funtrace-decode app.raw last -s 1
                    funtrace-decode app.raw new -o 1030 -t 101; grep -c '"X"' *.json"#;
    let expected = "all.1.json:1\nall.json:4\nlast.1.json:1\nnew.1.json:1\nnew.json:1\n";
    assert_eq!(stdout(&sandbox, script), expected);
    assert!(sandbox.funtrace("decode app.raw all -o x.json").fails().contains("ticks"));
}

#[test]
fn the_extension_picks_the_format_and_the_compression() {
    let sandbox = Sandbox::with_handmade_trace();
    for (extension, format) in [
        ("json", "json"),
        ("pftrace", "perfetto"),
        ("folded", "folded"),
        ("txt", "tree"),
        ("raw", "raw"),
        ("other", "json"),
    ] {
        let script = format!(
            "funtrace decode app.raw --format {format} > expected
             funtrace decode app.raw -o out.{extension}; cmp out.{extension} expected
             funtrace decode app.raw -o out.{extension}.gz; zcat out.{extension}.gz | cmp expected"
        );
        sandbox.shell(&script).succeeds();
    }
    assert_eq!(stacks(&sandbox, "out.raw.gz"), FOLDED);
}

#[test]
fn raw_output_outlives_its_binary() {
    let sandbox = Sandbox::with_handmade_trace();
    let before = stdout(&sandbox, "funtrace decode app.raw --format tree");
    assert!(before.contains("step (./app.c:2)"), "{before}");
    sandbox.shell("funtrace decode app.raw -o whole.raw; rm app").succeeds();
    assert_eq!(stdout(&sandbox, "funtrace decode whole.raw --format tree"), before);
    let bare = sandbox.funtrace("decode app.raw").succeeds();
    assert!(bare.stdout.contains("app+0x") && bare.stderr.contains("warning: cannot read"));
}

#[test]
fn moved_binaries_and_debug_files_are_found() {
    let sandbox = Sandbox::with_handmade_trace();
    sandbox.shell("mkdir info; cp app info/app.debug; strip app -o moved; rm app").succeeds();
    sandbox.write("substitute-path.json", r#"[["/app", "/moved"],]"#);
    assert!(stacks(&sandbox, "app.raw").starts_with("moved+0x"));
    sandbox.shell("mv info/app.debug info/moved.debug").succeeds();
    assert_eq!(stacks(&sandbox, "app.raw --debug-dir info"), FOLDED);
}

#[test]
fn a_failure_names_its_cause_and_spares_every_file() {
    let sandbox = Sandbox::with_handmade_trace();
    sandbox.shell(": > empty; echo precious > out.json; ln -s app.raw link").succeeds();
    let input = sandbox.read("app.raw");
    for (arguments, cause) in [
        ("absent -o out.json", "absent: No such file"),
        ("empty -o out.json", "empty: "),
        ("app.c -o out.json", "app.c: "),
        ("app.raw -o out.json -s 2", "app.raw: "),
        ("app.raw -o out.json -t 5 --format raw", "app.raw: "),
        ("app.raw -o out.json --from 2s --to 1s", "later than"),
        ("app.raw -o out.json --format raw --hide main", "holds events"),
        ("app.raw -o out.json --debug-dir absent", "no such folder"),
        ("app.raw -o link", "link is the input"),
        ("app.raw -o absent/out.json", "cannot write absent/out.json: No such file"),
        ("app.raw -o /dev/full", "cannot write /dev/full: No space"),
    ] {
        let message = sandbox.funtrace(&format!("decode {arguments}")).fails();
        assert!(message.contains(cause), "{arguments}: {message}");
    }
    sandbox.write("big.raw", many_calls(&sandbox));
    let limited =
        sandbox.shell("trap '' XFSZ; ulimit -f 100; funtrace decode big.raw -o out.json").fails();
    assert!(limited.contains("cannot write out.json: File too large"), "{limited}");
    // Without the trap, a signal ends it halfway, as Ctrl-C would.
    sandbox
        .shell("ulimit -c 0; ulimit -f 100; funtrace decode big.raw -o out.json || exit")
        .exits_with(128 + 25);

    assert_eq!((sandbox.read("app.raw"), sandbox.read("out.json")), (input, b"precious\n".into()));
    assert!(!stdout(&sandbox, "ls -a").contains("partial"));
}

#[test]
fn output_goes_through_links_and_pipes() {
    let sandbox = Sandbox::with_handmade_trace();
    sandbox.write("big.raw", many_calls(&sandbox));
    sandbox
        .shell(": > real; ln -s real link.folded; funtrace decode app.raw -o link.folded")
        .succeeds();
    assert!(sandbox.read("real").starts_with(b"leaf 7000\n"));
    assert!(
        stdout(&sandbox, "cat app.raw | funtrace decode /dev/stdin -o /dev/stdout")
            .contains("leaf")
    );
    for format in ["json", "perfetto", "tree", "raw"] {
        let script =
            format!("(funtrace decode big.raw --format {format}; echo $? >&2) | head -c 1");
        assert_eq!(sandbox.shell(&script).succeeds().stderr, "0\n");
    }
}

#[test]
fn protobuf_has_the_calls_of_the_json_in_a_quarter_of_the_size() {
    let Some(perfetto) = Perfetto::find() else { return };
    let sandbox = Sandbox::with_handmade_trace();
    sandbox.write("big.raw", many_calls(&sandbox));
    let [(json_calls, json_size), (calls, size)] = ["big.json", "big.pftrace"].map(|name| {
        sandbox.funtrace(&format!("decode big.raw -o {name}")).succeeds();
        let calls = perfetto.import(&sandbox.path(name)).query("select name, ts, dur from slice");
        (calls, fs::metadata(sandbox.path(name)).unwrap().len())
    });
    assert!(calls == json_calls && calls.lines().count() == 20_000, "{calls:.500}");
    assert!(size * 4 <= json_size, "{size} bytes against {json_size}");
}

#[test]
fn a_terminal_gets_no_binary_output() {
    let sandbox = Sandbox::with_handmade_trace();
    if have("script") {
        let shown = sandbox
            .shell("script -qec 'funtrace decode app.raw --format perfetto' log")
            .exits_with(2);
        assert!(shown.stdout.contains("name a file with -o"), "{}", shown.stdout);
    }
}

#[test]
fn only_a_terminal_shows_progress() {
    let sandbox = Sandbox::with_handmade_trace();
    if have("script") {
        // The input arrives only once the terminal has shown that it is being waited for.
        let script = "mkfifo slow; : > shown
                      (for _ in $(seq 600); do grep -q reading shown && break; sleep 0.1; done
                       cat app.raw) > slow &
                      TERM=xterm script -qefc 'funtrace decode slow -o out.json' shown";
        let shown = stdout(&sandbox, script);
        assert!(shown.contains("s reading slow") && shown.ends_with("\r\x1b[2K"), "{shown:?}");
    }
    let piped = sandbox.shell("(sleep 1; cat app.raw) | funtrace decode /dev/stdin").succeeds();
    assert_eq!(piped.stderr, "");
}
