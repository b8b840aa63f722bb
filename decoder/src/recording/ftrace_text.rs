//! Builds a [`Schedule`] from scheduler events in ftrace's text format, which snapshots store in
//! their `FTRACETX` chunks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use funtrace_format::buffer::until_nul;
use funtrace_format::chunk::{self, ThreadName, records};
use funtrace_format::clock::Ticks;
use funtrace_format::schedule::{
    self as stored, CLONE_THREAD, SchedExcerpt, SchedKind, TimeWindow,
};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::parse::{Contents, Snapshot};
use super::timeline::TimeScale;
use crate::thread_states::{Action, Reason, Schedule, Task, TaskEvent, Watch};
use crate::trace::{Nanos, Thread};

/// The snapshot's events after its cutoff that are about the `chosen` threads, or about any thread if
/// none is chosen. In the result, those threads have their pid and all others have pid 0.
pub fn read_excerpt(snapshot: &Snapshot, chosen: &[u64]) -> SchedExcerpt {
    let events = parse(snapshot.chunk(chunk::FTRACETX));
    let times = || events.iter().map(|event| event.time);
    let from = times().min().unwrap_or(Ticks::NEVER);
    let to = times().max().unwrap_or_default().max(snapshot.taken());
    let mut excerpt = match records(snapshot.chunk(chunk::SCHEDWIN)).collect::<Vec<TimeWindow>>() {
        // yosefk/funtrace does not say for how long it watched.
        none if none.is_empty() => {
            SchedExcerpt::new(events, TimeWindow { from, to }).unwrap_or_default()
        }
        windows => {
            SchedExcerpt { events, windows, earlier: parse(snapshot.chunk(chunk::SCHEDPRE)) }
        }
    };
    for window in &mut excerpt.windows {
        window.from = window.from.max(snapshot.cutoff);
    }
    excerpt.windows.retain(|window| window.from < window.to);
    excerpt.windows.sort_unstable_by_key(|window| window.from);

    let mut pids = pids(snapshot, &excerpt.events);
    pids.retain(|&tid, _| tid != 0 && (chosen.is_empty() || chosen.contains(&tid.into())));
    let SchedExcerpt { events, windows, earlier } = &mut excerpt;
    let is_kept = |event: &mut stored::SchedEvent| {
        for task in [&mut event.task, &mut event.other] {
            task.pid = pids.get(&task.tid).copied().unwrap_or(0);
        }
        let begun = windows.partition_point(|window| window.from <= event.time);
        windows[..begun].last().is_some_and(|window| event.time <= window.to)
            && event.subjects().any(|task| task.pid != 0)
    };
    events.retain_mut(is_kept);
    earlier.retain_mut(is_kept);
    excerpt
}

fn parse(text: &[u8]) -> Vec<stored::SchedEvent> {
    let mut events: Vec<stored::SchedEvent> = Vec::new();
    let mut has_lost = false;
    for line in String::from_utf8_lossy(text).lines() {
        let Some(event) = stored::SchedEvent::parse(line) else {
            has_lost |= line.starts_with("CPU:") && line.contains("LOST");
            continue;
        };
        if has_lost && let Some(last) = events.last() {
            events.push(stored::SchedEvent::loss(last.time, event.time));
        }
        events.push(event);
        has_lost = false;
    }
    events
}

/// The pid of each thread that was watched: those with calls, those that the text gives a pid, and
/// those that they started.
fn pids(snapshot: &Snapshot, events: &[stored::SchedEvent]) -> FxHashMap<u32, u32> {
    let ids = snapshot.copies.iter().filter_map(|copy| copy.id);
    let mut pids: FxHashMap<u32, u32> = ids.map(|id| (id.tid as u32, id.pid as u32)).collect();
    for stored::SchedEvent { kind, task, other, detail, .. } in events {
        if task.pid != 0 {
            pids.entry(task.tid).or_insert(task.pid);
        }
        // Our own files give a pid on every line, to the threads whose events they have.
        if *kind == SchedKind::SPAWN
            && (snapshot.info.is_none() || detail & CLONE_THREAD != 0)
            && let Some(&parent) = pids.get(&task.tid)
        {
            let pid = if detail & CLONE_THREAD == 0 { other.tid } else { parent };
            pids.entry(other.tid).or_insert(pid);
        }
    }
    pids
}

