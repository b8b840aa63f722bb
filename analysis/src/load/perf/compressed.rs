//! The records that `perf record -z` compresses.

use std::io::{self, BufRead, BufReader, Read};

use funtrace_decoder::recording::MAX_IN_MEMORY;
use ruzstd::decoding::StreamingDecoder;

use super::file::{RECORD_HEADER_SIZE, kind};
use crate::load::Problem;

/// perf flushes its one zstd frame but never ends it. Appending this empty last block ends it.
const END_OF_FRAME: &[u8] = &[1, 0, 0];

/// Returns the whole records that are to be replayed, one after another.
pub fn decompress(compressed: &[u8], warnings: &mut Vec<String>) -> Result<Vec<u8>, Problem> {
    let mut records = Vec::new();
    if !compressed.is_empty() && copy_records(compressed, &mut records).is_err() {
        let cause = "the compressed records are damaged or cut short";
        if records.is_empty() {
            return Err(Problem::Unusable(cause.to_owned()));
        }
        warnings.push(format!("{cause}; the samples before that are used"));
    }
    if records.len() as u64 > MAX_IN_MEMORY {
        let limit = MAX_IN_MEMORY >> 30;
        return Err(Problem::Unusable(format!("it unpacks to more than the limit of {limit} GiB")));
    }
    Ok(records)
}

fn copy_records(compressed: &[u8], records: &mut Vec<u8>) -> io::Result<()> {
    let blocks = whole_blocks(compressed);
    let decoder = StreamingDecoder::new(blocks.chain(END_OF_FRAME));
    let mut source = BufReader::new(decoder.map_err(io::Error::other)?);
    let mut header = [0; RECORD_HEADER_SIZE];
    let mut body = Vec::new();
    while !source.fill_buf()?.is_empty() && records.len() as u64 <= MAX_IN_MEMORY {
        source.read_exact(&mut header)?;
        let word = u64::from_le_bytes(header);
        let kind = word as u32;
        let size = (word >> 48) as usize;
        body.resize(size.checked_sub(header.len()).ok_or(io::ErrorKind::InvalidData)?, 0);
        source.read_exact(&mut body)?;
        if kind::REPLAYED.contains(&kind) {
            records.extend_from_slice(&header);
            records.extend_from_slice(&body);
        }
    }
    // A damaged block can end the frame early, which leaves some of the input unread.
    let (unread, _) = source.get_ref().get_ref().get_ref();
    let is_whole = unread.is_empty() && blocks.len() == compressed.len();
    if is_whole { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
}

/// Drops the last block if it is cut short. The decoder holds back its latest output
/// until the frame ends, so failing there would lose samples that are whole.
fn whole_blocks(frame: &[u8]) -> &[u8] {
    /// The magic number, the flags and the window size: perf's frame states nothing else.
    const FRAME_HEADER_SIZE: usize = 6;
    const REPEATED_BYTE: usize = 1;
    let mut end = FRAME_HEADER_SIZE;
    while let Some([low, middle, high, rest @ ..]) = frame.get(end..) {
        let header = u32::from_le_bytes([*low, *middle, *high, 0]) as usize;
        let block_type = (header >> 1) & 3;
        let size = if block_type == REPEATED_BYTE { 1 } else { header >> 3 };
        if size > rest.len() {
            break;
        }
        end = frame.len() - rest.len() + size;
    }
    frame.get(..end).unwrap_or(frame)
}
