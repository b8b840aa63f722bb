//! What a process had no room to record, and how a snapshot says so.

use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use zerocopy::{FromBytes, IntoBytes};

use super::Snapshot;
use crate::buffer::{Append, OutOfMemory};
use crate::chunk;
use crate::clock::Ticks;
use crate::modules::segments;

/// A part of the registry's header.
#[derive(Default, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Shortfalls {
    /// The time until which a ring that was freed early should have been kept, or 0.
    pub rings_dropped_until: AtomicU64,
    /// How many threads could not be given a ring.
    pub threads_without_ring: AtomicU64,
    /// How many windows of stacks got no number of their own.
    pub unnumbered_windows: AtomicU64,
}

impl Clone for Shortfalls {
    fn clone(&self) -> Shortfalls {
        Shortfalls {
            rings_dropped_until: self.rings_dropped_until.load(Relaxed).into(),
            threads_without_ring: self.threads_without_ring.load(Relaxed).into(),
            unnumbered_windows: self.unnumbered_windows.load(Relaxed).into(),
        }
    }
}

const RINGS_DROPPED: &str = "some threads that had just ended are missing, because their rings \
    were freed to limit memory; a smaller FUNTRACE_LOG_BUF_SIZE keeps more of them";
const NO_RING: &str = "some threads are missing, because there was no room for their rings";
const WINDOWS_SHARED: &str = "stacks lie in more than 15 address ranges of 32 GiB, so calls may \
    be nested wrongly where a thread switches between the later ones";
const UNLOADS_FORGOTTEN: &str = "so many libraries were unloaded that calls into the earliest \
    have no names";
const MODULES_FULL: &str = "the table of libraries is full, so some calls may have no name or the \
    name of a library that was loaded later";
const CULLINGS_FULL: &str = "the table of culled functions is full, so a function that is culled \
    again loses the calls that it made while it was restored";

/// Appends `WARNINGS`, if something that the process lacks bears on this snapshot.
pub(super) fn write_warnings(snapshot: &Snapshot, out: &mut Vec<u8>) -> Result<(), OutOfMemory> {
    let Snapshot { header, modules, cullings, .. } = snapshot;
    let oldest = snapshot.oldest_event().unwrap_or(header.started);
    let shortfalls = &header.shortfalls;
    let has_forgotten =
        segments(modules).any(|segment| segment.is_forgotten() && segment.gone >= oldest);
    let all = [
        (Ticks(shortfalls.rings_dropped_until.load(Relaxed)) > oldest, RINGS_DROPPED),
        (shortfalls.threads_without_ring.load(Relaxed) != 0, NO_RING),
        (shortfalls.unnumbered_windows.load(Relaxed) != 0, WINDOWS_SHARED),
        (has_forgotten, UNLOADS_FORGOTTEN),
        (header.is_module_table_full(), MODULES_FULL),
        (cullings.len() >= header.culling_capacity().max(1), CULLINGS_FULL),
    ];
    let mut warnings = all.iter().filter(|(applies, _)| *applies).peekable();
    if warnings.peek().is_none() {
        return Ok(());
    }
    chunk::write_with(out, chunk::WARNINGS, |out| {
        warnings.try_for_each(|(_, text)| out.put_text(format_args!("{text}\n")))
    })
}
