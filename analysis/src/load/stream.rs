//! Reading a large input a piece at a time, whatever its compression and encoding.

use std::io::{self, Read};

use flate2::read::MultiGzDecoder;
use funtrace_decoder::recording::read_more;
use funtrace_files::text;

use super::format::is_binary;
use super::{Monitor, Problem};

/// The number of bytes that are read at a time.
const PIECE_SIZE: usize = 256 << 10;
/// The longest line, or the largest Chrome event.
pub const MAX_ITEM: usize = 64 << 20;
/// A file that was gzipped repeatedly is decompressed at most this many times.
const MAX_GZIP_LAYERS: usize = 4;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b, 8];

pub struct Stream<'a> {
    source: Box<dyn Read + 'a>,
    monitor: &'a Monitor,
    buffer: Vec<u8>,
    /// Where the unread part of `buffer` starts.
    start: usize,
    /// Where the line last handed out starts.
    line_start: usize,
    /// A carriage return ends lines only in a file that starts with no line feed, as old Macs wrote.
    /// Elsewhere it may be part of a name.
    line_end: u8,
    /// What has left `buffer`. Error messages need it to give a position in the whole input.
    dropped_bytes: u64,
    dropped_lines: u64,
    /// Whether the source is binary and not compressed, so that its file can be mapped instead.
    pub is_verbatim: bool,
}

impl<'a> Stream<'a> {
    /// Decompresses gzip and, unless the content is binary, decodes it to UTF-8. The start of the
    /// result is then in [`Stream::unread`].
    pub fn open(source: impl Read + 'a, monitor: &'a Monitor) -> Result<Stream<'a>, Problem> {
        let mut stream = Stream::new(monitor.watch(source), monitor)?;
        stream.is_verbatim = true;
        for _ in 0..MAX_GZIP_LAYERS {
            if stream.unread().starts_with(GZIP_MAGIC) {
                stream = Stream::new(Gzip(MultiGzDecoder::new(stream.into_reader())), monitor)?;
            }
        }
        if is_binary(stream.unread()) {
            Ok(stream)
        } else {
            Stream::new(text::decode(stream.into_reader()), monitor)
        }
    }

    fn new(source: impl Read + 'a, monitor: &'a Monitor) -> Result<Stream<'a>, Problem> {
        let mut stream = Stream {
            source: Box::new(source),
            monitor,
            buffer: Vec::new(),
            start: 0,
            line_start: 0,
            line_end: b'\n',
            dropped_bytes: 0,
            dropped_lines: 0,
            is_verbatim: false,
        };
        stream.refill()?;
        if stream.buffer.contains(&b'\r') && !stream.buffer.contains(&b'\n') {
            stream.line_end = b'\r';
        }
        Ok(stream)
    }

    pub fn monitor(&self) -> &'a Monitor {
        self.monitor
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn consume(&mut self, bytes: usize) {
        self.start += bytes;
    }

    /// Adds to the unread bytes. Returns false at the end of the input.
    pub fn refill(&mut self) -> Result<bool, Problem> {
        self.monitor.check()?;
        self.dropped_lines += newlines(&self.buffer[..self.start]);
        self.dropped_bytes += self.start as u64;
        self.buffer.drain(..self.start);
        self.start = 0;
        self.line_start = 0;
        if self.buffer.len() >= MAX_ITEM {
            return Err(self.malformed_at(
                0,
                format!("a line or event is longer than the limit of {} MiB", MAX_ITEM >> 20),
            ));
        }
        // An incomplete item is parsed again after each refill. Doubling keeps that work linear.
        let wanted = self.buffer.len().max(PIECE_SIZE).min(MAX_ITEM - self.buffer.len());
        self.buffer.reserve(wanted);
        Ok(self.source.by_ref().take(wanted as u64).read_to_end(&mut self.buffer)? > 0)
    }

    /// The next line, without the white space around it.
    pub fn next_line(&mut self) -> Result<Option<&[u8]>, Problem> {
        let length = loop {
            match memchr::memchr2(b'\n', self.line_end, self.unread()) {
                Some(end) => break end + 1,
                None if self.refill()? => {}
                None if self.unread().is_empty() => return Ok(None),
                None => break self.unread().len(),
            }
        };
        self.line_start = self.start;
        self.start += length;
        Ok(Some(self.buffer[self.line_start..self.start].trim_ascii()))
    }

    /// A problem with the line last handed out.
    pub fn malformed_line(&self, cause: impl Into<String>) -> Problem {
        Problem::at(format_args!("line {}", self.line_at(self.line_start)), cause)
    }

    /// A problem `offset` bytes into the unread part.
    pub fn malformed_at(&self, offset: usize, cause: impl Into<String>) -> Problem {
        let at = (self.start + offset).min(self.buffer.len());
        Problem::at(
            format_args!("line {}, byte {}", self.line_at(at), self.dropped_bytes + at as u64),
            cause,
        )
    }

    fn line_at(&self, at: usize) -> u64 {
        self.dropped_lines + newlines(&self.buffer[..at]) + 1
    }

    /// Reads the rest into memory, and after each piece calls `progress` with all the bytes so far.
    pub fn into_bytes(
        self,
        mut progress: impl FnMut(&[u8]) -> Result<(), Problem>,
    ) -> Result<Vec<u8>, Problem> {
        let mut source = self.into_reader();
        let mut bytes = Vec::new();
        while read_more(&mut source, &mut bytes)? {
            progress(&bytes)?;
        }
        Ok(bytes)
    }

    pub fn into_reader(mut self) -> impl Read + use<'a> {
        self.buffer.drain(..self.start);
        io::Cursor::new(self.buffer).chain(self.source)
    }
}

fn newlines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

/// A gzip decoder whose error messages mention gzip.
struct Gzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gzip<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0
            .read(out)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot unpack gzip: {error}")))
    }
}
