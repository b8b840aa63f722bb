//! The binaries of a running process that cannot be reached by their paths from outside it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use funtrace_format::modules::{Segment, segments};

use super::elf::ElfFile;
use super::search::under;
use super::{Binary, Search};

/// Beyond this many, a binary has names only if it can be found when they are needed.
const MAX_OPENED: usize = 1024;

impl Search {
    /// Opens now the modules in this table that only the process can lead to: those in a container,
    /// and an executable that was replaced. They then have names even after it has ended.
    pub fn open_modules_of(&mut self, pid: u32, module_table: &[u8]) {
        let process = PathBuf::from(format!("/proc/{pid}"));
        for Segment { path, build_id, .. } in segments(module_table).filter(Segment::is_loaded) {
            let path = Path::new(OsStr::from_bytes(path));
            if self.opened.len() >= MAX_OPENED
                || self.find_opened(path, build_id).is_some()
                || is_reachable(&process, path, build_id)
            {
                continue;
            }
            let inside = Search { process: Some(process.clone()), ..Search::default() };
            self.opened.extend(Binary::open_path(path, Some(build_id), &inside).map(Arc::new));
        }
    }
}

fn is_reachable(process: &Path, path: &Path, build_id: &[u8]) -> bool {
    if !build_id.is_empty() {
        return ElfFile::open(path).is_ok_and(|file| file.is_build(build_id));
    }
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(path) == identity(&under(&process.join("root"), path))
}
