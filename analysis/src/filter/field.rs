//! The fields of a profile that its costs are grouped and filtered by.

use std::str::FromStr;

use crate::Profile;
use crate::profile::{Name, Thread};

/// What costs are grouped and filtered by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Function,
    File,
    Line,
    Module,
    Thread,
}

impl Field {
    pub const ALL: [Field; 5] =
        [Field::Function, Field::File, Field::Line, Field::Module, Field::Thread];

    pub fn name(self) -> &'static str {
        match self {
            Field::Function => "function",
            Field::File => "file",
            Field::Line => "line",
            Field::Module => "module",
            Field::Thread => "thread",
        }
    }

    /// Whether it is a place in the source.
    pub fn is_source(self) -> bool {
        matches!(self, Field::File | Field::Line)
    }

    /// Whether the profile knows it for any of its stacks.
    pub fn is_known_in(self, profile: &Profile) -> bool {
        profile.nodes().map(|node| profile[node]).any(|node| {
            let frame = profile[node.frame];
            match self {
                Field::Function => frame.function != Name::UNKNOWN,
                Field::File => frame.file != Name::UNKNOWN,
                Field::Line => frame.line != 0,
                Field::Module => frame.module != Name::UNKNOWN,
                Field::Thread => profile[node.thread] != Thread::default(),
            }
        })
    }
}

impl FromStr for Field {
    type Err = String;

    fn from_str(name: &str) -> Result<Field, String> {
        let field = Field::ALL.into_iter().find(|field| field.name() == name);
        field.ok_or_else(|| format!("the fields are {}", Field::ALL.map(Field::name).join(", ")))
    }
}
