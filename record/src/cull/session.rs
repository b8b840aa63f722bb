//! Watching one running process, and culling whenever its hooks cost more than the budget.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use funtrace_decoder::rebuild::{Callee, CulledFunctions, Naming, Rebuilder, Step};
use funtrace_decoder::trace::{FunctionId, Nanos};
use funtrace_format::clock::{NANOS_PER_SECOND, Ticks};
use funtrace_format::registry::{Place, RegistryHeader};
use funtrace_format::ring::{self, RingExcerpt};
use nix::time::{ClockId, clock_getcpuclockid};
use rustc_hash::{FxHashMap, FxHashSet};

use super::policy::Usages;
use super::{Choices, Patcher, Policy};
use crate::code::Modules;
use crate::process;

/// We cull only after watching for this long, and seeing this many events.
const MIN_WINDOW: Duration = Duration::from_millis(2);
const MIN_EVENTS: u64 = 2000;
/// A window with this much CPU time in it, and nothing to cull, shows that the process has settled.
const FULL_WINDOW: Duration = Duration::from_millis(40);
/// The kernel adds to a running thread's CPU time only at its ticks.
const CPU_CLOCK_LAG: Duration = Duration::from_millis(4);
/// We sample this many of the newest events, from this many of the busiest threads.
const SAMPLED_EVENTS: u64 = 1 << 16;
const SAMPLED_THREADS: usize = 8;

const WAIT_WHILE_SETTLING: Duration = Duration::from_millis(1);
const WAIT_WHEN_SETTLED: Duration = Duration::from_millis(10);
const WAIT_WHEN_STUCK: Duration = Duration::from_millis(100);

/// The time since the last decision.
struct Window {
    began: Instant,
    cpu: Duration,
    /// The head of each thread's ring when the window began, by the thread's serial number.
    heads: FxHashMap<u64, u64>,
}

/// What one thread has logged in the window.
struct Activity {
    place: Place,
    head: u64,
    events: u64,
}

pub struct Session {
    patcher: Patcher,
    modules: Arc<Modules>,
    choices: Choices,
    /// `None` to cull only by name.
    policy: Option<Policy>,
    cpu_clock: Option<ClockId>,
    window: Window,
    began: Instant,
    /// It went over the budget, and has not yet come down to the target.
    is_settling: bool,
    /// Functions dropped by name count as culled from this time on.
    drops_from: Ticks,
    /// The positions in `Choices::drop` of the patterns that have matched.
    pub matched_drops: FxHashSet<usize>,
    pub culled: usize,
    /// The estimate in the last full window, as a fraction.
    pub overhead: Option<f64>,
}

impl Session {
    pub fn new(
        pid: u32,
        patcher: Patcher,
        modules: Arc<Modules>,
        choices: Choices,
        policy: Option<Policy>,
        drops_from: Ticks,
    ) -> Session {
        let mut session = Session {
            patcher,
            modules,
            choices,
            policy,
            cpu_clock: clock_getcpuclockid(nix::unistd::Pid::from_raw(pid as i32)).ok(),
            window: Window {
                began: Instant::now(),
                cpu: Duration::ZERO,
                heads: FxHashMap::default(),
            },
            began: Instant::now(),
            is_settling: false,
            drops_from,
            matched_drops: FxHashSet::default(),
            culled: 0,
            overhead: None,
        };
        session.begin_window();
        session
    }

    /// Looks at new code, and culls what is dropped by name.
    pub fn update_code(&mut self, from_outside: bool) -> anyhow::Result<()> {
        let new = self.patcher.update_code(&self.modules, from_outside);
        if new.is_empty() {
            return Ok(());
        }
        self.patcher.apply_records();
        let culled: FxHashSet<u64> = self.patcher.culled().collect();
        let mut dropped = Vec::new();
        for loaded in &new {
            for function in loaded.functions().filter(|function| self.choices.drops(function)) {
                self.matched_drops.extend(self.choices.matching_drops(function));
                let address = loaded.address(function.start);
                if !culled.contains(&address) {
                    dropped.push(address);
                }
            }
        }
        self.culled += self.patcher.cull(&dropped, self.drops_from)?;
        Ok(())
    }

    /// Culls if there is reason to. Returns how soon to be called again.
    pub fn step(&mut self) -> anyhow::Result<Duration> {
        self.update_code(false)?;
        let (Some(policy), Some(header)) = (self.policy, self.patcher.header()) else {
            return Ok(WAIT_WHEN_SETTLED);
        };
        let wall = self.window.began.elapsed();
        let cpu = self.cpu_time().saturating_sub(self.window.cpu);
        let threads = self.activity(&header);
        let events: u64 = threads.iter().map(|thread| thread.events).sum();
        let hook_nanos = events as f64 * policy.event_nanos;
        // An upper bound on the CPU time, hooks included, so that we never cull more than is needed.
        let busy = (wall * threads.len().max(1) as u32).max(cpu).min(cpu + CPU_CLOCK_LAG);
        let busy_nanos = busy.as_nanos() as f64;
        let limit = if self.is_settling {
            1.25 * policy.target()
        } else {
            policy.budget / (1.0 + policy.budget)
        };

        let is_over = wall >= MIN_WINDOW && events >= MIN_EVENTS && hook_nanos > limit * busy_nanos;
        let newly_culled =
            if is_over { self.cull_hottest(policy, &header, threads, busy_nanos)? } else { 0 };
        if newly_culled > 0 {
            self.is_settling = true;
            self.overhead = None;
            self.culled += newly_culled;
            self.begin_window();
        } else if cpu >= FULL_WINDOW {
            let own_nanos = (cpu.as_nanos() as f64 - hook_nanos).max(cpu.as_nanos() as f64 / 10.0);
            if self.is_settling {
                self.patcher.read_lines_ahead();
            }
            self.is_settling = false;
            self.overhead = Some(hook_nanos / own_nanos);
            self.begin_window();
        }
        let is_stuck = is_over && newly_culled == 0;
        Ok(self.next_wait(is_stuck, wall))
    }

