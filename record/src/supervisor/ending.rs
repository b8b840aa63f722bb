//! What each thread was doing when the program ended.

use std::cmp::Reverse;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;

use funtrace_decoder::trace::{Call, Function, Notes, Thread};
use funtrace_decoder::{Recording, Selection, Trace};

use crate::process::{self, Shared};

/// The traced calls that a thread was in.
pub struct Backtrace {
    pub tid: u64,
    pub thread_name: String,
    /// The innermost first.
    pub frames: Vec<BacktraceFrame>,
}

pub struct BacktraceFrame {
    pub function: Function,
    /// More than 1 if the function had called itself.
    pub depth: usize,
}

/// Whether the program succeeded and ran `exit` to its end, as far as can be told.
pub fn is_clean_exit(status: ExitStatus, process: Option<&Shared>) -> bool {
    let ran_exit = |process: &Shared| {
        process.current_header().is_some_and(|header| header.exited.load(Relaxed) != 0)
    };
    status.success() && process.is_none_or(ran_exit)
}

/// The thread that was active last comes first, as the likeliest to have ended the program.
pub fn backtraces(process: &Shared) -> Vec<Backtrace> {
    let Some(trace) = decode_rings(process) else { return Vec::new() };
    let mut threads: Vec<_> = trace.threads.iter().collect();
    threads.sort_by_cached_key(|thread| Reverse(thread.last_activity()));
    threads
        .into_iter()
        .map(|thread| backtrace(&trace, thread))
        .filter(|backtrace| !backtrace.frames.is_empty())
        .collect()
}

fn decode_rings(process: &Shared) -> Option<Trace> {
    let bytes = process::encode(process.snapshot().ok()?, 0).ok()?;
    let recording = Recording::from_bytes("", bytes).ok()?;
    recording.trace(&Selection::default(), &process::search()).ok()
}

fn is_running(call: &Call) -> bool {
    call.notes().contains(Notes::RUNNING)
}

fn backtrace(trace: &Trace, thread: &Thread) -> Backtrace {
    let running: Vec<_> = thread.calls.iter().rev().filter(|call| is_running(call)).collect();
    let frames = running
        .chunk_by(|inner, outer| inner.function == outer.function)
        .map(|calls| BacktraceFrame {
            function: trace[calls[0].function].clone(),
            depth: calls.len(),
        })
        .collect();
    Backtrace { tid: thread.tid, thread_name: thread.name.clone(), frames }
}
