//! The text that the outputs share: names, times and notes.

use std::borrow::Cow;

use super::TIMELINE_LEVELS;
use crate::probe::is_sampled;
use crate::trace::{
    Call, Function, Nanos, NoteValue, Notes, ProgramNote, SourceLine, Trace, with_distinct_keys,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Naming {
    /// Add each function's module and static address to its name.
    pub with_module: bool,
    /// Add no source line, because the names are another tool's.
    pub as_written: bool,
}

impl Naming {
    /// The name without a source line.
    pub(super) fn name(self, function: &Function) -> Cow<'_, str> {
        let Function { name, module, address, .. } = function;
        match module {
            Some(module) if self.with_module => format!("{name} [{address:#x} in {module}]").into(),
            _ => name.into(),
        }
    }

    /// `function (file:line)`.
    pub(super) fn label(self, function: &Function) -> String {
        match &function.source {
            _ if self.as_written => function.name.clone(),
            Some(SourceLine { file, line }) => format!("{} ({file}:{line})", self.name(function)),
            None if is_sampled(&function.name) => self.name(function).into(),
            None => format!("{} (??:0)", self.name(function)),
        }
    }
}

/// Spells out the characters that would break a line or command a terminal: `\n`, `\u{1b}`.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_invisible) {
        return text.into();
    }
    let mut shown = String::new();
    for character in text.chars() {
        if is_invisible(character) {
            shown.extend(character.escape_default())
        } else {
            shown.push(character)
        }
    }
    shown.into()
}

/// A JSON string, with its quotes. Other non-ASCII characters stay as they are, which Perfetto needs.
pub fn json_string(text: &str) -> String {
    printable_json(serde_json::Value::from(text).to_string())
}

/// Escapes the invisible characters that JSON's writers leave in strings, such as DEL.
pub fn printable_json(json: String) -> String {
    let is_unescaped = |character| character > '~' && is_invisible(character);
    if !json.contains(is_unescaped) {
        return json;
    }
    let mut escaped = String::new();
    for character in json.chars() {
        if is_unescaped(character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Control characters, line separators, the marks that reorder text, and what XML forbids.
pub fn is_invisible(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

pub fn words(notes: Notes) -> String {
    notes.words().collect::<Vec<_>>().join(", ")
}

/// The argument in which a timeline has [`timeline_note`].
pub const NOTE_ARGUMENT: &str = "note";

/// The program's notes as a call's other arguments.
pub fn note_arguments<'a>(notes: &[&'a ProgramNote]) -> Vec<(String, &'a NoteValue)> {
    with_distinct_keys(notes.iter().copied(), &[NOTE_ARGUMENT])
}

/// `at 2030-01-02T03:04:05.678901Z, host db7, build-id 9c1f`, for a point on the timeline.
pub fn when_and_where(trace: &Trace, pid: u64, time: Nanos) -> Option<String> {
    let facts = trace.origin_of(pid)?.facts();
    let when = trace.wall_time_text(time).map(|time| format!("at {time}"));
    Some(when.into_iter().chain(facts).collect::<Vec<_>>().join(", "))
}

/// What a timeline says about `calls[index]`, if anything: its notes, and the calls under it that
/// are too deep to show.
#[inline]
pub fn timeline_note(calls: &[Call], index: usize) -> Option<String> {
    let call = &calls[index];
    if call.notes().is_empty() && call.depth() + 1 < TIMELINE_LEVELS {
        return None;
    }
    let deeper =
        calls[index + 1..].iter().take_while(|call| call.depth() >= TIMELINE_LEVELS).count();
    let cut = format!("deeper calls not shown: {deeper}");
    let mut parts: Vec<&str> = call.notes().words().collect();
    if deeper > 0 {
        parts.push(&cut);
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// Appends a time as microseconds with three decimals, which is exact.
#[inline]
pub fn push_micros(text: &mut Vec<u8>, Nanos(nanos): Nanos) {
    match nanos / 1000 {
        micros @ 0..10 => text.push(b'0' + micros as u8),
        micros => text.extend_from_slice(itoa::Buffer::new().format(micros).as_bytes()),
    }
    push_decimals(text, Nanos(nanos));
}

/// Appends only the point and the decimals of [`push_micros`].
#[inline]
pub fn push_decimals(text: &mut Vec<u8>, Nanos(nanos): Nanos) {
    let decimals = (nanos % 1000) as u32;
    let digit = |number: u32| b'0' + (number % 10) as u8;
    text.extend_from_slice(&[b'.', digit(decimals / 100), digit(decimals / 10), digit(decimals)]);
}

pub fn micros(Nanos(nanos): Nanos) -> String {
    format!("{}.{:03}", nanos / 1000, nanos % 1000)
}
