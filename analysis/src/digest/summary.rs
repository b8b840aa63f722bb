//! Summary files: a line of JSON for each capture or interval of a session.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::load::{Problem, Stream};
use crate::profile::IndexMap;

/// The fields that say which build and machine were measured.
pub const IDENTITY: [&str; 7] = ["commit", "dirty", "env", "gpu", "driver", "os", "resolution"];

pub type Identity = IndexMap<&'static str, Value>;

#[derive(Debug, Deserialize)]
pub struct Line {
    presents: Option<f64>,
    frame_ms: Option<FrameMillis>,
    gpu_busy_ms_per_present: Option<f64>,
    trace_dropped: Option<Value>,
    trace: Option<String>,
    window: Option<Window>,
    pub interval_start_s: Option<f64>,
    pub interval_end_s: Option<f64>,
    pub worker_busy_pct: Option<IndexMap<String, Option<f64>>>,
    pub top_phases_ms_per_frame: Option<IndexMap<String, Option<f64>>>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

/// What both kinds of line measure.
#[derive(Debug, Serialize)]
pub struct Measures {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub presents: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frame_ms: Option<FrameMillis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_busy_ms_per_present: Option<f64>,
    /// A flag or a count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_dropped: Option<Value>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct FrameMillis {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p50: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p90: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p99: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<f64>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Window {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_present: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ms: Option<f64>,
}

/// The line that describes a trace.
#[derive(Debug, Serialize)]
pub struct Capture {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,
    #[serde(flatten)]
    pub measures: Measures,
    #[serde(flatten)]
    pub identity: Identity,
}

impl Measures {
    pub fn has_dropped(&self) -> bool {
        self.trace_dropped.as_ref().is_some_and(|dropped| *dropped != false && *dropped != 0.0)
    }
}

impl Line {
    pub fn is_interval(&self) -> bool {
        self.interval_start_s.or(self.interval_end_s).is_some()
    }

    pub fn measures(&self) -> Measures {
        Measures {
            presents: self.presents.map(|presents| presents as u64),
            frame_ms: self.frame_ms,
            gpu_busy_ms_per_present: self.gpu_busy_ms_per_present,
            trace_dropped: self.trace_dropped.clone(),
        }
    }

    pub fn identity(&self) -> Identity {
        let fields =
            IDENTITY.into_iter().filter_map(|field| Some((field, self.others.get(field)?.clone())));
        fields.filter(|(_, value)| !value.is_null()).collect()
    }
}

/// Whether a file that starts like this is a summary.
pub fn recognises(head: &[u8]) -> bool {
    const SUMMARY_FIELDS: [&str; 5] =
        ["presents", "frame_ms", "interval_start_s", "interval_end_s", "window"];
    let head = head.trim_ascii_start();
    let line_end = if head.contains(&b'\n') { b'\n' } else { b'\r' };
    let line = head.split(|&byte| byte == line_end).next().unwrap_or_default();
    // Checking the first byte avoids parsing and repairing a line of some other format.
    line.starts_with(b"{")
        && parse::<BTreeMap<String, IgnoredAny>>(line).is_ok_and(|fields| {
            !fields.contains_key("traceEvents")
                && SUMMARY_FIELDS.iter().chain(&["trace"]).any(|&field| fields.contains_key(field))
        })
}

/// Reads JSON, and takes the `NaN` and `Infinity` that Python and `printf` write for missing values.
/// Strings may hold control characters that were not escaped.
fn parse<T: DeserializeOwned>(line: &[u8]) -> serde_json::Result<T> {
    static STRING_OR_NO_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\]|\\.)*"|-?(?:NaN|nan|Infinity|inf|[NnIi][a-z]*$)"#)
            .expect("the pattern is valid")
    });
    let text = String::from_utf8_lossy(line);
    serde_json::from_str(&text).or_else(|error| {
        if error.is_eof() {
            return Err(error);
        }
        let repaired = STRING_OR_NO_NUMBER.replace_all(&text, |found: &Captures| {
            let escaped = |character: char| match character {
                ..' ' => format!("\\u{:04x}", u32::from(character)),
                _ => character.to_string(),
            };
            if found[0].starts_with('"') {
                found[0].chars().map(escaped).collect()
            } else {
                "null".to_owned()
            }
        });
        serde_json::from_str(&repaired)
    })
}

/// A last line that is cut short is skipped with a warning, as its writer may still be running.
pub fn read(mut stream: Stream, mut warn: impl FnMut(Problem)) -> Result<Vec<Line>, Problem> {
    let mut lines = Vec::new();
    let mut cut = None;
    while let Some(text) = stream.next_line()? {
        if text.is_empty() {
            continue;
        }
        if let Some(problem) = cut {
            return Err(problem);
        }
        match parse(text) {
            Ok(line) => lines.push(line),
            Err(error) if error.is_eof() => cut = Some(stream.malformed_line("it is cut short")),
            Err(error) => {
                let cause = error.to_string().replace("at line 1 column", "at column");
                return Err(stream.malformed_line(format!("not a summary: {cause}")));
            }
        }
    }
    if let Some(problem) = cut {
        warn(problem);
    }
    Ok(lines)
}

/// The last capture's line that names this trace.
pub fn capture_of(trace: &Path, lines: &[Line]) -> Option<Capture> {
    fn stem(path: &str) -> &str {
        let name = path.rsplit(['/', '\\']).next().unwrap_or(path);
        name.strip_suffix(".gz").unwrap_or(name)
    }
    let wanted = trace.to_string_lossy();
    let names_it =
        |line: &&Line| line.trace.as_deref().is_some_and(|name| stem(name) == stem(&wanted));
    let line = lines.iter().filter(|line| !line.is_interval()).rfind(names_it)?;
    Some(Capture {
        window: line.window.clone(),
        measures: line.measures(),
        identity: line.identity(),
    })
}

/// The summary files in the trace's folder, in order of name.
pub fn files_beside(trace: &Path) -> Vec<PathBuf> {
    let folder = trace.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let is_summary =
        |path: &PathBuf| path.to_string_lossy().ends_with("summary.jsonl") && path.is_file();
    let mut files: Vec<PathBuf> = paths.filter(is_summary).collect();
    files.sort();
    files
}
