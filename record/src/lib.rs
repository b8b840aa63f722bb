//! The outside of a traced process: launching it, reading its rings, culling it and saving its trace.

pub mod code;
pub mod cull;
mod environment;
pub mod incidents;
mod notice;
pub mod patch;
pub mod probe;
pub mod process;
pub mod stubs;
pub mod supervisor;
pub mod trace_file;
pub mod visit;

pub use notice::{Failure, Notice, Notices, WatchNotice};
