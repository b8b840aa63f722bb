//! The kernel, glibc and the loader, behind safe functions and types.

pub mod files;
pub mod futex;
pub mod glibc;
pub mod loader;
pub mod memory;
pub mod syscalls;
