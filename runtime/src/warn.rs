//! One line on stderr, which is all that a failure of ours may cost.

use alloc::vec::Vec;
use core::fmt;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use funtrace_format::buffer::Append;
use funtrace_seccomp::FORBIDDEN;
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix_futex_sync::OnceLock;

use crate::os::files::{birth_time, write_all};
use crate::os::syscalls::stderr;

const NO_MEMORY: &[u8] = b"funtrace: a warning was lost, because no memory could be mapped\n";

/// The stderr that the program started with.
static FIRST_STDERR: OnceLock<FileIdentity> = OnceLock::new();

struct FileIdentity {
    device_and_inode: (u64, u64),
    /// A new file often gets the inode of one that was just deleted.
    birth: Option<(i64, u32)>,
}

impl FileIdentity {
    fn of_stderr() -> Option<FileIdentity> {
        let stat = rustix::fs::fstat(stderr()).ok()?;
        let is_file = FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile;
        let birth = is_file.then(|| birth_time(stderr())).flatten();
        Some(FileIdentity { device_and_inode: (stat.st_dev, stat.st_ino), birth })
    }
}

pub fn remember_stderr() {
    if let Some(identity) = FileIdentity::of_stderr() {
        let _ = FIRST_STDERR.set(identity);
    }
}

/// A daemon that closed its descriptors may have a data file, a device or a socket as number 2.
fn is_first_stderr() -> bool {
    FIRST_STDERR.get().zip(FileIdentity::of_stderr()).is_some_and(|(first, now)| {
        first.device_and_inode == now.device_and_inode
            && first.birth.zip(now.birth).is_none_or(|(first, now)| first == now)
    })
}

pub fn warn(message: impl fmt::Display) {
    if !is_first_stderr() {
        return;
    }
    let mut line = Vec::new();
    let formatted = line.put_text(format_args!("funtrace: {message}\n")).is_ok();
    let _ = write_all(stderr(), if formatted { &line } else { NO_MEMORY });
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
            FORBIDDEN => "the program's seccomp filter forbids it",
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
