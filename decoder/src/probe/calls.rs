//! Puts sampled frames and waits on the timeline, under the traced calls that they were seen in.
//!
//! They fill only time in which the traced call had no traced callee, and they have functions of
//! their own. So no traced call moves, and no traced function gains a call.

use rustc_hash::FxHashMap;

use super::{Frame, LockKind, Probes, Sighting, State};
use crate::trace::{Call, Function, FunctionId, Nanos, Thread, Trace};

/// Ends the name of every sampled function, so that each output marks it.
const MARK: &str = " [sampled]";
const HOOKS: [&str; 4] = ["__fentry__", "__return__", "__cyg_profile_func_", "funtrace_"];

/// Whether a name is that of a sampled frame or wait, whose time is an estimate.
pub fn is_sampled(name: &str) -> bool {
    name.ends_with(MARK)
}

/// A sample in a hook belongs to the function that called it.
pub fn is_hook(name: &str) -> bool {
    HOOKS.iter().any(|hook| name.starts_with(hook))
}

impl Trace {
    pub fn add_sampled_calls(&mut self) {
        let Trace { functions, threads, probes, .. } = self;
        let mut functions = SampledFunctions { all: functions, ids: FxHashMap::default() };
        for thread in threads {
            if let Some(probed) = probes.threads.get(&thread.tid) {
                thread.calls = merge(thread, &probed.sightings, |sighting, callers| {
                    functions.under(callers, sighting, probes)
                });
            }
        }
    }

    /// Leaves only what was measured.
    pub fn remove_sampled_calls(&mut self) {
        let sampled: Vec<bool> = self.functions.iter().map(|it| is_sampled(&it.name)).collect();
        if sampled.contains(&true) {
            for thread in &mut self.threads {
                thread.calls.retain(|call| !sampled[call.function.0 as usize]);
                crate::trace::nest(&mut thread.calls);
            }
        }
    }
}

/// `stack_of` gives the functions to show for a sighting, under the traced calls of that moment.
fn merge(
    thread: &Thread,
    sightings: &[Sighting],
    mut stack_of: impl FnMut(&Sighting, &[Call]) -> Vec<FunctionId>,
) -> Vec<Call> {
    let mut merged = Vec::with_capacity(thread.calls.len());
    let mut later = thread.calls.iter().copied().peekable();
    let mut callers: Vec<Call> = Vec::new();
    let mut last_event = Nanos(0);
    // The positions in `merged` of the previous sighting's calls, the outermost first.
    let mut previous: Vec<usize> = Vec::new();
    for sighting in sightings {
        let seen = sighting.seen.min(sighting.to - Nanos(1)).max(sighting.from);
        while let Some(call) = later.next_if(|call| call.start <= seen) {
            callers.truncate(call.depth() as usize);
            callers.push(call);
            merged.push(call);
            last_event = call.start;
            previous.clear();
        }
        while let Some(call) = callers.pop_if(|call| call.end <= seen) {
            last_event = call.end;
            previous.clear();
        }
        let Some(caller) = callers.last() else { continue };
        let next_event = later.peek().map_or(caller.end, |next| next.start.min(caller.end));
        let end = sighting.to.min(next_event);
        let mut start = sighting.from.max(last_event);
        // A note belongs to the innermost call around it, which must be the traced one.
        if let Some(note) = thread.notes_between(start, end).last() {
            start = note.time + Nanos(1);
        }
        if start >= end {
            continue;
        }
        let stack = stack_of(sighting, &callers);
        let goes_on = |&(&at, &function): &(&usize, &FunctionId)| {
            merged[at].end == start && merged[at].function == function
        };
        let shared = previous.iter().zip(&stack).take_while(goes_on).count();
        previous.truncate(shared);
        for &at in &previous {
            merged[at].end = end;
        }
        for &function in &stack[shared..] {
            let mut call = Call::new(function, start, end);
            call.set_depth(caller.depth() + 1 + previous.len() as u32);
            previous.push(merged.len());
            merged.push(call);
        }
    }
    merged.extend(later);
    merged
}

struct SampledFunctions<'a> {
    all: &'a mut Vec<Function>,
    ids: FxHashMap<Function, FunctionId>,
}

impl SampledFunctions<'_> {
    /// The frames that are deeper than the traced `callers`, and then the wait.
    fn under(&mut self, callers: &[Call], sighting: &Sighting, probes: &Probes) -> Vec<FunctionId> {
        let frames: Vec<&Frame> = probes.stack(sighting).collect();
        let position_of =
            |call: &Call| frames.iter().rposition(|frame| frame.function == call.function);
        let named = |name| Function { name, ..Function::default() };
        let mut stack = Vec::new();
        let deeper = match callers.last().and_then(position_of) {
            Some(position) => &frames[position + 1..],
            // The stack disagrees with the traced calls, so its frames have no place among them.
            None if frames.is_empty() || callers.iter().any(|call| position_of(call).is_some()) => {
                &[]
            }
            None => {
                stack.push(named("unknown frames".to_owned()));
                &frames[..]
            }
        };
        let functions = deeper.iter().map(|frame| &self.all[frame.function.0 as usize]);
        stack.extend(functions.take_while(|function| !is_hook(&function.name)).cloned());
        stack.extend(wait_name(&sighting.state).map(named));
        stack.into_iter().map(|function| self.sampled(function)).collect()
    }

    fn sampled(&mut self, mut function: Function) -> FunctionId {
        function.name += MARK;
        *self.ids.entry(function).or_insert_with_key(|function| {
            self.all.push(function.clone());
            FunctionId(self.all.len() as u32 - 1)
        })
    }
}

