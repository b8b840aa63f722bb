//! Reads Linux perf's `perf.data`. Its records are replayed in time order, and each sample's period
//! is added to the cost of its stack.

mod compressed;
mod file;
mod modules;

use std::fs::{self, File};
use std::path::Path;
use std::time::SystemTime;

use funtrace_decoder::trace::Nanos;
use memmap2::Mmap;
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::monitor::REPORT_EVERY;
use super::{Loader, Problem, Stream};
use crate::Profile;
use crate::profile::{EventId, FrameId, IndexMap, Thread, ThreadId};
use crate::text::units::counted;
use file::{Attribute, Fields, PerfFile, Record, field, kind, read_format};
use modules::{KERNEL, Module, Symbolizer};

/// Call chain entries from this value up are markers. They say whether the addresses that follow
/// are the kernel's or the user's.
const FIRST_CONTEXT: u64 = -4095i64 as u64;
const KERNEL_SPACE: u64 = 1 << 63;
/// The first two modules take the addresses that no mapping holds.
const KERNEL_MODULE: usize = 0;
const UNKNOWN_MODULE: usize = 1;

pub fn recognises(head: &[u8]) -> bool {
    head.starts_with(file::MAGIC) || head.starts_with(file::BIG_ENDIAN_MAGIC)
}

/// If `file` is given, it holds the same bytes as the stream, and is mapped instead.
pub fn read(stream: Stream, file: Option<&Path>, loader: &Loader) -> Result<Profile, Problem> {
    // SAFETY: as with any mapped input, cutting the file short meanwhile ends us with SIGBUS.
    if let Some(bytes) = file.and_then(|path| unsafe { Mmap::map(&File::open(path).ok()?).ok() }) {
        let recorded = file.and_then(|path| path.metadata().ok()?.modified().ok());
        return replay(&bytes, recorded, loader);
    }
    replay(&stream.into_bytes(|_| Ok(()))?, None, loader)
}

fn replay(bytes: &[u8], recorded: Option<SystemTime>, loader: &Loader) -> Result<Profile, Problem> {
    loader.monitor.set_sample_noun("sample");
    if bytes.starts_with(file::BIG_ENDIAN_MAGIC) {
        return Err(Problem::Unusable(
            "perf.data from a big-endian machine is not supported".to_owned(),
        ));
    }
    let file = PerfFile::parse(bytes)?;
    let mut replay = Replay::new(&file, recorded, loader);
    let first_time = file.records.iter().map(|&(time, _)| time).find(|&time| time > 0).unwrap_or(0);
    for (index, &(time, offset)) in file.records.iter().enumerate() {
        file.record_at(offset)
            .and_then(|record| replay.record(record))
            .ok_or_else(|| file.damaged_record(offset))?;
        if (index as u64 + 1).is_multiple_of(REPORT_EVERY) || index + 1 == file.records.len() {
            let done = bytes.len() as f64 * (index + 1) as f64 / file.records.len() as f64;
            loader
                .monitor
                .add_bytes_read((done as u64).saturating_sub(loader.monitor.progress().bytes_read));
            loader.monitor.report(replay.samples, Nanos(time) - Nanos(first_time), || {
                replay.profile.clone()
            })?;
        }
    }
    let mut profile = replay.profile;
    profile.warnings.extend(file.warnings.iter().cloned());
    if replay.lost > 0 {
        profile.warnings.push(format!("perf lost {}", counted(replay.lost, "record")));
    }
    if file.attributes.iter().any(|attribute| attribute.has(field::STACK_USER)) {
        profile.warnings.push("stacks from `--call-graph dwarf` are not unwound, so totals lack callers; record with -g".to_owned());
    }
    Ok(profile)
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Mapping {
    /// What to add to an address to get its offset in the module.
    bias: u64,
    module: usize,
}

/// The state of the recorded processes at one point in the recording, and the profile up to there.
struct Replay<'a> {
    file: &'a PerfFile<'a>,
    symbolizer: Symbolizer<'a>,
    profile: Profile,
    /// The profile's event for each of the file's attributes, or `None` for a dummy event.
    events: Vec<Option<EventId>>,
    modules: IndexMap<(String, Option<Vec<u8>>), Module>,
    /// The address space of each pid. A new mapping replaces whatever it overlaps.
    processes: FxHashMap<u32, RangeMap<u64, Mapping>>,
    /// The name of each tid, and its thread in the profile once it has a sample.
    threads: FxHashMap<u32, (String, Option<ThreadId>)>,
    /// The last value of each counter that samples read.
    counters: FxHashMap<u64, u64>,
    /// The current sample's addresses, the innermost first.
    stack: Vec<u64>,
    samples: u64,
    lost: u64,
}

