//! Sampled frames, parked threads and thread states in the views of a probed call.

use regex::Regex;
use serde_json::Value;

use crate::support::{Run, Sandbox, Tmux, have, kernel_allows_perf};

const WAIT: &str = "waiting for mutex journal_lock, held by archiver [sampled]";

/// `serve` waits in the untraced `append` for a mutex that `upload` holds, beside a parked thread.
fn recorded(options: &str) -> Sandbox {
    let sandbox = Sandbox::with_program("gcc", "probing/stalls.c");
    let script = format!("FUNTRACE_SCHED=perf funtrace run {options} -- ./program mutex");
    sandbox.shell(&script).succeeds();
    sandbox
}

fn output(sandbox: &Sandbox, arguments: &str) -> String {
    sandbox.shell(&format!("funtrace {arguments} 2>&1")).succeeds().stdout
}

fn json(sandbox: &Sandbox, arguments: &str) -> Value {
    serde_json::from_str(&sandbox.funtrace(arguments).succeeds().stdout).unwrap()
}

#[test]
fn a_wait_is_shown_under_its_call_and_changes_nothing_that_was_measured() {
    let sandbox = recorded("--slowest serve");
    let tree = output(&sandbox, "decode funtrace.raw --format tree");
    let nested = r"\n( +)serve .*\n +append \[sampled\] \(.*stalls.c:\d+\)";
    assert!(Regex::new(nested).unwrap().is_match(&tree), "{tree}");
    for view in
        ["decode", "decode --format tree", "decode --format perfetto -o out", "report", "flame"]
    {
        let mut text = output(&sandbox, &format!("{view} funtrace.raw"));
        if view.ends_with("out") {
            text = String::from_utf8_lossy(&sandbox.read("out")).into_owned();
        }
        assert!(text.contains(WAIT), "{view}: {text}");
    }
    for view in ["report --format csv", "report --format json", "decode --format folded"] {
        assert!(!output(&sandbox, &format!("{view} funtrace.raw")).contains("[sampled]"), "{view}");
    }

    // `--propagate` leaves the samples out, and this many levels change nothing else.
    let measured_rows = |options: &str| {
        let columns = "--columns self,total,calls,max --format markdown";
        let report =
            sandbox.funtrace(&format!("report funtrace.raw {columns} {options}")).succeeds();
        let rows = report.stdout.lines().skip(2).filter(|row| !row.contains("sampled"));
        rows.map(|row| row.replace(' ', "")).collect::<Vec<_>>()
    };
    assert_eq!(measured_rows(""), measured_rows("--propagate 99"));

    sandbox.funtrace("decode funtrace.raw -o trace.json").succeeds();
    let report = |file| json(&sandbox, &format!("report {file} --format json"))["total"].take();
    assert_eq!(report("trace.json"), report("funtrace.raw"));
    assert!(!output(&sandbox, "digest trace.json --frame serve").contains("sampled"));
}

#[test]
fn output_for_people_leaves_out_the_parked_thread_but_not_the_sleeping_holder() {
    let sandbox = recorded("--slowest serve");
    let views = [
        "report",
        "flame",
        "annotate",
        "decode --format tree",
        "digest",
        "diff --all funtrace.raw",
    ];
    for view in views {
        let text = output(&sandbox, &format!("{view} funtrace.raw"));
        assert!(text.contains("1 parked thread is left out"), "{view}: {text}");
        assert!(!text.contains("innocent_parker") && text.contains("upload"), "{view}: {text}");
        let text = output(&sandbox, &format!("{view} funtrace.raw --parked"));
        assert!(
            text.contains("innocent_parker") && !text.contains("is left out"),
            "{view}: {text}"
        );
    }
    let chosen = "report --where thread=innocent-1";
    for view in ["report --format csv", "report --format json", "decode", "digest --json", chosen] {
        assert!(
            output(&sandbox, &format!("{view} funtrace.raw")).contains("innocent_parker"),
            "{view}"
        );
    }
    if have("tmux") {
        let tmux = Tmux::start(&sandbox, "funtrace tui funtrace.raw");
        tmux.shows("1 warning");
        assert!(!tmux.shows("archiver").contains("innocent-1"));
        tmux.press("?").shows("1 parked thread");
    }
}

