//! The memory and the modules of a process that is being probed.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use funtrace_arch::PAGE_SIZE;
use funtrace_format::modules::{Segment, segments};
use funtrace_format::registry::{Place, ProcessMemory};
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::{FromBytes, IntoBytes};

use super::cpu::{Registers, Unwinder};
use super::module::{Location, ModuleFile};
use super::procfs::KernelEntry;
use crate::process::Live;
use crate::stubs::is_stub_object;

/// A process's modules are read again after this long, since it may have unloaded some unnoticed.
const MAX_AGE: Duration = Duration::from_secs(5);
/// They are also read again for unknown code, but only for this many places, as a JIT has many.
const MAX_UNKNOWN_REGIONS: usize = 8;
const LOG_REGION_SIZE: u32 = 20;
/// With more files than this, those that nothing refers to are closed.
const MAX_IDLE_FILES: usize = 512;

/// The innermost frame first. A frame that is in no module is left out.
pub type Stack = Arc<[Location]>;

/// By path and build-id. Processes share them.
type Files = FxHashMap<(Vec<u8>, Vec<u8>), Option<Arc<ModuleFile>>>;

#[derive(Default)]
pub struct AddressSpaces {
    files: Files,
    by_pid: FxHashMap<u32, AddressSpace>,
}

impl AddressSpaces {
    /// `None` if the process has gone, or we may not read its memory.
    pub fn get(&mut self, pid: u32) -> Option<&mut AddressSpace> {
        if self.by_pid.get(&pid).is_none_or(|space| space.is_outdated()) {
            self.by_pid.retain(|_, space| !space.is_outdated());
            if self.files.len() > MAX_IDLE_FILES {
                self.files
                    .retain(|_, file| file.as_ref().is_some_and(|it| Arc::strong_count(it) > 1));
            }
            let mut space = AddressSpace::open(pid)?;
            space.read_modules(&mut self.files);
            self.by_pid.insert(pid, space);
        }
        self.by_pid.get_mut(&pid)
    }

    /// Forgets a process's modules unless they were read at this version, since a new library may
    /// have the addresses of an old one.
    pub fn note_modules_version(&mut self, pid: u32, version: u64) {
        if self.by_pid.get(&pid).is_some_and(|space| space.modules_version != Some(version)) {
            self.by_pid.remove(&pid);
        }
        if let Some(space) = self.get(pid) {
            space.modules_version = Some(version);
        }
    }

    /// The stack of a thread that is asleep. It is torn if the thread wakes meanwhile.
    pub fn stack_at_entry(&mut self, pid: u32, entry: &KernelEntry) -> Option<Stack> {
        // After an `exec`, the memory that we have open is empty.
        if self.get(pid)?.read::<u64>(entry.stack_pointer).is_none() {
            self.by_pid.remove(&pid);
        }
        let registers = Registers::partial(entry.address, entry.stack_pointer);
        self.stack(pid, |space, unwinder| {
            let mut pages = FxHashMap::default();
            unwinder
                .unwind(space, &registers, &mut |address| space.read_cached(address, &mut pages))
        })
    }

    /// The stack of a sample, given the copy of its top.
    pub fn stack_of_sample(
        &mut self,
        pid: u32,
        registers: &Registers,
        top: &[u64],
    ) -> Option<Stack> {
        self.stack(pid, |space, unwinder| {
            unwinder.unwind(space, registers, &mut |address| {
                let offset = address.checked_sub(registers.stack_pointer())?;
                top.get(offset as usize / size_of::<u64>()).copied()
            })
        })
    }

    fn stack(
        &mut self,
        pid: u32,
        unwind: impl Fn(&Memory, &mut Unwinder) -> Vec<u64>,
    ) -> Option<Stack> {
        self.get(pid)?;
        let space = self.by_pid.get_mut(&pid)?;
        let mut addresses = unwind(&space.memory, &mut space.unwinder);
        if let Some(unknown) = addresses.iter().find(|&&at| space.memory.locate(at).is_none())
            && space.unknown_regions.len() < MAX_UNKNOWN_REGIONS
            && space.unknown_regions.insert(unknown >> LOG_REGION_SIZE)
        {
            space.read_modules(&mut self.files);
            addresses = unwind(&space.memory, &mut space.unwinder);
        }
        let stack: Stack = addresses.into_iter().filter_map(|it| space.memory.locate(it)).collect();
        // The unwinder would take the instruction that a stub stands for to be a return address.
        let is_in_stub = |it: &Location| is_stub_object(it.module.path.as_os_str().as_bytes());
        (!stack.iter().any(is_in_stub)).then_some(stack)
    }
}

