//! A program that we start and stand in for: it gets the signals that are sent to us, and when job
//! control stops it, we stop too.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::Context;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::siginfo;
// In a container our group's leader may be outside, and rustix cannot take the 0 that stands for it.
use nix::unistd::{self, getpgid, getpgrp, getpid, getsid};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::descriptors;
use super::signals::Signals;
use super::terminal::SavedTerminal;
use super::witness::{SignalBits, Witness};

/// systemd signals the processes of a cgroup one by one. So a signal waits this long for the
/// witness to get it too.
const HOLD_TIME: Duration = Duration::from_millis(100);
/// A signal that only the witness got is forgotten within this time.
const WITNESS_PERIOD: Duration = Duration::from_millis(200);
/// A program that has not stopped this long after a request has declined it.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Child {
    process: process::Child,
    has_ended: bool,
    signals: Signals,
    terminal: Option<SavedTerminal>,
    witness: Option<Witness>,
    witness_asked: Instant,
    /// The signals to forward, and when.
    held: VecDeque<(siginfo, Instant)>,
    stop_request: Option<(Signal, Instant)>,
    is_asked_to_end: bool,
}

impl Child {
    /// Call this before starting any thread, so that every one has the signals blocked.
    pub fn spawn(mut command: Command) -> anyhow::Result<Child> {
        let signals = Signals::intercept(&SigSet::all())?;
        signals.restore_for(&mut command);
        descriptors::raise_limit_except_for(&mut command);
        let terminal = SavedTerminal::save();
        let process = command
            .spawn()
            .with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Child {
            process,
            has_ended: false,
            signals,
            terminal,
            witness: None,
            witness_asked: Instant::now(),
            held: VecDeque::new(),
            stop_request: None,
            is_asked_to_end: false,
        })
    }

    /// From now on a signal that has reached the program too is not forwarded. The caller must then
    /// keep to [`Child::longest_wait`].
    pub(super) fn start_witness(&mut self) {
        self.witness = Witness::start(true);
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Becomes readable when a signal comes, as one does when the program ends.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }

    /// How soon [`Child::forward_signals`] must be called again.
    pub(super) fn longest_wait(&self) -> Duration {
        let due = self.held.front().map(|(_, due)| *due);
        due.map_or(WITNESS_PERIOD, |due| due.saturating_duration_since(Instant::now()))
    }

    /// Whether [`Child::forward_signals`] has work to do even if no new signal has come.
    pub(super) fn has_work_due(&self) -> bool {
        !self.held.is_empty() || self.witness_asked.elapsed() >= WITNESS_PERIOD
    }

    /// Whether we have had a signal that is meant to end us.
    pub(super) fn is_asked_to_end(&self) -> bool {
        self.is_asked_to_end
    }

    /// Forwards the signals that are due, and returns how many have asked for a snapshot.
    pub fn forward_signals(&mut self) -> usize {
        let mut received = self.receive_signals();
        if !received.is_empty() || self.has_work_due() {
            let witnessed = self.ask_witness();
            // Our copies of those signals may have come just now.
            received.extend(self.receive_signals());
            self.held.retain(|(signal, _)| !witnessed.contains(signal.ssi_signo));
        }
        while let Some((signal, _)) = self.held.pop_front_if(|(_, due)| *due <= Instant::now()) {
            self.forward(&signal);
        }
        self.stop_if_program_has();
        received.into_iter().filter(|&signal| signal == libc::SIGTRAP).count()
    }

    fn receive_signals(&mut self) -> Vec<i32> {
        let mut received = Vec::new();
        while let Some(signal) = self.signals.receive() {
            let number = signal.ssi_signo as i32;
            received.push(number);
            self.note_request(number);
            if number != libc::SIGTRAP && self.is_meant_for_program(&signal) {
                let hold_time = if self.witness.is_some() { HOLD_TIME } else { Duration::ZERO };
                self.held.push_back((signal, Instant::now() + hold_time));
            }
        }
        received
    }

    fn note_request(&mut self, signal: i32) {
        match Signal::try_from(signal) {
            Ok(stop @ (Signal::SIGTSTP | Signal::SIGTTIN | Signal::SIGTTOU)) => {
                self.stop_request = Some((stop, Instant::now()));
            }
            Ok(Signal::SIGCONT) => self.stop_request = None,
            Ok(Signal::SIGINT | Signal::SIGTERM) => self.is_asked_to_end = true,
            Ok(Signal::SIGHUP | Signal::SIGQUIT) if self.has_ended => self.is_asked_to_end = true,
            _ => {}
        }
    }

    /// Whether the program would have got this signal in our place, and may not have got it.
    fn is_meant_for_program(&self, signal: &siginfo) -> bool {
        let is_from_process = signal.ssi_code <= libc::SI_USER;
        if is_from_process {
            return signal.ssi_pid != process::id() && signal.ssi_pid != self.pid();
        }
        match signal.ssi_signo as i32 {
            // An alarm that was set before our `exec`.
            libc::SIGALRM => true,
            // A terminal hangs up on the leader of its session only.
            libc::SIGHUP | libc::SIGCONT if getsid(None) == Ok(getpid()) => true,
            // Its keys signal a whole group, which the program could not have left as its leader.
            libc::SIGINT | libc::SIGQUIT | libc::SIGTSTP | libc::SIGWINCH => {
                getpgrp() == getpid() && !self.is_in_our_group()
            }
            _ => false,
        }
    }

    fn is_in_our_group(&self) -> bool {
        getpgid(Some(unistd::Pid::from_raw(self.pid() as i32))) == Ok(getpgrp())
    }

    fn ask_witness(&mut self) -> SignalBits {
        self.witness_asked = Instant::now();
        let is_in_our_group = self.is_in_our_group();
        let witness = self.witness.as_mut();
        witness.map(|witness| witness.take_signals(is_in_our_group)).unwrap_or_default()
    }

    fn forward(&self, signal: &siginfo) {
        if signal.ssi_code == libc::SI_QUEUE && !self.has_ended {
            let value = libc::sigval { sival_ptr: signal.ssi_ptr as *mut _ };
            // SAFETY: the value is only copied. The pid is the child's, as in `signal`.
            unsafe { libc::sigqueue(self.pid() as i32, signal.ssi_signo as i32, value) };
        } else {
            self.signal(signal.ssi_signo as i32);
        }
    }

    /// Takes a number, because the safe wrappers of `kill` have no real-time signals.
    pub fn signal(&self, signal: i32) {
        if !self.has_ended {
            // SAFETY: no pointers. The child has not been waited for, so its pid is still its own.
            unsafe { libc::kill(self.pid() as i32, signal) };
        }
    }

    /// A shell watches us, not the program. But if only the program was told to stop, only it will
    /// be told to continue.
    fn stop_if_program_has(&mut self) {
        self.stop_request.take_if(|(_, asked)| asked.elapsed() > STOP_TIMEOUT);
        let Some((signal, _)) = self.stop_request else { return };
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let stopped = waitid(WaitId::Pid(Pid::from_child(&self.process)), options);
        if self.has_ended || matches!(stopped, Ok(Some(_))) {
            self.stop_request = None;
            self.signals.stop_by(signal);
        }
    }

    /// As a container's first process we inherit every orphan, and only we can wait for them. They
    /// come to our main thread, so the children that our other threads wait for are not among these.
    fn reap_orphans(&self) {
        let children = std::fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
        let own = [Some(self.pid()), self.witness.as_ref().map(Witness::pid)];
        let pids = children.split_whitespace().filter_map(|pid| pid.parse::<u32>().ok());
        for pid in pids
            .filter(|&pid| !own.contains(&Some(pid)))
            .filter_map(|pid| Pid::from_raw(pid as i32))
        {
            let _ = waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOHANG);
        }
    }

    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        if process::id() == 1 {
            self.reap_orphans();
        }
        let status = self.process.try_wait()?;
        if let Some(status) = status {
            self.has_ended = true;
            self.witness = None;
            if let Some(terminal) = self.terminal.take()
                && status.signal().is_some()
            {
                terminal.restore();
            }
        }
        Ok(status)
    }
}

/// As a shell reports it.
pub fn exit_code(status: ExitStatus) -> u8 {
    match status.signal() {
        Some(signal) => (128 + signal) as u8,
        None => status.code().unwrap_or(0) as u8,
    }
}
