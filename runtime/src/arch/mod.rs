//! All that the runtime knows about the CPU. Each CPU has a folder that defines the same names.

#[cfg(target_arch = "x86_64")]
#[path = "x86_64/mod.rs"]
mod cpu;

pub use cpu::*;

/// A place where the program goes on: an instruction and a stack pointer.
#[derive(Clone, Copy)]
pub struct Landing {
    pub address: u64,
    pub stack: u64,
}
