//! Writing a file so that it appears whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{self, Path, PathBuf};

use anyhow::Context;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat};
use tempfile::TempPath;

/// The permissions of a new file, before the umask.
const NEW_FILE_MODE: u32 = 0o666;
/// The kernel follows this many symbolic links in a path.
const MAX_LINKS: usize = 40;
/// A temporary name is this prefix, this many random characters, and this suffix. It is hidden,
/// so that programs which read all the files of a folder pass over it.
const NAME_PREFIX: &str = ".funtrace-";
const RANDOM_CHARACTERS: usize = 6;
const NAME_SUFFIX: &str = ".partial";

/// A file that takes the place of its target when it is published, and vanishes if it is dropped.
///
/// Until then the target stays as it is, and whoever is reading or running it keeps the old
/// contents even afterwards. A symbolic link is followed, and an older file's permissions are kept,
/// and its owner if we may. A device, a pipe or a descriptor such as `/dev/stdout` cannot be
/// replaced, so it is written directly.
pub struct Draft {
    file: File,
    state: State,
}

enum State {
    /// The file has no name yet, so that even a kill leaves nothing behind.
    Nameless { target: PathBuf },
    /// The file has a temporary name, because its file system cannot make a nameless one.
    Named { target: PathBuf, name: TempPath },
    /// The file is the target itself.
    Direct,
}

impl Draft {
    pub fn create(target: &Path) -> io::Result<Draft> {
        if !is_replaceable(target) {
            let file = File::options().append(true).open(target)?;
            return Ok(Draft { file, state: State::Direct });
        }
        let target = follow_links(target)?;
        let folder = folder_of(&target);
        // tempfile's error for a missing folder would name a file that the user never heard of.
        fs::metadata(folder)?;
        let old = fs::metadata(&target).ok();
        let mode = old.as_ref().map_or(NEW_FILE_MODE, |old| old.mode() & 0o777);
        let draft = match open_nameless(folder, mode) {
            Some(file) => Draft { file, state: State::Nameless { target } },
            None => {
                let mut names = temporary_names();
                let named = names.permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
                let (file, name) = named.into_parts();
                Draft { file, state: State::Named { target, name } }
            }
        };
        if let Some(old) = old {
            // This restores what the umask took. Some file systems have no permissions to set.
            let _ = draft.file.set_permissions(Permissions::from_mode(mode));
            // A service's seccomp filter may forbid this call, so it is made only when needed.
            if draft.file.metadata()?.uid() != old.uid() {
                let _ = fchown(&draft.file, Some(old.uid()), Some(old.gid()));
            }
        }
        Ok(draft)
    }

    /// The file to write. Unless the target is written directly, it can be read too.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Puts the file in the target's place, and returns it still open so that more can be appended.
    pub fn publish(self) -> io::Result<File> {
        match self.state {
            State::Nameless { target } => {
                // A link cannot replace a file, so this one gets a name first and is then renamed.
                let source = descriptor_path(&self.file);
                let link =
                    |name: &Path| Ok(linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
                temporary_names().make_in(folder_of(&target), link)?.persist(target)?;
            }
            State::Named { target, name } => name.persist(target)?,
            State::Direct => {}
        }
        Ok(self.file)
    }
}

/// Writes a whole file by way of a [`Draft`], and gives it exactly these permissions.
pub fn replace(path: &Path, contents: &[u8], permissions: Permissions) -> anyhow::Result<()> {
    let write = || {
        if !is_replaceable(path) {
            return fs::write(path, contents);
        }
        let draft = Draft::create(path)?;
        draft.file().write_all(contents)?;
        draft.file().set_permissions(permissions)?;
        draft.publish()?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Removes the drafts that a killed process has left in a folder that no other is writing to.
pub fn remove_drafts(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        // Older releases did not hide theirs.
        let shown = name.to_str().map(|name| name.trim_start_matches('.'));
        let random =
            shown.and_then(|name| name.strip_prefix(&NAME_PREFIX[1..])?.strip_suffix(NAME_SUFFIX));
        if random.is_some_and(|random| random.len() == RANDOM_CHARACTERS) {
            fs::remove_file(folder.join(name))?;
        }
    }
    Ok(())
}

/// The absolute path of the file that writing to `path` would reach, which need not exist.
pub fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(target) = path.read_link() else { return Ok(path) };
        path = folder_of(&path).join(target);
    }
    Err(rustix::io::Errno::LOOP.into())
}

/// Whether `path` is absent or a plain file, and not a device, a pipe or a descriptor.
pub fn is_replaceable(path: &Path) -> bool {
    let descriptors = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];
    let is_descriptor = descriptors.iter().any(|prefix| path.starts_with(prefix));
    let is_special = fs::metadata(path).is_ok_and(|metadata| !metadata.is_file());
    !is_descriptor && !is_special
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Fails without `/proc` too, because the file could then never be given a name.
fn open_nameless(folder: &Path, mode: u32) -> Option<File> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(folder, flags, Mode::from_raw_mode(mode)).ok()?);
    descriptor_path(&file).exists().then_some(file)
}

fn temporary_names() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(NAME_PREFIX).rand_bytes(RANDOM_CHARACTERS).suffix(NAME_SUFFIX);
    builder
}

fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{FileTypeExt, symlink};

    use super::*;

    fn draft_with(target: &Path, text: &str) -> Draft {
        let draft = Draft::create(target).unwrap();
        draft.file().write_all(text.as_bytes()).unwrap();
        draft
    }

    #[test]
    fn the_old_file_stays_until_the_draft_is_published_and_then_more_can_be_appended() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        fs::write(&path, "old").unwrap();
        drop(draft_with(&path, "abandoned"));
        let draft = draft_with(&path, "new");
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");

        draft.publish().unwrap().write_all(b" and more").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "new and more");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn links_and_permissions_are_kept() {
        let folder = tempfile::tempdir().unwrap();
        let [path, symbolic, hard] =
            ["out", "symbolic", "hard"].map(|name| folder.path().join(name));
        let mode = || fs::metadata(&path).unwrap().permissions().mode() & 0o777;
        replace(&path, b"old", Permissions::from_mode(0o662)).unwrap();
        symlink(&path, &symbolic).unwrap();
        fs::hard_link(&path, &hard).unwrap();

        draft_with(&symbolic, "new").publish().unwrap();
        assert!(symbolic.is_symlink());
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
        assert_eq!(fs::read_to_string(&hard).unwrap(), "old");
        assert_eq!(mode(), 0o662);
    }

    #[test]
    fn a_link_to_an_absent_file_is_followed_and_a_loop_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let [link, endless] = ["link", "endless"].map(|name| folder.path().join(name));
        symlink("absent", &link).unwrap();
        symlink("endless", &endless).unwrap();

        draft_with(&link, "new").publish().unwrap();
        assert_eq!(fs::read_to_string(folder.path().join("absent")).unwrap(), "new");
        assert!(Draft::create(&endless).is_err());
    }

    #[test]
    fn a_pipe_is_written_directly() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        rustix::fs::mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
        let mut reader = File::options().read(true).write(true).open(&pipe).unwrap();

        draft_with(&pipe, "text").publish().unwrap();
        assert!(fs::metadata(&pipe).unwrap().file_type().is_fifo());
        let mut text = [0; 4];
        io::Read::read_exact(&mut reader, &mut text).unwrap();
        assert_eq!(&text, b"text");
    }
}
