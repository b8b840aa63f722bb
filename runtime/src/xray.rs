//! Turns a module's XRay sleds into calls to the hooks, before any of its code has run.

use core::ops::Range;
use core::slice;

use funtrace_arch::PAGE_SIZE;
use funtrace_arch::xray::{self, Patch, Sled, SledKind};
use rustix::fs::{Mode, OFlags};
use rustix::io::Result;
use rustix::mm::{MprotectFlags, mprotect};

use crate::copies;
use crate::startup::Runtime;
use crate::warn::{Cause, WarnOnce};

/// Called by the constructor of `asm/x86_64/sleds.s`.
#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_patch_sleds(start: u64, end: u64, on_entry: u64, on_return: u64) {
    static FAILED: WarnOnce = WarnOnce::new();
    if start == end || Runtime::get().is_none_or(|runtime| runtime.settings.log_buf_size == 0) {
        return;
    }
    // SAFETY: the linker gives the bounds of the map.
    let map = unsafe { slice::from_raw_parts(start as *const u8, (end - start) as usize) };
    each_code_segment(start, |code| {
        let sleds = xray::sleds(map, start).filter(|sled| code.contains(&sled.address));
        let patches = sleds.filter_map(|sled @ Sled { address, kind, .. }| {
            let length = xray::CODE_BYTES.min((code.end - address) as usize);
            // SAFETY: that much lies in the segment.
            let old = unsafe { slice::from_raw_parts(address as *const u8, length) };
            let hook = if kind == SledKind::Entry { on_entry } else { on_return };
            Some((address, sled.patch(old, hook)?))
        });
        let written = write_in_place(&code, patches.clone());
        if let Err(error) = written.or_else(|_| write_through_kernel(patches)) {
            FAILED
                .warn(format_args!("cannot patch XRay code, so it is untraced: {}", Cause(error)));
        }
    });
}

/// Visits the executable segments of the module that holds `address`.
fn each_code_segment(address: u64, mut visit: impl FnMut(Range<u64>)) {
    copies::each_module(|module| {
        let segments = copies::program_headers(module).iter();
        let segments = segments.filter(|header| header.p_type == libc::PT_LOAD).map(|header| {
            let start = module.dlpi_addr.wrapping_add(header.p_vaddr);
            (start..start + header.p_memsz, header.p_flags)
        });
        let found = segments.clone().any(|(range, _)| range.contains(&address));
        let code = segments.filter(|&(_, flags)| found && flags == libc::PF_R | libc::PF_X);
        code.for_each(|(range, _)| visit(range));
        found
    });
}

fn write_in_place(code: &Range<u64>, patches: impl Iterator<Item = (u64, Patch)>) -> Result<()> {
    let start = code.start as usize / PAGE_SIZE * PAGE_SIZE;
    let (length, runnable) = (code.end as usize - start, MprotectFlags::READ | MprotectFlags::EXEC);
    // SAFETY: the code stays runnable throughout, and each patch was made for its address.
    unsafe {
        mprotect(start as _, length, runnable | MprotectFlags::WRITE)?;
        for (address, patch) in patches {
            (address as *mut u8).copy_from(patch.bytes().as_ptr(), patch.bytes().len());
        }
        mprotect(start as _, length, runnable)
    }
}

/// Slower, but allowed where memory may not be both writable and executable.
fn write_through_kernel(mut patches: impl Iterator<Item = (u64, Patch)>) -> Result<()> {
    let flags = OFlags::WRONLY | OFlags::CLOEXEC;
    let memory = rustix::fs::open(c"/proc/thread-self/mem", flags, Mode::empty())?;
    patches.try_for_each(|(at, patch)| rustix::io::pwrite(&memory, patch.bytes(), at).map(drop))
}
