//! What stands in for thread-local storage in a copy of the runtime that a tool has put into a
//! running process. A thread is known by the id that its C library keeps beside the thread pointer.

use core::ffi::c_void;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use rustix::io::Result;

use super::memory::Store;
use super::syscalls;
use crate::arch;
use crate::hook_state::{
    THREAD_TABLE, THREAD_TABLE_HOMES, THREAD_TABLE_PROBES, TID_OFFSET, ThreadTable,
};

/// # Safety
/// Every thread must have its id at this distance from its thread pointer.
pub unsafe fn start(tid_offset: u64) -> Result<()> {
    if table().is_none() {
        // Like a ring, it is empty in a forked child.
        let region = Store::Private.allocate_ring(size_of::<ThreadTable>())?;
        let (table, _) = region.leak::<ThreadTable>();
        TID_OFFSET.store(tid_offset, Relaxed);
        THREAD_TABLE.store(core::ptr::from_ref(table).cast_mut(), Release);
    }
    Ok(())
}

fn table() -> Option<&'static ThreadTable> {
    // SAFETY: the pointer is null or came from `start`.
    unsafe { THREAD_TABLE.load(Acquire).as_ref() }
}

/// The places where a thread may be.
fn places(tid: u32) -> impl Iterator<Item = (&'static AtomicU32, &'static [AtomicU64])> {
    let home = tid as usize % THREAD_TABLE_HOMES;
    let near = move |table: &'static ThreadTable| {
        let positions = home..home + THREAD_TABLE_PROBES;
        positions.map(|position| (&table.tids[position], &table.blocks[position][..]))
    };
    table().into_iter().flat_map(near)
}

/// The calling thread's block, which starts as zeros. `None` if there is no room, or if the thread
/// was made by a raw `clone` and has another's id.
pub fn own_block() -> Option<*const c_void> {
    // SAFETY: as the caller of `start` has promised.
    let tid = unsafe { arch::read_from_thread(TID_OFFSET.load(Relaxed)) };
    let claim = |owner: &AtomicU32| {
        // A signal handler may have claimed it for this thread just now.
        owner.compare_exchange(0, tid, AcqRel, Acquire).unwrap_or_else(|owner| owner)
    };
    let found = places(tid).find(|(owner, _)| owner.load(Acquire) == tid).or_else(|| {
        let is_own_id = syscalls::tid() == u64::from(tid);
        places(tid).find(|(owner, _)| is_own_id && [0, tid].contains(&claim(owner)))
    });
    found.map(|(_, block)| block.as_ptr().cast())
}

/// Frees the block of a thread that has ended, so that the next with its id does not find its ring.
pub fn forget(tid: u64) {
    let tid = tid as u32;
    for (owner, block) in places(tid).filter(|(owner, _)| owner.load(Acquire) == tid) {
        block.iter().for_each(|word| word.store(0, Relaxed));
        owner.store(0, Release);
    }
}
