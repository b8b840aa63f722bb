//! A FUNTRACE file, and how its snapshots become a [`Trace`].
//!
//! `parse` splits the file into snapshots, `select` drops the unwanted ones, and `join` lines up
//! what they hold of each thread. `threads` then feeds the events to the call reconstructor, and
//! `timeline` assembles the result.

mod address_space;
mod bytes;
mod embedded;
mod export;
mod followed_call;
mod ftrace_text;
mod functions;
mod identity;
mod join;
mod older_calls;
mod parse;
mod patched;
mod ring_copy;
mod select;
#[cfg(test)]
mod tests;
mod threads;
mod timeline;
mod watch;

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::ControlFlow;
use std::path::Path;

use flate2::read::MultiGzDecoder;
use funtrace_format::chunk;
use memmap2::Mmap;

use crate::Trace;
use crate::sums::CallSums;
use crate::symbols::Search;
use bytes::Bytes;
pub use ftrace_text::schedule_of_text;
use parse::Contents;
pub use parse::{Problem, is_recording};
pub use select::{CaptureSummary, Selection, ThreadSummary};
pub use watch::{Sample, Watcher};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{file}: {problem}")]
    Invalid { file: String, problem: Problem },
    #[error("cannot read {file}: {cause}")]
    Unreadable { file: String, cause: io::Error },
    #[error(transparent)]
    Output(io::Error),
}

/// A compressed or piped file is read into memory, up to this size.
pub const MAX_IN_MEMORY: u64 = 16 << 30;

pub struct Recording {
    name: String,
    bytes: Bytes,
    captures: usize,
    has_probes: bool,
}

impl Recording {
    /// Opens a file or a pipe, gzipped or not.
    pub fn open(path: &Path) -> Result<Recording, Error> {
        let name = path.display().to_string();
        let unreadable = |cause| Error::Unreadable { file: name.clone(), cause };
        let file = File::open(path).map_err(unreadable)?;
        // SAFETY: as with any mapped input, cutting the file short meanwhile ends us with SIGBUS.
        match unsafe { Mmap::map(&file) } {
            Ok(mapped) if !mapped.is_empty() => Recording::new(name, Bytes::mapped(mapped)),
            _ => {
                let (bytes, outcome) = read_whole(file);
                outcome.map_err(unreadable)?;
                Recording::new(name, Bytes::InMemory(bytes))
            }
        }
    }

    /// `name` is for messages.
    pub fn from_bytes(name: impl Into<String>, bytes: Vec<u8>) -> Result<Recording, Error> {
        Recording::new(name.into(), Bytes::InMemory(bytes))
    }

    fn new(name: String, mut bytes: Bytes) -> Result<Recording, Error> {
        if bytes.starts_with(GZIP_MAGIC) {
            let (plain, outcome) = read_whole(MultiGzDecoder::new(&bytes[..]));
            match outcome {
                // The parser finds the cut, and keeps the snapshots before it.
                Err(cause) if cause.kind() != io::ErrorKind::UnexpectedEof || plain.is_empty() => {
                    return Err(Error::Unreadable { file: name, cause });
                }
                _ => bytes = Bytes::InMemory(plain),
            }
        }
        let mut recording = Recording { name, bytes, captures: 0, has_probes: false };
        let contents = recording.contents()?;
        let has_probes = contents.snapshots.iter().any(|it| !it.chunk(chunk::PROBINGS).is_empty());
        (recording.captures, recording.has_probes) = (contents.captures(), has_probes);
        Ok(recording)
    }

    /// The number of times that a snapshot was taken, of one process or of several together.
    pub fn captures(&self) -> usize {
        self.captures
    }

    /// An id for each capture, which no other capture on any machine has.
    pub fn capture_ids(&self) -> Result<Vec<String>, Error> {
        let snapshots = self.contents()?.snapshots;
        Ok(snapshots.chunk_by(|a, b| a.capture == b.capture).map(identity::capture_id).collect())
    }

