//! The ways of recording. A mode decides what is kept of the processes, and when.
//!
//! A new trigger, such as a limit on a call's duration, is a new mode in this folder. It can get
//! the calls of a function, and a capture of any of them, from [`super::follow`].

mod culling;
mod every_event;
mod last_moments;
mod slowest;
mod watch;
mod with_file;

use std::ffi::CStr;
use std::time::Duration;

use funtrace_format::chunk::TRACEBUF;

use crate::Failure;
use crate::process::Shared;
use crate::trace_file::TraceFile;
pub use culling::WithCulling;
pub use every_event::{EveryEvent, Keep};
pub use last_moments::LastMoments;
pub use slowest::Slowest;
pub use watch::{OutputOptions, Watch, WatchOptions};
pub use with_file::WithFile;

/// A [`super::Mode`] that is given the file to write to, by [`WithFile`].
pub trait FileMode {
    /// Whether threads must wait rather than overwrite events that have not been read.
    fn is_lossless(&self) -> bool {
        false
    }

    /// Values for those of the runtime's variables that the user has not set.
    fn default_settings(&self) -> &[(&'static CStr, u64)] {
        &[]
    }

    /// A process has registered its rings.
    fn add_process(&mut self, _process: &Shared) {}

    /// Takes a snapshot that a process or a signal has asked for.
    fn keep_snapshot(&mut self, bytes: Vec<u8>, file: &mut TraceFile) -> anyhow::Result<()> {
        // A snapshot without events is no reason to replace an older trace.
        if file.is_empty() && memchr::memmem::find(&bytes, &TRACEBUF).is_none() {
            return Ok(());
        }
        file.append(&bytes[..])
    }

    /// Reads the rings of the living processes. Returns how soon to be called again.
    fn poll(&mut self, _living: &[Shared], _file: &mut TraceFile) -> anyhow::Result<Duration> {
        Ok(Duration::MAX)
    }

    /// The last chance to read a process, which has ended or is outliving the program.
    fn remove_process(&mut self, process: &Shared, file: &mut TraceFile) -> anyhow::Result<()>;

    /// Every process has been removed. Writes whatever has been held back.
    fn finish(&mut self, file: &mut TraceFile) -> Result<(), Failure>;
}
