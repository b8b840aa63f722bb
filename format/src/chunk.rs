//! The chunks of a FUNTRACE file. `docs/file-format.md` describes each.

use alloc::vec::Vec;

use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

use crate::buffer::{Append, OutOfMemory, padded};
use crate::clock::Ticks;

/// The version of the chunks that are ours alone.
pub const FORMAT_VERSION: u64 = 1;

pub type Tag = [u8; 8];

// Shared with yosefk/funtrace.
pub const PROCMAPS: Tag = *b"PROCMAPS";
pub const FUNTRACE: Tag = *b"FUNTRACE";
pub const CMD_LINE: Tag = *b"CMD LINE";
pub const THREADID: Tag = *b"THREADID";
pub const TRACEBUF: Tag = *b"TRACEBUF";
pub const FTRACETX: Tag = *b"FTRACETX";
pub const ENDTRACE: Tag = *b"ENDTRACE";

// Ours, about a snapshot.
pub const SNAPINFO: Tag = *b"SNAPINFO";
pub const SNAPORIG: Tag = *b"SNAPORIG";
pub const SEGMENTS: Tag = *b"SEGMENTS";
pub const CULLINGS: Tag = *b"CULLINGS";
pub const PATCHING: Tag = *b"PATCHING";
pub const COUNTERS: Tag = *b"COUNTERS";
pub const FOCUSING: Tag = *b"FOCUSING";
pub const INCIDENT: Tag = *b"INCIDENT";
pub const SCHEDWIN: Tag = *b"SCHEDWIN";
pub const SCHEDPRE: Tag = *b"SCHEDPRE";
pub const PROBINGS: Tag = *b"PROBINGS";
pub const WARNINGS: Tag = *b"WARNINGS";

// Ours, about the `TRACEBUF` before them.
pub const RINGINFO: Tag = *b"RINGINFO";
pub const STACKPTR: Tag = *b"STACKPTR";
pub const RINGMARK: Tag = *b"RINGMARK";
pub const RINGDATA: Tag = *b"RINGDATA";
pub const STACKWRD: Tag = *b"STACKWRD";

// Ours, about the whole file.
pub const FUNCNAME: Tag = *b"FUNCNAME";

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ChunkHeader {
    pub tag: Tag,
    pub length: u64,
}

/// The payload of `SNAPINFO`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SnapshotInfo {
    pub version: u64,
    pub pid: u64,
    /// When tracing began. With the pid it names the process, even across `exec`.
    pub started: Ticks,
    /// Snapshots of several processes taken together share this number.
    pub capture: u64,
    pub taken: Ticks,
}

pub type ThreadName = [u8; 16];

pub fn thread_name(text: &[u8]) -> ThreadName {
    padded(text)
}

/// The payload of `THREADID`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ThreadId {
    pub pid: u64,
    pub tid: u64,
    pub name: ThreadName,
}

/// The payload of `RINGINFO`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RingInfo {
    /// Unique among the process's threads, which a tid is not.
    pub serial: u64,
    /// How many events and marks the thread logged before the first one here.
    pub first_index: u64,
    /// When the ring was read or the thread ended.
    pub until: Ticks,
}

/// A record of `CULLINGS`: from `from` to `until`, a function's hooks may not have run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Culling {
    pub address: u64,
    pub from: Ticks,
    pub until: Ticks,
}

/// A record of `COUNTERS`: how often the function around `address` was called, first at `when`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Counter {
    pub address: u64,
    pub when: Ticks,
    pub calls: u64,
}

/// The payload of `FOCUSING`: the one call that a snapshot of `--slowest` is about. Any event before
/// its start is there only to show what a thread was in.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Focus {
    pub address: u64,
    pub start: Ticks,
    pub end: Ticks,
    /// How many calls to the function were seen, and their median in ticks.
    pub calls: u64,
    pub median: u64,
}

/// The payload of `INCIDENT`: why `funtrace watch` saved a snapshot.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct IncidentInfo {
    /// The number of a [`Trigger`].
    pub trigger: u64,
    /// The thread that was slow, or 0.
    pub tid: u64,
    /// Any event before this is there only to show what a thread was in.
    pub shown_from: Ticks,
    pub start: Ticks,
    /// [`Ticks::NEVER`] if the call or the stall was not over.
    pub end: Ticks,
    /// The name of the signal that killed the process, padded with zeros.
    pub signal: [u8; 16],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u64)]
pub enum Trigger {
    /// A call of the function in `FOCUSING` took too long.
    Call = 1,
    /// A thread stayed away too long from its wait for events, which is the function in `FOCUSING`.
    Stall = 2,
    Crash = 3,
    /// The process crashed some time after the snapshot, and took its last events with it.
    UnseenCrash = 4,
}

impl IncidentInfo {
    /// `None` for one of a later release.
    pub fn trigger(&self) -> Option<Trigger> {
        Trigger::try_read_from_bytes(self.trigger.as_bytes()).ok()
    }
}

/// Appends a chunk whose payload `fill` appends.
pub fn write_with(
    out: &mut Vec<u8>,
    tag: Tag,
    fill: impl FnOnce(&mut Vec<u8>) -> Result<(), OutOfMemory>,
) -> Result<(), OutOfMemory> {
    let header_at = out.len();
    out.put(&ChunkHeader { tag, length: 0 })?;
    let payload_at = out.len();
    fill(out)?;
    let header = ChunkHeader { tag, length: (out.len() - payload_at) as u64 };
    out[header_at..payload_at].copy_from_slice(header.as_bytes());
    Ok(())
}

pub fn write(
    out: &mut Vec<u8>,
    tag: Tag,
    payload: &(impl IntoBytes + Immutable + ?Sized),
) -> Result<(), OutOfMemory> {
    write_with(out, tag, |out| out.put(payload))
}

/// The whole records in a payload, which need not be aligned.
pub fn records<T: FromBytes>(payload: &[u8]) -> impl DoubleEndedIterator<Item = T> + Clone {
    payload.chunks_exact(size_of::<T>()).filter_map(|bytes| T::read_from_bytes(bytes).ok())
}
