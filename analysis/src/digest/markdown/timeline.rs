//! The sections of a trace's digest.

use funtrace_decoder::parked::left_out_line;

use super::{Page, activity, code, identity, listed, millis, or_blank, thread, time};
use crate::digest::gpu::GpuBatch;
use crate::digest::slices::{Slices, SlowFrame};
use crate::digest::summary::Capture;
use crate::digest::threads::{Activity, LongWait, ThreadTimes};
use crate::digest::{FrameFacts, FrameSource, Timeline};
use crate::text::units::{count, counted};

/// The table lists no more than this, since a server may have had thousands of threads.
const MAX_THREADS: usize = 64;

pub fn write(page: &mut Page, timeline: &Timeline) {
    if let Some(capture) = &timeline.capture {
        write_capture(page, capture);
    }
    for paragraph in &timeline.cause.text {
        page.add(paragraph);
    }
    if let Some(recorded) = &timeline.recorded {
        page.add(recorded.paragraph());
    }
    write_losses(page, timeline);
    write_frames(page, &timeline.frames);
    if !timeline.slowest_frames.is_empty() {
        page.add("## Slowest frames");
        for frame in &timeline.slowest_frames {
            write_slow_frame(page, frame);
        }
    }
    if !timeline.threads.is_empty() {
        write_threads(page, &timeline.threads);
    }
    if !timeline.slices.is_empty() {
        page.add("## Largest slices per frame");
        let rows = timeline.slices.iter().map(|slices| {
            [
                time(slices.per_frame_ns),
                code(&slices.name),
                count(slices.count),
                time(slices.longest_ns),
            ]
        });
        page.table(["Per frame:", "Slice", "Count:", "Longest:"], rows);
    }
    if !timeline.waits.is_empty() {
        page.add("## Longest waits");
        page.table(
            ["Time:", "In", "Thread", "At:", "Frame:", "State"],
            timeline.waits.iter().map(wait_row),
        );
    }
    if !timeline.gpu_batches.is_empty() {
        page.add("## Largest GPU batches");
        let headings = ["Time:", "Batch:", "At:", "Frame:", "GPU slices", "CPU slices"];
        page.table(headings, timeline.gpu_batches.iter().map(batch_row));
    }
}

fn write_capture(page: &mut Page, capture: &Capture) {
    let window = capture.window.as_ref();
    let measures = &capture.measures;
    let frame = measures.frame_ms.unwrap_or_default();
    let labelled =
        |label: &str, value: Option<f64>| value.map(|value| format!("{label} {}", millis(value)));
    let facts = [
        window
            .and_then(|window| window.spec.as_deref())
            .map(|spec| format!("window {}", code(spec))),
        window.and_then(|window| window.first_present).map(|first| format!("from present {first}")),
        labelled("lasting", window.and_then(|window| window.ms)),
        measures.presents.map(|presents| counted(presents, "present")),
        labelled("p50", frame.p50),
        labelled("p90", frame.p90),
        labelled("p99", frame.p99),
        labelled("max", frame.max),
        labelled("GPU busy", measures.gpu_busy_ms_per_present).map(|busy| busy + " per present"),
        measures.trace_dropped.as_ref().map(|_| {
            if measures.has_dropped() { "**events dropped**" } else { "nothing dropped" }.to_owned()
        }),
    ];
    let facts: Vec<String> =
        facts.into_iter().flatten().chain(identity(&capture.identity)).collect();
    if !facts.is_empty() {
        page.add(format!("Capture: {}.", facts.join(", ")));
    }
}

fn write_losses(page: &mut Page, timeline: &Timeline) {
    let mut losses = Vec::new();
    if !timeline.culled.is_empty() {
        let names = listed(timeline.culled.iter().map(|name| code(name)));
        losses.push(format!("Culled, so counted as the callers' own time: {names}."));
    }
    losses.extend(left_out_line(&timeline.left_out_threads, code).map(|line| line + "."));
    if !timeline.states.is_empty() {
        let states = listed(timeline.states.iter().map(|state| code(state)));
        losses.push(format!("The tables of slices and waits count only the time in {states}."));
    }
    if timeline.lost_ns > 0 {
        losses.push(format!(
            "Within the frames, {} of other threads' time falls in gaps between snapshots.",
            time(timeline.lost_ns)
        ));
    }
    if timeline.capture.as_ref().is_some_and(|capture| capture.measures.has_dropped()) {
        losses.push("The capture dropped events, so slices may be missing.".to_owned());
    }
    if !losses.is_empty() {
        page.add(losses.join(" "));
    }
}

