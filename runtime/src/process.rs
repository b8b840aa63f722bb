//! This process's registry, and the rest of the state that a forked child must not inherit.

use core::ffi::CStr;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicU32, AtomicU64};

use alloc::vec::Vec;
use funtrace_arch::PAGE_SIZE;
use funtrace_format::buffer::Append;
use funtrace_format::chunk::ThreadName;
use funtrace_format::clock::Ticks;
use funtrace_format::modules;
use funtrace_format::registry::{self, Place, Registry, RegistryHeader};
use funtrace_format::slot::{ALL_WINDOWS, LOG_WINDOW_SIZE, WINDOWS};
use rustix::io::Result;
use rustix::mm::Advice;
use rustix_futex_sync::Mutex;

use crate::memory::{self, Store};
use crate::output::Output;
use crate::rings::Collector;
use crate::startup::Runtime;
use crate::warn::{Cause, WarnOnce};
use crate::{clock, schedule, sys};

/// The kernel zeroes these pages in a child, even one made by a raw `clone`. The hook then finds no
/// window number and takes its slow path, where the locks are free and the registry is made anew.
#[repr(C, align(4096))]
pub struct WipedByFork {
    /// First, for the hooks.
    window_numbers: [AtomicU8; ALL_WINDOWS],
    windows_used: Mutex<usize>,
    registry: AtomicPtr<Registry>,
    scanning_modules: Mutex<()>,
    pub store: Mutex<Store>,
    pub collector: Mutex<Collector>,
    pub output: Mutex<Output>,
    pub snapshot_threads: AtomicU32,
    pub helper: schedule::Helper,
}

pub static WIPED_BY_FORK: WipedByFork = WipedByFork {
    window_numbers: [const { AtomicU8::new(0) }; ALL_WINDOWS],
    windows_used: Mutex::new(0),
    registry: AtomicPtr::new(null_mut()),
    scanning_modules: Mutex::new(()),
    store: Mutex::new(Store::PRIVATE),
    collector: Mutex::new(Collector::NEW),
    output: Mutex::new(Output::NEW),
    snapshot_threads: AtomicU32::new(0),
    helper: schedule::Helper::new(),
};

/// The newest registry, which in a forked child is at first its parent's.
static LAST_REGISTRY: AtomicPtr<Registry> = AtomicPtr::new(null_mut());
static GENERATION: AtomicU64 = AtomicU64::new(0);

pub fn prepare_for_forks() {
    fn start() -> *mut u8 {
        (&raw const WIPED_BY_FORK).cast_mut().cast()
    }
    unsafe extern "C" fn wipe() {
        // SAFETY: all of it is in cells, all zeros is its first value, and the child has one thread.
        unsafe { start().write_bytes(0, size_of::<WipedByFork>()) };
    }
    // SAFETY: as in `wipe`, which stands in for the kernel before Linux 4.14.
    unsafe {
        let size = size_of::<WipedByFork>();
        if rustix::mm::madvise(start().cast(), size, Advice::LinuxWipeOnFork).is_err() {
            libc::pthread_atfork(None, None, Some(wipe));
        }
    }
}

/// A process that has a registry. Its methods take locks, so callers block signals.
#[derive(Clone, Copy)]
pub struct Process {
    pub runtime: &'static Runtime,
    registry: *mut Registry,
}

impl Process {
    pub fn if_open() -> Option<Process> {
        let registry = WIPED_BY_FORK.registry.load(Acquire);
        Some(Process { runtime: Runtime::get()?, registry }).filter(|_| !registry.is_null())
    }

    /// Counts the registries made by this process and its forked ancestors.
    pub fn generation() -> u64 {
        GENERATION.load(Relaxed)
    }

    /// Makes the registry if there is none yet.
    pub fn open() -> Option<Process> {
        static FAILED: WarnOnce = WarnOnce::new();
        Process::if_open().or_else(|| {
            let runtime = Runtime::get()?;
            let mut store = WIPED_BY_FORK.store.lock();
            Process::if_open().or_else(|| {
                let report =
                    |&error: &_| FAILED.warn(format_args!("cannot trace: {}", Cause(error)));
                Process::create(runtime, &mut store).inspect_err(report).ok()
            })
        })
    }

    fn create(runtime: &'static Runtime, store: &mut Store) -> Result<Process> {
        let size = size_of::<Registry>();
        let mut shared = runtime.settings.supervisor.as_ref().and_then(|run| run.share(size));
        let place = match &mut shared {
            Some(shared) => shared.registry,
            None => store.allocate_registry(size)?,
        };
        let process = Process { runtime, registry: place.address as *mut Registry };
        // SAFETY: the memory is new, zeroed and not yet published.
        let header = unsafe { &mut (*process.registry).header };
        describe(header, runtime, place);
        schedule::make_ring(header, runtime, shared.as_mut().map_or(store, |it| &mut it.store));
        process.inherit(LAST_REGISTRY.swap(process.registry, Relaxed));
        process.scan_modules();
        process.header().ticks_per_second.store(runtime.clock.rough_rate(), Relaxed);
        if let Some(shared) = shared {
            *store = shared.hand_over(process.header());
        }
        WIPED_BY_FORK.output.lock().claim(runtime);
        GENERATION.fetch_add(1, Relaxed);
        WIPED_BY_FORK.registry.store(process.registry, Release);
        schedule::start(process);
        Ok(process)
    }

