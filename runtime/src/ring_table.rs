//! The owner of the rings' memory.
//!
//! A [`Ring`] is always borrowed, either from its own thread or from the locked table. A ring is
//! freed or trimmed only under the exclusive lock, once its thread has given it up or has ended.
//! Adding a ring does not take that lock, so a new thread never waits for a snapshot.

use core::cell::Cell;
use core::mem::offset_of;
use core::ops::Deref;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicI64, AtomicU64};
use core::{ptr, slice};

use funtrace_arch::PAGE_SIZE;
use funtrace_format::chunk::ThreadName;
use funtrace_format::clock::Ticks;
use funtrace_format::follow::FollowedThread;
use funtrace_format::registry::{Place, ProcessMemory, RingListing};
use funtrace_format::ring::{LOG_SLOT_SIZE, RingHeader, RingStart, RingWriter, SLOTS_OFFSET};
use rustix::io::{Errno, Result};
use rustix_futex_sync::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::os::memory::{Store, View};
use crate::os::{syscalls, thread_table};
use crate::registry::OwnRegistry;
use crate::{arch, clock, hook_state};

/// A ring that stays mapped for `'a`.
#[derive(Clone, Copy)]
pub struct Ring<'a> {
    pub writer: RingWriter<'a>,
    pub followed: &'a FollowedThread,
    view: View<'a>,
}

/// The size of a mapping with room for this many slots.
fn size_with(slots: u64) -> usize {
    (SLOTS_OFFSET + ((slots as usize) << LOG_SLOT_SIZE)).next_multiple_of(PAGE_SIZE)
}

impl<'a> Ring<'a> {
    /// # Safety
    /// `address` must be that of a ring that stays mapped for `'a`.
    unsafe fn at(address: u64) -> Ring<'a> {
        // SAFETY: a ring is its header and then as many slots as that says, and once it is set up
        // only its atomics change.
        unsafe {
            let RingStart { header, followed } = &*(address as *const RingStart);
            let first_slot = (address as usize + SLOTS_OFFSET) as *const _;
            let count = match header.trimmed.load(Relaxed) {
                0 => header.capacity(),
                _ => header.capacity().min(header.head.load(Relaxed)),
            };
            let slots = slice::from_raw_parts(first_slot, count as usize);
            let view = View::new(address, SLOTS_OFFSET + size_of_val(slots));
            Ring { writer: RingWriter { header, slots }, followed, view }
        }
    }

    pub fn is_trimmed(self) -> bool {
        self.trimmed.load(Relaxed) != 0
    }

    pub fn mapped_size(self) -> usize {
        size_with(self.writer.slots.len() as u64)
    }

    /// A thread logs even after its key destructors, so the kernel must say that it is gone.
    pub fn is_thread_gone(self) -> bool {
        if self.is_trimmed() {
            return true;
        }
        if hook_state::is_visitor() && syscalls::has_thread_ended(self.tid) {
            // Until now a new thread with the same id could take the ring over, so we ask again.
            thread_table::forget(self.tid);
        }
        syscalls::has_thread_ended(self.tid)
    }

    /// Notes a name that the thread is being given now.
    pub fn rename(self, name: ThreadName) {
        self.renamed.store(clock::now().0, Relaxed);
        self.set_name(name);
    }
}

impl Deref for Ring<'_> {
    type Target = RingHeader;

    fn deref(&self) -> &RingHeader {
        self.writer.header
    }
}

/// It can read this ring, and nothing else.
impl ProcessMemory for Ring<'_> {
    fn read(&self, place: Place, into: &mut [u8]) -> Option<()> {
        self.view.read(place.address, into)
    }

    fn thread_name(&self, _tid: u64) -> Option<ThreadName> {
        None
    }

    fn now(&self) -> Ticks {
        clock::now()
    }
}

/// Negative, so that the hook tells it from a ring's address and from 0 with one test.
const IGNORED: i64 = -1;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum WaitState {
    /// The wait began before it was patched, or before its rounds were followed.
    Unseen = 0,
    /// It has no descriptors.
    Sleep,
    Nested,
    OfLoop,
}

