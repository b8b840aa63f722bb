//! From the events that were copied out of a process to an incident's file and its line in the log.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use funtrace_analysis::digest::IncidentSummary;
use funtrace_decoder::symbols::Search;
use funtrace_decoder::{Recording, Selection};
use funtrace_format::buffer::padded;
use funtrace_format::chunk::{self, IncidentInfo, Trigger};
use funtrace_format::clock::Ticks;
use funtrace_format::snapshot::Snapshot;

use crate::incidents::Incident;
use crate::process;
use crate::supervisor::follow::{Capture, Histogram};

/// An incident keeps about this many events of the other threads, which is 3 MB.
const SLOTS_FOR_OTHER_THREADS: usize = 1 << 17;
/// However many threads there are, each may keep this many.
const MIN_SLOTS_PER_THREAD: usize = 256;

pub struct IncidentDraft {
    pub trigger: Trigger,
    pub pid: u32,
    /// The name of the signal that killed the process, if one did.
    pub signal: String,
    pub capture: Capture,
    pub typical_calls: Option<Arc<Mutex<Snapshot>>>,
    /// Of all the calls to the function so far.
    pub durations: Histogram,
    /// The function as the user named it, if it is a followed one.
    pub followed_name: Option<String>,
    pub warnings: Vec<String>,
}

/// What every incident of one `watch` has in common.
pub struct Origin {
    pub host: String,
    pub labels: BTreeMap<String, String>,
}

impl Origin {
    fn stamp(&self, snapshot: &mut Snapshot) {
        let label = |(key, value): (&String, &String)| (key.clone().into(), value.clone().into());
        snapshot.origin.host = self.host.clone().into_bytes();
        snapshot.origin.labels = self.labels.iter().map(label).collect();
    }
}

impl IncidentDraft {
    /// The line of the log, the bytes of the file, and the functions that were the cause.
    pub fn complete(
        mut self,
        origin: &Origin,
        search: &Search,
    ) -> anyhow::Result<(Incident, Vec<u8>, Vec<String>)> {
        origin.stamp(&mut self.capture.snapshot);
        let mut bytes = self.encode(origin)?;
        let recording = Recording::from_bytes("the incident", bytes.clone())?;
        recording.write_symbols(search, &mut bytes)?;
        let selection = Selection { raw_timestamps: true, ..Selection::default() };
        let trace = recording.trace(&selection, search)?;
        let mut summary = IncidentSummary::of(&trace);
        summary.function = summary.function.or(self.followed_name);
        let culprits = std::mem::take(&mut summary.culprits);
        let id = recording.capture_ids()?.pop().unwrap_or_default();
        Ok((Incident { pid: self.pid, ..Incident::new(id, &trace, summary) }, bytes, culprits))
    }

    /// Drops the oldest events of the busiest other threads, with a warning.
    pub fn trim_other_threads(&mut self) {
        let caller = self.capture.call.thread;
        let threads = self.capture.snapshot.threads.iter_mut();
        let mut others: Vec<_> = threads.filter(|thread| thread.serial != caller).collect();
        others.sort_by_key(|thread| thread.slots.len());
        let mut room = SLOTS_FOR_OTHER_THREADS;
        let mut trimmed = 0;
        let count = others.len();
        for (position, thread) in others.into_iter().enumerate() {
            let share = (room / (count - position)).max(MIN_SLOTS_PER_THREAD);
            let excess = thread.slots.len().saturating_sub(share);
            thread.skip(excess);
            thread.slots.shrink_to_fit();
            trimmed += usize::from(excess > 0);
            room = room.saturating_sub(thread.slots.len());
        }
        let threads = funtrace_analysis::text::units::counted(trimmed as u64, "busy thread");
        self.warnings.extend((trimmed > 0).then(|| {
            format!("to keep the incident small, it lacks the earlier calls of {threads}")
        }));
    }

    fn encode(&self, origin: &Origin) -> anyhow::Result<Vec<u8>> {
        let Capture { call, window, snapshot, .. } = &self.capture;
        let rate = process::ticks_per_second(&snapshot.header);
        let capture_id = call.start.time.0;
        let mut bytes = Vec::new();
        if let Some(typical_calls) = &self.typical_calls {
            let mut typical_calls = typical_calls.lock().unwrap_or_else(PoisonError::into_inner);
            origin.stamp(&mut typical_calls);
            typical_calls.write(&mut bytes, rate, capture_id)?;
        }
        match self.trigger {
            Trigger::Call | Trigger::Stall => {
                self.capture.write_unclosed(
                    &mut bytes,
                    rate,
                    capture_id,
                    &self.durations,
                    &self.warnings,
                )?;
            }
            Trigger::Crash | Trigger::UnseenCrash => {
                snapshot.write_unclosed(&mut bytes, rate, capture_id)?
            }
        }
        let caller = snapshot.threads.iter().find(|thread| thread.serial == call.thread);
        let info = IncidentInfo {
            trigger: self.trigger as u64,
            tid: caller.map_or(0, |thread| thread.tid),
            shown_from: window.from,
            start: call.start.time,
            end: if call.is_running() { Ticks::NEVER } else { window.to },
            signal: padded(self.signal.as_bytes()),
        };
        chunk::write(&mut bytes, chunk::INCIDENT, &info)?;
        chunk::write(&mut bytes, chunk::ENDTRACE, b"")?;
        Ok(bytes)
    }
}
