//! Which traced processes are not recorded, and why.

use std::fs;
use std::io;

use funtrace_format::supervisor::VARIABLE;

use crate::process::{self, Stat};

/// Something that the user should know about the program's processes.
pub enum ProcessNotice {
    /// A traced process is not recorded. Only the first few are named.
    Missed(ProcessName, MissCause),
    /// We fell so far behind that new processes may have been turned away.
    FellBehind,
    /// The program has ended, and we go on recording for this process.
    FollowingDaemon(ProcessName),
    /// The recording has ended, and this process has not.
    LeavingDaemon(ProcessName),
}

pub struct ProcessName {
    pub pid: u32,
    /// `None` if it has ended.
    pub command: Option<String>,
}

impl ProcessName {
    pub fn of(pid: u32) -> ProcessName {
        ProcessName { pid, command: Stat::read(pid).map(|stat| stat.name) }
    }
}

pub enum MissCause {
    /// We have as many files open as this limit allows.
    FileLimit(u64),
    /// The process could not make or send its memfd.
    CannotShare(io::Error),
    NetworkNamespace,
    ClearedEnvironment,
    /// It has our address, and did not connect.
    NoConnection,
    Unreadable(anyhow::Error),
}

impl MissCause {
    /// Why a traced descendant has not registered.
    pub fn of_unregistered(pid: u32) -> MissCause {
        let network = |process: &str| fs::read_link(format!("/proc/{process}/ns/net")).ok();
        if !process::began_with_variable(pid, &[VARIABLE.to_bytes(), b"="].concat()) {
            MissCause::ClearedEnvironment
        } else if network(&pid.to_string()) != network("self") {
            MissCause::NetworkNamespace
        } else {
            MissCause::NoConnection
        }
    }
}
