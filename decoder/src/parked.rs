//! Finds the parked threads: those that slept throughout, and that nothing waited for.

use std::collections::{BTreeMap, BTreeSet};

use crate::probe::Sighting;
use crate::thread_states::{Action, Reason, Span, State, Waker};
use crate::trace::{Call, Nanos, Notes, Thread, Trace};

/// A parked thread may be at work for one part in this many, as when it starts.
const WORK_PARTS: u64 = 100;

/// What a thread's calls say about whether it did anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    /// The time in the outermost calls.
    pub in_calls: Nanos,
    /// The sum of the durations of the calls that returned, at every depth.
    pub in_finished_calls: Nanos,
    /// Whether any call began or returned within the trace.
    pub has_events: bool,
}

impl Work {
    pub fn of(calls: &[Call]) -> Work {
        let mut work = Work::default();
        for call in calls {
            work.add(call.duration(), call.notes());
            if call.depth() == 0 {
                work.in_calls = work.in_calls + call.duration();
            }
        }
        work
    }

    pub(crate) fn add(&mut self, duration: Nanos, notes: Notes) {
        if !notes.contains(Notes::RUNNING) {
            self.in_finished_calls = self.in_finished_calls + duration;
        }
        self.has_events |= !notes.contains(Notes::ENTRY_LOST | Notes::RUNNING);
    }

    fn is_negligible(&self, time: Nanos) -> bool {
        time.0 <= self.in_calls.0 / WORK_PARTS
    }
}

impl Trace {
    /// Whether each thread is parked.
    pub fn parked_threads(&self) -> Vec<bool> {
        let work: Vec<Work> = self.threads.iter().map(|thread| Work::of(&thread.calls)).collect();
        self.parked_threads_by(&work)
    }

    /// `work` has an item for each thread, and stands for its calls.
    pub fn parked_threads_by(&self, work: &[Work]) -> Vec<bool> {
        let none = vec![false; self.threads.len()];
        let is_quiet = |work: &Work| work.is_negligible(work.in_finished_calls);
        let is_crash = self.incident.as_ref().is_some_and(|incident| !incident.signal.is_empty());
        if is_crash || !work.iter().any(is_quiet) {
            return none;
        }
        let states = self.schedule.states();
        let involved = self.involved_threads(&states);
        let exits =
            self.schedule.events.iter().filter(|event| {
                matches!(event.action, Action::Switch { reason: Reason::Exit, .. })
            });
        let ended: BTreeSet<u64> = exits.map(|event| event.task.tid).collect();
        let is_parked = |(thread, work): (&Thread, &Work)| {
            let spans = states.get(&thread.tid).map_or(&[][..], Vec::as_slice);
            // A sleeper that is killed, as when its process ends, wakes only for that.
            let last_sleep =
                spans.iter().rposition(is_asleep).filter(|_| ended.contains(&thread.tid));
            let only_dies = |&last: &usize| {
                spans[last + 1..].iter().all(|span| {
                    matches!(span.state, State::Waiting { .. }) || work.is_negligible(span.length())
                })
            };
            let spans = last_sleep.filter(only_dies).map_or(spans, |last| &spans[..=last]);
            is_quiet(work) && !involved.contains(&thread.tid) && self.slept(work, spans)
        };
        let parked: Vec<bool> = self.threads.iter().zip(work).map(is_parked).collect();
        // If nothing moves, the sleepers are what the trace is about.
        if parked.contains(&false) { parked } else { none }
    }

    fn slept(&self, work: &Work, spans: &[Span]) -> bool {
        let time = |asleep: bool| {
            let spans = spans.iter().filter(|span| is_asleep(span) == asleep);
            spans.fold(Nanos(0), |sum, span| sum + span.length())
        };
        let is_seen_asleep = time(true).0 >= work.in_calls.0 / 2;
        if !self.keeps_only_slowest() {
            return is_seen_asleep && work.is_negligible(time(false));
        }
        // The snapshot of a slow call is short, so it may hold no event at all of a sleeper. One
        // that woke, however briefly, may have ended the slow call's wait.
        let woke = spans.windows(2).any(|pair| {
            is_asleep(&pair[0]) && !is_asleep(&pair[1]) && !work.is_negligible(pair[0].length())
        });
        (is_seen_asleep || !work.has_events) && !woke && work.is_negligible(time(false))
    }

    /// The tids of the slow thread, of those that were waited for, and of those seen to move.
    fn involved_threads(&self, states: &BTreeMap<u64, Vec<Span>>) -> BTreeSet<u64> {
        let mut tids: BTreeSet<u64> = self.incident.iter().map(|incident| incident.tid).collect();
        for span in states.values().flatten() {
            if let State::Asleep { waker: Some(Waker::Thread(waker)), .. } = &span.state {
                tids.insert(waker.tid);
            }
        }
        for (&tid, probed) in &self.probes.threads {
            let sightings = &probed.sightings;
            tids.extend(sightings.iter().filter_map(|it| it.state.awaited()).map(|it| it.tid));
            let moves = |it: &Sighting| it.state.is_running() || it.state != sightings[0].state;
            if sightings.iter().any(moves) {
                tids.insert(tid);
            }
        }
        let is_followed = |call: &Call| self.focus.iter().any(|it| it.function == call.function);
        if self.keeps_only_slowest() {
            let threads = self.threads.iter().filter(|thread| thread.calls.iter().any(is_followed));
            tids.extend(threads.map(|thread| thread.tid));
        }
        tids
    }

