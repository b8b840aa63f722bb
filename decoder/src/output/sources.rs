//! The source files of a trace's functions, up to a limit on their size.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;

use rustc_hash::FxHashSet;

use crate::trace::{Function, SourceLine, Trace};

/// This is large enough for SQLite's amalgamation.
const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_TOTAL_BYTES: u64 = 48 << 20;

#[derive(Default)]
pub struct Sources<'a> {
    /// The text of each file, by path.
    pub files: BTreeMap<&'a str, String>,
    /// The called functions that are defined in those files.
    pub functions: Vec<(&'a Function, &'a SourceLine)>,
}

impl<'a> Sources<'a> {
    pub fn read(trace: &'a Trace) -> Sources<'a> {
        let mut called = vec![false; trace.functions.len()];
        for call in trace.threads.iter().flat_map(|thread| &thread.calls) {
            called[call.function.0 as usize] = true;
        }
        let mut sources = Sources::default();
        let mut tried = FxHashSet::default();
        let mut bytes_left = MAX_TOTAL_BYTES;
        for (function, called) in trace.functions.iter().zip(called) {
            let (true, Some(source)) = (called, &function.source) else { continue };
            if tried.insert(&source.file)
                && let Some(text) = read_text(&source.file, bytes_left.min(MAX_FILE_BYTES))
            {
                bytes_left = bytes_left.saturating_sub(text.len() as u64);
                sources.files.insert(&source.file, text);
            }
            if sources.files.contains_key(&*source.file) {
                sources.functions.push((function, source));
            }
        }
        sources
    }
}

/// Reads only a regular text file, and no more than its stated size: the path may name a FIFO, a
/// device or a file in `/proc` that never ends.
fn read_text(path: &str, max_bytes: u64) -> Option<String> {
    let size = fs::metadata(path).ok().filter(fs::Metadata::is_file)?.len();
    if size == 0 || size > max_bytes {
        return None;
    }
    let mut bytes = Vec::with_capacity(size as usize);
    File::open(path).ok()?.take(size).read_to_end(&mut bytes).ok()?;
    (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
}
