//! What the kernel tells anyone about a process.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use nix::time::{ClockId, clock_getcpuclockid};

/// The part of `/proc/PID/stat` that we use.
pub struct Stat {
    pub pid: u32,
    pub name: String,
    pub parent: u32,
    /// The minor and the major ones of all its threads.
    pub page_faults: u64,
    /// In the kernel's ticks since boot.
    pub start_time: u64,
    /// The bottom of the main stack, which only a fork shares while addresses are randomised. It is
    /// 0 if we may not know it.
    pub stack_address: u64,
    /// Only once all its threads have ended, until its parent waits for it.
    pub exit_status: Option<ExitStatus>,
}

impl Stat {
    pub fn read(pid: u32) -> Option<Stat> {
        Stat::parse(pid, &fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    fn parse(pid: u32, line: &[u8]) -> Option<Stat> {
        // The positions after the name, which may itself have spaces and parentheses.
        const STATE: usize = 0;
        const PARENT: usize = 1;
        const MINOR_FAULTS: usize = 7;
        const MAJOR_FAULTS: usize = 9;
        const THREADS: usize = 17;
        const START_TIME: usize = 19;
        const STACK_ADDRESS: usize = 25;
        const EXIT_STATUS: usize = 49;
        let line = String::from_utf8_lossy(line);
        let (name, fields) = line.split_once('(')?.1.rsplit_once(')')?;
        let field = |position| fields.split_ascii_whitespace().nth(position);
        let number = |position| field(position)?.parse::<u64>().ok();
        let is_zombie = matches!(field(STATE)?, "Z" | "X") && matches!(field(THREADS)?, "0" | "1");
        let exit_status = ExitStatus::from_raw(field(EXIT_STATUS)?.parse().ok()?);
        Some(Stat {
            pid,
            name: name.to_owned(),
            parent: field(PARENT)?.parse().ok()?,
            page_faults: number(MINOR_FAULTS)? + number(MAJOR_FAULTS)?,
            start_time: number(START_TIME)?,
            stack_address: number(STACK_ADDRESS)?,
            exit_status: is_zombie.then_some(exit_status),
        })
    }

    /// Whether the process that this describes has ended by now.
    pub fn has_ended(&self) -> bool {
        Stat::read(self.pid)
            .is_none_or(|now| now.exit_status.is_some() || now.start_time != self.start_time)
    }
}

pub fn all_pids() -> impl Iterator<Item = u32> {
    numbered_entries("/proc").into_iter()
}

pub fn thread_ids(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

pub fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Whether `pid` is `ancestor`, or a chain of living parents leads to it.
pub fn descends_from(pid: u32, ancestor: u32) -> bool {
    let mut line = std::iter::successors(Some(pid), |&pid| Some(Stat::read(pid)?.parent));
    line.any(|pid| pid == ancestor)
}

/// Whether the environment that the process began with has an entry that starts with `prefix`.
pub fn began_with_variable(pid: u32, prefix: &[u8]) -> bool {
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    environment.split(|&byte| byte == 0).any(|entry| entry.starts_with(prefix))
}

/// Tells cheaply that a process has only slept, and so cannot have changed.
pub struct Activity {
    clock: Option<ClockId>,
    cpu_time: Option<Duration>,
}

impl Activity {
    pub fn of(pid: u32) -> Activity {
        let clock = clock_getcpuclockid(nix::unistd::Pid::from_raw(pid as i32)).ok();
        Activity { clock, cpu_time: None }
    }

    /// False only if the process is known not to have run since the last call.
    pub fn has_run(&mut self) -> bool {
        let now = self.clock.and_then(|clock| clock.now().ok()).map(Duration::from);
        std::mem::replace(&mut self.cpu_time, now) != now || now.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_and_any_cut_of_a_stat_line_is_safe() {
        let own = fs::read("/proc/self/stat").unwrap();
        let fields = own.rsplit(|&byte| byte == b')').next().unwrap();
        let line = [b"7 (a) Z 1 (\xff\n)", fields].concat();
        let stat = Stat::parse(7, &line).unwrap();
        assert_eq!(stat.name, "a) Z 1 (\u{fffd}\n");
        assert_eq!(stat.parent, std::os::unix::process::parent_id());
        assert!(stat.exit_status.is_none() && stat.stack_address != 0);
        for length in 0..line.len() {
            assert!(Stat::parse(7, &line[..length]).is_none_or(|cut| cut.parent == stat.parent));
        }
    }
}
