//! The seccomp filters of this process, which the gate in `gate.s` consults for each system call.
//!
//! It takes no lock and makes no system call, so it works anywhere.

use core::ffi::c_long;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use funtrace_seccomp::bpf::{self, Instruction};
use funtrace_seccomp::{Inherited, Syscall};
use rustix_futex_sync::OnceLock;

use crate::arch;
use crate::hook_state::IS_FILTERED;

/// The kernel lets a thread have no more. The memory is untouched until it is needed.
const MAX_INSTRUCTIONS: usize = 1 << 15;
const MAX_PROGRAMS: usize = 62;
/// In a set of filters, this stands for those that there was no room to copy. It forbids everything.
const UNCOPIED: u64 = 1 << MAX_PROGRAMS;
/// Marks a thread's set as complete. A thread that we did not see start may have any filter.
const COMPLETE: u64 = 1 << 63;

static INHERITED: OnceLock<Inherited> = OnceLock::new();

static INSTRUCTIONS: [AtomicU64; MAX_INSTRUCTIONS] = [const { AtomicU64::new(0) }; _];
static INSTRUCTIONS_USED: AtomicUsize = AtomicUsize::new(0);
/// Where each program starts among the instructions, in the high half, and its length in the low.
static PROGRAMS: [AtomicU64; MAX_PROGRAMS] = [const { AtomicU64::new(0) }; _];
static PROGRAMS_USED: AtomicUsize = AtomicUsize::new(0);

// Sets of filters, with a bit for each program.
static ON_ANY_THREAD: AtomicU64 = AtomicU64::new(0);
static ON_EVERY_THREAD: AtomicU64 = AtomicU64::new(0);

/// The filters that a thread has installed or was born with.
#[derive(Clone, Copy)]
pub struct ThreadFilters(pub u64);

impl ThreadFilters {
    pub fn own() -> ThreadFilters {
        let own = arch::thread_filters();
        let own = if own & COMPLETE == 0 { ON_ANY_THREAD.load(Acquire) } else { own };
        ThreadFilters(own | ON_EVERY_THREAD.load(Acquire) | COMPLETE)
    }

    /// For a new thread, which has the filters of the one that started it.
    pub fn adopt(self) {
        arch::set_thread_filters(self.0);
    }

    fn allows(self, call: &Syscall) -> bool {
        let mut numbers = (0..MAX_PROGRAMS).filter(|number| self.0 & 1 << number != 0);
        self.0 & UNCOPIED == 0 && numbers.all(|number| bpf::allows(program(number), call))
    }
}

/// Finds out about a filter that the process already has. It must precede all other system calls.
pub fn start(may_fork: impl FnOnce() -> bool) {
    ThreadFilters::own().adopt();
    if let Some(inherited) = Inherited::find(may_fork) {
        let _ = INHERITED.set(inherited);
        IS_FILTERED.store(true, SeqCst);
    }
}

pub fn allows_call(call: &Syscall) -> bool {
    // It is no worse to be killed for this than to succeed.
    call.number == libc::SYS_exit_group
        || (INHERITED.get().is_none_or(|inherited| inherited.allows(call))
            && ThreadFilters::own().allows(call))
}

/// For a call that does not pass the gate, or that later work depends on.
pub fn allows(number: c_long, first_arguments: &[usize]) -> bool {
    allows_call(&Syscall::new(number, first_arguments))
}

/// Obeys a filter from before `install` is called, and from then on if that returns true.
pub fn add(filter: &[Instruction], is_for_all: bool, install: impl FnOnce() -> bool) -> bool {
    let before = ThreadFilters::own();
    let added = copy(filter).map_or(UNCOPIED, |number| 1 << number);
    // The other threads get all of this thread's filters, and not only the new one.
    let shared = if is_for_all { before.0 | added } else { 0 };
    let newly_on_any = added & !ON_ANY_THREAD.fetch_or(added, SeqCst);
    let newly_on_every = shared & !ON_EVERY_THREAD.fetch_or(shared, SeqCst);
    ThreadFilters(before.0 | added).adopt();
    IS_FILTERED.store(true, SeqCst);
    let is_installed = install();
    if !is_installed {
        before.adopt();
        ON_EVERY_THREAD.fetch_and(!newly_on_every, SeqCst);
        ON_ANY_THREAD.fetch_and(!newly_on_any, SeqCst);
    }
    is_installed
}

fn program(number: usize) -> impl Iterator<Item = Instruction> {
    let place = PROGRAMS[number].load(Acquire);
    let words = &INSTRUCTIONS[(place >> 32) as usize..][..place as u32 as usize];
    words.iter().map(|word| Instruction(word.load(Relaxed)))
}

/// Returns the program's number. Threads that install the same filter share one copy.
fn copy(filter: &[Instruction]) -> Option<usize> {
    let same = (0..MAX_PROGRAMS).find(|&number| program(number).eq(filter.iter().copied()));
    if same.is_some() {
        return same;
    }
    let start = INSTRUCTIONS_USED.fetch_add(filter.len(), Relaxed);
    for (word, instruction) in INSTRUCTIONS.get(start..start + filter.len())?.iter().zip(filter) {
        word.store(instruction.0, Relaxed);
    }
    let number = PROGRAMS_USED.fetch_add(1, Relaxed);
    PROGRAMS.get(number)?.store((start as u64) << 32 | filter.len() as u64, Release);
    Some(number)
}

/// The instructions of a `sock_fprog`. `None` if the kernel is sure to reject it, as it does the
/// null pointer with which libraries ask what it supports.
///
/// # Safety
/// `address` must be null, or that of a `sock_fprog` that stays valid for `'a`.
pub unsafe fn read_program<'a>(address: usize) -> Option<&'a [Instruction]> {
    // SAFETY: as the caller promises. An `Instruction` has the layout of a `sock_filter`.
    unsafe {
        let program = (address as *const libc::sock_fprog).as_ref()?;
        let is_valid = (1..=libc::BPF_MAXINSNS).contains(&program.len.into());
        (is_valid && !program.filter.is_null())
            .then(|| core::slice::from_raw_parts(program.filter.cast(), program.len.into()))
    }
}
