//! What the kernel's scheduler did with the traced threads, on the timeline of their calls.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::trace::Nanos;

/// Any thread of the machine. Tid 0 is an idle CPU, or a thread that the source does not name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Task {
    pub tid: u64,
    pub name: Arc<str>,
}

/// Something that a task did on a CPU, decoded from a stored `SchedEvent`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TaskEvent {
    pub time: Nanos,
    pub cpu: u32,
    /// The task that was on the CPU.
    pub task: Task,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// The task leaves the CPU to `next`.
    Switch { reason: Reason, next: Task },
    /// The task wakes another, or an interrupt does so on the task's CPU.
    Wake { woken: Task, by_interrupt: bool },
    /// The task starts a thread or a process.
    Spawn { child: Task, is_thread: bool },
    /// `renamed` has its new name.
    Rename { renamed: Task },
}

/// Why a thread left its CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    Preempted,
    Sleep,
    /// Usually for a disk or a page fault. perf reports it as a plain sleep.
    Uninterruptible,
    /// By a signal or a debugger.
    Stopped,
    Exit,
}

/// A range of time for which the trace has every scheduler event of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watch {
    pub pid: u64,
    pub from: Nanos,
    pub to: Nanos,
}

/// A trace's scheduler events, from which the threads' states follow.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// Ordered by time.
    pub events: Vec<TaskEvent>,
    /// The pid of each thread whose states are known, by tid. Other tasks appear only in the
    /// events of these threads.
    pub threads: BTreeMap<u64, u64>,
    /// Ordered by pid and time. Between two watches of a process, events were lost.
    pub watches: Vec<Watch>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    Running {
        cpu: u32,
    },
    /// Where the `waker` is unknown, as always with perf, the wait for a CPU afterwards is included.
    Asleep {
        reason: Reason,
        waker: Option<Waker>,
    },
    /// Ready to run, and waiting for a CPU: newly started, woken, or preempted.
    Waiting {
        preempted_by: Option<Task>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Waker {
    Thread(Task),
    /// A timer or a device.
    Interrupt,
}

/// A range of time that a thread spent in one state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: Nanos,
    pub end: Nanos,
    pub state: State,
}

impl Span {
    pub fn length(&self) -> Nanos {
        self.end - self.start
    }
}

impl Action {
    /// The task that the action is done to.
    pub fn other(&self) -> &Task {
        match self {
            Action::Switch { next: other, .. }
            | Action::Wake { woken: other, .. }
            | Action::Spawn { child: other, .. }
            | Action::Rename { renamed: other } => other,
        }
    }
}

impl TaskEvent {
    /// The tids of the threads that the event is about.
    pub fn subjects(&self) -> impl Iterator<Item = u64> {
        let other = self.action.other().tid;
        let leaves = matches!(self.action, Action::Switch { .. }) && self.task.tid != other;
        leaves.then_some(self.task.tid).into_iter().chain([other])
    }
}

impl Schedule {
    /// Each thread's states in order, by tid. Where no span covers a time, the state is unknown.
    pub fn states(&self) -> BTreeMap<u64, Vec<Span>> {
        let mut events: BTreeMap<u64, Vec<&TaskEvent>> = BTreeMap::new();
        for event in &self.events {
            for tid in event.subjects().filter(|tid| self.threads.contains_key(tid)) {
                events.entry(tid).or_default().push(event);
            }
        }
        let states_of = |(tid, events): (u64, Vec<&TaskEvent>)| {
            let mut spans = Vec::new();
            for watch in self.watches_of(self.threads[&tid]) {
                let first = events.partition_point(|event| event.time < watch.from);
                let end = events.partition_point(|event| event.time <= watch.to);
                add_spans(tid, &events[first..end.max(first)], watch, &mut spans);
            }
            (tid, spans)
        };
        events.into_iter().map(states_of).collect()
    }

    /// The gaps between two watches of a process, in which its events were lost.
    pub fn losses(&self) -> impl Iterator<Item = Watch> {
        let pairs = self.watches.windows(2).filter(|pair| pair[0].pid == pair[1].pid);
        pairs.map(|pair| Watch { pid: pair[0].pid, from: pair[0].to, to: pair[1].from })
    }

    /// Keeps the time from `from` to `to`. Earlier events that decide a thread's state at `from` are
    /// moved to that time.
    pub fn crop(&mut self, from: Nanos, to: Nanos) {
        self.watches.retain(|watch| from < watch.to && watch.from < to);
        self.events.truncate(self.events.partition_point(|event| event.time <= to));
        let later = self.events.split_off(self.events.partition_point(|event| event.time <= from));
        let earlier = std::mem::take(&mut self.events);
        // The threads whose last switch before `from` has been found.
        let mut settled = BTreeSet::new();
        for event in earlier.into_iter().rev() {
            let is_watched = |tid: &u64| {
                let first = self.threads.get(tid).and_then(|&pid| self.watches_of(pid).next());
                first.is_some_and(|watch| watch.from <= event.time)
            };
            if event.subjects().filter(is_watched).any(|tid| !settled.contains(&tid)) {
                if matches!(event.action, Action::Switch { .. }) {
                    settled.extend(event.subjects());
                }
                self.events.push(TaskEvent { time: from, ..event });
            }
        }
        self.events.reverse();
        self.events.extend(later);
        for watch in &mut self.watches {
            watch.from = watch.from.max(from);
            watch.to = watch.to.min(to);
        }
    }

