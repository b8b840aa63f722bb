//! The assembly of `asm/x86_64`, and the functions of it that Rust calls.

mod calls;
mod copy;
mod jump_buffer;
mod stubs;

use core::arch::{asm, global_asm};
use core::ffi::c_void;
use core::mem::offset_of;
use core::sync::atomic::AtomicU64;

use funtrace_format::event::EventKind;
use funtrace_format::follow::{self, Following};
use funtrace_format::ring::{RingHeader, SLOTS_OFFSET};
use funtrace_format::{link, patch, slot};

use crate::hook_state;
pub use calls::{Call, HookRegisters, context_landing, detour_fiber_end, real_fiber_end};
pub use copy::copy_quickly;
pub use jump_buffer::{detour_cleanup_handler, jump_landing};
pub use stubs::{HookFrame, store_in_code};

unsafe extern "C" {
    fn funtrace_record(address: u64, stack: u64, shifted_kind: u64);
    fn funtrace_visitor_record(address: u64, stack: u64, shifted_kind: u64);

    /// Starts a thread that calls `work(argument)`, and then unmaps its own stack and ends.
    /// Returns the result of `clone`.
    pub fn funtrace_spawn(
        stack: *mut u8,
        stack_size: usize,
        work: unsafe extern "C" fn(*const c_void),
        argument: *const c_void,
        thread_pointer: usize,
    ) -> isize;

    /// The start routine that the program's threads get in place of their own.
    pub fn funtrace_thread_start();

    fn funtrace_patched_enter();
    fn funtrace_patched_return();
}

/// The addresses of the hooks that the stubs of a patched function call, on entry and on return.
pub fn patched_hooks() -> (u64, u64) {
    (funtrace_patched_enter as *const () as u64, funtrace_patched_return as *const () as u64)
}

/// Logs an event as a hook does.
pub fn record(kind: EventKind, address: u64, stack: u64) {
    let record = if hook_state::is_visitor() { funtrace_visitor_record } else { funtrace_record };
    // SAFETY: it only stores the three numbers in the thread's ring.
    unsafe { record(address, stack, (kind as u64) << slot::KIND_SHIFT) }
}

/// As `fetch_add`, for a word that only this thread and its signal handlers write.
#[inline]
pub fn fetch_add_unlocked(word: &AtomicU64, mut amount: u64) -> u64 {
    // SAFETY: the word may be written through a shared reference, and readers see it whole.
    unsafe { asm!("xadd [{}], {}", in(reg) word.as_ptr(), inout(reg) amount, options(nostack)) };
    amount
}

/// As `strnlen`, which the program may have replaced. A byte at a time would cost several hooks.
///
/// # Safety
/// The string at `start` must be readable up to its NUL or for `limit` bytes, which is not 0.
#[inline]
pub unsafe fn string_length(start: usize, limit: usize) -> usize {
    const BLOCK: usize = 16;
    let mut length = 0;
    while length < limit {
        let skipped = (start + length) % BLOCK;
        let nuls: u32;
        // SAFETY: the block has a byte of the string and is aligned, so it is in that byte's page.
        unsafe {
            asm!(
                "pxor {0}, {0}", "pcmpeqb {0}, [{1}]", "pmovmskb {2:e}, {0}",
                out(xmm_reg) _, in(reg) start + length - skipped, lateout(reg) nuls,
                options(nostack, readonly),
            );
        }
        if nuls >> skipped != 0 {
            return limit.min(length + (nuls >> skipped).trailing_zeros() as usize);
        }
        length += BLOCK - skipped;
    }
    limit
}

/// The calling thread's block of [`hook_state::THREAD_BLOCK_BYTES`], which starts as zeros.
pub fn thread_block() -> *const c_void {
    let block;
    // SAFETY: these are the initial-exec instructions for a variable that `hooks.s` defines.
    unsafe {
        asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + funtrace_thread@gottpoff]",
            out(reg) block, options(nostack, readonly),
        );
    }
    block
}

/// # Safety
/// The four bytes at this distance from the thread pointer must be readable.
pub unsafe fn read_from_thread(offset: u64) -> u32 {
    let value;
    // SAFETY: as the caller promises.
    unsafe {
        asm!("mov {:e}, fs:[{}]", out(reg) value, in(reg) offset, options(nostack, readonly))
    };
    value
}

/// How far below the thread pointer the word of [`thread_filters`] lies.
pub fn thread_filters_depth() -> usize {
    let offset: usize;
    // SAFETY: this reads the offset of a variable that `gate.s` defines.
    unsafe {
        asm!(
            "mov {}, qword ptr [rip + funtrace_thread_filters@gottpoff]",
            out(reg) offset, options(nostack, nomem, pure),
        );
    }
    offset.wrapping_neg()
}

