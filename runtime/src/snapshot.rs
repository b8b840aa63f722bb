//! A snapshot taken from inside the process.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use funtrace_format::buffer::OutOfMemory;
use funtrace_format::clock::Ticks;
use funtrace_format::schedule::TimeWindow;
use funtrace_format::snapshot::{Snapshot, copy_rings};

use crate::process::{Inside, Process, WIPED_BY_FORK};
use crate::schedule;
use crate::sys::SignalsBlocked;
use crate::warn::warn;

/// The events at or after `since`, as the bytes of a file.
pub fn take(since: Ticks) -> Option<Vec<u8>> {
    let _blocked = SignalsBlocked::new();
    let report = |_: &_| warn("there is not enough memory for a snapshot");
    encode(Process::open()?, since).inspect_err(report).ok()
}

fn encode(process: Process, since: Ticks) -> Result<Vec<u8>, OutOfMemory> {
    let registry = process.header().place;
    let threads = {
        let mut collector = WIPED_BY_FORK.collector.lock();
        collector.run_if_due(process);
        copy_rings(&Inside, registry, since)?
    };
    process.scan_modules();
    schedule::drain(process);
    let mut bytes = Vec::new();
    if let Some(snapshot) = Snapshot::around(&Inside, registry, threads)? {
        let snapshot = snapshot.with_schedule(&Inside, TimeWindow::since(since))?;
        let rate = process.runtime.clock.rate();
        process.header().ticks_per_second.store(rate, Relaxed);
        snapshot.write(&mut bytes, rate, snapshot.taken.0)?;
    }
    Ok(bytes)
}

pub fn add_to_output() {
    let _blocked = SignalsBlocked::new();
    if let Some(process) = Process::open() {
        // Locked first, so that the file has its snapshots in the order of time.
        let mut output = WIPED_BY_FORK.output.lock();
        if let Some(bytes) = take(Ticks(0)) {
            output.add(process.runtime, &bytes);
        }
    }
}
