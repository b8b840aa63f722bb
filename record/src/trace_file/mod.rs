//! The FUNTRACE file that `run` and `snapshot` write.

mod open_file;
mod reservation;

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use funtrace_decoder::recording::is_recording;
use funtrace_decoder::symbols::Search;
use funtrace_decoder::{Recording, Selection};
use funtrace_format::chunk::{self, ChunkHeader};
use funtrace_format::settings;

use crate::environment::read_variable;
use crate::{Notice, Notices};
use open_file::OpenFile;
use reservation::Reservation;

/// The path that `-o` or else the environment gives, for the process `pid`.
pub fn output_path(chosen: Option<&Path>, pid: u32) -> PathBuf {
    let variable = read_variable(settings::OUTPUT);
    let pattern = match chosen {
        Some(path) => path.as_os_str(),
        None if variable.is_empty() => settings::DEFAULT_OUTPUT.as_ref(),
        None => &variable,
    };
    expand(pattern, pid, false)
}

fn expand(pattern: &OsStr, pid: u32, is_descendant: bool) -> PathBuf {
    let mut path = Vec::new();
    settings::write_output_path(&mut path, pattern.as_encoded_bytes(), pid.into(), is_descendant)
        .expect("a path is small");
    OsString::from_vec(path).into()
}

/// The file appears, in place of any older one, once its first snapshot is whole.
///
/// A file that someone else is writing, or has written since we began, is left alone. The trace
/// then goes to a path with our pid in it.
pub struct TraceFile {
    pub path: PathBuf,
    /// Where to look for the binaries that have the functions' names.
    pub search: Search,
    reservation: Reservation,
    /// `None` until there is a snapshot, unless the path is that of a pipe or a device.
    file: Option<OpenFile>,
    is_empty: bool,
    has_failed: bool,
    has_names: bool,
    /// `WARNINGS` chunks that wait for a first snapshot, or for room on the disk.
    unwritten_warnings: Vec<u8>,
    notices: Notices,
}

impl TraceFile {
    /// Fails if the file could not be written.
    pub fn open(path: PathBuf, notices: &Notices) -> anyhow::Result<TraceFile> {
        ensure!(path != *"-", "a trace needs a file; for stdout, write /dev/stdout");
        let mut trace = TraceFile {
            path,
            search: Search::default(),
            reservation: Reservation::default(),
            file: None,
            is_empty: true,
            has_failed: false,
            has_names: false,
            unwritten_warnings: Vec::new(),
            notices: notices.clone(),
        };
        trace.prepare().with_context(|| format!("cannot write {}", trace.path.display()))?;
        Ok(trace)
    }

    fn prepare(&mut self) -> io::Result<()> {
        if !funtrace_files::is_replaceable(&self.path) {
            self.file = Some(OpenFile::direct(&self.path)?);
            return Ok(());
        }
        match Reservation::of(&self.path) {
            Some(reservation) => self.reservation = reservation,
            None => {
                let path = self.change_path()?;
                self.notices.send(Notice::OutputInUse { path, substitute: self.path.clone() });
            }
        }
        OpenFile::check_writable(&self.path)
    }

    /// Returns the path that is given up.
    fn change_path(&mut self) -> io::Result<PathBuf> {
        let substitute = expand(self.path.as_os_str(), std::process::id(), true);
        self.reservation = Reservation::of(&substitute).ok_or(io::ErrorKind::ResourceBusy)?;
        Ok(std::mem::replace(&mut self.path, substitute))
    }

    /// Keeps what the file has, if that includes a snapshot of the process `pid`.
    pub fn continue_snapshots_of(&mut self, pid: u64) -> io::Result<()> {
        let is_of_process = |older: Recording| {
            let captures = older.summary(&Selection::default()).unwrap_or_default();
            let mut processes = captures.iter().flat_map(|capture| &capture.processes);
            processes.any(|&(other_pid, ..)| other_pid == pid)
        };
        if self.file.is_none()
            && is_uncompressed_recording(&self.path)
            && Recording::open(&self.path).is_ok_and(is_of_process)
        {
            self.file = OpenFile::existing(&self.path)?;
        }
        Ok(())
    }

