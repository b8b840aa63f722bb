//! The folder of incidents, which never grows past its size.

mod listing;
mod log;
mod name;
#[cfg(test)]
mod tests;

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use funtrace_files::Draft;
use rustc_hash::FxHashSet;

use super::Incident;
use listing::Listing;
use log::Log;
use name::{IncidentFile, file_name};

pub const LOG_NAME: &str = "incidents.jsonl";
/// Files are counted in whole blocks, so that `du` agrees with the limit too.
const BLOCK_BYTES: u64 = 4096;
/// How much one more name can add to the folder's own size.
const FOLDER_GROWTH_BYTES: u64 = 2 * BLOCK_BYTES;
const MIN_SIZE: u64 = 32 << 10;
/// This bounds our memory, and the time that it takes to list the folder.
const MAX_FILES: usize = 100_000;
/// The folder is listed again once this fraction of it has changed, so that each change bears a
/// constant share of the cost.
const RELIST_FRACTION: usize = 16;
/// The log is trimmed by half when it takes this fraction of the capacity.
const LOG_FRACTION: u64 = 4;
/// A `watch` that was killed a moment ago may not have let go of the folder yet.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
const LOCK_RETRY_PERIOD: Duration = Duration::from_millis(20);

pub struct Folder {
    path: PathBuf,
    max_size: u64,
    /// The folder itself, which is locked.
    locked: File,
    /// It lacks the files that were saved since it was read.
    listing: Listing,
    changes_since_listing: usize,
    /// The number of our files, and the space that they take.
    files: usize,
    files_space: u64,
    next_serial: u64,
}

/// An incident that is on disk and in the log.
#[derive(Clone, Debug)]
pub struct Saved {
    pub path: PathBuf,
    /// Its JSON, with the newline.
    pub line: String,
}

fn space_for(bytes: u64) -> u64 {
    bytes.next_multiple_of(BLOCK_BYTES)
}

impl Folder {
    /// Makes the folder, or carries on in it. Others' files count towards `max_size`, but for no
    /// more than half of it.
    pub fn open(path: &Path, max_size: u64) -> anyhow::Result<Folder> {
        ensure!(max_size >= MIN_SIZE, "incidents need at least {} KiB", MIN_SIZE >> 10);
        Folder::lock_and_tidy(path, max_size)
            .with_context(|| format!("cannot keep incidents in {}", path.display()))
    }

    fn lock_and_tidy(path: &Path, max_size: u64) -> io::Result<Folder> {
        fs::create_dir_all(path)?;
        let mut folder = Folder {
            path: path.to_owned(),
            max_size,
            locked: lock(path)?,
            listing: Listing::default(),
            changes_since_listing: 0,
            files: 0,
            files_space: 0,
            next_serial: 0,
        };
        funtrace_files::remove_drafts(path)?;
        folder.relist()?;
        // The size may be smaller than it was last time.
        let log = folder.open_log(0)?;
        folder.make_room(space_for(log.length()))?;
        Ok(folder)
    }

    /// Writes `trace`, and then the incident's line. After a failure there is neither.
    pub fn save(&mut self, incident: Incident, trace: &[u8]) -> anyhow::Result<Saved> {
        if !self.path.exists() {
            *self = Folder::open(&self.path, self.max_size)?;
        }
        self.write(incident, trace)
            .with_context(|| format!("cannot save an incident in {}", self.path.display()))
    }

    fn write(&mut self, mut incident: Incident, trace: &[u8]) -> anyhow::Result<Saved> {
        let size = trace.len() as u64;
        incident.file = file_name(&incident, self.next_serial, size);
        let saved = Saved { path: self.path.join(&incident.file), line: incident.to_line() + "\n" };
        self.relist_if_due()?;
        let line_length = saved.line.len() as u64;
        let needed = space_for(size) + space_for(line_length);
        ensure!(needed <= self.capacity()?, "its {size} bytes do not fit the folder's size limit");
        let mut log = self.open_log(needed)?;
        self.make_room(space_for(size) + space_for(log.length() + line_length))?;

        let draft = Draft::create(&saved.path)?;
        draft.file().write_all(trace)?;
        draft.publish()?;
        log.append(&saved.line).inspect_err(|_| {
            let _ = fs::remove_file(&saved.path);
        })?;
        self.files += 1;
        self.files_space += space_for(size);
        self.changes_since_listing += 1;
        self.next_serial += 1;
        Ok(saved)
    }

