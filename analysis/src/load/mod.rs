//! Loads every kind of input. The format is recognised by the content, not by the file name.

mod callgrind;
mod chrome;
mod collapsed;
mod format;
mod marks;
mod monitor;
mod perf;
mod recording;
mod report_csv;
mod runs;
mod stream;
mod timeline;
mod view;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use funtrace_decoder::Trace;
use funtrace_decoder::recording::Error as RecordingError;
use funtrace_decoder::symbols::Search;
use rayon::prelude::*;

use crate::Profile;
pub use format::Format;
use format::KNOWN_FORMATS;
pub use marks::{Batch, Counter, Instant, Marks};
pub use monitor::{Monitor, Progress};
use recording::Detail;
pub use runs::{RUN_START, run_line};
pub use stream::Stream;
pub use timeline::is_chrome_trace;
pub use view::View;

#[derive(Debug)]
pub enum Input {
    /// A FUNTRACE file or a Chrome trace.
    Trace(Box<Trace>, Box<Marks>),
    /// A profile for each run in the file. Only `funtrace sample` puts several in one.
    Profiles(Vec<Profile>),
}

impl Input {
    pub fn into_runs(self) -> Vec<Profile> {
        match self {
            Input::Trace(trace, _) => vec![Profile::from_trace(&trace)],
            Input::Profiles(runs) => runs,
        }
    }

    /// The sum of the runs.
    pub fn into_profile(self) -> Profile {
        let mut sum = Profile::default();
        for run in self.into_runs() {
            sum.merge(run);
        }
        sum
    }

    fn warnings(&mut self) -> Vec<&mut String> {
        match self {
            Input::Trace(trace, _) => trace.warnings.iter_mut().collect(),
            Input::Profiles(runs) => runs.iter_mut().flat_map(|run| &mut run.warnings).collect(),
        }
    }
}

