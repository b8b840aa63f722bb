//! Memory straight from the kernel, since the program's `malloc` may be instrumented or locked.

use alloc::boxed::Box;
use core::alloc::{GlobalAlloc, Layout};
use core::ptr::null_mut;

use funtrace_arch::PAGE_SIZE;
use funtrace_format::registry::Place;
use rustix::fd::OwnedFd;
use rustix::fs::MemfdFlags;
use rustix::io::{Errno, Result};
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, MremapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

pub fn map_private(size: usize) -> Result<*mut u8> {
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: a new mapping at an address of the kernel's choice.
    unsafe { mm::mmap_anonymous(null_mut(), size, READ_WRITE, flags) }.map(<*mut _>::cast)
}

/// # Safety
/// The memory must be ours, and no longer in use.
pub unsafe fn unmap(start: *mut u8, size: usize) {
    // SAFETY: as the caller promises.
    let _ = unsafe { mm::munmap(start.cast(), size) };
}

/// A mapping for each allocation: the runtime makes few, and most are large.
#[cfg_attr(not(panic = "abort"), expect(dead_code))]
struct Pages;

#[cfg(panic = "abort")]
#[global_allocator]
static ALLOCATOR: Pages = Pages;

// SAFETY: mappings are aligned to a page, which is more than any of our types needs.
unsafe impl GlobalAlloc for Pages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        map_private(layout.size()).unwrap_or(null_mut())
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: `alloc` mapped it.
        unsafe { unmap(start, layout.size()) }
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if size.div_ceil(PAGE_SIZE) == layout.size().div_ceil(PAGE_SIZE) {
            return start;
        }
        // SAFETY: `alloc` mapped it, and the caller gives up the old address.
        unsafe { mm::mremap(start.cast(), layout.size(), size, MremapFlags::MAYMOVE) }
            .map_or(null_mut(), <*mut _>::cast)
    }
}

/// `Box::new` that does not abort.
pub fn try_box<T>(value: T) -> Option<Box<T>> {
    const { assert!(size_of::<T>() > 0) };
    // SAFETY: the layout is not empty, and is the one that `Box` frees.
    unsafe {
        let start = core::ptr::NonNull::new(alloc::alloc::alloc(Layout::new::<T>()))?.cast::<T>();
        start.write(value);
        Some(Box::from_raw(start.as_ptr()))
    }
}

/// Where the registry and the rings come from: private memory, or a memfd that a supervisor holds.
/// All zeros is the private store.
pub struct Store {
    /// The memfd's first unused page, or 0. `mremap` maps more from it without a descriptor.
    frontier: Place,
    memfd_size: u64,
}

impl Store {
    pub const PRIVATE: Store = Store { frontier: Place { address: 0, offset: 0 }, memfd_size: 0 };

    /// A store in a new memfd, which is sparse and so large that no offset is used twice.
    pub fn shared() -> Result<(Store, OwnedFd)> {
        let memfd_size = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX).min(1 << 60);
        let memfd = rustix::fs::memfd_create(c"funtrace", MemfdFlags::CLOEXEC)?;
        rustix::fs::ftruncate(&memfd, memfd_size)?;
        // SAFETY: a new mapping at an address of the kernel's choice.
        let page =
            unsafe { mm::mmap(null_mut(), PAGE_SIZE, READ_WRITE, MapFlags::SHARED, &memfd, 0) }?;
        Ok((Store { frontier: Place { address: page as u64, offset: 0 }, memfd_size }, memfd))
    }

    pub fn is_shared(&self) -> bool {
        self.frontier.address != 0
    }

    /// Zeroed memory that begins a line of `/proc/PID/maps`, for readers outside to find.
    pub fn allocate_registry(&mut self, size: usize) -> Result<Place> {
        if self.is_shared() {
            return self.extend(size);
        }
        let guard = map_private(PAGE_SIZE + size)?;
        // SAFETY: nothing uses the page; it only keeps the kernel from merging with a neighbour.
        unsafe { mm::mprotect(guard.cast(), PAGE_SIZE, MprotectFlags::empty()) }?;
        Ok(Place { address: (guard as usize + PAGE_SIZE) as u64, offset: 0 })
    }

    pub fn allocate_ring(&mut self, size: usize) -> Result<Place> {
        if self.is_shared() {
            return self.extend(size);
        }
        let start = map_private(size)?;
        // SAFETY: a child makes rings of its own. This spares both sides the copying on write.
        let _ = unsafe { mm::madvise(start.cast(), size, Advice::LinuxWipeOnFork) };
        Ok(Place { address: start as u64, offset: 0 })
    }

    fn extend(&mut self, size: usize) -> Result<Place> {
        let (old, size) = (self.frontier, size.next_multiple_of(PAGE_SIZE));
        if old.offset + (size + PAGE_SIZE) as u64 > self.memfd_size {
            return Err(Errno::FBIG);
        }
        // SAFETY: the frontier page is ours and holds nothing.
        let start = unsafe {
            mm::mremap(old.address as _, PAGE_SIZE, size + PAGE_SIZE, MremapFlags::MAYMOVE)
        }?;
        let place = Place { address: start as u64, offset: old.offset };
        self.frontier = place.plus(size);
        Ok(place)
    }

    /// # Safety
    /// The ring must have come from this store, and no longer be in use.
    pub unsafe fn release_ring(&self, place: Place, size: usize) {
        // SAFETY: as the caller promises.
        unsafe {
            if self.is_shared() {
                let _ = mm::madvise(place.address as _, size, Advice::LinuxRemove);
            }
            unmap(place.address as _, size);
        }
    }
}
