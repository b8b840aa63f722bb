//! Scheduler events for attached processes that we visit or whose supervisor was killed, and for
//! their later children. Any other process collects its own, but these have no thread for that.

use funtrace_format::registry::RegistryHeader;
use rustc_hash::FxHashMap;

use super::sched_events::SchedCollector;
use crate::process::{self, ProcessId, Shared};

/// Each takes a thread, and some of the memory that we may lock.
const MAX_COLLECTORS: usize = 64;

/// `None` for a process whose events cannot be collected.
#[derive(Default)]
pub struct Orphans(FxHashMap<ProcessId, Option<SchedCollector>>);

impl Orphans {
    pub fn adopt_new(&mut self, living: &[Shared]) {
        for process in living {
            if !self.0.contains_key(&process.id()) && has_stale_log(process) {
                let has_room = self.0.values().flatten().count() < MAX_COLLECTORS;
                let collector = has_room.then(|| SchedCollector::of_orphan(process)).flatten();
                self.0.insert(process.id(), collector);
            }
        }
    }

    pub fn remove(&mut self, process: &Shared) {
        if let Some(Some(collector)) = self.0.remove(&process.id()) {
            collector.drain();
        }
    }
}

/// Whoever collects a process's events marks its log several times a second.
fn has_stale_log(process: &Shared) -> bool {
    process.current_header().is_some_and(|header| {
        let is_visited = header.features.has(RegistryHeader::VISITOR);
        let marked = header.schedule.until().max(header.started);
        header.schedule.capacity > 0 && (is_visited || process::now().since(marked) > header.rate())
    })
}
