//! Cuts a [`Trace`] down to the calls of interest.

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use crate::names::{Pattern, SourcePattern};
use crate::trace::{Function, Nanos, Thread, Trace};

/// Which calls to keep. The default keeps all of them. No call's times are changed.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Keep the calls that overlap the time between these two.
    pub from: Option<Nanos>,
    pub to: Option<Nanos>,
    pub min_duration: Option<Nanos>,
    /// The number of levels to keep, counted after the other filters.
    pub max_depth: Option<u32>,
    /// Keep only calls to these functions, and the calls under them.
    pub functions: Vec<Pattern>,
    /// Hide the functions whose source path matches none of these.
    pub sources: Vec<SourcePattern>,
    /// The calls under a hidden function move up to its caller.
    pub hidden_functions: Vec<Pattern>,
    pub hidden_sources: Vec<SourcePattern>,
}

/// What the patterns say about one function.
#[derive(Clone, Copy)]
struct FunctionMatch {
    selected: bool,
    hidden: bool,
}

/// What a call passes on to the calls under it.
#[derive(Clone, Copy)]
struct Caller {
    selected: bool,
    callee_depth: u32,
}

impl Filter {
    pub fn keeps_everything(&self) -> bool {
        self.functions.is_empty()
            && self.sources.is_empty()
            && self.hidden_functions.is_empty()
            && self.hidden_sources.is_empty()
            && (self.from, self.to, self.min_duration, self.max_depth) == (None, None, None, None)
    }

    /// Drops the unwanted calls, and the threads that are left with no calls.
    pub fn apply(&self, mut trace: Trace) -> Trace {
        if !self.keeps_everything() {
            let matches: Vec<FunctionMatch> =
                trace.functions.iter().map(|function| self.match_function(function)).collect();
            crate::parallel::prepare();
            trace.threads.par_iter_mut().for_each(|thread| self.prune(thread, &matches));
            trace.threads.retain(|thread| !thread.calls.is_empty());
            let tids: FxHashSet<u64> = trace.threads.iter().map(|thread| thread.tid).collect();
            trace.schedule.retain_threads(|tid| tids.contains(&tid));
            trace.schedule.crop(self.from.unwrap_or_default(), self.to.unwrap_or(Nanos(u64::MAX)));
            trace.counts.retain(|(function, _)| {
                let matched = matches[function.0 as usize];
                matched.selected && !matched.hidden
            });
        }
        trace
    }

    fn match_function(&self, function: &Function) -> FunctionMatch {
        let has_name = |pattern: &Pattern| pattern.matches_outside_arguments(&function.name);
        let has_source = |pattern: &SourcePattern| {
            function.source.as_ref().is_some_and(|source| pattern.matches(&source.file))
        };
        FunctionMatch {
            selected: self.functions.is_empty() || self.functions.iter().any(has_name),
            hidden: self.hidden_functions.iter().any(has_name)
                || self.hidden_sources.iter().any(has_source)
                || !(self.sources.is_empty() || self.sources.iter().any(has_source)),
        }
    }

    fn overlaps(&self, start: Nanos, end: Nanos) -> bool {
        self.from.is_none_or(|from| from <= end) && self.to.is_none_or(|to| start <= to)
    }

    fn prune(&self, thread: &mut Thread, matches: &[FunctionMatch]) {
        // A dropped call's notes pass to its caller, but not from outside the chosen period.
        let mut owners = thread.note_owners(u32::MAX).into_iter();
        thread.notes.retain(|_| {
            let owner = owners.next().flatten().map(|index| &thread.calls[index]);
            owner.is_some_and(|call| self.overlaps(call.start, call.end))
        });
        let mut callers: Vec<Caller> = Vec::new();
        thread.calls.retain_mut(|call| {
            callers.truncate(call.depth() as usize);
            let caller = callers.last().unwrap_or(&Caller { selected: false, callee_depth: 0 });
            let matched = matches[call.function.0 as usize];
            let selected = caller.selected || matched.selected;
            let depth = caller.callee_depth;
            let kept = selected
                && !matched.hidden
                && self.overlaps(call.start, call.end)
                && self.min_duration.is_none_or(|minimum| call.duration() >= minimum)
                && self.max_depth.is_none_or(|levels| depth < levels);
            callers.push(Caller { selected, callee_depth: depth + u32::from(kept) });
            call.set_depth(depth);
            kept
        });
        let mut owners = thread.note_owners(u32::MAX).into_iter();
        thread.notes.retain(|_| owners.next().flatten().is_some());
        thread.gaps.retain(|&(from, to)| self.overlaps(from, to));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::names::bare_name;
    use crate::trace::{Call, FunctionId, SourceLine, nest};

    /// The calls that are left of a small program, with a dot for each level.
    fn kept(filter: Filter) -> String {
        let calls = [
            ("main", "app/main.cpp", 0, 100),
            ("load(std::string)", "app/load.cpp", 5, 20),
            ("std::sort<int*>(int*, int*)", "/usr/include/algo.h", 30, 90),
            ("less(int, int)", "app/main.cpp", 40, 60),
            ("key", "app/main.cpp", 45, 47),
        ];
        let mut trace = Trace::default();
        let mut thread = Thread::default();
        for (id, (name, file, start, end)) in (0..).zip(calls) {
            let source = Some(SourceLine { file: file.into(), line: 1 });
            trace.functions.push(Function { name: name.into(), source, ..Function::default() });
            thread.calls.push(Call::new(FunctionId(id), Nanos(start), Nanos(end)));
        }
        nest(&mut thread.calls);
        trace.threads.push(thread);
        let trace = filter.apply(trace);
        let show = |call: &Call| {
            ".".repeat(call.depth() as usize) + &bare_name(&trace[call.function].name)
        };
        trace
            .threads
            .iter()
            .flat_map(|thread| &thread.calls)
            .map(show)
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn pattern(text: &str) -> Vec<Pattern> {
        vec![text.parse().unwrap()]
    }

    #[test]
    fn each_filter_keeps_its_calls() {
        let all = Filter::default;
        for (filter, expected) in [
            (all(), "main .load .std::sort ..less ...key"),
            (
                Filter { from: Some(Nanos(25)), to: Some(Nanos(42)), ..all() },
                "main .std::sort ..less",
            ),
            (Filter { min_duration: Some(Nanos(20)), ..all() }, "main .std::sort ..less"),
            (Filter { max_depth: Some(2), ..all() }, "main .load .std::sort"),
            (Filter { functions: pattern("^less$"), ..all() }, "less .key"),
            (Filter { functions: pattern("less(int, int)"), ..all() }, "less .key"),
            (Filter { sources: vec!["main.cpp".into()], ..all() }, "main .less ..key"),
            (Filter { hidden_functions: pattern("std::"), ..all() }, "main .load .less ..key"),
            (
                Filter { hidden_sources: vec!["^/usr".into()], max_depth: Some(2), ..all() },
                "main .load .less",
            ),
            (Filter { functions: pattern("absent"), ..all() }, ""),
        ] {
            assert_eq!(kept(filter), expected);
        }
    }
}
