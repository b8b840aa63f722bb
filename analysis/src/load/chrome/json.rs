//! A JSON scanner that can stop at the end of a piece and start again.
//!
//! serde_json will not do here. Traces are cut short, and hold `NaN`, trailing commas and names
//! that are not UTF-8.

use std::borrow::Cow;

use crate::cost::parse_decimal;
use crate::load::{Problem, Stream, quoted};

const MAX_NESTING: usize = 256;

/// Why scanning stopped.
pub enum Stop {
    /// The piece ended. The caller reads more, and scans the same item again.
    NeedsMore,
    Malformed(String),
}

pub type Scan<T> = Result<T, Stop>;

/// A value as it is written. A string has lost its quotes, but not its escapes.
#[derive(Clone, Copy, Default)]
pub struct Value<'a> {
    pub text: &'a [u8],
    pub is_string: bool,
}

impl<'a> Value<'a> {
    pub fn is_missing(self) -> bool {
        !self.is_string && matches!(self.text, b"" | b"null")
    }

    pub fn unescaped(self) -> Cow<'a, [u8]> {
        if !self.is_string || !self.text.contains(&b'\\') {
            return self.text.into();
        }
        let mut text = Vec::new();
        let mut rest = self.text;
        while let Some((&byte, after)) = rest.split_first() {
            let mut units = Vec::new();
            while let Some(unit) = escaped_utf16_unit(rest) {
                units.push(unit);
                rest = &rest[br"\u0000".len()..];
            }
            match (byte, after) {
                _ if !units.is_empty() => text.extend(String::from_utf16_lossy(&units).bytes()),
                (b'\\', [code, after @ ..]) => {
                    text.push(match code {
                        b'b' => 0x08,
                        b'f' => 0x0c,
                        b'n' => b'\n',
                        b'r' => b'\r',
                        b't' => b'\t',
                        other => *other,
                    });
                    rest = after;
                }
                _ => {
                    text.push(byte);
                    rest = after;
                }
            }
        }
        text.into()
    }

    pub fn to_text(self) -> String {
        String::from_utf8_lossy(&self.unescaped()).into_owned()
    }

    pub fn parse<T: std::str::FromStr>(self) -> Option<T> {
        str::from_utf8(self.text).ok()?.parse().ok()
    }

    /// Reads `600`, and also `600.0`, which writers that have only floating point produce.
    pub fn whole_number(self) -> Option<i64> {
        let number = parse_decimal(self.text, 0)?;
        if number.exact { number.scaled.try_into().ok() } else { None }
    }

    /// Visits the members, if this is an object.
    pub fn for_each_member(self, mut visit: impl FnMut(&'a [u8], Value<'a>)) {
        if !self.is_string && self.text.starts_with(b"{") {
            // The object has been scanned once already, so this cannot fail.
            let _ = Cursor::new(self.text).members(&mut visit);
        }
    }

    pub fn member(self, name: &str) -> Option<Value<'a>> {
        let mut found = None;
        self.for_each_member(|key, value| {
            if key == name.as_bytes() {
                found = Some(value);
            }
        });
        found
    }
}

fn escaped_utf16_unit(text: &[u8]) -> Option<u16> {
    u16::from_str_radix(str::from_utf8(text.strip_prefix(br"\u")?.get(..4)?).ok()?, 16).ok()
}

pub struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
    depth: usize,
}

impl<'a> Cursor<'a> {
    fn new(bytes: &'a [u8]) -> Cursor<'a> {
        Cursor { bytes, at: 0, depth: 0 }
    }

    /// The next byte that is not white space.
    #[inline]
    pub fn peek(&mut self) -> Scan<u8> {
        loop {
            match *self.bytes.get(self.at).ok_or(Stop::NeedsMore)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Ok(byte),
            }
        }
    }

    /// Passes over the next byte if it is `byte`, and returns whether it was.
    #[inline]
    pub fn skip_if(&mut self, byte: u8) -> Scan<bool> {
        let found = self.peek()? == byte;
        self.at += usize::from(found);
        Ok(found)
    }

    #[inline]
    pub fn expect(&mut self, byte: u8) -> Scan<()> {
        if self.skip_if(byte)? {
            Ok(())
        } else {
            Err(self.expected(&format!("`{}`", byte as char)))
        }
    }

    #[cold]
    pub fn expected(&self, what: &str) -> Stop {
        Stop::Malformed(format!("expected {what}, found {}", quoted(&self.bytes[self.at..])))
    }