fn write_frames(page: &mut Page, frames: &FrameFacts) {
    page.add("## Frames");
    let call = format!("A frame is one call of {}", or_blank(frames.function.as_deref(), code));
    let mut text = match frames.chosen_by {
        FrameSource::Presents => "A frame is the time from one `present` to the next.".to_owned(),
        FrameSource::Guess => {
            format!("{call}, chosen automatically; `--frame` names another function.")
        }
        FrameSource::Flag | FrameSource::Slowest | FrameSource::Incident => format!("{call}."),
        FrameSource::Stall => "A frame is one round of the event loop.".to_owned(),
    };
    if let Some(calls) = frames.calls_seen {
        let is_stall = matches!(frames.chosen_by, FrameSource::Stall);
        let calls = counted(calls, if is_stall { "round" } else { "call" });
        let median = time(frames.typical_ns);
        text += &format!(
            " The run made {calls}, with a median of {median}. The figures below cover only those in the file."
        );
    }
    if frames.left_out > 0 {
        text += &format!(
            " Left out: {} that the trace holds only in part.",
            counted(frames.left_out as u64, "call")
        );
    }
    page.add(text);
    let [p50, p90, p99, max] =
        [frames.p50_ns, frames.p90_ns, frames.p99_ns, frames.max_ns].map(time);
    page.table(
        ["Frames:", "p50:", "p90:", "p99:", "max:"],
        [[count(frames.count as u64), p50, p90, p99, max]],
    );
}

fn write_slow_frame(page: &mut Page, frame: &SlowFrame) {
    let bound = if frame.cut { "at least " } else { "" };
    let length = time(frame.time_ns);
    page.add(format!("### Frame {}: {bound}{length}, at {}", frame.frame, moment(frame.start_ns)));
    let row = |slices: &Slices| {
        [time(slices.time_ns), code(&slices.name), count(slices.count), thread(&slices.thread)]
    };
    page.table(["Time:", "Slice", "Count:", "Thread"], frame.slices.iter().map(row));
}

fn write_threads(page: &mut Page, threads: &[ThreadTimes]) {
    page.add("## Threads, per frame");
    let has_unknown = threads.iter().any(|times| times.unknown_ns > 0);
    let row = |times: &ThreadTimes| {
        let outermost = times
            .outermost
            .iter()
            .map(|slice| format!("{} {}", code(&slice.name), time(slice.per_frame_ns)));
        [
            thread(&times.thread),
            time(times.busy_ns),
            time(times.waiting_ns),
            or_blank(has_unknown.then_some(times.unknown_ns), time),
            time(times.untraced_ns),
            or_blank(times.counters.as_ref(), |counters| time(counters.counters_ns)),
            or_blank(times.counters.as_ref(), |counters| time(counters.counters_total_ns)),
            outermost.collect::<Vec<_>>().join(", "),
        ]
    };
    let headings = [
        "Thread",
        "Busy:",
        "Waiting:",
        "Unknown:",
        "Untraced:",
        "Counters:",
        "Counters, all frames:",
        "Outermost slices",
    ];
    page.table(headings, threads.iter().take(MAX_THREADS).map(row));
    if !threads.iter().any(|times| times.has_states) {
        page.add("Without thread states, a thread counts as busy in any slice that is not named as a wait.");
    }
    if threads.len() > MAX_THREADS {
        page.add(format!(
            "`--json` lists {}.",
            counted((threads.len() - MAX_THREADS) as u64, "more thread")
        ));
    }
}

fn wait_row(wait: &LongWait) -> [String; 6] {
    let state = if wait.state == Activity::Waiting { "" } else { activity(wait.state) };
    let waker = or_blank(wait.woken_by.as_ref(), |waker| format!(", woken by {}", thread(waker)));
    let preemptor = or_blank(wait.preempted_by.as_ref(), |preemptor| {
        format!(", preempted by {}", thread(preemptor))
    });
    [
        time(wait.time_ns),
        or_blank(wait.name.as_deref(), code),
        thread(&wait.thread),
        moment(wait.start_ns),
        or_blank(wait.frame, |frame| frame.to_string()),
        format!("{state}{waker}{preemptor}"),
    ]
}

fn batch_row(batch: &GpuBatch) -> [String; 6] {
    let describe = |slices: &Slices| {
        let times =
            if slices.count > 1 { format!(" ×{}", count(slices.count)) } else { String::new() };
        format!("{}{times} {}", code(&slices.name), time(slices.time_ns))
    };
    let on_cpu = |slices: &Slices| format!("{} on {}", describe(slices), thread(&slices.thread));
    [
        time(batch.time_ns),
        or_blank(batch.batch, |number| number.to_string()),
        moment(batch.start_ns),
        or_blank(batch.frame, |frame| frame.to_string()),
        batch.gpu_slices.iter().map(describe).collect::<Vec<_>>().join(", "),
        batch.cpu_slices.iter().map(on_cpu).collect::<Vec<_>>().join(", "),
    ]
}

/// A place on the timeline, exact enough to find in a viewer.
fn moment(nanos: u64) -> String {
    format!("{}.{:03} ms", count(nanos / 1_000_000), nanos / 1000 % 1000)
}
