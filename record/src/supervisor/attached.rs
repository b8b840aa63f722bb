//! The event loop for a process that is already running. It does not know of us, so we look for
//! its traced descendants ourselves. As a rule each collects its own scheduler events.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::sys::signal::{SigSet, Signal};

use super::descendants::Descendants;
use super::descriptors;
use super::missed::MissCause;
use super::mode::Mode;
use super::orphans::Orphans;
use super::recorder::Recorder;
use super::signals::Signals;
use crate::Notices;
use crate::process::{Live, Shared, Stat};

/// Why [`attach`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detached {
    ProcessEnded,
    /// By SIGINT or SIGTERM. The process runs on.
    Interrupted,
}

/// Runs `mode` on a process and on its present and future descendants, of which at least one must
/// be traced. SIGTRAP offers the mode a snapshot of each.
///
/// Call this before starting any thread, so that every one has those signals blocked.
pub fn attach(pid: u32, mode: &mut dyn Mode, notices: &Notices) -> anyhow::Result<Detached> {
    ensure!(!mode.is_lossless(), "only a program that funtrace starts can be read without loss");
    let ours = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGTRAP]);
    let signals = Signals::intercept(&ours)?;
    descriptors::raise_limit();
    let live = Live::open_for_patching(pid)?;
    let root = Stat::read(pid).with_context(|| format!("there is no running process {pid}"))?;
    let mut supervisor = Supervisor {
        recorder: Recorder::new(mode, notices)?,
        descendants: Descendants::of(pid, Duration::ZERO),
        orphans: Orphans::default(),
    };
    match Shared::attach(pid, live) {
        Ok(process) => {
            supervisor.recorder.start(pid);
            supervisor.add_process(process);
        }
        // It may be a script or a master that only starts the traced processes.
        Err(error) => {
            let found = supervisor.search();
            ensure!(!found.is_empty(), error);
            supervisor.recorder.start(pid);
            found.into_iter().for_each(|process| supervisor.add_process(process));
        }
    }
    let detached = supervisor.record(&root, &signals);
    supervisor.remove_processes(|_| true);
    supervisor.recorder.finish();
    Ok(detached)
}

struct Supervisor<'a> {
    recorder: Recorder<'a>,
    descendants: Descendants,
    orphans: Orphans,
}

impl Supervisor<'_> {
    fn record(&mut self, root: &Stat, signals: &Signals) -> Detached {
        loop {
            for process in self.search() {
                self.add_process(process);
            }
            self.orphans.drain();
            self.recorder.poll();
            self.recorder.wait([signals.as_fd()].into_iter(), Duration::MAX);
            while let Some(signal) = signals.receive() {
                if signal.ssi_signo != Signal::SIGTRAP as u32 {
                    return Detached::Interrupted;
                }
                self.recorder.snapshot_all();
            }
            if self.recorder.refresh_if_due() {
                if root.has_ended() {
                    self.recorder.living.mark_ended(root.pid, None);
                    return Detached::ProcessEnded;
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
        self.descendants.add_origin(self.recorder.add_process(process));
    }

    fn remove_processes(&mut self, matches: impl Fn(&Shared) -> bool) {
        while let Some(process) = self.recorder.living.remove(&matches) {
            self.orphans.remove(&process);
            self.recorder.remove_process(&process);
        }
    }
}
