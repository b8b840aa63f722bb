//! `funtrace run` at work: it starts the program, holds the rings of every traced descendant, and
//! so has them however each one ends.

mod child;
mod culling;
pub mod ending;
mod every_event;
mod follower;
mod inbox;
mod keeper;
mod schedule;
pub mod slowest;

use std::env;
use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use funtrace_format::settings::OUTPUT;
use funtrace_format::supervisor::VARIABLE;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::process::{self, Shared};
use crate::say;
use crate::trace_file::{TraceFile, output_path};
pub use child::Child;
pub use culling::Culling;
pub use ending::exit_code;
pub use every_event::{EveryEvent, Keep};
use funtrace_toolchain::files::Prefix;
use inbox::{Inbox, Message};
pub use keeper::{Keeper, LastMoments};
use schedule::Scheduler;

/// How often each process is looked at for libraries that it has loaded, and for an `exec`.
const LOOK_IN_PERIOD: Duration = Duration::from_millis(100);

pub struct Outcome {
    pub status: ExitStatus,
    pub file: TraceFile,
    /// How many processes had an active runtime.
    pub processes: usize,
    /// A failure of ours was reported.
    pub failed: bool,
}

struct Supervisor<'a> {
    child: Child,
    inbox: Inbox,
    scheduler: Scheduler,
    keeper: &'a mut dyn Keeper,
    file: TraceFile,
    living: Vec<Shared>,
    /// For each of `living`, what becomes readable when it ends.
    pidfds: Vec<Option<OwnedFd>>,
    /// The program's own process, once it has ended.
    main: Option<Shared>,
    processes: usize,
    failed: bool,
}

/// Runs the command to its end. After that has begun, no failure of ours disturbs it.
pub fn run(
    words: &[OsString],
    output: Option<&Path>,
    keeper: &mut dyn Keeper,
) -> anyhow::Result<Outcome> {
    // The path may depend on the pid, but a bad one should stop us before the program starts.
    let trial = TraceFile::open(output_path(output, 0))?;
    let inbox = Inbox::open()?;
    let mut scheduler = Scheduler::open();
    let mut command = command(words, &inbox, keeper)?;
    // For descendants that outlive us.
    command.envs(
        output.and_then(|path| Some((OUTPUT.to_str().ok()?, std::path::absolute(path).ok()?))),
    );
    let child = Child::spawn(command)?;
    scheduler.start();
    let path = output_path(output, child.pid());
    let file = if path == output_path(output, 0) {
        trial
    } else {
        TraceFile::open(path).inspect_err(|error| say(format_args!("{error:#}"))).unwrap_or(trial)
    };
    let (living, pidfds) = (Vec::new(), Vec::new());
    let mut supervisor = Supervisor {
        child,
        inbox,
        scheduler,
        keeper,
        file,
        living,
        pidfds,
        main: None,
        processes: 0,
        failed: false,
    };
    let status = supervisor.watch()?;
    supervisor.finish();
    if let Some(text) =
        ending::describe(&words[0].to_string_lossy(), status, supervisor.main.as_ref())
    {
        say(text);
    }
    let Supervisor { file, processes, failed, .. } = supervisor;
    Ok(Outcome { status, file, processes, failed })
}

fn command(words: &[OsString], inbox: &Inbox, keeper: &dyn Keeper) -> anyhow::Result<Command> {
    let variable = inbox.variable(keeper.follows());
    let appended = |name: &str, value: OsString| {
        let old = env::var_os(name).filter(|old| !old.is_empty());
        (name.to_owned(), old.into_iter().chain([value]).collect::<Vec<_>>().join(":".as_ref()))
    };
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .envs(keeper.environment())
        .env(&*VARIABLE.to_string_lossy(), variable)
        .envs([
            // For programs that were linked without the runtime. In the others it stays dormant.
            appended("LD_PRELOAD", Prefix::in_cache()?.shared_library().into()),
            // AddressSanitizer refuses to start after any preloaded library.
            appended("ASAN_OPTIONS", "verify_asan_link_order=0".into()),
        ]);
    Ok(command)
}

