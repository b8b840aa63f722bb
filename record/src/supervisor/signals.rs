//! The signals that come to us while we record.
//!
//! They are blocked and read from a signalfd, because a handler would interrupt our other threads.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};

use super::inherited;

pub struct Signals {
    descriptor: SignalFd,
    original_mask: SigSet,
}

impl Signals {
    /// Blocks the signals in this thread and in those that it starts later.
    pub fn intercept(signals: &SigSet) -> nix::Result<Signals> {
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let descriptor = SignalFd::with_flags(signals, flags)?;
        let original_mask = signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // While SIGCHLD is ignored, the kernel throws exit statuses away.
        // SAFETY: the default disposition runs none of our code.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        Ok(Signals { descriptor, original_mask })
    }

    /// Sets `command` up to get the mask and the dispositions that we were started with.
    pub fn restore_for(&self, command: &mut Command) {
        let mask = self.original_mask;
        inherited::pass_on_dispositions(command);
        // SAFETY: the closure only makes a system call.
        unsafe { command.pre_exec(move || Ok(mask.thread_set_mask()?)) };
    }

    /// The next signal that has come, without waiting for one.
    pub fn receive(&self) -> Option<siginfo> {
        self.descriptor.read_signal().ok().flatten()
    }

    /// Lets a signal such as SIGTSTP stop us. Returns once we have been continued.
    pub fn stop_by(&self, signal: Signal) {
        let only = SigSet::from(signal);
        let _ = raise(signal);
        let _ = only.thread_unblock();
        let _ = only.thread_block();
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