    /// Opens the log, which is done for each incident so that users may rotate it. It is trimmed if
    /// it has more than its share, or leaves less than `needed` bytes of the capacity.
    fn open_log(&mut self, needed: u64) -> io::Result<Log> {
        let mut log = Log::open(self.path.join(LOG_NAME))?;
        let capacity = self.capacity()?;
        let max_length = (capacity / LOG_FRACTION).min(capacity.saturating_sub(needed));
        if log.length() > max_length {
            let mut new_length = max_length / 2;
            // For a moment both logs exist. If the older is too large alone, that cannot be helped.
            if let Some(room) = capacity.checked_sub(space_for(log.length())) {
                new_length = new_length.min(room);
                self.make_room(space_for(log.length()) + space_for(new_length))?;
            }
            self.relist()?;
            let names: FxHashSet<_> = self.listing.ours.iter().map(|file| &file.name[..]).collect();
            log.trim(new_length, |name| names.contains(name))?;
        }
        Ok(log)
    }

    /// The space that our files and the log may take together, in whole blocks.
    fn capacity(&self) -> io::Result<u64> {
        let others = self.listing.others_space.min(self.max_size / 2);
        let own_size = self.locked.metadata()?.len() + FOLDER_GROWTH_BYTES;
        Ok(self.max_size.saturating_sub(others + own_size) / BLOCK_BYTES * BLOCK_BYTES)
    }

    /// Deletes our files until they leave `needed` bytes of the capacity, or none is left.
    fn make_room(&mut self, needed: u64) -> io::Result<()> {
        while self.files >= MAX_FILES || self.files_space + needed > self.capacity()? {
            if self.relist_if_due()? {
                continue;
            }
            match self.listing.ours.pop() {
                Some(file) => self.delete(&file)?,
                None if self.changes_since_listing > 0 => self.relist()?,
                None => break,
            }
        }
        Ok(())
    }

    fn delete(&mut self, file: &IncidentFile) -> io::Result<()> {
        let path = self.path.join(&file.name);
        // Someone may have moved or overwritten it since it was listed.
        let is_ours = fs::symlink_metadata(&path).is_ok_and(|found| found.len() == file.size);
        match if is_ours { fs::remove_file(&path) } else { Ok(()) } {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        self.files -= 1;
        self.files_space -= space_for(file.size);
        self.changes_since_listing += 1;
        Ok(())
    }

    fn relist_if_due(&mut self) -> io::Result<bool> {
        let is_due = self.changes_since_listing > self.listing.entries / RELIST_FRACTION;
        if is_due {
            self.relist()?;
        }
        Ok(is_due)
    }

    fn relist(&mut self) -> io::Result<()> {
        self.listing = Listing::read(&self.path)?;
        self.changes_since_listing = 0;
        let ours = &self.listing.ours;
        self.files = ours.len();
        self.files_space = ours.iter().map(|file| space_for(file.size)).sum();
        self.next_serial = ours.iter().map(|file| file.serial + 1).fold(self.next_serial, u64::max);
        Ok(())
    }
}

fn lock(path: &Path) -> io::Result<File> {
    let folder = File::open(path)?;
    let start = Instant::now();
    // Any other error means that the file system has no locks.
    while let Err(TryLockError::WouldBlock) = folder.try_lock() {
        if start.elapsed() > LOCK_TIMEOUT {
            return Err(io::Error::other("another `funtrace watch` is using that folder"));
        }
        thread::sleep(LOCK_RETRY_PERIOD);
    }
    Ok(folder)
}
