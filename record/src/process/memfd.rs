//! Reading the memfd that holds a process's registry and rings.
//!
//! A follower reads the same few headers many times a second, and a system call for each would be
//! most of its cost. So the pages that are read often are mapped. The rest are not, because a load
//! from a mapping would allocate a page that was never written.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use funtrace_arch::PAGE_SIZE;
use rustc_hash::FxHashMap;

use super::control::HeaderPage;

/// Mapping a page costs about as much as this many reads.
const READS_BEFORE_MAPPING: u32 = 8;
/// For all processes together. The kernel allows us 65,530 mappings by default.
const MAX_MAPPED_PAGES: usize = 16 << 10;

static MAPPED_PAGES: AtomicUsize = AtomicUsize::new(0);

pub struct Memfd {
    pub file: Arc<File>,
    /// By offset.
    pages: Mutex<FxHashMap<u64, Page>>,
}

#[derive(Default)]
struct Page {
    /// Since the last [`Memfd::unmap_unused_pages`].
    reads: u32,
    mapping: Option<HeaderPage>,
}

impl Drop for Page {
    fn drop(&mut self) {
        MAPPED_PAGES.fetch_sub(self.mapping.is_some().into(), Relaxed);
    }
}

impl Memfd {
    pub fn new(file: File) -> Memfd {
        Memfd { file: Arc::new(file), pages: Mutex::default() }
    }

    pub fn read(&self, offset: u64, into: &mut [u8]) -> Option<()> {
        self.read_from_mapping(offset, into).or_else(|| self.file.read_exact_at(into, offset).ok())
    }

    /// Call this now and then.
    pub fn unmap_unused_pages(&self) {
        self.pages()
            .retain(|_, page| std::mem::take(&mut page.reads) > 0 && page.mapping.is_some());
    }

    fn read_from_mapping(&self, offset: u64, into: &mut [u8]) -> Option<()> {
        let within_page = offset as usize % PAGE_SIZE;
        if within_page + into.len() > PAGE_SIZE {
            return None;
        }
        let start = offset - within_page as u64;
        let mut pages = self.pages();
        let page = pages.entry(start).or_default();
        page.reads = page.reads.saturating_add(1);
        if page.mapping.is_none() && page.reads == READS_BEFORE_MAPPING {
            page.mapping = self.map(start);
        }
        page.mapping.as_ref()?.load_words(within_page, into)
    }

    fn map(&self, start: u64) -> Option<HeaderPage> {
        // The offset came from the process, and a load from beyond the end would kill us.
        let is_in_file = start < self.file.metadata().ok()?.len();
        if !is_in_file || MAPPED_PAGES.load(Relaxed) >= MAX_MAPPED_PAGES {
            return None;
        }
        let mapping = HeaderPage::of_file(&self.file, start).ok()?;
        MAPPED_PAGES.fetch_add(1, Relaxed);
        Some(mapping)
    }

    fn pages(&self) -> MutexGuard<'_, FxHashMap<u64, Page>> {
        self.pages.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use rustix::fs::{MemfdFlags, memfd_create};

    use super::*;

    const PAGE: u64 = PAGE_SIZE as u64;

    fn memfd_of_two_pages() -> Memfd {
        let file = File::from(memfd_create("test", MemfdFlags::CLOEXEC).unwrap());
        file.set_len(2 * PAGE).unwrap();
        Memfd::new(file)
    }

    #[test]
    fn every_read_gives_the_present_bytes_or_fails() {
        let memfd = memfd_of_two_pages();
        for round in 0..3 * READS_BEFORE_MAPPING as usize {
            let bytes: Vec<u8> = (round..round + 2 * PAGE_SIZE).map(|byte| byte as u8).collect();
            memfd.file.write_all_at(&bytes, 0).unwrap();
            for (offset, length) in [(8, 64), (3, 16), (16, 5), (PAGE_SIZE - 8, 16)] {
                let mut read = vec![0; length];
                memfd.read(offset as u64, &mut read).unwrap();
                assert_eq!(read, bytes[offset..offset + length]);
            }
            assert_eq!(memfd.read(2 * PAGE, &mut [0; 8]), None);
        }
    }

    #[test]
    fn a_page_is_mapped_only_while_it_is_read_often() {
        let memfd = memfd_of_two_pages();
        let mapped_after = |reads: &[u64]| {
            reads.iter().for_each(|&offset| memfd.read(offset, &mut [0; 8]).unwrap());
            memfd.unmap_unused_pages();
            memfd.pages().keys().copied().collect::<Vec<_>>()
        };
        assert_eq!(
            mapped_after(&[[PAGE; READS_BEFORE_MAPPING as usize].as_slice(), &[0]].concat()),
            [PAGE]
        );
        assert_eq!(mapped_after(&[PAGE]), [PAGE]);
        assert!(mapped_after(&[0]).is_empty());
    }
}
