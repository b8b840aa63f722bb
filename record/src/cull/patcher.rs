//! Switching hooks in a running process, and recording that in its registry.
//!
//! A function's record is written before its hooks go off, and ended only after they are on again.
//! The decoder drops all of its events in between, so the call tree stays right in whichever order
//! its sites change, and even if some are missed.

use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use anyhow::Context;
use funtrace_decoder::symbols::FileAddress;
use funtrace_format::chunk::{Culling, ThreadName};
use funtrace_format::clock::Ticks;
use funtrace_format::modules::segments;
use funtrace_format::registry::{Place, ProcessMemory, RegistryHeader};
use rustc_hash::FxHashMap;
use zerocopy::{Immutable, IntoBytes};

use crate::code::{Function, Loaded, LoadedCode, Modules, Site};
use crate::process::{self, Live, Shared};

#[derive(Clone, Copy)]
enum Hooks {
    On,
    Off,
}

pub struct Patcher {
    pid: u32,
    registry: Place,
    /// The registry and the rings, where they outlive the process.
    memfd: Option<File>,
    /// `None` once the process has ended, when there are only records to make.
    live: Option<Live>,
    pub code: LoadedCode,
    /// The module table as last seen from outside.
    seen_modules: Vec<u8>,
}

impl Patcher {
    pub fn of_process(pid: u32) -> anyhow::Result<Patcher> {
        let live = Live::open_for_patching(pid)?;
        Patcher::new(pid, live.header()?.place, None, Some(live))
    }

    pub fn of_shared(process: &Shared) -> anyhow::Result<Patcher> {
        let is_same = |live: &Live| {
            RegistryHeader::read(live, process.header.place)
                .is_some_and(|own| own.started == process.header.started)
        };
        let live = match Live::open_for_patching(process.pid) {
            Err(error) if Live::is_running(process.pid) => return Err(error),
            opened => opened.ok().filter(is_same),
        };
        Patcher::new(process.pid, process.header.place, Some(process.memfd.try_clone()?), live)
    }

    fn new(
        pid: u32,
        registry: Place,
        memfd: Option<File>,
        live: Option<Live>,
    ) -> anyhow::Result<Patcher> {
        let patcher = Patcher {
            pid,
            registry,
            memfd,
            live,
            code: LoadedCode::default(),
            seen_modules: Vec::new(),
        };
        patcher.check_code_is_writable()?;
        Ok(patcher)
    }

    /// Some kernels let nobody write to code, and we must know that before anything is recorded.
    /// The test is to write a byte of code over itself.
    fn check_code_is_writable(&self) -> anyhow::Result<()> {
        let Some(header) = self.header() else { return Ok(()) };
        let table = header.read_modules(self)?;
        let Some(live) = &self.live else { return Ok(()) };
        let Some(segment) = segments(&table).next() else { return Ok(()) };
        let read_byte = || live.get::<[u8; 1]>(Place { address: segment.start, offset: 0 });
        let Some(byte) = read_byte() else { return Ok(()) };
        match live.write(segment.start, &byte) {
            // The write also fails if the process has just ended, but then so does a read.
            Err(error) if read_byte().is_some() => {
                Err(error).context("the kernel does not allow writing to a process's code")
            }
            _ => Ok(()),
        }
    }

    pub fn header(&self) -> Option<RegistryHeader> {
        RegistryHeader::read(self, self.registry)
    }

    /// Reads the module table again, and returns the code that is new. With `from_outside` it also
    /// scans the process's mappings, for modules that the runtime has not noticed.
    pub fn update_code(&mut self, modules: &Modules, from_outside: bool) -> Vec<Loaded> {
        let Some(Ok(mut table)) = self.header().map(|header| header.read_modules(self)) else {
            return Vec::new();
        };
        if from_outside
            && let Some(live) = &self.live
            && let Some(seen) = live.scan_modules(&self.seen_modules)
        {
            self.seen_modules = seen;
        }
        let _ = process::add_unknown_modules(&mut table, &self.seen_modules);
        self.code.update(table, modules, self.pid)
    }

    fn records(&self) -> Vec<Culling> {
        self.header().and_then(|header| header.read_cullings(self).ok()).unwrap_or_default()
    }

    /// The position, the segment and the function of each record that is in force.
    fn in_force(&self) -> impl Iterator<Item = (usize, &Loaded, &Function)> {
        let unended = self
            .records()
            .into_iter()
            .enumerate()
            .filter(|(_, record)| record.until == Ticks::NEVER);
        unended.filter_map(|(position, record)| {
            let (loaded, function) = self.code.function_at(record.address)?;
            (record.from > loaded.since).then_some((position, loaded, function))
        })
    }

    /// The addresses of the functions that are culled.
    pub fn culled(&self) -> impl Iterator<Item = u64> {
        self.in_force().map(|(_, loaded, function)| loaded.address(function.start))
    }

