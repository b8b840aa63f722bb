//! What would keep us from visiting a process, found out before anything in it is changed.

use std::fs;
use std::path::Path;

use funtrace_seccomp::{Inherited, Syscall, bpf};
use libc::{c_long, *};

use super::cpu::OLD_SYSTEM_CALLS;
use super::helper;
use super::stop::{seize, stop_one};
use crate::process::{Live, Status, thread_ids};
use crate::stubs::{Refusal, refusal};

/// The way round most obstacles.
const RESTART: &str = "funtrace watch -- PROGRAM";

/// The system calls that a visit has the process make, with the arguments that filters look at.
const SYSTEM_CALLS: [(&str, c_long, &[usize]); 23] = [
    ("mmap", SYS_mmap, &[0, 0, (PROT_READ | PROT_EXEC) as usize, PRIVATE_MEMORY]),
    ("mmap", SYS_mmap, &[0, 0, (PROT_READ | PROT_WRITE) as usize, PRIVATE_MEMORY]),
    ("mmap", SYS_mmap, &[0, 0, (PROT_READ | PROT_WRITE) as usize, MAP_SHARED as usize]),
    ("mprotect", SYS_mprotect, &[0, 0, (PROT_READ | PROT_WRITE | PROT_EXEC) as usize]),
    ("mremap", SYS_mremap, &[0, 0, 0, MREMAP_MAYMOVE as usize]),
    ("munmap", SYS_munmap, &[]),
    ("madvise", SYS_madvise, &[0, 0, MADV_WIPEONFORK as usize]),
    ("madvise", SYS_madvise, &[0, 0, MADV_REMOVE as usize]),
    ("memfd_create", SYS_memfd_create, &[0, MFD_CLOEXEC as usize]),
    ("ftruncate", SYS_ftruncate, &[]),
    ("read", SYS_read, &[]),
    ("close", SYS_close, &[]),
    ("getcwd", SYS_getcwd, &[]),
    ("getpid", SYS_getpid, &[]),
    ("gettid", SYS_gettid, &[]),
    ("tgkill", SYS_tgkill, &[]),
    ("futex", SYS_futex, &[0, (FUTEX_WAIT | FUTEX_PRIVATE_FLAG) as usize]),
    ("prctl", SYS_prctl, &[PR_GET_NAME as usize]),
    ("prlimit64", SYS_prlimit64, &[]),
    ("rt_sigprocmask", SYS_rt_sigprocmask, &[]),
    ("clock_gettime", SYS_clock_gettime, &[CLOCK_MONOTONIC_RAW as usize]),
    ("uname", SYS_uname, &[]),
    ("process_vm_readv", SYS_process_vm_readv, &[]),
];
const PRIVATE_MEMORY: usize = (MAP_PRIVATE | MAP_ANONYMOUS) as usize;

#[derive(Debug, thiserror::Error)]
#[error("{cause}: {command}")]
pub struct Obstacle {
    /// What is in the way, and then what to do about it.
    pub cause: String,
    pub command: String,
}

fn obstacle(cause: impl Into<String>, command: impl Into<String>) -> Result<(), Obstacle> {
    Err(Obstacle { cause: cause.into(), command: command.into() })
}

/// The process must be running.
pub fn check(pid: u32) -> Result<(), Obstacle> {
    let as_root = format!("sudo funtrace watch -p {pid}");
    if Live::open_for_patching(pid).is_err() {
        let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        return match scope.trim() {
            "3" => obstacle("ptrace is off until the next boot. Start it under funtrace", RESTART),
            "1" | "2" => obstacle(
                "ptrace is refused. Run as root, or allow it for one's own processes",
                "sudo sysctl kernel.yama.ptrace_scope=0",
            ),
            _ => obstacle("ptrace is refused. It takes the same user, or CAP_SYS_PTRACE", as_root),
        };
    }
    let program = format!("/proc/{pid}/exe");
    if let Some(refusal @ Refusal::Go) = refusal(Path::new(&program)) {
        return obstacle(
            format!("{refusal}. Sample it"),
            format!("funtrace sample -p {pid} -o FILE"),
        );
    }
    let threads: Vec<(u32, Status)> =
        thread_ids(pid).into_iter().filter_map(|tid| Some((tid, Status::read(tid)?))).collect();
    for (_, status) in &threads {
        check_thread(pid, status)?;
    }
    if let Err(error) = helper::run(|| seize(pid).map(drop)) {
        return obstacle(format!("{error}. A container needs CAP_SYS_PTRACE"), as_root);
    }
    // Threads with equally many filters have the same ones, as a rule.
    let mut filtered: Vec<_> = threads.iter().filter(|(_, status)| status.has_seccomp()).collect();
    filtered.sort_by_key(|(_, status)| status.seccomp_filters());
    filtered.dedup_by_key(|(_, status)| status.seccomp_filters());
    filtered.into_iter().try_for_each(|(tid, status)| check_filters(*tid, status, &as_root))
}

fn check_thread(pid: u32, status: &Status) -> Result<(), Obstacle> {
    if let Some(tracer) = status.tracer() {
        let name = Status::read(tracer).map(|it| it.name().to_owned()).unwrap_or_default();
        return obstacle(
            format!("a debugger is attached, which is {name}. End that first"),
            format!("kill {tracer}"),
        );
    }
    if status.is_stopped() {
        return obstacle("it is stopped. Let it go on first", format!("kill -CONT {pid}"));
    }
    if status.has_shadow_stack() {
        return obstacle("it has a shadow stack. Start it under funtrace", RESTART);
    }
    Ok(())
}

fn system_calls() -> impl Iterator<Item = (&'static str, Syscall)> {
    let old = OLD_SYSTEM_CALLS.map(|(name, number)| (name, number, &[][..]));
    let all = SYSTEM_CALLS.into_iter().chain(old);
    all.map(|(name, number, arguments)| (name, Syscall::new(number, arguments)))
}

fn check_filters(tid: u32, status: &Status, as_root: &str) -> Result<(), Obstacle> {
    let first_fatal = if status.seccomp_filters() == Some(0) {
        // That is the strict mode.
        Ok(Some("mmap".to_owned()))
    } else if has_our_filters(tid, status)
        && let Some(own) = Inherited::find(|| true)
    {
        Ok(system_calls().find(|(_, call)| !own.allows(call)).map(|(name, _)| name.to_owned()))
    } else {
        helper::run(|| {
            let Some(thread) = stop_one(tid)? else { return Ok(None) };
            let filters = thread.tracee.seccomp_filters()?;
            let is_fatal = |call| filters.iter().any(|it| bpf::is_fatal(it.iter().copied(), &call));
            Ok(system_calls().find(|&(_, call)| is_fatal(call)).map(|(name, _)| name.to_owned()))
        })
    };
    match first_fatal {
        Ok(None) => Ok(()),
        Ok(Some(name)) => obstacle(
            format!("its seccomp filter would kill it for our `{name}`. Start it under funtrace"),
            RESTART,
        ),
        Err(_) => obstacle(
            "it has a seccomp filter, which might kill it for our system calls. Reading that takes \
             root, with no filter of its own",
            as_root,
        ),
    }
}

/// Only root can read a filter. But in one container, all that have none of their own share one.
fn has_our_filters(tid: u32, status: &Status) -> bool {
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/mnt")).ok();
    let own = Status::read(std::process::id()).and_then(|own| own.seccomp_filters());
    own == status.seccomp_filters() && namespace("self") == namespace(&tid.to_string())
}
