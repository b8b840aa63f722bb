//! Finding the incidents in files and folders.
//!
//! Decoding a trace takes far longer than reading its line of `incidents.jsonl`, and the line
//! outlives the file. So only the files that no log lists are decoded.

mod file;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use funtrace_analysis::load::{Monitor, Problem, Stream};
use funtrace_analysis::text::units::counted;
use funtrace_decoder::recording::is_recording;
use funtrace_decoder::symbols::Search;
use funtrace_record::incidents::{Incident, LOG_NAME};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

pub use file::Source;
use file::{Contents, Entry};

/// Files are read in parallel, in batches of at most this many and about this size.
const FILES_IN_A_BATCH: usize = 256;
const BYTES_IN_A_BATCH: u64 = 32 << 20;

pub struct Found {
    pub incident: Incident,
    /// `None` if its file is deleted or damaged.
    pub source: Option<Source>,
}

pub struct Inputs<'a> {
    /// FUNTRACE files, logs, and folders that hold them at any depth.
    pub paths: &'a [PathBuf],
    pub search: &'a Search,
}

type Visit<'a> = &'a mut dyn FnMut(Found) -> anyhow::Result<()>;

impl Inputs<'_> {
    /// Whether the file is a log of `funtrace watch`, whatever it is called.
    pub fn is_log(path: &Path) -> bool {
        let first_line_parses = || -> Result<bool, Problem> {
            let monitor = Monitor::default();
            let stream = Stream::open(File::open(path)?, &monitor)?;
            let mut lines = serde_json::Deserializer::from_slice(stream.unread()).into_iter();
            Ok(!is_recording(stream.unread()) && matches!(lines.next(), Some(Ok(Incident { .. }))))
        };
        has_log_name(path) || (path.is_file() && first_line_parses().unwrap_or(false))
    }

    /// Visits every incident, and one that is there twice, twice. Returns a warning for each thing
    /// that cannot be read, which is an error if nothing else can be.
    pub fn for_each(&self, visit: Visit) -> anyhow::Result<Vec<String>> {
        funtrace_decoder::parallel::prepare();
        let mut reader = Reader {
            search: self.search,
            visit,
            batch: Vec::new(),
            batch_bytes: 0,
            folders: FxHashSet::default(),
            found_any: false,
            warnings: Vec::new(),
            deleted_files: 0,
            first_deleted: None,
        };
        for path in self.paths {
            if path.is_dir() {
                reader.read_folder(path)?;
            } else if Inputs::is_log(path) {
                reader.read_log(path, &mut BTreeSet::new())?;
            } else {
                reader.add(Entry::Given(path.clone()))?;
            }
        }
        reader.finish()
    }
}

/// The name of a log, which may have been rotated or compressed.
fn has_log_name(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(LOG_NAME.as_bytes()))
}

struct Reader<'a> {
    search: &'a Search,
    visit: Visit<'a>,
    batch: Vec<Entry>,
    batch_bytes: u64,
    /// Those that have been read. Symbolic links may lead to one again.
    folders: FxHashSet<PathBuf>,
    found_any: bool,
    warnings: Vec<String>,
    deleted_files: u64,
    first_deleted: Option<PathBuf>,
}

impl Reader<'_> {
    fn read_folder(&mut self, folder: &Path) -> anyhow::Result<()> {
        if !self.folders.insert(fs::canonicalize(folder).unwrap_or_else(|_| folder.to_owned())) {
            return Ok(());
        }
        let mut unlisted = visible_paths(folder).unwrap_or_else(|error| {
            self.warnings.push(format!("cannot read {}: {error}", folder.display()));
            BTreeSet::new()
        });
        let logs: Vec<PathBuf> =
            unlisted.extract_if(.., |path| has_log_name(path) && path.is_file()).collect();
        for log in logs {
            self.read_log(&log, &mut unlisted)?;
        }
        for path in unlisted {
            if path.is_dir() {
                self.read_folder(&path)?;
            } else if path.is_file() {
                self.add(Entry::InFolder(path))?;
            }
        }
        Ok(())
    }

    /// Takes the files that the log lists out of `unlisted`.
    fn read_log(&mut self, log: &Path, unlisted: &mut BTreeSet<PathBuf>) -> anyhow::Result<()> {
        let monitor = Monitor::default();
        let file = File::open(log).map_err(Problem::from);
        let mut stream = match file.and_then(|file| Stream::open(file, &monitor)) {
            Ok(stream) => stream,
            Err(problem) => {
                self.warnings.push(format!("{}: {problem}", log.display()));
                return Ok(());
            }
        };
        let mut bad_lines = 0;
        let mut first_problem = None;
        loop {
            let parsed = match stream.next_line() {
                Ok(None) => break,
                Ok(Some([])) => continue,
                Ok(Some(line)) => serde_json::from_str::<Incident>(&String::from_utf8_lossy(line)),
                Err(problem) => {
                    self.warnings.push(format!("{}: {problem}", log.display()));
                    break;
                }
            };
            match parsed {
                Ok(incident) => {
                    let path = file_beside(log, &incident.file);
                    unlisted.remove(&path);
                    self.add(Entry::Logged(path, incident.into()))?;
                }
                Err(error) => {
                    bad_lines += 1;
                    // serde_json ends its message with a position, which counts from this line.
                    let cause = error.to_string().replace(" at line 1 column ", " at column ");
                    first_problem.get_or_insert_with(|| stream.malformed_line(cause));
                }
            }
        }
        self.warnings.extend(first_problem.map(|problem| {
            format!("{}: {problem}; skipped {}", log.display(), counted(bad_lines, "damaged line"))
        }));
        Ok(())
    }

    fn add(&mut self, entry: Entry) -> anyhow::Result<()> {
        let bytes = entry.bytes_to_decode();
        if self.batch.len() == FILES_IN_A_BATCH || self.batch_bytes + bytes > BYTES_IN_A_BATCH {
            self.read_batch()?;
        }
        self.batch.push(entry);
        self.batch_bytes += bytes;
        Ok(())
    }

    fn read_batch(&mut self) -> anyhow::Result<()> {
        let search = self.search;
        let all: Vec<Contents> = self.batch.par_drain(..).map(|entry| entry.read(search)).collect();
        self.batch_bytes = 0;
        for Contents { found, warnings, deleted } in all {
            self.warnings.extend(warnings);
            if let Some(path) = deleted {
                self.deleted_files += 1;
                self.first_deleted.get_or_insert(path);
            }
            self.found_any |= !found.is_empty();
            found.into_iter().try_for_each(&mut self.visit)?;
        }
        Ok(())
    }

    fn finish(mut self) -> anyhow::Result<Vec<String>> {
        self.read_batch()?;
        if let Some(first) = &self.first_deleted {
            let first = first.display();
            self.warnings.push(match self.deleted_files {
                1 => format!("{first} has been deleted, so only its line in the log is left"),
                count => format!(
                    "{first} and {} have been deleted, so only their lines in the log are left",
                    counted(count - 1, "other file")
                ),
            });
        }
        match self.warnings.first() {
            Some(problem) if !self.found_any => anyhow::bail!("{problem}"),
            _ => Ok(self.warnings),
        }
    }
}

fn visible_paths(folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let mut paths = BTreeSet::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            paths.insert(entry.path());
        }
    }
    Ok(paths)
}

/// The file that a line names, which may have been compressed since.
fn file_beside(log: &Path, name: &str) -> PathBuf {
    let plain = log.with_file_name(Path::new(name).file_name().unwrap_or_default());
    let compressed = plain.with_added_extension("gz");
    if !plain.exists() && compressed.exists() { compressed } else { plain }
}
