//! Keeping a path for a file that is not written yet.

use std::fs::{self, File, TryLockError};
use std::hash::BuildHasher;
use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

use rustc_hash::FxBuildHasher;

#[derive(Default)]
pub struct Reservation {
    /// Bound to an abstract name that stands for the path. An empty file would do as well, but a
    /// kill would leave it behind.
    _socket: Option<UnixDatagram>,
    /// What the path held when it was reserved.
    older: Option<Version>,
}

/// Changes whenever a file is written or replaced.
#[derive(PartialEq)]
struct Version {
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl Version {
    fn at(path: &Path) -> Option<Version> {
        let file = fs::metadata(path).ok()?;
        let modified = (file.mtime(), file.mtime_nsec());
        Some(Version { inode: file.ino(), size: file.size(), modified })
    }
}

impl Reservation {
    /// `None` if another funtrace has reserved the path or is writing it.
    pub fn of(path: &Path) -> Option<Reservation> {
        let socket = match bind_name_of(path) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => return None,
            // Without the socket, the other writer is noticed later, by `is_free`.
            bound => bound.ok(),
        };
        (!is_locked(path)).then(|| Reservation { _socket: socket, older: Version::at(path) })
    }

    /// Whether the path holds nothing newer than the reservation, so that it may be replaced.
    pub fn is_free(&self, path: &Path) -> bool {
        let current = Version::at(path);
        current.is_none() || (current == self.older && !is_locked(path))
    }
}

fn bind_name_of(path: &Path) -> std::io::Result<UnixDatagram> {
    let path = funtrace_files::follow_links(path)?;
    let folder = fs::metadata(path.parent().unwrap_or(&path))?;
    let hash = FxBuildHasher.hash_one((folder.dev(), folder.ino(), path.file_name()));
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("funtrace-file-{hash:x}"))?)
}

fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}
