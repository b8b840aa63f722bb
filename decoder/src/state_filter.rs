//! The time that threads spent in chosen states, for the views that show only that.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::thread_states::{Span, State};
use crate::trace::{Call, Nanos, Notes, Thread, Trace};

pub const NO_STATES: &str = "it has no thread states, which --state needs";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateKind {
    Running,
    Asleep,
    WaitingForCpu,
}

impl StateKind {
    /// As `--state` takes it.
    pub fn name(self) -> &'static str {
        match self {
            StateKind::Running => "running",
            StateKind::Asleep => "asleep",
            StateKind::WaitingForCpu => "waiting-for-cpu",
        }
    }
}

impl FromStr for StateKind {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<StateKind, &'static str> {
        let all = [StateKind::Running, StateKind::Asleep, StateKind::WaitingForCpu];
        let named = all.into_iter().find(|kind| kind.name() == text);
        named.ok_or("expected running, asleep or waiting-for-cpu")
    }
}

impl From<&State> for StateKind {
    fn from(state: &State) -> StateKind {
        match state {
            State::Running { .. } => StateKind::Running,
            State::Asleep { .. } => StateKind::Asleep,
            State::Waiting { .. } => StateKind::WaitingForCpu,
        }
    }
}

/// When one thread was known to be in one of the chosen states.
pub struct TimeInStates {
    /// Disjoint and in order, as (start, end, the length of all earlier ranges).
    ranges: Vec<(Nanos, Nanos, Nanos)>,
}

impl TimeInStates {
    /// One for each thread, or `None` if the trace has no thread states.
    pub fn of_threads(trace: &Trace, kinds: &[StateKind]) -> Option<Vec<TimeInStates>> {
        let states: BTreeMap<u64, Vec<Span>> = trace.schedule.states();
        let of_thread = |thread: &Thread| {
            let spans = states.get(&thread.tid).map_or(&[][..], Vec::as_slice);
            let chosen = spans.iter().filter(|span| kinds.contains(&(&span.state).into()));
            let mut ranges: Vec<_> = chosen.map(|span| (span.start, span.end)).collect();
            if kinds.contains(&StateKind::Running) {
                ranges.extend(unbroken_runs(trace, thread, spans));
            }
            TimeInStates::new(ranges)
        };
        (!trace.schedule.watches.is_empty()).then(|| trace.threads.iter().map(of_thread).collect())
    }

    fn new(mut ranges: Vec<(Nanos, Nanos)>) -> TimeInStates {
        ranges.sort_unstable();
        let mut sum = Nanos(0);
        let with_sum = |(start, end): (Nanos, Nanos)| {
            let earlier = sum;
            sum = sum + (end - start);
            (start, end, earlier)
        };
        TimeInStates { ranges: ranges.into_iter().map(with_sum).collect() }
    }

    pub fn during(&self, call: &Call) -> Nanos {
        self.between(call.start, call.end)
    }

    pub fn between(&self, start: Nanos, end: Nanos) -> Nanos {
        self.until(end) - self.until(start)
    }

    fn until(&self, time: Nanos) -> Nanos {
        let begun = &self.ranges[..self.ranges.partition_point(|&(start, ..)| start < time)];
        begun.last().map_or(Nanos(0), |&(start, end, earlier)| earlier + (end.min(time) - start))
    }

    /// Drops the calls that have none of this time.
    pub fn prune(&self, thread: &mut Thread) {
        let mut owners = thread.note_owners(u32::MAX).into_iter();
        let is_kept = |call: &Call| self.during(call) > Nanos(0);
        thread
            .notes
            .retain(|_| owners.next().flatten().is_some_and(|at| is_kept(&thread.calls[at])));
        thread.calls.retain(is_kept);
    }
}

impl Trace {
    /// Drops what probing saw in other states. Its estimated times would spill into the chosen ones.
    pub fn keep_sightings_in(&mut self, kinds: &[StateKind]) {
        let is_chosen =
            |is_running| kinds.iter().any(|&kind| (kind != StateKind::Asleep) == is_running);
        for thread in self.probes.threads.values_mut().filter(|_| !kinds.is_empty()) {
            thread.sightings.retain(|sighting| is_chosen(sighting.state.is_running()));
        }
    }
}

/// A watched thread that makes calls and has no scheduler event kept its CPU throughout.
pub fn unbroken_runs(trace: &Trace, thread: &Thread, spans: &[Span]) -> Vec<(Nanos, Nanos)> {
    let watches = trace.schedule.watches.iter().filter(|watch| watch.pid == thread.pid);
    let is_unbroken = |&(from, to): &(Nanos, Nanos)| {
        let span = spans.get(spans.partition_point(|span| span.end <= from));
        let later = &thread.calls[thread.calls.partition_point(|call| call.start < from)..];
        // A call whose entry is lost did not really begin at its start.
        let call = later.iter().find(|call| !call.notes().contains(Notes::ENTRY_LOST));
        span.is_none_or(|span| span.start >= to) && call.is_some_and(|call| call.start < to)
    };
    watches.map(|watch| (watch.from, watch.to)).filter(is_unbroken).collect()
}

#[test]
fn a_call_has_the_time_that_it_overlaps() {
    let times = TimeInStates::new(vec![(Nanos(30), Nanos(40)), (Nanos(10), Nanos(20))]);
    for (start, end, expected) in [(0, 10, 0), (0, 99, 20), (15, 32, 7), (20, 30, 0), (33, 35, 2)] {
        let call = Call::new(crate::trace::FunctionId(0), Nanos(start), Nanos(end));
        assert_eq!(times.during(&call), Nanos(expected));
    }
}
