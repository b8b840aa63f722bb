//! Memory straight from the kernel, since the program's `malloc` may be instrumented or locked.

use alloc::boxed::Box;
use core::alloc::{GlobalAlloc, Layout};
use core::marker::PhantomData;
use core::ptr::{NonNull, null_mut};
use core::slice;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64};

use funtrace_arch::PAGE_SIZE;
use funtrace_format::registry::Place;
use funtrace_seccomp::FORBIDDEN;
use rustix::fd::OwnedFd;
use rustix::fs::MemfdFlags;
use rustix::io::{Errno, Result};
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, MremapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use zerocopy::{FromBytes, IntoBytes};

use crate::arch;
use crate::hook_state::WIPED_BY_FORK;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Pages that start as zeros, and are unmapped when this is dropped.
pub struct Region {
    place: Place,
    size: usize,
    is_shared: bool,
}

impl Region {
    pub fn private(size: usize) -> Result<Region> {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: a new mapping at an address of the kernel's choice.
        let start = unsafe { mm::mmap_anonymous(null_mut(), size, READ_WRITE, flags) }?;
        Ok(Region { place: Place::at(start as u64), size, is_shared: false })
    }

    pub fn place(&self) -> Place {
        self.place
    }

    pub fn start(&self) -> *mut u8 {
        self.place.address as *mut u8
    }

    /// The value at the start of the region.
    pub fn as_mut<T: FromBytes + IntoBytes>(&mut self) -> &mut T {
        assert!(size_of::<T>() <= self.size && align_of::<T>() <= PAGE_SIZE);
        // SAFETY: the value fits, any bytes are a `T`, and nothing else refers to the region.
        unsafe { &mut *self.start().cast() }
    }

    /// Keeps the region for the life of the process, as one value and a view of its bytes.
    pub fn leak<T: FromBytes + IntoBytes + Sync>(mut self) -> (&'static T, View<'static>) {
        let start = core::ptr::from_mut(self.as_mut::<T>());
        core::mem::forget(self);
        // SAFETY: the memory stays mapped, and from now on it is only shared.
        unsafe { (&*start, View::new(start as u64, size_of::<T>())) }
    }

    /// Keeps the region for the life of the process, as words.
    pub fn leak_words(self) -> &'static [AtomicU64] {
        let (start, size) = (self.start(), self.size);
        core::mem::forget(self);
        // SAFETY: as in `leak`.
        unsafe { slice::from_raw_parts(start.cast(), size / size_of::<u64>()) }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the pages are ours, and nothing refers to them.
        unsafe {
            if self.is_shared {
                let _ = mm::madvise(self.start().cast(), self.size, Advice::LinuxRemove);
            }
            let _ = mm::munmap(self.start().cast(), self.size);
        }
    }
}

/// Lets memory be copied while other threads change its atomics.
#[derive(Clone, Copy)]
pub struct View<'a>(&'a [AtomicU64]);

impl<'a> View<'a> {
    pub fn of_words(words: &'a [AtomicU64]) -> View<'a> {
        View(words)
    }

    /// # Safety
    /// The memory must be aligned to a word, stay mapped for `'a`, and change only atomically.
    pub unsafe fn new(address: u64, size: usize) -> View<'a> {
        // SAFETY: as the caller promises. A view never stores through the slice.
        View(unsafe { slice::from_raw_parts(address as *const _, size / size_of::<u64>()) })
    }

    /// Copies from `address` up, in whole words. `None` unless it is aligned and all in the view.
    pub fn read(self, address: u64, into: &mut [u8]) -> Option<()> {
        const WORD: usize = size_of::<u64>();
        let offset = (address as usize).checked_sub(self.0.as_ptr() as usize)?;
        let source = self.0.get(offset / WORD..)?.get(..into.len().div_ceil(WORD))?;
        if offset % WORD != 0 {
            return None;
        }
        let copied = arch::copy_quickly(source, into);
        let (source, into) = (&source[copied / WORD..], &mut into[copied..]);
        let (words, rest) = into.as_chunks_mut::<WORD>();
        for (word, source) in words.iter_mut().zip(source) {
            *word = source.load(Acquire).to_ne_bytes();
        }
        if let Some(last) = source.get(words.len()) {
            rest.copy_from_slice(&last.load(Acquire).to_ne_bytes()[..rest.len()]);
        }
        Some(())
    }
}

/// Where the registry and the rings come from: private memory, or a memfd that a supervisor holds.
pub enum Store {
    Private,
    Shared(Memfd),
}

/// A memfd that is used from its start up, without a descriptor.
pub struct Memfd {
    /// The first unused page, which is mapped. `mremap` maps more from it.
    next: Place,
    size: u64,
}

