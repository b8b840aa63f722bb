//! Switching hooks in a running process, and recording that in its registry.
//!
//! A function's record is written before its hooks go off, and ended only after they are on again.
//! The decoder drops all of its events in between, so the call tree stays right in whichever order
//! its sites change, and even if some are missed.

use std::collections::BTreeSet;
use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use funtrace_decoder::symbols::FileAddress;
use funtrace_format::chunk::{Culling, ThreadName};
use funtrace_format::clock::Ticks;
use funtrace_format::registry::{Place, ProcessMemory, RegistryHeader};
use rustc_hash::FxHashSet;
use zerocopy::{Immutable, IntoBytes};

use super::records::{self, KEEP_ENDED_RECORDS};
use crate::code::{CodeTables, Function, Loaded, LoadedCode, Modules};
use crate::patch::{CodeWriter, Edit, Outcome};
use crate::process::{self, Live, Shared};

/// How long `restore` keeps trying a module that cannot be written for the moment.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(2);
const RESTORE_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
enum Hooks {
    On,
    Off,
}

pub struct Patcher {
    pid: u32,
    registry: Place,
    /// The registry and the rings, where they outlive the process.
    memfd: Option<Arc<File>>,
    /// `None` once the process has ended, when there are only records to make.
    writer: Option<CodeWriter>,
    pub code: LoadedCode,
    /// The version of the module table, and the length of the list of patched modules, that `code`
    /// was made from.
    modules_version: Option<(u64, u64)>,
    /// The module table as last seen from outside.
    seen_modules: Vec<u8>,
    /// The addresses of the functions that are recorded as culled, but may still have their hooks.
    unswitched: BTreeSet<u64>,
}

impl Patcher {
    pub fn of_process(pid: u32) -> anyhow::Result<Patcher> {
        let live = Live::open_for_patching(pid)?;
        let header = live.header()?;
        Patcher::new(pid, header.place, None, Some(CodeWriter::new(pid, live, &header)?))
    }

    pub fn of_shared(process: &Shared) -> anyhow::Result<Patcher> {
        let Shared { pid, header, .. } = process;
        let is_same = |live: &Live| {
            RegistryHeader::read(live, header.place)
                .is_some_and(|own| own.started == header.started)
        };
        let open = || -> anyhow::Result<Option<CodeWriter>> {
            let live = Some(Live::open_for_patching(*pid)?).filter(is_same);
            Ok(live.map(|live| CodeWriter::new(*pid, live, header)).transpose()?)
        };
        let writer = match open() {
            Err(_) if !Live::is_running(*pid) => None,
            opened => opened?,
        };
        Patcher::new(*pid, header.place, process.memfd().cloned(), writer)
    }

    fn new(
        pid: u32,
        registry: Place,
        memfd: Option<Arc<File>>,
        writer: Option<CodeWriter>,
    ) -> anyhow::Result<Patcher> {
        // We must know this before anything is recorded.
        if let Some(writer) = &writer {
            writer.check_permission()?;
        }
        Ok(Patcher {
            pid,
            registry,
            memfd,
            writer,
            code: LoadedCode::default(),
            modules_version: None,
            seen_modules: Vec::new(),
            unswitched: BTreeSet::new(),
        })
    }

    pub fn header(&self) -> Option<RegistryHeader> {
        RegistryHeader::read(self, self.registry)
    }

