//! Asks for huge pages under large allocations. A trace's calls fill hundreds of megabytes once,
//! and with small pages the faults take a good part of a command's time.

use std::alloc::{GlobalAlloc, Layout, System};

use funtrace_arch::PAGE_SIZE;
use rustix::mm::{Advice, madvise};

/// Two huge pages, so that one fits wherever the allocation starts.
const LARGE: usize = 4 << 20;

struct HugePages;

#[global_allocator]
static ALLOCATOR: HugePages = HugePages;

/// Asks for huge pages if the allocation is large, and returns it.
fn advise_huge_pages(start: *mut u8, size: usize) -> *mut u8 {
    if size >= LARGE && !start.is_null() {
        // Advising part of a mapping would split it, and `realloc` could no longer move it whole.
        let before = start.addr() % PAGE_SIZE;
        // SAFETY: this advice changes no contents.
        let _ = unsafe {
            madvise(start.wrapping_sub(before).cast(), before + size, Advice::LinuxHugepage)
        };
    }
    start
}

// SAFETY: the system's allocator does all the allocating, and our callers meet its requirements.
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        advise_huge_pages(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        advise_huge_pages(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        advise_huge_pages(unsafe { System.realloc(start, layout, size) }, size)
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }
}