/// It has no ids, so that equal waits of different runs add up.
fn wait_name(state: &State) -> Option<String> {
    let with = |words: &str, name: Option<&String>| match name.filter(|name| !name.is_empty()) {
        Some(name) => format!("{words} {name}"),
        None => String::new(),
    };
    Some(match state {
        State::Running | State::Unknown => return None,
        State::Spinning { variable } => {
            format!("probably spinning{}", with(" on", variable.as_ref()))
        }
        State::SystemCall { name, target } => {
            format!("waiting in {name}{}", with(" on", target.as_ref().map(|it| &it.name)))
        }
        State::Lock(lock) => {
            let holder = lock.holder.as_ref().filter(|_| lock.kind != LockKind::Join);
            let holder = with(", held by", holder.map(|holder| &holder.name));
            format!("waiting for {}{}{holder}", lock.kind.noun(), with("", lock.variable.as_ref()))
        }
        State::PageFault => "waiting for a page".to_owned(),
        State::Stopped => "stopped by a signal or a debugger".to_owned(),
        State::Asleep { kernel_function } => {
            format!("asleep{}", with(" in", kernel_function.as_ref()))
        }
    })
}

impl LockKind {
    pub fn noun(self) -> &'static str {
        match self {
            LockKind::Mutex => "mutex",
            LockKind::ReadWriteLock => "read-write lock",
            LockKind::Stream => "stdio lock",
            LockKind::ConditionVariable => "condition variable",
            LockKind::Semaphore => "semaphore",
            LockKind::Future => "future",
            LockKind::Channel => "channel",
            LockKind::Barrier => "barrier",
            LockKind::Once => "one-time initialization",
            LockKind::Join => "thread",
            LockKind::Futex => "futex",
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::probe::ProbedThread;
    use crate::trace::nest;

    const NAMES: [&str; 5] = ["main", "serve", "parse", "culled", "__fentry__"];

    /// Calls are (function, start, end), and sightings are (from, seen, to, stack).
    fn trace(calls: &[(u32, u64, u64)], sightings: &[(u64, u64, u64, Vec<usize>)]) -> Trace {
        let mut trace = Trace::default();
        for (id, name) in (0..).zip(NAMES) {
            trace.functions.push(Function { name: name.into(), ..Function::default() });
            let frame = Frame { function: FunctionId(id), line: None, is_inlined: false };
            trace.probes.frames.push(frame);
        }
        let call = |&(id, start, end)| Call::new(FunctionId(id), Nanos(start), Nanos(end));
        let mut calls: Vec<Call> = calls.iter().map(call).collect();
        nest(&mut calls);
        trace.threads.push(Thread { calls, ..Thread::default() });
        let mut probed = ProbedThread::default();
        for (position, (from, seen, to, stack)) in sightings.iter().enumerate() {
            let [from, seen, to] = [*from, *seen, *to].map(Nanos);
            let stack_id = Some(position);
            probed.sightings.push(Sighting {
                from,
                seen,
                to,
                stack: stack_id,
                ..Default::default()
            });
            trace.probes.stacks.push(stack.clone());
        }
        trace.probes.threads.insert(0, probed);
        trace
    }

    #[test]
    fn frames_fill_the_own_time_of_the_call_that_they_were_seen_in() {
        let sightings = [
            (15, 35, 40, vec![0, 1, 3]),
            (40, 45, 50, vec![0, 1, 3, 2, 4]),
            (50, 55, 60, vec![0, 3]),
            (60, 65, 99, vec![3]),
        ];
        let mut trace = trace(&[(0, 0, 100), (1, 10, 90), (2, 20, 30)], &sightings);
        trace.probes.threads.get_mut(&0).unwrap().sightings[2].state = State::PageFault;
        trace.add_sampled_calls();
        let show = |call: &Call| {
            let dots = ".".repeat(call.depth() as usize);
            format!("{dots}{} {}-{}", trace[call.function].name, call.start.0, call.end.0)
        };
        assert_eq!(
            trace.threads[0].calls.iter().map(show).collect::<Vec<_>>(),
            [
                "main 0-100",
                ".serve 10-90",
                "..parse 20-30",
                "..culled [sampled] 30-50",
                "...parse [sampled] 40-50",
                "..waiting for a page [sampled] 50-60",
                "..unknown frames [sampled] 60-90",
                "...culled [sampled] 60-90",
            ]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(256))]

        #[test]
        fn the_calls_stay_nested_and_the_traced_ones_stay_as_they_were(
            mut calls in vec((0..3u32, 0..60u64, 1..40u64), 0..8),
            steps in vec((0..3u64, 0..12u64, 0..10u64, vec(0..5usize, 0..4)), 0..12),
        ) {
            calls.sort_by_key(|call| call.1);
            calls.iter_mut().for_each(|call| call.2 += call.1);
            let mut now = 0;
            let sightings = steps.into_iter().map(|(pause, seen, length, stack)| {
                let from = now + pause;
                now = from + length;
                (from, from + seen, now, stack)
            });
            let before = trace(&calls, &sightings.collect::<Vec<_>>());
            let mut after = before.clone();
            after.add_sampled_calls();
            let mut nested = after.threads[0].calls.clone();
            prop_assert!(nested.is_sorted_by_key(|call| call.start));
            nest(&mut nested);
            prop_assert_eq!(&nested, &after.threads[0].calls);
            after.remove_sampled_calls();
            prop_assert_eq!(after.threads, before.threads);
        }
    }
}
