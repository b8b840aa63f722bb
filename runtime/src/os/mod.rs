//! The kernel, glibc and the loader, behind safe functions and types.

pub mod allowance;
pub mod code;
pub mod credentials;
pub mod files;
pub mod filters;
pub mod futex;
pub mod glibc;
pub mod loader;
pub mod memory;
pub mod signal_action;
pub mod stubs;
pub mod substitutes;
pub mod syscalls;
pub mod thread_table;
