//! Makes the trial calls in child processes, which may die of them.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use funtrace_arch::syscall;
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::Syscall;
use crate::trials::{TRIALS, TrialSet};

#[derive(Clone, Copy, Default)]
pub struct Findings {
    /// The trials that killed a child, or were refused.
    pub forbidden: TrialSet,
    pub has_killed: bool,
}

/// What a child leaves for its parent, in memory that they share.
struct Report {
    /// How many trials it has reached.
    reached: AtomicUsize,
    is_refused: [AtomicBool; TRIALS.len()],
}

/// Takes one child, and one more for each call that kills.
pub fn try_all() -> Result<Findings> {
    let size = size_of::<Report>();
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the mapping is new, zeros are a `Report`, and it is not used once it is unmapped.
    unsafe {
        let page = mm::mmap_anonymous(null_mut(), size, access, MapFlags::SHARED)?;
        let findings = run_children(&*page.cast());
        let unmapping = Syscall::new(libc::SYS_munmap, &[]);
        if findings.is_ok_and(|found| found.forbidden.has_trial_for(&unmapping) == Some(false)) {
            let _ = mm::munmap(page, size);
        }
        findings
    }
}

fn run_children(report: &Report) -> Result<Findings> {
    let mut findings = Findings::default();
    let mut children = [0; TRIALS.len()];
    let mut count = 0;
    let outcome = loop {
        let reached = match run_child(report, findings.forbidden) {
            Ok(pid) => {
                children[count] = pid;
                count += 1;
                report.reached.swap(0, Relaxed)
            }
            Err(error) => break Err(error),
        };
        match reached {
            0 => break Err(Errno::CHILD),
            _ if reached == TRIALS.len() => break Ok(()),
            _ => findings.forbidden.insert(reached - 1),
        }
        findings.has_killed = true;
    };
    // Only now is it known whether waiting is safe. A child that stays is hidden from a plain `wait`.
    if findings.forbidden.has_trial_for(&Syscall::new(libc::SYS_wait4, &[])) == Some(false) {
        let last_status = children[..count].iter().fold(0, |_, &pid| reap(pid));
        if libc::WIFSIGNALED(last_status) {
            findings.forbidden.insert(TRIALS.len() - 1);
            findings.has_killed = true;
        }
    }
    for (position, is_refused) in report.is_refused.iter().enumerate() {
        if is_refused.load(Relaxed) {
            findings.forbidden.insert(position);
        }
    }
    outcome.map(|()| findings)
}

/// Returns the child's pid once it has ended. It sends no SIGCHLD, and debuggers do not follow it.
fn run_child(report: &Report, skipped: TrialSet) -> Result<usize> {
    let flags = libc::CLONE_VFORK | libc::CLONE_UNTRACED;
    // SAFETY: the child has a copy of our memory, makes only system calls, and never returns.
    let pid = unsafe { syscall(libc::SYS_clone, [flags as usize]) }?;
    if pid != 0 {
        return Ok(pid);
    }
    for (position, trial) in TRIALS.iter().enumerate().filter(|(at, _)| !skipped.contains(*at)) {
        report.reached.store(position + 1, Relaxed);
        // The kernel itself refuses `setgroups` to an ordinary user, whatever its arguments.
        let is_refused = matches!(attempt(trial.call), Err(Errno::PERM | Errno::NOSYS))
            && trial.call.number != libc::SYS_setgroups;
        report.is_refused[position].store(is_refused, Relaxed);
    }
    loop {
        // SAFETY: no pointers.
        let _ = unsafe { syscall(libc::SYS_exit_group, [0]) };
    }
}

fn attempt(Syscall { number, mut arguments, .. }: Syscall) -> Result<usize> {
    // Unlike 0, a limit of 1 also keeps the kernel from starting a program that collects cores.
    let no_core = [1u64; 2];
    let all_signals = u64::MAX;
    match number {
        libc::SYS_prlimit64 if arguments[1] == libc::RLIMIT_CORE as usize => {
            arguments[2] = no_core.as_ptr() as usize;
        }
        libc::SYS_rt_sigprocmask => arguments[1] = &raw const all_signals as usize,
        _ => {}
    }
    // SAFETY: the trials' other pointers are invalid, so the kernel touches no more of our memory.
    unsafe { syscall(number, arguments) }
}

/// Returns the child's status.
fn reap(pid: usize) -> i32 {
    let mut status = 0;
    let arguments = [pid, &raw mut status as usize, libc::__WALL as usize];
    // SAFETY: the kernel writes one integer.
    let _ = retry_on_intr(|| unsafe { syscall(libc::SYS_wait4, arguments) });
    status
}
