//! The incidents of one file. Each capture of a file that `watch` did not write counts as one.

use std::path::{Path, PathBuf};

use funtrace_analysis::digest::IncidentSummary;
use funtrace_decoder::recording::{Error, Problem};
use funtrace_decoder::symbols::Search;
use funtrace_decoder::trace::Nanos;
use funtrace_decoder::{Recording, Selection, Trace};
use funtrace_record::incidents::Incident;

use super::Found;

/// Where an incident's calls are.
pub struct Source {
    pub path: PathBuf,
    pub capture: usize,
    /// When the incident ended on the trace's timeline, if the trace has been decoded.
    pub end: Option<Nanos>,
}

impl Source {
    pub fn trace(&self, search: &Search) -> Result<Trace, Error> {
        trace_of(&Recording::open(&self.path)?, self.capture, search)
    }
}

fn trace_of(recording: &Recording, capture: usize, search: &Search) -> Result<Trace, Error> {
    // A stall may begin before the oldest event, from which time is otherwise counted.
    let selection =
        Selection { samples: vec![capture], raw_timestamps: true, ..Default::default() };
    recording.trace(&selection, search)
}

/// A file to read, by how it was found.
pub enum Entry {
    Given(PathBuf),
    InFolder(PathBuf),
    Logged(PathBuf, Box<Incident>),
}

#[derive(Default)]
pub struct Contents {
    pub found: Vec<Found>,
    pub warnings: Vec<String>,
    /// A file that a log lists, and that is gone.
    pub deleted: Option<PathBuf>,
}

impl Entry {
    pub fn bytes_to_decode(&self) -> u64 {
        match self {
            Entry::Logged(_, incident) if !incident.id.is_empty() => 0,
            Entry::Given(path) | Entry::InFolder(path) | Entry::Logged(path, _) => {
                path.metadata().map_or(0, |metadata| metadata.len())
            }
        }
    }

    pub fn read(self, search: &Search) -> Contents {
        let mut contents = Contents::default();
        let outcome = match self {
            // The line is of an older release, whose keys for causes were different.
            Entry::Logged(path, incident) if incident.id.is_empty() => {
                if path.is_file() {
                    contents.decode(&path, search)
                } else {
                    contents.deleted = Some(path);
                    Ok(())
                }
            }
            Entry::Logged(path, incident) => {
                let source = contents.check(path, &incident.id);
                contents.found.push(Found { incident: *incident, source });
                Ok(())
            }
            Entry::Given(path) if path.exists() && !path.is_file() => {
                contents.warnings.push(format!("{} is not a plain file", path.display()));
                Ok(())
            }
            Entry::Given(path) => contents.decode(&path, search),
            Entry::InFolder(path) => match contents.decode(&path, search) {
                Err(Error::Invalid { problem: Problem::Foreign | Problem::Empty, .. })
                | Err(Error::Unreadable { .. })
                    if !has_trace_name(&path) =>
                {
                    Ok(())
                }
                outcome => outcome,
            },
        };
        contents.warnings.extend(outcome.err().map(|error| error.to_string()));
        contents
    }
}

fn has_trace_name(path: &Path) -> bool {
    let name = path.as_os_str().as_encoded_bytes();
    name.ends_with(b".raw") || name.ends_with(b".raw.gz")
}

impl Contents {
    /// Looks whether the file is whole and holds this incident, without decoding its events.
    fn check(&mut self, path: PathBuf, id: &str) -> Option<Source> {
        if !path.is_file() {
            self.deleted = Some(path);
            return None;
        }
        let opened = Recording::open(&path);
        let problem = match opened.and_then(|file| Ok((file.is_truncated(), file.capture_ids()?))) {
            Ok((false, ids)) if ids == [id] => return Some(Source { path, capture: 0, end: None }),
            Ok((false, _)) => format!("{}: it is not the file that was saved", path.display()),
            Ok((true, _)) => format!("{}: the file is truncated", path.display()),
            Err(error) => error.to_string(),
        };
        self.warnings.push(format!("{problem}; only its line in the log is used"));
        None
    }

    fn decode(&mut self, path: &Path, search: &Search) -> Result<(), Error> {
        let recording = Recording::open(path)?;
        // The rest of an incident would pass for one of another cause.
        if recording.is_truncated() && recording.captures() == 1 {
            self.warnings.push(format!(
                "{}: the file is truncated, so it is left out; \
                 `funtrace decode FILE -o whole.raw` saves what there is",
                path.display()
            ));
            return Ok(());
        }
        for (capture, id) in recording.capture_ids()?.into_iter().enumerate() {
            let trace = trace_of(&recording, capture, search)?;
            // Other traces need their binaries, and it matters if those are missing.
            if trace.incident.is_none() {
                let is_new = |warning: &&String| !self.warnings.contains(warning);
                let new: Vec<String> = trace.warnings.iter().filter(is_new).cloned().collect();
                self.warnings.extend(new);
            }
            let summary = IncidentSummary::of(&trace);
            let source = Source { path: path.to_owned(), capture, end: Some(summary.end) };
            let file = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let incident = Incident { file, ..Incident::new(id, &trace, summary) };
            self.found.push(Found { incident, source: Some(source) });
        }
        Ok(())
    }
}
