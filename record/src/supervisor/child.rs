//! The program that `funtrace run` starts: its signals, its terminal and its exit.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitStatus};

use anyhow::Context;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::termios::{self, OptionalActions, Termios};

/// Signals that stop or continue us along with the program, or that report a fault of our own.
const NOT_FORWARDED: [Signal; 7] = [
    Signal::SIGTSTP,
    Signal::SIGTTIN,
    Signal::SIGCONT,
    Signal::SIGSEGV,
    Signal::SIGBUS,
    Signal::SIGILL,
    Signal::SIGFPE,
];

pub struct Child {
    process: process::Child,
    signals: SignalFd,
    terminal: Option<(std::fs::File, Termios)>,
}

impl Child {
    /// Call this before starting any thread, so that every one has the signals blocked.
    pub fn spawn(mut command: Command) -> anyhow::Result<Child> {
        let mut taken = SigSet::all();
        NOT_FORWARDED.into_iter().for_each(|signal| taken.remove(signal));
        let signals = SignalFd::with_flags(&taken, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        let mask = taken.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // We hold two descriptors for each traced process.
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
        // SAFETY: while SIGCHLD is ignored an exit status is thrown away, and setting a disposition
        // runs none of our code. The closure makes only system calls.
        unsafe {
            let on_child = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            command.pre_exec(move || {
                libc::signal(libc::SIGCHLD, on_child);
                setrlimit(Resource::Nofile, files)?;
                Ok(mask.thread_set_mask()?)
            });
        }
        let terminal = std::fs::File::open("/dev/tty").ok().and_then(|terminal| {
            let is_ours = termios::tcgetpgrp(&terminal) == Ok(rustix::process::getpgrp());
            let modes = termios::tcgetattr(&terminal).ok().filter(|_| is_ours)?;
            Some((terminal, modes))
        });
        let program = command.get_program().to_owned();
        let process =
            command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
        Ok(Child { process, signals, terminal })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Becomes readable when a signal comes, as it does when the program ends.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }

    /// Forwards the signals that have come, and returns how many asked for a snapshot.
    pub fn forward_signals(&self) -> usize {
        let mut snapshots = 0;
        while let Ok(Some(info)) = self.signals.read_signal() {
            let signal = info.ssi_signo as i32;
            // The kernel sends the terminal's signals to the whole group, but a hangup to its leader.
            let is_only_ours = match info.ssi_code {
                ..=0 => ![process::id(), self.pid()].contains(&info.ssi_pid),
                _ => {
                    signal == libc::SIGHUP
                        && rustix::process::getsid(None) == Ok(rustix::process::getpid())
                }
            };
            if signal == libc::SIGTRAP {
                snapshots += 1;
            } else if is_only_ours {
                self.signal(signal);
            }
        }
        snapshots
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: no pointers. The child has not been waited for, so its pid is still its own.
        unsafe { libc::kill(self.pid() as i32, signal) };
    }

    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        let status = self.process.try_wait()?;
        // A program that was killed had no chance to leave raw mode or give the terminal back.
        if let Some((terminal, modes)) = &self.terminal
            && status.is_some_and(|status| status.code().is_none())
            && let Ok(group) = termios::tcgetpgrp(terminal)
            && (group == rustix::process::getpgrp()
                || rustix::process::test_kill_process_group(group).is_err())
        {
            let _ = termios::tcsetpgrp(terminal, rustix::process::getpgrp());
            let _ = termios::tcsetattr(terminal, OptionalActions::Now, modes);
        }
        Ok(status)
    }
}
