//! Visiting a running process that has no hooks: patching it, and later putting its code back.
//! docs/attaching.md explains the method.

mod blocks;
mod borrow;
mod contexts;
mod entering;
mod helper;
mod leaving;
mod observed;
mod obstacles;
mod preparation;
mod rewrite;
mod runtime;
mod stop;
mod tracee;

#[cfg(target_arch = "x86_64")]
#[path = "x86_64/mod.rs"]
mod cpu;

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use funtrace_planner::Options;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::process::{Live, Shared, Stat, all_pids, descends_from};
use crate::stubs::{Choice, PatchNotice, Plans};
use crate::{Notice, Notices};
pub use obstacles::{Obstacle, check};
use preparation::Modules;
use stop::StoppedThread;

/// The helper of a visit that was killed may still be at work.
const LOCK_TIMEOUT: Duration = Duration::from_secs(4);
/// The process may map or unload something just where we meant to work.
const ATTEMPTS: usize = 3;

/// How long a process was held up.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Pause {
    pub threads: usize,
    /// From when the first thread was told to stop until the last was let go.
    pub stopped: Duration,
    /// Before that, one thread worked for us for this long while the others ran.
    pub borrowed: Duration,
}

impl Pause {
    fn ending(threads: Vec<StoppedThread>, began: Instant) -> Pause {
        let count = threads.len();
        drop(threads);
        Pause { threads: count, stopped: began.elapsed(), borrowed: Duration::ZERO }
    }
}

/// What visiting has to tell about a process.
pub enum VisitNotice {
    Entered(Pause),
    Left(Pause),
    /// An earlier visit was killed, and its patches have been taken out.
    CleanedUp(Pause),
    /// Fewer functions are patched, since signals have been handled on fibers' stacks.
    HiddenFibers,
    NotEntered(anyhow::Error),
    NotLeft(anyhow::Error),
}

/// Whether neither the process nor any of its descendants was built or started with our runtime.
pub fn is_needed(pid: u32) -> bool {
    let has_runtime = |pid| Live::open(pid).is_ok_and(|live| live.has_own_runtime());
    !has_runtime(pid) && !all_pids().any(|other| descends_from(other, pid) && has_runtime(other))
}

/// The first success, or else the last error.
fn retry<T>(attempts: usize, attempt: impl Fn() -> anyhow::Result<T>) -> anyhow::Result<T> {
    (1..attempts).fold(attempt(), |result, _| result.or_else(|_| attempt()))
}

pub struct Visitor {
    pub choice: Choice,
    pub plans: Plans,
    /// The file of `libfuntrace.so`.
    pub runtime: &'static [u8],
    pub notices: Notices,
}

/// When it is dropped, the processes get their own code back, and so do those that they have forked.
pub struct Visit<'a> {
    visitor: &'a Visitor,
    /// What a fork has in common with its parent, even once that has ended.
    stack_address: u64,
    /// They keep other visits out, by pid.
    locks: FxHashMap<u32, File>,
}

impl Visitor {
    /// Patches a process, and the workers that it has forked.
    pub fn visit(&self, root: &Stat) -> anyhow::Result<(Visit<'_>, Vec<Shared>)> {
        let mut visit =
            Visit { visitor: self, stack_address: root.stack_address, locks: FxHashMap::default() };
        // Those that it forks from now on are born patched.
        let workers = visit.forks().filter(|&pid| pid != root.pid && descends_from(pid, root.pid));
        let workers: Vec<u32> = workers.collect();
        let entered = visit.enter(root.pid, true);
        let mut processes =
            vec![entered.with_context(|| format!("cannot attach to process {}", root.pid))?];
        for pid in workers {
            match visit.enter(pid, false) {
                Ok(process) => processes.push(process),
                Err(_) if !Live::is_running(pid) => {}
                Err(error) => self.tell(pid, VisitNotice::NotEntered(error)),
            }
        }
        Ok((visit, processes))
    }

