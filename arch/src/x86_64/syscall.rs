//! The kernel's calling convention.

use core::arch::asm;
use core::ffi::c_long;

use rustix::io::{Errno, Result};

/// Makes a system call without libc, and so leaves `errno` alone.
///
/// # Safety
/// The arguments must be what this system call expects.
pub unsafe fn syscall<const N: usize>(number: c_long, arguments: [usize; N]) -> Result<usize> {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result: isize;
    // SAFETY: these are the registers that the kernel reads and changes. The caller vouches for
    // the rest.
    unsafe {
        asm!(
            "syscall", inlateout("rax") number as isize => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _, options(nostack),
        );
    }
    usize::try_from(result).map_err(|_| Errno::from_raw_os_error(-result as i32))
}
