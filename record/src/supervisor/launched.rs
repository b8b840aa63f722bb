//! The event loop for a program that we start. Its traced processes come to us and register.

use std::os::fd::OwnedFd;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use super::child::Child;
use super::daemons::{Daemons, Leftover};
use super::descendants::Descendants;
use super::ending::{self, Backtrace};
use super::launch::Launch;
use super::missed::{MissCause, ProcessName, ProcessNotice};
use super::mode::Mode;
use super::recorder::Recorder;
use super::sched_events::SchedCollector;
use super::socket::{Message, Socket};
use super::{descriptors, inherited};
use crate::Notices;
use crate::process::{self, Live, Shared};
use crate::stubs::Patching;

/// A storm of forks must leave time for the mode. At the end, the whole queue is read.
const MESSAGES_PER_STEP: usize = 64;
const MESSAGES_AT_END: usize = 1 << 14;
/// A short program is spared the search for processes that cannot reach us.
const SEARCH_DELAY: Duration = Duration::from_millis(100);
/// How long an untraced process that the program left has to start a traced one.
const DAEMON_START_TIME: Duration = Duration::from_secs(1);
const DAEMON_SEARCH_PERIOD: Duration = Duration::from_millis(100);

pub struct Outcome {
    pub status: ExitStatus,
    /// Where the program's threads were when it ended. `None` after a clean exit with code 0.
    pub backtraces: Option<Vec<Backtrace>>,
    /// How many processes were recorded, and how many more are known to have been traced.
    pub traced_processes: usize,
    pub missed_processes: usize,
    /// The program left something running, which is no longer recorded.
    pub has_left_daemon: bool,
    /// A [`crate::Notice::Failure`] was sent while the program was being recorded.
    pub has_failed: bool,
}

struct Supervisor<'a> {
    recorder: Recorder<'a>,
    child: Child,
    socket: Socket,
    /// As of the last wait.
    may_have_messages: bool,
    sched_events: SchedCollector,
    descendants: Descendants,
    daemons: Daemons,
    patching: Option<Patching>,
    /// The program's own process, once it has ended.
    main_process: Option<Shared>,
    has_followed_daemon: bool,
}

/// Runs the program to its end. Once it has started, no failure of ours disturbs it.
pub fn run(launch: &Launch, mode: &mut dyn Mode, notices: &Notices) -> anyhow::Result<Outcome> {
    let socket = Socket::open(mode.is_lossless(), launch.patching.is_some())?;
    let command = launch.command(&socket, mode);
    let must_be_cheap = mode.must_be_cheap();
    let mut recorder = Recorder::new(mode, notices)?;
    let mut sched_events = SchedCollector::open(must_be_cheap, notices);
    let mut child = Child::spawn(command)?;
    sched_events.start();
    recorder.start(child.pid());
    inherited::release_pipes_and_sockets();
    child.start_witness();
    let mut supervisor = Supervisor {
        recorder,
        descendants: Descendants::of(child.pid(), SEARCH_DELAY),
        daemons: Daemons::new(socket.address()),
        child,
        socket,
        may_have_messages: false,
        sched_events,
        patching: launch.patching.clone(),
        main_process: None,
        has_followed_daemon: false,
    };
    let status = supervisor.record_until_exit()?;
    let follows_daemons = launch.follows_daemons && status.success();
    let daemon = supervisor.record_daemons(follows_daemons);
    Ok(supervisor.finish(status, daemon))
}

