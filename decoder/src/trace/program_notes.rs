//! The notes that the program made with `funtrace_note`, and the calls that they belong to.
//!
//! A note is kept with its time and not with its call. So when a call is culled or filtered out,
//! its notes pass to the innermost call that is left.

use std::fmt;

use funtrace_format::record::RecordKind;
use funtrace_format::record::note::{self, StoredValue};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::{Call, Nanos, Thread};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProgramNote {
    /// Just after the thread's event before it. A note does not read the clock.
    pub time: Nanos,
    pub name: String,
    pub value: NoteValue,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum NoteValue {
    Number(i64),
    Text(String),
}

impl ProgramNote {
    /// `None` if the record is not a note.
    pub fn parse(kind: RecordKind, data: &[u8]) -> Option<ProgramNote> {
        let (name, value) = note::parse(kind, data)?;
        let value = match value {
            StoredValue::Number(number) => NoteValue::Number(number),
            StoredValue::Text(text) => NoteValue::Text(String::from_utf8_lossy(text).into_owned()),
        };
        Some(ProgramNote {
            time: Nanos(0),
            name: String::from_utf8_lossy(name).into_owned(),
            value,
        })
    }
}

/// `name=7` or `name="text"`. It may hold control characters.
impl fmt::Display for ProgramNote {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.value {
            NoteValue::Number(number) => write!(f, "{}={number}", self.name),
            NoteValue::Text(text) => {
                write!(f, "{}=\"{}\"", self.name, text.replace('\\', r"\\").replace('"', "\\\""))
            }
        }
    }
}

impl Thread {
    /// The notes of `call` and of the calls under it.
    pub fn notes_during(&self, call: &Call) -> &[ProgramNote] {
        self.notes_between(call.start, call.end)
    }

    pub fn notes_between(&self, from: Nanos, to: Nanos) -> &[ProgramNote] {
        let later = &self.notes[self.notes.partition_point(|note| note.time < from)..];
        &later[..later.partition_point(|note| note.time < to)]
    }

    /// For each note, the index of the innermost call around it within the top `levels`.
    pub fn note_owners(&self, levels: u32) -> Vec<Option<usize>> {
        let mut calls = self.calls.iter().enumerate().peekable();
        let mut open: Vec<usize> = Vec::new();
        let owner = |note: &ProgramNote| {
            while let Some((index, call)) = calls.next_if(|(_, call)| call.start <= note.time) {
                if call.depth() < levels {
                    open.truncate(call.depth() as usize);
                    open.push(index);
                }
            }
            while open.pop_if(|index| self.calls[*index].end <= note.time).is_some() {}
            open.last().copied()
        };
        self.notes.iter().map(owner).collect()
    }

    pub fn notes_by_call(&self, levels: u32) -> NotesByCall<'_> {
        let mut by_call = NotesByCall::default();
        for (note, owner) in self.notes.iter().zip(self.note_owners(levels)) {
            by_call.0.entry(owner).or_default().push(note);
        }
        by_call
    }
}

#[derive(Default)]
pub struct NotesByCall<'a>(FxHashMap<Option<usize>, Vec<&'a ProgramNote>>);

impl<'a> NotesByCall<'a> {
    #[inline]
    pub fn of(&self, call: usize) -> &[&'a ProgramNote] {
        self.0.get(&Some(call)).map_or(&[], Vec::as_slice)
    }

    pub fn outside_calls(&self) -> &[&'a ProgramNote] {
        self.0.get(&None).map_or(&[], Vec::as_slice)
    }
}

/// Gives each note a key of its own: `row`, `row (2)`. No key is one of `reserved`.
pub fn with_distinct_keys<'a>(
    notes: impl IntoIterator<Item = &'a ProgramNote>,
    reserved: &[&str],
) -> Vec<(String, &'a NoteValue)> {
    let mut taken: FxHashSet<String> = reserved.iter().map(|&key| key.to_owned()).collect();
    let mut uses: FxHashMap<&str, usize> = FxHashMap::default();
    let keyed = |note: &'a ProgramNote| {
        let count = uses.entry(&note.name).or_default();
        loop {
            *count += 1;
            let key =
                if *count == 1 { note.name.clone() } else { format!("{} ({count})", note.name) };
            if taken.insert(key.clone()) {
                return (key, &note.value);
            }
        }
    };
    notes.into_iter().map(keyed).collect()
}

#[test]
fn keys_are_distinct_whatever_the_names() {
    let note =
        |name: &str| ProgramNote { time: Nanos(0), name: name.into(), value: NoteValue::Number(0) };
    let notes = ["a", "a (2)", "a", "note"].map(note);
    let keys: Vec<_> =
        with_distinct_keys(&notes, &["note"]).into_iter().map(|(key, _)| key).collect();
    assert_eq!(keys, ["a", "a (2)", "a (3)", "note (2)"]);
}
