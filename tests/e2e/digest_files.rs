//! `funtrace digest` on a small Chrome trace, summaries and stacks whose numbers are worked out here.

use serde_json::{Value, json};

use crate::support::{Run, Sandbox};

const MS: u64 = 1_000_000;
const THREADS: [&str; 3] = ["presenter", "worker", "gpu"];
/// The times of presents 600 to 603. The capture's window ends the last frame at 70.
const PRESENTS: [u64; 4] = [10, 20, 50, 60];
const END: u64 = 70;

/// Thread, name, start and end in milliseconds, and batch.
const SLICES: &[(usize, &str, u64, u64, Option<u64>)] = &[
    (0, "Present", 10, 19, None),
    (0, "Present.Fence_WAIT", 12, 18, None),
    (0, "Present", 20, 49, None),
    (0, "Present.Fence_WAIT", 22, 48, None),
    (0, "GpuMutex.wait.present", 23, 25, None),
    (0, "Present", 50, 59, None),
    (0, "Present.Fence_WAIT", 52, 58, None),
    (0, "Present", 60, 69, None),
    (0, "Present.Fence_WAIT", 62, 68, None),
    (1, "Packet", 6, 16, None),
    (1, "Packet", 18, 46, None),
    (1, "Shader|compile", 22, 42, None),
    (1, "Submit", 43, 45, Some(8)),
    (1, "Wait.Cleanup", 46, 47, None),
    (1, "Sleep", 47, 49, None),
    (1, "Packet", 50, 56, None),
    (1, "GpuMutex.wait.draw", 51, 54, None),
    (1, "Packet", 60, 75, None),
    (2, "batch", 12, 15, Some(7)),
    (2, "batch", 45, 52, Some(8)),
    (2, "draw", 45, 47, Some(8)),
    (2, "draw", 47, 50, Some(8)),
    (2, "copy", 50, 51, Some(8)),
];

fn game() -> Sandbox {
    let names = THREADS.iter().enumerate();
    let names = names.map(
        |(tid, name)| json!({"ph": "M", "tid": tid, "name": "thread_name", "args": {"name": name}}),
    );
    let presents = PRESENTS.iter().zip(600..).map(|(time, number)| {
        json!({"ph": "i", "tid": 0, "name": "present", "ts": time * 1000, "args": {"present": number}})
    });
    let slices = SLICES.iter().map(|(tid, name, start, end, batch)| {
        json!({"ph": "X", "tid": tid, "name": name, "ts": start * 1000, "dur": (end - start) * 1000, "args": {"batch": batch}})
    });
    let counters = [(21, 0.5), (51, 1.5)]
        .map(|(time, ms)| json!({"ph": "C", "tid": 1, "name": "short", "ts": time * 1000, "args": {"ms": ms}}));
    let sandbox = Sandbox::new();
    let events = Value::from_iter(names.chain(presents).chain(slices).chain(counters));
    sandbox.write("game.json", json!({"traceEvents": events}).to_string());
    let capture = |trace: &str, ms: u64, commit: &str| {
        json!({"trace": trace, "window": {"spec": "frames 600:4", "first_present": 600, "ms": ms}, "presents": 4,
            "commit": commit, "gpu_busy_ms_per_present": 2.5, "trace_dropped": true})
    };
    let interval = |start: u64, p99: u64, commit: &str| {
        json!({"interval_start_s": start, "interval_end_s": start + 10, "presents": 600, "trace": "",
            "frame_ms": {"p50": 16.5, "p99": p99}, "gpu_busy_ms_per_present": 8, "commit": commit,
            "worker_busy_pct": {"a": 10, "b": start * 2}, "top_phases_ms_per_frame": {"Zoom": 4.5, "Draw": 2}})
    };
    let lines = [
        capture("game.json", 55, "older"),
        interval(0, 20, "abc"),
        capture("game.json.gz", END - PRESENTS[0], "abc"),
        interval(10, 90, "abc"),
        interval(20, 50, "def"),
        capture("other.json", 99, "other"),
    ];
    sandbox.write("run-summary.jsonl", lines.map(|line| format!("{line}\r\n\r\n")).concat());
    sandbox
}

