//! The system calls that we make, with arguments that make each one harmless to try.
//!
//! Under an inherited filter that kills, a call that is not listed here is never made.

use core::ffi::{c_int, c_long};

use libc::*;

use crate::Syscall;

pub struct Trial {
    pub call: Syscall,
    /// An argument, and the bits of it that a call must share for this trial to stand for it.
    selector: (usize, usize),
}

impl Trial {
    pub fn stands_for(&self, call: &Syscall) -> bool {
        let (index, bits) = self.selector;
        call.number == self.call.number
            && (call.arguments[index] ^ self.call.arguments[index]) & bits == 0
    }

    const fn with_same_bits(self, index: usize, bits: c_int) -> Trial {
        Trial { selector: (index, bits as u32 as usize), ..self }
    }

    const fn with_same(self, index: usize) -> Trial {
        self.with_same_bits(index, -1)
    }
}

const fn trial(number: c_long, first_arguments: &[usize]) -> Trial {
    Trial { call: Syscall::new(number, first_arguments), selector: (0, 0) }
}

/// No descriptor, or an id that is to stay as it is.
const NONE: usize = usize::MAX;
const NO_PROCESS: usize = i32::MAX as usize;
const HERE: usize = AT_FDCWD as usize;
const READ_WRITE: usize = (PROT_READ | PROT_WRITE) as usize;
/// The kernel rejects a thread that lacks `CLONE_SIGHAND`.
const BAD_THREAD: usize = (CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_THREAD) as usize;

