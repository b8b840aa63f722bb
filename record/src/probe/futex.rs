//! What a thread that sleeps on a futex is waiting for, and who holds it.
//!
//! The memory around the futex is read during the wait. What that memory means depends on the kind
//! of lock, which the names on the stack tell later.

use std::time::Duration;

use funtrace_decoder::probe::{LockKind, Party};
use funtrace_format::clock::Ticks;
use libc::{
    FUTEX_CLOCK_REALTIME, FUTEX_CMD_MASK, FUTEX_LOCK_PI, FUTEX_LOCK_PI2, FUTEX_PRIVATE_FLAG,
    FUTEX_TID_MASK, FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAITERS,
};
use rustix::time::ClockId;

use super::address_space::Memory;
use super::clock::Rate;
use super::cpu::{PTHREAD_SELF_OFFSET, PTHREAD_TID_OFFSET};
use super::module::Location;
use super::procfs::Task;

/// The word of a lock that is held and has waiters, in glibc and in Rust.
const CONTENDED: u32 = 2;
/// The only wait of `std::condition_variable` and its kin is within this many frames.
const FRAMES_IN_A_WAIT: usize = 16;

/// Parts of the names of functions that wait, in the common libraries.
const WAITING_FUNCTIONS: &[(LockKind, &[&str])] = &[
    (LockKind::ConditionVariable, &["pthread_cond_", "condition_variable", "Condvar", "CondVar"]),
    (LockKind::ReadWriteLock, &["pthread_rwlock_", "RwLock", "shared_mutex", "SharedMutex"]),
    (LockKind::Semaphore, &["sem_wait", "sem_timedwait", "sem_clockwait", "_semaphore"]),
    (LockKind::Barrier, &["pthread_barrier_", "std::barrier", "std::latch"]),
    (LockKind::Once, &["pthread_once", "__cxa_guard_acquire", "Once::call", "Once>::call"]),
    (LockKind::Join, &["pthread_join", "pthread_clockjoin", "thread::join"]),
    (LockKind::Mutex, &["pthread_mutex_", "lll_lock_wait", "Mutex::", "Mutex>::", "mutex::lock"]),
];
/// These wait through one of the above, or through a futex of their own.
const WRAPPERS: &[(LockKind, &[&str])] = &[
    (
        LockKind::Future,
        &["__future_base", "std::future", "std::shared_future", "__assoc_sub_state"],
    ),
    (LockKind::Future, &["__atomic_futex_unsigned"]),
    (LockKind::Channel, &["::mpmc::", "::mpsc::", "crossbeam_channel::"]),
    (LockKind::Barrier, &["barrier::Barrier"]),
];

#[derive(Clone, PartialEq)]
pub struct FutexWait {
    pub address: u64,
    /// `None` unless it is in a global variable.
    pub location: Option<Location>,
    /// No other process can end the wait, and any timeout is a [`deadline`].
    pub is_internal: bool,
    /// A kind of lock that cannot be mistaken, with its holder.
    held: Option<(LockKind, Party)>,
    /// The holder if this is a `pthread_mutex_t`.
    mutex_owner: Option<Party>,
    /// The holder if this is a `pthread_rwlock_t`.
    writer: Option<Party>,
    looks_like_semaphore: bool,
}

