//! The bytes of a file, of which only those in use stay in resident memory.

use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use memmap2::{Mmap, UncheckedAdvice};

use crate::parallel::thread_builder;

/// A smaller file may stay in memory whole.
const LARGE_FILE: usize = 8 << 20;
/// The decoder reads a few megabytes in this time.
const RELEASE_PERIOD: Duration = Duration::from_millis(2);
/// A huge mapping takes long to release, so it has one more period for each of these.
const BYTES_PER_PERIOD: usize = 1 << 30;

pub enum Bytes {
    Mapped(Arc<Mmap>),
    InMemory(Vec<u8>),
}

impl Bytes {
    /// Every stage of decoding touches pages all over a file of many snapshots, so one thread gives
    /// them back for all stages. Without that thread they stay until the kernel needs them.
    pub fn mapped(mapping: Mmap) -> Bytes {
        let mapping = Arc::new(mapping);
        if mapping.len() > LARGE_FILE {
            let mapping = Arc::downgrade(&mapping);
            let _ = thread_builder().and_then(|new| new.spawn(move || keep_releasing(&mapping)));
        }
        Bytes::Mapped(mapping)
    }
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

/// Unmaps the pages again and again. One that is read once more comes back from the page cache.
fn keep_releasing(mapping: &Weak<Mmap>) {
    while let Some(mapping) = mapping.upgrade() {
        let periods = mapping.len().div_ceil(BYTES_PER_PERIOD) as u32;
        // SAFETY: the mapping is of a file and is never written, so its contents stay the same.
        let _ = unsafe { mapping.unchecked_advise(UncheckedAdvice::DontNeed) };
        drop(mapping);
        thread::sleep(RELEASE_PERIOD * periods);
    }
}
