//! A perf event's buffer. The kernel writes it backwards and without waiting for us, so what a
//! burst overwrites is the oldest.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicU64, fence};

use funtrace_arch::PAGE_SIZE;
use rustix::fd::OwnedFd;
use rustix::io::Result;
use rustix::mm::{self, MapFlags, ProtFlags};

/// Where `perf_event_mmap_page` has `data_head`.
const HEAD_OFFSET: usize = 1024;
/// No record that we ask for is longer.
pub const RECORD_WORDS: usize = 8;
const RECORD_BYTES: u64 = 8 * RECORD_WORDS as u64;

pub struct Buffer {
    pub event: OwnedFd,
    /// A page for the head, and then `size` bytes.
    start: usize,
    pub size: usize,
    /// Where the newest record that has been read begins.
    seen: u64,
}

impl Buffer {
    /// `size` is a power of two, and at least a page.
    pub fn map(event: OwnedFd, size: usize) -> Result<Buffer> {
        // SAFETY: a new mapping at an address of the kernel's choice.
        let start = unsafe {
            mm::mmap(null_mut(), PAGE_SIZE + size, ProtFlags::READ, MapFlags::SHARED, &event, 0)
        }?;
        Ok(Buffer { event, start: start as usize, size, seen: 0 })
    }

    fn load(&self, offset: usize) -> u64 {
        // SAFETY: an aligned word of our mapping. A relaxed load is allowed on read-only memory.
        let word = unsafe { &*((self.start + offset) as *const AtomicU64) }.load(Relaxed);
        fence(Acquire);
        word
    }

    /// Shows each new record, the newest first. Returns whether none was overwritten.
    pub fn read<E>(
        &mut self,
        mut take: impl FnMut([u64; RECORD_WORDS]) -> core::result::Result<(), E>,
    ) -> core::result::Result<bool, E> {
        let mut position = self.load(HEAD_OFFSET);
        let end = core::mem::replace(&mut self.seen, position);
        while position != end {
            let word = |index: usize| {
                let offset = (position as usize).wrapping_add(8 * index) & (self.size - 1);
                self.load(PAGE_SIZE + offset)
            };
            let record: [u64; RECORD_WORDS] = core::array::from_fn(word);
            // The kernel may be writing records that the head does not show yet.
            let behind = position.wrapping_sub(self.load(HEAD_OFFSET));
            let length = record[0] >> 48;
            if behind.saturating_add(4 * RECORD_BYTES) > self.size as u64 || length < 8 {
                return Ok(false);
            }
            take(record)?;
            position = position.wrapping_add(length);
        }
        Ok(true)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours.
        let _ = unsafe { mm::munmap(self.start as _, PAGE_SIZE + self.size) };
    }
}
