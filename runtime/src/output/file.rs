//! Writing a snapshot to a file, so that neither a full disk nor a kill costs an earlier one.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::fmt;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use funtrace_format::buffer::{Append, zeroed};
use rustix::fd::{AsRawFd, OwnedFd};
use rustix::fs::{self, AtFlags, CWD, FileType, FlockOperation, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};

use crate::clock;
use crate::os::files::write_all;

const FOR_APPENDING: OFlags =
    OFlags::WRONLY.union(OFlags::APPEND).union(OFlags::CLOEXEC).union(OFlags::NOCTTY);
const NEW_FILE_MODE: Mode = Mode::from_raw_mode(0o666);
/// The kernel follows this many symbolic links in a path.
const MAX_LINKS: usize = 40;

#[derive(Clone, Copy, PartialEq)]
pub enum WriteMode {
    Append,
    Replace,
}

/// Writes the whole snapshot or none of it. Fails with `BUSY` if funtrace is writing the file.
pub fn write(path: &CStr, mode: WriteMode, snapshot: &[u8]) -> Result<()> {
    // Without NONBLOCK, a FIFO that nothing reads would hang the program.
    let file = match fs::open(path, FOR_APPENDING | OFlags::NONBLOCK, Mode::empty()) {
        Err(Errno::NOENT) => return create(path, snapshot),
        opened => opened?,
    };
    fs::fcntl_setfl(&file, FOR_APPENDING)?;
    if FileType::from_raw_mode(fs::fstat(&file)?.st_mode) != FileType::RegularFile {
        return write_all(&file, snapshot);
    }
    if fs::flock(&file, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK) {
        return Err(Errno::BUSY);
    }
    let written = write_locked(path, &file, mode, snapshot);
    // Closing would not unlock it if the program has forked meanwhile.
    let _ = fs::flock(&file, FlockOperation::Unlock);
    written
}

fn create(path: &CStr, snapshot: &[u8]) -> Result<()> {
    match replace(path, None, snapshot) {
        Err(error) if !is_lack_of_room(error) => {
            append(&fs::open(path, FOR_APPENDING | OFlags::CREATE, NEW_FILE_MODE)?, snapshot)
        }
        replaced => replaced,
    }
}

fn write_locked(path: &CStr, file: &OwnedFd, mode: WriteMode, snapshot: &[u8]) -> Result<()> {
    let older = fs::fstat(file)?;
    // An empty file has nothing to protect, and the caller may have it open, as from `mkstemp`.
    if mode == WriteMode::Append || older.st_size == 0 {
        return append(file, snapshot);
    }
    match replace(path, Some(&older), snapshot) {
        // The folder is not ours to change, or the file is mounted there, as in a container.
        Err(error) if !is_lack_of_room(error) => {
            // This proves that there is room, before the older contents go.
            append(file, snapshot)?;
            fs::ftruncate(file, 0)?;
            append(file, snapshot)
        }
        replaced => replaced,
    }
}

fn is_lack_of_room(error: Errno) -> bool {
    matches!(error, Errno::NOSPC | Errno::DQUOT | Errno::FBIG)
}

/// A kill or an `exec` may still leave part of the snapshot, which readers skip.
fn append(file: &OwnedFd, snapshot: &[u8]) -> Result<()> {
    let size = fs::fstat(file)?.st_size as u64;
    write_all(file, snapshot).inspect_err(|_| {
        let _ = fs::ftruncate(file, size);
    })
}

/// Writes a draft in the same folder, and renames it when it is whole.
fn replace(path: &CStr, older: Option<&Stat>, snapshot: &[u8]) -> Result<()> {
    // In a sandbox that lets no draft go, each snapshot would leave one behind.
    static HAS_LEFT_A_DRAFT: AtomicBool = AtomicBool::new(false);
    if HAS_LEFT_A_DRAFT.load(Relaxed) {
        return Err(Errno::PERM);
    }
    let target = follow_links(path)?;
    let folder = folder_of(&target);
    let name = Path::new(folder, format_args!("funtrace-{:x}.partial", clock::now().0))?;
    let fill = |draft: &OwnedFd| {
        if let Some(older) = older {
            if fs::fstat(draft)?.st_uid != older.st_uid {
                return Err(Errno::PERM);
            }
            fs::fchmod(draft, Mode::from_raw_mode(older.st_mode & 0o777))?;
        }
        write_all(draft, snapshot)
    };
    let filled = match open_nameless(folder) {
        Ok((draft, source)) => fill(&draft)
            .and_then(|()| fs::linkat(CWD, source.get(), CWD, name.get(), AtFlags::SYMLINK_FOLLOW)),
        Err(_) => {
            let flags = FOR_APPENDING | OFlags::CREATE | OFlags::EXCL;
            fill(&fs::open(name.get(), flags, NEW_FILE_MODE)?)
        }
    };
    filled.and_then(|()| fs::rename(name.get(), target.get())).inspect_err(|_| {
        let is_left = fs::unlink(name.get()).is_err_and(|error| error != Errno::NOENT);
        HAS_LEFT_A_DRAFT.fetch_or(is_left, Relaxed);
    })
}

/// A file that a kill does not leave behind, and the path from which it can be linked.
fn open_nameless(folder: &[u8]) -> Result<(OwnedFd, Path)> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = fs::open(Path::new(folder, ".")?.get(), flags, NEW_FILE_MODE)?;
    // The thread of a signalled snapshot has descriptors of its own.
    let source = Path::new(b"/proc/thread-self/fd/", file.as_raw_fd())?;
    fs::stat(source.get())?;
    Ok((file, source))
}

/// The file that writing to `path` would reach. A descriptor, such as `/dev/stdout`, is refused.
fn follow_links(path: &CStr) -> Result<Path> {
    let mut path = Path::new(path.to_bytes(), "")?;
    let mut buffer = zeroed::<u8>(libc::PATH_MAX as usize).map_err(|_| Errno::NOMEM)?;
    for _ in 0..MAX_LINKS {
        if path.0.starts_with(b"/proc/") || path.0.starts_with(b"/dev/fd/") {
            return Err(Errno::PERM);
        }
        let Ok(length) = fs::readlinkat_raw(CWD, path.get(), &mut buffer[..]) else {
            return Ok(path);
        };
        let link = &buffer[..length];
        let mut target = Vec::new();
        let folder = if link.starts_with(b"/") { &[] } else { folder_of(&path) };
        target.put(folder).and_then(|()| target.put(link)).map_err(|_| Errno::NOMEM)?;
        path = Path::new(&target, "")?;
    }
    Err(Errno::LOOP)
}

/// The part up to the last slash and with it, which may be empty.
fn folder_of(path: &Path) -> &[u8] {
    &path.0[..path.0.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1)]
}

/// Bytes that end with a NUL.
struct Path(Vec<u8>);

impl Path {
    fn new(start: &[u8], end: impl fmt::Display) -> Result<Path> {
        let mut bytes = Vec::new();
        let built = bytes.put(start).and_then(|()| bytes.put_text(format_args!("{end}\0")));
        built.map(|()| Path(bytes)).map_err(|_| Errno::NOMEM)
    }

    fn get(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }
}
