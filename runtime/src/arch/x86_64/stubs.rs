//! Reading and changing the code of patched functions. See [`funtrace_format::patch`].

use core::arch::asm;

use funtrace_format::patch::{CACHE_LINE, Descriptor, HOOK_CALL_BYTES};

/// The descriptor whose word a stub has pushed.
///
/// # Safety
/// `return_address` must be that of a stub's call to a hook.
pub unsafe fn pushed_descriptor(return_address: u64) -> *const Descriptor {
    let end_of_push = return_address - HOOK_CALL_BYTES;
    // SAFETY: the `push` ends with that distance.
    let distance = unsafe { (end_of_push as *const i32).sub(1).read_unaligned() };
    end_of_push.wrapping_add_signed(distance.into()) as *const Descriptor
}

/// Replaces up to 8 bytes of code so that other processors run either all of the old or all of the new.
///
/// # Safety
/// The bytes must be writable and in one cache line, and no other thread may be writing to that line.
pub unsafe fn store_in_code(address: u64, bytes: &[u8]) {
    let end_of_line = (address + 1).next_multiple_of(CACHE_LINE);
    let start = address.min(end_of_line - size_of::<u64>() as u64);
    // SAFETY: the word lies in that line, so the exchange is atomic even if it is not aligned.
    unsafe {
        let mut word = (start as *const [u8; 8]).read();
        word[(address - start) as usize..][..bytes.len()].copy_from_slice(bytes);
        asm!("xchg [{}], {}", in(reg) start, inout(reg) u64::from_ne_bytes(word) => _, options(nostack));
    }
}