pub struct AddressSpace {
    pid: u32,
    pub memory: Memory,
    module_table: Vec<u8>,
    modules_version: Option<u64>,
    unwinder: Unwinder,
    unknown_regions: FxHashSet<u64>,
    opened: Instant,
}

impl AddressSpace {
    fn open(pid: u32) -> Option<AddressSpace> {
        Some(AddressSpace {
            pid,
            memory: Memory { process: Live::open(pid).ok()?, modules: Vec::new() },
            module_table: Vec::new(),
            modules_version: None,
            unwinder: Unwinder::default(),
            unknown_regions: FxHashSet::default(),
            opened: Instant::now(),
        })
    }

    fn is_outdated(&self) -> bool {
        self.opened.elapsed() > MAX_AGE
    }

    fn read<T: FromBytes + IntoBytes>(&self, address: u64) -> Option<T> {
        self.memory.read(address)
    }

    fn read_modules(&mut self, files: &mut Files) {
        let table = self.memory.process.scan_modules(&self.module_table).unwrap_or_default();
        if table == self.module_table {
            return;
        }
        let load = |segment: Segment| {
            let path = Path::new(OsStr::from_bytes(segment.path));
            let open = || ModuleFile::open(path, segment.build_id, self.pid).map(Arc::new);
            let key = (segment.path.to_vec(), segment.build_id.to_vec());
            let file = files.entry(key).or_insert_with(open).clone()?;
            let code = segment.start..segment.end;
            Some(LoadedModule { bias: file.bias(&code, segment.file_offset)?, code, file })
        };
        self.memory.modules =
            segments(&table).filter(Segment::is_loaded).filter_map(load).collect();
        self.unwinder.set_modules(&self.memory.modules);
        self.module_table = table;
    }
}

pub struct LoadedModule {
    pub code: Range<u64>,
    /// What is added to the file's addresses.
    pub bias: u64,
    pub file: Arc<ModuleFile>,
}

pub struct Memory {
    process: Live,
    modules: Vec<LoadedModule>,
}

type Page = Box<[u64; PAGE_SIZE / size_of::<u64>()]>;

impl Memory {
    pub fn read<T: FromBytes + IntoBytes>(&self, address: u64) -> Option<T> {
        let mut value = T::new_zeroed();
        self.process.read(Place::at(address), value.as_mut_bytes())?;
        Some(value)
    }

    fn read_cached(&self, address: u64, pages: &mut FxHashMap<u64, Option<Page>>) -> Option<u64> {
        let within = address % PAGE_SIZE as u64;
        let start = address - within;
        let page = pages.entry(start).or_insert_with(|| self.read(start).map(Box::new));
        Some(page.as_ref()?[within as usize / size_of::<u64>()])
    }

    /// A string of a length that is usual for a path.
    pub fn read_string(&self, address: u64) -> Option<String> {
        const MAX_LENGTH: usize = 512;
        let mut bytes = [0; MAX_LENGTH];
        // The next page may be unmapped, which leaves the rest zero.
        let (first, rest) =
            bytes.split_at_mut(MAX_LENGTH.min(PAGE_SIZE - address as usize % PAGE_SIZE));
        self.process.read(Place::at(address), first)?;
        if !first.contains(&0) {
            self.process.read(Place::at(address + first.len() as u64), rest);
        }
        Some(String::from_utf8_lossy(funtrace_format::buffer::until_nul(&bytes)).into_owned())
    }

    pub fn module_with_code(&self, address: u64) -> Option<&LoadedModule> {
        self.modules.iter().find(|module| module.code.contains(&address))
    }

    /// Finds code and global variables.
    pub fn locate(&self, address: u64) -> Option<Location> {
        self.modules.iter().find_map(|LoadedModule { bias, file, .. }| {
            let address = address.wrapping_sub(*bias);
            file.extent.contains(&address).then(|| Location { module: file.clone(), address })
        })
    }
}
