//! A thread's calls, added up by call path. A profile needs no more, and its size does not depend on
//! the number of calls.

mod durations;
mod sink;
#[cfg(test)]
mod tests;

use rustc_hash::FxHashMap;

use crate::parked::Work;
use crate::trace::{Call, FunctionId, Nanos, Notes};
pub use durations::Durations;
pub use sink::SummingSink;

/// A call with any of these has a duration that is not its latency.
pub const UNTIMED: Notes = Notes::ENTRY_LOST
    .union(Notes::RUNNING)
    .union(Notes::END_GUESSED)
    .union(Notes::SUSPENDED)
    .union(Notes::RESUMED);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CallSums {
    /// In the order that they were first entered, so a caller comes before its callees.
    pub paths: Vec<CallPath>,
    pub functions: Vec<FunctionCalls>,
    /// Of the calls that are not timed.
    untimed_work: Work,
    /// The position of each path, by its caller and its function.
    path_positions: FxHashMap<u64, u32>,
    function_positions: FxHashMap<FunctionId, u32>,
}

/// The calls of one function that were made from one stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallPath {
    /// A position in [`CallSums::paths`].
    pub caller: Option<u32>,
    /// A position in [`CallSums::functions`].
    pub function: u32,
    /// Its callees' time is included.
    pub time: Nanos,
    pub calls: u64,
}

/// The calls of one function, by any path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionCalls {
    pub id: FunctionId,
    /// Of the calls that were seen from start to end.
    pub durations: Durations,
    /// The number of the others.
    pub untimed: u64,
}

impl CallSums {
    /// The calls must be in the order of [`Thread::calls`](crate::trace::Thread::calls).
    pub fn of(calls: &[Call]) -> CallSums {
        CallSums::add_up(calls.iter().map(|call| (call, call.duration())))
    }

    /// Counts only a part of each call's time, and leaves out the calls that have none. A call's
    /// part must include those of its callees. The durations stay whole.
    pub fn of_part(calls: &[Call], part: impl Fn(&Call) -> Nanos) -> CallSums {
        let parts = calls.iter().map(|call| (call, part(call)));
        CallSums::add_up(parts.filter(|&(_, time)| time > Nanos(0)))
    }

    fn add_up<'a>(calls: impl Iterator<Item = (&'a Call, Nanos)>) -> CallSums {
        let mut sums = CallSums::default();
        let mut open = Vec::new();
        for (call, time) in calls {
            open.truncate(call.depth() as usize);
            let path = sums.path(open.last().copied(), call.function);
            sums.add_part(path, time, call.duration(), call.notes());
            open.push(path);
        }
        sums
    }

    pub fn work(&self) -> Work {
        let mut work = self.untimed_work;
        for (duration, count) in self.functions.iter().flat_map(|it| it.durations.counts()) {
            work.add(Nanos(duration.0.saturating_mul(count)), Notes::empty());
        }
        let outermost = self.paths.iter().filter(|path| path.caller.is_none());
        Work { in_calls: outermost.fold(Nanos(0), |sum, path| sum + path.time), ..work }
    }

    /// Finds or makes the path of `function` called from `caller`.
    #[inline]
    fn path(&mut self, caller: Option<u32>, function: FunctionId) -> u32 {
        let key = path_key(caller, function);
        match self.path_positions.get(&key) {
            Some(&path) => path,
            None => self.add_path(key, caller, function),
        }
    }

    #[cold]
    fn add_path(&mut self, key: u64, caller: Option<u32>, id: FunctionId) -> u32 {
        let function = *self.function_positions.entry(id).or_insert_with(|| {
            self.functions.push(FunctionCalls { id, durations: Durations::default(), untimed: 0 });
            self.functions.len() as u32 - 1
        });
        let path = self.paths.len() as u32;
        self.paths.push(CallPath { caller, function, time: Nanos(0), calls: 0 });
        self.path_positions.insert(key, path);
        path
    }

    #[inline(always)]
    fn add(&mut self, path: u32, duration: Nanos, notes: Notes) {
        self.add_part(path, duration, duration, notes);
    }

    #[inline(always)]
    fn add_part(&mut self, path: u32, time: Nanos, duration: Nanos, notes: Notes) {
        let path = &mut self.paths[path as usize];
        path.time = path.time + time;
        let function = &mut self.functions[path.function as usize];
        if !notes.intersects(UNTIMED) {
            path.calls += 1;
            function.durations.add(duration);
            return;
        }
        self.untimed_work.add(duration, notes);
        if !notes.contains(Notes::RESUMED) {
            path.calls += 1;
            function.untimed += 1;
        }
    }
}

#[inline(always)]
fn path_key(caller: Option<u32>, function: FunctionId) -> u64 {
    u64::from(caller.unwrap_or(u32::MAX)) << u32::BITS | u64::from(function.0)
}
