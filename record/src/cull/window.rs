//! How many events a process logs in a window of time, and how much CPU time it takes.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use funtrace_format::registry::{Place, RegistryHeader};
use funtrace_format::ring::RingHeader;
use rustc_hash::FxHashMap;

use super::{Patcher, Policy};

/// We cull only after watching for this long, and seeing this many events.
const MIN_WINDOW: Duration = Duration::from_millis(2);
const MIN_EVENTS: u64 = 2000;
/// A window with this much CPU time in it is long enough to measure by.
const FULL_WINDOW: Duration = Duration::from_millis(40);
/// A process that logs few events is idle if it also runs for less than this share of the time.
const MIN_BUSY_SHARE: f64 = 0.05;
/// The kernel adds to a running thread's CPU time only at its ticks.
const CPU_CLOCK_LAG: Duration = Duration::from_millis(4);

/// The start of a window.
pub struct Window {
    began: Instant,
    cpu: Duration,
    /// The head of each thread's ring, by the thread's serial number.
    heads: FxHashMap<u64, u64>,
}

#[derive(Clone, Copy, Default)]
pub struct Load {
    pub events: u64,
    /// This includes the time in the hooks.
    pub cpu: Duration,
}

/// What has happened in a window so far.
pub struct Activity {
    pub load: Load,
    wall: Duration,
    /// Those that have logged anything, the busiest first.
    pub threads: Vec<ThreadActivity>,
    /// A window that starts where this one has reached.
    pub next_window: Window,
}

pub struct ThreadActivity {
    pub place: Place,
    pub head: u64,
    pub events: u64,
}

fn rings(patcher: &Patcher, header: &RegistryHeader) -> impl Iterator<Item = RingHeader> {
    let places = header.read_rings(patcher).unwrap_or_default();
    places.into_iter().filter_map(|place| RingHeader::read(patcher, place))
}

impl Window {
    /// `cpu` is the process's CPU time.
    pub fn begin(patcher: &Patcher, cpu: Duration) -> Window {
        let heads = patcher.header().map(|header| {
            rings(patcher, &header).map(|ring| (ring.serial, ring.head.load(Relaxed))).collect()
        });
        Window { began: Instant::now(), cpu, heads: heads.unwrap_or_default() }
    }

    pub fn activity(&self, patcher: &Patcher, header: &RegistryHeader, cpu: Duration) -> Activity {
        let mut heads = FxHashMap::default();
        let mut threads = Vec::new();
        for ring in rings(patcher, header) {
            let head = ring.head.load(Relaxed);
            let events = head.saturating_sub(self.heads.get(&ring.serial).copied().unwrap_or(0));
            heads.insert(ring.serial, head);
            if events > 0 {
                threads.push(ThreadActivity { place: ring.place, head, events });
            }
        }
        threads.sort_by_key(|thread| Reverse(thread.events));
        let events = threads.iter().map(|thread| thread.events).sum();
        Activity {
            load: Load { events, cpu: cpu.saturating_sub(self.cpu) },
            wall: self.began.elapsed(),
            threads,
            next_window: Window { began: Instant::now(), cpu, heads },
        }
    }
}

impl Activity {
    pub fn is_full(&self) -> bool {
        self.load.cpu >= FULL_WINDOW
    }

    /// An idle process still runs now and then, if only in our own thread. That says nothing of
    /// what the hooks cost it.
    pub fn is_busy(&self) -> bool {
        self.load.events >= MIN_EVENTS || self.load.cpu >= self.wall.mul_f64(MIN_BUSY_SHARE)
    }

    /// An upper bound on the CPU time, hooks included, so that we never cull more than is needed.
    pub fn busy_nanos(&self) -> f64 {
        let cpu = self.load.cpu;
        let all_running = self.wall * self.threads.len().max(1) as u32;
        all_running.max(cpu).min(cpu + CPU_CLOCK_LAG).as_nanos() as f64
    }

    /// The hooks' share of the CPU time.
    pub fn hook_share(&self, policy: Policy) -> f64 {
        self.load.hook_nanos(policy) / self.busy_nanos()
    }

    /// What this many of the calls cost, as a fraction of the time that is not spent in hooks.
    pub fn overhead_of(&self, calls: f64, policy: Policy) -> f64 {
        let busy = Load { cpu: Duration::from_nanos(self.busy_nanos() as u64), ..self.load };
        busy.overhead(policy).unwrap_or(0.0) * 2.0 * calls / self.load.events.max(1) as f64
    }

    /// Whether we have seen enough to say that the hooks take more than this share of the CPU time.
    pub fn hooks_exceed(&self, share: f64, policy: Policy) -> bool {
        self.wall >= MIN_WINDOW && self.load.events >= MIN_EVENTS && self.hook_share(policy) > share
    }
}

impl Load {
    pub fn add(&mut self, more: Load) {
        self.events += more.events;
        self.cpu += more.cpu;
    }

    fn hook_nanos(self, policy: Policy) -> f64 {
        self.events as f64 * policy.event_nanos
    }

    /// The hooks' time as a fraction of the rest, if there was any.
    pub fn overhead(self, policy: Policy) -> Option<f64> {
        let cpu_nanos = self.cpu.as_nanos() as f64;
        // The estimate of the hooks' time can exceed what was measured in all.
        let own_nanos = (cpu_nanos - self.hook_nanos(policy)).max(cpu_nanos / 10.0);
        (own_nanos > 0.0).then(|| self.hook_nanos(policy) / own_nanos)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_busy_window_is_worth_measuring() {
        let is_busy = |events, wall_millis| {
            let next_window =
                Window { began: Instant::now(), cpu: Duration::ZERO, heads: FxHashMap::default() };
            let load = Load { events, cpu: FULL_WINDOW };
            let wall = Duration::from_millis(wall_millis);
            Activity { load, wall, threads: Vec::new(), next_window }.is_busy()
        };
        assert!(is_busy(0, 50), "it computes, with every hook culled");
        assert!(is_busy(50_000, 60_000), "it serves a request now and then");
        assert!(!is_busy(10, 60_000), "only timers run");
    }

    #[test]
    fn the_overhead_is_unknown_until_something_is_measured() {
        let policy = Policy { budget: 0.05, event_nanos: 10.0 };
        let mut load = Load::default();
        assert_eq!(load.overhead(policy), None);
        load.add(Load { events: 100_000, cpu: Duration::from_millis(51) });
        assert_eq!(load.overhead(policy), Some(0.02));
    }
}