fn digest(sandbox: &Sandbox, arguments: &str) -> Value {
    serde_json::from_str(
        &sandbox.funtrace("digest --json").args(arguments.split(' ')).succeeds().stdout,
    )
    .unwrap()
}

/// These fields of each element, with a thread as its name.
fn columns(list: &Value, fields: &[&str]) -> Value {
    let cell = |row: &Value, field: &str| row[field].get("name").unwrap_or(&row[field]).clone();
    list.as_array()
        .unwrap()
        .iter()
        .map(|row| fields.iter().map(|field| cell(row, field)).collect::<Value>())
        .collect()
}

/// Counts the milliseconds in which some slice that `is_wanted` is open.
fn millis(during: std::ops::Range<u64>, is_wanted: impl Fn(usize, &str) -> bool) -> u64 {
    let is_open = |ms: &u64| {
        SLICES
            .iter()
            .any(|&(tid, name, start, end, _)| is_wanted(tid, name) && (start..end).contains(ms))
    };
    during.filter(is_open).count() as u64
}

#[test]
fn frames_lie_between_presents_and_the_window_ends_the_last() {
    let sandbox = game();
    let with_summary = digest(&sandbox, "game.json");
    assert_eq!(with_summary["capture"]["commit"], "abc");
    assert!(with_summary["capture"].get("driver").is_none());
    let frames = json!([with_summary["frames"]]);
    assert_eq!(
        columns(&frames, &["count", "p50_ns", "p90_ns", "max_ns"]),
        json!([[4, 10 * MS, 30 * MS, 30 * MS]])
    );
    let slowest = columns(&with_summary["slowest_frames"], &["frame", "time_ns"]);
    assert_eq!(slowest, json!([[601, 30 * MS], [600, 10 * MS], [602, 10 * MS], [603, 10 * MS]]));

    sandbox.shell("gzip game.json; mkdir logs; mv run-summary.jsonl logs/lines").succeeds();
    assert_eq!(digest(&sandbox, "game.json.gz")["frames"]["count"], 3);
    assert_eq!(digest(&sandbox, "game.json.gz --summary logs/lines")["frames"]["count"], 4);
    assert_eq!(digest(&sandbox, "game.json.gz --frame Packet")["frames"]["max_ns"], 28 * MS);
}

#[test]
fn slices_and_threads_match_a_count_of_milliseconds() {
    let digest = digest(&game(), "game.json --top 99 --wait ^Sle+p$");
    let bounds: Vec<u64> = PRESENTS.into_iter().chain([END]).collect();
    let names_during = |during: std::ops::Range<u64>| {
        let open = SLICES.iter().filter(|slice| slice.2 < during.end && slice.3 > during.start);
        open.map(|slice| slice.1).collect::<std::collections::BTreeSet<_>>().len()
    };
    for frame in digest["slowest_frames"].as_array().unwrap() {
        let index = frame["frame"].as_u64().unwrap() as usize - 600;
        let (during, slices) =
            (bounds[index]..bounds[index + 1], frame["slices"].as_array().unwrap());
        assert_eq!(slices.len(), names_during(during.clone()));
        assert!(slices.is_sorted_by_key(|slice| std::cmp::Reverse(slice["time_ns"].as_u64())));
        for slice in slices {
            assert_eq!(
                slice["time_ns"],
                millis(during.clone(), |_, name| slice["name"] == name) * MS
            );
        }
    }
    let (all, per_frame) = (PRESENTS[0]..END, |millis: u64| millis * MS / 4);
    assert_eq!(digest["slices"].as_array().unwrap().len(), names_during(all.clone()));
    for slice in digest["slices"].as_array().unwrap() {
        assert_eq!(
            slice["per_frame_ns"],
            per_frame(millis(all.clone(), |_, name| slice["name"] == name))
        );
    }
    let waits = ["Present.Fence_WAIT", "GpuMutex.wait.present", "GpuMutex.wait.draw", "Sleep"];
    let times_of = |thread: usize| {
        let traced = millis(all.clone(), |tid, _| tid == thread);
        let waiting = millis(all.clone(), |tid, name| tid == thread && waits.contains(&name));
        json!([
            THREADS[thread],
            per_frame(traced - waiting),
            per_frame(waiting),
            per_frame(60 - traced)
        ])
    };
    let threads = columns(&digest["threads"], &["thread", "busy_ns", "waiting_ns", "untraced_ns"]);
    assert_eq!(threads, Value::from_iter([1, 0, 2].map(times_of)));
    let worker = &digest["threads"][0];
    assert_eq!(worker["counters_ns"], per_frame(2));
    let outermost = json!([["Packet", per_frame(6 + 28 + 6 + 10)], ["Sleep", per_frame(2)]]);
    assert_eq!(columns(&worker["outermost"], &["name", "per_frame_ns"]), outermost);
}

