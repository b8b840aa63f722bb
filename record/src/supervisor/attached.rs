//! The event loop for a process that is already running. It does not know of us, so we look for
//! its traced descendants ourselves. As a rule each collects its own scheduler events.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use funtrace_format::registry::RegistryHeader;
use nix::sys::signal::{SigSet, Signal};

use super::descendants::Descendants;
use super::missed::MissCause;
use super::mode::Mode;
use super::orphans::Orphans;
use super::recorder::Recorder;
use super::signals::Signals;
use super::{descriptors, inherited};
use crate::Notices;
use crate::process::{Live, Shared, Stat};
use crate::visit::Visitor;

/// The process to record, and for how long.
pub struct Attachment {
    pub pid: u32,
    /// What patches the process, if it has no hooks.
    pub visitor: Option<Visitor>,
    /// Without one, it lasts until the process ends or we get a signal to end.
    pub duration: Option<Duration>,
}

/// Runs `mode` on a process and on its present and future descendants, of which at least one must
/// be traced unless they are visited. SIGTRAP offers the mode a snapshot of each. Returns whether
/// the mode has failed.
///
/// Call this before starting any thread, so that every one has those signals blocked.
pub fn attach(
    attachment: &Attachment,
    mode: &mut dyn Mode,
    notices: &Notices,
) -> anyhow::Result<bool> {
    let pid = attachment.pid;
    ensure!(!mode.is_lossless(), "only a program that funtrace starts can be read without loss");
    let mut ours = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGTRAP]);
    // A terminal that closes must not leave the process patched.
    if attachment.visitor.is_some() && !inherited::is_ignored(libc::SIGHUP) {
        ours.add(Signal::SIGHUP);
    }
    let signals = Signals::intercept(&ours)?;
    descriptors::raise_limit();
    let root = Stat::read(pid).filter(|_| Live::open(pid).is_ok() || Live::is_running(pid));
    let root = root.with_context(|| format!("there is no running process {pid}"))?;
    let mut supervisor = Supervisor {
        recorder: Recorder::new(mode, notices)?,
        descendants: Descendants::of(pid, Duration::ZERO),
        orphans: Orphans::default(),
    };
    let (visit, processes) = match &attachment.visitor {
        Some(visitor) => visitor.visit(&root).map(|(visit, processes)| (Some(visit), processes))?,
        None => (None, supervisor.find_traced(pid)?),
    };
    supervisor.recorder.start(pid);
    processes.into_iter().for_each(|process| supervisor.add_process(process));
    let end = attachment.duration.and_then(|duration| Instant::now().checked_add(duration));
    supervisor.record(&root, &signals, end);
    // A call that is open when its hooks go would seem to last until it is looked at.
    supervisor.remove_processes(|_| true);
    drop(visit);
    supervisor.recorder.finish();
    Ok(supervisor.recorder.has_failed)
}

struct Supervisor<'a> {
    recorder: Recorder<'a>,
    descendants: Descendants,
    orphans: Orphans,
}

impl Supervisor<'_> {
    fn find_traced(&mut self, pid: u32) -> anyhow::Result<Vec<Shared>> {
        match Shared::attach(pid, Live::open_for_patching(pid)?) {
            Ok(process) => Ok(vec![process]),
            // It may be a script or a master that only starts the traced processes.
            Err(error) => Some(self.search()).filter(|found| !found.is_empty()).ok_or(error),
        }
    }

    fn record(&mut self, root: &Stat, signals: &Signals, end: Option<Instant>) {
        let time_left =
            || end.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
        while !time_left().is_zero() {
            for process in self.search() {
                self.add_process(process);
            }
            self.recorder.poll();
            self.recorder.wait([signals.as_fd()].into_iter(), time_left());
            while let Some(signal) = signals.receive() {
                if signal.ssi_signo != Signal::SIGTRAP as u32 {
                    return;
                }
                self.recorder.snapshot_all();
            }
            if self.recorder.refresh_if_due() {
                if root.has_ended() {
                    self.recorder.living.mark_ended(root.pid, None);
                    return;
                }
                self.orphans.adopt_new(self.recorder.living.all());
            }
            self.remove_processes(|process| process.ended.is_some());
        }
    }

    /// The descendants that have become traced.
    fn search(&mut self) -> Vec<Shared> {
        let mut found = Vec::new();
        for pid in self.descendants.search(self.recorder.living.all()) {
            match Live::open_for_patching(pid) {
                Ok(live) => found.extend(Shared::attach(pid, live)),
                Err(error) if Live::is_running(pid) => {
                    self.descendants.dismiss(pid);
                    self.recorder.miss_process(pid, MissCause::Unreadable(error));
                }
                Err(_) => {}
            }
        }
        found
    }

    fn add_process(&mut self, process: Shared) {
        let is_visited = process.header.features.has(RegistryHeader::VISITOR);
        self.descendants.add_origin(self.recorder.add_process(process));
        if is_visited {
            self.orphans.adopt_new(self.recorder.living.all());
        }
    }

    fn remove_processes(&mut self, matches: impl Fn(&Shared) -> bool) {
        while let Some(process) = self.recorder.living.remove(&matches) {
            self.orphans.remove(&process);
            self.recorder.remove_process(&process);
        }
    }
}
