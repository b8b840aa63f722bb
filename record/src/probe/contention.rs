//! Who has the CPU that a thread is waiting for.
//!
//! Anyone may read the CPU clock of any process. Two readings of them all show who ran in between,
//! and the places of their runnable threads show where.

use std::cmp::Reverse;
use std::path::Path;

use funtrace_decoder::probe::{Contention, Rival};
use funtrace_format::clock::Ticks;
use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::Pid;
use rustc_hash::FxHashMap;

use super::procfs::{self, Task, is_our_helper};
use crate::process;

/// Only the busiest processes and threads are examined, and only so many of their threads.
const MAX_RIVALS: usize = 16;
const MAX_OWN_THREADS: usize = 256;
const MAX_OTHER_THREADS: usize = 32;
const MAX_RIVALS_KEPT: usize = 6;
/// One that used less than the busiest one's time divided by this is no rival.
const NEGLIGIBLE_DIVISOR: u64 = 32;

/// The CPU time that everyone had used at one moment.
pub struct Census {
    pub time: Ticks,
    /// By pid.
    processes: FxHashMap<u32, u64>,
    /// The threads of the processes that are waiting.
    threads: FxHashMap<Task, u64>,
    /// By pid, for how long each cgroup around a waiting process has been throttled.
    throttled: FxHashMap<u32, Vec<u64>>,
}

impl Census {
    pub fn take(waiting: &[Task]) -> Census {
        let mut pids: Vec<u32> = waiting.iter().map(|task| task.pid).collect();
        pids.sort_unstable();
        pids.dedup();
        let threads = pids.iter().flat_map(|&pid| procfs::threads(pid)).take(MAX_OWN_THREADS);
        let own_pid = std::process::id();
        let others = process::all_pids().filter(|&pid| pid != own_pid);
        Census {
            time: crate::process::now(),
            processes: others.filter_map(with_cpu_time).collect(),
            threads: threads.filter_map(|task| Some((task, task.schedstat()?.cpu_ns))).collect(),
            throttled: pids.iter().map(|&pid| (pid, throttled_times(pid))).collect(),
        }
    }

    /// What kept each of the threads from its CPU since an earlier census.
    pub fn since(&self, earlier: &Census, waiting: &[Task]) -> Vec<(Task, Contention<u64>)> {
        let is_split =
            |pid: &u32| self.throttled.contains_key(pid) && earlier.throttled.contains_key(pid);
        let processes = self.processes.iter().filter(|(pid, _)| !is_split(pid));
        let processes = processes.map(|(&pid, used)| {
            (pid, used.saturating_sub(*earlier.processes.get(&pid).unwrap_or(&0)))
        });
        let threads = self.threads.iter().filter(|(task, _)| is_split(&task.pid));
        let threads = threads.filter_map(|(&task, used)| {
            Some((task, used.saturating_sub(*earlier.threads.get(&task)?)))
        });

        let mut users: Vec<(u64, Rival)> = busiest(processes).flat_map(place_process).collect();
        users.extend(busiest(threads).filter_map(place_thread));
        let contention = |&task: &Task| {
            let cpu = task.stat()?.cpu;
            let on_cpu = users.iter().filter(|(place, _)| *place == cpu).map(|(_, rival)| rival);
            let others = on_cpu.filter(|rival| Task::of(&rival.party) != task);
            let mut rivals: Vec<Rival> = others.cloned().collect();
            rivals.sort_by_key(|rival| Reverse(rival.cpu_ns));
            rivals.truncate(MAX_RIVALS_KEPT);
            let cgroups =
                self.throttled.get(&task.pid)?.iter().zip(earlier.throttled.get(&task.pid)?);
            let throttled_ns =
                cgroups.map(|(now, then)| now.saturating_sub(*then)).max().unwrap_or(0);
            Some((task, Contention { from: earlier.time.0, to: self.time.0, throttled_ns, rivals }))
        };
        waiting.iter().filter_map(contention).collect()
    }
}

fn with_cpu_time(pid: u32) -> Option<(u32, u64)> {
    let time = clock_gettime(clock_getcpuclockid(Pid::from_raw(pid as i32)).ok()?).ok()?;
    Some((pid, std::time::Duration::from(time).as_nanos() as u64))
}

fn busiest<T>(users: impl Iterator<Item = (T, u64)>) -> impl Iterator<Item = (T, u64)> {
    let mut users: Vec<_> = users.filter(|&(_, cpu_ns)| cpu_ns > 0).collect();
    users.sort_by_key(|&(_, cpu_ns)| Reverse(cpu_ns));
    let least = users.first().map_or(0, |&(_, cpu_ns)| cpu_ns / NEGLIGIBLE_DIVISOR);
    users.into_iter().take(MAX_RIVALS).take_while(move |&(_, cpu_ns)| cpu_ns >= least)
}

fn place_thread((task, cpu_ns): (Task, u64)) -> Option<(u64, Rival)> {
    let stat = task.stat().filter(|stat| !is_our_helper(&stat.name))?;
    Some((stat.cpu, Rival { party: task.named(&stat.name), cpu_ns }))
}

/// Divides a process's time among the CPUs that its runnable threads are on.
fn place_process((pid, cpu_ns): (u32, u64)) -> Vec<(u64, Rival)> {
    let main_thread = Task::main_thread(pid);
    let Some(main) = main_thread.stat().filter(|stat| !is_our_helper(&stat.name)) else {
        return Vec::new();
    };
    let threads = if main.threads > 1 { procfs::threads(pid) } else { Vec::new() };
    let stats = threads.into_iter().take(MAX_OTHER_THREADS).filter_map(Task::stat);
    let mut cpus: Vec<u64> = stats.filter(|stat| stat.state == 'R').map(|stat| stat.cpu).collect();
    if cpus.is_empty() {
        cpus.push(main.cpu);
    }
    cpus.sort_unstable();
    cpus.dedup();
    let rival = Rival { party: main_thread.named(&main.name), cpu_ns: cpu_ns / cpus.len() as u64 };
    cpus.into_iter().map(|cpu| (cpu, rival.clone())).collect()
}

/// In nanoseconds, for the process's cgroup and each one around it.
fn throttled_times(pid: u32) -> Vec<u64> {
    let memberships = Task::main_thread(pid).read("cgroup").unwrap_or_default();
    let folders = memberships.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let has_cpu = controllers.is_empty() || controllers.split(',').any(|name| name == "cpu");
        has_cpu.then(|| format!("/sys/fs/cgroup/{controllers}/{path}"))
    });
    let folders: Vec<String> = folders.collect();
    // In a container, the mount may begin at the process's own cgroup.
    let around = folders.iter().flat_map(|folder| Path::new(folder).ancestors());
    let around = around.filter(|folder| folder.starts_with("/sys/fs/cgroup"));
    let stats =
        around.filter_map(|folder| procfs::read_text(folder.join("cpu.stat").to_str()?).ok());
    stats.filter_map(|stat| throttled_time(&stat)).collect()
}

fn throttled_time(stat: &str) -> Option<u64> {
    stat.lines().find_map(|line| match line.split_once(' ')? {
        ("throttled_time", nanos) => nanos.parse().ok(),
        ("throttled_usec", micros) => micros.parse::<u64>().ok()?.checked_mul(1000),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_versions_of_cgroups_tell_the_throttled_time() {
        assert_eq!(throttled_time("nr_throttled 3\nthrottled_time 7000\n"), Some(7000));
        assert_eq!(throttled_time("usage_usec 9\nthrottled_usec 7\n"), Some(7000));
        assert_eq!(throttled_time("usage_usec 9\n"), None);
    }
}
