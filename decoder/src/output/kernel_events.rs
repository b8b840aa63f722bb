//! A [`Schedule`] as the events that Perfetto expects of a kernel.
//!
//! It wants every switch on a CPU, and we have only those of the traced threads. So each CPU is
//! given a consistent sequence, in which tid 0 stands for everybody else.

use std::collections::BTreeMap;
use std::fmt::Write;

use rustc_hash::FxHashMap;

use crate::thread_states::{Action, Reason, Schedule, State, Task, TaskEvent};
use crate::trace::{Nanos, Trace};

/// Perfetto crashes on a CPU with a higher number.
const MAX_CPU: u32 = 4095;
/// Perfetto requires a priority, and we record none. This is an ordinary thread's.
pub const PRIORITY: u64 = 120;

/// A range of time for which a thread had a CPU.
struct TimeSlice {
    tid: u64,
    start: Nanos,
    end: Nanos,
    /// `None` if the events end or break off first.
    reason: Option<Reason>,
}

pub struct KernelEvent {
    pub time: Nanos,
    pub cpu: u32,
    pub tid: u64,
    pub action: KernelAction,
}

pub enum KernelAction {
    Switch { reason: Option<Reason>, next: u64 },
    Wake { woken: u64, by_interrupt: bool },
    Spawn { child: u64, is_thread: bool },
    Rename { renamed: u64 },
}

pub struct KernelEvents<'a> {
    /// Ordered by time.
    pub events: Vec<KernelEvent>,
    schedule: &'a Schedule,
    /// Perfetto keeps one name for a thread, so each has its last name throughout.
    names: FxHashMap<u64, &'a str>,
}

impl KernelEvents<'_> {
    pub fn new(trace: &Trace) -> KernelEvents<'_> {
        let schedule = &trace.schedule;
        let mut events = Vec::new();
        for (cpu, time_slices) in time_slices(schedule) {
            add_switches(cpu, time_slices, &mut events);
        }
        for event in &schedule.events {
            let (tid, action) = match &event.action {
                Action::Switch { .. } => continue,
                &Action::Wake { ref woken, by_interrupt } => {
                    let waker = if by_interrupt { 0 } else { event.task.tid };
                    (waker, KernelAction::Wake { woken: woken.tid, by_interrupt })
                }
                &Action::Spawn { ref child, is_thread } => {
                    (event.task.tid, KernelAction::Spawn { child: child.tid, is_thread })
                }
                Action::Rename { renamed } => {
                    (event.task.tid, KernelAction::Rename { renamed: renamed.tid })
                }
            };
            events.push(KernelEvent { time: event.time, cpu: event.cpu, tid, action });
        }
        events.retain(|event| event.cpu <= MAX_CPU);
        events.sort_by_key(|event| event.time);

        let tasks = schedule.events.iter().flat_map(|event| [&event.task, event.action.other()]);
        let named = tasks.map(|Task { tid, name }| (*tid, &**name));
        let with_calls = trace.threads.iter().map(|thread| (thread.tid, &*thread.name));
        let names = named.chain(with_calls).filter(|(_, name)| !name.is_empty()).collect();
        KernelEvents { events, schedule, names }
    }

    pub fn name(&self, tid: u64) -> &str {
        if tid == 0 { "<idle-or-other>" } else { self.names.get(&tid).unwrap_or(&"<...>") }
    }

    /// The value of `systemTraceEvents`.
    pub fn text(&self) -> String {
        // A field's value ends at a space.
        let word = |tid| self.name(tid).replace(|c: char| c <= ' ' || "=:".contains(c), "_");
        let words: FxHashMap<u64, String> =
            self.names.keys().map(|&tid| (tid, word(tid))).collect();
        let word = |tid| words.get(&tid).filter(|_| tid != 0).map_or(self.name(tid), |word| word);

        let mut text = String::from("# tracer: nop\n");
        let mut write_line = |event: &KernelEvent, name: &str| {
            let KernelEvent { time: Nanos(time), cpu, tid, .. } = *event;
            let pid = self.schedule.threads.get(&tid).map_or("-----".to_owned(), u64::to_string);
            let flags = match event.action {
                KernelAction::Wake { by_interrupt: true, .. } => "d.h.",
                _ => "....",
            };
            // The last digit keeps Perfetto's rounding from taking a nanosecond off.
            let seconds = time / 1_000_000_000;
            let nanos = time % 1_000_000_000;
            write!(text, "{name}-{tid} ({pid}) [{cpu:03}] {flags} {seconds}.{nanos:09}5: ")?;
            match event.action {
                KernelAction::Switch { reason, next } => writeln!(
                    text,
                    "sched_switch: prev_comm={} prev_pid={tid} prev_prio={PRIORITY} prev_state={} \
                     ==> next_comm={} next_pid={next} next_prio={PRIORITY}",
                    word(tid),
                    state(reason).0,
                    word(next),
                ),
                KernelAction::Wake { woken, .. } => writeln!(
                    text,
                    "sched_waking: comm={} pid={woken} prio={PRIORITY} target_cpu={cpu:03}",
                    word(woken),
                ),
                KernelAction::Spawn { child, is_thread } => writeln!(
                    text,
                    "task_newtask: pid={child} comm={} clone_flags={} oom_score_adj=0",
                    word(child),
                    if is_thread { "10000" } else { "0" },
                ),
                KernelAction::Rename { renamed } => writeln!(
                    text,
                    "task_rename: pid={renamed} oldcomm={0} newcomm={0} oom_score_adj=0",
                    word(renamed),
                ),
            }
        };
        for event in &self.events {
            let _ = write_line(event, word(event.tid));
        }
        // A last line gives each thread its process, and its name with the spaces.
        for &tid in self.schedule.threads.keys() {
            let Some(&KernelEvent { time, cpu, .. }) = self.events.last() else { break };
            let name = self.name(tid).replace(char::is_control, "?").replace(": ", ":_");
            let name =
                if name.starts_with('#') || name.trim().is_empty() { word(tid) } else { &name };
            let _ = write_line(
                &KernelEvent { time, cpu, tid, action: KernelAction::Rename { renamed: tid } },
                name,
            );
        }
        text
    }
}