    /// Reads the module table again, and returns the code that is new. With `from_outside` it also
    /// scans the process's mappings, for modules that the runtime has not noticed.
    pub fn update_code(&mut self, modules: &Modules, from_outside: bool) -> Vec<Loaded> {
        let Some(header) = self.header() else { return Vec::new() };
        let version =
            Some((header.modules_version.load(Relaxed), header.patch_list_length.load(Relaxed)));
        if version == self.modules_version && !from_outside {
            return Vec::new();
        }
        let Ok(mut table) = header.read_modules(self) else { return Vec::new() };
        self.modules_version = version;
        if from_outside
            && let Some(writer) = &self.writer
            && let Some(seen) = writer.memory().scan_modules(&self.seen_modules)
        {
            self.seen_modules = seen;
        }
        let _ = process::add_unknown_modules(&mut table, &self.seen_modules);
        for (position, gone) in records::outlived(&self.records(), &table) {
            let _ = self.set_until(position, gone);
        }
        let patched = header.read_patched(self).unwrap_or_default();
        let new = self.code.update(CodeTables { modules: table, patched }, modules, self.pid);
        if !self.unswitched.is_empty() {
            let culled = self.culled();
            self.unswitched.retain(|address| culled.contains(address));
        }
        new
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
    fn culled(&self) -> FxHashSet<u64> {
        self.in_force().map(|(_, loaded, function)| loaded.address(function.start)).collect()
    }

    /// Reads the debug information of the culled functions now, to spare the program's exit that wait.
    pub fn read_lines_ahead(&self) {
        for (_, loaded, function) in self.in_force() {
            loaded.module.binary.describe(FileAddress(function.start));
        }
    }

    /// False for a module that could be unloaded without warning while we write to it.
    pub fn can_patch(&self, loaded: &Loaded) -> bool {
        self.writer.as_ref().is_none_or(|writer| writer.supports(loaded))
    }

    /// Whether we know the hooks of the function at `address`, and have a way to switch them off.
    pub fn can_cull(&self, address: u64) -> bool {
        self.code.function_at(address).is_some_and(|(loaded, function)| {
            if loaded.patched.is_some() {
                self.writer.as_ref().is_none_or(|writer| writer.can_mark_culled(loaded, function))
            } else {
                self.can_patch(loaded) && !loaded.module.sites(function).found.is_empty()
            }
        })
    }

    /// Culls those of the functions at `addresses` that can be, as from the time `from`. Returns
    /// how many of them were not culled before.
    pub fn cull(&mut self, addresses: &[u64], from: Ticks) -> anyhow::Result<usize> {
        if addresses.is_empty() {
            return Ok(0);
        }
        let culled = self.culled();
        let addresses: Vec<u64> =
            addresses.iter().copied().filter(|&address| self.can_cull(address)).collect();
        let new = addresses.iter().filter(|address| !culled.contains(address));
        let records: Vec<Culling> = new
            .filter_map(|&address| {
                // The record must not cover other code that was at this address earlier.
                let from = from.max(Ticks(self.code.function_at(address)?.0.since.0 + 1));
                Some(Culling { address, from, until: Ticks::NEVER })
            })
            .collect();
        self.add_records(&records)?;
        self.unswitched.extend(addresses);
        self.apply_records()?;
        Ok(records.len())
    }

    /// Switches off the hooks that are recorded as off but are not yet, where that is possible now.
    pub fn apply_records(&mut self) -> anyhow::Result<()> {
        let Some(writer) = &self.writer else { return Ok(()) };
        for loaded in self.code.segments() {
            let mut waiting = self.unswitched.range(loaded.addresses.clone());
            if waiting.next().is_none() || !writer.is_ready(loaded) {
                continue;
            }
            // Another funtrace may have restored some of them meanwhile.
            let functions = self.in_force().filter_map(|(_, other, function)| {
                let is_waiting = self.unswitched.contains(&other.address(function.start));
                (is_waiting && other.is_same_as(loaded)).then_some(function)
            });
            let outcome = if loaded.patched.is_some() {
                writer.mark_culled(loaded, functions)?
            } else {
                writer.write(loaded, &edits(loaded, functions, Hooks::Off))?
            };
            if outcome == Outcome::Written {
                self.unswitched.retain(|address| !loaded.addresses.contains(address));
            }
        }
        Ok(())
    }

    /// Whether `apply_records` has work left.
    pub fn has_unapplied_records(&self) -> bool {
        self.writer.is_some() && !self.unswitched.is_empty()
    }

    fn add_records(&self, new: &[Culling]) -> anyhow::Result<()> {
        let header = self.header().context("the process has ended")?;
        let known = self.records();
        let capacity = header.culling_capacity();
        let kept_ticks = KEEP_ENDED_RECORDS.as_secs().saturating_mul(header.rate());
        let long_ago = Ticks(process::now().0.saturating_sub(kept_ticks));
        let positions = records::free_positions(&known, capacity, long_ago, new.len())
            .with_context(|| format!("only {capacity} functions can be culled"))?;
        for (&position, record) in positions.iter().zip(new) {
            self.write_registry(header.culling_offset(position), record)?;
        }
        match positions.into_iter().max().filter(|&last| last >= known.len()) {
            Some(last) => {
                self.write_registry(offset_of!(RegistryHeader, culling_count), &(last as u64 + 1))
            }
            None => Ok(()),
        }
    }

    fn set_until(&self, position: usize, until: Ticks) -> anyhow::Result<()> {
        let record = self.header().context("the process has ended")?.culling_offset(position);
        self.write_registry(record + offset_of!(Culling, until), &until)
    }

    /// Switches the hooks of the culled functions that are `chosen` on again. Returns their number.
    pub fn restore(&self, chosen: impl Fn(&Function) -> bool) -> anyhow::Result<usize> {
        let writer = self.writer.as_ref().context("the process has ended")?;
        let mut restored = 0;
        // A thread could be in the middle of the instructions that a patch would replace again.
        for loaded in self.code.segments().iter().filter(|loaded| loaded.patched.is_none()) {
            let (positions, functions): (Vec<usize>, Vec<&Function>) = self
                .in_force()
                .filter(|(_, other, function)| other.is_same_as(loaded) && chosen(function))
                .map(|(position, _, function)| (position, function))
                .unzip();
            if positions.is_empty() {
                continue;
            }
            let edits = edits(loaded, functions.into_iter(), Hooks::On);
            let began = Instant::now();
            while writer.write(loaded, &edits)? == Outcome::Postponed {
                ensure!(
                    began.elapsed() < RESTORE_TIMEOUT,
                    "cannot restore the hooks of {}: it may be unloaded at any moment, or another \
                     funtrace is writing to it",
                    loaded.module.path.display()
                );
                thread::sleep(RESTORE_INTERVAL);
            }
            // Other processors may have fetched the old instructions already.
            thread::sleep(Duration::from_micros(20));
            let until = process::now();
            for &position in &positions {
                self.set_until(position, until)?;
            }
            restored += positions.len();
        }
        Ok(restored)
    }

    fn write_registry(
        &self,
        offset: usize,
        value: &(impl IntoBytes + Immutable),
    ) -> anyhow::Result<()> {
        let bytes = value.as_bytes();
        let written = match (&self.memfd, &self.writer) {
            (Some(memfd), _) => memfd.write_all_at(bytes, self.registry.plus(offset).offset),
            (None, Some(writer)) => writer.write_registry(offset, bytes),
            (None, None) => Ok(()),
        };
        written.context("cannot write to the process's registry")
    }
}

fn edits<'a>(
    loaded: &Loaded,
    functions: impl Iterator<Item = &'a Function>,
    to: Hooks,
) -> Vec<Edit> {
    let sites = functions.flat_map(|function| loaded.module.sites(function).found);
    let edits = sites.map(|site| {
        let address = loaded.address(site.address);
        match to {
            Hooks::On => Edit { address, old: site.off, new: site.on },
            Hooks::Off => Edit { address, old: site.on, new: site.off },
        }
    });
    edits.collect()
}

impl ProcessMemory for Patcher {
    fn read(&self, place: Place, into: &mut [u8]) -> Option<()> {
        match &self.memfd {
            Some(memfd) => memfd.read_exact_at(into, place.offset).ok(),
            None => self.writer.as_ref()?.memory().read(place, into),
        }
    }

    fn thread_name(&self, _tid: u64) -> Option<ThreadName> {
        None
    }

    fn now(&self) -> Ticks {
        process::now()
    }
}
