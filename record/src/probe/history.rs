//! What has been seen of each thread lately, in bounded memory.

use std::collections::BTreeSet;

use funtrace_decoder::probe::{Contention, Party, State, Usage};
use funtrace_format::clock::Ticks;
use funtrace_format::schedule::TimeWindow;
use rustc_hash::FxHashMap;

use super::address_space::Stack;
use super::futex::FutexWait;
use super::module::Location;
use super::procfs::Task;

/// Past either of these, neighbouring records are merged.
const MAX_RECORDS_PER_THREAD: usize = 1024;
const MAX_RECORDS: usize = 32 * 1024;
const MAX_CONTENTIONS_PER_THREAD: usize = 64;

/// A state that may still need symbols.
#[derive(Clone, PartialEq)]
pub enum Activity {
    Known(State),
    Futex(Box<FutexWait>),
    Spinning { variable: Option<Location> },
}

impl Activity {
    pub const RUNNING: Activity = Activity::Known(State::Running);

    pub fn awaited(&self) -> Option<&Party> {
        match self {
            Activity::Known(state) => state.awaited(),
            Activity::Futex(wait) => wait.likely_holder(),
            Activity::Spinning { .. } => None,
        }
    }
}

/// A [`Sighting`](funtrace_decoder::probe::Sighting) that has no names yet.
#[derive(Clone)]
pub struct Record {
    pub from: Ticks,
    pub to: Ticks,
    pub seen: Ticks,
    pub activity: Activity,
    pub stack: Option<Stack>,
    pub deadline: Option<Ticks>,
    pub usage: Usage,
}

impl Record {
    /// A record of one moment.
    pub fn at(time: Ticks, activity: Activity) -> Record {
        let usage = Usage::default();
        Record { from: time, to: time, seen: time, activity, stack: None, deadline: None, usage }
    }
}

#[derive(Clone, Default)]
pub struct ThreadHistory {
    pub thread: Party,
    pub records: Vec<Record>,
    pub contentions: Vec<Contention<u64>>,
}

#[derive(Default)]
pub struct History {
    threads: FxHashMap<Task, ThreadHistory>,
    /// The sources that were refused, a sentence each.
    pub missing: BTreeSet<String>,
}

impl History {
    /// A record that begins when the last one did is a longer version of it.
    pub fn add(&mut self, thread: Party, records: Vec<Record>) {
        let history = self.threads.entry(Task::of(&thread)).or_default();
        history.thread = thread;
        for record in records {
            history.records.pop_if(|last| last.from == record.from);
            history.records.push(record);
        }
        if history.records.len() > MAX_RECORDS_PER_THREAD {
            thin(&mut history.records);
        }
    }

    pub fn add_contention(&mut self, task: Task, contention: Contention<u64>) {
        let Some(ThreadHistory { contentions, .. }) = self.threads.get_mut(&task) else { return };
        contentions.push(contention);
        contentions.drain(..contentions.len().saturating_sub(MAX_CONTENTIONS_PER_THREAD));
    }

    /// Forgets what ended before `time`, and makes room if that is not enough.
    pub fn trim(&mut self, time: Ticks) {
        self.threads.retain(|_, history| {
            history.records.drain(..history.records.partition_point(|record| record.to < time));
            !history.records.is_empty()
        });
        let total: usize = self.threads.values().map(|history| history.records.len()).sum();
        if total <= MAX_RECORDS {
            return;
        }
        for history in self.threads.values_mut() {
            thin(&mut history.records);
            history.records.shrink_to_fit();
        }
        // Thinning cannot help if threads come and go, so the longest unseen ones go too.
        let last_seen = |history: &ThreadHistory| history.records.last().map(|record| record.to);
        let mut times: Vec<_> = self.threads.values().map(last_seen).collect();
        times.sort_unstable();
        let oldest_kept = times[times.len().saturating_sub(MAX_RECORDS / 8)];
        self.threads.retain(|_, history| last_seen(history) >= oldest_kept);
    }