impl Supervisor<'_> {
    fn record_until_exit(&mut self) -> anyhow::Result<ExitStatus> {
        loop {
            if self.wait()
                && let Some(status) = self.child.try_wait()?
            {
                self.receive_messages(MESSAGES_AT_END);
                self.mark_program_ended(status);
                return Ok(status);
            }
            self.step();
        }
    }

    fn mark_program_ended(&mut self, status: ExitStatus) {
        self.recorder.living.mark_ended(self.child.pid(), Some(status));
        self.recorder.living.refresh();
        self.remove_processes(|process| process.ended.is_some());
    }

    /// If we `follow`, goes on while the program has left traced processes. Returns one that is left.
    fn record_daemons(&mut self, follow: bool) -> Option<u32> {
        let mut last_traced = Instant::now();
        loop {
            let leftover = self.find_leftover();
            let is_following = follow && !self.child.is_asked_to_end();
            match leftover? {
                Leftover::Traced(pid) if is_following => {
                    last_traced = Instant::now();
                    if !std::mem::replace(&mut self.has_followed_daemon, true) {
                        self.recorder.tell(ProcessNotice::FollowingDaemon(ProcessName::of(pid)));
                    }
                }
                Leftover::Traced(pid) => return Some(pid),
                Leftover::Untraced(_)
                    if is_following && last_traced.elapsed() < DAEMON_START_TIME => {}
                // It is worth naming only as the likely reason for an empty trace.
                Leftover::Untraced(pid) => {
                    return (self.recorder.traced_processes == 0).then_some(pid);
                }
            }
            let searched = Instant::now();
            while searched.elapsed() < DAEMON_SEARCH_PERIOD {
                self.wait();
                self.step();
            }
        }
    }

    fn find_leftover(&mut self) -> Option<Leftover> {
        let registered = |recorder: &Recorder| {
            let living = recorder.living.all().iter().find(|process| process.ended.is_none());
            living.map(|process| Leftover::Traced(process.pid))
        };
        registered(&self.recorder).or_else(|| {
            let found = self.daemons.find();
            // A process may have registered during the search.
            self.receive_messages(MESSAGES_AT_END);
            registered(&self.recorder).or(found)
        })
    }

    /// Returns false if it is known that the program has not ended meanwhile.
    fn wait(&mut self) -> bool {
        let descriptors = self.socket.descriptors().chain([self.child.descriptor()]);
        let has_input = self.recorder.wait(descriptors, self.child.longest_wait());
        // An `accept` that finds nothing still makes a socket, which costs more than a whole look.
        self.may_have_messages = has_input || self.socket.is_full();
        if !has_input && !self.child.has_work_due() {
            return false;
        }
        for _ in 0..self.child.forward_signals() {
            self.receive_messages(MESSAGES_PER_STEP);
            self.recorder.snapshot_all();
        }
        true
    }

    fn step(&mut self) {
        if self.may_have_messages {
            self.receive_messages(MESSAGES_PER_STEP);
        }
        if self.recorder.refresh_if_due() {
            self.name_unregistered();
        }
        self.remove_processes(|process| process.ended.is_some());
        self.recorder.poll();
    }

    fn receive_messages(&mut self, at_most: usize) {
        for _ in 0..at_most {
            let Some(message) = self.socket.receive() else { return };
            match message {
                Message::Register { pid, memfd } => {
                    if let Err(cause) = self.register(pid, memfd) {
                        self.miss_process(pid, cause);
                    }
                }
                Message::CannotRegister { pid, error } => {
                    let limit = MissCause::FileLimit(descriptors::limit());
                    self.miss_process(pid, error.map_or(limit, MissCause::CannotShare));
                }
                Message::Snapshot { bytes, reply } => {
                    if self.recorder.keep_snapshot(bytes) {
                        reply.confirm();
                    }
                }
                Message::DrainSchedEvents { reply } => {
                    self.sched_events.drain();
                    reply.confirm();
                }
                Message::AskForOrders { pid, request, stream } => {
                    if let Some(patching) = &self.patching {
                        patching.answer(pid, request, stream, self.recorder.living.all());
                    }
                }
                Message::AskAddress { pid, reply } => {
                    if process::descends_from(pid, self.child.pid()) {
                        reply.send(self.socket.address().as_bytes());
                    }
                }
            }
        }
    }

    fn register(&mut self, pid: u32, memfd: OwnedFd) -> Result<(), MissCause> {
        let kept = descriptors::copy_to_keep(&memfd).or_else(|| {
            self.remove_processes(|process| process.ended.is_some());
            descriptors::copy_to_keep(&memfd)
        });
        let Some(kept) = kept else {
            // Its threads must not wait for us to read their rings.
            let _ = Shared::new(pid, memfd).map(|process| process.lift_ring_limits());
            return Err(MissCause::FileLimit(descriptors::limit()));
        };
        let process = Shared::new(pid, kept).map_err(MissCause::Unreadable)?;
        let process = self.recorder.add_process(process);
        self.sched_events.add_process(process);
        self.daemons.add_origin(process);
        Ok(())
    }

    fn miss_process(&mut self, pid: u32, cause: MissCause) {
        self.descendants.dismiss(pid);
        self.recorder.miss_process(pid, cause);
    }

    /// Names the traced descendants that could not reach us, and so have rings in private memory.
    fn name_unregistered(&mut self) {
        for pid in self.descendants.search(self.recorder.living.all()) {
            if Live::open(pid).is_ok_and(|live| live.has_private_rings()) {
                self.miss_process(pid, MissCause::of_unregistered(pid));
            }
        }
    }

    fn remove_processes(&mut self, matches: impl Fn(&Shared) -> bool) {
        while let Some(process) = self.recorder.living.remove(&matches) {
            self.sched_events.remove_process(&process);
            self.recorder.remove_process(&process);
            if process.pid == self.child.pid() {
                self.main_process = Some(process);
            }
        }
    }

    fn finish(mut self, status: ExitStatus, daemon: Option<u32>) -> Outcome {
        if let Some(pid) = daemon {
            self.recorder.tell(ProcessNotice::LeavingDaemon(ProcessName::of(pid)));
        }
        if self.socket.may_have_overflowed() {
            self.recorder.tell(ProcessNotice::FellBehind);
        }
        self.remove_processes(|_| true);
        self.sched_events.close();
        self.recorder.finish();
        if let Some(patching) = &self.patching {
            patching.finish();
        }
        let main_process = self.main_process.as_ref();
        // A daemon's parent leaves by `_exit`.
        let has_daemonised = status.success() && self.has_followed_daemon;
        let backtraces = if has_daemonised || ending::is_clean_exit(status, main_process) {
            None
        } else {
            Some(main_process.map(ending::backtraces).unwrap_or_default())
        };
        Outcome {
            status,
            backtraces,
            traced_processes: self.recorder.traced_processes,
            missed_processes: self.recorder.missed_processes,
            has_left_daemon: daemon.is_some(),
            has_failed: self.recorder.has_failed,
        }
    }
}
