//! The words of a ring's or a registry's header that the recorder reaches through a mapping.
//!
//! The process writes to the same pages at any time. So no reference to a whole header is ever
//! made, only to single fields that both sides treat as atomics.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use funtrace_arch::PAGE_SIZE;
use funtrace_format::registry::{Place, RegistryHeader};
use funtrace_format::ring::RingHeader;
use memmap2::{MmapOptions, MmapRaw};
use rustix::thread::futex;

use super::Shared;

/// Sets how far a thread may write before it waits for its events to be read.
pub struct RingControl(HeaderPage);

impl RingControl {
    pub fn open(process: &Shared, ring: Place) -> io::Result<RingControl> {
        HeaderPage::map(process, ring).map(RingControl)
    }

    /// Tells the thread that the slots before `consumed` have been read and that it may write up to
    /// `limit`, and wakes it if it is waiting.
    pub fn resume(&self, consumed: u64, limit: u64) {
        self.0.u64_at(offset_of!(RingHeader, limit)).store(limit, Release);
        self.0.u64_at(offset_of!(RingHeader, consumed)).store(consumed, Release);
        let limit_moves = self.0.u32_at(offset_of!(RingHeader, limit_moves));
        limit_moves.fetch_add(1, Release);
        let _ = futex::wake(limit_moves, futex::Flags::empty(), 1);
    }
}

impl Shared {
    /// From now on the process's threads overwrite unread events. Those that wait soon notice.
    pub fn lift_ring_limits(&self) -> io::Result<()> {
        let page = HeaderPage::map(self, self.header.place)?;
        page.u32_at(offset_of!(RegistryHeader, followed)).store(0, Release);
        Ok(())
    }
}

/// A page of a ring or a registry, as a rule the first.
pub struct HeaderPage(MmapRaw);

impl HeaderPage {
    pub fn map(process: &Shared, place: Place) -> io::Result<HeaderPage> {
        // The place was read from the process, which may have overwritten it with anything.
        if !place.offset.is_multiple_of(PAGE_SIZE as u64) {
            return Err(io::Error::other("a header of the process is not at the start of a page"));
        }
        let memfd = process.memfd().ok_or_else(|| io::Error::other("its rings are not shared"))?;
        HeaderPage::of_file(memfd, place.offset)
    }

    /// `offset` is a multiple of the page size.
    pub(super) fn of_file(memfd: &File, offset: u64) -> io::Result<HeaderPage> {
        MmapOptions::new().offset(offset).len(PAGE_SIZE).map_raw(memfd).map(HeaderPage)
    }

    /// Loads from the lowest address up, unless the bytes are not whole words in the page.
    pub(super) fn load_words(&self, offset: usize, into: &mut [u8]) -> Option<()> {
        let offsets = word_offsets(offset, into.len())?;
        for (word, offset) in into.as_chunks_mut().0.iter_mut().zip(offsets) {
            *word = self.u64_at(offset).load(Acquire).to_ne_bytes();
        }
        Some(())
    }

    /// Stores whole words from the lowest address up, unless they do not lie in the page.
    pub fn store_words(&self, offset: usize, bytes: &[u8]) -> Option<()> {
        for (word, offset) in bytes.as_chunks().0.iter().zip(word_offsets(offset, bytes.len())?) {
            self.u64_at(offset).store(u64::from_ne_bytes(*word), Release);
        }
        Some(())
    }

    fn u32_at(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: the pointer is aligned and within a mapping that lives as long as `self`. Any bits
        // are a valid value, and we access the page only through atomics.
        unsafe { AtomicU32::from_ptr(self.pointer_at(offset)) }
    }

    fn u64_at(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: as in `u32_at`.
        unsafe { AtomicU64::from_ptr(self.pointer_at(offset)) }
    }

    fn pointer_at<Word>(&self, offset: usize) -> *mut Word {
        assert!(offset.is_multiple_of(size_of::<Word>()) && offset < PAGE_SIZE);
        self.0.as_mut_ptr().wrapping_add(offset).cast()
    }
}

/// `None` unless these bytes are whole words of a page.
fn word_offsets(offset: usize, length: usize) -> Option<impl Iterator<Item = usize>> {
    const WORD: usize = size_of::<u64>();
    let end = offset.checked_add(length)?;
    let is_whole = offset.is_multiple_of(WORD) && length.is_multiple_of(WORD);
    (is_whole && end <= PAGE_SIZE).then(|| (offset..end).step_by(WORD))
}
