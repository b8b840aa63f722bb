//! Which functions to cull. It knows them only by how often they are called, how long they take
//! and how many others they call.

use std::hint::black_box;
use std::time::Instant;

use funtrace_decoder::trace::{Call, FunctionId, Nanos};
use rustc_hash::{FxHashMap, FxHashSet};

/// Once over the budget, we cull down to this share of it. Our estimate leaves out what hooks cost
/// the caches and the branch predictor, and the margin saves culling again at every small change.
const TARGET_SHARE: f64 = 0.3;
/// Functions get their hooks back while all the hooks stay within this share of the budget.
const RESTORING_SHARE: f64 = 0.7;
/// A function is too long to cull if its hooks slow it down by less than this share of the budget.
const NEGLIGIBLE_SHARE: f64 = 0.02;
/// A function that was seen fewer times than this is too rare to cull.
const MIN_CALLS_SEEN: u64 = 8;
/// More callees than this make a function worth no more.
const MAX_CALLEES: u32 = 15;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// The calls in the sample.
    pub seen: u64,
    /// The estimated number of calls in the whole period.
    pub calls: f64,
    /// The time in the calls seen, callees included, counting recursion once.
    pub nanos: u64,
    /// How many different functions it called, in the thread where that was most.
    pub callees: u32,
}

#[derive(Default)]
pub struct Usages(pub FxHashMap<FunctionId, Usage>);

impl Usages {
    /// Adds one thread's calls, each of which stands for `weight`.
    pub fn add(&mut self, calls: &[Call], weight: f64) {
        let mut busy_until: FxHashMap<FunctionId, Nanos> = FxHashMap::default();
        let mut callers: Vec<FunctionId> = Vec::new();
        let mut edges = FxHashSet::default();
        for call in calls {
            callers.truncate(call.depth() as usize);
            edges.extend(callers.last().map(|&caller| (caller, call.function)));
            callers.push(call.function);

            let usage = self.0.entry(call.function).or_default();
            let until = busy_until.entry(call.function).or_default();
            usage.seen += 1;
            usage.calls += weight;
            if call.start >= *until {
                usage.nanos += call.duration().0;
                *until = call.end;
            }
        }
        let mut callees: FxHashMap<FunctionId, u32> = FxHashMap::default();
        for (caller, _) in edges {
            *callees.entry(caller).or_default() += 1;
        }
        for (caller, count) in callees {
            let usage = self.0.entry(caller).or_default();
            usage.callees = usage.callees.max(count);
        }
    }
}

#[derive(Clone, Copy)]
pub struct Policy {
    /// The overhead to stay within, as a fraction.
    pub budget: f64,
    /// What one hook costs on this machine.
    pub event_nanos: f64,
}

impl Policy {
    pub fn new(budget: f64) -> Policy {
        // A hook takes little more than its reading of the clock.
        const READINGS: u32 = 500;
        let time = |_| {
            let start = Instant::now();
            for _ in 0..READINGS {
                black_box(crate::process::now());
            }
            start.elapsed()
        };
        let best = (0..5).map(time).min().unwrap_or_default();
        Policy { budget, event_nanos: 1.1 * best.as_nanos() as f64 / f64::from(READINGS) }
    }

    /// The overhead to cull down to.
    pub fn target(self) -> f64 {
        self.budget * TARGET_SHARE
    }

    /// The overhead up to which functions may get their hooks back.
    pub fn restoring_limit(self) -> f64 {
        self.budget * RESTORING_SHARE
    }

    /// The functions that are worth culling. Those with many calls and little time in each go first.
    ///
    /// Those where the call tree branches go last. They are the steps by which a reader knows the
    /// program, whereas a wrapper or a leaf of the same length only repeats what its caller shows.
    pub fn rank(self, usages: &Usages, mut may_cull: impl FnMut(FunctionId) -> bool) -> Ranking {
        let call_nanos = 2.0 * self.event_nanos;
        let nanos_each = |usage: &Usage| (usage.nanos as f64 / usage.seen as f64).max(call_nanos);
        let is_hot_and_short = |usage: &Usage| {
            usage.seen >= MIN_CALLS_SEEN
                && call_nanos / nanos_each(usage) > self.budget * NEGLIGIBLE_SHARE
        };
        let mut ranked: Vec<_> = usages
            .0
            .iter()
            .filter(|&(&id, usage)| is_hot_and_short(usage) && may_cull(id))
            .collect();
        let branching = |usage: &Usage| f64::from(1 + usage.callees.min(MAX_CALLEES)).powi(2);
        let score = |usage: &Usage| usage.calls / (nanos_each(usage) * branching(usage));
        ranked.sort_by(|a, b| score(b.1).total_cmp(&score(a.1)).then(a.0.cmp(b.0)));
        let costs = ranked.into_iter().map(|(&id, usage)| (id, usage.calls * call_nanos));
        Ranking { costs: costs.collect(), target: self.target() }
    }
}

