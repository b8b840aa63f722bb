//! All the state that belongs to one process. A forked child makes its own.

use alloc::boxed::Box;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::time::Duration;

use rustix::io::Result;
use rustix_futex_sync::Mutex;

use crate::collector::Collector;
use crate::hook_state::{self, WIPED_BY_FORK};
use crate::os::memory::{AtomicRef, Store, try_box};
use crate::os::syscalls;
use crate::output::Output;
use crate::registry::{OwnRegistry, REGISTRY_BYTES};
use crate::ring_table::RingTable;
use crate::runtime::Runtime;
use crate::sched_helper::SchedHelper;
use crate::supervisor::await_ranges;
use crate::warn::{Cause, WarnOnce};

/// A process that has a registry. Its parts take locks, so callers block signals.
pub struct Process {
    pub runtime: &'static Runtime,
    pub registry: &'static OwnRegistry,
    pub rings: RingTable,
    pub collector: Collector,
    pub sched_helper: SchedHelper,
    pub output: Mutex<Output>,
}

/// The newest process, which in a forked child is at first its parent.
static LATEST: AtomicRef<Process> = AtomicRef::none();

impl Process {
    pub fn if_open() -> Option<&'static Process> {
        if WIPED_BY_FORK.0.is_open.load(Acquire) { LATEST.get() } else { None }
    }

    /// Whether this process has a registry, or was forked from one that had.
    pub fn was_ever_open() -> bool {
        LATEST.get().is_some()
    }

    /// Whether the caller shares the memory of a process that it is no thread of.
    pub fn is_vfork_child() -> bool {
        Process::if_open().is_some_and(|process| process.registry.header().pid != syscalls::pid())
    }

    /// Makes the registry if there is none yet.
    pub fn open() -> Option<&'static Process> {
        static FAILED: WarnOnce = WarnOnce::new();
        if let Some(process) = Process::if_open() {
            return Some(process);
        }
        let runtime = Runtime::get()?;
        let _opening = WIPED_BY_FORK.0.opening.lock();
        match Process::if_open().map_or_else(|| Process::create(runtime), Ok) {
            Ok(process) => Some(process),
            Err(error) => {
                FAILED.warn(format_args!("cannot trace: {}", Cause(error)));
                None
            }
        }
    }

    /// Gives a tool that follows functions the time to find them in new code, before that runs.
    pub fn await_follow_request(&self) {
        let settings = &self.runtime.settings;
        let limit = Duration::from_millis(settings.follow_wait_ms);
        await_ranges(settings.supervisor.as_ref(), self.registry.following(), limit);
    }

    fn create(runtime: &'static Runtime) -> Result<&'static Process> {
        let supervisor = runtime.settings.supervisor.as_ref();
        let (mut store, region, registration) =
            match supervisor.and_then(|supervisor| supervisor.share(REGISTRY_BYTES)) {
                Some((store, region, registration)) => (store, region, Some(registration)),
                None => {
                    // A visiting tool opens the memfd while the descriptor exists.
                    let shared = hook_state::is_visitor().then(Store::shared).and_then(Result::ok);
                    let mut store = shared.map_or(Store::Private, |(store, _file)| store);
                    let region = store.allocate_registry(REGISTRY_BYTES)?;
                    (store, region, None)
                }
            };
        let registry = &*Box::leak(try_box(OwnRegistry::new(runtime, region, &mut store))?);
        if let Some(parent) = LATEST.get() {
            registry.inherit(parent.registry);
            registry.following().inherit(parent.registry.following());
        }
        registry.scan_modules();
        registry.header().ticks_per_second.store(runtime.clock.rough_rate(), Relaxed);
        if let Some(registration) = registration {
            registration.send(registry.header());
        }
        let process = &*Box::leak(try_box(Process {
            runtime,
            registry,
            rings: RingTable::new(registry, store),
            collector: Collector::new(runtime, registry.header()),
            sched_helper: SchedHelper::new(runtime, registry),
            output: Mutex::new(Output::claim(runtime)),
        })?);
        if !Process::was_ever_open() {
            process.await_follow_request();
        }
        LATEST.set(process);
        hook_state::FOLLOWING.set(registry.following());
        WIPED_BY_FORK.0.is_open.store(true, Release);
        process.sched_helper.start();
        Ok(process)
    }
}