    /// We look often while the overhead is changing. `is_stuck` says that it is over the budget with
    /// nothing left to cull, and then looking often would only add to it.
    fn next_wait(&self, is_stuck: bool, window_age: Duration) -> Duration {
        let is_changing = self.is_settling || self.began.elapsed() < FULL_WINDOW;
        if is_stuck && !is_changing {
            WAIT_WHEN_STUCK
        } else if !is_stuck && is_changing && window_age < FULL_WINDOW {
            WAIT_WHILE_SETTLING
        } else {
            WAIT_WHEN_SETTLED
        }
    }

    fn cpu_time(&self) -> Duration {
        self.cpu_clock
            .and_then(|clock| clock.now().ok())
            .map_or(self.began.elapsed(), Duration::from)
    }

    fn rings(&self, header: &RegistryHeader) -> impl Iterator<Item = ring::RingHeader> {
        let places = header.read_rings(&self.patcher).unwrap_or_default();
        places.into_iter().filter_map(|place| ring::RingHeader::read(&self.patcher, place))
    }

    fn begin_window(&mut self) {
        let heads = self.patcher.header().map(|header| {
            self.rings(&header).map(|ring| (ring.serial, ring.head.load(Relaxed))).collect()
        });
        self.window = Window {
            began: Instant::now(),
            cpu: self.cpu_time(),
            heads: heads.unwrap_or_default(),
        };
    }

    /// The threads that have logged anything, the busiest first.
    fn activity(&self, header: &RegistryHeader) -> Vec<Activity> {
        let activity = self.rings(header).map(|ring| {
            let head = ring.head.load(Relaxed);
            let earlier = self.window.heads.get(&ring.serial);
            Activity {
                place: ring.place,
                head,
                events: head.saturating_sub(earlier.copied().unwrap_or(0)),
            }
        });
        let mut threads: Vec<_> = activity.filter(|thread| thread.events > 0).collect();
        threads.sort_by_key(|thread| std::cmp::Reverse(thread.events));
        threads
    }

    fn cull_hottest(
        &mut self,
        policy: Policy,
        header: &RegistryHeader,
        threads: Vec<Activity>,
        busy_nanos: f64,
    ) -> anyhow::Result<usize> {
        self.update_code(true)?;
        let sampled = &threads[..threads.len().min(SAMPLED_THREADS)];
        let events =
            |threads: &[Activity]| threads.iter().map(|thread| thread.events).sum::<u64>() as f64;
        let mut sample = Sample::default();
        for thread in sampled {
            let from = thread.head - thread.events.min(SAMPLED_EVENTS);
            if let Some(excerpt) = RingExcerpt::read(&self.patcher, thread.place, from)? {
                let stands_for = thread.events as f64 * events(&threads) / events(sampled);
                sample.add(
                    &self.patcher,
                    header,
                    &excerpt,
                    stands_for / excerpt.slots.len().max(1) as f64,
                );
            }
        }
        let culled: FxHashSet<u64> = self.patcher.culled().collect();
        let chosen = policy.choose(&sample.usages, busy_nanos, |id| {
            let start = sample.starts[id.0 as usize];
            let function = self.patcher.code.function_at(start).map(|(_, function)| function);
            !culled.contains(&start)
                && function.is_some_and(|function| !self.choices.keeps(function))
        });
        let addresses: Vec<u64> = chosen.iter().map(|id| sample.starts[id.0 as usize]).collect();
        self.patcher.cull(&addresses, process::now())
    }
}

/// Recent calls, summed up.
#[derive(Default)]
struct Sample {
    usages: Usages,
    /// The address of each function, by id.
    starts: Vec<u64>,
    callees: FxHashMap<u64, Callee>,
}

impl Sample {
    fn callee(&mut self, patcher: &Patcher, address: u64) -> Callee {
        if let Some(&known) = self.callees.get(&address) {
            return known;
        }
        let start = patcher
            .code
            .function_at(address)
            .map(|(loaded, function)| loaded.address(function.start));
        let callee = match start.filter(|&start| start != address) {
            Some(start) => self.callee(patcher, start),
            None => {
                self.starts.push(address);
                Callee { id: FunctionId(self.starts.len() as u32 - 1), naming: Naming::None }
            }
        };
        *self.callees.entry(address).or_insert(callee)
    }

    fn add(
        &mut self,
        patcher: &Patcher,
        header: &RegistryHeader,
        excerpt: &RingExcerpt,
        weight: f64,
    ) {
        let nanos_per_tick = NANOS_PER_SECOND as f64 / header.rate() as f64;
        let nanos =
            |time: Ticks| Nanos((time.since(header.started) as f64 * nanos_per_tick) as u64);
        let none = CulledFunctions::default();
        let mut rebuilder = Rebuilder::new(&none, self.callee(patcher, 0), excerpt.slots.len() / 2);
        for event in excerpt.events(&header.windows()) {
            let callee = self.callee(patcher, event.address);
            rebuilder.step(&Step {
                kind: event.kind,
                callee,
                stack: event.stack,
                time: nanos(event.time),
            });
        }
        rebuilder.end_stretch(nanos(excerpt.until));
        self.usages.add(&rebuilder.finish(), weight);
    }
}
