//! A snapshot taken from inside the process.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use funtrace_format::buffer::{OutOfMemory, push};
use funtrace_format::clock::Ticks;
use funtrace_format::ring::RingExcerpt;
use funtrace_format::schedule::TimeWindow;
use funtrace_format::snapshot::{Snapshot, drop_events_before};

use crate::os::syscalls::SignalsBlocked;
use crate::process::Process;
use crate::warn::warn;

/// The events at or after `since`, as the bytes of a file.
pub fn take(since: Ticks) -> Option<Vec<u8>> {
    let _blocked = SignalsBlocked::new();
    let bytes = encode(Process::open()?, since);
    if bytes.is_err() {
        warn("there is not enough memory for a snapshot");
    }
    bytes.ok()
}

fn copy_rings(process: &Process) -> Result<Vec<RingExcerpt>, OutOfMemory> {
    process.collector.run_if_needed(&process.rings);
    let rings = process.rings.lock();
    let mut threads = Vec::new();
    for ring in rings.iter() {
        if let Some(excerpt) = ring.copy()? {
            push(&mut threads, excerpt)?;
        }
    }
    Ok(threads)
}

fn encode(process: &Process, since: Ticks) -> Result<Vec<u8>, OutOfMemory> {
    let registry = process.registry;
    let mut threads = copy_rings(process)?;
    drop_events_before(since, &mut threads);
    registry.scan_modules();
    process.sched_helper.drain();
    let mut bytes = Vec::new();
    if let Some(snapshot) = Snapshot::around(registry, registry.header().place, threads)? {
        let snapshot = snapshot.with_schedule(registry, TimeWindow::since(since))?;
        let rate = process.runtime.clock.rate();
        registry.header().ticks_per_second.store(rate, Relaxed);
        snapshot.write(&mut bytes, rate, snapshot.taken.0)?;
    }
    Ok(bytes)
}

pub fn add_to_output() {
    let _blocked = SignalsBlocked::new();
    if let Some(process) = Process::open() {
        // The lock comes first, so that the file has its snapshots in the order of time.
        let mut output = process.output.lock();
        if let Some(bytes) = take(Ticks(0)) {
            output.add(process.runtime, &bytes);
        }
    }
}