    /// A member's name and its colon.
    #[inline]
    pub fn key(&mut self) -> Scan<&'a [u8]> {
        let key = self.string()?;
        self.expect(b':')?;
        Ok(key)
    }

    /// The comma after an item, unless `close` comes next.
    #[inline]
    pub fn separator(&mut self, close: u8) -> Scan<()> {
        if self.peek()? == close { Ok(()) } else { self.expect(b',') }
    }

    #[inline]
    fn string(&mut self) -> Scan<&'a [u8]> {
        self.expect(b'"')?;
        let start = self.at;
        loop {
            let rest = self.bytes.get(self.at..).ok_or(Stop::NeedsMore)?;
            self.at += quote_or_backslash(rest).ok_or(Stop::NeedsMore)? + 1;
            if self.bytes[self.at - 1] == b'"' {
                return Ok(&self.bytes[start..self.at - 1]);
            }
            self.at += 1;
        }
    }

    #[inline]
    pub fn value(&mut self) -> Scan<Value<'a>> {
        let first = self.peek()?;
        let start = self.at;
        match first {
            b'"' => return Ok(Value { text: self.string()?, is_string: true }),
            b'{' | b'[' => self.container(first)?,
            b'0'..=b'9' | b'-' | b'.' | b't' | b'f' | b'n' | b'N' | b'I' | b'i' => {
                let is_end = |byte: &u8| {
                    !(byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'+'))
                };
                self.at += self.bytes[start..].iter().position(is_end).ok_or(Stop::NeedsMore)?;
            }
            _ => return Err(self.expected("a value")),
        }
        Ok(Value { text: &self.bytes[start..self.at], is_string: false })
    }

    fn container(&mut self, open: u8) -> Scan<()> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(Stop::Malformed(too_deep()));
        }
        if open == b'{' {
            self.members(&mut |_, _| {})?;
        } else {
            self.at += 1;
            while !self.skip_if(b']')? {
                self.value()?;
                self.separator(b']')?;
            }
        }
        self.depth -= 1;
        Ok(())
    }

    #[inline]
    pub fn members(&mut self, visit: &mut impl FnMut(&'a [u8], Value<'a>)) -> Scan<()> {
        self.expect(b'{')?;
        while !self.skip_if(b'}')? {
            let key = self.key()?;
            visit(key, self.value()?);
            self.separator(b'}')?;
        }
        Ok(())
    }
}

/// Most strings are keys of a few bytes, which end before a vector search has started.
#[inline]
fn quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    const SHORT: usize = 8;
    let near = bytes.iter().take(SHORT).position(|byte| matches!(byte, b'"' | b'\\'));
    near.or_else(|| Some(SHORT + memchr::memchr2(b'"', b'\\', bytes.get(SHORT..)?)?))
}

fn too_deep() -> String {
    format!("JSON is nested deeper than the limit of {MAX_NESTING}")
}

/// Scans one item, reading more until it is whole. `None` if the input ends first.
#[inline]
pub fn scan<T>(
    stream: &mut Stream,
    mut item: impl FnMut(&mut Cursor) -> Scan<T>,
) -> Result<Option<T>, Problem> {
    loop {
        let mut cursor = Cursor::new(stream.unread());
        let outcome = item(&mut cursor);
        let length = cursor.at;
        match outcome {
            Ok(value) => {
                stream.consume(length);
                return Ok(Some(value));
            }
            Err(Stop::Malformed(cause)) => return Err(stream.malformed_at(length, cause)),
            Err(Stop::NeedsMore) if stream.refill()? => {}
            Err(Stop::NeedsMore) => return Ok(None),
        }
    }
}

/// Passes over a value of any size, and hands its text to `keep` in pieces. Returns false if the
/// input ends first.
pub fn skip_value(stream: &mut Stream, mut keep: impl FnMut(&[u8])) -> Result<bool, Problem> {
    let mut depth = 0;
    let mut in_string = false;
    let mut escaped = false;
    loop {
        let end = stream.unread().iter().position(|&byte| {
            match (in_string, byte) {
                (true, _) if escaped => escaped = false,
                (true, b'\\') => escaped = true,
                (_, b'"') => in_string = !in_string,
                (false, b',' | b'}' | b']') if depth == 0 => return true,
                (false, b'{' | b'[') => depth += 1,
                (false, b'}' | b']') => depth -= 1,
                _ => {}
            }
            depth > MAX_NESTING
        });
        let length = end.unwrap_or(stream.unread().len());
        keep(&stream.unread()[..length]);
        stream.consume(length);
        if depth > MAX_NESTING {
            return Err(stream.malformed_at(0, too_deep()));
        }
        if end.is_some() || !stream.refill()? {
            return Ok(end.is_some());
        }
    }
}