impl Supervisor<'_> {
    fn watch(&mut self) -> anyhow::Result<ExitStatus> {
        let (mut wait, mut looked_in) = (Duration::ZERO, Instant::now());
        loop {
            let have_ended = self.wait(wait.min(LOOK_IN_PERIOD));
            let now = process::now();
            have_ended
                .into_iter()
                .for_each(|index| _ = self.living[index].ended.get_or_insert(now));
            let snapshots = self.child.forward_signals();
            let status = self.child.try_wait()?;
            self.receive();
            if looked_in.elapsed() >= LOOK_IN_PERIOD || snapshots > 0 {
                self.living.iter_mut().for_each(Shared::look_in);
                looked_in = Instant::now();
            }
            if let Some(status) = status {
                let pid = self.child.pid();
                let own = self.living.iter_mut().filter(|process| process.pid == pid);
                own.for_each(|process| _ = process.ended.get_or_insert(now));
                return Ok(status);
            }
            self.release(|process| process.ended.is_some());
            (0..snapshots).for_each(|_| self.snapshot_all());
            self.scheduler.drain();
            let polled = self.keeper.poll(&self.living, &mut self.file);
            wait = self.check(polled).unwrap_or(LOOK_IN_PERIOD);
        }
    }

    /// Waits until something happens, and returns the positions of the processes that have ended.
    fn wait(&self, longest: Duration) -> Vec<usize> {
        let watched = || {
            self.pidfds
                .iter()
                .enumerate()
                .filter_map(|(index, fd)| Some((index, fd.as_ref()?.as_fd())))
        };
        let descriptors = watched()
            .map(|(_, fd)| fd)
            .chain(self.inbox.descriptors())
            .chain([self.child.descriptor()]);
        let mut polled: Vec<_> =
            descriptors.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let _ = poll(&mut polled, Timespec::try_from(longest).ok().as_ref());
        watched()
            .zip(polled)
            .filter(|(_, fd)| !fd.revents().is_empty())
            .map(|((index, _), _)| index)
            .collect()
    }

    /// Reports the first failure, which is as a rule the cause of any others.
    fn check<T>(&mut self, outcome: anyhow::Result<T>) -> Option<T> {
        if let Err(error) = &outcome
            && !std::mem::replace(&mut self.failed, true)
        {
            say(format_args!("{error:#}"));
        }
        outcome.ok()
    }

    fn receive(&mut self) {
        for message in self.inbox.receive() {
            match message {
                Message::Register { pid, memfd } => {
                    let process = Shared::new(pid, memfd)
                        .map_err(|error| error.context(format!("cannot trace process {pid}")));
                    self.check(process).into_iter().for_each(|process| self.admit(process));
                }
                Message::Snapshot { bytes, sender } => {
                    let appended = self.keeper.keep_snapshot(bytes, &mut self.file);
                    self.check(appended);
                    sender.confirm();
                }
                Message::Drain { sender } => {
                    self.scheduler.drain();
                    sender.confirm();
                }
            }
        }
    }

    fn admit(&mut self, mut process: Shared) {
        // The same pid again means an `exec`.
        let before_exec = self.living.iter_mut().filter(|other| other.pid == process.pid);
        before_exec.for_each(|other| {
            other.ended = Some(process.header.clock.ticks.max(other.header.started))
        });
        let pidfd =
            Pid::from_raw(process.pid as i32).map(|pid| pidfd_open(pid, PidfdFlags::empty()));
        if let Some(Err(rustix::io::Errno::SRCH)) = pidfd {
            process.ended = Some(process::now());
        }
        self.pidfds.push(pidfd.and_then(Result::ok));
        self.keeper.admit(&process);
        self.scheduler.admit(&process);
        self.living.push(process);
        self.processes += 1;
    }

    fn release(&mut self, is_done: impl Fn(&Shared) -> bool) {
        while let Some(index) = self.living.iter().position(&is_done) {
            let (process, _) = (self.living.remove(index), self.pidfds.remove(index));
            self.scheduler.release(&process);
            let released = self.keeper.release(&process, &mut self.file);
            self.check(released);
            if process.pid == self.child.pid() {
                self.main = Some(process);
            }
        }
    }

    fn snapshot_all(&mut self) {
        self.scheduler.drain();
        let capture = process::now().0;
        let copies: Vec<_> = self.living.iter().map(Shared::snapshot).collect();
        for copy in copies {
            let bytes = copy.map_err(Into::into).and_then(|copy| keeper::encode(copy, capture));
            let appended = bytes.and_then(|bytes| self.keeper.keep_snapshot(bytes, &mut self.file));
            self.check(appended);
        }
    }

    fn finish(&mut self) {
        self.release(|_| true);
        self.scheduler.close();
        let finished = self.keeper.finish(&mut self.file);
        self.check(finished);
        if !self.file.is_empty() {
            let embedded = self.file.embed_names();
            self.check(embedded);
        }
    }
}
