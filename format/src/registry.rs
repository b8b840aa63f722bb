//! The registry: where a traced process describes itself and lists its rings.

use alloc::vec::Vec;
use core::mem::offset_of;
use core::sync::atomic::Ordering::Acquire;
use core::sync::atomic::{AtomicU32, AtomicU64};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::buffer::{OutOfMemory, zeroed};
use crate::chunk::{Culling, ThreadName};
use crate::clock::{ClockPair, Ticks};
use crate::schedule;
use crate::slot::WINDOWS;

pub const MAGIC: [u8; 8] = *b"FUNTRREG";
/// Changes with the layout of the registry, a ring or a slot.
pub const LAYOUT_VERSION: u64 = 1;

pub const MAX_RINGS: usize = 1 << 16;
pub const MAX_CULLINGS: usize = 1 << 15;
pub const MODULE_TABLE_BYTES: usize = 1 << 18;
pub const COMMAND_LINE_BYTES: usize = 2048;
/// A mapping that is smaller than this holds no registry.
pub const MIN_REGISTRY_BYTES: u64 = 1 << 16;

/// Where something is: in the process, and in the memfd that `funtrace run` holds, if it does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Place {
    pub address: u64,
    pub offset: u64,
}

impl Place {
    pub fn plus(self, bytes: usize) -> Place {
        let add = |base: u64| base.wrapping_add(bytes as u64);
        Place { address: add(self.address), offset: add(self.offset) }
    }
}

/// A traced process as a reader sees it: from inside, from outside, or after its death.
pub trait ProcessMemory {
    /// Fills `into` from the lowest address up, or returns `None` if that memory is gone.
    fn read(&self, place: Place, into: &mut [u8]) -> Option<()>;

    /// The name that the kernel has for a living thread.
    fn thread_name(&self, tid: u64) -> Option<ThreadName>;

    /// The present, or the moment at which the process ended.
    fn now(&self) -> Ticks;

    fn get<T: FromBytes + IntoBytes>(&self, place: Place) -> Option<T> {
        let mut value = T::new_zeroed();
        self.read(place, value.as_mut_bytes())?;
        Some(value)
    }
}

/// Starts a mapping of its own, so a reader finds it by looking at the start of each.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct RegistryHeader {
    pub magic: [u8; 8],
    pub version: u64,
    pub place: Place,
    pub pid: u64,
    pub started: Ticks,
    /// The earliest pair, to measure the TSC's rate from.
    pub clock: ClockPair,
    /// The best figure so far, for a reader on another machine.
    pub ticks_per_second: AtomicU64,
    /// 1 if `-finstrument-functions` hooks come from gcc, and so run during unwinding.
    pub gcc_hooks: u32,
    /// 1 while the supervisor reads every event, and the rings' limits hold.
    pub followed: AtomicU32,
    /// 1 once `exit` has run its course, which `_exit` and fatal signals never do.
    pub exited: AtomicU64,
    /// The address at which each numbered window of stacks begins.
    pub windows: [AtomicU64; WINDOWS],
    /// No ring is listed at or after this position.
    pub ring_count: AtomicU64,
    pub culling_count: AtomicU64,
    /// Counts the changes to the module table. Its low bit picks the current copy.
    pub modules_version: AtomicU64,
    pub modules_length: [AtomicU64; 2],
    pub schedule: schedule::SchedLog,
    pub command_line: [u8; COMMAND_LINE_BYTES],
}

/// A [`Place`] that is free while its address is 0.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct RingListing {
    pub address: AtomicU64,
    pub offset: AtomicU64,
}

/// Only the pages in use take memory.
#[repr(C)]
pub struct Registry {
    pub header: RegistryHeader,
    pub rings: [RingListing; MAX_RINGS],
    /// Two copies, so that one is whole whenever the process dies.
    pub modules: [[u8; MODULE_TABLE_BYTES]; 2],
    /// Written by whoever patches the process.
    pub cullings: [Culling; MAX_CULLINGS],
}

/// A copy of the header leads to the rest. What cannot be read counts as empty.
impl RegistryHeader {
    /// Copies the header at `place`, if there is one.
    pub fn read(process: &impl ProcessMemory, place: Place) -> Option<RegistryHeader> {
        process.get::<RegistryHeader>(place).filter(|header| header.magic == MAGIC)
    }

    /// False for the runtime of a later release, whose layout this one cannot read.
    pub fn is_readable(&self) -> bool {
        self.version == LAYOUT_VERSION
    }

    pub fn culling_capacity(&self) -> usize {
        MAX_CULLINGS
    }

    /// How far from the start of the registry the culling at `position` is.
    pub fn culling_offset(&self, position: usize) -> usize {
        offset_of!(Registry, cullings) + position * size_of::<Culling>()
    }

    pub fn rate(&self) -> u64 {
        self.ticks_per_second.load(Acquire).max(1)
    }

    pub fn windows(&self) -> [u64; WINDOWS] {
        self.windows.each_ref().map(|window| window.load(Acquire))
    }

    pub fn read_rings(&self, process: &impl ProcessMemory) -> Result<Vec<Place>, OutOfMemory> {
        let count = (self.ring_count.load(Acquire) as usize).min(MAX_RINGS);
        let mut places: Vec<Place> = self.read_part(process, offset_of!(Registry, rings), count)?;
        places.retain(|place| place.address != 0);
        Ok(places)
    }

    pub fn read_cullings(&self, process: &impl ProcessMemory) -> Result<Vec<Culling>, OutOfMemory> {
        let count = (self.culling_count.load(Acquire) as usize).min(MAX_CULLINGS);
        self.read_part(process, offset_of!(Registry, cullings), count)
    }

    /// The module table, in the form of a `SEGMENTS` payload.
    pub fn read_modules(&self, process: &impl ProcessMemory) -> Result<Vec<u8>, OutOfMemory> {
        let current = || {
            let header = process.get::<RegistryHeader>(self.place)?;
            let version = header.modules_version.into_inner();
            Some((version, header.modules_length[version as usize % 2].load(Acquire) as usize))
        };
        let mut table = Vec::new();
        for _ in 0..crate::ring::TRIES {
            let Some((version, length)) = current() else { break };
            let at = offset_of!(Registry, modules) + version as usize % 2 * MODULE_TABLE_BYTES;
            table = self.read_part(process, at, length.min(MODULE_TABLE_BYTES))?;
            if current() == Some((version, length)) {
                break;
            }
        }
        Ok(table)
    }

    fn read_part<T: FromBytes + IntoBytes + Clone + Default>(
        &self,
        process: &impl ProcessMemory,
        offset: usize,
        count: usize,
    ) -> Result<Vec<T>, OutOfMemory> {
        let mut items: Vec<T> = zeroed(count)?;
        if process.read(self.place.plus(offset), items.as_mut_bytes()).is_none() {
            items.clear();
        }
        Ok(items)
    }
}
