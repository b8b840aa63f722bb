//! The bytes of a file, and giving back the pages of those that have been read.

use std::ops::Deref;

use memmap2::{Mmap, UncheckedAdvice};

use super::ring_copy::RingCopy;

/// The kernel maps pages around the one that is read, up to a huge page.
const MAPPED_AROUND: usize = 2 << 20;
/// Pages are given back after this many events, which take 1.5 MiB.
const EVENTS_PER_RELEASE: usize = 64 << 10;

pub enum Bytes {
    Mapped(Mmap),
    InMemory(Vec<u8>),
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Bytes::Mapped(mapping) => mapping,
            Bytes::InMemory(bytes) => bytes,
        }
    }
}

impl Bytes {
    /// Takes the pages around `part` out of the resident memory. They come back if they are read again.
    pub fn release(&self, part: &[u8]) {
        let Bytes::Mapped(mapping) = self else { return };
        if !mapping.as_ptr_range().contains(&part.as_ptr()) {
            return;
        }
        let offset = part.as_ptr().addr() - mapping.as_ptr().addr();
        let start = offset - offset % MAPPED_AROUND;
        let length = offset + part.len() - start;
        // SAFETY: the mapping is of a file and was never written, so its contents stay the same.
        let _ = unsafe { mapping.unchecked_advise_range(UncheckedAdvice::DontNeed, start, length) };
    }
}

/// Follows one thread's way through its events, and releases those behind it.
pub struct Releaser<'a> {
    bytes: &'a Bytes,
    copy: Option<&'a RingCopy<'a>>,
    /// The numbers of the copy's events that have been released, and read.
    released: usize,
    read: usize,
}

impl<'a> Releaser<'a> {
    pub fn new(bytes: &'a Bytes) -> Releaser<'a> {
        Releaser { bytes, copy: None, released: 0, read: 0 }
    }

    /// The thread goes on to another copy of its ring, and skips that many of its events.
    pub fn begin(&mut self, copy: &'a RingCopy<'a>, skipped: usize) {
        self.release();
        self.copy = Some(copy);
        self.released = 0;
        self.read = skipped;
    }

    #[inline]
    pub fn count_event(&mut self) {
        self.read += 1;
        if self.read.is_multiple_of(EVENTS_PER_RELEASE) {
            self.release();
        }
    }

    #[cold]
    pub fn release(&mut self) {
        for part in self.copy.iter().flat_map(|copy| copy.bytes_of(self.released..self.read)) {
            self.bytes.release(part);
        }
        self.released = self.read;
    }
}
