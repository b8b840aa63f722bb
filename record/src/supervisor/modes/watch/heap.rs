//! Giving freed memory back to the system.
//!
//! Left to itself, glibc keeps each thread's heap as large as it has ever been. Over days, every
//! burst of incidents that is larger than those before would then add to our memory for good.

/// glibc's own limit at the start, which it raises to the size of each larger block that is freed.
const LARGE_BLOCK: libc::c_int = 128 << 10;

/// From now on each large block has a mapping of its own, which goes when the block is freed.
pub fn unmap_large_blocks() {
    // SAFETY: it takes no pointers, and locks the heap.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, LARGE_BLOCK) };
}

/// Gives back the free pages between the blocks that are in use.
pub fn release_free_pages() {
    // SAFETY: as above.
    unsafe { libc::malloc_trim(0) };
}
