//! Measures what tracing adds to a running server, to a fraction of a percent.
//!
//! The servers all stay up and take turns at short batches of the same work, in a changing order, so
//! that a slow spell of the machine hits them alike. Each is charged the CPU time of all its
//! processes, funtrace's included. The untraced server runs twice, and its ratio to itself shows how
//! much is noise.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::measure::print_line;
use crate::support::Sandbox;

pub trait Server {
    fn pid(&self) -> u32;

    /// Returns when the batch is done.
    fn serve_batch(&mut self);
}

/// Two CPUs that we may use: one for the load, and one for a server and its funtrace.
pub fn client_and_server_cpus() -> (usize, usize) {
    let allowed = sched_getaffinity(None).unwrap();
    let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let first = cpus.next().unwrap();
    (first, cpus.next().unwrap_or(first))
}

/// A shell command line that runs on one CPU, in the process that is started.
pub fn pinned(sandbox: &Sandbox, cpu: usize, line: &str) -> Command {
    sandbox.shell(&format!("exec taskset -c {cpu} {line}"))
}

/// The nanoseconds that a process's threads and its descendants have run.
fn cpu_time(pid: u32) -> u64 {
    let read = |task: &Path, file| fs::read_to_string(task.join(file)).unwrap_or_default();
    let mut total = 0;
    for task in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
        let own = read(&task.path(), "schedstat");
        total += own.split(' ').next().and_then(|time| time.parse().ok()).unwrap_or(0);
        let children = read(&task.path(), "children");
        total +=
            children.split_whitespace().map(|child| cpu_time(child.parse().unwrap())).sum::<u64>();
    }
    total
}

/// Prints a row for each server but the first, which is the baseline, and returns the median ratios.
pub fn compare(servers: &mut [(&str, impl Server)], rounds: usize) -> Vec<f64> {
    let mut costs = vec![Vec::new(); servers.len()];
    let mut order: Vec<usize> = (0..servers.len()).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..rounds {
        random.shuffle(&mut order);
        for &side in &order {
            let server = &mut servers[side].1;
            let before = cpu_time(server.pid());
            server.serve_batch();
            costs[side].push(cpu_time(server.pid()).saturating_sub(before) as f64);
        }
    }
    let rows = servers.iter().zip(&costs).skip(1);
    rows.map(|((name, _), own)| print_row(name, own, &costs[0])).collect()
}

/// The total is printed too, because the median would hide a cost that comes in rare bursts.
fn print_row(name: &str, costs: &[f64], baseline: &[f64]) -> f64 {
    let mut ratios: Vec<f64> = costs.iter().zip(baseline).map(|(cost, base)| cost / base).collect();
    ratios.sort_by(f64::total_cmp);
    let middle = ratios.len() / 2;
    // With 95% confidence the true median is within this many ranks of the middle.
    let reach = ((0.98 * (ratios.len() as f64).sqrt()).ceil() as usize).min(middle - 1);
    let [low, median, high] = [middle - reach, middle, middle + reach].map(|rank| ratios[rank]);
    let total = costs.iter().sum::<f64>() / baseline.iter().sum::<f64>();
    print_line(&format!(
        "  {name:<44} {median:>6.3}x ({low:.3} to {high:.3}), {total:.3}x in total"
    ));
    median
}