/// The thread-local block, which starts as zeros.
#[repr(C)]
pub struct ThreadBlock {
    /// The same as `ring`, or 0 to send the hooks to their slow path. It comes first, for them.
    for_hooks: Cell<i64>,
    /// The ring's address, 0 before the thread has one, or [`IGNORED`].
    ring: Cell<i64>,
    /// The table that has the ring. After a fork it is the parent's.
    table: Cell<*const RingTable>,
    /// How many calls of [`RingTable::with_own_ring`] are running on the thread.
    borrows: Cell<usize>,
    /// The size that the thread has asked for, or 0 for the default.
    pub log_buf_size: Cell<u64>,
    /// The thread is being given a ring. That calls glibc, which may have been patched.
    pub is_attaching: Cell<bool>,
    /// What [`crate::following`] must remember from the entry of a patched wait to its return.
    pub patched_wait: Cell<WaitState>,
}

/// The calling thread's block. The reference cannot leave the thread, as the block is not `Sync`.
pub fn this_thread() -> &'static ThreadBlock {
    const { assert!(size_of::<ThreadBlock>() <= hook_state::THREAD_BLOCK_BYTES) };
    /// For the threads that cannot have one. They are ignored, so nothing else in it matters.
    static SPARE: [AtomicI64; hook_state::THREAD_BLOCK_BYTES / size_of::<i64>()] = {
        let mut words = [const { AtomicI64::new(0) }; _];
        words[offset_of!(ThreadBlock, ring) / size_of::<i64>()] = AtomicI64::new(IGNORED);
        words
    };
    let block = if hook_state::is_visitor() {
        thread_table::own_block().unwrap_or(SPARE.as_ptr().cast())
    } else {
        arch::thread_block()
    };
    // SAFETY: the block is large enough, zeros are a valid value, and it outlives the thread's code.
    unsafe { &*block.cast() }
}

impl ThreadBlock {
    /// Whether the thread has a ring, or had one before a fork.
    pub fn has_ring(&self) -> bool {
        self.ring.get() > 0
    }

    pub fn is_ignored(&self) -> bool {
        self.ring.get() == IGNORED
    }

    /// Stops recording the thread. Any ring that it has stays until it ends.
    pub fn ignore(&self) {
        self.set_ring(IGNORED);
    }

    /// Sends the hooks to their slow path, until [`ThreadBlock::show_ring_to_hooks`].
    pub fn hide_ring_from_hooks(&self) {
        self.for_hooks.set(self.ring.get().min(0));
    }

    pub fn is_ring_shown_to_hooks(&self) -> bool {
        self.for_hooks.get() > 0
    }

    pub fn show_ring_to_hooks(&self) {
        self.for_hooks.set(self.ring.get());
    }

    fn set_ring(&self, ring: i64) {
        self.ring.set(ring);
        self.show_ring_to_hooks();
    }
}

/// The rings of one process. Its methods take locks, so callers block signals.
pub struct RingTable {
    registry: &'static OwnRegistry,
    /// Its lock also guards the changes to the registry's list.
    store: Mutex<Store>,
    /// Holding this for reading keeps every listed ring mapped.
    readers: RwLock<()>,
}

impl RingTable {
    pub fn new(registry: &'static OwnRegistry, store: Store) -> RingTable {
        RingTable { registry, store: Mutex::new(store), readers: RwLock::new(()) }
    }

