//! What the runtime writes and the tools read: the FUNTRACE file, the registry and the rings in a
//! traced process's memory, and the code that copies those into a file.
//!
//! This code also runs inside traced programs, so it never panics or aborts when memory runs out.
//! It checks everything that it reads from a process, which may be dying or damaged.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod buffer;
pub mod chunk;
pub mod clock;
pub mod event;
pub mod follow;
pub mod layout;
pub mod link;
pub mod modules;
pub mod patch;
pub mod patch_orders;
pub mod patched;
pub mod record;
pub mod registry;
pub mod ring;
pub mod schedule;
pub mod settings;
pub mod slot;
pub mod snapshot;
pub mod supervisor;
