//! Copying memory that other threads are writing, as quickly as `memcpy`.

use core::arch::asm;
use core::sync::atomic::AtomicU64;

/// Copies a start of `source` from the lowest address up, and returns its size in bytes.
///
/// An aligned load of 16 bytes takes a whole slot at once. `rep movsb` promises no order, and some
/// CPUs run it ten times slower at some distances between the two addresses.
#[inline]
pub fn copy_quickly(source: &[AtomicU64], into: &mut [u8]) -> usize {
    const STEP: usize = 64;
    let size = size_of_val(source).min(into.len()) / STEP * STEP;
    if size == 0 || !source.as_ptr().addr().is_multiple_of(16) {
        return 0;
    }
    // SAFETY: both slices have that many bytes, the source is aligned, and no load splits a word.
    unsafe {
        asm!(
            ".p2align 5",
            "2:",
            ".irp offset, 0, 16, 32, 48",
            "movaps {slot}, [{source_end} + {position} + \\offset]",
            "movups [{into_end} + {position} + \\offset], {slot}",
            ".endr",
            "add {position}, {STEP}",
            "jnz 2b",
            source_end = in(reg) source.as_ptr().byte_add(size),
            into_end = in(reg) into.as_mut_ptr().add(size),
            position = inout(reg) size.wrapping_neg() => _,
            slot = out(xmm_reg) _,
            STEP = const STEP,
            options(nostack),
        );
    }
    size
}
