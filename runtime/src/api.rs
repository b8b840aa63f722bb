//! What the functions of `include/funtrace.h` do, where that takes more than a call.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::CStr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use funtrace_format::clock::Ticks;

use crate::os::memory::try_box;
use crate::output::{self, WriteMode};
use crate::runtime::Runtime;
use crate::snapshot;

/// `struct funtrace_snapshot`: the bytes of its file.
pub struct HeldSnapshot(Vec<u8>);

impl HeldSnapshot {
    pub fn take(since: Ticks) -> Option<Box<HeldSnapshot>> {
        try_box(HeldSnapshot(snapshot::take(since)?)).ok()
    }

    pub fn write(&self, path: &CStr) {
        output::write(path, WriteMode::Replace, &self.0);
    }
}

/// The same figure every time, so that callers' conversions agree.
pub fn ticks_per_second(runtime: &Runtime) -> u64 {
    static RATE: AtomicU64 = AtomicU64::new(0);
    if RATE.load(Relaxed) == 0 {
        let _ = RATE.compare_exchange(0, runtime.clock.rate(), Relaxed, Relaxed);
    }
    RATE.load(Relaxed)
}
