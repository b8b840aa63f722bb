//! Sharing out our descriptors, since each traced process takes some.
//!
//! The kernel gives out the lowest free number. So if we keep none above some number, the rest stay
//! free for writing the trace.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// For files that are open only for a moment.
const SPARE: u64 = 8;

pub fn limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Returns the limit that we had.
pub fn raise_limit() -> Rlimit {
    let original = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: original.maximum, ..original });
    original
}

pub fn raise_limit_except_for(command: &mut Command) {
    let original = raise_limit();
    // SAFETY: the closure only makes a system call.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, original)?)) };
}

/// How many connections may be open at a time.
pub fn max_connections() -> usize {
    (limit() / 8).max(1) as usize
}

/// A copy of `descriptor` that may be kept while a process lives, if there is room for one.
pub fn copy_to_keep(descriptor: &OwnedFd) -> Option<OwnedFd> {
    let copy = descriptor.try_clone().ok()?;
    (copy.as_raw_fd() as u64 + SPARE + (max_connections() as u64) < limit()).then_some(copy)
}

/// Whether there is room for a descriptor that we could do without.
pub fn can_afford(descriptor: &OwnedFd) -> bool {
    (descriptor.as_raw_fd() as u64) < limit() / 4
}
