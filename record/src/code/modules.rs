//! A cache of the modules that traced processes have loaded.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Instant, SystemTime};

use funtrace_decoder::symbols::Binary;
use rustc_hash::FxHashMap;

use super::Module;
use crate::stubs::is_stub_object;
use crate::{Notice, Notices};

/// Beyond this many, the modules that no process uses any more are forgotten, the stalest first.
const MAX_UNUSED: usize = 64;
/// The same for files that are not instrumented, which take next to no memory.
const MAX_UNINSTRUMENTED: usize = 4096;

/// A path, and what tells this file from others that were there: its build-id, or else its time.
type FileKey = (Vec<u8>, Vec<u8>, Option<SystemTime>, Hooks);

/// Where a module's hooks come from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Hooks {
    /// From the compiler, if it has any.
    Compiled,
    Patched,
}

#[derive(Default)]
struct Entry {
    /// Each has a lock of its own, so that reading one module does not hold up the others.
    module: Arc<OnceLock<Option<Arc<Module>>>>,
    last_use: Option<Instant>,
}

impl Entry {
    fn module(&self) -> Option<&Arc<Module>> {
        self.module.get()?.as_ref()
    }
}

/// The instrumented modules of any number of processes, each read once.
pub struct Modules {
    entries: Mutex<FxHashMap<FileKey, Entry>>,
    notices: Notices,
}

impl Modules {
    pub fn new(notices: Notices) -> Modules {
        Modules { entries: Mutex::default(), notices }
    }

    fn entries(&self) -> MutexGuard<'_, FxHashMap<FileKey, Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The files of the modules that have been read.
    pub fn binaries(&self) -> Vec<Arc<Binary>> {
        let entries = self.entries();
        entries.values().filter_map(|entry| Some(entry.module()?.binary.clone())).collect()
    }

    /// The module that process `pid` has loaded from `path`, if it is instrumented and can be read.
    pub fn get(&self, path: &[u8], build_id: &[u8], pid: u32, hooks: Hooks) -> Option<Arc<Module>> {
        let file = Path::new(OsStr::from_bytes(path));
        let time = || file.metadata().and_then(|metadata| metadata.modified()).ok();
        let key =
            (path.to_vec(), build_id.to_vec(), build_id.is_empty().then(time).flatten(), hooks);
        let module = {
            let mut entries = self.entries();
            let entry = entries.entry(key).or_default();
            entry.last_use = Some(Instant::now());
            let module = entry.module.clone();
            if module.get().is_none() {
                forget_unused(&mut entries);
            }
            module
        };
        module.get_or_init(|| self.open(file, build_id, pid, hooks).map(Arc::new)).clone()
    }

    fn open(&self, path: &Path, build_id: &[u8], pid: u32, hooks: Hooks) -> Option<Module> {
        if path.ends_with("libfuntrace.so") || is_stub_object(path.as_os_str().as_bytes()) {
            return None;
        }
        if let Ok(module) = Module::open_with(path, Some(build_id), hooks) {
            return module;
        }
        // The process may be in a container, or its executable may have been replaced. Only a
        // build-id can show that a file found elsewhere is the right one.
        if !build_id.is_empty() {
            for other in [format!("/proc/{pid}/root{}", path.display()), format!("/proc/{pid}/exe")]
            {
                if let Ok(Some(module)) =
                    Module::open_with(Path::new(&other), Some(build_id), hooks)
                {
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

/// A program that makes plugins as it runs would otherwise fill our memory with them.
fn forget_unused(entries: &mut FxHashMap<FileKey, Entry>) {
    let mut keep_newest = |count, is_candidate: fn(&Entry) -> bool| {
        let candidates = entries.values().filter(|entry| is_candidate(entry));
        let mut times: Vec<_> = candidates.map(|entry| entry.last_use).collect();
        times.sort_unstable();
        if let Some(&cutoff) = times.iter().rev().nth(count) {
            entries.retain(|_, entry| entry.last_use > cutoff || !is_candidate(entry));
        }
    };
    keep_newest(MAX_UNUSED, |entry| entry.module().is_some_and(|it| Arc::strong_count(it) == 1));
    keep_newest(MAX_UNINSTRUMENTED, |entry| matches!(entry.module.get(), Some(None)));
}
