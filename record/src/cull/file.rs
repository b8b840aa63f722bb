//! A culled copy of an executable or a library.

use std::path::Path;

use anyhow::Context;
use funtrace_decoder::Trace;
use funtrace_decoder::symbols::FileAddress;
use funtrace_decoder::trace::{FunctionId, Nanos, Thread};
use rustc_hash::FxHashSet;

use super::name_list::names_for;
use super::policy::{Usage, Usages};
use super::{Choices, Policy};
use crate::code::{Function, Module};

/// A thread that makes no call for longer than this is taken to be waiting.
const LONGEST_WORK: Nanos = Nanos(1_000_000);
/// With every call traced, hooks take at most about this many times as long as the program itself.
const WORST_OVERHEAD: f64 = 4.0;

/// The names of functions to cull, mangled or as traces show them.
#[derive(Default)]
pub struct Evidence {
    pub names: FxHashSet<String>,
}

impl Evidence {
    /// Adds what was culled in the trace, and what its calls or counts show to be over the budget.
    pub fn add_trace(&mut self, trace: &Trace, policy: Policy, choices: &Choices) {
        let mut usages = Usages::default();
        for thread in &trace.threads {
            usages.add(&thread.calls, 1.0);
        }
        let counted = trace
            .counts
            .iter()
            .map(|&(id, seen)| (id, Usage { seen, calls: seen as f64, ..Usage::default() }));
        usages.0.extend(counted);
        let hook_nanos =
            usages.0.values().map(|usage| 2.0 * usage.calls * policy.event_nanos).sum::<f64>();
        let busy_nanos = trace.threads.iter().map(busy_nanos).sum::<f64>() - hook_nanos;
        let busy_nanos = busy_nanos.max(hook_nanos / WORST_OVERHEAD);

        let is_over = hook_nanos > policy.budget * busy_nanos;
        let is_kept = |id: FunctionId| {
            choices
                .keeps(&Function { symbols: vec![trace[id].name.clone()], ..Function::default() })
        };
        let hot =
            policy.rank(&usages, |id| is_over && !is_kept(id)).take_excess(busy_nanos, |_| false);
        let ids = hot.into_iter().chain(trace.culled.iter().map(|culling| culling.function));
        self.names.extend(ids.map(|id| trace[id].name.clone()));
    }
}

fn busy_nanos(thread: &Thread) -> f64 {
    let gaps =
        thread.calls.windows(2).map(|pair| (pair[1].start - pair[0].start).min(LONGEST_WORK));
    gaps.map(|gap| gap.0 as f64).sum()
}

#[derive(Default)]
pub struct Culled {
    pub bytes: Vec<u8>,
    pub functions: usize,
    /// Functions left alone because not all of their hook calls could be found, or told from others'.
    pub skipped: Vec<String>,
    /// The names in the evidence that no function has.
    pub unknown: Vec<String>,
    pub matched_drops: FxHashSet<usize>,
}

pub fn cull_file(path: &Path, evidence: &Evidence, choices: &Choices) -> anyhow::Result<Culled> {
    let not_instrumented =
        || format!("{} is not instrumented: build it with `funtrace cc`", path.display());
    let module = Module::open(path, None)?.with_context(not_instrumented)?;
    let mut unknown = evidence.names.clone();
    let mut culled = Culled { bytes: module.binary.data().to_vec(), ..Culled::default() };
    for function in module.code.functions() {
        let shown = match function.name() {
            name if name.is_empty() => module.binary.describe(FileAddress(function.start)).name,
            name => name,
        };
        let names = names_for(function, shown.clone());
        let listed: Vec<_> = names.iter().filter(|&name| evidence.names.contains(name)).collect();
        for &name in &listed {
            unknown.remove(name);
        }
        culled.matched_drops.extend(choices.matching_drops(function));
        if choices.drops(function) || (!listed.is_empty() && !choices.keeps(function)) {
            let sites = module.sites(function);
            // The decoder is not told what was culled in a file, so no hook of the function may remain.
            if sites.is_partial {
                culled.skipped.push(shown);
            } else if !sites.found.is_empty() {
                for site in &sites.found {
                    site.erase(&mut culled.bytes);
                }
                culled.functions += 1;
            }
        }
    }
    culled.unknown.extend(unknown);
    culled.unknown.sort();
    Ok(culled)
}
