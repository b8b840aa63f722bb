//! A file that has only whole writes in it.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use funtrace_files::Draft;

/// Unless it is written directly, the file is locked, which tells runtimes to leave it alone.
pub struct OpenFile {
    file: File,
    length: u64,
    /// It is a pipe, a device or a descriptor, which cannot be replaced.
    is_direct: bool,
}

impl OpenFile {
    pub fn direct(path: &Path) -> io::Result<OpenFile> {
        let file = File::options().append(true).open(path)?;
        Ok(OpenFile { length: file.metadata()?.len(), file, is_direct: true })
    }

    /// Opens a file to add to it. `None` if another funtrace is writing it.
    pub fn existing(path: &Path) -> io::Result<Option<OpenFile>> {
        let file = File::options().append(true).open(path)?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Ok(None);
        }
        Ok(Some(OpenFile { length: file.metadata()?.len(), file, is_direct: false }))
    }

    /// Whether [`OpenFile::create`] has a chance. It changes nothing.
    pub fn check_writable(path: &Path) -> io::Result<()> {
        match File::options().append(true).open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Draft::create(path).map(drop),
            opened => opened.map(drop),
        }
    }

    /// Makes a file of `parts`. An older one stays until they are all written.
    pub fn create(path: &Path, parts: &[&[u8]]) -> io::Result<OpenFile> {
        use ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
        let replaced = OpenFile::replace(path, |mut file| {
            parts.iter().try_for_each(|part| file.write_all(part))
        });
        match replaced.as_ref().map_err(io::Error::kind) {
            // The folder is not ours to change, or the file is mounted there, as in a container.
            Err(PermissionDenied | ReadOnlyFilesystem | ResourceBusy) if path.exists() => {
                OpenFile::overwrite(path, parts)
            }
            _ => replaced,
        }
    }

    fn replace(path: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<OpenFile> {
        let draft = Draft::create(path)?;
        fill(draft.file())?;
        // Some file systems have no locks.
        let _ = draft.file().try_lock();
        let length = draft.file().metadata()?.len();
        Ok(OpenFile { file: draft.publish()?, length, is_direct: false })
    }

    fn overwrite(path: &Path, parts: &[&[u8]]) -> io::Result<OpenFile> {
        let mut open = OpenFile::existing(path)?.ok_or(ErrorKind::ResourceBusy)?;
        if open.length > 0 {
            // This proves that there is room, before the older contents go.
            open.append(parts)?;
            open.file.set_len(0)?;
            open.length = 0;
        }
        open.append(parts)?;
        Ok(open)
    }

    /// Whether `path` still names this file, and nobody else has written to it.
    pub fn is_still_at(&self, path: &Path) -> bool {
        let is_same = || -> io::Result<bool> {
            let ours = self.file.metadata()?;
            let named = fs::metadata(path)?;
            Ok((named.dev(), named.ino(), named.len()) == (ours.dev(), ours.ino(), self.length))
        };
        self.is_direct || is_same().unwrap_or(false)
    }

    /// Appends all of `parts` or none of them.
    pub fn append(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        let written = parts.iter().try_for_each(|part| self.file.write_all(part));
        if written.is_ok() {
            self.length += parts.iter().map(|part| part.len() as u64).sum::<u64>();
        } else if !self.is_direct {
            // A direct file may be the program's own stdout, and so have its output too.
            let _ = self.file.set_len(self.length);
            let _ = self.file.seek(SeekFrom::Start(self.length));
        }
        written
    }

    /// Replaces the file with a copy that has `bytes` at its start.
    pub fn prepend(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        if self.is_direct {
            return Err(ErrorKind::Unsupported.into());
        }
        *self = OpenFile::replace(path, |mut copy| {
            copy.write_all(bytes)?;
            io::copy(&mut File::open(path)?, &mut copy).map(drop)
        })?;
        Ok(())
    }
}
