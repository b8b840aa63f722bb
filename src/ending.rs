//! Says how a program ended, and what each of its threads was in.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use funtrace_record::supervisor::{Backtrace, BacktraceFrame, exit_code};
use nix::sys::signal::Signal;

const MAX_THREADS: usize = 64;
/// Of a deep stack, this many frames are shown from each end.
const FRAMES_AT_EACH_END: usize = 6;

pub fn describe(program: &str, status: ExitStatus, backtraces: &[Backtrace]) -> String {
    let mut text = format!("{program} {}", describe_status(status));
    for backtrace in backtraces.iter().take(MAX_THREADS) {
        text += &describe_thread(backtrace);
    }
    if backtraces.len() > MAX_THREADS {
        text += &format!("\n  and {} more threads", backtraces.len() - MAX_THREADS);
    }
    text
}

fn describe_status(status: ExitStatus) -> String {
    let Some(number) = status.signal() else {
        return format!("exited with code {}", exit_code(status));
    };
    let core = if status.core_dumped() { " (core dumped)" } else { "" };
    match Signal::try_from(number) {
        Ok(signal) => format!("was killed by {signal}{core}"),
        Err(_) => format!("was killed by signal {number}{core}"),
    }
}

fn describe_thread(backtrace: &Backtrace) -> String {
    let mut lines: Vec<_> = backtrace.frames.iter().map(describe_frame).collect();
    if lines.len() > 2 * FRAMES_AT_EACH_END {
        let middle = FRAMES_AT_EACH_END..lines.len() - FRAMES_AT_EACH_END;
        lines.splice(middle, ["...".to_owned()]);
    }
    let name = printable(&backtrace.thread_name);
    format!("\n  thread {} \"{name}\" was in\n    {}", backtrace.tid, lines.join("\n    "))
}

fn describe_frame(frame: &BacktraceFrame) -> String {
    let mut line = frame.function.name.clone();
    if let Some(source) = &frame.function.source {
        line += &format!(" ({}:{})", source.file, source.line);
    }
    if frame.depth > 1 {
        line += &format!(", {} deep", frame.depth);
    }
    printable(&line)
}

fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}
