//! Gives names to what was seen, and writes it as a chunk.

use std::sync::Arc;

use funtrace_decoder::names::bare_name;
use funtrace_decoder::probe::{Lock, ProbedThread, Sighting, State, StoredFrame, StoredProbes};
use funtrace_decoder::symbols::FileAddress;
use funtrace_decoder::trace::SourceLine;
use funtrace_format::buffer::OutOfMemory;
use funtrace_format::chunk;
use rustc_hash::FxHashMap;

use super::address_space::Stack;
use super::futex::FutexWait;
use super::history::{Activity, Record, ThreadHistory};
use super::lock;
use super::module::{Location, ModuleFile};

/// A module remembers the names of this many addresses.
const MAX_NAMED: usize = 16 * 1024;
/// The lines within these say little, and their debug information is slow to unpack.
const SYSTEM_LIBRARIES: [&str; 6] =
    ["libc.so", "libm.so", "libpthread", "libstdc++.", "libgcc_s.", "ld-linux"];

/// What was seen during a window of time. It stays valid after the process has gone.
pub struct Seen {
    pub(super) threads: Vec<ThreadHistory>,
    pub(super) missing: Vec<String>,
}

impl Seen {
    /// Appends `PROBINGS` to an open snapshot, if anything was seen. This reads symbols and DWARF.
    pub fn write(&self, out: &mut Vec<u8>) -> Result<(), OutOfMemory> {
        if self.threads.is_empty() && self.missing.is_empty() {
            return Ok(());
        }
        let records = self.threads.iter().flat_map(|thread| &thread.records);
        name_addresses(records.filter_map(|record| record.stack.as_deref()).flatten());
        let mut tables = Tables::default();
        let threads = self.threads.iter().map(|history| ProbedThread {
            thread: history.thread.clone(),
            sightings: history.records.iter().map(|record| tables.sighting(record)).collect(),
            contentions: history.contentions.clone(),
        });
        let threads = threads.collect();
        let stored = StoredProbes { threads, missing: self.missing.clone(), ..tables.stored };
        chunk::write(out, chunk::PROBINGS, &stored.to_json()[..])
    }
}

/// Fills [`ModuleFile::named`]. A module's DWARF is opened once for all of its new addresses.
fn name_addresses<'a>(locations: impl Iterator<Item = &'a Location>) {
    let mut by_module: FxHashMap<_, (&ModuleFile, Vec<u64>)> = FxHashMap::default();
    for Location { module, address } in locations {
        by_module.entry(Arc::as_ptr(module)).or_insert((module, Vec::new())).1.push(*address);
    }
    for (module, mut addresses) in by_module.into_values() {
        let mut named = lock(&module.named);
        if named.len() > MAX_NAMED {
            named.clear();
        }
        addresses.retain(|address| !named.contains_key(address));
        addresses.sort_unstable();
        addresses.dedup();
        if !addresses.is_empty() {
            named.extend(addresses.iter().copied().zip(frames_at(module, &addresses)));
        }
    }
}

/// For each address, its frames from the innermost.
fn frames_at(module: &ModuleFile, addresses: &[u64]) -> Vec<Vec<StoredFrame>> {
    let file_name = module.path.file_name().unwrap_or_default().to_string_lossy();
    let bare = |name, address| StoredFrame {
        name,
        address,
        module: module.path.display().to_string(),
        ..StoredFrame::default()
    };
    let by_symbol = |&address: &u64| {
        let symbol = module.binary().and_then(|binary| binary.function_at(FileAddress(address)));
        let start =
            symbol.map(|it| it.start.0).or(module.function_start(address)).unwrap_or(address);
        let name = match symbol.filter(|symbol| !symbol.name.is_empty()) {
            Some(symbol) => funtrace_decoder::symbols::demangle(symbol.name),
            None => format!("{file_name}+{start:#x}"),
        };
        vec![bare(name, start)]
    };
    let is_system = SYSTEM_LIBRARIES.iter().any(|library| file_name.starts_with(library));
    let Some(binary) = module.binary().filter(|binary| !is_system && binary.has_lines()) else {
        return addresses.iter().map(by_symbol).collect();
    };
    let pair = |line: Option<SourceLine>| line.map(|SourceLine { file, line }| (file, line));
    let inlining = binary.inlining();
    let with_lines = |&address: &u64| {
        let (inlined, line) = inlining.at(FileAddress(address));
        let function = binary.describe(FileAddress(address));
        let outermost = StoredFrame {
            source: pair(function.source),
            line: pair(line),
            ..bare(function.name, function.address)
        };
        let inlined = inlined.into_iter().map(|call| StoredFrame {
            line: pair(call.line),
            inlined: true,
            ..bare(call.name, 0)
        });
        inlined.chain([outermost]).collect()
    };
    addresses.iter().map(with_lines).collect()
}

