//! Reading a traced process from outside: while it runs, from its core file, or through the memory
//! that it shares with `funtrace run`.

mod core_file;
mod live;
mod shared;

use anyhow::bail;
use funtrace_format::buffer::OutOfMemory;
use funtrace_format::clock::{ClockPair, NANOS_PER_SECOND, Ticks};
use funtrace_format::modules::{Segment, segments};
use funtrace_format::registry::{MIN_REGISTRY_BYTES, Place, ProcessMemory, RegistryHeader};
use rustix::time::{ClockId, clock_gettime};

pub use core_file::CoreFile;
pub use live::Live;
pub use shared::Shared;

pub fn now() -> Ticks {
    Ticks(funtrace_arch::read_clock())
}

pub fn clock_pair() -> ClockPair {
    ClockPair::read(now, || {
        let time = clock_gettime(ClockId::MonotonicRaw);
        time.tv_sec as u64 * NANOS_PER_SECOND + time.tv_nsec as u64
    })
}

/// The TSC's rate over the life so far of a process on this machine.
pub fn ticks_per_second(header: &RegistryHeader) -> u64 {
    let (measured, own) = (clock_pair().ticks_per_second_since(header.clock), header.rate());
    // A process in another time namespace has a clock that starts elsewhere.
    if measured.abs_diff(own) < own / 20 { measured } else { own }
}

/// Adds to a runtime's module table what was `seen` from outside and it was not told of.
pub fn add_unknown_modules(table: &mut Vec<u8>, seen: &[u8]) -> Result<(), OutOfMemory> {
    let known = table.clone();
    let is_known = |other: &Segment| {
        segments(&known).any(|own| (own.start, own.path) == (other.start, other.path))
    };
    segments(seen).filter(|segment| !is_known(segment)).try_for_each(|segment| segment.write(table))
}

/// The header of the registry that begins one of these mappings. A forked child may still have its
/// parent's as well, which is older.
fn find_registry(
    process: &impl ProcessMemory,
    mappings: impl Iterator<Item = std::ops::Range<u64>>,
) -> anyhow::Result<Option<RegistryHeader>> {
    let large =
        mappings.filter(|range| range.end.saturating_sub(range.start) >= MIN_REGISTRY_BYTES);
    let headers = large.filter_map(|range| {
        let header = RegistryHeader::read(process, Place { address: range.start, offset: 0 })?;
        (header.place.address == range.start).then_some(header)
    });
    headers.max_by_key(|header| header.started).map(check_version).transpose()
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
