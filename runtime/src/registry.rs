//! This process's registry, where readers find its rings and its modules.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, Release};

use funtrace_format::buffer::Append;
use funtrace_format::chunk::{ThreadName, thread_name};
use funtrace_format::clock::Ticks;
use funtrace_format::follow::Following;
use funtrace_format::modules;
use funtrace_format::patched::listings;
use funtrace_format::registry::{
    MAGIC, Place, ProcessMemory, Registry, RegistryHeader, RingListing,
};
use funtrace_format::schedule::{SchedEvent, TimeWindow};
use funtrace_format::settings::Sched;
use funtrace_format::slot::{ALL_WINDOWS, LOG_WINDOW_SIZE, WINDOWS};
use rustix_futex_sync::Mutex;

use crate::clock;
use crate::hook_state::{self, WIPED_BY_FORK};
use crate::os::files::read_file;
use crate::os::memory::{Region, Store, View};
use crate::os::{loader, syscalls};
use crate::runtime::Runtime;
use crate::warn::warn;

pub const REGISTRY_BYTES: usize = size_of::<Registry>();

/// Its methods take locks, so callers block signals.
pub struct OwnRegistry {
    registry: &'static Registry,
    view: View<'static>,
    /// The ring of scheduler events, which is empty if thread states are off.
    sched_ring: &'static [AtomicU64],
    windows_used: Mutex<usize>,
    scanning_modules: Mutex<()>,
}

impl OwnRegistry {
    /// `region` has [`REGISTRY_BYTES`], and came from `store`.
    pub fn new(runtime: &Runtime, mut region: Region, store: &mut Store) -> OwnRegistry {
        let place = region.place();
        let registry: &mut Registry = region.as_mut();
        registry.describe_layout();
        describe_process(&mut registry.header, runtime, place);
        let sched_ring = add_sched_ring(&mut registry.header, runtime, store);
        // Readers look for this, so it comes last.
        registry.header.magic = MAGIC;
        let (registry, view) = region.leak();
        OwnRegistry {
            registry,
            view,
            sched_ring,
            windows_used: Mutex::new(0),
            scanning_modules: Mutex::new(()),
        }
    }

    /// A forked child has its parent's code, and what was patched in it.
    pub fn inherit(&self, parent: &OwnRegistry) {
        let modules = parent.header().read_modules(parent).unwrap_or_default();
        let _ = self.registry.update_modules(&modules);
        self.header().disabled_until.store(parent.header().disabled_until.load(Relaxed), Release);
        self.registry.set_cullings(&parent.header().read_cullings(parent).unwrap_or_default());
        self.registry.add_patched(&parent.header().read_patched(parent).unwrap_or_default());
    }

    /// Adds a record to the list of patched modules, unless it is the one in force. Returns whether
    /// it is listed.
    pub fn list_patched(&self, record: &[u8]) -> bool {
        let _scanning = self.scanning_modules.lock();
        let (Some(new), Ok(list)) = (listings(record).next(), self.header().read_patched(self))
        else {
            return false;
        };
        let earlier = listings(&list).filter(|old| old.module.is_same_module(&new.module));
        earlier.last() == Some(new) || self.registry.add_patched(record)
    }

