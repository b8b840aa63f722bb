//! The outside of a traced process: launching it, reading its rings, culling it and saving its trace.

pub mod code;
pub mod cull;
mod environment;
pub mod incidents;
mod notice;
pub mod process;
pub mod supervisor;
pub mod trace_file;

pub use notice::{Failure, Notice, Notices};

fn say(message: impl std::fmt::Display) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "funtrace: {message}");
}