    pub fn is_truncated(&self) -> bool {
        self.contents().is_ok_and(|contents| contents.is_truncated)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether any thread was probed.
    pub fn has_probes(&self) -> bool {
        self.has_probes
    }

    /// The selected events as calls on one timeline.
    pub fn trace(&self, selection: &Selection, search: &Search) -> Result<Trace, Error> {
        self.watched_trace(selection, search, &|_| ControlFlow::Continue(()))
    }

    /// Like [`Recording::trace`], and reports its progress to `watcher`.
    pub fn watched_trace(
        &self,
        selection: &Selection,
        search: &Search,
        watcher: Watcher,
    ) -> Result<Trace, Error> {
        let contents = self.selected(selection)?;
        let raw = selection.raw_timestamps;
        Ok(timeline::build(&contents, raw, search, watcher, threads::list_calls).0)
    }

    /// A trace whose threads list no calls, and the sums of each thread's calls. This takes little
    /// memory however many calls there are.
    pub fn summed_trace(
        &self,
        search: &Search,
        watcher: Watcher,
    ) -> Result<(Trace, Vec<CallSums>), Error> {
        let contents = self.selected(&Selection::default())?;
        Ok(timeline::build(&contents, false, search, watcher, threads::sum_calls))
    }

    pub fn summary(&self, selection: &Selection) -> Result<Vec<CaptureSummary>, Error> {
        Ok(select::summarize(&self.selected(selection)?))
    }

    /// What is wrong with the file as a whole. A trace's warnings include these.
    pub fn warnings(&self) -> Vec<String> {
        self.contents().map(|contents| contents.warnings).unwrap_or_default()
    }

    /// Writes the selected events as a file that needs no binaries. Returns the warnings.
    pub fn write_with_symbols(
        &self,
        selection: &Selection,
        search: &Search,
        out: &mut impl Write,
    ) -> Result<Vec<String>, Error> {
        let contents = self.selected(selection)?;
        export::write_snapshots(&contents, out).map_err(Error::Output)?;
        export::write_names(&contents, search, out).map_err(Error::Output)
    }

    /// Writes the chunks which, appended to this file, make it need no binaries. Returns the warnings.
    pub fn write_symbols(
        &self,
        search: &Search,
        out: &mut impl Write,
    ) -> Result<Vec<String>, Error> {
        export::write_names(&self.selected(&Selection::default())?, search, out)
            .map_err(Error::Output)
    }

    fn contents(&self) -> Result<Contents<'_>, Error> {
        let mut contents = parse::parse(&self.bytes).map_err(|problem| self.invalid(problem))?;
        for warning in &mut contents.warnings {
            *warning = format!("{}: {warning}", self.name);
        }
        Ok(contents)
    }

    fn selected(&self, selection: &Selection) -> Result<Contents<'_>, Error> {
        crate::parallel::prepare();
        selection.apply(self.contents()?).map_err(|problem| self.invalid(problem))
    }

    fn invalid(&self, problem: Problem) -> Error {
        Error::Invalid { file: self.name.clone(), problem }
    }
}

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// Returns the bytes that could be read, and the error if there was one. Input that does not start
/// like a trace is not read to its end.
fn read_whole(mut input: impl Read) -> (Vec<u8>, io::Result<()>) {
    let mut bytes = Vec::new();
    let mut read = || {
        read_more(&mut input, &mut bytes)?;
        if bytes.starts_with(GZIP_MAGIC) || is_recording(&bytes) {
            while read_more(&mut input, &mut bytes)? {}
        }
        Ok(())
    };
    let outcome = read();
    (bytes, outcome)
}

/// Appends the next piece of an input that is held in memory. Returns false at its end.
pub fn read_more(input: impl Read, bytes: &mut Vec<u8>) -> io::Result<bool> {
    const PIECE_SIZE: usize = 256 << 10;
    let too_large = |what| io::Error::other(format!("{what}; save it as a plain file first"));
    // `read_to_end` aborts if it finds no spare room and cannot get any.
    if bytes.try_reserve(2 * PIECE_SIZE).is_err() {
        return Err(too_large(format!("out of memory after {} MiB of it", bytes.len() >> 20)));
    }
    let length = input.take(PIECE_SIZE as u64).read_to_end(bytes)?;
    if bytes.len() as u64 > MAX_IN_MEMORY {
        return Err(too_large(format!("it is over {} GiB", MAX_IN_MEMORY >> 30)));
    }
    Ok(length > 0)
}