/// A thread-local word that starts as 0. It is the only one that the runtime's own threads have.
pub fn thread_filters() -> u64 {
    let word;
    let offset = thread_filters_depth().wrapping_neg();
    // SAFETY: every thread has the word.
    unsafe { asm!("mov {}, fs:[{}]", out(reg) word, in(reg) offset, options(nostack, readonly)) };
    word
}

pub fn set_thread_filters(word: u64) {
    let offset = thread_filters_depth().wrapping_neg();
    // SAFETY: every thread has the word, and nothing refers to it.
    unsafe { asm!("mov fs:[{}], {}", in(reg) offset, in(reg) word, options(nostack)) };
}

/// The calling thread's `pthread_t`, or 0 on a thread of the runtime's own.
pub fn own_pthread() -> libc::pthread_t {
    let thread;
    // SAFETY: the thread pointer of every thread leads to a word that can be read.
    unsafe { asm!("mov {}, qword ptr fs:[0]", out(reg) thread, options(nostack, readonly)) };
    thread
}

/// A thread that shares all that `pthread_create` shares.
const CLONE_FLAGS: i32 = libc::CLONE_VM
    | libc::CLONE_FS
    | libc::CLONE_FILES
    | libc::CLONE_SIGHAND
    | libc::CLONE_THREAD
    | libc::CLONE_SYSVSEM
    | libc::CLONE_SETTLS;

global_asm!(
    include_str!("../../../../asm/x86_64/entries.s"),
    include_str!("../../../../asm/x86_64/gate.s"),
    include_str!("../../../../asm/x86_64/hooks.s"),
    include_str!("../../../../asm/x86_64/patched_hooks.s"),
    include_str!("../../../../asm/x86_64/visitor_hooks.s"),
    include_str!("../../../../asm/x86_64/sleds.s"),
    include_str!("../../../../asm/x86_64/runtime.s"),
    include_str!("../../../../asm/x86_64/threads.s"),
    include_str!("../../../../asm/x86_64/landings.s"),
    include_str!("../../../../asm/x86_64/strings.s"),
    // gate.s
    is_filtered = sym hook_state::IS_FILTERED,
    // hooks.s
    recording = sym hook_state::MODE,
    window_numbers = sym hook_state::WIPED_BY_FORK,
    following = sym hook_state::FOLLOWING,
    FOLLOWER = const offset_of!(Following, request.follower),
    RANGE_COUNT = const offset_of!(Following, request.range_count),
    FILTER = const offset_of!(Following, filter),
    FILTER_BYTES = const follow::FILTER_BYTES,
    LOG_FILTER_BLOCK = const follow::LOG_FILTER_BLOCK,
    THREAD_SIZE = const hook_state::THREAD_BLOCK_BYTES,
    HEAD = const offset_of!(RingHeader, head),
    LIMIT = const offset_of!(RingHeader, limit),
    DEADLINE = const offset_of!(RingHeader, deadline),
    LAP_SCALE = const offset_of!(RingHeader, lap_scale),
    MASK = const offset_of!(RingHeader, mask),
    SLOTS = const SLOTS_OFFSET,
    LAP_BITS = const slot::LAP_BITS,
    LAPS = const 1 << slot::LAP_BITS,
    TSC_HIGH_BITS = const slot::TSC_HIGH_BITS,
    WINDOW_SHIFT = const slot::WINDOW_SHIFT,
    KIND_SHIFT = const slot::KIND_SHIFT,
    ADDRESS_SHIFT = const slot::ADDRESS_SHIFT,
    STACK_SHIFT = const funtrace_arch::LOG_STACK_ALIGNMENT,
    LOG_WINDOW_SIZE = const slot::LOG_WINDOW_SIZE,
    ALL_WINDOWS = const slot::ALL_WINDOWS,
    ENTER = const EventKind::Enter as u8,
    RETURN = const EventKind::Return as u8,
    ENTER_IN_FRAME = const EventKind::EnterInFrame as u8,
    RETURN_IN_FRAME = const EventKind::ReturnInFrame as u8,
    // patched_hooks.s
    TRACED = const patch::STATE_TRACED,
    OFF = const patch::STATE_OFF,
    // visitor_hooks.s
    tid_offset = sym hook_state::TID_OFFSET,
    thread_table = sym hook_state::THREAD_TABLE,
    THREAD_TABLE_HOMES = const hook_state::THREAD_TABLE_HOMES,
    THREAD_TABLE_PROBES = const hook_state::THREAD_TABLE_PROBES,
    THREAD_TABLE_BLOCKS = const offset_of!(hook_state::ThreadTable, blocks),
    // runtime.s
    NOTE_RUNTIME = const link::NOTE_RUNTIME,
    // threads.s
    CLONE_FLAGS = const CLONE_FLAGS,
    SYS_CLONE = const libc::SYS_clone,
    SYS_MUNMAP = const libc::SYS_munmap,
    SYS_EXIT = const libc::SYS_exit,
);
