//! The signals that come to us while a program runs.
//!
//! They are blocked and read from a signalfd. A handler would replace a disposition that the program
//! must inherit, such as the ignored SIGHUP of `nohup`, and would interrupt our other threads.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use rustix::process::{getpid, getsid};

/// Signals that stop or continue us along with the program, or that report a fault of our own.
const LEFT_ALONE: [Signal; 7] = [
    Signal::SIGTSTP,
    Signal::SIGTTIN,
    Signal::SIGCONT,
    Signal::SIGSEGV,
    Signal::SIGBUS,
    Signal::SIGILL,
    Signal::SIGFPE,
];

pub struct Signals(SignalFd);

impl Signals {
    /// Blocks signals in this thread and in those that it starts later. `command` is set up to get
    /// the mask and the dispositions that we had before.
    pub fn intercept(command: &mut Command) -> nix::Result<Signals> {
        let mut intercepted = SigSet::all();
        for signal in LEFT_ALONE {
            intercepted.remove(signal);
        }
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let descriptor = SignalFd::with_flags(&intercepted, flags)?;
        let original_mask = intercepted.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // While SIGCHLD is ignored, the kernel throws exit statuses away.
        // SAFETY: the default disposition runs none of our code.
        let original_sigchld = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        // SAFETY: the closure only makes system calls, and puts back a disposition that we had.
        unsafe {
            command.pre_exec(move || {
                signal(Signal::SIGCHLD, original_sigchld)?;
                Ok(original_mask.thread_set_mask()?)
            });
        }
        Ok(Signals(descriptor))
    }

    /// The next signal that has come, without waiting for one.
    pub fn receive(&self) -> Option<siginfo> {
        self.0.read_signal().ok().flatten()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whether the program would have got this signal without us, and has not got it too.
pub fn is_to_forward(signal: &siginfo, program_pid: u32) -> bool {
    let is_from_process = signal.ssi_code <= libc::SI_USER;
    if is_from_process {
        signal.ssi_pid != std::process::id() && signal.ssi_pid != program_pid
    } else {
        // The kernel sends a terminal's signals to the whole group, but a hangup only to the leader
        // of the session.
        signal.ssi_signo == libc::SIGHUP as u32 && getsid(None) == Ok(getpid())
    }
}
