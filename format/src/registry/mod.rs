//! The registry: where a traced process describes itself and lists its rings.

mod unloads;

use alloc::vec::Vec;
use core::mem::offset_of;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::buffer::{OutOfMemory, store_words, zeroed};
use crate::chunk::{Culling, ThreadName};
use crate::clock::{ClockPair, Ticks};
use crate::follow::Following;
use crate::layout::{Features, LAYOUT_VERSION, READ_ATTEMPTS, Table, clear_missing_fields};
use crate::modules::{self, segments};
use crate::schedule::SchedLog;
use crate::slot::WINDOWS;
use crate::snapshot::{Shortfalls, Stamp};
pub use unloads::UNLOAD_LOG_BYTES;
use unloads::UnloadLog;

pub const MAGIC: [u8; 8] = *b"FUNTRREG";

pub const MAX_RINGS: usize = 1 << 16;
pub const MAX_CULLINGS: usize = 1 << 15;
pub const MODULE_TABLE_BYTES: usize = 1 << 18;
pub const PATCH_LIST_BYTES: usize = 1 << 20;
pub const COMMAND_LINE_BYTES: usize = 2048;
/// A mapping that is smaller than this holds no registry.
pub const MIN_REGISTRY_BYTES: u64 = 1 << 16;

/// Where something is: its address in the process, and its offset in the memfd that the process
/// shares with `funtrace run`, if there is one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Place {
    pub address: u64,
    pub offset: u64,
}

impl Place {
    /// For a reader that goes by addresses.
    pub fn at(address: u64) -> Place {
        Place { address, offset: 0 }
    }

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

/// The registry starts a mapping, so a reader finds it by looking at the start of each mapping.
/// New fields go at the end: see [`crate::layout`].
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct RegistryHeader {
    pub magic: [u8; 8],
    pub version: u64,
    pub place: Place,
    pub pid: u64,
    /// When the registry was made, or the latest visit began.
    pub started: Ticks,
    /// The earliest reading of both clocks, from which the TSC's rate is measured.
    pub clock: ClockPair,
    /// The runtime's latest measurement, for a reader on another machine.
    pub ticks_per_second: AtomicU64,
    /// 1 if `-finstrument-functions` hooks come from gcc, and so run during unwinding.
    pub gcc_hooks: u32,
    /// 1 while the supervisor reads every event, and threads wait for it at their rings' limits.
    pub followed: AtomicU32,
    /// 1 once the exit handlers have run, which they do not after `_exit` or a fatal signal.
    pub exited: AtomicU64,
    /// The address at which each numbered window of stacks begins.
    pub windows: [AtomicU64; WINDOWS],
    /// No ring is listed at or after this position.
    pub ring_count: AtomicU64,
    pub culling_count: AtomicU64,
    /// Counts the changes to the module table. Its low bit picks the current copy.
    pub modules_version: AtomicU64,
    pub modules_length: [AtomicU64; 2],
    pub schedule: SchedLog,
    pub command_line: [u8; COMMAND_LINE_BYTES],

    // Layout 1 ends here.
    /// The size of this header in the runtime that wrote it.
    size: u64,
    pub features: Features,
    ring_table: Table,
    /// Its capacity is the bytes in each of the two copies.
    module_table: Table,
    culling_table: Table,
    /// Without this log, the module table holds the unloaded segments too.
    unload_log: Table,
    pub shortfalls: Shortfalls,
    /// The address of the runtime's `on_unload`, or 0 if it has none. A module whose table of entry
    /// points holds this address cannot be unloaded while a tool has a lease.
    pub unload_observer: u64,
    /// The address of a u32 that a tool sets, to any value but 0, to take that lease.
    pub code_lease: u64,
    /// How far from the start of the registry its [`Following`] is, or 0 if it has none.
    following_offset: u64,
    /// Taken with `started`, for a reader of a core file. Zeros if the runtime is older than it.
    pub stamp: Stamp,
    /// An address in the executable.
    pub entry_point: u64,
    /// When the program last switched tracing back on. It is [`Ticks::NEVER`] while tracing is off.
    pub disabled_until: AtomicU64,
    /// Where the list of [`crate::patched`] is, and how many of its bytes are in use.
    patch_list: Table,
    pub patch_list_length: AtomicU64,
}

/// The [`Place`] of a ring. The listing is free while its address is 0.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct RingListing {
    pub address: AtomicU64,
    pub offset: AtomicU64,
}

