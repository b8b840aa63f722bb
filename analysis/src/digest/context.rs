//! What ties a digest to the program's own logs: when and where a frame ran, and its notes.

use std::collections::BTreeMap;

use funtrace_decoder::trace::{NoteValue, ProgramNote, Trace, with_distinct_keys};
use serde::Serialize;

use super::frames::Frame;
use super::markdown::listed;
use crate::text::escape::markdown_code;

/// A loop can make thousands of notes. The first ones are likeliest to say what the call was for.
const MAX_NOTES: usize = 64;

/// The notes that were made during a frame. In JSON they are an object.
#[derive(Clone, Debug, Default)]
pub struct FrameNotes {
    first: Vec<ProgramNote>,
    count: usize,
}

impl FrameNotes {
    pub fn of(trace: &Trace, frame: &Frame) -> FrameNotes {
        let Some(thread) = trace.threads.get(frame.track) else { return FrameNotes::default() };
        FrameNotes::new(match frame.call {
            Some(index) => thread.notes_during(&thread.calls[index]),
            None => thread.notes_between(frame.range.start, frame.range.end),
        })
    }

    pub fn new(notes: &[ProgramNote]) -> FrameNotes {
        FrameNotes { first: notes.iter().take(MAX_NOTES).cloned().collect(), count: notes.len() }
    }

    pub fn by_key(&self) -> BTreeMap<String, NoteValue> {
        let keyed = with_distinct_keys(&self.first, &[]);
        keyed.into_iter().map(|(key, value)| (key, value.clone())).collect()
    }

    /// Ends a paragraph of Markdown with a list of them, if there are any.
    pub fn added_to(&self, paragraph: String) -> String {
        let show =
            |index: usize| self.first.get(index).map(|note| markdown_code(&note.to_string()));
        match self.count {
            0 => paragraph,
            count => {
                let notes = listed((0..count).map(|index| show(index).unwrap_or_default()));
                format!("{paragraph} Notes: {notes}.")
            }
        }
    }
}

impl Serialize for FrameNotes {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.by_key().serialize(serializer)
    }
}

/// When and where a frame began.
#[derive(Debug, Serialize)]
pub struct Recorded {
    time: Option<String>,
    host: String,
    build_id: String,
    labels: BTreeMap<String, String>,
    #[serde(skip)]
    facts: Vec<String>,
}

impl Recorded {
    pub fn of(trace: &Trace, frame: &Frame) -> Option<Recorded> {
        let origin = trace.origin_of(trace.threads.get(frame.track)?.pid)?;
        Some(Recorded {
            time: trace.wall_time_text(frame.range.start - frame.unseen),
            host: origin.host.clone(),
            build_id: origin.build_id.clone(),
            labels: origin.labels.iter().cloned().collect(),
            facts: origin.facts().collect(),
        })
    }

    /// A paragraph of Markdown, for the slowest frame.
    pub fn paragraph(&self) -> String {
        let began = self.time.iter().map(|time| format!("The slowest frame began at {time}."));
        let facts: Vec<String> = self.facts.iter().map(|fact| markdown_code(fact)).collect();
        let place = (!facts.is_empty()).then(|| format!("Recorded with {}.", facts.join(", ")));
        began.chain(place).collect::<Vec<_>>().join(" ")
    }
}
