//! Watching one running process, and culling whenever its hooks cost more than the budget.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use funtrace_decoder::trace::FunctionId;
use funtrace_format::clock::Ticks;
use funtrace_format::registry::RegistryHeader;
use funtrace_format::ring::RingExcerpt;
use nix::time::{ClockId, clock_getcpuclockid};
use rustc_hash::{FxHashMap, FxHashSet};

use super::sample::Sample;
use super::window::{Activity, Load, Window};
use super::{Choices, Patcher, Policy};
use crate::code::Modules;
use crate::process;

/// We sample this many of the newest events, from this many of the busiest threads.
const SAMPLED_EVENTS: u64 = 1 << 16;
const SAMPLED_THREADS: usize = 8;

/// The hooks may exceed the target by this factor before more are culled.
const TOLERANCE: f64 = 1.15;

const SHORTEST_WAIT: Duration = Duration::from_millis(1);
const WAIT_WHEN_STEADY: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// In a steady process, we wait at least this many times as long as a look at it took.
const WAIT_PER_LOOK: u32 = 500;

/// More than this many obstacles are not worth telling.
pub const MAX_OBSTACLES: usize = 20;

/// Something that should have been culled, and cannot be.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// A module that could be unloaded without warning while we write to it.
    MayBeUnloaded { module: PathBuf },
    /// A function that is dropped by name, and whose hooks cannot be found.
    UnknownHooks { function: String },
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The hooks have never been over the budget.
    Untouched,
    /// They went over it, and have not yet come down to the target.
    Settling,
    /// They came down, and took this share of the CPU time when there was last nothing to cull.
    Settled { share: f64 },
}