/// The first trial that stands for a call decides. Paths and buffers are null.
pub const TRIALS: &[Trial] = &[
    // The child makes these three in earnest: it is to dump no core and to run no handler.
    trial(SYS_prlimit64, &[0, RLIMIT_CORE as usize]).with_same(1),
    trial(SYS_prctl, &[PR_SET_DUMPABLE as usize, 0]).with_same(0),
    trial(SYS_rt_sigprocmask, &[SIG_BLOCK as usize, 0, 0, 8]),
    // Processes and threads.
    trial(SYS_prctl, &[PR_SET_NAME as usize]).with_same(0),
    trial(SYS_prctl, &[PR_GET_NAME as usize]),
    trial(SYS_prlimit64, &[0, RLIMIT_LOCKS as usize]),
    trial(SYS_getpid, &[]),
    trial(SYS_getppid, &[]),
    trial(SYS_gettid, &[]),
    trial(SYS_uname, &[]),
    trial(SYS_clone, &[BAD_THREAD]),
    trial(SYS_wait4, &[NO_PROCESS, 0, __WALL as usize]),
    trial(SYS_futex, &[0, (FUTEX_WAIT | FUTEX_PRIVATE_FLAG) as usize]).with_same(1),
    trial(SYS_futex, &[0, FUTEX_WAIT as usize]).with_same(1),
    trial(SYS_futex, &[0, (FUTEX_TRYLOCK_PI | FUTEX_PRIVATE_FLAG) as usize]).with_same(1),
    trial(SYS_futex, &[0, (FUTEX_WAKE | FUTEX_PRIVATE_FLAG) as usize]),
    trial(SYS_setpriority, &[PRIO_PROCESS as usize, NO_PROCESS]),
    trial(SYS_sched_getaffinity, &[]),
    trial(SYS_sched_yield, &[]),
    trial(SYS_pidfd_open, &[NO_PROCESS]),
    trial(SYS_perf_event_open, &[0, 0, 0, NONE]),
    // Signals.
    trial(SYS_rt_sigaction, &[SIGTRAP as usize, 0, 0, 8]),
    trial(SYS_rt_sigtimedwait, &[]),
    trial(SYS_kill, &[NO_PROCESS]),
    trial(SYS_tgkill, &[NO_PROCESS, NO_PROCESS]),
    // Credentials.
    trial(SYS_getuid, &[]),
    trial(SYS_geteuid, &[]),
    trial(SYS_getresuid, &[]),
    trial(SYS_getresgid, &[]),
    trial(SYS_getgroups, &[]),
    trial(SYS_capget, &[]),
    trial(SYS_setresuid, &[NONE; 3]),
    trial(SYS_setresgid, &[NONE; 3]),
    trial(SYS_setgroups, &[NONE]),
    // Time.
    trial(SYS_clock_gettime, &[CLOCK_MONOTONIC_RAW as usize]),
    trial(SYS_nanosleep, &[]),
    trial(SYS_clock_nanosleep, &[CLOCK_MONOTONIC as usize]),
    // Memory.
    trial(SYS_mmap, &[0, 0, READ_WRITE, (MAP_PRIVATE | MAP_ANONYMOUS) as usize, NONE]),
    trial(SYS_munmap, &[]),
    trial(SYS_mremap, &[0, 0, 0, MREMAP_MAYMOVE as usize]),
    trial(SYS_mprotect, &[0, 0, READ_WRITE | PROT_EXEC as usize]).with_same_bits(2, PROT_EXEC),
    trial(SYS_mprotect, &[]),
    trial(SYS_madvise, &[0, 0, MADV_REMOVE as usize]).with_same(2),
    trial(SYS_madvise, &[0, 0, MADV_WIPEONFORK as usize]),
    trial(SYS_memfd_create, &[0, MFD_CLOEXEC as usize]),
    trial(SYS_process_vm_readv, &[NO_PROCESS]),
    // Files.
    trial(SYS_open, &[0, O_RDONLY as usize]).with_same_bits(1, O_ACCMODE),
    trial(SYS_open, &[0, (O_WRONLY | O_CREAT) as usize]),
    trial(SYS_openat, &[HERE, 0, O_RDONLY as usize]).with_same_bits(2, O_ACCMODE),
    trial(SYS_openat, &[HERE, 0, (O_WRONLY | O_CREAT) as usize]),
    trial(SYS_close, &[NONE]),
    trial(SYS_close_range, &[1, 0]),
    trial(SYS_read, &[NONE]),
    trial(SYS_pread64, &[NONE]),
    trial(SYS_write, &[STDERR_FILENO as usize, NONE, NONE]).with_same(0),
    trial(SYS_write, &[NONE]),
    trial(SYS_pwrite64, &[NONE]),
    trial(SYS_lseek, &[NONE]),
    trial(SYS_stat, &[]),
    trial(SYS_lstat, &[]),
    trial(SYS_fstat, &[NONE]),
    trial(SYS_newfstatat, &[NONE]),
    trial(SYS_statx, &[NONE]),
    trial(SYS_fcntl, &[NONE, F_SETFL as usize]),
    trial(SYS_ioctl, &[NONE, FIONBIO as usize]).with_same(1),
    trial(SYS_ioctl, &[NONE]),
    trial(SYS_flock, &[NONE]),
    trial(SYS_ftruncate, &[NONE]),
    trial(SYS_fchmod, &[NONE]),
    trial(SYS_fsync, &[NONE]),
    trial(SYS_fdatasync, &[NONE]),
    trial(SYS_getcwd, &[]),
    trial(SYS_getdents64, &[NONE]),
    trial(SYS_readlinkat, &[NONE]),
    trial(SYS_mkdirat, &[NONE]),
    trial(SYS_linkat, &[NONE]),
    trial(SYS_unlink, &[]),
    trial(SYS_unlinkat, &[NONE]),
    trial(SYS_rename, &[]),
    trial(SYS_renameat, &[NONE]),
    // Sockets.
    trial(SYS_socket, &[AF_UNIX as usize, SOCK_STREAM as usize]),
    trial(SYS_connect, &[NONE]),
    trial(SYS_sendmsg, &[NONE]),
    trial(SYS_sendto, &[NONE]),
    trial(SYS_recvfrom, &[NONE]),
    trial(SYS_setsockopt, &[NONE, SOL_SOCKET as usize]),
    trial(SYS_getsockopt, &[NONE, SOL_SOCKET as usize]),
    trial(SYS_ppoll, &[0, NONE]),
    // This ends the child, so it comes last.
    trial(SYS_exit, &[]),
];

/// The calls that filters often kill on. They are left out when there is no way to try them.
pub const OFTEN_FATAL: [c_long; 6] = [
    SYS_perf_event_open,
    SYS_process_vm_readv,
    SYS_setpriority,
    SYS_setresuid,
    SYS_setresgid,
    SYS_setgroups,
];

/// A set of [`TRIALS`], by their positions.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct TrialSet(u128);

impl TrialSet {
    pub fn insert(&mut self, position: usize) {
        const { assert!(TRIALS.len() <= u128::BITS as usize) };
        self.0 |= 1 << position;
    }

    pub fn contains(self, position: usize) -> bool {
        self.0 & 1 << position != 0
    }

    /// `None` if no trial stands for the call.
    pub fn has_trial_for(self, call: &Syscall) -> Option<bool> {
        TRIALS.iter().position(|trial| trial.stands_for(call)).map(|at| self.contains(at))
    }
}
