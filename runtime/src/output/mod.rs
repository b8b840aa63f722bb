//! Where snapshots go: the supervisor, the process's output file, or a file named by the caller.

mod file;

use alloc::vec::Vec;
use core::ffi::CStr;

use funtrace_format::buffer::{Append, Lossy, OutOfMemory};
use funtrace_format::settings::write_output_path;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::hook_state;
use crate::os::syscalls::pid;
use crate::runtime::Runtime;
use crate::warn::{Cause, WarnOnce, warn};
pub use file::WriteMode;

/// Whether the process has a traced ancestor, and whether it has begun its file.
///
/// That must outlive `exec`, and an environment variable would show in the program's results. So it
/// is kept in the soft `RLIMIT_LOCKS`, which children inherit and Linux has ignored since 2.4.25.
pub struct Output {
    is_descendant: bool,
    is_begun: bool,
}

const MARK_SHIFT: u32 = 40;
const MARK: u64 = 0x46_5452;
const DESCENDANT: u64 = 1 << 32;
const BEGUN: u64 = 1 << 33;

impl Output {
    /// Reads the mark that an ancestor or an earlier program left, and leaves this process's.
    pub fn claim(runtime: &Runtime) -> Output {
        let left = getrlimit(Resource::Locks).current.filter(|value| value >> MARK_SHIFT == MARK);
        let output = match left {
            Some(value) if u64::from(value as u32) == pid() => {
                Output { is_descendant: value & DESCENDANT != 0, is_begun: value & BEGUN != 0 }
            }
            Some(_) => Output { is_descendant: true, is_begun: false },
            None => Output { is_descendant: pid() != runtime.first_pid, is_begun: false },
        };
        // A visitor writes no file.
        if !hook_state::is_visitor() {
            output.leave_mark();
        }
        output
    }

    fn leave_mark(&self) {
        let flags =
            (u64::from(self.is_descendant) * DESCENDANT) | (u64::from(self.is_begun) * BEGUN);
        let current = Some(MARK << MARK_SHIFT | flags | pid());
        let _ = setrlimit(Resource::Locks, Rlimit { current, ..getrlimit(Resource::Locks) });
    }

    /// The first snapshot replaces an older file, and later ones are appended.
    pub fn add(&mut self, runtime: &Runtime, snapshot: &[u8]) {
        let supervisor = runtime.settings.supervisor.as_ref();
        if supervisor.is_some_and(|supervisor| supervisor.send_snapshot(snapshot).is_ok()) {
            return;
        }
        let Ok(path) = self.path(runtime) else { return warn("no memory to write a snapshot") };
        let Ok(path) = CStr::from_bytes_until_nul(&path) else { return };
        let mode = if self.is_begun { WriteMode::Append } else { WriteMode::Replace };
        if write(path, mode, snapshot) {
            self.is_begun = true;
            self.leave_mark();
        }
    }

    fn path(&self, runtime: &Runtime) -> Result<Vec<u8>, OutOfMemory> {
        let settings = &runtime.settings;
        let mut path = Vec::new();
        if let Some(directory) = &settings.start_directory
            && !settings.output_pattern.starts_with(b"/")
        {
            path.put(&directory[..])?;
            path.put("/")?;
        }
        // A supervisor that has gone had the plain name, and its file must stay.
        let is_descendant = self.is_descendant || settings.supervisor.is_some();
        write_output_path(&mut path, &settings.output_pattern, pid(), is_descendant)?;
        path.put("\0")?;
        Ok(path)
    }
}

/// Writes the whole snapshot or none of it, and says why not. If funtrace is writing that file, as
/// `run` may be, the snapshot goes to one with our pid in its name.
pub fn write(path: &CStr, mode: WriteMode, snapshot: &[u8]) -> bool {
    static IN_USE: WarnOnce = WarnOnce::new();
    let mut substitute = Vec::new();
    let mut path = path;
    let mut outcome = file::write(path, mode, snapshot);
    if outcome == Err(Errno::BUSY)
        && write_output_path(&mut substitute, path.to_bytes(), pid(), true).is_ok()
        && substitute.put("\0").is_ok()
        && let Ok(substitute) = CStr::from_bytes_with_nul(&substitute)
    {
        IN_USE.warn(format_args!(
            "{} is in use, so the snapshot goes to {}",
            Lossy(path.to_bytes()),
            Lossy(substitute.to_bytes())
        ));
        path = substitute;
        outcome = file::write(path, mode, snapshot);
    }
    if let Err(error) = outcome {
        warn(format_args!("cannot write {}: {}", Lossy(path.to_bytes()), Cause(error)));
    }
    outcome.is_ok()
}
