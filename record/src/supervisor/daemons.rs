//! The processes that a program leaves running when it ends.
//!
//! Becoming their subreaper would show them to us, but would also change what `getppid` tells them.
//! So they are known by what they have inherited.

use std::collections::VecDeque;
use std::fs;
use std::os::unix::fs::MetadataExt;

use funtrace_format::supervisor::VARIABLE;

use crate::process::{self, Shared, Stat};

const MAX_MEMFDS: usize = 1024;

pub struct Daemons {
    /// The entry that we put in the program's environment.
    variable: Vec<u8>,
    /// The inodes of the newest processes' memfds.
    memfds: VecDeque<u64>,
    /// The fork that was found last, which spares searching again while it lives.
    known_fork: Option<u32>,
}

pub enum Leftover {
    /// It has registered, or is a fork that will at its first traced call.
    Traced(u32),
    /// It may be about to run a traced program.
    Untraced(u32),
}

impl Daemons {
    pub fn new(address: &str) -> Daemons {
        let variable = [VARIABLE.to_bytes(), b"=", address.as_bytes()].concat();
        Daemons { variable, memfds: VecDeque::new(), known_fork: None }
    }

    /// Makes sure that the forks of a traced process will be found.
    pub fn add_origin(&mut self, process: &Shared) {
        let Some(Ok(memfd)) = process.memfd().map(|memfd| memfd.metadata()) else { return };
        if self.memfds.len() == MAX_MEMFDS {
            self.memfds.pop_front();
        }
        self.memfds.push_back(memfd.ino());
    }

    /// One of them, and a fork if there is any.
    pub fn find(&mut self) -> Option<Leftover> {
        if let Some(pid) = self.known_fork.filter(|&pid| self.is_fork(pid)) {
            return Some(Leftover::Traced(pid));
        }
        let own = Stat::read(std::process::id())?;
        let mut untraced = None;
        // The listing goes on to processes that appear meanwhile, as in a double fork.
        for stat in process::all_pids().filter_map(Stat::read) {
            if stat.start_time < own.start_time || stat.pid == own.pid {
                continue;
            }
            if self.is_fork(stat.pid) {
                self.known_fork = Some(stat.pid);
                return Some(Leftover::Traced(stat.pid));
            }
            if process::began_with_variable(stat.pid, &self.variable) {
                untraced = Some(Leftover::Untraced(stat.pid));
            }
        }
        untraced
    }

    /// A fork still has its ancestors' memfds mapped.
    fn is_fork(&self, pid: u32) -> bool {
        const INODE: usize = 4;
        let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        String::from_utf8_lossy(&maps)
            .lines()
            .filter(|line| line.contains("/memfd:funtrace"))
            .filter_map(|line| line.split_whitespace().nth(INODE)?.parse().ok())
            .any(|inode| self.memfds.contains(&inode))
    }
}