pub struct Session {
    patcher: Patcher,
    modules: Arc<Modules>,
    choices: Choices,
    /// `None` to cull only by name.
    policy: Option<Policy>,
    cpu_clock: Option<ClockId>,
    /// The process's CPU time at the last step.
    last_cpu: Option<Duration>,
    window: Window,
    /// When we began, or last culled something.
    last_change: Instant,
    state: State,
    /// The hot functions that stayed when the process was last brought down to the target.
    spared: FxHashSet<u64>,
    /// The sum of the windows since the last change in which the process was busy.
    measured: Load,
    /// The most functions that the one at each address was seen to call. Culling hides them later.
    most_callees: FxHashMap<u64, u32>,
    /// By address, the overhead of each function that was culled for being hot, as it was then.
    culled_overheads: FxHashMap<u64, f64>,
    /// Functions dropped by name count as culled from this time on.
    drops_from: Ticks,
    /// The positions in `Choices::drop` of the patterns that have matched.
    pub matched_drops: FxHashSet<usize>,
    pub obstacles: BTreeSet<Obstacle>,
    pub culled: usize,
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
        let cpu_clock = clock_getcpuclockid(nix::unistd::Pid::from_raw(pid as i32)).ok();
        Session {
            window: Window::begin(&patcher, cpu_time(cpu_clock)),
            patcher,
            modules,
            choices,
            policy,
            cpu_clock,
            last_cpu: None,
            last_change: Instant::now(),
            state: State::Untouched,
            spared: FxHashSet::default(),
            measured: Load::default(),
            most_callees: FxHashMap::default(),
            culled_overheads: FxHashMap::default(),
            drops_from,
            matched_drops: FxHashSet::default(),
            obstacles: BTreeSet::new(),
            culled: 0,
        }
    }

    /// What the hooks that are left have cost, as a fraction of the rest of the process's CPU time.
    /// It is unknown until the process has been busy for a while with nothing more to cull.
    pub fn overhead(&self) -> Option<f64> {
        self.measured.overhead(self.policy?)
    }

    /// Whether some hooks are recorded as culled and still wait to be switched off.
    pub fn has_work_left(&self) -> bool {
        self.patcher.has_unapplied_records()
    }

    /// Looks at new code, and culls what is dropped by name.
    pub fn update_code(&mut self, from_outside: bool) -> anyhow::Result<()> {
        let new = self.patcher.update_code(&self.modules, from_outside);
        let mut dropped = Vec::new();
        for loaded in &new {
            self.most_callees.retain(|address, _| !loaded.addresses.contains(address));
            self.spared.retain(|address| !loaded.addresses.contains(address));
            self.culled_overheads.retain(|address, _| !loaded.addresses.contains(address));
            if self.choices.drop.is_empty() {
                continue;
            }
            for function in loaded.functions() {
                if self.choices.drops(function) {
                    self.matched_drops.extend(self.choices.matching_drops(function));
                    dropped.push(loaded.address(function.start));
                }
            }
        }
        if dropped.is_empty() {
            return self.patcher.apply_records();
        }
        dropped.iter().for_each(|&address| self.note_obstacle(address, true));
        self.culled += self.patcher.cull(&dropped, self.drops_from)?;
        Ok(())
    }

    /// Culls if there is reason to. Returns how soon to be called again.
    pub fn step(&mut self) -> anyhow::Result<Duration> {
        let cpu = cpu_time(self.cpu_clock);
        if self.last_cpu.replace(cpu) == Some(cpu) && !self.has_work_left() {
            return Ok(self.next_wait(Duration::ZERO));
        }
        self.update_code(false)?;
        let (Some(policy), Some(header)) = (self.policy, self.patcher.header()) else {
            return Ok(self.next_wait(Duration::ZERO));
        };
        let own_cpu = || cpu_time(Some(ClockId::CLOCK_THREAD_CPUTIME_ID));
        let began = own_cpu();
        let activity = self.window.activity(&self.patcher, &header, cpu_time(self.cpu_clock));
        let is_over_budget = activity.hooks_exceed(policy.budget / (1.0 + policy.budget), policy);
        // Culling is seldom undone, so a short window, which is noisy, can only show the budget to be broken.
        let is_over_target = activity.is_full()
            && match self.state {
                State::Untouched => false,
                State::Settling => activity.hooks_exceed(TOLERANCE * policy.target(), policy),
                State::Settled { share } => {
                    activity.hooks_exceed(TOLERANCE * share.max(policy.target()), policy)
                }
            };
        // While the budget allows it, new work gives way to the functions that were spared before.
        // Otherwise each chance peak would take one more of them, until none were left.
        let keeps_spared = !is_over_budget && self.state != State::Settling;
        let newly_culled = if is_over_budget || is_over_target {
            self.cull_hottest(policy, &header, &activity, keeps_spared)?
        } else {
            0
        };
        let look = own_cpu().saturating_sub(began);

        if newly_culled > 0 {
            self.culled += newly_culled;
            if !keeps_spared {
                self.state = State::Settling;
            }
            self.measured = Load::default();
            self.last_change = Instant::now();
            self.window = Window::begin(&self.patcher, cpu_time(self.cpu_clock));
        } else if activity.is_full() {
            if activity.is_busy() {
                self.measured.add(activity.load);
                if self.state == State::Settling {
                    self.patcher.read_lines_ahead();
                }
                if self.state == State::Settling || is_over_target {
                    self.state = State::Settled { share: activity.hook_share(policy) };
                }
            }
            self.window = activity.next_window;
        }
        Ok(self.next_wait(look))
    }

    /// Gives the culled functions among `causes` their hooks back, the first ones first and as far
    /// as the budget allows. Returns their names.
    pub fn restore_causes(&mut self, causes: &[String]) -> anyhow::Result<Vec<String>> {
        let Some(policy) = self.policy else { return Ok(Vec::new()) };
        let mut candidates = Vec::new();
        for (&address, &overhead) in &self.culled_overheads {
            let Some((_, function)) = self.patcher.code.function_at(address) else { continue };
            let name = function.name();
            let rank = causes.iter().position(|cause| *cause == name);
            candidates.extend(rank.map(|rank| (rank, address, overhead, function)));
        }
        candidates.sort_by_key(|&(rank, address, ..)| (rank, address));
        let mut share = match self.state {
            State::Settled { share } => share,
            State::Untouched | State::Settling => policy.target(),
        };
        let mut restored = Vec::new();
        for (rank, address, overhead, function) in candidates {
            if share + overhead <= policy.restoring_limit()
                && self.patcher.restore(|other| std::ptr::eq(other, function))? > 0
            {
                share += overhead;
                self.state = State::Settled { share };
                self.spared.insert(address);
                self.culled = self.culled.saturating_sub(1);
                restored.push(causes[rank].clone());
            }
        }
        Ok(restored)
    }

    /// We look often while the overhead is changing, and ever less often once it is not. `look` is
    /// the CPU time of the last look, which is long with many threads or with nothing left to cull.
    fn next_wait(&self, look: Duration) -> Duration {
        let unchanged = self.last_change.elapsed();
        let affordable = (look * WAIT_PER_LOOK).min(unchanged / 4).min(LONGEST_WAIT);
        (unchanged / 8).clamp(SHORTEST_WAIT, WAIT_WHEN_STEADY).max(affordable)
    }

    /// Notes why the function at `address` cannot be culled, if there is a reason to tell.
    fn note_obstacle(&mut self, address: u64, is_named: bool) {
        let Some((loaded, function)) = self.patcher.code.function_at(address) else { return };
        if loaded.patched.is_some() {
            return;
        }
        let sites = loaded.module.sites(function);
        let obstacle = match (sites.found.is_empty(), sites.is_partial && is_named) {
            (true, true) => Obstacle::UnknownHooks { function: function.name() },
            (false, _) if !self.patcher.can_patch(loaded) => {
                Obstacle::MayBeUnloaded { module: loaded.module.path.clone() }
            }
            _ => return,
        };
        if self.obstacles.len() < MAX_OBSTACLES {
            self.obstacles.insert(obstacle);
        }
    }

    fn cull_hottest(
        &mut self,
        policy: Policy,
        header: &RegistryHeader,
        activity: &Activity,
        keeps_spared: bool,
    ) -> anyhow::Result<usize> {
        // Should another module take the place of one that we are about to read, these records
        // still fall within the time of the first.
        let from = process::now();
        self.update_code(true)?;
        let mut sample = self.sample(header, activity)?;
        for (id, usage) in &mut sample.usages.0 {
            if usage.callees > 0 || self.most_callees.contains_key(&sample.starts[id.0 as usize]) {
                let most = self.most_callees.entry(sample.starts[id.0 as usize]).or_default();
                *most = usage.callees.max(*most);
                usage.callees = *most;
            }
        }
        // A function that is on record can be hot again: in a child that was forked just before
        // its hooks went off, or in a module that was reloaded unnoticed.
        let mut ranking = policy.rank(&sample.usages, |id| {
            let start = sample.starts[id.0 as usize];
            let function = self.patcher.code.function_at(start).map(|(_, function)| function);
            if function.is_none_or(|function| self.choices.keeps(function)) {
                return false;
            }
            let can_cull = self.patcher.can_cull(start);
            if !can_cull {
                self.note_obstacle(start, false);
            }
            can_cull
        });
        let address = |id: FunctionId| sample.starts[id.0 as usize];
        let is_exempt = |id| keeps_spared && self.spared.contains(&address(id));
        let chosen = ranking.take_excess(activity.busy_nanos(), is_exempt);
        if !keeps_spared {
            self.spared = ranking.functions().map(address).collect();
        }
        let overhead = |id| activity.overhead_of(sample.usages.0[id].calls, policy);
        self.culled_overheads.extend(chosen.iter().map(|id| (address(*id), overhead(id))));
        self.patcher.cull(&chosen.into_iter().map(address).collect::<Vec<_>>(), from)
    }

    fn sample(&self, header: &RegistryHeader, activity: &Activity) -> anyhow::Result<Sample> {
        let sampled = &activity.threads[..activity.threads.len().min(SAMPLED_THREADS)];
        let events_of_sampled: u64 = sampled.iter().map(|thread| thread.events).sum();
        let scale = activity.load.events as f64 / events_of_sampled as f64;
        let mut sample = Sample::default();
        for thread in sampled {
            let from = thread.head - thread.events.min(SAMPLED_EVENTS);
            if let Some(excerpt) = RingExcerpt::read(&self.patcher, thread.place, from)? {
                // The thread has gone on since we counted its events, and those are in the excerpt.
                let weight = thread.events as f64 * scale / excerpt.slots.len().max(1) as f64;
                sample.add(&self.patcher, header, &excerpt, weight);
            }
        }
        Ok(sample)
    }
}

/// Without a CPU clock, the time that has passed stands in for it.
fn cpu_time(clock: Option<ClockId>) -> Duration {
    clock.unwrap_or(ClockId::CLOCK_MONOTONIC).now().map_or(Duration::ZERO, Duration::from)
}
