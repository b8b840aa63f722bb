//! The command line shared by `funtrace` and `funtrace-decode`.

mod allocator;
mod background_printer;
pub mod commands;
mod compare;
mod cull_options;
mod decoding;
mod destination;
mod doctor;
mod ending;
mod following;
mod many_incidents;
pub mod notices;
mod options;
mod patch_options;
mod progress;
mod recording_options;
mod shell;
mod show_options;
mod terminal;
mod thread_options;
mod tui;
mod viewer;

use std::io::{self, Write};
use std::process::ExitCode;

/// The exit code of every error.
const ERROR: u8 = 2;

/// Turns a command's outcome into the program's exit code. A closed pipe ends it quietly.
pub fn finish(outcome: anyhow::Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        let mut io_errors = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
        if io_errors.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        say(format_args!("{error:#}"));
        ExitCode::from(ERROR)
    })
}

/// Prints progress, a warning or an error on stderr, which may be closed. The message may quote
/// any name or path, so control characters other than line ends are spelt out.
pub fn say(message: impl std::fmt::Display) {
    let message = message.to_string();
    let lines: Vec<_> = message.split('\n').map(funtrace_decoder::output::printable).collect();
    let _ = writeln!(io::stderr(), "funtrace: {}", lines.join("\n"));
}