impl Store {
    /// A store in a new memfd, which is sparse and so large that no offset is used twice.
    pub fn shared() -> Result<(Store, OwnedFd)> {
        let size = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX).min(1 << 60);
        let file = rustix::fs::memfd_create(c"funtrace", MemfdFlags::CLOEXEC)?;
        rustix::fs::ftruncate(&file, size)?;
        // SAFETY: a new mapping at an address of the kernel's choice.
        let page =
            unsafe { mm::mmap(null_mut(), PAGE_SIZE, READ_WRITE, MapFlags::SHARED, &file, 0) }?;
        Ok((Store::Shared(Memfd { next: Place::at(page as u64), size }), file))
    }

    /// Memory that begins a line of `/proc/PID/maps`, for readers outside to find.
    pub fn allocate_registry(&mut self, size: usize) -> Result<Region> {
        if let Store::Shared(memfd) = self {
            return memfd.allocate(size);
        }
        let mut region = Region::private(PAGE_SIZE + size)?;
        // SAFETY: the region gives this page up. It only keeps the kernel from merging the rest
        // with a neighbour.
        unsafe { mm::mprotect(region.start().cast(), PAGE_SIZE, MprotectFlags::empty()) }?;
        region.place.address += PAGE_SIZE as u64;
        region.size = size;
        Ok(region)
    }

    pub fn allocate_ring(&mut self, size: usize) -> Result<Region> {
        if let Store::Shared(memfd) = self {
            return memfd.allocate(size);
        }
        let region = Region::private(size)?;
        // SAFETY: a child makes rings of its own. This spares both sides the copying on write.
        let _ = unsafe { mm::madvise(region.start().cast(), size, Advice::LinuxWipeOnFork) };
        Ok(region)
    }

    /// Takes back a region that was forgotten.
    ///
    /// # Safety
    /// It must have come from this store with this size, and nothing may refer to it.
    pub unsafe fn reclaim(&self, place: Place, size: usize) -> Region {
        Region { place, size, is_shared: matches!(self, Store::Shared(_)) }
    }
}

impl Memfd {
    fn allocate(&mut self, size: usize) -> Result<Region> {
        let size = size.next_multiple_of(PAGE_SIZE);
        let with_next_page = size + PAGE_SIZE;
        if self.next.offset + with_next_page as u64 > self.size {
            return Err(Errno::FBIG);
        }
        let page = self.next.address as *mut _;
        // SAFETY: the page is ours and holds nothing.
        let start = unsafe { mm::mremap(page, PAGE_SIZE, with_next_page, MremapFlags::MAYMOVE) }?;
        let place = Place { address: start as u64, offset: self.next.offset };
        self.next = place.plus(size);
        Ok(Region { place, size, is_shared: true })
    }
}

/// Has [`WIPED_BY_FORK`] zeroed in every child.
pub fn prepare_for_forks() {
    fn start() -> *mut u8 {
        (&raw const WIPED_BY_FORK).cast_mut().cast()
    }
    unsafe extern "C" fn wipe() {
        // SAFETY: all of it is in cells, all zeros is its first value, and the child has one thread.
        unsafe { start().write_bytes(0, size_of_val(&WIPED_BY_FORK)) };
    }
    // SAFETY: as in `wipe`, which stands in for the kernel before Linux 4.14.
    unsafe {
        let size = size_of_val(&WIPED_BY_FORK);
        if mm::madvise(start().cast(), size, Advice::LinuxWipeOnFork).is_err() {
            libc::pthread_atfork(None, None, Some(wipe));
        }
    }
}

/// An `Option<&'static T>` that threads can replace without a lock.
#[repr(transparent)]
pub struct AtomicRef<T: 'static>(AtomicPtr<T>, PhantomData<&'static T>);

impl<T> AtomicRef<T> {
    pub const fn none() -> AtomicRef<T> {
        AtomicRef(AtomicPtr::new(null_mut()), PhantomData)
    }

    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null or came from a `&'static T`.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    pub fn set(&self, value: &'static T) {
        self.0.store(core::ptr::from_ref(value).cast_mut(), Release);
    }

    /// Returns the value that is there instead, if there is one.
    pub fn set_if_none(&self, value: &'static T) -> Option<&'static T> {
        let value = core::ptr::from_ref(value).cast_mut();
        self.0.compare_exchange(null_mut(), value, Release, Acquire).err().and_then(|_| self.get())
    }
}

/// `Box::new` that does not abort.
pub fn try_box<T>(value: T) -> Result<Box<T>> {
    const { assert!(size_of::<T>() > 0) };
    // SAFETY: the layout is not empty, and is the one that `Box` frees.
    unsafe {
        let start = NonNull::new(alloc::alloc::alloc(Layout::new::<T>())).ok_or(Errno::NOMEM)?;
        start.cast().write(value);
        Ok(Box::from_raw(start.cast().as_ptr()))
    }
}

/// Makes a mapping for each allocation: the runtime makes few, and most are large.
#[cfg_attr(not(panic = "abort"), expect(dead_code))]
struct PageAllocator;

#[cfg(panic = "abort")]
#[global_allocator]
static ALLOCATOR: PageAllocator = PageAllocator;

// SAFETY: mappings are aligned to a page, which is more than any of our types needs.
unsafe impl GlobalAlloc for PageAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Ok(region) = Region::private(layout.size()) else { return null_mut() };
        core::mem::ManuallyDrop::new(region).start()
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: `alloc` mapped it.
        let _ = unsafe { mm::munmap(start.cast(), layout.size()) };
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if size.div_ceil(PAGE_SIZE) == layout.size().div_ceil(PAGE_SIZE) {
            return start;
        }
        // SAFETY: `alloc` mapped it, and the caller gives up the old address.
        unsafe {
            match mm::mremap(start.cast(), layout.size(), size, MremapFlags::MAYMOVE) {
                Err(FORBIDDEN) => {
                    let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                    if !new.is_null() {
                        new.copy_from_nonoverlapping(start, size.min(layout.size()));
                        self.dealloc(start, layout);
                    }
                    new
                }
                moved => moved.map_or(null_mut(), <*mut _>::cast),
            }
        }
    }
}
