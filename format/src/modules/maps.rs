//! The text of `PROCMAPS`, which is also how Linux lists a process's mappings.

use super::Segment;
use crate::clock::Ticks;

/// A line of `/proc/PID/maps` or of `PROCMAPS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping<'a> {
    pub start: u64,
    pub end: u64,
    pub permissions: &'a [u8],
    pub file_offset: u64,
    pub path: &'a [u8],
}

impl<'a> Mapping<'a> {
    /// Whether it can be run, and is not one of the kernel's own such as `[vdso]`.
    pub fn is_code(&self) -> bool {
        self.permissions.contains(&b'x') && !self.path.starts_with(b"[v")
    }

    pub fn is_from_a_file(&self) -> bool {
        !self.path.is_empty() && !self.path.starts_with(b"[")
    }

    pub fn is_code_from_a_file(&self) -> bool {
        self.is_code() && self.is_from_a_file()
    }

    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    /// The segment, as far as it can be told without the ELF headers.
    pub fn segment(&self) -> Segment<'a> {
        let Mapping { start, end, file_offset, path, .. } = *self;
        Segment { start, end, file_offset, gone: Ticks::NEVER, build_id: &[], path }
    }
}

/// The lines of `text` that describe a mapping.
pub fn mappings(text: &[u8]) -> impl Iterator<Item = Mapping<'_>> + Clone {
    let hex = |digits: &[u8]| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    text.split(|&byte| byte == b'\n').filter_map(move |line| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut range = fields.next()?.split(|&byte| byte == b'-');
        let (start, end) = (hex(range.next()?)?, hex(range.next()?)?);
        let (permissions, file_offset) = (fields.next()?, hex(fields.next()?)?);
        let path = fields.nth(2).unwrap_or_default().trim_ascii_start();
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        Some(Mapping { start, end, permissions, file_offset, path })
    })
}