/// A state as ftrace's letter, and as its number. Perfetto has no unknown state, but leaves Idle blank.
pub fn state(reason: Option<Reason>) -> (char, u64) {
    match reason {
        Some(Reason::Preempted) => ('R', 0),
        Some(Reason::Sleep) => ('S', 1),
        Some(Reason::Uninterruptible) => ('D', 2),
        Some(Reason::Stopped) => ('T', 4),
        Some(Reason::Exit) => ('X', 16),
        None => ('I', 0x402),
    }
}

/// The time slices on each CPU: those of our threads, and of others that preempted one of ours and were
/// still there when it came back.
fn time_slices(schedule: &Schedule) -> BTreeMap<u32, Vec<TimeSlice>> {
    let mut time_slices: BTreeMap<u32, Vec<TimeSlice>> = BTreeMap::new();
    let losses: Vec<_> = schedule.losses().collect();
    let mut reasons = FxHashMap::default();
    let mut arrivals = FxHashMap::default();
    for &TaskEvent { time, cpu, task: Task { tid, .. }, ref action } in &schedule.events {
        let Action::Switch { reason, next } = action else { continue };
        reasons.insert((tid, time), *reason);
        let preempted = (*reason == Reason::Preempted).then_some(tid);
        if let Some((arrived, start, preempted)) = arrivals.insert(cpu, (next.tid, time, preempted))
            && (arrived, preempted) == (tid, Some(next.tid))
            && tid != 0
            && !schedule.threads.contains_key(&tid)
            && !losses.iter().any(|loss| start < loss.to && loss.from < time)
        {
            time_slices.entry(cpu).or_default().push(TimeSlice {
                tid,
                start,
                end: time,
                reason: None,
            });
        }
    }
    for (tid, spans) in schedule.states() {
        for span in spans {
            if let State::Running { cpu } = span.state {
                let reason = reasons.get(&(tid, span.end)).copied();
                time_slices.entry(cpu).or_default().push(TimeSlice {
                    tid,
                    start: span.start,
                    end: span.end,
                    reason,
                });
            }
        }
    }
    time_slices
}

fn add_switches(cpu: u32, mut time_slices: Vec<TimeSlice>, events: &mut Vec<KernelEvent>) {
    time_slices.sort_by_key(|slice| (slice.start, slice.end));
    let mut switch = |time, tid, reason, next| {
        events.push(KernelEvent { time, cpu, tid, action: KernelAction::Switch { reason, next } });
    };
    let mut is_idle = true;
    for (index, slice) in time_slices.iter().enumerate() {
        if is_idle {
            switch(slice.start, 0, Some(Reason::Preempted), slice.tid);
        }
        let next = time_slices.get(index + 1).filter(|next| next.start <= slice.end);
        let (end, next_tid) = next.map_or((slice.end, 0), |next| (next.start, next.tid));
        switch(end, slice.tid, slice.reason, next_tid);
        is_idle = next.is_none();
    }
}
