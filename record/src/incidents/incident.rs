//! A line of `incidents.jsonl`.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use funtrace_analysis::digest::IncidentSummary;
use funtrace_decoder::trace::{NoteValue, Trace};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

/// One slow call. Users' scripts depend on the names of these fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    /// Relative to the folder, which chooses it. It is first so that it can be found cheaply.
    pub file: String,
    /// A hang and the end of the same call share one. Lines of older releases have none.
    #[serde(default)]
    pub id: String,
    /// When the call began. It is the start of 1970 if the trace does not say.
    #[serde(serialize_with = "to_the_microsecond")]
    pub time: Timestamp,
    pub host: String,
    /// The executable's, in hex. Empty if it has none.
    #[serde(default)]
    pub build_id: String,
    pub pid: u32,
    pub tid: u64,
    pub thread: String,
    pub labels: BTreeMap<String, Value>,
    pub function: String,
    pub duration_ns: u64,
    /// The call had not ended.
    pub running: bool,
    /// The kind of the digest's main finding.
    pub kind: String,
    /// The digest's first paragraph.
    pub cause: String,
    /// Equal for incidents that have one cause.
    pub cause_key: String,
    pub notes: BTreeMap<String, Value>,
}

/// The value of a label or a note.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Value {
    Number(i64),
    Text(String),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Value::Number(number) => number.fmt(f),
            Value::Text(text) => text.fmt(f),
        }
    }
}

fn to_the_microsecond<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.6}"))
}

impl Incident {
    /// All of the line but its `file`.
    pub fn new(id: String, trace: &Trace, summary: IncidentSummary) -> Incident {
        let thread = trace.threads.iter().find(|thread| thread.tid == summary.tid);
        let first_pid = trace.processes.first().map(|process| process.pid);
        let pid = thread.map(|thread| thread.pid).or(first_pid).unwrap_or_default();
        let origin = trace.origin_of(pid).cloned().unwrap_or_default();
        // The end is nearer to the moment at which the wall clock was read.
        let end = trace.wall_time(summary.end);
        let start = end.and_then(|end| end.checked_sub(Duration::from_nanos(summary.duration.0)));
        let labels = origin.labels.into_iter().map(|(key, value)| (key, Value::Text(value)));
        let notes = summary.notes.into_iter().map(|(name, value)| match value {
            NoteValue::Number(number) => (name, Value::Number(number)),
            NoteValue::Text(text) => (name, Value::Text(text)),
        });
        Incident {
            file: String::new(),
            id,
            time: start.and_then(|start| start.try_into().ok()).unwrap_or_default(),
            host: origin.host,
            build_id: origin.build_id,
            pid: pid as u32,
            tid: summary.tid,
            thread: summary.thread,
            labels: labels.collect(),
            function: summary.function.unwrap_or_default(),
            duration_ns: summary.duration.0,
            running: summary.is_running,
            kind: summary.kind,
            cause: summary.paragraph,
            cause_key: summary.cause_key,
            notes: notes.collect(),
        }
    }

    /// JSON without a newline, or anything else that a terminal or a reader of lines acts on.
    pub(super) fn to_line(&self) -> String {
        let json = serde_json::to_string(self).expect("every key is a string");
        let mut line = String::with_capacity(json.len());
        for character in json.chars() {
            if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
                line += &format!("\\u{:04x}", u32::from(character));
            } else {
                line.push(character);
            }
        }
        line
    }

    /// The `file` of a line, without the cost of parsing it all.
    pub(super) fn file_in_line(line: &[u8]) -> Option<&str> {
        let rest = line.strip_prefix(br#"{"file":""#)?;
        str::from_utf8(&rest[..memchr::memchr(b'"', rest)?]).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_has_the_documented_fields() {
        let incident = Incident {
            file: "a.raw".into(),
            time: Timestamp::new(1_700_000_000, 120_000_999).unwrap(),
            labels: [("zone".into(), Value::Text("7".into()))].into(),
            notes: [("id".into(), Value::Number(i64::MIN))].into(),
            ..Incident::default()
        };
        let expected = concat!(
            r#"{"file":"a.raw","id":"","time":"2023-11-14T22:13:20.120000Z","host":"","#,
            r#""build_id":"","pid":0,"tid":0,"thread":"","labels":{"zone":"7"},"function":"","#,
            r#""duration_ns":0,"running":false,"kind":"","cause":"","cause_key":"","#,
            r#""notes":{"id":-9223372036854775808}}"#
        );
        assert_eq!(incident.to_line(), expected);
        assert_eq!(Incident::file_in_line(expected.as_bytes()), Some("a.raw"));
    }

    #[test]
    fn any_text_stays_text_on_one_line() {
        let text: String = ('\0'..'\u{2100}').chain(['\u{10ffff}']).collect();
        let notes = [(text.clone(), Value::Text(text.clone()))].into();
        let incident = Incident { function: text, notes, ..Incident::default() };
        let line = incident.to_line();
        assert!(!line.contains(char::is_control) && !line.contains('\u{2028}'));
        assert_eq!(serde_json::from_str::<Incident>(&line).unwrap(), incident);
    }
}