    /// Reads the debug information of the culled functions now, to spare the program's exit that wait.
    pub fn read_lines_ahead(&self) {
        for (_, loaded, function) in self.in_force() {
            loaded.module.binary.describe(FileAddress(function.start));
        }
    }

    /// Switches off the hooks of every function that is recorded as culled. A forked child needs
    /// this, because it may have copied its parent's records a moment later than its code.
    pub fn apply_records(&self) {
        for (_, loaded, function) in self.in_force() {
            self.switch(loaded, &loaded.module.sites(function).found, Hooks::Off);
        }
    }

    /// Culls those of the functions at `addresses` that have hooks, as from the time `from`.
    /// Returns how many that is.
    pub fn cull(&self, addresses: &[u64], from: Ticks) -> anyhow::Result<usize> {
        let mut records = Vec::new();
        let mut patches = Vec::new();
        for &address in addresses {
            let Some((loaded, function)) = self.code.function_at(address) else { continue };
            let sites = loaded.module.sites(function).found;
            if !sites.is_empty() {
                // The record must not cover other code that was at this address earlier.
                let from = from.max(Ticks(loaded.since.0 + 1));
                records.push(Culling { address, from, until: Ticks::NEVER });
                patches.push((loaded, sites));
            }
        }
        self.add_records(&records)?;
        for (loaded, sites) in patches {
            self.switch(loaded, &sites, Hooks::Off);
        }
        Ok(records.len())
    }

    fn add_records(&self, new: &[Culling]) -> anyhow::Result<()> {
        let known = self.records();
        let capacity = self.header().context("the process has ended")?.culling_capacity();
        let (fitting, others) = new.split_at(new.len().min(capacity - known.len()));
        // With no room left, a function's last record is put in force again. That hides its calls
        // in between, but keeps the tree true.
        let last_positions: FxHashMap<u64, usize> =
            known.iter().enumerate().map(|(position, old)| (old.address, position)).collect();
        let reused: Option<Vec<usize>> =
            others.iter().map(|record| last_positions.get(&record.address).copied()).collect();
        let reused = reused.with_context(|| format!("only {capacity} functions can be culled"))?;
        for position in reused {
            self.set_until(position, Ticks::NEVER)?;
        }
        self.write_registry(self.record_offset(known.len())?, fitting)?;
        let count = (known.len() + fitting.len()) as u64;
        self.write_registry(offset_of!(RegistryHeader, culling_count), &count)
    }

    fn set_until(&self, position: usize, until: Ticks) -> anyhow::Result<()> {
        self.write_registry(self.record_offset(position)? + offset_of!(Culling, until), &until)
    }

    /// Switches the hooks of the culled functions that are `chosen` on again. Returns their number.
    pub fn restore(&self, chosen: impl Fn(&Function) -> bool) -> anyhow::Result<usize> {
        let culled: Vec<_> = self.in_force().filter(|(.., function)| chosen(function)).collect();
        for (_, loaded, function) in &culled {
            self.switch(loaded, &loaded.module.sites(function).found, Hooks::On);
        }
        // Other processors may have fetched the old instructions already.
        std::thread::sleep(Duration::from_micros(20));
        let until = process::now();
        for &(position, ..) in &culled {
            self.set_until(position, until)?;
        }
        Ok(culled.len())
    }

    /// Leaves alone any site that is not exactly as expected, such as one under a breakpoint.
    fn switch(&self, loaded: &Loaded, sites: &[Site], to: Hooks) {
        let Some(live) = &self.live else { return };
        for site in sites {
            let (old, new) = match to {
                Hooks::On => (&site.off, &site.on),
                Hooks::Off => (&site.on, &site.off),
            };
            let address = loaded.address(site.address);
            let mut found = vec![0; old.len()];
            if live.read(Place { address, offset: 0 }, &mut found).is_some() && found == *old {
                let switched = site.switched_bytes();
                let _ = live.write(address + switched.start as u64, &new[switched]);
            }
        }
    }

    fn write_registry(
        &self,
        offset: usize,
        value: &(impl IntoBytes + Immutable + ?Sized),
    ) -> anyhow::Result<()> {
        let place = self.registry.plus(offset);
        let written = match (&self.memfd, &self.live) {
            (Some(memfd), _) => memfd.write_all_at(value.as_bytes(), place.offset),
            (None, Some(live)) => live.write(place.address, value.as_bytes()),
            (None, None) => Ok(()),
        };
        written.context("cannot write to the process's registry")
    }

    fn record_offset(&self, position: usize) -> anyhow::Result<usize> {
        Ok(self.header().context("the process has ended")?.culling_offset(position))
    }
}

impl ProcessMemory for Patcher {
    fn read(&self, place: Place, into: &mut [u8]) -> Option<()> {
        match &self.memfd {
            Some(memfd) => memfd.read_exact_at(into, place.offset).ok(),
            None => self.live.as_ref()?.read(place, into),
        }
    }

    fn thread_name(&self, _tid: u64) -> Option<ThreadName> {
        None
    }

    fn now(&self) -> Ticks {
        process::now()
    }
}
