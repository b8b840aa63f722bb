//! Writing to the process's own code.

use core::ops::Range;

use funtrace_arch::PAGE_SIZE;
use rustix::fs::{Mode, OFlags};
use rustix::io::Result;
use rustix::mm::{MprotectFlags, mprotect};

/// Writes each of `patches` at its address.
///
/// # Safety
/// The patches must lie in the segment `code` and be right for their addresses, and no other thread
/// may be running that segment.
pub unsafe fn write(
    code: &Range<u64>,
    patches: impl Iterator<Item = (u64, impl AsRef<[u8]>)> + Clone,
) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe {
        let in_place = while_writable(code, || {
            for (address, patch) in patches.clone() {
                let bytes = patch.as_ref();
                (address as *mut u8).copy_from(bytes.as_ptr(), bytes.len());
            }
        });
        in_place.or_else(|_| write_through_kernel(patches))
    }
}

/// Runs `write` while the pages of `code` can be written. They stay runnable throughout.
///
/// # Safety
/// The pages must be code, and no other thread may be changing their protection.
pub unsafe fn while_writable(code: &Range<u64>, write: impl FnOnce()) -> Result<()> {
    let start = code.start as usize / PAGE_SIZE * PAGE_SIZE;
    let length = code.end as usize - start;
    let runnable = MprotectFlags::READ | MprotectFlags::EXEC;
    // SAFETY: as the caller promises.
    unsafe {
        mprotect(start as _, length, runnable | MprotectFlags::WRITE)?;
        write();
        mprotect(start as _, length, runnable)
    }
}

/// This is slower, but allowed where memory may not be both writable and executable.
///
/// # Safety
/// The patches must be right for their addresses.
pub unsafe fn write_through_kernel(
    patches: impl Iterator<Item = (u64, impl AsRef<[u8]>)>,
) -> Result<()> {
    let flags = OFlags::WRONLY | OFlags::CLOEXEC;
    let memory = rustix::fs::open(c"/proc/thread-self/mem", flags, Mode::empty())?;
    for (address, patch) in patches {
        rustix::io::pwrite(&memory, patch.as_ref(), address)?;
    }
    Ok(())
}
