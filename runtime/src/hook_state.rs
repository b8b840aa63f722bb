//! The global variables that the assembly reads, and those that a fork wipes.

use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicI8, AtomicPtr, AtomicU8, AtomicU32, AtomicU64};

use funtrace_arch::PageAligned;
use funtrace_format::follow::Following;
use funtrace_format::slot::ALL_WINDOWS;
use rustix_futex_sync::Mutex;

use crate::os::memory::AtomicRef;

#[derive(Clone, Copy)]
pub enum Mode {
    /// Another copy of the runtime is the active one.
    Forwarding = -1,
    Off = 0,
    Recording = 1,
}

pub static MODE: AtomicI8 = AtomicI8::new(Mode::Off as i8);

/// Whether a seccomp filter is known of. Until then the gate lets every system call through.
pub static IS_FILTERED: AtomicBool = AtomicBool::new(false);

pub fn set_mode(mode: Mode) {
    MODE.store(mode as i8, Relaxed);
}

/// The part of the registry that says what is followed. In a forked child it is at first its parent's.
pub static FOLLOWING: AtomicRef<Following> = AtomicRef::none();

/// Null unless a tool has put this copy into a running process. See `os::thread_table`.
pub static THREAD_TABLE: AtomicPtr<ThreadTable> = AtomicPtr::new(ptr::null_mut());
/// How far from a thread pointer the C library keeps the thread's id.
pub static TID_OFFSET: AtomicU64 = AtomicU64::new(0);

pub const THREAD_BLOCK_BYTES: usize = 64;
/// A thread's id chooses one of this many positions. It is there, or at one of the next few.
pub const THREAD_TABLE_HOMES: usize = 1 << 14;
pub const THREAD_TABLE_PROBES: usize = 32;
const THREAD_TABLE_LENGTH: usize = THREAD_TABLE_HOMES + THREAD_TABLE_PROBES;

#[derive(zerocopy::FromBytes, zerocopy::IntoBytes)]
#[repr(C)]
pub struct ThreadTable {
    /// 0 where a position is free.
    pub tids: [AtomicU32; THREAD_TABLE_LENGTH],
    pub blocks: [[AtomicU64; THREAD_BLOCK_BYTES / size_of::<u64>()]; THREAD_TABLE_LENGTH],
}

pub fn is_visitor() -> bool {
    !THREAD_TABLE.load(Relaxed).is_null()
}

pub fn is_recording() -> bool {
    MODE.load(Relaxed) == Mode::Recording as i8
}

/// The kernel zeroes these pages in a child, even one made by a raw `clone`. The hook then finds no
/// window number and takes its slow path, which gives the child a registry and a ring of its own.
#[repr(C)]
pub struct WipedByFork {
    /// The number of each window of stacks, or 0. It comes first, for the hooks.
    pub window_numbers: [AtomicU8; ALL_WINDOWS],
    /// Held while the process is given its registry.
    pub opening: Mutex<()>,
    pub is_open: AtomicBool,
    /// How many threads are taking a snapshot for the signal.
    pub snapshot_threads: AtomicU32,
    /// The process's id, for when a seccomp filter forbids asking, or 0.
    pub pid: AtomicU64,
    /// Not 0 while a tool writes to the code of a module that can be unloaded. The tool sets it.
    pub code_lease: AtomicU32,
    /// Held while a thread changes the protection of code.
    pub writing_code: Mutex<()>,
}

/// All zeros must be its first value.
pub static WIPED_BY_FORK: PageAligned<WipedByFork> = PageAligned(WipedByFork {
    window_numbers: [const { AtomicU8::new(0) }; ALL_WINDOWS],
    opening: Mutex::new(()),
    is_open: AtomicBool::new(false),
    snapshot_threads: AtomicU32::new(0),
    pid: AtomicU64::new(0),
    code_lease: AtomicU32::new(0),
    writing_code: Mutex::new(()),
});
