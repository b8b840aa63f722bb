//! The conditions of `--where`.

use std::path::Path;
use std::str::FromStr;

use funtrace_decoder::names::FunctionName;

use super::Field;
use crate::Profile;
use crate::profile::{Frame, Thread};

/// `FIELD=VALUE` or `FIELD!=VALUE`.
#[derive(Clone, Debug)]
pub struct Condition {
    pub(super) value: Value,
    pub(super) is_negated: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    Function(FunctionName),
    /// A path, or its last components.
    File(String),
    /// `12` or `a.c:12`.
    Line(String),
    /// A path, or its last components.
    Module(String),
    /// A name, an id, or the label that has both.
    Thread(String),
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Condition, String> {
        let (field, value) = text.split_once('=').ok_or("expected FIELD=VALUE or FIELD!=VALUE")?;
        let value = match field.trim_end_matches('!').parse()? {
            Field::Function => Value::Function(FunctionName::new(value)),
            Field::File => Value::File(value.to_owned()),
            Field::Line => Value::Line(value.to_owned()),
            Field::Module => Value::Module(value.to_owned()),
            Field::Thread => Value::Thread(value.to_owned()),
        };
        Ok(Condition { value, is_negated: field.ends_with('!') })
    }
}

impl Condition {
    /// The condition `thread=NAME_OR_ID`.
    pub fn thread(name_or_id: &str) -> Condition {
        Condition { value: Value::Thread(name_or_id.to_owned()), is_negated: false }
    }

    pub(super) fn field(&self) -> Field {
        match self.value {
            Value::Function(_) => Field::Function,
            Value::File(_) => Field::File,
            Value::Line(_) => Field::Line,
            Value::Module(_) => Field::Module,
            Value::Thread(_) => Field::Thread,
        }
    }
}

impl Value {
    pub fn matches_thread(&self, thread: &Thread) -> bool {
        let Value::Thread(wanted) = self else { return false };
        *wanted == thread.name
            || *wanted == thread.label()
            || thread.tid.is_some_and(|tid| wanted.parse() == Ok(tid))
    }

    pub fn matches_frame(&self, profile: &Profile, frame: &Frame) -> bool {
        let file = &profile[frame.file];
        match self {
            Value::Function(wanted) => wanted.matches(&profile[frame.function]),
            Value::File(wanted) => path_ends_with(file, wanted),
            Value::Line(wanted) => {
                let (path, line) = wanted.rsplit_once(':').unwrap_or((file, wanted));
                line.parse() == Ok(frame.line) && path_ends_with(file, path)
            }
            Value::Module(wanted) => path_ends_with(&profile[frame.module], wanted),
            Value::Thread(_) => false,
        }
    }
}

/// An empty `end` matches only the empty path, which stands for an unknown one.
fn path_ends_with(path: &str, end: &str) -> bool {
    path == end || (!end.is_empty() && Path::new(path).ends_with(end))
}
