//! What the functions of `include/funtrace.h` do, where that takes more than a call.

use core::ffi::CStr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::held_snapshot::HeldSnapshot;
use crate::output::{self, WriteMode};
use crate::process::Process;
use crate::runtime::Runtime;
use crate::{clock, snapshot};

pub fn write_snapshot(snapshot: &HeldSnapshot, path: &CStr) {
    let encode = |runtime| snapshot::encode(runtime, &snapshot.contents());
    if let Some(bytes) = Runtime::get().and_then(encode) {
        output::write(path, WriteMode::Replace, &bytes);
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

pub fn set_recording(runtime: &Runtime, on: bool) {
    runtime.set_recording(on);
    if let Some(process) = Process::if_open() {
        process.registry.note_disabled(!on);
        if !on {
            process.registry.following().progress.disabled_at.store(clock::now().0, Relaxed);
        }
    }
}
