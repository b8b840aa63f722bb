//! Where a command's result goes: stdout, or a file that is replaced only by a whole result.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat};
use tempfile::TempPath;

use crate::progress::Progress;

const BUFFER_BYTES: usize = 64 << 10;
/// Higher levels take twice as long and gain little on traces.
const GZIP_LEVEL: u32 = 2;

pub struct Destination {
    name: String,
    file: File,
    pending: Option<Pending>,
}

/// A file that is being written, and gets its `path` once it is whole.
struct Pending {
    path: PathBuf,
    /// Where the file system allows, it has no name meanwhile, so that a kill leaves nothing behind.
    draft: Option<TempPath>,
}

impl Destination {
    /// No path, or `-`, is stdout. The `input` is refused, under any of its names.
    pub fn open(path: Option<&Path>, input: &Path) -> Result<Destination> {
        let Some(path) = path.filter(|&path| path != "-") else {
            // `Stdout` would search all that we write for line ends.
            let file = io::stdout().as_fd().try_clone_to_owned().context("cannot write stdout")?;
            return Ok(Destination { name: "stdout".into(), file: file.into(), pending: None });
        };
        let name = path.display().to_string();
        let identity = |path| fs::metadata(path).map(|found| (found.dev(), found.ino())).ok();
        let is_input = identity(path).is_some() && identity(path) == identity(input);
        ensure!(!is_input, "{name} is the input; give the output another name");
        let (file, pending) = create(path).with_context(|| format!("cannot write {name}"))?;
        Ok(Destination { name, file, pending })
    }

    pub fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    /// Writes what `fill` makes, compressed if the name ends in `.gz`.
    pub fn write<T>(self, fill: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
        let Destination { name, file, pending } = self;
        // A pager may be at the other end of a pipe, and the terminal is its own.
        let is_file = file.metadata().is_ok_and(|metadata| metadata.is_file());
        let progress = is_file.then(|| Progress::start(format_args!("writing {name}")));
        let write = || {
            let mut out: Box<dyn Write> = match &progress {
                Some(progress) => Box::new(progress.counting(&file)),
                None => Box::new(&file),
            };
            let made = if name.ends_with(".gz") {
                let mut compressed = GzEncoder::new(out, Compression::new(GZIP_LEVEL));
                let made = buffered(&mut compressed, fill)?;
                compressed.finish()?;
                made
            } else {
                buffered(&mut out, fill)?
            };
            pending.map_or(Ok(()), |pending| pending.publish(&file))?;
            anyhow::Ok(made)
        };
        write().with_context(|| format!("cannot write {name}"))
    }
}

fn buffered<T>(out: &mut dyn Write, fill: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
    let made = fill(&mut out)?;
    out.flush()?;
    Ok(made)
}

fn create(path: &Path) -> io::Result<(File, Option<Pending>)> {
    let existing = fs::metadata(path).ok();
    let is_descriptor = ["/dev/stdout", "/dev/fd", "/proc"].iter().any(|dir| path.starts_with(dir));
    if is_descriptor || existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
        return Ok((File::options().append(true).open(path)?, None));
    }
    // A symbolic link stays one.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().unwrap_or(&path);
    fs::metadata(folder)?;
    let permissions = existing.map_or(Permissions::from_mode(0o666), |old| old.permissions());
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let nameless = rustix::fs::open(folder, flags, Mode::from_raw_mode(permissions.mode()));
    let (file, draft) = match nameless.map(File::from) {
        Ok(file) if descriptor_path(&file).exists() => (file, None),
        _ => {
            let (file, draft) = drafts().permissions(permissions).tempfile_in(folder)?.into_parts();
            (file, Some(draft))
        }
    };
    Ok((file, Some(Pending { path, draft })))
}

impl Pending {
    fn publish(self, file: &File) -> io::Result<()> {
        // A link cannot replace a file, so even a nameless one is renamed into place.
        let link = |name: &Path| {
            Ok(linkat(CWD, descriptor_path(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
        };
        let draft = match self.draft {
            Some(draft) => draft,
            None => {
                drafts().make_in(self.path.parent().unwrap_or(&self.path), link)?.into_temp_path()
            }
        };
        draft.persist(self.path).map_err(|failure| failure.error)
    }
}

fn drafts() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("funtrace-").suffix(".partial");
    builder
}

fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
