//! A process that shares its rings with the supervisor: in a memfd, which outlives it, or through
//! `/proc/PID/mem` if we did not start it.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::process::ExitStatus;
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use funtrace_format::buffer::OutOfMemory;
use funtrace_format::chunk::ThreadName;
use funtrace_format::clock::Ticks;
use funtrace_format::modules::{self, mappings};
use funtrace_format::registry::{Place, ProcessMemory, RegistryHeader};
use funtrace_format::ring::{RingExcerpt, RingHeader};
use funtrace_format::schedule::TimeWindow;
use funtrace_format::snapshot::{Snapshot, Stacks, copy_rings};

use super::live::{Live, read_thread_name};
use super::memfd::Memfd;
use super::stat::{Activity, Stat};
use crate::code::CodeTables;

/// Tells a process from any other that has had its pid, and from itself before an `exec`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ProcessId {
    pub pid: u32,
    pub started: Ticks,
}

pub struct Shared {
    pub pid: u32,
    /// As it was when we began to record the process.
    pub header: RegistryHeader,
    /// When the process ended or called `exec`.
    pub ended: Option<Ticks>,
    /// How it ended. Before Linux 6.15 that is lost if its parent, unless we are that, waits for it
    /// before we look.
    pub exit_status: Option<ExitStatus>,
    memory: Memory,
    activity: Activity,
    /// As of the last refresh.
    page_faults: u64,
    /// The module table as seen from outside, which has libraries that the runtime was not told of.
    seen_modules: Vec<u8>,
    /// The lines of its maps that had code then.
    seen_code: Vec<u8>,
    /// Brings its scheduler log up to the present, if we are the ones who write that.
    sched_drain: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

/// Where the registry and the rings are.
enum Memory {
    Memfd(Memfd),
    Private(Live),
}

impl ProcessMemory for Memory {
    fn read(&self, place: Place, into: &mut [u8]) -> Option<()> {
        match self {
            Memory::Memfd(memfd) => memfd.read(place.offset, into),
            Memory::Private(live) => live.read(place, into),
        }
    }

    fn thread_name(&self, _tid: u64) -> Option<ThreadName> {
        None
    }

    fn now(&self) -> Ticks {
        super::now()
    }
}

/// The memfd of a process that has or had a supervisor. Only a privileged user may open it.
fn reopen_memfd(live: &Live, pid: u32, registry: Place) -> Option<File> {
    let maps = live.maps().ok()?;
    let mapping = modules::mappings(&maps)
        .find(|mapping| mapping.start == registry.address && !mapping.path.is_empty())?;
    let path = format!("/proc/{pid}/map_files/{:x}-{:x}", mapping.start, mapping.end);
    File::options().read(true).write(true).open(path).ok()
}

impl Live {
    /// Whether the process is traced, and has never had a supervisor.
    pub fn has_private_rings(&self) -> bool {
        let (Ok(header), Ok(maps)) = (self.header(), self.maps()) else { return false };
        modules::mappings(&maps)
            .any(|mapping| mapping.start == header.place.address && mapping.path.is_empty())
    }
}

impl Shared {
    /// A process that has handed us its memfd.
    pub fn new(pid: u32, memfd: OwnedFd) -> anyhow::Result<Shared> {
        let memory = Memory::Memfd(Memfd::new(memfd.into()));
        let header =
            RegistryHeader::read(&memory, Place::default()).context("it has no registry")?;
        Ok(Shared::with_memory(pid, super::check_version(header)?, memory))
    }

    /// A running process, which `live` can write to.
    pub fn attach(pid: u32, live: Live) -> anyhow::Result<Shared> {
        let header = live.header()?;
        let memory = match reopen_memfd(&live, pid, header.place) {
            Some(memfd) => Memory::Memfd(Memfd::new(memfd)),
            None => Memory::Private(live),
        };
        Ok(Shared::with_memory(pid, header, memory))
    }

    fn with_memory(pid: u32, header: RegistryHeader, memory: Memory) -> Shared {
        super::binaries::keep(pid, &header.read_module_table(&memory).unwrap_or_default());
        Shared {
            pid,
            header,
            ended: None,
            exit_status: None,
            memory,
            activity: Activity::of(pid),
            page_faults: 0,
            seen_modules: Vec::new(),
            seen_code: Vec::new(),
            sched_drain: OnceLock::new(),
        }
    }

    pub fn id(&self) -> ProcessId {
        ProcessId { pid: self.pid, started: self.header.started }
    }

    /// Without one, the rings go with the process: once it has ended or called `exec`, every read
    /// fails and there is no snapshot. Only a core file then has its last moments.
    pub fn memfd(&self) -> Option<&Arc<File>> {
        match &self.memory {
            Memory::Memfd(memfd) => Some(&memfd.file),
            Memory::Private(_) => None,
        }
    }

    /// Does nothing if the process is already known to have ended.
    pub fn mark_ended(&mut self, exit_status: Option<ExitStatus>) {
        if self.ended.is_none() {
            self.ended = Some(super::now());
            self.exit_status = exit_status;
        }
    }

    /// The header as it is now.
    pub fn current_header(&self) -> Option<RegistryHeader> {
        RegistryHeader::read(self, self.header.place)
    }

    /// Writes to the registry, which is never freed. For a ring, see [`Shared::write_to_ring`].
    pub fn write(&self, place: Place, bytes: &[u8]) -> io::Result<()> {
        match &self.memory {
            Memory::Memfd(memfd) => memfd.file.write_all_at(bytes, place.offset),
            Memory::Private(live) => live.write(place.address, bytes),
        }
    }

