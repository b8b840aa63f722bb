//! What a descriptor is, and which process is at its other end or holds its lock.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use funtrace_decoder::probe::{Party, Target, TargetKind};
use rustc_hash::FxHashMap;
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};

use super::procfs::{self, Task};
use super::sockets;
use super::system_call::only;
use crate::process;

/// A search for the other end gives up after this many descriptors.
const MAX_SEARCHED: usize = 4096;
/// For how long an answer is used again.
const PEER_LIFETIME: Duration = Duration::from_secs(10);
const HOLDER_LIFETIME: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// Only what takes a few system calls.
    Quick,
    /// Also what takes the kernel's tables of sockets, or a search of other processes.
    Thorough,
}

/// Remembers the answers that were costly.
#[derive(Default)]
pub struct Descriptors {
    /// By the pid that asked and the descriptor's link, each with the time at which it expires.
    known: FxHashMap<(u32, String), (Target, Instant)>,
}

impl Descriptors {
    pub fn describe(&mut self, task: Task, descriptor: u32, effort: Effort) -> Option<Target> {
        let path = task.path(&format!("fd/{descriptor}"));
        let link = read_link(&path)?;
        let target = |kind, name: &str| Target { kind, name: name.to_owned(), party: None };
        if let Some(kind) = link.strip_prefix("anon_inode:") {
            return Some(target(TargetKind::Other, kind.trim_matches(['[', ']'])));
        }
        let socket =
            link.strip_prefix("socket:[").and_then(|it| it.strip_suffix(']')?.parse().ok());
        let plain = match socket {
            Some(_) => target(TargetKind::Socket, ""),
            None if link.starts_with("pipe:") => target(TargetKind::Pipe, ""),
            None if is_fifo(&path) => target(TargetKind::Pipe, &link),
            None => return Some(target(TargetKind::File, &link)),
        };
        if effort == Effort::Quick {
            return self.recall(task, &link).or(Some(plain));
        }
        Some(self.remember(task, &link, PEER_LIFETIME, || match socket {
            Some(inode) => {
                let socket = sockets::describe(task, inode).unwrap_or_default();
                let other_end = socket.peer_inode.map(|inode| format!("socket:[{inode}]"));
                let owners = other_end.map(|link| find_owners(task, &link, |_, _| true));
                let has_our_end = |pid| has_link(pid, &first_descriptors(pid), &link, |_, _| true);
                let party = owners.and_then(|owners| choose_peer(task, owners, has_our_end));
                Target { name: socket.address, party, ..plain }
            }
            None => {
                // The permissions of a descriptor's link tell which end of a pipe it is.
                let end = |path: &str| fs::symlink_metadata(path).map(|link| link.mode()).ok();
                let own_end = end(&path);
                let is_our_end = |owner: Task, descriptor| {
                    end(&owner.path(&format!("fd/{descriptor}"))) == own_end
                };
                let owners = find_owners(task, &link, |owner, it| !is_our_end(owner, it));
                let has_our_end = |pid| has_link(pid, &first_descriptors(pid), &link, is_our_end);
                Target { party: choose_peer(task, owners, has_our_end), ..plain }
            }
        }))
    }

    /// The file whose lock `task` waits for, with the holder.
    pub fn describe_lock(&mut self, task: Task, descriptor: u32) -> Option<Target> {
        let link = read_link(&task.path(&format!("fd/{descriptor}")))?;
        Some(self.remember(task, &link, HOLDER_LIFETIME, || {
            let party = lock_holder(task, descriptor, &link);
            Target { kind: TargetKind::FileLock, name: link.clone(), party }
        }))
    }

    fn recall(&self, task: Task, link: &str) -> Option<Target> {
        let (target, expiry) = self.known.get(&(task.pid, link.to_owned()))?;
        (Instant::now() < *expiry).then(|| target.clone())
    }

    fn remember(
        &mut self,
        task: Task,
        link: &str,
        lifetime: Duration,
        find: impl FnOnce() -> Target,
    ) -> Target {
        self.recall(task, link).unwrap_or_else(|| {
            let target = find();
            let now = Instant::now();
            self.known.retain(|_, (_, expiry)| now < *expiry);
            self.known.insert((task.pid, link.to_owned()), (target.clone(), now + lifetime));
            target
        })
    }
}

fn read_link(path: &str) -> Option<String> {
    Some(fs::read_link(path).ok()?.to_string_lossy().into_owned())
}

/// This asks only for what the kernel has cached, since the file's server may be what hangs.
fn is_fifo(path: &str) -> bool {
    let status = statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE);
    status.is_ok_and(|status| FileType::from_raw_mode(status.stx_mode.into()) == FileType::Fifo)
}