    /// Whether we have written nothing.
    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    /// Whether some snapshots could not be written. The file says so, if it has room.
    pub fn is_incomplete(&self) -> bool {
        self.has_failed
    }

    /// Appends all of `snapshots` or none of them.
    pub fn append(&mut self, snapshots: &[u8]) -> anyhow::Result<()> {
        self.append_together(&[snapshots])
    }

    /// Appends all of `parts` or none of them.
    pub fn append_together(&mut self, parts: &[&[u8]]) -> anyhow::Result<()> {
        if parts.iter().all(|part| part.is_empty()) {
            return Ok(());
        }
        let written = self.write(parts);
        match &written {
            Ok(()) => self.is_empty = false,
            Err(error) if !self.has_failed => {
                self.has_failed = true;
                self.add_warning(&format!("part of the trace could not be written: {error}"));
            }
            Err(_) => {}
        }
        self.write_warnings();
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Puts `snapshots` before the others, which takes a copy of the file. Where that is impossible
    /// it appends them.
    pub fn prepend(&mut self, snapshots: &[u8]) -> anyhow::Result<()> {
        if let Some(file) = &mut self.file
            && file.is_still_at(&self.path)
            && file.prepend(&self.path, snapshots).is_ok()
        {
            return Ok(());
        }
        self.append(snapshots)
    }

    fn write(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        // If the file has been moved, deleted or overwritten, another is begun.
        self.file.take_if(|file| !file.is_still_at(&self.path));
        if let Some(file) = &mut self.file {
            return file.append(parts);
        }
        self.is_empty = true;
        if !self.reservation.is_free(&self.path) {
            let path = self.change_path()?;
            self.notices.send(Notice::OutputChanged { path, substitute: self.path.clone() });
        }
        self.file = Some(OpenFile::create(&self.path, parts)?);
        Ok(())
    }

    /// Tells the user, and every reader of the file, what the trace lacks.
    pub fn warn(&mut self, sentence: String) {
        self.add_warning(&sentence);
        self.write_warnings();
        self.notices.send(Notice::TraceWarning(sentence));
    }

    fn add_warning(&mut self, sentence: &str) {
        chunk::write(&mut self.unwritten_warnings, chunk::WARNINGS, sentence)
            .expect("a sentence is small");
    }

    fn write_warnings(&mut self) {
        if !self.is_empty
            && let Some(file) = &mut self.file
            && file.append(&[&self.unwritten_warnings]).is_ok()
        {
            self.unwritten_warnings.clear();
        }
    }

    /// Adds the names and lines that the snapshots need, so that the file outlives its binaries.
    pub fn embed_names(&mut self) -> anyhow::Result<()> {
        if self.has_names || !self.path.is_file() {
            return Ok(());
        }
        self.embed_names_of(&Recording::open(&self.path)?)
    }

    /// The same, given a smaller recording that has the addresses that this one has.
    pub fn embed_names_of(&mut self, recording: &Recording) -> anyhow::Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        if self.is_empty || !file.is_still_at(&self.path) {
            return Ok(());
        }
        let mut names = Vec::new();
        let already_told = recording.warnings();
        let mut search = self.search.clone();
        search.opened.extend(crate::process::search().opened);
        for warning in recording.write_symbols(&search, &mut names)? {
            if !already_told.contains(&warning) {
                self.notices.send(Notice::TraceWarning(warning));
            }
        }
        self.has_names = true;
        let path = self.path.display();
        file.append(&[&names]).with_context(|| format!("cannot add the functions' names to {path}"))
    }
}

fn is_uncompressed_recording(path: &Path) -> bool {
    let mut start = [0; size_of::<ChunkHeader>()];
    std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && is_recording(&start)
}
