//! Says how the program ended, and what each of its threads was in.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;

use funtrace_decoder::symbols::Search;
use funtrace_decoder::trace::{Call, Nanos, Notes, Thread};
use funtrace_decoder::{Recording, Selection, Trace};
use nix::sys::signal::Signal;

use super::keeper::encode;
use crate::process::Shared;

const MAX_THREADS: usize = 64;
const MAX_FRAMES: usize = 12;

/// As a shell reports it.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(0) as u8
}

/// Nothing for a program that exited in the ordinary way with 0.
pub fn describe(program: &str, status: ExitStatus, process: Option<&Shared>) -> Option<String> {
    let ran_exit = |process: &Shared| {
        process.current_header().is_some_and(|header| header.exited.load(Relaxed) != 0)
    };
    let mut text = match status.signal() {
        Some(number) => {
            let name = Signal::try_from(number)
                .map_or(format!("signal {number}"), |signal| signal.to_string());
            format!(
                "{program} was killed by {name}{}",
                if status.core_dumped() { " (core dumped)" } else { "" }
            )
        }
        None if status.success() && process.is_none_or(ran_exit) => return None,
        None => format!("{program} exited with code {}", exit_code(status)),
    };
    if let Some(trace) = process.and_then(last_moments) {
        let mut busy: Vec<_> =
            trace.threads.iter().filter(|thread| running(thread).next().is_some()).collect();
        // The thread that was active last is the likeliest to have ended the program.
        busy.sort_by_key(|thread| std::cmp::Reverse(last_activity(thread)));
        busy.iter().take(MAX_THREADS).for_each(|thread| text += &describe_thread(&trace, thread));
        if let Some(more @ 1..) = busy.len().checked_sub(MAX_THREADS) {
            text += &format!("\n  and {more} more threads");
        }
    }
    Some(text)
}

fn last_moments(process: &Shared) -> Option<Trace> {
    let recording = Recording::from_bytes("", encode(process.snapshot().ok()?, 0).ok()?).ok()?;
    recording.trace(&Selection::default(), &Search::default()).ok()
}

/// Innermost first.
fn running(thread: &Thread) -> impl Iterator<Item = &Call> {
    thread.calls.iter().rev().filter(|call| call.notes().contains(Notes::RUNNING))
}

fn last_activity(thread: &Thread) -> Option<Nanos> {
    let seen =
        |call: &Call| if call.notes().contains(Notes::RUNNING) { call.start } else { call.end };
    thread.calls.iter().map(seen).max()
}

fn describe_thread(trace: &Trace, thread: &Thread) -> String {
    let mut text = format!("\n  thread {} \"{}\" was in", thread.tid, printable(&thread.name));
    let functions: Vec<_> = running(thread).map(|call| call.function).collect();
    let runs: Vec<_> = functions.chunk_by(|a, b| a == b).collect();
    for (position, run) in runs.iter().enumerate() {
        // Of a deep stack, both ends say most.
        if runs.len() > MAX_FRAMES
            && (MAX_FRAMES / 2..runs.len() - MAX_FRAMES / 2).contains(&position)
        {
            text += if position == MAX_FRAMES / 2 { "\n    ..." } else { "" };
            continue;
        }
        let function = &trace[run[0]];
        let source =
            function.source.as_ref().map(|source| format!(" ({}:{})", source.file, source.line));
        let repeats = (run.len() > 1).then(|| format!(", {} deep", run.len()));
        let line = [Some(function.name.clone()), source, repeats]
            .into_iter()
            .flatten()
            .collect::<String>();
        text += &format!("\n    {}", printable(&line));
    }
    text
}

fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}