#[test]
fn waits_count_once_and_batches_gather_their_slices() {
    let digest = digest(&game(), "game.json");
    let fence = |start: u64, length: u64, frame| {
        json!(["Present.Fence_WAIT", "presenter", start * MS, length * MS, frame])
    };
    let mutex = json!(["GpuMutex.wait.draw", "worker", 51 * MS, 3 * MS, 602]);
    assert_eq!(
        columns(&digest["waits"], &["name", "thread", "start_ns", "time_ns", "frame"]),
        json!([fence(22, 26, 601), fence(12, 6, 600), fence(52, 6, 602), fence(62, 6, 603), mutex])
    );
    let batches = &digest["gpu_batches"];
    assert_eq!(
        columns(batches, &["batch", "time_ns", "frame"]),
        json!([[8, 7 * MS, 601], [7, 3 * MS, 600]])
    );
    let members = |side: &str| columns(&batches[0][side], &["name", "count", "time_ns"]);
    assert_eq!(members("gpu_slices"), json!([["draw", 2, 5 * MS], ["copy", 1, MS]]));
    assert_eq!(members("cpu_slices"), json!([["Submit", 1, 2 * MS]]));
}

#[test]
fn the_markdown_names_the_work_that_the_presenter_waited_for() {
    let markdown = game().funtrace("digest game.json --frames 1 --top 3").succeeds().stdout;
    for words in [
        "Capture: window `frames 600:4`, from present 600, lasting 60.0 ms, 4 presents",
        "Frame 601 took 30.0 ms against a typical 10.0 ms; 18.0 ms more was in `Present` → `Present.Fence_WAIT`",
        "on thread `worker` (1), 20.0 ms was in `Packet` → `Shader|compile`, which a typical frame never enters",
        "The capture dropped events",
        "| 4 | 10.0 ms | 30.0 ms | 30.0 ms | 30.0 ms |",
        "| 7.00 ms | 8 | 45.000 ms | 601 | `draw` ×2 5.00 ms, `copy` 1.00 ms | `Submit` 2.00 ms on `worker` (1) |",
    ] {
        assert!(markdown.contains(words), "no {words:?} in:\n{markdown}");
    }
    assert_eq!(markdown.matches("### Frame").count(), 1);
    assert!(
        game()
            .funtrace("digest game.json")
            .succeeds()
            .stdout
            .contains("| 20.0 ms | `Shader\\|compile` | 1 |")
    );
}

