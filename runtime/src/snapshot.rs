//! A snapshot taken from inside the process. All that can wait is left until it is written.

use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

use funtrace_format::buffer::OutOfMemory;
use funtrace_format::clock::Ticks;
use funtrace_format::modules;
use funtrace_format::registry::ProcessMemory;
use funtrace_format::ring::{RawExcerpt, RingExcerpt};
use funtrace_format::snapshot::{Snapshot, drop_events_before};

use crate::clock;
use crate::held_snapshot::HeldSnapshot;
use crate::os::syscalls::SignalsBlocked;
use crate::process::Process;
use crate::raw_snapshot::RawSnapshot;
use crate::runtime::Runtime;
use crate::warn::warn;

fn or_warn<T>(result: Result<T, OutOfMemory>) -> Option<T> {
    result.inspect_err(|_| warn("there is not enough memory for a snapshot")).ok()
}

/// The events at or after `since`.
pub fn take(since: Ticks) -> Option<&'static HeldSnapshot> {
    let _blocked = SignalsBlocked::new();
    let process = Process::open()?;
    process.collector.run_before_snapshot(&process.rings);
    let snapshot = or_warn(HeldSnapshot::take(&process.rings, since))?;
    process.sched_helper.attend_to(snapshot);
    Some(snapshot)
}

/// The bytes of its file.
pub fn encode(runtime: &Runtime, raw: &RawSnapshot) -> Option<Vec<u8>> {
    let _blocked = SignalsBlocked::new();
    let mut bytes = Vec::new();
    if let Some(snapshot) = or_warn(complete(raw))? {
        let rate = runtime.clock.rate();
        raw.registry.header().ticks_per_second.store(rate, Relaxed);
        or_warn(snapshot.write(&mut bytes, rate, snapshot.taken.0))?;
    }
    Some(bytes)
}

/// Adds what the process knows now, as far as it held when the snapshot was taken.
fn complete(raw: &RawSnapshot) -> Result<Option<Snapshot>, OutOfMemory> {
    let registry = raw.registry;
    let taken = raw.window.to;
    let mut threads = raw.threads(RawExcerpt::checked)?;
    drop_events_before(raw.window.from, &mut threads);
    // A forked child must not touch its parent's locks, which may have been held at the fork.
    let taker = Process::if_open().filter(|process| ptr::eq(process.registry, registry));
    if let Some(process) = taker {
        name_threads(process, &mut threads, taken);
        registry.scan_modules();
        process.sched_helper.drain();
        process.collector.run_if_needed(&process.rings);
    }
    let Some(mut snapshot) = Snapshot::at(taken, registry, registry.header().place, threads)?
    else {
        return Ok(None);
    };
    if taker.is_none() {
        let table = registry.rescan(&snapshot.modules).unwrap_or(snapshot.modules);
        snapshot.modules = modules::as_of(table, taken)?;
    }
    snapshot.origin.update(&clock::stamp())?;
    snapshot.stacks = raw.stacks.try_clone()?;
    snapshot.cullings.truncate(raw.culling_count);
    snapshot.header.shortfalls = raw.shortfalls.clone();
    snapshot.schedule = raw.schedule(taker.is_some())?;
    Ok(Some(snapshot))
}

/// A thread can be renamed in ways that the runtime does not see, so the kernel is asked. A name
/// that is known to have been given after the snapshot was taken does not count.
fn name_threads(process: &Process, threads: &mut [RingExcerpt], taken: Ticks) {
    threads.sort_unstable_by_key(|thread| thread.serial);
    for ring in process.rings.lock().iter() {
        if Ticks(ring.renamed.load(Relaxed)) <= taken
            && let Ok(position) = threads.binary_search_by_key(&ring.serial, |thread| thread.serial)
        {
            let of_kernel = ring.exited().is_none().then(|| process.registry.thread_name(ring.tid));
            threads[position].name = of_kernel.flatten().unwrap_or(ring.name());
        }
    }
}

pub fn add_to_output() {
    let _blocked = SignalsBlocked::new();
    let Some(process) = Process::open() else { return };
    // The lock comes first, so that the file has its snapshots in the order of time.
    let mut output = process.output.lock();
    process.collector.run_if_needed(&process.rings);
    let mut raw = RawSnapshot::new(process.registry);
    if or_warn(raw.take_with_stacks(&process.rings)).is_some()
        && let Some(bytes) = encode(process.runtime, &raw)
    {
        output.add(process.runtime, &bytes);
    }
}
