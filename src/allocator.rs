//! The system's allocator, with huge pages and with an error in place of an abort.
//!
//! A trace's calls fill hundreds of megabytes once, and with small pages the faults take a good part
//! of a command's time.

use std::alloc::{GlobalAlloc, Layout, System};

use funtrace_arch::PAGE_SIZE;
use nix::sys::signal::{SigHandler, Signal, signal};
use rustix::mm::{Advice, madvise};

/// Two huge pages, so that one fits wherever the allocation starts.
const LARGE: usize = 4 << 20;

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

/// Looks at the outcome of an allocation, and returns it.
fn checked(start: *mut u8, size: usize) -> *mut u8 {
    if start.is_null() {
        turn_abort_into_error();
    } else if size >= LARGE {
        advise_huge_pages(start, size);
    }
    start
}

fn advise_huge_pages(start: *mut u8, size: usize) {
    // Advising part of a mapping would split it, and `realloc` could no longer move it whole.
    let before = start.addr() % PAGE_SIZE;
    // SAFETY: this advice changes no contents.
    let _ =
        unsafe { madvise(start.wrapping_sub(before).cast(), before + size, Advice::LinuxHugepage) };
}

/// A caller of `try_reserve` can go on without the memory, so the allocator must return. For any
/// other caller the standard library aborts next, and stable Rust has no hook for that but SIGABRT.
#[cold]
fn turn_abort_into_error() {
    extern "C" fn exit_with_error(_signal: libc::c_int) {
        crate::tui::restore_terminal();
        let _ = rustix::io::write(rustix::stdio::stderr(), b"funtrace: out of memory\n");
        signal_hook::low_level::exit(crate::ERROR.into());
    }
    // SAFETY: the handler only reads atomics and makes system calls.
    let _ = unsafe { signal(Signal::SIGABRT, SigHandler::Handler(exit_with_error)) };
}

// SAFETY: the system's allocator does all the allocating, and our callers meet its requirements.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.realloc(start, layout, size) }, size)
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }
}
