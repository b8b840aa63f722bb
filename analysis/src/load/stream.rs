//! Reading a large input a piece at a time, whatever its compression and encoding.

use std::io::{self, Read};

use flate2::read::MultiGzDecoder;
use funtrace_decoder::recording::MAX_IN_MEMORY;

use super::{Monitor, Problem};

const PIECE: usize = 256 << 10;
/// The longest line, or the largest Chrome event.
pub const MAX_ITEM: usize = 64 << 20;
/// Compression inside compression is unwrapped this many times.
const MAX_GZIP_LAYERS: usize = 4;

pub struct Stream<'a> {
    source: Box<dyn Read + 'a>,
    monitor: &'a Monitor,
    buffer: Vec<u8>,
    /// Where the unread part of `buffer` starts.
    start: usize,
    /// Where the line last handed out starts.
    line_start: usize,
    dropped_bytes: u64,
    dropped_lines: u64,
    /// Whether these are the source's own bytes.
    pub is_verbatim: bool,
}

impl<'a> Stream<'a> {
    /// Unwraps gzip, turns UTF-16 into UTF-8 and drops a byte-order mark. The first piece is then unread.
    pub fn open(source: impl Read + 'a, monitor: &'a Monitor) -> Result<Stream<'a>, Problem> {
        let mut stream = Stream::new(Box::new(monitor.watch(source)), monitor, true)?;
        for _ in 0..MAX_GZIP_LAYERS {
            if stream.unread().starts_with(&[0x1f, 0x8b, 8]) {
                stream = Stream::new(
                    Box::new(Gzip(MultiGzDecoder::new(stream.into_reader()))),
                    monitor,
                    false,
                )?;
            }
        }
        let decode_unit: Option<fn([u8; 2]) -> u16> = match stream.unread() {
            [0xff, 0xfe, ..] | [1..128, 0, 1..128, 0, ..] => Some(u16::from_le_bytes),
            [0xfe, 0xff, ..] | [0, 1..128, 0, 1..128, ..] => Some(u16::from_be_bytes),
            _ => None,
        };
        if let Some(decode_unit) = decode_unit {
            let text = Utf16 {
                source: stream.into_reader(),
                decode_unit,
                bytes: Vec::new(),
                text: Default::default(),
            };
            stream = Stream::new(Box::new(text), monitor, false)?;
        }
        if stream.unread().starts_with(BYTE_ORDER_MARK) {
            stream.consume(BYTE_ORDER_MARK.len());
            stream.is_verbatim = false;
        }
        Ok(stream)
    }

    fn new(
        source: Box<dyn Read + 'a>,
        monitor: &'a Monitor,
        is_verbatim: bool,
    ) -> Result<Stream<'a>, Problem> {
        let buffer = Vec::new();
        let mut stream = Stream {
            source,
            monitor,
            buffer,
            start: 0,
            line_start: 0,
            dropped_bytes: 0,
            dropped_lines: 0,
            is_verbatim,
        };
        stream.refill()?;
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
        (self.start, self.line_start) = (0, 0);
        if self.buffer.len() >= MAX_ITEM {
            return Err(self.malformed_at(
                0,
                format!("a line or event is longer than the limit of {} MiB", MAX_ITEM >> 20),
            ));
        }
        // Doubling keeps the work of parsing a long item again and again linear.
        let wanted = self.buffer.len().max(PIECE).min(MAX_ITEM - self.buffer.len());
        self.buffer.reserve(wanted);
        Ok(self.source.by_ref().take(wanted as u64).read_to_end(&mut self.buffer)? > 0)
    }

    /// The next line, without the blanks around it.
    pub fn next_line(&mut self) -> Result<Option<&[u8]>, Problem> {
        let length = loop {
            match memchr::memchr2(b'\n', b'\r', self.unread()) {
                Some(end) => break end + 1,
                None if self.refill()? => {}
                None if self.unread().is_empty() => return Ok(None),
                None => break self.unread().len(),
            }
        };
        self.line_start = self.start;
        self.start += length;
        let line = &self.buffer[self.line_start..self.start];
        // Files that were joined with `cat` have marks in the middle.
        Ok(Some(line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii()))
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

    /// Reads the rest into memory, and shows `progress` all that has come after each piece.
    pub fn into_bytes(
        self,
        mut progress: impl FnMut(&[u8]) -> Result<(), Problem>,
    ) -> Result<Vec<u8>, Problem> {
        let (mut source, mut bytes) = (self.into_reader(), Vec::new());
        while source.by_ref().take(PIECE as u64).read_to_end(&mut bytes)? > 0 {
            if bytes.len() as u64 > MAX_IN_MEMORY {
                let limit = MAX_IN_MEMORY >> 30;
                let cause = format!("it is over {limit} GiB; save it as a plain file first");
                return Err(Problem::Unusable(cause));
            }
            progress(&bytes)?;
        }
        Ok(bytes)
    }

    pub fn into_reader(mut self) -> impl Read + use<'a> {
        self.buffer.drain(..self.start);
        io::Cursor::new(self.buffer).chain(self.source)
    }
}

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

fn newlines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

/// Says that errors are gzip's.
struct Gzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gzip<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0
            .read(out)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot unpack gzip: {error}")))
    }
}

struct Utf16<R> {
    source: R,
    decode_unit: fn([u8; 2]) -> u16,
    /// Read but not decoded yet.
    bytes: Vec<u8>,
    text: io::Cursor<String>,
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.text.position() == self.text.get_ref().len() as u64 {
            let is_last =
                self.source.by_ref().take(PIECE as u64).read_to_end(&mut self.bytes)? < PIECE;
            let mut units: Vec<u16> =
                self.bytes.as_chunks().0.iter().copied().map(self.decode_unit).collect();
            // The first half of a surrogate pair waits for the second.
            units.pop_if(|unit| !is_last && (0xd800..0xdc00).contains(unit));
            self.bytes.drain(..units.len() * 2);
            self.text = io::Cursor::new(String::from_utf16_lossy(&units));
        }
        self.text.read(out)
    }
}
