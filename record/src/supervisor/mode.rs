//! What the supervisor asks of a way of recording.

use std::ffi::CStr;
use std::time::Duration;

use crate::Failure;
use crate::process::Shared;

/// A way of recording. The supervisor calls it as processes come and go, and reports the first
/// error without stopping.
pub trait Mode {
    /// Whether threads must wait rather than overwrite events that have not been read.
    fn is_lossless(&self) -> bool {
        false
    }

    /// Whether the user has asked for low overhead, and so for the cheaper source of thread states.
    fn must_be_cheap(&self) -> bool {
        false
    }

    /// Values for those of the runtime's variables that the user has not set. They reach only a
    /// program that we start.
    fn default_settings(&self) -> &[(&'static CStr, u64)] {
        &[]
    }

    /// The program has been started, or attached to. No process has been added yet.
    fn start(&mut self, _pid: u32) -> anyhow::Result<()> {
        Ok(())
    }

    /// There is a new traced process. After an `exec`, that is one with a known pid.
    fn add_process(&mut self, _process: &Shared) {}

    /// Offers a snapshot that a process or a signal has asked for. Returns whether it is on disk;
    /// if not, a process that asked writes a file of its own.
    fn keep_snapshot(&mut self, _bytes: Vec<u8>) -> anyhow::Result<bool> {
        Ok(false)
    }

    /// Reads the rings of the living processes. Returns how soon to be called again.
    fn poll(&mut self, _living: &[Shared]) -> anyhow::Result<Duration> {
        Ok(Duration::MAX)
    }

    /// The functions that slow calls have been traced to since the last time, the most important
    /// first. Those that are culled may get their hooks back.
    fn take_causes(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// The last chance to read or write a process. If it has not ended, it is outliving the
    /// recording.
    fn remove_process(&mut self, process: &Shared) -> anyhow::Result<()>;

    /// Every process has been removed. Writes whatever has been held back.
    fn finish(&mut self) -> Result<(), Failure>;
}