/// A registry as this release's runtime lays it out. Only the pages in use take memory.
///
/// Readers go by the header instead, since the runtime may be of another release.
#[derive(FromBytes, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct Registry {
    pub header: RegistryHeader,
    pub rings: [RingListing; MAX_RINGS],
    /// Two copies, so that one is whole whenever the process dies.
    modules: [[AtomicU64; MODULE_TABLE_BYTES / size_of::<u64>()]; 2],
    unloads: UnloadLog,
    pub following: Following,
    /// Written by whoever patches the process.
    cullings: [[AtomicU64; size_of::<Culling>() / size_of::<u64>()]; MAX_CULLINGS],
    patch_list: [AtomicU64; PATCH_LIST_BYTES / size_of::<u64>()],
}

impl Registry {
    /// Fills in the fields that tell a reader how this release lays a registry out.
    pub fn describe_layout(&mut self) {
        let header = &mut self.header;
        header.version = LAYOUT_VERSION;
        header.features = RegistryHeader::LOGS_REGISTERS;
        header.size = size_of::<RegistryHeader>() as u64;
        header.ring_table = Table::new(offset_of!(Registry, rings), MAX_RINGS);
        header.module_table = Table::new(offset_of!(Registry, modules), MODULE_TABLE_BYTES);
        header.culling_table = Table::new(offset_of!(Registry, cullings), MAX_CULLINGS);
        header.following_offset = offset_of!(Registry, following) as u64;
        header.unload_log = Table::new(offset_of!(Registry, unloads), UNLOAD_LOG_BYTES);
        header.patch_list = Table::new(offset_of!(Registry, patch_list), PATCH_LIST_BYTES);
    }

    /// Appends whole records to the list of patched modules, and returns whether there was room.
    /// Only one thread may do so at a time.
    pub fn add_patched(&self, records: &[u8]) -> bool {
        let used = self.header.patch_list_length.load(Relaxed) as usize;
        let free = self.patch_list.get(used / size_of::<u64>()..).unwrap_or_default();
        let has_room = records.len() <= size_of_val(free);
        if has_room {
            store_words(free, records);
            self.header.patch_list_length.store((used + records.len()) as u64, Release);
        }
        has_room
    }

    /// Makes the loaded segments of `table` the module table, and adds its others to the log. Only
    /// one thread may do so at a time.
    pub fn update_modules(&self, table: &[u8]) -> Result<(), OutOfMemory> {
        let loaded = modules::select(table, |segment| segment.is_loaded())?;
        // The log comes first and readers take it last, so they miss no segment.
        for segment in segments(table).filter(|segment| !segment.is_loaded()) {
            self.unloads.append(segment)?;
        }
        self.set_modules(&loaded);
        Ok(())
    }

    fn set_modules(&self, table: &[u8]) {
        let version = self.header.modules_version.load(Relaxed) + 1;
        let copy = version as usize % 2;
        let table = &table[..table.len().min(MODULE_TABLE_BYTES)];
        store_words(&self.modules[copy], table);
        self.header.modules_length[copy].store(table.len() as u64, Release);
        self.header.modules_version.store(version, Release);
    }

    /// For a new registry, which nobody is patching yet.
    pub fn set_cullings(&self, cullings: &[Culling]) {
        store_words(self.cullings.as_flattened(), cullings.as_bytes());
        self.header.culling_count.store(cullings.len().min(MAX_CULLINGS) as u64, Release);
    }
}

/// A copy of the header leads to the rest of the registry. What cannot be read counts as empty.
impl RegistryHeader {
    /// A tool has put the runtime into the running process. It has hooks only during a visit, and
    /// no thread to collect scheduler events.
    pub const VISITOR: Features = Features::bit(0);
    /// Its hooks log the registers that a tool asks for.
    pub const LOGS_REGISTERS: Features = Features::bit(1);

    /// Copies the header at `place`, if there is one. An older layout is given today's form.
    pub fn read(process: &impl ProcessMemory, place: Place) -> Option<RegistryHeader> {
        let mut header = process.get::<RegistryHeader>(place)?;
        if header.magic != MAGIC {
            return None;
        }
        if header.version == 1 {
            header.upgrade_layout_1();
        } else {
            let size = header.size;
            clear_missing_fields(&mut header, size);
        }
        Some(header)
    }

    /// Layout 1 states nothing about itself. Its tables follow its header, with fixed capacities.
    fn upgrade_layout_1(&mut self) {
        const SIZE: usize = offset_of!(RegistryHeader, size);
        const RINGS: usize = 1 << 16;
        const MODULE_BYTES: usize = 1 << 18;
        const MODULES_OFFSET: usize = SIZE + RINGS * size_of::<RingListing>();
        clear_missing_fields(self, SIZE as u64);
        self.size = SIZE as u64;
        self.ring_table = Table::new(SIZE, RINGS);
        self.module_table = Table::new(MODULES_OFFSET, MODULE_BYTES);
        self.culling_table = Table::new(MODULES_OFFSET + 2 * MODULE_BYTES, 1 << 15);
    }

