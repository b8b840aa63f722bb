//! What the runtime writes and the tools read, each thing defined once: the FUNTRACE file, the
//! registry and rings in a traced process's memory, and the code that turns one into the other.
//!
//! All of it also runs inside traced programs, so nothing here panics or aborts when memory runs
//! out, and everything read from a process is checked: it may be dying, or damaged.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod buffer;
pub mod chunk;
pub mod clock;
pub mod event;
pub mod link;
pub mod modules;
pub mod registry;
pub mod ring;
pub mod schedule;
pub mod settings;
pub mod slot;
pub mod snapshot;
pub mod supervisor;
