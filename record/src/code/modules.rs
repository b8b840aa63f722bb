//! A cache of the modules that traced processes have loaded.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use funtrace_decoder::symbols::Binary;
use rustc_hash::FxHashMap;

use super::Module;
use crate::{Notice, Notices};

type PathAndBuildId = (Vec<u8>, Vec<u8>);
/// Each entry has a lock of its own, so that reading one module does not hold up the others.
type Entry = Arc<OnceLock<Option<Arc<Module>>>>;

/// The instrumented modules of any number of processes, each read once.
pub struct Modules {
    entries: Mutex<FxHashMap<PathAndBuildId, Entry>>,
    notices: Notices,
}

impl Default for Modules {
    fn default() -> Modules {
        Modules::new(Notices::new(|notice| {
            if let Notice::ModuleMissing { path } = notice {
                let path = path.display();
                crate::say(format_args!(
                    "{path} is gone or was replaced, so its functions cannot be found"
                ));
            }
        }))
    }
}

impl Modules {
    pub fn new(notices: Notices) -> Modules {
        Modules { entries: Mutex::default(), notices }
    }

    fn entries(&self) -> MutexGuard<'_, FxHashMap<PathAndBuildId, Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The files of the modules that have been read.
    pub fn binaries(&self) -> Vec<Arc<Binary>> {
        let entries = self.entries();
        entries.values().filter_map(|entry| Some(entry.get()?.as_ref()?.binary.clone())).collect()
    }

    /// The module that process `pid` has loaded from `path`, if it is instrumented and can be read.
    pub fn get(&self, path: &[u8], build_id: &[u8], pid: u32) -> Option<Arc<Module>> {
        let entry = self.entries().entry((path.to_vec(), build_id.to_vec())).or_default().clone();
        let path = Path::new(OsStr::from_bytes(path));
        entry.get_or_init(|| self.open(path, build_id, pid).map(Arc::new)).clone()
    }

    fn open(&self, path: &Path, build_id: &[u8], pid: u32) -> Option<Module> {
        if path.ends_with("libfuntrace.so") {
            return None;
        }
        if let Ok(module) = Module::open(path, Some(build_id)) {
            return module;
        }
        // The process may be in a container, or its executable may have been replaced. Only a
        // build-id can show that a file found elsewhere is the right one.
        if !build_id.is_empty() {
            for other in [format!("/proc/{pid}/root{}", path.display()), format!("/proc/{pid}/exe")]
            {
                if let Ok(Some(module)) = Module::open(Path::new(&other), Some(build_id)) {
                    return Some(module);
                }
            }
        }
        if !path.starts_with("/memfd:") {
            self.notices.send(Notice::ModuleMissing { path: path.to_owned() });
        }
        None
    }
}
