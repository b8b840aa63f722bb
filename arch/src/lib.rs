//! What depends on the CPU and is needed by more than one crate. Each CPU has a folder that
//! defines the same names.
#![no_std]

pub mod xray;

#[cfg(target_arch = "x86_64")]
#[path = "x86_64/mod.rs"]
mod cpu;

pub use cpu::*;