    /// Writes at `offset` from the start of a ring, unless its thread has ended. Returns whether it
    /// did.
    ///
    /// Without a memfd, prefer the registry. If the ring were freed between the check and the
    /// write, the program might have data of its own at that address.
    pub fn write_to_ring(
        &self,
        ring: &RingHeader,
        offset: usize,
        bytes: &[u8],
    ) -> io::Result<bool> {
        let is_in_use = RingHeader::read(self, ring.place)
            .is_some_and(|now| now.serial == ring.serial && now.exited().is_none());
        if is_in_use {
            self.write(ring.place.plus(offset), bytes)?;
        }
        Ok(is_in_use)
    }

    /// Reads the process's modules, which cannot be done once it has ended, and notices an `exec`.
    pub fn refresh(&mut self) {
        if let Memory::Memfd(memfd) = &self.memory {
            memfd.unmap_unused_pages();
        }
        if self.ended.is_some() || !self.activity.has_run() || !self.may_have_new_code() {
            return;
        }
        let Ok(live) = Live::open(self.pid) else { return };
        let mapped = RegistryHeader::read(&live, self.header.place);
        if mapped.is_some_and(|header| header.started == self.header.started) {
            self.look_for_modules(&live);
        } else if live.maps().is_ok_and(|maps| !maps.is_empty()) {
            self.mark_ended(None);
        }
    }

    /// No code is loaded without a page fault, and those are far cheaper to read than the maps.
    fn may_have_new_code(&mut self) -> bool {
        // A sandbox that stands in for the kernel may count none.
        let faults = Stat::read(self.pid).map_or(0, |stat| stat.page_faults);
        std::mem::replace(&mut self.page_faults, faults) != faults || faults == 0
    }

    fn look_for_modules(&mut self, live: &Live) {
        let maps = live.maps().unwrap_or_default();
        let lines = maps.split_inclusive(|&byte| byte == b'\n');
        let code = lines.filter(|line| mappings(line).any(|mapping| mapping.is_code()));
        // They have the files' inodes too. Reading the ELF headers would take hundreds of system calls.
        let code = code.collect::<Vec<_>>().concat();
        if !code.is_empty()
            && code != self.seen_code
            && let Ok(modules) = modules::scan(live, &maps, &self.seen_modules)
        {
            super::binaries::keep(self.pid, &modules);
            (self.seen_modules, self.seen_code) = (modules, code);
        }
    }

    /// The module table.
    pub fn modules(&self) -> Result<Vec<u8>, OutOfMemory> {
        let mut table = self.header.read_modules(self)?;
        super::add_unknown_modules(&mut table, &self.seen_modules).map(|()| table)
    }

    pub fn code_tables(&self) -> Result<CodeTables, OutOfMemory> {
        let patched = self.current_header().map(|header| header.read_patched(self)).transpose()?;
        Ok(CodeTables { modules: self.modules()?, patched: patched.unwrap_or_default() })
    }

    pub(crate) fn set_sched_drain(&self, drain: impl Fn() + Send + Sync + 'static) {
        let _ = self.sched_drain.set(Box::new(drain));
    }

    /// Call this before reading the newest part of the scheduler log.
    pub fn drain_sched_events(&self) {
        if let Some(drain) = self.sched_drain.get() {
            drain();
        }
    }

    pub fn snapshot(&self) -> Result<Option<Snapshot>, OutOfMemory> {
        let since = self.header.recorded_since();
        let (rings, stacks) = self.with_stacks(|| copy_rings(self, self.header.place, since));
        let snapshot = self.snapshot_of(rings?)?.map(|snapshot| Snapshot { stacks, ..snapshot });
        self.drain_sched_events();
        snapshot.map(|snapshot| snapshot.with_schedule(self, TimeWindow::ALL)).transpose()
    }

    /// As [`Stacks::around`]. The stacks are not in the memfd, so they end with the process.
    pub fn with_stacks<T>(&self, copy_rings: impl FnOnce() -> T) -> (T, Stacks) {
        let is_same = |live: &Live| {
            let mapped = RegistryHeader::read(live, self.header.place);
            mapped.is_some_and(|header| header.started == self.header.started)
        };
        match self.ended.is_none().then(|| Live::open(self.pid).ok()).flatten().filter(is_same) {
            Some(live) => Stacks::around(&live, self.header.place, copy_rings),
            None => (copy_rings(), Stacks::default()),
        }
    }

    /// A snapshot of slots that were copied already.
    pub fn snapshot_of(&self, threads: Vec<RingExcerpt>) -> Result<Option<Snapshot>, OutOfMemory> {
        let Some(mut snapshot) = Snapshot::around(self, self.header.place, threads)? else {
            return Ok(None);
        };
        snapshot.origin.update(&super::stamp())?;
        snapshot.origin.is_after_clean_exit =
            self.exit_status.is_some_and(|status| status.success());
        super::add_unknown_modules(&mut snapshot.modules, &self.seen_modules)?;
        Ok(Some(snapshot))
    }
}

impl ProcessMemory for Shared {
    fn read(&self, place: Place, into: &mut [u8]) -> Option<()> {
        self.memory.read(place, into)
    }

    fn thread_name(&self, tid: u64) -> Option<ThreadName> {
        if self.ended.is_some() { None } else { read_thread_name(self.pid, tid) }
    }

    fn now(&self) -> Ticks {
        self.ended.unwrap_or_else(super::now)
    }
}
