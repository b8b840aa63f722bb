//! Loads a Chrome trace in order to write it again, as `decode` and `view` do to cut one down.

use std::fs::File;
use std::path::Path;

use funtrace_decoder::Trace;
use funtrace_decoder::recording::schedule_of_text;

use super::{Format, LoadError, Loader, Marks, Monitor, Problem, Stream, chrome, input_name};
use crate::profile::{FIRST_MADE_UP_ID, IndexSet};

/// Whether a regular file holds a Chrome trace, gzipped or not.
pub fn is_chrome_trace(path: &Path) -> bool {
    let monitor = Monitor::default();
    let format = || Format::of(Stream::open(File::open(path).ok()?, &monitor).ok()?.unread());
    path.is_file() && format() == Some(Format::Chrome)
}

impl Loader {
    pub fn load_chrome_trace(&self, path: &Path) -> Result<(Trace, Marks), LoadError> {
        let read = || chrome::read(Stream::open(File::open(path)?, &self.monitor)?, true);
        let (mut trace, marks) =
            read().map_err(|problem: Problem| LoadError { input: input_name(path), problem })?;
        marks.add_thread_states_to(&mut trace);
        number_made_up_ids(&mut trace);
        Ok((trace, marks))
    }
}

impl Marks {
    /// Takes the thread states from `systemTraceEvents`, if its times are those of the slices.
    pub(crate) fn add_thread_states_to(&self, trace: &mut Trace) {
        if !self.system_trace.is_empty() && self.time_origin == 0 {
            trace.schedule = schedule_of_text(&self.system_trace, &trace.threads);
        }
    }
}

/// Viewers keep 32 bits of an id, so the ids that were text get numbers just above the real ones.
fn number_made_up_ids(trace: &mut Trace) {
    let of_threads = trace.threads.iter_mut().flat_map(|thread| [&mut thread.pid, &mut thread.tid]);
    let ids = of_threads.chain(trace.processes.iter_mut().map(|process| &mut process.pid));
    let (real, made_up): (Vec<_>, Vec<_>) = ids.partition(|id| **id < FIRST_MADE_UP_ID);
    let first_free = real.into_iter().max().map_or(1, |id| *id + 1);
    let mut seen = IndexSet::default();
    for id in made_up {
        *id = first_free + seen.insert_full(*id).0 as u64;
    }
}