    /// Removes the parked threads, and returns their names. One that finished any call stays, since
    /// a list of calls is read for the brief ones too.
    pub fn remove_parked_threads(&mut self) -> Vec<String> {
        let mut is_parked = self.parked_threads().into_iter();
        let parked = self.threads.extract_if(.., |thread| {
            is_parked.next() == Some(true)
                && thread.calls.iter().all(|call| call.notes().contains(Notes::RUNNING))
        });
        parked.map(|thread| thread.name).collect()
    }
}

fn is_asleep(span: &Span) -> bool {
    matches!(span.state, State::Asleep { .. })
}

/// The line that tells of the threads that an output leaves out.
pub fn left_out_line(names: &[String], quote: impl Fn(&str) -> String) -> Option<String> {
    const MAX_NAMED: usize = 4;
    let distinct: BTreeSet<&String> = names.iter().filter(|name| !name.is_empty()).collect();
    let mut shown: Vec<String> = distinct.iter().take(MAX_NAMED).map(|name| quote(name)).collect();
    shown.extend((distinct.len() > MAX_NAMED).then(|| "…".to_owned()));
    let shown = if shown.is_empty() { String::new() } else { format!(" ({})", shown.join(", ")) };
    let flag = quote("--parked");
    match names.len() {
        0 => None,
        1 => Some(format!("1 parked thread is left out{shown}; {flag} shows it")),
        count => Some(format!("{count} parked threads are left out{shown}; {flag} shows them")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::probe::{self, Lock, LockKind, Party, ProbedThread};
    use crate::sums::CallSums;
    use crate::thread_states::{Task, TaskEvent, Watch};
    use crate::trace::{Focus, FunctionId};

    /// Thread 0 makes a call. Thread 1 is in one call throughout, which has these notes.
    fn trace(notes: Notes) -> Trace {
        let thread = |tid: u64, notes| {
            let mut call = Call::new(FunctionId(tid as u32), Nanos(0), Nanos(1000));
            call.add_notes(notes);
            Thread { tid, calls: vec![call], ..Thread::default() }
        };
        Trace { threads: vec![thread(0, Notes::empty()), thread(1, notes)], ..Trace::default() }
    }

    fn falling_asleep_at(time: u64, mut trace: Trace) -> Trace {
        let action = Action::Switch { reason: Reason::Sleep, next: Task::default() };
        let task = Task { tid: 1, ..Task::default() };
        trace.schedule.events.push(TaskEvent { time: Nanos(time), cpu: 0, task, action });
        trace.schedule.threads.insert(1, 0);
        trace.schedule.watches.push(Watch { pid: 0, from: Nanos(0), to: Nanos(1000) });
        trace
    }

    fn of_slow_call(trace: Trace) -> Trace {
        Trace {
            focus: vec![Focus { function: FunctionId(0), calls: 1, median: Nanos(1) }],
            ..trace
        }
    }

    fn is_parked(trace: &Trace) -> bool {
        for thread in &trace.threads {
            assert_eq!(CallSums::of(&thread.calls).work(), Work::of(&thread.calls));
        }
        trace.parked_threads() == [false, true]
    }

    const STILL: Notes = Notes::ENTRY_LOST.union(Notes::RUNNING);

    #[test]
    fn a_thread_that_may_have_been_computing_is_not_parked() {
        assert!(is_parked(&falling_asleep_at(5, trace(Notes::RUNNING))));
        assert!(!is_parked(&falling_asleep_at(100, trace(Notes::RUNNING))));
        assert!(!is_parked(&falling_asleep_at(5, trace(Notes::empty()))));
        assert!(!is_parked(&trace(STILL)));
    }

    #[test]
    fn beside_a_slow_call_a_thread_without_events_is_parked_unless_it_is_waited_for() {
        assert!(!is_parked(&of_slow_call(trace(Notes::RUNNING))));
        assert!(!is_parked(&of_slow_call(trace(Notes::ENTRY_LOST))));
        let mut trace = of_slow_call(trace(STILL));
        assert!(is_parked(&trace));
        let holder = Some(Party { tid: 1, ..Party::default() });
        let state = probe::State::Lock(Lock {
            kind: LockKind::Mutex,
            address: 8,
            variable: None,
            holder,
            is_internal: true,
        });
        let sightings = vec![Sighting { state, ..Sighting::default() }];
        trace.probes.threads.insert(0, ProbedThread { sightings, ..ProbedThread::default() });
        assert!(!is_parked(&trace));
    }

    #[test]
    fn the_last_thread_is_never_left_out() {
        let mut trace = falling_asleep_at(5, trace(STILL));
        trace.threads.remove(0);
        assert_eq!(trace.parked_threads(), [false]);
    }
}
