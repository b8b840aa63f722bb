//! Where a command's result goes: stdout, or a file that is replaced only by a whole result.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use funtrace_files::Draft;

use crate::progress::Progress;

const BUFFER_BYTES: usize = 64 << 10;
/// Higher levels take twice as long and gain little on traces.
const GZIP_LEVEL: u32 = 2;

pub struct Destination {
    name: String,
    output: Output,
}

enum Output {
    /// A copy of the descriptor, because `Stdout` would search all that we write for line ends.
    Stdout(File),
    File(Draft),
}

impl Destination {
    /// No path, or `-`, is stdout. The `input` is refused, under any of its names.
    pub fn open(path: Option<&Path>, input: &Path) -> Result<Destination> {
        let Some(path) = path.filter(|&path| path != "-") else {
            let stdout =
                io::stdout().as_fd().try_clone_to_owned().context("cannot write stdout")?;
            return Ok(Destination {
                name: "stdout".into(),
                output: Output::Stdout(stdout.into()),
            });
        };
        let name = path.display().to_string();
        let identity = |path| fs::metadata(path).map(|found| (found.dev(), found.ino())).ok();
        let is_input = identity(path).is_some() && identity(path) == identity(input);
        ensure!(!is_input, "{name} is the input; give the output another name");
        let draft = Draft::create(path).with_context(|| format!("cannot write {name}"))?;
        Ok(Destination { name, output: Output::File(draft) })
    }

    fn file(&self) -> &File {
        match &self.output {
            Output::Stdout(file) => file,
            Output::File(draft) => draft.file(),
        }
    }

    pub fn is_terminal(&self) -> bool {
        self.file().is_terminal()
    }

    /// Writes what `fill` makes, compressed if the name ends in `.gz`.
    pub fn write<T>(self, fill: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
        let failure = format!("cannot write {}", self.name);
        let result = self.fill_file(fill).with_context(|| failure.clone())?;
        if let Output::File(draft) = self.output {
            draft.publish().context(failure)?;
        }
        Ok(result)
    }

    fn fill_file<T>(&self, fill: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
        // A pipe gets no progress line, because a pager at its other end may be using the terminal.
        let is_file = self.file().metadata().is_ok_and(|metadata| metadata.is_file());
        let progress = is_file.then(|| Progress::start(format_args!("writing {}", self.name)));
        let mut out: Box<dyn Write> = match &progress {
            Some(progress) => Box::new(progress.counting(self.file())),
            None => Box::new(self.file()),
        };
        if !self.name.ends_with(".gz") {
            return buffered(&mut out, fill);
        }
        let mut compressed = GzEncoder::new(out, Compression::new(GZIP_LEVEL));
        let result = buffered(&mut compressed, fill)?;
        compressed.finish()?;
        Ok(result)
    }
}

fn buffered<T>(out: &mut dyn Write, fill: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
    let result = fill(&mut out)?;
    out.flush()?;
    Ok(result)
}
