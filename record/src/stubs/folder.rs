//! The files of the stubs. A process needs one only to load it, but debuggers and our own probes
//! read it for as long as the process lives.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Context;
use funtrace_format::modules::segments;
use rustc_hash::FxHashSet;

use crate::process::{Live, Shared};

const SUFFIX: &str = ".funtrace-stubs.so";
/// The program may become another user, who must be able to open the files. Nobody may list them,
/// because they give away the addresses of the program's code.
const UNLISTABLE: u32 = 0o711;
const CLEAN_UP_PERIOD: Duration = Duration::from_secs(1);
/// A folder that is younger may belong to a funtrace that has yet to lock it.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

pub fn is_stub_object(path: &[u8]) -> bool {
    path.ends_with(SUFFIX.as_bytes())
}

/// The end of the name of the object that was made for `purpose`, to be loaded at `address`.
pub fn name_ending(purpose: u64, address: u64) -> String {
    format!(".{purpose:x}.{address:x}{SUFFIX}")
}

pub struct ObjectFolder {
    path: PathBuf,
    /// Its lock shows that the folder is in use.
    _handle: File,
    written: Mutex<Written>,
}

struct Written {
    /// Each with the process that it was made for.
    files: Vec<(PathBuf, u32)>,
    last_clean_up: Instant,
}

impl ObjectFolder {
    pub fn create(cache: &Path) -> anyhow::Result<ObjectFolder> {
        let parent = cache.join("stubs");
        let create = || -> std::io::Result<ObjectFolder> {
            fs::create_dir_all(&parent)?;
            fs::set_permissions(&parent, Permissions::from_mode(UNLISTABLE))?;
            remove_abandoned(&parent);
            let folder = tempfile::Builder::new().prefix("").rand_bytes(12).tempdir_in(&parent)?;
            let handle = File::open(folder.path())?;
            handle.set_permissions(Permissions::from_mode(UNLISTABLE))?;
            // Some file systems have no locks.
            let _ = handle.lock();
            // This is the path that the process's mappings will show.
            let path = folder.keep().canonicalize()?;
            let written = Written { files: Vec::new(), last_clean_up: Instant::now() };
            Ok(ObjectFolder { path, _handle: handle, written: Mutex::new(written) })
        };
        create().with_context(|| format!("cannot make a folder in {}", parent.display()))
    }

    fn written(&self) -> MutexGuard<'_, Written> {
        self.written.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the path of the new file, whose name has the `ending` of [`name_ending`].
    pub fn write(&self, pid: u32, ending: &str, image: &[u8]) -> anyhow::Result<PathBuf> {
        let write = || -> std::io::Result<PathBuf> {
            let mut file =
                tempfile::Builder::new().prefix("").suffix(ending).tempfile_in(&self.path)?;
            file.write_all(image)?;
            file.as_file().set_permissions(Permissions::from_mode(0o644))?;
            Ok(file.keep()?.1)
        };
        let path = write().with_context(|| format!("cannot write to {}", self.path.display()))?;
        self.written().files.push((path.clone(), pid));
        Ok(path)
    }

    /// Deletes the files of the processes that have ended, unless a forked child still has them.
    pub fn remove_unused(&self, living: &[Shared]) {
        let mut written = self.written();
        if written.last_clean_up.elapsed() < CLEAN_UP_PERIOD {
            return;
        }
        written.last_clean_up = Instant::now();
        let tables: Vec<_> = living.iter().filter_map(|process| process.modules().ok()).collect();
        let in_use: FxHashSet<&[u8]> =
            tables.iter().flat_map(|table| segments(table)).map(|segment| segment.path).collect();
        let is_unused = |(path, pid): &mut (PathBuf, u32)| {
            !in_use.contains(path.as_os_str().as_bytes()) && !Live::is_running(*pid)
        };
        for (path, _) in written.files.extract_if(.., is_unused) {
            let _ = fs::remove_file(path);
        }
    }

    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

impl Drop for ObjectFolder {
    fn drop(&mut self) {
        self.remove();
    }
}

/// Deletes the folders that a killed funtrace has left.
fn remove_abandoned(parent: &Path) {
    let is_abandoned = |path: &Path| -> Option<bool> {
        let folder = File::open(path).ok()?;
        let age = folder.metadata().ok()?.modified().ok()?.elapsed().ok()?;
        Some(age > ABANDONED_AFTER && folder.try_lock().is_ok())
    };
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if is_abandoned(&entry.path()) == Some(true) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
