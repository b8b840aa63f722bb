//! A filter that was there before we were, such as systemd's or a container's.

use core::ffi::CStr;

use funtrace_arch::syscall;
use rustix::fd::OwnedFd;
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Result;

use crate::Syscall;
use crate::probe::{self, Findings};
use crate::trials::{OFTEN_FATAL, TRIALS};

/// What is known of the filter.
#[derive(Clone, Copy)]
pub struct Inherited(Findings);

impl Inherited {
    /// `None` if the calling thread has no filter. Unless `may_fork`, what it forbids is a guess.
    pub fn find(may_fork: impl FnOnce() -> bool) -> Option<Inherited> {
        if !has_filter() {
            return None;
        }
        let tried = (may_fork() && !would_child_be_init()).then(probe::try_all);
        Some(Inherited(tried.and_then(Result::ok).unwrap_or_else(guess)))
    }

    pub fn allows(&self, call: &Syscall) -> bool {
        !self.0.forbidden.has_trial_for(call).unwrap_or(self.0.has_killed)
    }
}

fn guess() -> Findings {
    let mut findings = Findings::default();
    for (position, trial) in TRIALS.iter().enumerate() {
        if OFTEN_FATAL.contains(&trial.call.number) {
            findings.forbidden.insert(position);
        }
    }
    findings
}

/// This is the call that the dynamic linker opens files with, so the filter allows it.
fn open(path: &CStr) -> Result<OwnedFd> {
    rustix::fs::openat(CWD, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
}

fn has_filter() -> bool {
    status_shows_filter().unwrap_or_else(|_| {
        // SAFETY: no pointers.
        unsafe { syscall(libc::SYS_prctl, [libc::PR_GET_SECCOMP as usize]) != Ok(0) }
    })
}

/// The file is read in pieces, because a list of groups can make it long.
fn status_shows_filter() -> Result<bool> {
    const FIELD: &[u8] = b"\nSeccomp:\t";
    let status = open(c"/proc/thread-self/status")?;
    let mut piece = [0; 2048];
    let mut matched = 0;
    while let count @ 1.. = rustix::io::read(&status, &mut piece)? {
        for &byte in &piece[..count] {
            match FIELD.get(matched) {
                None => return Ok(byte != b'0'),
                Some(&expected) if byte == expected => matched += 1,
                Some(_) => matched = usize::from(byte == b'\n'),
            }
        }
    }
    Ok(false)
}

/// After `unshare --pid`, the first child is the new namespace's init, and none can follow it.
fn would_child_be_init() -> bool {
    open(c"/proc/thread-self/ns/pid_for_children").is_err()
        && open(c"/proc/thread-self/ns/pid").is_ok()
}