    /// A forked child has its parent's code, and what was patched in it.
    fn inherit(self, parent: *mut Registry) {
        if parent.is_null() {
            return;
        }
        let parent = Process { registry: parent, ..self };
        self.set_modules(&parent.header().read_modules(&Inside).unwrap_or_default());
        let cullings = parent.header().read_cullings(&Inside).unwrap_or_default();
        // SAFETY: no more were read than fit, and nothing else in a child uses the parent's registry.
        unsafe {
            let own = (&raw mut (*self.registry).cullings).cast();
            cullings.as_ptr().copy_to(own, cullings.len());
            memory::unmap(
                parent.registry.cast(),
                size_of::<Registry>().next_multiple_of(PAGE_SIZE),
            );
        }
        self.header().culling_count.store(cullings.len() as u64, Release);
    }

    pub fn header(self) -> &'static RegistryHeader {
        // SAFETY: a published registry stays, and only its atomics change.
        unsafe { &(*self.registry).header }
    }

    pub fn listings(self) -> &'static [registry::RingListing] {
        // SAFETY: as above.
        unsafe { &(*self.registry).rings }
    }

    pub fn is_supervised(self) -> bool {
        self.runtime.settings.supervisor.is_some()
    }

    /// Gives the window of stacks around `stack` a number, if it has none.
    pub fn number_window(self, stack: u64) {
        let window = (stack >> LOG_WINDOW_SIZE) as usize % ALL_WINDOWS;
        let number = &WIPED_BY_FORK.window_numbers[window];
        let mut used = WIPED_BY_FORK.windows_used.lock();
        if number.load(Relaxed) == 0 {
            if *used < WINDOWS - 1 {
                *used += 1;
                self.header().windows[*used].store((window as u64) << LOG_WINDOW_SIZE, Release);
            }
            number.store(*used as u8, Release);
        }
    }

    /// Brings the module table up to date. Without `/proc` it stays as it is.
    pub fn scan_modules(self) {
        let _scanning = WIPED_BY_FORK.scanning_modules.lock();
        // `/proc/self` shows nothing once the main thread has ended.
        if let Ok(maps) = sys::read_file(c"/proc/thread-self/maps")
            && let Ok(old) = self.header().read_modules(&Inside)
            && let Ok(new) = modules::scan(&Wary, &maps, &old)
            && new != old
        {
            self.set_modules(&new);
        }
    }

    fn set_modules(self, table: &[u8]) {
        let header = self.header();
        let version = header.modules_version.load(Relaxed) + 1;
        let (copy, length) = (version as usize % 2, table.len().min(registry::MODULE_TABLE_BYTES));
        // SAFETY: one thread scans at a time, and readers check the version after they copy.
        unsafe { table.as_ptr().copy_to((&raw mut (*self.registry).modules[copy]).cast(), length) };
        header.modules_length[copy].store(length as u64, Release);
        header.modules_version.store(version, Release);
    }
}

fn describe(header: &mut RegistryHeader, runtime: &Runtime, place: Place) {
    header.version = registry::LAYOUT_VERSION;
    header.place = place;
    header.pid = sys::pid();
    header.started = clock::now();
    header.clock = runtime.clock.first;
    header.gcc_hooks = runtime.settings.gcc_hooks.into();
    let arguments = sys::read_file(c"/proc/thread-self/cmdline").unwrap_or_default();
    let arguments = arguments.strip_suffix(b"\0").unwrap_or(&arguments);
    for (stored, &byte) in header.command_line.iter_mut().zip(arguments) {
        *stored = if byte == 0 { b' ' } else { byte };
    }
    header.magic = registry::MAGIC;
}

/// This process, for reading its registry, and its rings while the collector is locked.
pub struct Inside;

impl registry::ProcessMemory for Inside {
    fn read(&self, place: Place, into: &mut [u8]) -> Option<()> {
        // Word by word, since the words are being written and their order matters.
        let (words, rest) = into.as_chunks_mut::<8>();
        let source = place.address as *const u64;
        // SAFETY: places are aligned, come from our own registry, and end within a mapped word.
        let load = |index: usize| unsafe { source.add(index).read_volatile() }.to_ne_bytes();
        words.iter_mut().enumerate().for_each(|(index, word)| *word = load(index));
        if !rest.is_empty() {
            rest.copy_from_slice(&load(words.len())[..rest.len()]);
        }
        Some(())
    }

    fn thread_name(&self, tid: u64) -> Option<ThreadName> {
        let mut path = Vec::new();
        path.put_text(format_args!("/proc/self/task/{tid}/comm\0")).ok()?;
        let line = sys::read_file(CStr::from_bytes_with_nul(&path).ok()?).ok()?;
        Some(funtrace_format::chunk::thread_name(line.strip_suffix(b"\n")?))
    }

    fn now(&self) -> Ticks {
        clock::now()
    }
}

/// This process, for reading memory that another thread may be unmapping.
struct Wary;

impl registry::ProcessMemory for Wary {
    fn read(&self, place: Place, into: &mut [u8]) -> Option<()> {
        sys::read_own_memory(place.address, into)
    }

    fn thread_name(&self, _tid: u64) -> Option<ThreadName> {
        None
    }

    fn now(&self) -> Ticks {
        clock::now()
    }
}