impl<'a> Replay<'a> {
    fn new(file: &'a PerfFile<'a>, recorded: Option<SystemTime>, loader: &'a Loader) -> Replay<'a> {
        let mut profile = Profile::default();
        let events = file
            .attributes
            .iter()
            .map(|event| (!event.is_dummy).then(|| profile.add_event(&event.name)))
            .collect();
        let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        let is_this_kernel =
            file.os_release.as_ref().is_none_or(|recorded| recorded == release.trim());
        let symbolizer = Symbolizer {
            search: &loader.search,
            wants_lines: !loader.skip_lines,
            is_this_kernel,
            kernel_anchor: None,
            recorded,
        };
        let modules = [KERNEL, "[unknown]"]
            .map(|path| ((path.to_owned(), None), Module::new(path.to_owned(), None)));
        Replay {
            file,
            symbolizer,
            profile,
            events,
            modules: IndexMap::from_iter(modules),
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            counters: FxHashMap::default(),
            stack: Vec::new(),
            samples: 0,
            lost: 0,
        }
    }

    fn record(&mut self, record: Record) -> Option<()> {
        let mut body = record.body;
        match record.kind {
            kind::SAMPLE => self.sample(record)?,
            kind::MMAP | kind::MMAP2 => self.map(record)?,
            kind::COMM => {
                let (_pid, tid) = (body.u32()?, body.u32()?);
                self.threads.insert(tid, (body.text(), None));
            }
            kind::FORK => {
                // perf synthesizes forks for the processes that were already running.
                const SYNTHESIZED: u16 = 1 << 13;
                let (pid, parent_pid, tid, parent_tid) =
                    (body.u32()?, body.u32()?, body.u32()?, body.u32()?);
                if record.misc & SYNTHESIZED == 0 {
                    let name = self.threads.get(&parent_tid).map(|(name, _)| name.clone());
                    self.threads.insert(tid, (name.unwrap_or_default(), None));
                    if pid != parent_pid {
                        self.processes.insert(
                            pid,
                            self.processes.get(&parent_pid).cloned().unwrap_or_default(),
                        );
                    }
                }
            }
            kind::LOST => {
                let (_id, lost) = (body.u64()?, body.u64()?);
                self.lost = self.lost.saturating_add(lost);
            }
            _ => {}
        }
        Some(())
    }

    fn map(&mut self, Record { kind, misc, mut body }: Record) -> Option<()> {
        const HAS_BUILD_ID: u16 = 1 << 14;
        let (pid, _tid, start, length, offset) =
            (body.u32()?, body.u32()?, body.u64()?, body.u64()?, body.u64()?);
        let identity = body.bytes(if kind == kind::MMAP2 { 32 } else { 0 })?;
        let path = body.text();
        if let Some(anchor) = path.strip_prefix(KERNEL) {
            self.symbolizer.kernel_anchor = Some((anchor.to_owned(), offset));
        }
        let build_id = match identity {
            [length, _, _, _, id @ ..] if misc & HAS_BUILD_ID != 0 => {
                id.get(..usize::from(*length))
            }
            _ => self.file.build_ids.get(&path).copied(),
        };
        let is_anonymous = ["//anon", "/dev/zero", "/anon_hugepage", "/memfd:", "[heap]", "[anon"]
            .iter()
            .any(|name| path.starts_with(name));
        let (path, bias) = if is_anonymous {
            (format!("/tmp/perf-{pid}.map"), 0)
        } else {
            (path, offset.wrapping_sub(start))
        };
        let addresses = start..start.saturating_add(length);
        let mapping = Mapping { bias, module: self.module(path, build_id) };
        // `RangeMap` panics on an empty range, which a damaged file may hold.
        if !addresses.is_empty() {
            self.processes.entry(pid).or_default().insert(addresses, mapping);
        }
        Some(())
    }

    fn module(&mut self, path: String, build_id: Option<&[u8]>) -> usize {
        let entry = self.modules.entry((path, build_id.map(<[u8]>::to_vec)));
        let index = entry.index();
        entry.or_insert_with_key(|(path, build_id)| Module::new(path.clone(), build_id.clone()));
        index
    }

    fn sample(&mut self, record: Record) -> Option<()> {
        let index = self.file.event_of(record)?;
        let mut body = record.body;
        let attribute = &self.file.attributes[index];
        // Passes over `fields`, and returns the first of them that was recorded, if any was.
        let mut next =
            |fields: u64| body.bytes(attribute.size_of(fields)).map(|bytes| Fields(bytes).u64());
        next(field::IDENTIFIER)?;
        let ip = next(field::IP)?;
        let pid_and_tid = next(field::TID)?.unwrap_or(0);
        next(field::TIME | field::ADDR | field::ID | field::STREAM_ID | field::CPU)?;
        let period = next(field::PERIOD)?.unwrap_or(attribute.period);
        let increases = if attribute.has(field::READ) {
            self.read_counters(attribute, &mut body)?
        } else {
            Vec::new()
        };
        let entries = if attribute.has(field::CALLCHAIN) { body.u64()? } else { 0 };
        self.set_stack(ip.unwrap_or(0), body.bytes(entries.checked_mul(8)?)?);

        let pid = pid_and_tid as u32;
        let tid = (pid_and_tid >> 32) as u32;
        let (name, thread) = self.threads.entry(tid).or_default();
        let thread = *thread.get_or_insert_with(|| {
            self.profile.add_thread(Thread { name: name.clone(), tid: Some(tid.into()) })
        });
        let mut node = None;
        while let Some(address) = self.stack.pop() {
            let frame = self.frame(pid, address);
            node = Some(self.profile.add_node(thread, node, frame));
        }
        // The period is the cost only if the sample holds no counter values.
        let own = increases.is_empty().then_some((index, period));
        for (index, amount) in increases.into_iter().chain(own) {
            if let Some(event) = self.events[index] {
                self.profile.add_cost(node?, event, amount.into());
            }
        }
        self.samples += 1;
        Some(())
    }

    /// With `perf record -e '{a,b}:S'`, a sample holds every counter of its group. Returns how
    /// much each has increased since the sample before, with the position of its attribute.
    fn read_counters(
        &mut self,
        attribute: &Attribute,
        body: &mut Fields,
    ) -> Option<Vec<(usize, u64)>> {
        let size_of = |bits: u64| u64::from((attribute.read_format & bits).count_ones()) * 8;
        let times_size = size_of(read_format::TIME_ENABLED | read_format::TIME_RUNNING);
        let is_group = attribute.read_format & read_format::GROUP != 0;
        let count = if is_group { body.u64()? } else { 1 };
        body.bytes(if is_group { times_size } else { 0 })?;
        let mut increases = Vec::new();
        for _ in 0..count {
            let value = body.u64()?;
            body.bytes(if is_group { 0 } else { times_size })?;
            if let Some(id) = Fields(body.bytes(size_of(read_format::ID))?).u64() {
                let before = self.counters.insert(id, value).unwrap_or(0);
                if let Some(&event) = self.file.ids.get(&id) {
                    increases.push((event, value.saturating_sub(before)));
                }
            }
            body.bytes(size_of(read_format::LOST))?;
        }
        Some(increases)
    }

    fn set_stack(&mut self, ip: u64, chain: &[u8]) {
        let mut is_return_address = false;
        for address in chain.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes)) {
            if address < FIRST_CONTEXT && address != 0 {
                // A return address may belong to the next line, or even to the next function if the
                // call never returns. The byte before it belongs to the call.
                self.stack.push(address - u64::from(is_return_address));
            }
            is_return_address = address < FIRST_CONTEXT;
        }
        // The chain starts where the interrupt arrived. For a precise event, `ip` is more exact.
        match self.stack.first_mut() {
            Some(innermost) => *innermost = ip,
            None => self.stack.push(ip),
        }
    }

    fn frame(&mut self, pid: u32, address: u64) -> FrameId {
        let (module, offset) =
            match self.processes.get(&pid).and_then(|mappings| mappings.get(&address)) {
                Some(mapping) => (mapping.module, address.wrapping_add(mapping.bias)),
                None if address >= KERNEL_SPACE => (KERNEL_MODULE, address),
                None => (UNKNOWN_MODULE, 0),
            };
        self.modules[module].frame(offset, &self.symbolizer, &mut self.profile)
    }
}
