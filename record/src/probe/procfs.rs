//! What `/proc` says of a thread. Reading it neither wakes nor stops the thread.

use std::fs::File;
use std::io::{self, Read};

use funtrace_decoder::probe::Party;

/// `stat` counts time in hundredths of a second, whatever the kernel's own tick is.
const NANOS_PER_STAT_TICK: u64 = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Stat {
    pub name: String,
    /// The letter that `ps` shows.
    pub state: char,
    pub page_faults: u64,
    pub user_ns: u64,
    pub system_ns: u64,
    /// Of its process.
    pub threads: u64,
    /// Where it runs, waits to run, or last ran.
    pub cpu: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Schedstat {
    pub cpu_ns: u64,
    pub cpu_wait_ns: u64,
    /// How often it has been given a CPU.
    runs: u64,
}

/// Where a thread that is not running entered the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelEntry {
    /// The system call. `None` after a page fault or an interrupt.
    pub number: Option<i64>,
    pub arguments: [u64; 6],
    pub stack_pointer: u64,
    pub address: u64,
}

impl Task {
    pub fn main_thread(pid: u32) -> Task {
        Task { pid, tid: pid }
    }

    pub fn of(party: &Party) -> Task {
        Task { pid: party.pid as u32, tid: party.tid as u32 }
    }

    /// The thread with this id, in whichever process.
    pub fn find(tid: u32) -> Option<Task> {
        let status = read_text(&format!("/proc/{tid}/status")).ok()?;
        let pid = status.lines().find_map(|line| line.strip_prefix("Tgid:"))?;
        Some(Task { pid: pid.trim().parse().ok()?, tid })
    }

    pub fn path(self, file: &str) -> String {
        format!("/proc/{}/task/{}/{file}", self.pid, self.tid)
    }

    pub fn read(self, file: &str) -> io::Result<String> {
        read_text(&self.path(file))
    }

    /// `None` if there is no such thread in that process.
    pub fn party(self) -> Option<Party> {
        Some(self.named(self.read("comm").ok()?.strip_suffix('\n')?))
    }

    pub fn named(self, name: &str) -> Party {
        Party { pid: self.pid.into(), tid: self.tid.into(), name: name.to_owned() }
    }

    pub fn stat(self) -> Option<Stat> {
        parse_stat(&self.read("stat").ok()?)
    }

    /// `None` also if the kernel does not keep these counts.
    pub fn schedstat(self) -> Option<Schedstat> {
        let [cpu_ns, cpu_wait_ns, runs] = numbers(&self.read("schedstat").ok()?)[..] else {
            return None;
        };
        (runs > 0).then_some(Schedstat { cpu_ns, cpu_wait_ns, runs })
    }

    /// `None` if the thread is running. This takes a debugger's permission.
    pub fn kernel_entry(self) -> io::Result<Option<KernelEntry>> {
        Ok(parse_kernel_entry(&self.read("syscall")?))
    }

    pub fn kernel_function(self) -> Option<String> {
        self.read("wchan").ok().filter(|name| name.len() > 1)
    }

    /// The oldest first.
    pub fn children(self) -> Vec<u32> {
        let pids = numbers(&self.read("children").unwrap_or_default());
        pids.into_iter().map(|pid| pid as u32).collect()
    }
}

/// `fs::read` would ask for the size first and then read in small pieces, which costs twice as much.
pub fn read_text(path: &str) -> io::Result<String> {
    let mut file = File::open(path)?;
    let mut bytes = Vec::new();
    let mut piece = [0; 4096];
    loop {
        let length = file.read(&mut piece)?;
        bytes.extend_from_slice(&piece[..length]);
        // A longer file comes in whole lines, and none of those that we read is half a piece long.
        if length < piece.len() / 2 {
            return Ok(String::from_utf8_lossy(&bytes).into_owned());
        }
    }
}

pub fn threads(pid: u32) -> Vec<Task> {
    crate::process::thread_ids(pid).into_iter().map(|tid| Task { pid, tid }).collect()
}

/// Whether this is funtrace, or one of the threads that the runtime starts in a traced process.
pub fn is_our_helper(name: &str) -> bool {
    name == "funtrace" || name.starts_with("funtrace-")
}

fn numbers(text: &str) -> Vec<u64> {
    text.split_whitespace().map_while(|word| word.parse().ok()).collect()
}

fn parse_stat(text: &str) -> Option<Stat> {
    // The name may have spaces and parentheses of its own.
    let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
    let fields: Vec<&str> = rest.split_ascii_whitespace().collect();
    // proc_pid_stat(5) numbers the fields, and the state is the third.
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    Some(Stat {
        name: name.to_owned(),
        state: rest.chars().next()?,
        page_faults: field(10)? + field(12)?,
        user_ns: field(14)? * NANOS_PER_STAT_TICK,
        system_ns: field(15)? * NANOS_PER_STAT_TICK,
        threads: field(20)?,
        cpu: field(39)?,
    })
}

fn parse_kernel_entry(text: &str) -> Option<KernelEntry> {
    let mut words = text.split_whitespace();
    let number: i64 = words.next()?.parse().ok()?;
    let hex = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
    let values: Vec<u64> = words.map_while(hex).collect();
    let (arguments, &[stack_pointer, address]) = values.split_last_chunk()?;
    Some(KernelEntry {
        number: (number >= 0).then_some(number),
        arguments: arguments.try_into().unwrap_or_default(),
        stack_pointer,
        address,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_fields() {
        let later_fields: Vec<String> = (4..=52).map(|number| number.to_string()).collect();
        let stat = parse_stat(&format!("7 (a) R (b) S {}\n", later_fields.join(" "))).unwrap();
        assert_eq!((stat.name.as_str(), stat.state), ("a) R (b", 'S'));
        assert_eq!((stat.page_faults, stat.system_ns, stat.cpu), (22, 150_000_000, 39));
    }

    #[test]
    fn a_thread_is_running_in_a_call_or_elsewhere_in_the_kernel() {
        assert_eq!(parse_kernel_entry("running\n"), None);
        let in_call = parse_kernel_entry("202 0x1 0x2 0x3 0x4 0x5 0x6 0x70 0x80\n").unwrap();
        assert_eq!((in_call.number, in_call.arguments), (Some(202), [1, 2, 3, 4, 5, 6]));
        let in_fault = parse_kernel_entry("-1 0x70 0x80\n").unwrap();
        assert_eq!((in_fault.number, in_fault.stack_pointer, in_fault.address), (None, 0x70, 0x80));
    }
}