/// The processes that have a descriptor with this link that `is_wanted`.
fn find_owners(asker: Task, link: &str, is_wanted: impl Fn(Task, u32) -> bool) -> Vec<u32> {
    let mut searched = 0;
    let mut pids: Vec<u32> = process::all_pids().collect();
    // Related processes tend to have nearby pids.
    pids.sort_by_key(|pid| pid.abs_diff(asker.pid));
    pids.retain(|&pid| {
        if searched > MAX_SEARCHED || pid == std::process::id() {
            return false;
        }
        let descriptors = first_descriptors(pid);
        searched += 1 + descriptors.len();
        has_link(pid, &descriptors, link, &is_wanted)
    });
    pids
}

fn first_descriptors(pid: u32) -> Vec<u32> {
    let mut descriptors = process::numbered_entries(&Task::main_thread(pid).path("fd"));
    descriptors.truncate(MAX_SEARCHED / 4);
    descriptors
}

fn has_link(
    pid: u32,
    descriptors: &[u32],
    link: &str,
    is_wanted: impl Fn(Task, u32) -> bool,
) -> bool {
    let owner = Task::main_thread(pid);
    descriptors.iter().any(|&descriptor| {
        read_link(&owner.path(&format!("fd/{descriptor}"))).is_some_and(|found| found == link)
            && is_wanted(owner, descriptor)
    })
}

/// Which of the `owners` of a pipe's or a socket's other end is the one that uses it.
fn choose_peer(
    asker: Task,
    mut owners: Vec<u32>,
    has_our_end: impl Fn(u32) -> bool,
) -> Option<Party> {
    // Threads may talk through a pipe, both ends of which every forked child then inherits.
    let may_be_thread = owners.contains(&asker.pid) && asker.stat()?.threads > 1;
    if may_be_thread {
        owners.retain(|&pid| pid == asker.pid || !has_our_end(pid));
    }
    // A parent often keeps a copy of its child's end.
    if owners.len() > 1 {
        owners.retain(|&pid| pid != asker.pid);
    }
    // A shell passes its end on to the commands that it runs.
    let is_their_shell = |&pid: &u32| {
        !process::descends_from(asker.pid, pid)
            && owners.iter().all(|&other| process::descends_from(other, pid))
    };
    let shell = owners.iter().copied().find(is_their_shell);
    Task::main_thread(shell.or(only(owners))?).party()
}

fn lock_holder(waiter: Task, descriptor: u32, link: &str) -> Option<Party> {
    let info = |task: Task, descriptor| task.read(&format!("fdinfo/{descriptor}"));
    let own_info = info(waiter, descriptor).ok()?;
    let inode = match own_info.lines().find_map(|line| line.strip_prefix("ino:")) {
        Some(inode) => inode.trim().parse().ok()?,
        None => fs::metadata(waiter.path(&format!("fd/{descriptor}"))).ok()?.ino(),
    };
    let locks = procfs::read_text("/proc/locks").unwrap_or_default();
    let listed = blocker(&locks, waiter.pid, inode).and_then(|pid| Task::main_thread(pid).party());
    // A lock that belongs to an open file has no pid, or that of a process that has passed it on.
    listed.or_else(|| {
        let has_lock =
            |task, descriptor| info(task, descriptor).is_ok_and(|it| it.contains("\nlock:"));
        let mut owners = find_owners(waiter, link, has_lock);
        if owners.len() > 1 {
            owners.retain(|&pid| pid != waiter.pid);
        }
        Task::main_thread(only(owners)?).party()
    })
}

/// The pid of the lock in `/proc/locks` under which `waiter` is listed.
fn blocker(locks: &str, waiter: u32, inode: u64) -> Option<u32> {
    let mut holder = None;
    for line in locks.lines() {
        let words: Vec<&str> = line.split_whitespace().collect();
        let [.., pid, file, _start, _end] = words[..] else { continue };
        if !words.contains(&"->") {
            holder = pid.parse().ok();
        } else if pid.parse() == Ok(waiter) && file.ends_with(&format!(":{inode}")) {
            return holder;
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_holder_is_the_lock_that_the_waiter_is_listed_under() {
        let locks = "1: POSIX  ADVISORY  WRITE 10 08:01:77 0 9\n\
                     2: POSIX  ADVISORY  WRITE 11 08:01:77 10 EOF\n\
                     2: -> POSIX  ADVISORY  WRITE 12 08:01:77 10 EOF\n\
                     2:  -> POSIX  ADVISORY  WRITE 13 08:01:77 10 EOF\n\
                     3: OFDLCK ADVISORY  WRITE -1 08:01:78 0 EOF\n\
                     3: -> POSIX  ADVISORY  WRITE 14 08:01:78 0 EOF\n";
        assert_eq!(blocker(locks, 13, 77), Some(11));
        assert_eq!(blocker(locks, 13, 7), None);
        assert_eq!(blocker(locks, 14, 78), None);
    }
}