impl From<Profile> for Input {
    fn from(profile: Profile) -> Input {
        Input::Profiles(vec![profile])
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{input}: {problem}")]
pub struct LoadError {
    pub input: String,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{place}: {cause}")]
    Malformed { place: String, cause: String },
    #[error("{0}")]
    Unusable(String),
    #[error("loading was cancelled")]
    Cancelled,
}

impl Problem {
    fn at(place: impl Display, cause: impl Into<String>) -> Problem {
        Problem::Malformed { place: place.to_string(), cause: cause.into() }
    }
}

impl From<RecordingError> for Problem {
    fn from(error: RecordingError) -> Problem {
        match error {
            RecordingError::Invalid { problem, .. } => Problem::Unusable(problem.to_string()),
            RecordingError::Unreadable { cause, .. } | RecordingError::Output(cause) => {
                Problem::Io(cause)
            }
        }
    }
}

/// Ends the error for a file with NUL bytes, which is how UTF-16 looks when it is read as UTF-8.
const ENCODINGS: &str = "text must be UTF-8, or UTF-16 with a byte-order mark";

/// The largest number of cost events, such as `cycles`, that one file may have.
const MAX_EVENTS: usize = 256;

fn check_event_count(events: usize) -> Result<(), String> {
    if events > MAX_EVENTS {
        return Err(format!("there are more events than the limit of {MAX_EVENTS}"));
    }
    Ok(())
}

#[derive(Default)]
pub struct Loader {
    /// Share the loader with another thread to follow or cancel the load.
    pub monitor: Monitor,
    /// Whether to fill in a Chrome trace's [`Marks`].
    pub keep_marks: bool,
    /// Where binaries and their debug files are.
    pub search: Search,
    /// Saves time by not looking up source files and lines for perf.data.
    pub skip_lines: bool,
    /// Saves time by not estimating stacks from callgrind's call graph. Self costs, call counts
    /// and the totals of whole functions are the same without them.
    pub skip_stacks: bool,
    /// What [`Loader::load_runs`] keeps of a timeline.
    pub view: View,
}

impl Loader {
    /// Reads a file, or stdin for `-`. Warnings start with the input's name.
    pub fn load(&self, path: &Path) -> Result<Input, LoadError> {
        self.load_with(path, Detail::Calls)
    }

    fn load_with(&self, path: &Path, detail: Detail) -> Result<Input, LoadError> {
        let name = input_name(path);
        if path == "-" {
            let outcome = self.read_any_format(&name, io::stdin().lock(), None, detail);
            return self.add_input_name(&name, outcome);
        }
        let outcome = File::open(path).map_err(Problem::from).and_then(|file| {
            let metadata = file.metadata()?;
            self.monitor.expect_bytes(metadata.len());
            self.read_any_format(&name, file, metadata.is_file().then_some(path), detail)
        });
        self.add_input_name(&name, outcome)
    }

    pub fn read(&self, name: &str, source: impl Read) -> Result<Input, LoadError> {
        self.add_input_name(name, self.read_any_format(name, source, None, Detail::Calls))
    }

    /// Reads the inputs in parallel, and gives every run in them. Each input must share an event
    /// with those before it.
    pub fn load_runs(&self, paths: &[PathBuf]) -> Result<Vec<Profile>, LoadError> {
        let unusable = |path: &Path, why: String| LoadError {
            input: input_name(path),
            problem: Problem::Unusable(why),
        };
        if let Some(stdin) = paths.iter().filter(|path| *path == "-").nth(1) {
            return Err(unusable(stdin, "can be read only once".to_owned()));
        }
        let paths: Vec<&PathBuf> =
            paths.iter().filter(|path| !callgrind::is_placeholder(path, paths)).collect();
        funtrace_decoder::parallel::prepare();
        let detail = if self.view.states.is_empty() { Detail::Sums } else { Detail::Calls };
        let runs_of = |path: &&PathBuf| {
            let runs = self.view.runs(self.load_with(path, detail)?);
            runs.map_err(|problem| LoadError { input: input_name(path), problem })
        };
        let inputs: Vec<_> = paths.par_iter().map(runs_of).collect();
        let mut runs: Vec<Profile> = Vec::new();
        for (path, input) in paths.iter().zip(inputs) {
            let new_runs = input?;
            let is_comparable =
                |run: &Profile| new_runs.iter().any(|new| run.shares_an_event_with(new));
            if !runs.is_empty() && !runs.iter().any(is_comparable) {
                let new_events = new_runs[0].event_names();
                let old_events = runs[0].event_names();
                let other = input_name(paths[0]);
                return Err(unusable(
                    path,
                    format!(
                        "its unit ({new_events}) cannot be added to that of {other} ({old_events})"
                    ),
                ));
            }
            runs.extend(new_runs);
        }
        Ok(runs)
    }

    /// Reads the inputs in parallel, and adds them up.
    pub fn load_sum(&self, paths: &[PathBuf]) -> Result<Profile, LoadError> {
        Ok(Input::Profiles(self.load_runs(paths)?).into_profile())
    }

    /// Puts the name of the input before its error, or before each of its warnings.
    fn add_input_name(
        &self,
        name: &str,
        outcome: Result<Input, Problem>,
    ) -> Result<Input, LoadError> {
        let mut input = self
            .monitor
            .check()
            .and(outcome)
            .map_err(|problem| LoadError { input: name.to_owned(), problem })?;
        let prefix = format!("{name}: ");
        for warning in input.warnings() {
            if !warning.starts_with(&prefix) {
                warning.insert_str(0, &prefix);
            }
        }
        Ok(input)
    }

    /// `file` is the source's path if it is a regular file, which binary readers map into memory.
    fn read_any_format(
        &self,
        name: &str,
        source: impl Read,
        file: Option<&Path>,
        detail: Detail,
    ) -> Result<Input, Problem> {
        let mut stream = Stream::open(source, &self.monitor)?;
        let file = file.filter(|_| stream.is_verbatim);
        while stream.unread().trim_ascii().is_empty() {
            if !stream.refill()? {
                return Err(Problem::Unusable("it is empty".to_owned()));
            }
        }
        match Format::of(stream.unread()) {
            Some(Format::Recording) => recording::read(name, stream, file, &self.search, detail),
            Some(Format::Perf) => perf::read(stream, file, self).map(Input::from),
            Some(Format::Runs) => runs::read(stream).map(Input::Profiles),
            Some(Format::Chrome) => {
                let keep_marks = self.keep_marks || !self.view.states.is_empty();
                let (mut trace, marks) = chrome::read(stream, keep_marks)?;
                if !self.view.has_samples {
                    trace.remove_sampled_calls();
                }
                Ok(Input::Trace(trace.into(), marks.into()))
            }
            Some(Format::Callgrind) => callgrind::read(stream, self.skip_stacks).map(Input::from),
            Some(Format::Csv { delimiter }) => report_csv::read(stream, delimiter).map(Input::from),
            Some(Format::Collapsed) => collapsed::read(stream).map(Input::from),
            None => Err(Problem::Unusable(format!("it is not {KNOWN_FORMATS}; {ENCODINGS}"))),
        }
    }
}

/// The path itself, or the files in it if it is a folder. Hidden files and subfolders are left out.
pub fn files_of(path: &Path) -> Result<Vec<PathBuf>, LoadError> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let error = |problem| LoadError { input: input_name(path), problem };
    let entries = path
        .read_dir()
        .and_then(Iterator::collect::<io::Result<Vec<_>>>)
        .map_err(|cause| error(cause.into()))?;
    let visible =
        entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut files: Vec<PathBuf> =
        visible.map(|entry| entry.path()).filter(|file| !file.is_dir()).collect();
    files.sort();
    if files.is_empty() {
        Err(error(Problem::Unusable("the folder holds no runs".to_owned())))
    } else {
        Ok(files)
    }
}

pub(crate) fn input_name(path: &Path) -> String {
    if path == "-" { "stdin".to_owned() } else { path.display().to_string() }
}

/// A short quotation of bad input, for an error message.
fn quoted(text: &[u8]) -> String {
    use crate::text::escape::{terminal, truncate};
    format!("`{}`", truncate(&terminal(&String::from_utf8_lossy(&text[..text.len().min(200)])), 40))
}

/// The lines of a small text file, decompressed and decoded as any input is.
pub fn read_lines(path: &Path) -> Result<Vec<String>, LoadError> {
    let read = || {
        let monitor = Monitor::default();
        let mut lines = Vec::new();
        let mut stream = Stream::open(File::open(path)?, &monitor)?;
        while let Some(line) = stream.next_line()? {
            if line.contains(&0) {
                return Err(stream.malformed_line(format!("there is a NUL byte; {ENCODINGS}")));
            }
            lines.push(String::from_utf8_lossy(line).into_owned());
        }
        Ok(lines)
    };
    read().map_err(|problem| LoadError { input: input_name(path), problem })
}