/// Joins the scheduler events of all the snapshots.
pub fn build_schedule(contents: &Contents, scale: TimeScale) -> Schedule {
    let excerpts: Vec<SchedExcerpt> = contents
        .snapshots
        .par_iter()
        .map(|snapshot| read_excerpt(snapshot, &contents.chosen))
        .collect();
    let mut threads = BTreeMap::new();
    let mut windows = Vec::new();
    for (snapshot, excerpt) in contents.snapshots.iter().zip(&excerpts) {
        let mut pids = FxHashSet::from_iter([snapshot.pid()]);
        let tasks =
            excerpt.earlier.iter().chain(&excerpt.events).flat_map(stored::SchedEvent::subjects);
        for task in tasks.filter(|task| task.pid != 0) {
            threads.insert(task.tid.into(), task.pid.into());
            pids.insert(task.pid.into());
        }
        for pid in pids {
            windows.extend(excerpt.windows.iter().map(|&window| (pid, window)));
        }
    }
    let watches = merge(windows, |time| scale.nanos(time));
    let starts: BTreeSet<(u64, Ticks)> =
        watches.iter().map(|(watch, from)| (watch.pid, *from)).collect();
    let is_watched_from = |event: &stored::SchedEvent, earliest: Ticks| {
        let mut pids = event.subjects().map(|task| u64::from(task.pid));
        pids.any(|pid| starts.range((pid, earliest)..=(pid, event.time)).next().is_some())
    };
    // Where an older snapshot reaches into a newer one, it has the earlier events at their true times.
    let earlier = excerpts.iter().flat_map(|excerpt| &excerpt.earlier);
    let own = excerpts.iter().flat_map(|excerpt| &excerpt.events);
    let mut events: Vec<&stored::SchedEvent> =
        earlier.filter(|event| is_watched_from(event, event.time)).collect();
    events.extend(own.filter(|event| is_watched_from(event, Ticks(0))));
    let mut seen = FxHashSet::default();
    events.retain(|event| seen.insert((event.time, event.kind, event.task.tid, event.other.tid)));
    events.sort_by_key(|event| event.time);
    let mut names = Names::default();
    let events =
        events.into_iter().map(|event| names.convert(event, scale.nanos(event.time))).collect();
    let watches = watches.into_iter().map(|(watch, _)| watch).collect();
    let mut schedule = Schedule { events, threads, watches };
    // What is older than the timeline matters only for the state that it leaves a thread in.
    schedule.crop(Nanos(0), Nanos(u64::MAX));
    schedule
}

/// The states of these threads, from a Chrome trace's `systemTraceEvents`, whose times are seconds.
pub fn schedule_of_text(text: &str, threads: &[Thread]) -> Schedule {
    let parse = |line: &str| {
        let (prefix, rest) = line.split_once(": ")?;
        let (place, time) = prefix.rsplit_once(' ')?;
        let (seconds, fraction) = time.split_once('.')?;
        stored::SchedEvent::parse(&format!("{place} {seconds}{fraction:0<9.9}: {rest}"))
    };
    let mut events: Vec<stored::SchedEvent> = text.lines().filter_map(parse).collect();
    events.sort_by_key(|event| event.time);
    let pids: FxHashMap<u64, u64> = threads.iter().map(|thread| (thread.tid, thread.pid)).collect();
    let mut schedule = Schedule::default();
    let mut names = Names::default();
    let mut open: FxHashMap<u64, usize> = FxHashMap::default();
    for stored in &events {
        let event = names.convert(stored, Nanos(stored.time.0));
        for tid in event.subjects().filter(|&tid| tid != 0) {
            let Some(&pid) = pids.get(&tid) else { continue };
            schedule.threads.insert(tid, pid);
            let watch = *open.entry(pid).or_insert_with(|| {
                schedule.watches.push(Watch { pid, from: event.time, to: event.time });
                schedule.watches.len() - 1
            });
            schedule.watches[watch].to = event.time;
            // Our JSON output uses the idle state to mark where the events stop.
            if stored.kind == SchedKind::SWITCH
                && stored.detail == u64::from(b'I')
                && tid == event.task.tid
            {
                open.remove(&pid);
            }
        }
        schedule.events.push(event);
    }
    schedule.watches.retain(|watch| watch.from < watch.to);
    schedule.watches.sort_by_key(|watch| watch.pid);
    schedule
}

/// Joins a process's windows that touch. Returns those that are on the timeline, each with its
/// start in ticks.
fn merge(
    mut windows: Vec<(u64, TimeWindow)>,
    nanos: impl Fn(Ticks) -> Nanos,
) -> Vec<(Watch, Ticks)> {
    windows.sort_unstable_by_key(|(pid, window)| (*pid, window.from));
    windows.dedup_by(|(pid, later), (earlier_pid, earlier)| {
        let touches = pid == earlier_pid && later.from <= earlier.to;
        if touches {
            earlier.to = earlier.to.max(later.to);
        }
        touches
    });
    let watches = windows.into_iter().map(|(pid, TimeWindow { from, to })| {
        (Watch { pid, from: nanos(from), to: nanos(to) }, from)
    });
    watches.filter(|(watch, _)| watch.from < watch.to).collect()
}

/// Interns the names of tasks.
#[derive(Default)]
struct Names(FxHashMap<ThreadName, Arc<str>>);

impl Names {
    fn task(&mut self, task: &stored::Task) -> Task {
        let text = || String::from_utf8_lossy(until_nul(&task.name)).into();
        Task { tid: task.tid.into(), name: self.0.entry(task.name).or_insert_with(text).clone() }
    }

    fn convert(&mut self, event: &stored::SchedEvent, time: Nanos) -> TaskEvent {
        let other = self.task(&event.other);
        let reason = match event.detail as u8 {
            b'R' => Reason::Preempted,
            b'D' => Reason::Uninterruptible,
            b'T' | b't' => Reason::Stopped,
            _ if event.is_exit() => Reason::Exit,
            _ => Reason::Sleep,
        };
        let action = match event.kind {
            SchedKind::SWITCH => Action::Switch { reason, next: other },
            SchedKind::WAKE => Action::Wake { woken: other, by_interrupt: event.detail != 0 },
            SchedKind::SPAWN => {
                Action::Spawn { child: other, is_thread: event.detail & CLONE_THREAD != 0 }
            }
            _ => Action::Rename { renamed: other },
        };
        TaskEvent { time, cpu: event.cpu, task: self.task(&event.task), action }
    }
}
