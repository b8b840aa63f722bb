//! Reading a traced process from outside: while it runs, from its core file, or through the memory
//! that it shares with `funtrace run`.

mod binaries;
mod control;
mod core_file;
mod live;
mod memfd;
mod shared;
mod stat;
mod status;

use std::sync::LazyLock;

use anyhow::bail;
use funtrace_format::buffer::{OutOfMemory, padded};
use funtrace_format::clock::{ClockPair, NANOS_PER_SECOND, Ticks, measure_rate};
use funtrace_format::modules::{Segment, segments};
use funtrace_format::registry::{MIN_REGISTRY_BYTES, Place, ProcessMemory, RegistryHeader};
use funtrace_format::snapshot::{Snapshot, Stamp};
use rustix::time::{ClockId, clock_gettime};

pub use binaries::search;
pub(crate) use control::HeaderPage;
pub use control::RingControl;
pub use core_file::CoreFile;
pub use live::Live;
pub use shared::{ProcessId, Shared};
pub(crate) use stat::{
    Activity, Stat, all_pids, began_with_variable, descends_from, numbered_entries, thread_ids,
};
pub(crate) use status::Status;

pub fn now() -> Ticks {
    Ticks(funtrace_arch::read_clock())
}

pub fn clock_pair() -> ClockPair {
    pair_with(ClockId::MonotonicRaw)
}

fn pair_with(clock: ClockId) -> ClockPair {
    ClockPair::read(now, || {
        let time = clock_gettime(clock);
        time.tv_sec as u64 * NANOS_PER_SECOND + time.tv_nsec as u64
    })
}

/// This machine's time and name.
fn stamp() -> Stamp {
    let host = padded(rustix::system::uname().nodename().to_bytes());
    Stamp { wall_clock: pair_with(ClockId::Realtime), host }
}

/// The clock's rate, for a process on this machine. The process's whole life gives the best
/// measurement, unless it spans a suspend or began in another time namespace.
pub fn ticks_per_second(header: &RegistryHeader) -> u64 {
    static BRIEF_RATE: LazyLock<Option<u64>> =
        LazyLock::new(|| measure_rate(clock_pair, std::thread::sleep));
    let now = clock_pair();
    // Measuring afresh takes milliseconds, so the process's own rough figure is tried first.
    now.rate_if_near(header.rate(), header.clock).unwrap_or_else(|| {
        let brief = BRIEF_RATE.unwrap_or(header.rate());
        now.rate_if_near(brief, header.clock).unwrap_or(brief)
    })
}

/// A snapshot of a process on this machine as a file has it, or no bytes if it has no events.
/// Snapshots with the same `capture_id` are shown together.
pub fn encode(snapshot: Option<Snapshot>, capture_id: u64) -> Result<Vec<u8>, OutOfMemory> {
    let mut bytes = Vec::new();
    if let Some(snapshot) = snapshot
        && !snapshot.threads.is_empty()
    {
        snapshot.write(&mut bytes, ticks_per_second(&snapshot.header), capture_id)?;
    }
    Ok(bytes)
}

/// Adds to a runtime's module table the modules that were `seen` from outside and that it lacks.
pub fn add_unknown_modules(table: &mut Vec<u8>, seen: &[u8]) -> Result<(), OutOfMemory> {
    let known = table.clone();
    let is_known = |other: &Segment| {
        segments(&known).any(|own| (own.start, own.path) == (other.start, other.path))
    };
    for segment in segments(seen).filter(|segment| !is_known(segment)) {
        segment.write(table)?;
    }
    Ok(())
}

/// The header of the registry that begins one of these mappings. A forked child may still have its
/// parent's as well, which has another pid and as a rule is older.
fn find_registry(
    process: &impl ProcessMemory,
    mappings: impl Iterator<Item = std::ops::Range<u64>>,
    own_pid: Option<u64>,
) -> anyhow::Result<Option<RegistryHeader>> {
    let large =
        mappings.filter(|range| range.end.saturating_sub(range.start) >= MIN_REGISTRY_BYTES);
    let headers = large.filter_map(|range| {
        let header = RegistryHeader::read(process, Place::at(range.start))?;
        (header.place.address == range.start).then_some(header)
    });
    let best = headers.max_by_key(|header| (Some(header.pid) == own_pid, header.started));
    best.map(check_version).transpose()
}

fn check_version(header: RegistryHeader) -> anyhow::Result<RegistryHeader> {
    if !header.is_readable() {
        bail!(
            "it has the runtime of a later funtrace (layout {}); use that release",
            header.version
        );
    }
    Ok(header)
}
