//! x86-64.

mod clock;
pub(crate) mod sled;
mod syscall;

pub use clock::{CLOCK_REMEDY, FTRACE_CLOCK, has_steady_clock, read_clock, stated_clock_rate};
pub use syscall::syscall;

/// The CPU's name in messages.
pub const NAME: &str = "x86-64";
/// Its name in a compiler's target triple, and that of its folder in `asm/`.
pub const TARGET: &str = "x86_64";
/// The `e_machine` of its ELF files.
pub const ELF_MACHINE: u16 = 62;
/// The `arch` that a seccomp filter sees.
pub const AUDIT_ARCH: u32 = 0xC000_003E;
/// glibc's dynamic linker.
pub const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

pub const PAGE_SIZE: usize = 4096;
/// The number of bits in an address of a program's code or stack.
pub const ADDRESS_BITS: u32 = 47;
/// Stack pointers are multiples of 2 to this power.
pub const LOG_STACK_ALIGNMENT: u32 = 3;

/// A value with pages of its own.
#[repr(C, align(4096))]
pub struct PageAligned<T>(pub T);

/// Whether a function starts with this stack pointer, as opposed to resuming after a call.
/// A call is made at a multiple of 16, and pushes 8 bytes.
pub fn is_entry_stack(stack: u64) -> bool {
    stack % 16 == 8
}
