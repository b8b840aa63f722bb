//! A process that has handed `funtrace run` the memfd of its rings, so that they outlive it.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use anyhow::Context;
use funtrace_format::buffer::OutOfMemory;
use funtrace_format::chunk::ThreadName;
use funtrace_format::clock::Ticks;
use funtrace_format::registry::{Place, ProcessMemory, RegistryHeader};
use funtrace_format::ring::RingExcerpt;
use funtrace_format::schedule::TimeWindow;
use funtrace_format::snapshot::{Snapshot, copy_rings};

use super::live::{Live, read_thread_name};

/// Tells a process from any other that has had its pid, and from itself before an `exec`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ProcessId {
    pub pid: u32,
    pub started: Ticks,
}

pub struct Shared {
    pub pid: u32,
    /// As it was when the process registered.
    pub header: RegistryHeader,
    pub memfd: File,
    /// When the process ended or called `exec`.
    pub ended: Option<Ticks>,
    /// The module table as seen from outside, which has libraries that the runtime was not told of.
    seen_modules: Vec<u8>,
}

impl Shared {
    pub fn new(pid: u32, memfd: OwnedFd) -> anyhow::Result<Shared> {
        let header = zerocopy::FromZeros::new_zeroed();
        let mut shared =
            Shared { pid, header, memfd: memfd.into(), ended: None, seen_modules: Vec::new() };
        shared.header = super::check_version(
            RegistryHeader::read(&shared, Place::default()).context("it has no registry")?,
        )?;
        Ok(shared)
    }

    pub fn id(&self) -> ProcessId {
        ProcessId { pid: self.pid, started: self.header.started }
    }

    /// Does nothing if the process is already known to have ended.
    pub fn mark_ended(&mut self) {
        self.ended.get_or_insert_with(super::now);
    }

    /// The header as it is now.
    pub fn current_header(&self) -> Option<RegistryHeader> {
        RegistryHeader::read(self, self.header.place)
    }

    /// Reads the process's modules, which cannot be done once it has ended, and notices an `exec`.
    pub fn refresh(&mut self) {
        let Ok(live) = Live::open(self.pid) else { return };
        let mapped = RegistryHeader::read(&live, self.header.place);
        if mapped.is_some_and(|header| header.started == self.header.started) {
            self.seen_modules = live.scan_modules(&self.seen_modules).unwrap_or_default();
        } else if live.maps().is_ok_and(|maps| !maps.is_empty()) {
            self.mark_ended();
        }
    }

    /// The module table.
    pub fn modules(&self) -> Result<Vec<u8>, OutOfMemory> {
        let mut table = self.header.read_modules(self)?;
        super::add_unknown_modules(&mut table, &self.seen_modules).map(|()| table)
    }

    pub fn snapshot(&self) -> Result<Option<Snapshot>, OutOfMemory> {
        let snapshot = self.snapshot_of(copy_rings(self, self.header.place, Ticks(0))?)?;
        snapshot.map(|snapshot| snapshot.with_schedule(self, TimeWindow::ALL)).transpose()
    }

    /// A snapshot of slots that were copied already.
    pub fn snapshot_of(&self, threads: Vec<RingExcerpt>) -> Result<Option<Snapshot>, OutOfMemory> {
        let Some(mut snapshot) = Snapshot::around(self, self.header.place, threads)? else {
            return Ok(None);
        };
        super::add_unknown_modules(&mut snapshot.modules, &self.seen_modules)?;
        Ok(Some(snapshot))
    }
}

impl ProcessMemory for Shared {
    fn read(&self, place: Place, into: &mut [u8]) -> Option<()> {
        // Unlike a load from a mapping, this does not allocate the pages that were never written.
        self.memfd.read_exact_at(into, place.offset).ok()
    }

    fn thread_name(&self, tid: u64) -> Option<ThreadName> {
        if self.ended.is_some() { None } else { read_thread_name(self.pid, tid) }
    }

    fn now(&self) -> Ticks {
        self.ended.unwrap_or_else(super::now)
    }
}
