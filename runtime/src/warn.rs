//! One line on stderr, which is all that a failure of ours may cost.

use alloc::vec::Vec;
use core::fmt;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use funtrace_format::buffer::Append;
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use rustix_futex_sync::OnceLock;

use crate::os::files::write_all;
use crate::os::syscalls::stderr;

/// The device and inode of the stderr that the program started with.
static FIRST_STDERR: OnceLock<(u64, u64)> = OnceLock::new();

pub fn remember_stderr() {
    if let Ok(stat) = rustix::fs::fstat(stderr()) {
        let _ = FIRST_STDERR.set((stat.st_dev, stat.st_ino));
    }
}

/// A daemon that closed its descriptors may have a database or a socket as number 2.
fn stderr_is_for_messages() -> bool {
    let Ok(stat) = rustix::fs::fstat(stderr()) else { return false };
    FIRST_STDERR.get() == Some(&(stat.st_dev, stat.st_ino))
        || FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice
        || rustix::fs::fcntl_getfl(stderr()).is_ok_and(|flags| flags.contains(OFlags::WRONLY))
}

pub fn warn(message: impl fmt::Display) {
    let mut line = Vec::new();
    let formatted = line.put_text(format_args!("funtrace: {message}\n")).is_ok();
    if stderr_is_for_messages() {
        let text: &[u8] = if formatted { &line } else { b"funtrace: out of memory\n" };
        let _ = write_all(stderr(), text);
    }
}

/// For a failure that could repeat with every thread.
pub struct WarnOnce(AtomicBool);

impl WarnOnce {
    pub const fn new() -> WarnOnce {
        WarnOnce(AtomicBool::new(false))
    }

    pub fn warn(&self, message: impl fmt::Display) {
        if !self.0.swap(true, Relaxed) {
            warn(message);
        }
    }
}

/// An error in words. `strerror` may allocate and take locks.
pub struct Cause(pub Errno);

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.0 {
            Errno::ACCESS | Errno::PERM => "permission denied",
            Errno::AGAIN => "resource limit reached",
            Errno::BUSY => "it is in use",
            Errno::DQUOT => "disk quota exceeded",
            Errno::FBIG => "file size limit reached",
            Errno::ISDIR => "is a directory",
            Errno::MFILE | Errno::NFILE => "too many open files",
            Errno::NOENT => "no such file or directory",
            Errno::NOMEM => "out of memory",
            Errno::NOSPC => "no space left on device",
            Errno::NOTDIR => "not a directory",
            Errno::NXIO | Errno::PIPE => "nothing is reading it",
            Errno::ROFS => "read-only file system",
            other => return write!(f, "errno {}", other.raw_os_error()),
        })
    }
}
