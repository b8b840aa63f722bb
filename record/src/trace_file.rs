//! The FUNTRACE file that `run` and `snapshot` write.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use funtrace_decoder::symbols::Search;
use funtrace_decoder::{Recording, Selection};
use funtrace_format::settings;

use crate::environment::read_variable;
use crate::{Notice, Notices};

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

/// An older file stays as it is until there is a snapshot to replace it with.
pub struct TraceFile {
    pub path: PathBuf,
    /// Where to look for the binaries that have the functions' names.
    pub search: Search,
    file: File,
    existed: bool,
    length: u64,
    has_names: bool,
    notices: Notices,
}

impl TraceFile {
    /// If another funtrace is writing that file, the one opened has our pid in its name.
    pub fn open(path: PathBuf, notices: &Notices) -> anyhow::Result<TraceFile> {
        ensure!(path != *"-", "a trace needs a file; for stdout, write /dev/stdout");
        let existed = path.exists();
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        if file.metadata()?.is_file() && matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            let own = expand(path.as_os_str(), std::process::id(), true);
            ensure!(own != path, "another funtrace is writing {}", path.display());
            notices.send(Notice::OutputInUse { path, substitute: own.clone() });
            return TraceFile::open(own, notices);
        }
        Ok(TraceFile {
            path,
            search: Search::default(),
            file,
            existed,
            length: 0,
            has_names: false,
            notices: notices.clone(),
        })
    }

    /// Keeps what the file has, if that is whole snapshots of the process `pid`.
    pub fn continue_snapshots_of(&mut self, pid: u64) -> io::Result<()> {
        let is_of_process = |older: Recording| {
            let captures = older.summary(&Selection::default()).unwrap_or_default();
            let mut processes = captures.iter().flat_map(|capture| &capture.processes);
            older.warnings().is_empty() && processes.any(|&(other_pid, ..)| other_pid == pid)
        };
        if self.file.metadata()?.is_file() && Recording::open(&self.path).is_ok_and(is_of_process) {
            self.length = self.file.seek(io::SeekFrom::End(0))?;
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Appends all of `chunks` or none of them.
    pub fn append(&mut self, mut chunks: impl Read) -> anyhow::Result<()> {
        match io::copy(&mut chunks, &mut self.file) {
            Ok(0) => {}
            Ok(written) => {
                self.length += written;
                // Pipes and devices have no length to set.
                let _ = self.file.set_len(self.length);
            }
            Err(error) => {
                let _ = self.file.set_len(self.length);
                let _ = self.file.seek(io::SeekFrom::Start(self.length));
                return Err(error).with_context(|| format!("cannot write {}", self.path.display()));
            }
        }
        Ok(())
    }

    /// Adds the names and lines that the snapshots need, so that the file outlives its binaries.
    pub fn embed_names(&mut self) -> anyhow::Result<()> {
        if self.has_names || !self.file.metadata()?.is_file() {
            return Ok(());
        }
        self.embed_names_of(&Recording::open(&self.path)?)
    }

    /// The same, given a smaller recording that has all the addresses that this one has.
    pub fn embed_names_of(&mut self, recording: &Recording) -> anyhow::Result<()> {
        let mut names = Vec::new();
        for warning in recording.write_symbols(&self.search, &mut names)? {
            self.notices.send(Notice::TraceWarning(warning));
        }
        self.has_names = true;
        self.append(&names[..])
    }
}

impl Drop for TraceFile {
    fn drop(&mut self) {
        if self.is_empty() && !self.existed {
            let _ = fs::remove_file(&self.path);
        }
    }
}
