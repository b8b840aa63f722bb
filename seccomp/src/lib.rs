//! Tells which system calls a seccomp filter allows, before one of them gets the process killed.
//!
//! A filter that we saw being installed is run by [`bpf`]. One that was [`Inherited`] cannot be
//! read, so a child process tries the calls. Nothing here allocates or calls libc.
#![no_std]

pub mod bpf;
mod inherited;
mod probe;
mod trials;

use core::ffi::c_long;

use rustix::io::Errno;

pub use inherited::Inherited;

/// The error of a call that was not made because of a filter. None of our calls has it otherwise.
pub const FORBIDDEN: Errno = Errno::KEYREJECTED;

/// A system call, as a filter sees it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Syscall {
    pub number: c_long,
    /// The address after the instruction.
    pub address: usize,
    pub arguments: [usize; 6],
}

impl Syscall {
    /// A call whose further arguments are 0.
    pub const fn new(number: c_long, first_arguments: &[usize]) -> Syscall {
        let mut arguments = [0; 6];
        arguments.split_at_mut(first_arguments.len()).0.copy_from_slice(first_arguments);
        Syscall { number, address: 0, arguments }
    }
}