impl FutexWait {
    pub fn read(waiter: Task, arguments: [u64; 6], memory: &Memory) -> FutexWait {
        let [address, operation, expected, timeout, ..] = arguments;
        let (operation, expected) = (operation as i32, expected as u32);
        let command = operation & FUTEX_CMD_MASK;
        let is_private = operation & FUTEX_PRIVATE_FLAG != 0;
        let sibling = |tid: u32| (tid != 0).then(|| Task { tid, ..waiter }.party())?;
        let holder = |tid: u32| match sibling(tid) {
            None if !is_private && tid != 0 => Task::find(tid)?.party(),
            found => found,
        };
        // A mutex has its lock, a count, its owner and its number of users. Readers of a
        // `pthread_rwlock_t` sleep four words before the writer's id, and writers three.
        let words: [u32; 5] = memory.read(address).unwrap_or_default();
        let [lock, count, owner, users, _] = words;

        let is_robust = expected & FUTEX_WAITERS != 0 && lock & FUTEX_TID_MASK == owner;
        let is_mutex = is_robust || (expected == CONTENDED && users > 0);
        let mutex_owner = is_mutex.then(|| holder(owner)).flatten();
        let as_mutex = |party| (LockKind::Mutex, party);
        let held = match command {
            FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => holder(lock & FUTEX_TID_MASK).map(as_mutex),
            FUTEX_WAIT if mutex_owner.is_some() => mutex_owner.clone().map(as_mutex),
            FUTEX_WAIT if expected == CONTENDED => {
                let stream_owner = memory.read(address + 8).and_then(|it| tid_of(it, memory));
                stream_owner.and_then(sibling).map(|party| (LockKind::Stream, party))
            }
            // The kernel clears a thread's id in its `struct pthread` when it ends.
            _ if tid_of(address.wrapping_sub(PTHREAD_TID_OFFSET), memory) == Some(expected) => {
                sibling(expected).map(|party| (LockKind::Join, party))
            }
            _ => None,
        };
        FutexWait {
            address,
            location: memory.locate(address),
            is_internal: is_private && (timeout == 0 || command == FUTEX_WAIT_BITSET),
            held,
            mutex_owner,
            writer: if count == 0 && owner == 0 { holder(users) } else { holder(words[4]) },
            // A `sem_t` has its value, its number of waiters, and whether it is shared.
            looks_like_semaphore: command == FUTEX_WAIT_BITSET
                && operation & FUTEX_CLOCK_REALTIME != 0
                && expected == 0
                && (1..1 << 16).contains(&count)
                && owner == if is_private { 0 } else { FUTEX_PRIVATE_FLAG as u32 },
        }
    }

    /// The thread to look at next. It may turn out to be no holder.
    pub fn likely_holder(&self) -> Option<&Party> {
        let held = self.held.as_ref().map(|(_, holder)| holder);
        held.or(self.mutex_owner.as_ref()).or(self.writer.as_ref())
    }

    /// The kind of lock and its holder, given the functions on the stack from the innermost.
    pub fn identify(&self, functions: &[&str]) -> (LockKind, Option<Party>) {
        if let Some((kind, holder)) = &self.held {
            return (*kind, Some(holder.clone()));
        }
        let functions = &functions[..functions.len().min(FRAMES_IN_A_WAIT)];
        let is_in = |part: &str| functions.iter().any(|name| name.contains(part));
        let find = |table: &[(LockKind, &[&str])]| {
            functions.iter().find_map(|name| {
                let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
                table.iter().find(|(_, parts)| has(parts)).map(|&(kind, _)| kind)
            })
        };
        // Without glibc's debug symbols, `sem_wait` jumps to a function that has no name.
        let by_layout =
            if self.looks_like_semaphore { LockKind::Semaphore } else { LockKind::Futex };
        let kind = find(WRAPPERS).or_else(|| find(WAITING_FUNCTIONS)).unwrap_or(by_layout);
        match kind {
            LockKind::Mutex if is_in("pthread_mutex_") => (kind, self.mutex_owner.clone()),
            LockKind::ReadWriteLock if is_in("pthread_rwlock_") => (kind, self.writer.clone()),
            _ => (kind, None),
        }
    }
}

/// The id of the thread whose `pthread_t` this is, if it is one.
fn tid_of(pthread: u64, memory: &Memory) -> Option<u32> {
    let is_thread = memory.read(pthread.checked_add(PTHREAD_SELF_OFFSET)?) == Some(pthread);
    is_thread.then(|| memory.read(pthread + PTHREAD_TID_OFFSET))?
}

/// When a wait with these arguments times out, if it states a time on a clock.
pub fn deadline(arguments: [u64; 6], memory: &Memory, rate: Rate) -> Option<Ticks> {
    let [_, operation, _, timeout, ..] = arguments;
    if operation as i32 & FUTEX_CMD_MASK != FUTEX_WAIT_BITSET || timeout == 0 {
        return None;
    }
    let is_realtime = operation as i32 & FUTEX_CLOCK_REALTIME != 0;
    let [seconds, nanos]: [u64; 2] = memory.read(timeout)?;
    let reading = Duration::from_secs(seconds).saturating_add(Duration::from_nanos(nanos));
    Some(rate.time_of(if is_realtime { ClockId::Realtime } else { ClockId::Monotonic }, reading))
}
