//! From a [`Trace`] to JSON, protobuf or text.

mod blocks;
mod folded;
mod json;
mod kernel_events;
mod labels;
mod marks;
mod perfetto;
mod perfetto_sched;
mod protobuf;
mod schema;
mod sources;
mod tree;

use std::io::{self, Write};

use crate::trace::{Notes, Trace};
pub use json::file_info;
pub use labels::{Naming, is_invisible, json_string, printable, printable_json};

/// Perfetto misfiles slices below this many levels, so timelines leave them out.
const TIMELINE_LEVELS: u32 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Chrome's trace event format, with the sources for vizviewer.
    Json,
    /// Perfetto's protobuf.
    Perfetto,
    /// Collapsed stacks, weighted in nanoseconds.
    Folded,
    /// A line for each call, indented.
    Tree,
}

impl Format {
    pub fn write(self, trace: &Trace, naming: Naming, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Format::Json => json::write(trace, naming, out),
            Format::Perfetto => perfetto::write(trace, naming, out),
            Format::Folded => folded::write(trace, naming, out),
            Format::Tree => tree::write(trace, naming, out),
        }
    }

    /// What the trace holds and this format cannot, a sentence each, for the user to be told.
    pub fn omissions(self, trace: &Trace) -> Vec<String> {
        let calls = || trace.threads.iter().flat_map(|thread| &thread.calls);
        let mut counted = Vec::new();
        match self {
            Format::Tree => return Vec::new(),
            Format::Json | Format::Perfetto => {
                let too_deep = calls().filter(|call| call.depth() >= TIMELINE_LEVELS).count();
                let what = format!("calls left out, as Perfetto shows {TIMELINE_LEVELS} levels");
                counted.push((what, too_deep));
            }
            Format::Folded => {
                let noted: Vec<Notes> =
                    calls().map(|call| call.notes()).filter(|notes| !notes.is_empty()).collect();
                for note in Notes::all() {
                    let count = noted.iter().filter(|notes| notes.contains(note)).count();
                    counted.push((format!("calls marked \"{}\"", labels::words(note)), count));
                }
                let gaps = trace.threads.iter().map(|thread| trace.losses(thread).len()).sum();
                counted.push(("gaps in which events were lost".to_owned(), gaps));
                let notes = trace.threads.iter().map(|thread| thread.notes.len()).sum();
                counted.push(("notes that the program made".to_owned(), notes));
                let culled = "culled functions, whose time is in their callers".to_owned();
                counted.push((culled, trace.culled.len()));
            }
        }
        counted.push(("functions with a count but no times".to_owned(), trace.counts.len()));
        let present = counted.into_iter().filter(|&(_, count)| count > 0);
        present.map(|(what, count)| format!("{what}: {count} (--format tree shows them)")).collect()
    }
}