    /// False for a layout that this release does not know.
    pub fn is_readable(&self) -> bool {
        (1..=LAYOUT_VERSION).contains(&self.version)
    }

    /// `None` if the runtime cannot follow functions.
    pub fn following_place(&self) -> Option<Place> {
        (self.following_offset != 0).then(|| self.place.plus(self.following_offset as usize))
    }

    pub fn culling_capacity(&self) -> usize {
        self.culling_table.capacity()
    }

    /// How far from the start of the registry the culling at `position` is.
    pub fn culling_offset(&self, position: usize) -> usize {
        self.culling_table.offset_of(position * size_of::<Culling>())
    }

    /// The TSC's ticks per second.
    pub fn rate(&self) -> u64 {
        self.ticks_per_second.load(Acquire).max(1)
    }

    /// Whether it is known that tracing has not been off since `time`.
    pub fn has_recorded_since(&self, time: Ticks) -> bool {
        self.entry_point != 0 && Ticks(self.disabled_until.load(Acquire)) <= time
    }

    /// The events before this time are left from earlier visits.
    pub fn recorded_since(&self) -> Ticks {
        if self.features.has(RegistryHeader::VISITOR) { self.started } else { Ticks(0) }
    }

    pub fn windows(&self) -> [u64; WINDOWS] {
        self.windows.each_ref().map(|window| window.load(Acquire))
    }

    pub fn read_rings(&self, process: &impl ProcessMemory) -> Result<Vec<Place>, OutOfMemory> {
        let count = (self.ring_count.load(Acquire) as usize).min(self.ring_table.capacity());
        let mut places: Vec<Place> =
            self.read_items(process, self.ring_table.offset_of(0), count)?;
        places.retain(|place| place.address != 0);
        Ok(places)
    }

    pub fn read_cullings(&self, process: &impl ProcessMemory) -> Result<Vec<Culling>, OutOfMemory> {
        let count = (self.culling_count.load(Acquire) as usize).min(self.culling_capacity());
        self.read_items(process, self.culling_offset(0), count)
    }

    /// Where the list of [`crate::patched`] is, and how many bytes it has room for.
    pub fn patch_list(&self) -> (Place, usize) {
        (self.place.plus(self.patch_list.offset_of(0)), self.patch_list.capacity())
    }

    /// The list of [`crate::patched`], as long as it was when this header was copied.
    pub fn read_patched(&self, process: &impl ProcessMemory) -> Result<Vec<u8>, OutOfMemory> {
        let length = self.patch_list_length.load(Acquire) as usize;
        self.read_items(
            process,
            self.patch_list.offset_of(0),
            length.min(self.patch_list.capacity()),
        )
    }

    /// Whether a segment may have been left out of the module table for lack of room.
    pub fn is_module_table_full(&self) -> bool {
        const LONG_RECORD: usize = 1024;
        let length = &self.modules_length[self.modules_version.load(Acquire) as usize % 2];
        length.load(Acquire) as usize > self.module_table.capacity().saturating_sub(LONG_RECORD)
    }

    /// The loaded segments and then the unloaded ones, in the form of a `SEGMENTS` payload.
    pub fn read_modules(&self, process: &impl ProcessMemory) -> Result<Vec<u8>, OutOfMemory> {
        let mut table = self.read_module_table(process)?;
        // A full table ends in a part of a record.
        table.truncate(segments(&table).map(|segment| segment.stored_size()).sum());
        UnloadLog::read(process, self.place, self.unload_log, &mut table)?;
        Ok(table)
    }

    /// The same without the log of unloaded segments.
    pub fn read_module_table(&self, process: &impl ProcessMemory) -> Result<Vec<u8>, OutOfMemory> {
        let version_and_length = || {
            let header = RegistryHeader::read(process, self.place)?;
            let version = header.modules_version.into_inner();
            Some((version, header.modules_length[version as usize % 2].load(Acquire) as usize))
        };
        let capacity = self.module_table.capacity();
        let mut table = Vec::new();
        for _ in 0..READ_ATTEMPTS {
            let Some((version, length)) = version_and_length() else { break };
            let offset = self.module_table.offset_of(version as usize % 2 * capacity);
            table = self.read_items(process, offset, length.min(capacity))?;
            if version_and_length() == Some((version, length)) {
                break;
            }
        }
        Ok(table)
    }

    fn read_items<T: FromBytes + IntoBytes + Clone + Default>(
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

#[cfg(test)]
mod tests;