/// The frames and stacks of one chunk, each stored once.
#[derive(Default)]
struct Tables {
    stored: StoredProbes,
    frames: FxHashMap<StoredFrame, usize>,
    stacks: FxHashMap<Stack, usize>,
    variables: FxHashMap<Location, Option<String>>,
    /// Of each frame, without template arguments and parameters.
    bare_names: Vec<String>,
}

impl Tables {
    fn sighting(&mut self, record: &Record) -> Sighting<u64> {
        let stack = record.stack.as_ref().filter(|it| !it.is_empty()).map(|it| self.stack(it));
        Sighting {
            from: record.from.0,
            to: record.to.0,
            seen: record.seen.0,
            state: self.state(&record.activity, stack),
            stack,
            deadline: record.deadline.map(|time| time.0),
            usage: record.usage,
        }
    }

    fn stack(&mut self, stack: &Stack) -> usize {
        if let Some(&known) = self.stacks.get(stack) {
            return known;
        }
        let frames = stack.iter().flat_map(|Location { module, address }| {
            lock(&module.named).get(address).cloned().unwrap_or_default()
        });
        let positions = frames.rev().map(|frame| self.frame(frame)).collect();
        self.stacks.insert(stack.clone(), self.stored.stacks.len());
        self.stored.stacks.push(positions);
        self.stored.stacks.len() - 1
    }

    fn frame(&mut self, frame: StoredFrame) -> usize {
        *self.frames.entry(frame).or_insert_with_key(|frame| {
            // Rust puts a method's type in angle brackets, which are no template arguments.
            let is_rust_method = frame.name.starts_with('<');
            self.bare_names.push(if is_rust_method {
                frame.name.clone()
            } else {
                bare_name(&frame.name)
            });
            self.stored.frames.push(frame.clone());
            self.stored.frames.len() - 1
        })
    }

    fn state(&mut self, activity: &Activity, stack: Option<usize>) -> State {
        let frames = stack.iter().flat_map(|&stack| self.stored.stacks[stack].iter().rev());
        let functions: Vec<&str> = frames.map(|&frame| self.bare_names[frame].as_str()).collect();
        match activity {
            Activity::Known(State::Running)
                if functions.first().is_some_and(|name| name.ends_with("sched_yield")) =>
            {
                State::Spinning { variable: None }
            }
            Activity::Known(state) => state.clone(),
            Activity::Spinning { variable } => {
                State::Spinning { variable: self.variable(variable) }
            }
            Activity::Futex(wait) => {
                let (kind, holder) = wait.identify(&functions);
                let variable = self.variable(&wait.location);
                let FutexWait { address, is_internal, .. } = **wait;
                State::Lock(Lock { kind, address, variable, holder, is_internal })
            }
        }
    }

    fn variable(&mut self, location: &Option<Location>) -> Option<String> {
        let name = self.variables.entry(location.clone()?).or_insert_with_key(|location| {
            let name = location.module.binary()?.variable_at(FileAddress(location.address))?;
            // libstdc++ has unrelated atomics share the futexes of this table.
            (!name.contains("__waiter_pool")).then_some(name)
        });
        name.clone()
    }
}