    fn tell(&self, pid: u32, notice: VisitNotice) {
        self.notices.send(Notice::Visit(pid, notice));
    }

    fn report_unpatched(&self, module: &Path, error: anyhow::Error) {
        let notice = PatchNotice::NotPatched { module: module.to_owned(), error };
        self.notices.send(Notice::Patch(notice));
    }

    fn patch(
        &self,
        live: &Live,
        options: Options,
        is_root: bool,
    ) -> anyhow::Result<Option<OwnedFd>> {
        let modules = Modules::plan(self, live, options)?;
        let preparation = modules.prepare(self, live)?;
        let (pause, memfd) =
            helper::run_for_file(|memfd| entering::enter(live, &modules, &preparation, memfd))?;
        if is_root {
            self.notices.send(Notice::Patch(PatchNotice::Patched {
                program: live.program().unwrap_or_default(),
                libraries: preparation.traced_modules - 1,
                functions: preparation.functions,
                left_out: preparation.left_out,
            }));
        }
        self.tell(live.pid(), VisitNotice::Entered(pause));
        Ok(memfd)
    }
}

impl Visit<'_> {
    /// The processes that have the same ancestor by `fork` alone.
    fn forks(&self) -> impl Iterator<Item = u32> + use<> {
        let stack_address = self.stack_address;
        all_pids().filter(move |&pid| {
            stack_address != 0
                && Stat::read(pid).is_some_and(|it| it.stack_address == stack_address)
        })
    }

    fn lock(&mut self, pid: u32, timeout: Duration) -> anyhow::Result<()> {
        if self.locks.contains_key(&pid) {
            return Ok(());
        }
        let folder = File::open(format!("/proc/{pid}/task"))?;
        let began = Instant::now();
        while folder.try_lock().is_err() {
            if began.elapsed() >= timeout {
                bail!("another funtrace is attached to it");
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        self.locks.insert(pid, folder);
        Ok(())
    }

    fn enter(&mut self, pid: u32, is_root: bool) -> anyhow::Result<Shared> {
        let visitor = self.visitor;
        self.lock(pid, LOCK_TIMEOUT)?;
        check(pid)?;
        let live = Live::open_for_patching(pid)?;
        if let Some(pause) = leaving::restore(&live)? {
            visitor.tell(pid, VisitNotice::CleanedUp(pause));
        }
        let mut options = Options::WHILE_STOPPED;
        if contexts::may_have_hidden_frames(&live, &live.maps()?)? {
            visitor.tell(pid, VisitNotice::HiddenFibers);
            options = Options::WITH_HIDDEN_FIBERS;
        }
        let memfd = retry(ATTEMPTS, || visitor.patch(&live, options, is_root))?;
        let mut process = match memfd {
            Some(memfd) => Shared::new(pid, memfd)?,
            None => Shared::attach(pid, live)?,
        };
        process.refresh();
        Ok(process)
    }

    /// Returns whether there was anything to undo.
    fn leave(&mut self, pid: u32) -> bool {
        let Ok(live) = self.lock(pid, Duration::ZERO).and_then(|()| Live::open_for_patching(pid))
        else {
            return false;
        };
        match leaving::restore(&live) {
            Ok(Some(pause)) => {
                self.visitor.tell(pid, VisitNotice::Left(pause));
                return true;
            }
            Err(error) if Live::is_running(pid) => {
                self.visitor.tell(pid, VisitNotice::NotLeft(error))
            }
            _ => {}
        }
        false
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        if self.locks.is_empty() {
            return;
        }
        // Until a process has its code back, it may fork another that has not.
        let mut tried = rustc_hash::FxHashSet::default();
        loop {
            let new: Vec<u32> = self.forks().filter(|&pid| tried.insert(pid)).collect();
            if new.into_iter().filter(|&pid| self.leave(pid)).count() == 0 {
                return;
            }
        }
    }
}