    pub fn registry(&self) -> &'static OwnRegistry {
        self.registry
    }

    fn own_address(&self) -> Option<u64> {
        let thread = this_thread();
        (thread.has_ring() && ptr::eq(thread.table.get(), self)).then(|| thread.ring.get() as u64)
    }

    pub fn has_own_ring(&self) -> bool {
        self.own_address().is_some()
    }

    /// Lends out the calling thread's ring, if it has one in this process.
    pub fn with_own_ring<T>(&self, action: impl FnOnce(Ring) -> T) -> Option<T> {
        let thread = this_thread();
        thread.borrows.update(|count| count + 1);
        // SAFETY: the thread is alive, and it gives up no ring while one is borrowed.
        let result = self.own_address().map(|address| action(unsafe { Ring::at(address) }));
        thread.borrows.update(|count| count - 1);
        result
    }

    /// Gives the calling thread a new ring, which takes over the newest events of any old one.
    pub fn replace_own_ring(&'static self, log_buf_size: u32) -> Result<()> {
        static THREADS: AtomicU64 = AtomicU64::new(0);

        let mut store = self.store.lock();
        let mut listings = self.registry.listings().iter().enumerate();
        let free = listings.find(|(_, listing)| listing.address.load(Relaxed) == 0);
        let (position, listing) = free.ok_or(Errno::AGAIN)?;
        let mut region = store.allocate_ring(size_with(1 << (log_buf_size - LOG_SLOT_SIZE)))?;
        let place = region.place();
        let header: &mut RingHeader = region.as_mut();
        header.set_up(place, log_buf_size, clock::now());
        header.tid = syscalls::tid();
        if self.with_own_ring(|old| header.continue_from(&old)).is_none() {
            header.serial = THREADS.fetch_add(1, Relaxed);
        }
        core::mem::forget(region);

        // SAFETY: the ring is this thread's from here on.
        let ring = unsafe { Ring::at(place.address) };
        self.with_own_ring(|old| {
            ring.writer.copy_from(old.writer);
            ring.followed.copy_from(old.followed);
        });
        if self.registry.header().followed.load(Relaxed) != 0 {
            ring.set_follow_limit();
        }
        listing.offset.store(place.offset, Relaxed);
        listing.address.store(place.address, Release);
        self.registry.header().ring_count.fetch_max(position as u64 + 1, AcqRel);
        // The name is read once the ring is listed, so a rename by another thread is not missed.
        ring.set_name(syscalls::own_thread_name());
        self.switch_own_ring(place.address as i64);
        Ok(())
    }

    /// Stops recording the calling thread, and gives up its ring.
    pub fn drop_own_ring(&'static self) {
        self.switch_own_ring(IGNORED);
    }

    fn switch_own_ring(&'static self, new: i64) {
        let thread = this_thread();
        let old = self.own_address();
        thread.table.set(self);
        thread.set_ring(new);
        // A ring that is still borrowed, by code that a signal interrupted, stays until the thread ends.
        if let Some(old) = old.filter(|_| thread.borrows.get() == 0) {
            // SAFETY: it cannot be freed until this store.
            unsafe { Ring::at(old) }.abandoned.store(1, Release);
        }
    }

    pub fn lock(&self) -> LockedRings<'_, RwLockReadGuard<'_, ()>> {
        LockedRings { table: self, _guard: self.readers.read() }
    }

    pub fn try_lock_exclusively(&self) -> Option<ExclusiveRings<'_>> {
        Some(LockedRings { table: self, _guard: self.readers.try_write()? })
    }
}

/// While this lives, no other thread frees a ring.
pub struct LockedRings<'a, Guard> {
    table: &'a RingTable,
    _guard: Guard,
}

pub type ExclusiveRings<'a> = LockedRings<'a, RwLockWriteGuard<'a, ()>>;

impl<Guard> LockedRings<'_, Guard> {
    fn listed(&self) -> impl Iterator<Item = (&RingListing, Ring<'_>)> {
        let registry = self.table.registry;
        let count = registry.header().ring_count.load(Acquire) as usize;
        registry.listings().iter().take(count).filter_map(|listing| {
            let address = listing.address.load(Acquire);
            // SAFETY: the ring is listed, and freeing it takes the exclusive lock and `&mut self`.
            (address != 0).then(|| (listing, unsafe { Ring::at(address) }))
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = Ring<'_>> {
        self.listed().map(|(_, ring)| ring)
    }
}

impl ExclusiveRings<'_> {
    /// Frees the rings that were given up, and the unwanted ones if their threads are gone. Returns
    /// the size of those among them that were marked as ended.
    pub fn free(&mut self, mut is_unwanted: impl FnMut(Ring) -> bool) -> usize {
        let mut ended_bytes = 0;
        for (listing, ring) in self.listed() {
            if ring.abandoned.load(Acquire) != 0 || (is_unwanted(ring) && ring.is_thread_gone()) {
                let size = ring.mapped_size();
                ended_bytes += if ring.exited().is_some() { size } else { 0 };
                let store = self.table.store.lock();
                listing.address.store(0, Release);
                // SAFETY: no thread writes it, nobody has borrowed it, and it is no longer listed.
                drop(unsafe { store.reclaim(ring.place, size) });
            }
        }
        ended_bytes
    }

    /// Unmaps the slots that ended threads never reached, which no reader asks for. Returns their size.
    pub fn trim_ended(&mut self) -> usize {
        let mut trimmed_bytes = 0;
        for ring in self.iter() {
            if ring.exited().is_none() || ring.is_trimmed() || !ring.is_thread_gone() {
                continue;
            }
            let kept = size_with(ring.capacity().min(ring.head.load(Relaxed)));
            let spare = ring.mapped_size() - kept;
            ring.trimmed.store(1, Relaxed);
            if spare > 0 {
                // SAFETY: no thread writes it, nobody has borrowed it, and from now on it is
                // borrowed without those pages.
                drop(unsafe { self.table.store.lock().reclaim(ring.place.plus(kept), spare) });
            }
            trimmed_bytes += spare;
        }
        trimmed_bytes
    }
}