#[test]
fn a_summary_gives_a_row_for_each_interval() {
    let sandbox = game();
    let session = digest(&sandbox, "run-summary.jsonl");
    assert_eq!(
        columns(&session["intervals"], &["interval_start_s", "busiest_worker", "largest_phase"]),
        json!([[0.0, "a", "Zoom"], [10.0, "b", "Zoom"], [20.0, "b", "Zoom"]])
    );
    assert_eq!(
        session["identity_changes"],
        json!([{"interval": 3, "field": "commit", "from": "abc", "to": "def"}])
    );
    let cut_short = sandbox
        .shell(r#"(cat run-summary.jsonl; printf '{"interval_st') | gzip | funtrace digest -"#)
        .succeeds();
    assert!(cut_short.stderr.contains("stdin: line 13: it is cut short"), "{}", cut_short.stderr);
    for words in [
        "- Frame p99: `▁█▄` 20.0 ms to 90.0 ms",
        "| 2 | 10.0 s | 20.0 s | 600 | 16.5 ms | 90.0 ms | 8.00 ms | `b` 20.0% | `Zoom` 4.50 ms |",
        "| 3 | commit | `abc` | `def` |",
    ] {
        assert!(cut_short.stdout.contains(words), "no {words:?} in:\n{}", cut_short.stdout);
    }
}

#[test]
fn nan_in_a_summary_is_a_missing_value() {
    let sandbox = Sandbox::new();
    let line = r#"{"interval_start_s": 0, "frame_ms": {"p50": NaN, "p99": 9, "max": -Infinity}, "os": "\"NaN"}"#;
    sandbox.write("lines", line);
    let session = digest(&sandbox, "lines");
    assert_eq!(session["intervals"][0]["frame_ms"], json!({"p99": 9.0}));
    assert_eq!(session["identity"]["os"], "\"NaN");
}

#[test]
fn stacks_leave_out_what_every_complete_one_has() {
    let sandbox = game();
    sandbox.write(
        "stacks",
        "# a comment\nmain;loop;draw;draw 5\nmain;loop;sort 3\n[truncated];sort;swap 2\n",
    );
    let stacks = &digest(&sandbox, "game.json --stacks stacks")["stacks"];
    assert_eq!(stacks["truncated_percent"], 20.0);
    let shares = |list: &str| columns(&stacks[list], &["name", "percent"]);
    assert_eq!(shares("self"), json!([["draw", 50.0], ["sort", 30.0], ["swap", 20.0]]));
    assert_eq!(shares("total"), json!([["draw", 50.0], ["sort", 50.0], ["swap", 20.0]]));
}

#[test]
fn errors_name_the_file_and_the_cause() {
    let sandbox = game();
    sandbox.write("stacks", "main;draw 5\n");
    sandbox.write("bad-summary.jsonl", "{\"presents\": 1}\n{\"presents\": \"many\"}\n");
    sandbox.write("empty.json", "[]");
    for (arguments, words) in [
        (
            "game.json --frame Pocket",
            "game.json: it holds no call of `Pocket`; the nearest names are `Packet`",
        ),
        ("game.json --summary bad-summary.jsonl", "bad-summary.jsonl: line 2: not a summary"),
        ("game.json --stacks missing", "missing: No such file"),
        ("stacks", "stacks: it is a profile, with no timeline"),
        ("empty.json", "empty.json: it holds no calls"),
    ] {
        let message = sandbox.funtrace(&format!("digest {arguments}")).fails();
        assert!(message.contains(words), "{message}");
    }
    assert!(sandbox.funtrace("digest game.json").succeeds().stderr.contains("the file is ignored"));
}

#[test]
fn a_long_tail_call_after_a_frame_is_mentioned() {
    let sandbox = Sandbox::new();
    let slice = |name, start: f64, length| {
        format!(r#"{{"ph":"X","pid":1,"tid":1,"name":"{name}","ts":{start},"dur":{length}}}"#)
    };
    let mut slices: Vec<_> =
        (0..50).map(|call| slice("serve", f64::from(call * 100), 50)).collect();
    slices.push(slice("rebuild", 4950.02, 9000));
    sandbox.write("trace.json", format!("[{}]", slices.join(",")));
    let text = sandbox.funtrace("digest trace.json --frame serve").succeeds().stdout;
    assert!(text.contains("`rebuild` began as one of these calls ended"), "{text}");
}
