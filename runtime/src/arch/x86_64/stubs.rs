//! Reading and changing the code of patched functions. See [`funtrace_format::patch`].

use core::arch::asm;

use funtrace_format::patch::{CACHE_LINE, Descriptor, HOOK_CALL_BYTES, HOOK_DEPTH};

/// What a hook in `patched_hooks.s` has on its stack when its function is not simply traced. Only
/// the assembly makes one.
#[repr(C)]
pub struct HookFrame {
    arguments: [usize; 2],
    _others: [u64; 4],
    return_address: u64,
    word: u64,
}

impl HookFrame {
    /// One of the first two, as they were on entry.
    pub fn argument(&self, index: usize) -> usize {
        self.arguments[index]
    }

    /// The word of the function's descriptor, as it was when the stub read it.
    pub fn word(&self) -> u64 {
        self.word
    }

    /// The stack pointer on entry to the function.
    pub fn entry_stack(&self) -> u64 {
        &raw const self.return_address as u64 + HOOK_DEPTH
    }

    pub fn descriptor(&self) -> *const Descriptor {
        let end_of_push = self.return_address - HOOK_CALL_BYTES;
        // SAFETY: the hook returns to a stub, whose `push` ends with that distance.
        let distance = unsafe { (end_of_push as *const i32).sub(1).read_unaligned() };
        end_of_push.wrapping_add_signed(distance.into()) as *const Descriptor
    }
}

/// Replaces up to 8 bytes of code so that other processors run either all of the old or all of the new.
///
/// # Safety
/// The bytes must be writable and in one cache line.
pub unsafe fn store_in_code(address: u64, bytes: &[u8]) {
    let end_of_line = (address + 1).next_multiple_of(CACHE_LINE);
    let start = address.min(end_of_line - size_of::<u64>() as u64);
    // A tool may stop the thread here, and restore the bytes around these meanwhile.
    loop {
        // SAFETY: the word lies in that line, so the exchange is atomic even if it is not aligned.
        unsafe {
            let old = (start as *const [u8; 8]).read_volatile();
            let mut new = old;
            new[(address - start) as usize..][..bytes.len()].copy_from_slice(bytes);
            let mut found = u64::from_ne_bytes(old);
            asm!(
                "lock cmpxchg [{}], {}",
                in(reg) start, in(reg) u64::from_ne_bytes(new), inout("rax") found, options(nostack),
            );
            if found == u64::from_ne_bytes(old) {
                return;
            }
        }
    }
}