#[test]
fn the_states_divide_a_calls_time() {
    if !kernel_allows_perf() {
        return;
    }
    let sandbox = recorded("--slowest serve");
    let time = |options: &str| {
        let arguments =
            format!("report funtrace.raw --where function=serve --format json {options}");
        json(&sandbox, &arguments)["rows"][0]["total"].as_f64().unwrap_or(0.0)
    };
    let (whole, asleep) = (time(""), time("--state asleep"));
    assert!(asleep > whole / 2.0, "{asleep} of {whole}");
    assert_eq!(asleep + time("--state running,waiting-for-cpu"), whole);
    let tree =
        |states| output(&sandbox, &format!("decode funtrace.raw --format tree --state {states}"));
    assert!(tree("asleep").contains(WAIT));
    let running = tree("running --parked");
    assert!(!running.contains("innocent_parker") && !running.contains(WAIT), "{running}");

    let in_digest = |options: &str| {
        let digest = json(&sandbox, &format!("digest funtrace.raw --json {options}"));
        let slices = digest["slowest_frames"][0]["slices"].as_array().unwrap();
        let upload = slices.iter().find(|slice| slice["name"] == "upload");
        upload.map_or(0, |slice| slice["time_ns"].as_u64().unwrap())
    };
    let whole = in_digest("");
    assert!(in_digest("--state asleep") > whole / 2 && in_digest("--state running") < whole / 2);
}

#[test]
fn an_input_without_states_cannot_be_filtered_by_them() {
    let sandbox = Sandbox::new();
    sandbox.write("stacks.txt", "main;parse 5\n");
    let error = sandbox.funtrace("report stacks.txt --state running").fails();
    assert!(error.contains("stacks.txt: it has no thread states"), "{error}");
}

#[test]
fn a_paragraph_has_short_names_and_the_json_whole_ones() {
    let (write, append) = ("DB::Write(Options const&, Batch*)", "Log<char>::Append(int) const");
    let slice = |name, ts, dur| {
        format!(r#"{{"ph":"X","pid":1,"tid":1,"name":"{name}","ts":{ts},"dur":{dur}}}"#)
    };
    let mut slices: Vec<String> = (0..20).map(|call| slice(write, call * 100, 50)).collect();
    slices.extend([slice(write, 3000, 9000), slice(append, 3010, 8900)]);
    let sandbox = Sandbox::new();
    sandbox.write("trace.json", format!("[{}]", slices.join(",")));
    let cause = json(&sandbox, "digest trace.json --json")["cause"].take();
    let text = cause["text"][0].as_str().unwrap();
    assert!(text.starts_with("`DB::Write` took") && text.contains("`Log::Append`"), "{text}");
    assert_eq!(cause["causes"][0]["findings"][0]["path"][0], append);
}

#[test]
fn a_kept_call_has_the_number_of_its_snapshot_and_tiny_ones_get_no_paragraph() {
    let sandbox = recorded("--slowest serve --top 3");
    let digest = json(&sandbox, "digest funtrace.raw --json");
    for frame in &digest["slowest_frames"].as_array().unwrap()[..2] {
        let alone = json(&sandbox, &format!("decode funtrace.raw --samples {}", frame["frame"]));
        let is_it = |event: &Value| {
            let nanos = event["dur"].as_f64().unwrap_or(0.0) * 1e3;
            event["name"].as_str().unwrap().starts_with("serve ")
                && (nanos - frame["time_ns"].as_f64().unwrap()).abs() < 3.0
        };
        assert!(alone["traceEvents"].as_array().unwrap().iter().any(is_it), "{frame}");
    }
    assert_eq!(digest["slowest_frames"][0]["frame"], 0);
    for cause in digest["cause"]["causes"].as_array().unwrap() {
        assert!(cause["time_ns"].as_u64().unwrap() >= 1_000_000, "{cause}");
    }
}
