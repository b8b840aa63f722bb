//! Finding where snapshots start, without trusting the lengths of the chunks before them.
//!
//! A kill or an `exec` can stop a writer in the middle of a chunk, and later snapshots are then
//! appended to that. The chunk's length reaches into them.

use std::ops::Range;
use std::sync::LazyLock;

use funtrace_format::chunk::{self, ChunkHeader, Tag};
use regex::bytes::Regex;
use zerocopy::FromBytes;

/// A chunk that was cut short can, by rare chance, seem to end just where another begins. Only a
/// search finds that, but it reads every byte, so a larger file is searched only if it is broken.
const ALWAYS_SEARCHED_BYTES: usize = 4 << 20;

/// Divides a file so that only the end of a piece can be cut short.
pub fn split(file: &[u8]) -> Vec<Range<usize>> {
    static FIRST_TAG: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&String::from_utf8_lossy(&chunk::PROCMAPS)).expect("a tag is a plain word")
    });
    let mut bounds = vec![0];
    if file.len() <= ALWAYS_SEARCHED_BYTES || !is_whole_chunks(file) {
        let found = FIRST_TAG.find_iter(file).map(|found| found.start());
        bounds.extend(found.filter(|&at| at > 0 && starts_with_snapshot(&file[at..])));
    }
    bounds.push(file.len());
    bounds.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

/// The first chunk's tag and payload, and the bytes after it.
fn first_chunk(bytes: &[u8]) -> Option<(Tag, &[u8], &[u8])> {
    let (ChunkHeader { tag, length }, rest) = ChunkHeader::read_from_prefix(bytes).ok()?;
    let (payload, rest) = rest.split_at_checked(length as usize)?;
    Some((tag, payload, rest))
}

fn starts_with_snapshot(bytes: &[u8]) -> bool {
    let Some((chunk::PROCMAPS, _, rest)) = first_chunk(bytes) else { return false };
    matches!(first_chunk(rest), Some((chunk::FUNTRACE, rate, _)) if rate.len() == size_of::<u64>())
}

/// Whether the chunks' lengths lead from tag to tag, and to the end of the file.
fn is_whole_chunks(mut bytes: &[u8]) -> bool {
    while let Some((tag, _, rest)) = first_chunk(bytes)
        && tag[0].is_ascii_uppercase()
    {
        bytes = rest;
    }
    bytes.is_empty()
}