    /// Keeps the events that are about these threads.
    pub fn retain_threads(&mut self, keep: impl Fn(u64) -> bool) {
        self.threads.retain(|&tid, _| keep(tid));
        self.events.retain(|event| event.subjects().any(|tid| self.threads.contains_key(&tid)));
        let pids: BTreeSet<u64> = self.threads.values().copied().collect();
        self.watches.retain(|watch| pids.contains(&watch.pid));
    }

    fn watches_of(&self, pid: u64) -> impl Iterator<Item = &Watch> {
        let first = self.watches.partition_point(|watch| watch.pid < pid);
        self.watches[first..].iter().take_while(move |watch| watch.pid == pid)
    }
}

/// Adds the spans of one thread during one watch.
fn add_spans(tid: u64, events: &[&TaskEvent], watch: &Watch, spans: &mut Vec<Span>) {
    let mut start = watch.from;
    let mut state = None;
    let mut is_first = true;
    let mut has_exited = false;
    for event in events {
        // perf reports an exit a little before the thread's last switch.
        if has_exited && !matches!(event.action, Action::Spawn { .. }) {
            continue;
        }
        has_exited = matches!(event.action, Action::Switch { reason: Reason::Exit, .. })
            && event.task.tid == tid;
        let (ended, next) = match (&event.action, state.take()) {
            (Action::Switch { next, .. }, before) if next.tid == tid => {
                // Two arrivals in a row mean that a departure is missing.
                let before = before.filter(|state| !matches!(state, State::Running { .. }));
                (before, Some(State::Running { cpu: event.cpu }))
            }
            (Action::Switch { reason, next }, before) => {
                let was_running = is_first || matches!(before, Some(State::Running { .. }));
                (
                    was_running.then_some(State::Running { cpu: event.cpu }),
                    state_after_leaving(*reason, next),
                )
            }
            (Action::Wake { by_interrupt, .. }, Some(State::Asleep { reason, .. })) => {
                let waker = if *by_interrupt {
                    Waker::Interrupt
                } else {
                    Waker::Thread(event.task.clone())
                };
                (Some(State::Asleep { reason, waker: Some(waker) }), Some(READY))
            }
            (Action::Wake { .. }, None) | (Action::Spawn { .. }, _) => (None, Some(READY)),
            (Action::Wake { .. } | Action::Rename { .. }, unchanged) => {
                state = unchanged;
                continue;
            }
        };
        spans.extend(ended.map(|state| Span { start, end: event.time, state }));
        start = event.time;
        state = next;
        is_first = false;
    }
    spans.extend(state.map(|state| Span { start, end: watch.to, state }));
}

const READY: State = State::Waiting { preempted_by: None };

/// The state of a thread that has left its CPU to `next`.
fn state_after_leaving(reason: Reason, next: &Task) -> Option<State> {
    match reason {
        Reason::Preempted => {
            Some(State::Waiting { preempted_by: (next.tid != 0).then(|| next.clone()) })
        }
        Reason::Exit => None,
        reason => Some(State::Asleep { reason, waker: None }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn task(tid: u64) -> Task {
        Task { tid, name: format!("t{tid}").into() }
    }

    fn switch(time: u64, from: u64, reason: Reason, to: u64) -> TaskEvent {
        let action = Action::Switch { reason, next: task(to) };
        TaskEvent { time: Nanos(time), cpu: 0, task: task(from), action }
    }

    fn spans_of_thread_1(events: Vec<TaskEvent>, watches: &[(u64, u64)]) -> Vec<(u64, u64, State)> {
        let watch = |&(from, to)| Watch { pid: 1, from: Nanos(from), to: Nanos(to) };
        let watches = watches.iter().map(watch).collect();
        let states = Schedule { events, threads: [(1, 1)].into(), watches }.states();
        assert_eq!(states.len(), 1);
        states[&1].iter().map(|span| (span.start.0, span.end.0, span.state.clone())).collect()
    }

    const RUNNING: State = State::Running { cpu: 0 };

    #[test]
    fn a_thread_sleeps_is_woken_and_is_preempted() {
        let wake = Action::Wake { woken: task(1), by_interrupt: false };
        let events = vec![
            switch(10, 1, Reason::Sleep, 2),
            TaskEvent { time: Nanos(20), cpu: 0, task: task(2), action: wake },
            switch(30, 2, Reason::Sleep, 1),
            switch(40, 1, Reason::Preempted, 3),
            switch(50, 3, Reason::Sleep, 1),
            switch(60, 1, Reason::Exit, 0),
        ];
        let waker = Some(Waker::Thread(task(2)));
        assert_eq!(
            spans_of_thread_1(events, &[(0, 100)]),
            [
                (0, 10, RUNNING),
                (10, 20, State::Asleep { reason: Reason::Sleep, waker }),
                (20, 30, READY),
                (30, 40, RUNNING),
                (40, 50, State::Waiting { preempted_by: Some(task(3)) }),
                (50, 60, RUNNING),
            ]
        );
    }

    #[test]
    fn no_state_lasts_across_lost_events() {
        let events = vec![switch(10, 1, Reason::Sleep, 0), switch(60, 0, Reason::Preempted, 1)];
        let asleep = State::Asleep { reason: Reason::Sleep, waker: None };
        assert_eq!(
            spans_of_thread_1(events, &[(0, 20), (50, 70)]),
            [(0, 10, RUNNING), (10, 20, asleep), (60, 70, RUNNING)]
        );
    }
}