    pub fn header(&self) -> &'static RegistryHeader {
        &self.registry.header
    }

    pub fn following(&self) -> &'static Following {
        &self.registry.following
    }

    /// The list of rings, which is for [`crate::ring_table::RingTable`] to keep.
    pub fn listings(&self) -> &'static [RingListing] {
        &self.registry.rings
    }

    /// The program has switched tracing off or on.
    pub fn note_disabled(&self, is_disabled: bool) {
        let until = &self.header().disabled_until;
        if is_disabled {
            until.store(Ticks::NEVER.0, Release);
        } else {
            let _ = until.compare_exchange(Ticks::NEVER.0, clock::now().0, Release, Relaxed);
        }
    }

    pub fn has_sched_ring(&self) -> bool {
        !self.sched_ring.is_empty()
    }

    /// Only one thread may add events.
    pub fn add_sched_events(&self, events: &[SchedEvent], watched: TimeWindow) {
        self.header().schedule.append_in_place(events, watched, self.sched_ring);
    }

    /// Gives the window of stacks around `stack` a number, if it has none.
    pub fn number_window(&self, stack: u64) {
        let window = (stack >> LOG_WINDOW_SIZE) as usize % ALL_WINDOWS;
        let number = &WIPED_BY_FORK.0.window_numbers[window];
        let mut used = self.windows_used.lock();
        if number.load(Relaxed) == 0 {
            if *used < WINDOWS - 1 {
                *used += 1;
                self.header().windows[*used].store((window as u64) << LOG_WINDOW_SIZE, Release);
            } else {
                self.header().shortfalls.unnumbered_windows.fetch_add(1, Relaxed);
            }
            number.store(*used as u8, Release);
        }
    }

    /// Brings the module table up to date. Without `/proc` it stays as it is.
    pub fn scan_modules(&self) {
        let _scanning = self.scanning_modules.lock();
        if let Ok(old) = self.header().read_module_table(self)
            && let Some(new) = self.rescan(&old)
            && new != old
        {
            let _ = self.registry.update_modules(&new);
        }
    }

    /// A module table, brought up to date with the calling process.
    pub fn rescan(&self, table: &[u8]) -> Option<Vec<u8>> {
        // `/proc/self` shows nothing once the main thread has ended.
        let maps = read_file(c"/proc/thread-self/maps").ok()?;
        modules::scan(&AnyMemory, &maps, table).ok()
    }
}

fn describe_process(header: &mut RegistryHeader, runtime: &Runtime, place: Place) {
    header.place = place;
    header.pid = syscalls::pid();
    header.started = clock::now();
    header.stamp = clock::stamp();
    header.entry_point = runtime.entry_point;
    if hook_state::is_visitor() {
        header.features.insert(RegistryHeader::VISITOR);
    }
    header.clock = runtime.clock.first;
    header.gcc_hooks = runtime.settings.gcc_hooks.into();
    header.unload_observer = loader::unload_observer();
    header.code_lease = WIPED_BY_FORK.0.code_lease.as_ptr() as u64;
    let arguments = read_file(c"/proc/thread-self/cmdline").unwrap_or_default();
    let arguments = arguments.strip_suffix(b"\0").unwrap_or(&arguments);
    for (stored, &byte) in header.command_line.iter_mut().zip(arguments) {
        *stored = if byte == 0 { b' ' } else { byte };
    }
}

/// The ring takes no memory until it is written.
fn add_sched_ring(
    header: &mut RegistryHeader,
    runtime: &Runtime,
    store: &mut Store,
) -> &'static [AtomicU64] {
    let settings = &runtime.settings;
    if settings.sched == Sched::Off || settings.sched_events == 0 || settings.log_buf_size == 0 {
        return &[];
    }
    let size = settings.sched_events as usize * size_of::<SchedEvent>();
    // Unlike a thread's ring it outlasts a fork, since the child may write its parent's snapshot.
    let region = match store {
        Store::Private => Region::private(size),
        Store::Shared(_) => store.allocate_ring(size),
    };
    let Ok(region) = region else {
        warn("no thread states: there is not enough memory");
        return &[];
    };
    header.schedule.events = region.place();
    header.schedule.capacity = settings.sched_events;
    region.leak_words()
}

/// It can read the registry and the scheduler events, and nothing else.
impl ProcessMemory for OwnRegistry {
    fn read(&self, place: Place, into: &mut [u8]) -> Option<()> {
        let views = [self.view, View::of_words(self.sched_ring)];
        views.iter().find_map(|view| view.read(place.address, into))
    }

    fn thread_name(&self, tid: u64) -> Option<ThreadName> {
        let mut path = Vec::new();
        path.put_text(format_args!("/proc/self/task/{tid}/comm\0")).ok()?;
        let line = read_file(CStr::from_bytes_with_nul(&path).ok()?).ok()?;
        Some(thread_name(line.strip_suffix(b"\n")?))
    }

    fn now(&self) -> Ticks {
        clock::now()
    }
}

/// Reads this process through the kernel, since another thread may be unmapping what is read.
pub struct AnyMemory;

impl ProcessMemory for AnyMemory {
    fn read(&self, place: Place, into: &mut [u8]) -> Option<()> {
        syscalls::read_own_memory(place.address, into)
    }

    fn thread_name(&self, _tid: u64) -> Option<ThreadName> {
        None
    }

    fn now(&self) -> Ticks {
        clock::now()
    }
}
