//! Choosing the part of a profile to look at.

mod own_code;

use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use regex::Regex;

use crate::Profile;
use crate::profile::{Frame, FrameId, Name, Thread};
use own_code::own_part;

/// Takes the cost of stacks that hold none of the user's code.
pub const OUTSIDE_OWN_CODE: &str = "[outside own code]";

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

/// `FIELD=VALUE` or `FIELD!=VALUE`.
#[derive(Clone, Debug)]
pub struct Condition {
    field: Field,
    value: String,
    is_negated: bool,
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Condition, String> {
        let (field, value) = text.split_once('=').ok_or("expected FIELD=VALUE or FIELD!=VALUE")?;
        let is_negated = field.ends_with('!');
        Ok(Condition {
            field: field.trim_end_matches('!').parse()?,
            value: value.to_owned(),
            is_negated,
        })
    }
}

/// The default keeps everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub conditions: Vec<Condition>,
    /// Source files and folders.
    pub sources: Vec<PathBuf>,
    /// Patterns for function names.
    pub include: Vec<Regex>,
    pub exclude: Vec<Regex>,
    /// Whether to charge the time of libraries to their callers.
    pub own_code: bool,
}

/// The frames that get rows.
pub struct Selection {
    of_functions: Vec<bool>,
    of_lines: Vec<bool>,
}

impl Selection {
    /// A chosen function is chosen whole, with the code that was inlined into it from other sources.
    pub fn contains(&self, frame: FrameId) -> bool {
        self.of_functions[frame.index()]
    }

    /// Where rows are split `by_source`, inlined code goes by its own file.
    pub fn contains_part(&self, frame: FrameId, by_source: bool) -> bool {
        if by_source { self.of_lines[frame.index()] } else { self.contains(frame) }
    }
}

impl Filter {
    /// Drops unwanted threads and, for `own_code`, library frames. Other unwanted frames stay in the
    /// stacks, so that their callers' totals hold, but are not selected.
    pub fn apply(&self, profile: &mut Profile) -> Selection {
        if self.own_code || self.has_condition_on(Field::Thread) {
            let threads: Vec<bool> =
                profile.threads().map(|thread| self.keeps_thread(&profile[thread])).collect();
            let kept = |frame| if self.own_code { own_part(profile, frame) } else { Some(frame) };
            let frames: Vec<Option<Frame>> = profile.frames().map(|id| kept(profile[id])).collect();
            profile.retain(|thread| threads[thread.index()], &frames, OUTSIDE_OWN_CODE);
        }
        let resolved = self.sources.iter().filter_map(|source| source.canonicalize().ok());
        let sources: Vec<PathBuf> = resolved.chain(self.sources.iter().cloned()).collect();
        let is_in_sources = |file: Name| {
            sources.is_empty()
                || sources.iter().any(|source| is_within(Path::new(&profile[file]), source))
        };
        let selected = profile.frames().map(|id| profile[id]).map(|frame| {
            let (passes, has_line) = (self.selects(profile, &frame), is_in_sources(frame.file));
            (passes && (has_line || is_in_sources(frame.function_file)), passes && has_line)
        });
        let (of_functions, of_lines) = selected.unzip();
        Selection { of_functions, of_lines }
    }

    /// The fields without which nothing is selected.
    pub fn required_fields(&self) -> impl Iterator<Item = Field> {
        let wanted = self.conditions.iter().filter(|condition| !condition.is_negated);
        let sources = (!self.sources.is_empty()).then_some(Field::File);
        wanted.map(|condition| condition.field).chain(sources)
    }

    fn has_condition_on(&self, field: Field) -> bool {
        self.conditions.iter().any(|condition| condition.field == field)
    }

    /// Whether it looks at source files or lines.
    pub fn needs_lines(&self) -> bool {
        self.own_code
            || !self.sources.is_empty()
            || self.conditions.iter().any(|condition| condition.field.is_source())
    }

    /// Whether it may keep only a part of a function, whose total then depends on what that part calls.
    pub fn needs_stacks(&self) -> bool {
        self.needs_lines() || self.has_condition_on(Field::Module)
    }

    /// Of a field's conditions, one `=` must hold, and every `!=`.
    fn allows(&self, field: Field, equals: impl Fn(&str) -> bool) -> bool {
        let values = |is_negated: bool| {
            let conditions = self
                .conditions
                .iter()
                .filter(move |it| it.field == field && it.is_negated == is_negated);
            conditions.map(|condition| condition.value.as_str())
        };
        (values(false).next().is_none() || values(false).any(&equals)) && !values(true).any(&equals)
    }

    fn keeps_thread(&self, thread: &Thread) -> bool {
        let is_tid = |value: &str| thread.tid.is_some_and(|tid| value.parse() == Ok(tid));
        self.allows(Field::Thread, |value| {
            value == thread.name || value == thread.label() || is_tid(value)
        })
    }

    fn selects(&self, profile: &Profile, frame: &Frame) -> bool {
        let (function, file) = (&profile[frame.function], &profile[frame.file]);
        let is_path = |path: &str, value: &str| {
            path == value || (!value.is_empty() && Path::new(path).ends_with(value))
        };
        let is_line = |value: &str| {
            let (path, line) = value.rsplit_once(':').unwrap_or((file, value));
            line.parse() == Ok(frame.line) && is_path(file, path)
        };
        self.allows(Field::Function, |value| is_function(function, value))
            && self.allows(Field::File, |value| is_path(file, value))
            && self.allows(Field::Module, |value| is_path(&profile[frame.module], value))
            && self.allows(Field::Line, is_line)
            && (self.include.is_empty()
                || self.include.iter().any(|pattern| pattern.is_match(function)))
            && !self.exclude.iter().any(|pattern| pattern.is_match(function))
    }
}

/// Whether the user means the function `name` by `wanted`, which may lack the parameters.
pub fn is_function(name: &str, wanted: &str) -> bool {
    name.strip_prefix(wanted)
        .is_some_and(|rest| rest.is_empty() || rest.trim_start().starts_with('('))
}

/// A relative `source` may be any run of the path's components.
fn is_within(file: &Path, source: &Path) -> bool {
    let source: PathBuf = source.components().filter(|part| *part != Component::CurDir).collect();
    !source.as_os_str().is_empty() && file.ancestors().any(|folder| folder.ends_with(&source))
}
