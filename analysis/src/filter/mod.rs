//! Choosing the part of a profile to look at.

mod condition;
mod field;
mod own_code;

use funtrace_decoder::names::{FunctionName, Pattern, SourcePattern};
use regex::Regex;

use crate::Profile;
use crate::profile::{Frame, FrameId, Name};
pub use condition::Condition;
use condition::Value;
pub use field::Field;
pub(crate) use own_code::is_own_function;
use own_code::own_part;

/// The row that takes the cost of stacks that hold none of the user's code.
pub const OUTSIDE_OWN_CODE: &str = "[outside own code]";

/// Which threads and frames to keep. The default keeps everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub conditions: Vec<Condition>,
    /// If there are any, keep only the code in these sources.
    pub sources: Vec<SourcePattern>,
    /// If there are any, keep only these functions.
    pub included_functions: Vec<Pattern>,
    pub excluded_functions: Vec<Pattern>,
    /// Like `included_functions`, for plain regular expressions.
    pub include: Vec<Regex>,
    /// Like `excluded_functions`, for plain regular expressions.
    pub exclude: Vec<Regex>,
    /// Whether to charge the time of libraries to their callers.
    pub own_code: bool,
}

/// The frames that get rows. Both lists are indexed by frame.
pub struct Selection {
    /// The frames of selected functions, with the code that was inlined into them.
    by_function: Vec<bool>,
    /// The frames whose own source line is selected.
    by_line: Vec<bool>,
}

impl Selection {
    /// A function is selected whole, with the code that was inlined into it from other sources.
    pub fn contains(&self, frame: FrameId) -> bool {
        self.by_function[frame.index()]
    }

    /// If rows are split `by_source`, inlined code is judged by its own file instead.
    pub fn contains_part(&self, frame: FrameId, by_source: bool) -> bool {
        if by_source { self.by_line[frame.index()] } else { self.contains(frame) }
    }
}

impl Filter {
    /// Drops unwanted threads and, for `own_code`, library frames. Other unwanted frames stay in the
    /// stacks, so that their callers' totals stay the same, but they are not selected.
    pub fn apply(&self, profile: &mut Profile) -> Selection {
        let mut filter = self.clone();
        filter.prefer_exact(profile);
        filter.drop_threads_and_libraries(profile);
        filter.select(profile)
    }

    /// Narrows the names and paths that `profile` has exactly as written. `apply` does this too.
    /// Call it on all the runs first, so that a name means the same functions in each of them.
    pub fn prefer_exact(&mut self, profile: &Profile) {
        let frames = || profile.frames().map(|id| profile[id]);
        for condition in &mut self.conditions {
            if let Value::Function(name) = &mut condition.value {
                name.prefer_exact(frames().map(|frame| &profile[frame.function]));
            }
        }
        for source in &mut self.sources {
            let files = frames().flat_map(|frame| [frame.file, frame.function_file]);
            source.prefer_exact(files.map(|file| &profile[file]));
        }
    }

    /// The fields without which nothing is selected.
    pub fn required_fields(&self) -> impl Iterator<Item = Field> {
        let wanted = self.conditions.iter().filter(|condition| !condition.is_negated);
        let sources = (!self.sources.is_empty()).then_some(Field::File);
        wanted.map(Condition::field).chain(sources)
    }

    /// Whether the user has asked for certain threads.
    pub fn names_threads(&self) -> bool {
        self.conditions.iter().any(|it| it.field() == Field::Thread && !it.is_negated)
    }

    /// Whether it looks at source files or lines.
    pub fn needs_lines(&self) -> bool {
        self.own_code
            || !self.sources.is_empty()
            || self.conditions.iter().any(|condition| condition.field().is_source())
    }

    /// Whether it may keep only a part of a function, whose total then depends on what that part calls.
    pub fn needs_stacks(&self) -> bool {
        self.needs_lines() || self.conditions_on(Field::Module).next().is_some()
    }

    fn conditions_on(&self, field: Field) -> impl Iterator<Item = &Condition> {
        self.conditions.iter().filter(move |condition| condition.field() == field)
    }

    /// Whether one of the field's `=` conditions holds, if it has any, and all of its `!=` conditions.
    fn allows(&self, field: Field, matches: impl Fn(&Value) -> bool) -> bool {
        let wanted = || self.conditions_on(field).filter(|condition| !condition.is_negated);
        let mut unwanted = self.conditions_on(field).filter(|condition| condition.is_negated);
        (wanted().next().is_none() || wanted().any(|condition| matches(&condition.value)))
            && !unwanted.any(|condition| matches(&condition.value))
    }

    fn drop_threads_and_libraries(&self, profile: &mut Profile) {
        if !self.own_code && self.conditions_on(Field::Thread).next().is_none() {
            return;
        }
        let keeps_thread =
            |id| self.allows(Field::Thread, |value| value.matches_thread(&profile[id]));
        let threads: Vec<bool> = profile.threads().map(keeps_thread).collect();
        let kept_part = |frame| if self.own_code { own_part(profile, frame) } else { Some(frame) };
        let frames: Vec<Option<Frame>> =
            profile.frames().map(|id| kept_part(profile[id])).collect();
        profile.retain(|thread| threads[thread.index()], &frames, OUTSIDE_OWN_CODE);
    }

    fn select(&self, profile: &Profile) -> Selection {
        let is_in_sources = |file: Name| {
            self.sources.is_empty()
                || (file != Name::UNKNOWN
                    && self.sources.iter().any(|source| source.matches(&profile[file])))
        };
        let mut selection = Selection { by_function: Vec::new(), by_line: Vec::new() };
        for frame in profile.frames().map(|id| profile[id]) {
            let is_allowed = self.allows_frame(profile, &frame);
            let by_line = is_allowed && is_in_sources(frame.file);
            let by_function = by_line || (is_allowed && is_in_sources(frame.function_file));
            selection.by_line.push(by_line);
            selection.by_function.push(by_function);
        }
        selection
    }

    fn allows_frame(&self, profile: &Profile, frame: &Frame) -> bool {
        let function = &profile[frame.function];
        let matches = |pattern: &Pattern| pattern.matches(function);
        [Field::Function, Field::File, Field::Module, Field::Line]
            .into_iter()
            .all(|field| self.allows(field, |value| value.matches_frame(profile, frame)))
            && (self.included_functions.is_empty() || self.included_functions.iter().any(matches))
            && !self.excluded_functions.iter().any(matches)
            && (self.include.is_empty()
                || self.include.iter().any(|regex| regex.is_match(function)))
            && !self.exclude.iter().any(|regex| regex.is_match(function))
    }
}

/// Whether the user may mean the function `name` by `wanted`.
pub fn is_function(name: &str, wanted: &str) -> bool {
    FunctionName::new(wanted).matches(name)
}
