//! `PROBINGS`: what was seen of threads during one snapshot, with its names, as JSON.

use funtrace_format::clock::Ticks;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Contention, Frame, ProbedThread, Probes, Sighting};
use crate::symbols::Substitutions;
use crate::trace::{Function, FunctionId, Nanos, SourceLine, Trace};

/// Times are in ticks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredProbes {
    pub threads: Vec<ProbedThread<u64>>,
    pub frames: Vec<StoredFrame>,
    pub stacks: Vec<Vec<usize>>,
    pub missing: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredFrame {
    pub name: String,
    pub module: String,
    /// Of the function, as the symbol table has it. 0 for an inlined one.
    pub address: u64,
    /// Where the function is defined.
    pub source: Option<(String, u32)>,
    /// Where it was.
    pub line: Option<(String, u32)>,
    pub inlined: bool,
}

impl StoredProbes {
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("every key is a string")
    }

    fn parse(json: &[u8]) -> Option<StoredProbes> {
        let stored: StoredProbes = serde_json::from_slice(json).ok()?;
        let sightings = stored.threads.iter().flat_map(|thread| &thread.sightings);
        let is_whole = stored.stacks.iter().flatten().all(|&frame| frame < stored.frames.len())
            && sightings.filter_map(|seen| seen.stack).all(|stack| stack < stored.stacks.len());
        is_whole.then_some(stored)
    }
}

/// Fills `trace.probes` from the payloads of `PROBINGS`. The trace must have its functions already.
pub fn add_to_trace<'a>(
    trace: &mut Trace,
    payloads: impl Iterator<Item = &'a [u8]>,
    nanos: impl Fn(Ticks) -> Nanos,
    substitutions: &Substitutions,
) {
    let mut ids = None;
    for payload in payloads.filter(|payload| !payload.is_empty()) {
        let Some(stored) = StoredProbes::parse(payload) else {
            trace.warnings.push("a damaged PROBINGS chunk is left out".to_owned());
            continue;
        };
        let ids = ids.get_or_insert_with(|| FunctionIds::of(&trace.functions));
        let probes = &mut trace.probes;
        let first_frame = probes.frames.len();
        for frame in stored.frames {
            probes.frames.push(ids.frame(frame, &mut trace.functions, substitutions));
        }
        let first_stack = probes.stacks.len();
        for stack in stored.stacks {
            probes.stacks.push(stack.into_iter().map(|frame| first_frame + frame).collect());
        }
        for thread in stored.threads {
            add_thread(probes, thread, first_stack, |ticks| nanos(Ticks(ticks)));
        }
        probes.missing.extend(stored.missing);
    }
    trace.probes.missing.sort();
    trace.probes.missing.dedup();
    trace.probes.threads.values_mut().for_each(remove_overlaps);
}

fn add_thread(
    probes: &mut Probes,
    stored: ProbedThread<u64>,
    first_stack: usize,
    nanos: impl Fn(u64) -> Nanos,
) {
    let thread = probes.threads.entry(stored.thread.tid).or_default();
    thread.thread = stored.thread;
    thread.sightings.extend(stored.sightings.into_iter().map(|sighting| Sighting {
        from: nanos(sighting.from),
        to: nanos(sighting.to.max(sighting.from)),
        seen: nanos(sighting.seen),
        state: sighting.state,
        stack: sighting.stack.map(|stack| first_stack + stack),
        deadline: sighting.deadline.map(&nanos),
        usage: sighting.usage,
    }));
    thread.contentions.extend(stored.contentions.into_iter().map(|contention| Contention {
        from: nanos(contention.from),
        to: nanos(contention.to.max(contention.from)),
        throttled_ns: contention.throttled_ns,
        rivals: contention.rivals,
    }));
}

/// Snapshots that overlap have the same sightings, of which the later one may have seen more.
fn remove_overlaps(thread: &mut ProbedThread) {
    thread.sightings.sort_by_key(|sighting| (sighting.from, Nanos(u64::MAX) - sighting.to));
    thread.sightings.dedup_by(|next, kept| {
        let is_within = next.from < kept.to && next.to <= kept.to;
        next.from = next.from.max(kept.to);
        is_within
    });
    thread.contentions.sort_by_key(|contention| contention.from);
    thread.contentions.dedup_by(|next, kept| next.from < kept.to);
}

/// Finds a function by its module and address, or, if it was inlined, by its module and name.
struct FunctionIds {
    by_address: FxHashMap<(String, u64), FunctionId>,
    by_name: FxHashMap<(String, String), FunctionId>,
}

impl FunctionIds {
    fn of(functions: &[Function]) -> FunctionIds {
        let mut ids =
            FunctionIds { by_address: FxHashMap::default(), by_name: FxHashMap::default() };
        for (function, id) in functions.iter().zip(0..) {
            ids.insert(function, FunctionId(id));
        }
        ids
    }

    fn insert(&mut self, function: &Function, id: FunctionId) {
        let module = function.module.clone().unwrap_or_default();
        self.by_address.insert((module.clone(), function.address), id);
        self.by_name.entry((module, function.name.clone())).or_insert(id);
    }

    fn frame(
        &mut self,
        stored: StoredFrame,
        functions: &mut Vec<Function>,
        substitutions: &Substitutions,
    ) -> Frame {
        let relocate =
            |(file, line): (String, u32)| SourceLine { file: substitutions.apply(&file), line };
        let StoredFrame { name, address, .. } = stored;
        let module = substitutions.apply(&stored.module);
        let known = match address {
            0 => self.by_name.get(&(module.clone(), name.clone())),
            _ => self.by_address.get(&(module.clone(), address)),
        };
        let function = known.copied().unwrap_or_else(|| {
            let id = FunctionId(functions.len() as u32);
            let source = stored.source.map(relocate);
            let function = Function { name, source, module: Some(module), address };
            self.insert(&function, id);
            functions.push(function);
            id
        });
        Frame { function, line: stored.line.map(relocate), is_inlined: stored.inlined }
    }
}