/// Functions in the order in which to cull them.
pub struct Ranking {
    /// Each with the nanoseconds that its hooks take.
    costs: Vec<(FunctionId, f64)>,
    target: f64,
}

impl Ranking {
    /// Takes out the functions to cull so that the hooks of the rest stay within the target, given
    /// that the program itself took `busy_nanos`.
    pub fn take_excess(
        &mut self,
        busy_nanos: f64,
        is_exempt: impl Fn(FunctionId) -> bool,
    ) -> Vec<FunctionId> {
        // Only these functions' hooks count, because culling more could not make up for the others.
        let total: f64 = self.costs.iter().map(|&(_, cost)| cost).sum();
        let mut excess = total - self.target * busy_nanos;
        let chosen = self.costs.extract_if(.., |&mut (id, cost)| {
            let is_chosen = excess > 0.0 && !is_exempt(id);
            if is_chosen {
                excess -= cost;
            }
            is_chosen
        });
        chosen.map(|(id, _)| id).collect()
    }

    pub fn functions(&self) -> impl Iterator<Item = FunctionId> {
        self.costs.iter().map(|&(id, _)| id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The functions chosen in 10 ms, from their calls and the nanoseconds in each.
    fn chosen(budget: f64, functions: &[(u64, u64)], protected: &[u32]) -> Vec<u32> {
        let usage = |&(seen, each): &(u64, u64)| Usage {
            seen,
            calls: seen as f64,
            nanos: seen * each,
            callees: 0,
        };
        let usages = Usages((0..).map(FunctionId).zip(functions.iter().map(usage)).collect());
        let chosen = Policy { budget, event_nanos: 10.0 }
            .rank(&usages, |id| !protected.contains(&id.0))
            .take_excess(1e7, |_| false);
        chosen.into_iter().map(|id| id.0).collect()
    }

    #[test]
    fn hot_and_short_functions_go_first_and_only_as_many_as_needed() {
        let functions = [(100, 100_000), (5_000, 1_500), (50_000, 100), (200_000, 20), (3, 20)];
        assert_eq!(chosen(0.05, &functions, &[]), [3, 2]);
        assert_eq!(chosen(0.01, &functions, &[]), [3, 2, 1]);
        assert_eq!(chosen(0.05, &functions, &[3]), [2]);
    }

    #[test]
    fn exempt_functions_use_up_the_target() {
        let usage = |nanos| Usage { seen: 5000, calls: 5000.0, nanos, callees: 0 };
        let usages = Usages(
            [(FunctionId(0), usage(100_000)), (FunctionId(1), usage(1_000_000))]
                .into_iter()
                .collect(),
        );
        let mut ranking = Policy { budget: 0.05, event_nanos: 10.0 }.rank(&usages, |_| true);
        assert_eq!(ranking.take_excess(1e7, |id| id.0 == 0), [FunctionId(1)]);
        assert_eq!(ranking.functions().collect::<Vec<_>>(), [FunctionId(0)]);
    }

    #[test]
    fn rare_and_long_functions_stay_whatever_the_overhead() {
        assert_eq!(chosen(1e-4, &[(7, 20), (100, 20_000_000), (1_000, 20)], &[]), [2]);
    }

    #[test]
    fn the_functions_where_the_tree_branches_outlast_longer_leaves() {
        // 0 wraps 1, which calls the long leaf 2, the step 3 and some helpers. So does the step.
        let mut calls = Vec::new();
        for request in 0..2000 {
            let mut add = |id, start: u64, nanos: u64| {
                let start = 5000 * request + start;
                calls.push(Call::new(FunctionId(id), Nanos(start), Nanos(start + nanos)));
            };
            add(0, 0, 4900);
            add(1, 10, 4800);
            add(2, 20, 3000);
            (4..8).for_each(|id| add(id, 3000 + 30 * u64::from(id), 20));
            add(3, 4000, 600);
            (8..12).for_each(|id| add(id, 4000 + 30 * u64::from(id), 20));
        }
        funtrace_decoder::trace::nest(&mut calls);
        let mut usages = Usages::default();
        usages.add(&calls, 1.0);
        // The target has room for three functions.
        let chosen = Policy { budget: 0.05, event_nanos: 10.0 }
            .rank(&usages, |_| true)
            .take_excess(1e7, |_| false);
        let kept: Vec<u32> = (0..12).filter(|&id| !chosen.contains(&FunctionId(id))).collect();
        assert_eq!(kept, [0, 1, 3]);
    }

    #[test]
    fn recursion_counts_its_time_once() {
        let call = |start, end| Call::new(FunctionId(0), Nanos(start), Nanos(end));
        let mut usages = Usages::default();
        usages.add(&[call(0, 100), call(10, 90), call(20, 80), call(200, 210)], 2.0);
        assert_eq!(usages.0[&FunctionId(0)], Usage { seen: 4, calls: 8.0, nanos: 110, callees: 0 });
    }
}