    pub fn has_seen(&self, task: Task, since: Ticks) -> bool {
        let last = self.threads.get(&task).and_then(|history| history.records.last());
        last.is_some_and(|record| record.to >= since)
    }

    /// The threads of a process during a window, and the threads elsewhere that they waited for.
    pub fn excerpt(&self, pid: u32, window: TimeWindow) -> Vec<ThreadHistory> {
        let mut tasks: Vec<Task> =
            self.threads.keys().filter(|task| task.pid == pid).copied().collect();
        tasks.sort_by_key(|task| task.tid);
        let mut excerpts = Vec::new();
        let mut next = 0;
        while let Some(task) = tasks.get(next) {
            next += 1;
            let Some(history) = self.threads.get(task) else { continue };
            let excerpt = history.excerpt(window);
            for party in excerpt.records.iter().filter_map(|record| record.activity.awaited()) {
                if party.pid != u64::from(pid) && !tasks.contains(&Task::of(party)) {
                    tasks.push(Task::of(party));
                }
            }
            excerpts.extend((!excerpt.records.is_empty()).then_some(excerpt));
        }
        excerpts
    }
}

impl ThreadHistory {
    /// It has the first record after the window too, which shows that the thread had moved on.
    fn excerpt(&self, window: TimeWindow) -> ThreadHistory {
        let later = &self.records[self.records.partition_point(|record| record.to < window.from)..];
        let count = later.partition_point(|record| record.from <= window.to);
        let overlaps = |it: &&Contention<u64>| it.to >= window.from.0 && it.from <= window.to.0;
        ThreadHistory {
            thread: self.thread.clone(),
            records: later.iter().take(if count == 0 { 0 } else { count + 1 }).cloned().collect(),
            contentions: self.contentions.iter().filter(overlaps).cloned().collect(),
        }
    }
}

/// Merges pairs of neighbours, of which the longer stands for both. The last record may still grow,
/// and a gap must stay one, so those are left alone.
fn thin(records: &mut Vec<Record>) {
    let last = records.pop();
    let mut is_pair_open = true;
    records.dedup_by(|next, kept| {
        let merges = is_pair_open && next.from <= kept.to;
        is_pair_open = !merges;
        if merges {
            let (from, to) = (kept.from, next.to);
            let usage = kept.usage.zip(next.usage, u64::saturating_add);
            let longer =
                if next.to.since(next.from) > kept.to.since(kept.from) { next } else { &*kept };
            *kept = Record { from, to, usage, ..longer.clone() };
        }
        merges
    });
    records.drain(..records.len().saturating_sub(MAX_RECORDS_PER_THREAD * 3 / 4));
    records.extend(last);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add_records(history: &mut History, tid: u64, times: std::ops::Range<u64>) {
        for time in times {
            let record = Record {
                to: Ticks(time + 1),
                usage: Usage { cpu_ns: 1, ..Usage::default() },
                ..Record::at(Ticks(time), Activity::RUNNING)
            };
            history.add(Party { pid: 1, tid, name: String::new() }, vec![record]);
        }
    }

    #[test]
    fn a_long_history_is_thinned_and_keeps_its_time() {
        let mut history = History::default();
        add_records(&mut history, 1, 0..20_000);
        let records = &history.excerpt(1, TimeWindow::ALL)[0].records;
        assert!(records.len() <= MAX_RECORDS_PER_THREAD);
        assert!(records.is_sorted_by(|earlier, later| earlier.to == later.from));
        assert_eq!(records.iter().map(|record| record.usage.cpu_ns).sum::<u64>(), 20_000);
    }

    #[test]
    fn many_threads_stay_within_the_limit() {
        let mut history = History::default();
        for tid in 0..400 {
            add_records(&mut history, tid, 0..200);
            history.trim(Ticks(0));
        }
        let threads = history.excerpt(1, TimeWindow::ALL);
        assert_eq!(threads.len(), 400);
        assert!(threads.iter().map(|thread| thread.records.len()).sum::<usize>() <= MAX_RECORDS);
    }
}
