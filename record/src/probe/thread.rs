//! Looking at one thread again and again, and dividing the time between the looks.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use funtrace_decoder::probe::{Party, State, Usage};
use funtrace_format::clock::Ticks;
use rustix::time::ClockId;

use super::address_space::AddressSpaces;
use super::clock::Rate;
use super::cpu;
use super::descriptors::{Descriptors, Effort};
use super::futex::{self, FutexWait};
use super::history::{Activity, Record};
use super::procfs::{KernelEntry, Schedstat, Stat, Task};
use super::sampler::{Sample, Sampler};
use super::system_call::SystemCall;

/// A sample costs the thread some microseconds, which at this rate is about 1% of its time.
const MIN_SAMPLE_PERIOD: Duration = Duration::from_millis(1);
/// The kernel adds to a running thread's CPU time at least this often.
const SCHEDULER_TICK: Duration = Duration::from_millis(10);

/// What all the looks share.
pub struct Sources {
    pub rate: Rate,
    pub spaces: AddressSpaces,
    pub descriptors: Descriptors,
    /// How many more threads may be sampled.
    pub free_samplers: usize,
    /// A seccomp filter would refuse the call, or kill us for it.
    pub is_perf_forbidden: bool,
    /// The sources that were refused, a sentence each.
    pub missing: BTreeSet<String>,
}

pub struct ThreadProbe {
    task: Task,
    pub name: String,
    last: Option<Look>,
    /// The sleep that the last look found.
    sleep: Option<Record>,
    is_spinning: bool,
    sampler: Option<Sampler>,
    /// When it was last seen to have used a CPU, or to have no need of one.
    last_progress: Ticks,
    /// For about how long it has waited for a CPU, since this was last reset.
    pub starved: Duration,
}

#[derive(Clone, Copy)]
struct Look {
    time: Ticks,
    schedstat: Option<Schedstat>,
    /// Since the thread began.
    usage: Usage,
    entry: Option<KernelEntry>,
}

impl ThreadProbe {
    pub fn new(task: Task) -> ThreadProbe {
        ThreadProbe {
            task,
            name: String::new(),
            last: None,
            sleep: None,
            is_spinning: false,
            sampler: None,
            last_progress: Ticks::NEVER,
            starved: Duration::ZERO,
        }
    }

    pub fn last_look(&self) -> Option<Ticks> {
        self.last.map(|look| look.time)
    }

    pub fn is_asleep(&self) -> bool {
        self.sleep.is_some()
    }

    pub fn is_waiting(&self) -> bool {
        self.is_asleep() || self.is_spinning
    }

    pub fn awaited(&self) -> Option<&Party> {
        self.sleep.as_ref()?.activity.awaited()
    }

    pub fn is_sampled(&self) -> bool {
        self.sampler.is_some()
    }

    pub fn stop_sampling(&mut self) {
        self.sampler = None;
    }

    /// What the thread has done since the last look. `None` if it has ended.
    pub fn look(&mut self, sources: &mut Sources, effort: Effort) -> Option<Vec<Record>> {
        let schedstat = self.task.schedstat();
        let entry = self.read_entry(sources);
        let time = crate::process::now();
        let has_not_run = schedstat.is_some()
            && self.last.is_some_and(|last| (last.schedstat, last.entry) == (schedstat, entry));
        if has_not_run && entry.is_some() && self.sleep.is_some() {
            self.last.as_mut()?.time = time;
            self.last_progress = time;
            return Some(self.prolong_sleep(time, entry?, sources, effort));
        }
        let stat = self.task.stat().filter(|stat| !"ZX".contains(stat.state))?;
        let usage = Usage {
            cpu_ns: schedstat.map_or(stat.user_ns + stat.system_ns, |counts| counts.cpu_ns),
            system_ns: stat.system_ns,
            cpu_wait_ns: schedstat.map_or(0, |counts| counts.cpu_wait_ns),
            page_faults: stat.page_faults,
        };
        let look = Look { time, schedstat, usage, entry };
        let sleep = self.read_sleep(&stat, &look, sources, effort);
        self.name = stat.name;
        Some(self.divide_time(look, sleep, sources))
    }

    /// Samples the thread until the next look, which comes in `interval`, if it is likely to run.
    pub fn keep_sampling(&mut self, interval: Duration, sources: &mut Sources) {
        let period = (interval / 2).max(MIN_SAMPLE_PERIOD);
        let has_slept_long = self
            .sleep
            .as_ref()
            .is_some_and(|it| sources.rate.between(it.from, it.to) > interval * 4);
        let is_outdated = |sampler: &mut Sampler| {
            has_slept_long || !(period / 2..period * 2).contains(&sampler.period)
        };
        let had_sampler = self.sampler.take_if(is_outdated).is_some();
        sources.free_samplers += usize::from(had_sampler);
        let will_run = self.sleep.is_none() || (had_sampler && !has_slept_long);
        if self.is_sampled() || !will_run || sources.free_samplers == 0 {
            return;
        }
        match (!sources.is_perf_forbidden).then(|| Sampler::open(self.task.tid, period)) {
            Some(Ok(sampler)) => {
                self.sampler = Some(sampler);
                sources.free_samplers -= 1;
            }
            Some(Err(error)) if error.raw_os_error() == Some(libc::ESRCH) => {}
            _ => drop(sources.missing.insert(super::NO_SAMPLES.to_owned())),
        }
    }

    fn read_entry(&self, sources: &mut Sources) -> Option<KernelEntry> {
        let entry = self.task.kernel_entry();
        if entry.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
            sources.missing.insert(super::NO_SYSTEM_CALLS.to_owned());
        }
        entry.ok().flatten()
    }

    /// The thread has not run, but its lock may have changed hands, or its child its name.
    fn prolong_sleep(
        &mut self,
        now: Ticks,
        entry: KernelEntry,
        sources: &mut Sources,
        effort: Effort,
    ) -> Vec<Record> {
        let Some(mut sleep) = self.sleep.take() else { return Vec::new() };
        let mut records = Vec::new();
        let awaited = |activity: &Activity| activity.awaited().map(|party| party.tid);
        if (effort == Effort::Thorough || sleep.activity.awaited().is_some())
            && sleep.activity != Activity::Known(State::Stopped)
            && let Some(activity) = self.activity_at(&entry, sources, effort)
        {
            match (awaited(&sleep.activity), awaited(&activity)) {
                (Some(_), None) => {}
                (Some(old), Some(new)) if old != new && sleep.from < sleep.to => {
                    records.push(sleep.clone());
                    sleep = Record { from: sleep.to, activity, usage: Usage::default(), ..sleep };
                }
                _ => sleep.activity = activity,
            }
        }
        (sleep.to, sleep.seen) = (now, now);
        records.push(sleep.clone());
        self.sleep = Some(sleep);
        records
    }

    /// `None` if the thread is running.
    fn read_sleep(
        &self,
        stat: &Stat,
        look: &Look,
        sources: &mut Sources,
        effort: Effort,
    ) -> Option<Record> {
        let is_stopped = "Tt".contains(stat.state);
        let mut sleep = Record::at(look.time, Activity::Known(State::Stopped));
        let Some(entry) = look.entry else {
            // A thread that fell asleep just now is no sign of a missing permission.
            if stat.state == 'R' || (!is_stopped && self.task.kernel_entry().is_ok()) {
                return None;
            }
            if !is_stopped {
                let kernel_function = self.task.kernel_function();
                sleep.activity = Activity::Known(State::Asleep { kernel_function });
            }
            return Some(sleep);
        };
        sleep.stack = sources.spaces.stack_at_entry(self.task.pid, &entry);
        if self.task.kernel_entry().ok().flatten() != Some(entry) {
            sleep.stack = None;
        }
        if !is_stopped {
            let unknown = Activity::Known(State::Asleep { kernel_function: None });
            sleep.activity = self.activity_at(&entry, sources, effort).unwrap_or(unknown);
        }
        if let Activity::Futex(_) = sleep.activity {
            let memory = sources.spaces.get(self.task.pid).map(|space| &space.memory);
            sleep.deadline =
                memory.and_then(|it| futex::deadline(entry.arguments, it, sources.rate));
        }
        Some(sleep)
    }

    fn activity_at(
        &self,
        entry: &KernelEntry,
        sources: &mut Sources,
        effort: Effort,
    ) -> Option<Activity> {
        let &KernelEntry { number, arguments, .. } = entry;
        let memory = &sources.spaces.get(self.task.pid)?.memory;
        Some(match number {
            None => Activity::Known(State::PageFault),
            Some(libc::SYS_futex) => {
                Activity::Futex(Box::new(FutexWait::read(self.task, arguments, memory)))
            }
            Some(number) => {
                let call = SystemCall { task: self.task, number, arguments, memory };
                Activity::Known(call.describe(&mut sources.descriptors, effort))
            }
        })
    }

    /// The time since the last look goes to the sleep that it found, then to running, and then to
    /// the sleep that this look found. The kernel's counts tell how long the running was.
    fn divide_time(
        &mut self,
        look: Look,
        sleep: Option<Record>,
        sources: &mut Sources,
    ) -> Vec<Record> {
        let last = self.last.replace(look).unwrap_or(look);
        let usage = look.usage.zip(last.usage, u64::saturating_sub);
        self.note_starvation(&look, usage, sleep.is_some(), sources.rate);

        let elapsed = look.time.since(last.time);
        let busy = Duration::from_nanos(usage.cpu_ns + usage.cpu_wait_ns);
        let asleep = elapsed.saturating_sub(sources.rate.ticks(busy));
        let (asleep_before, asleep_after) = match (&self.sleep, &sleep) {
            (None, None) => (0, 0),
            (Some(_), None) => (asleep, 0),
            (None, Some(_)) => (0, asleep),
            (Some(_), Some(_)) => (asleep / 2, asleep - asleep / 2),
        };
        let woke = Ticks(last.time.0 + asleep_before);
        let fell_asleep = Ticks(look.time.0 - asleep_after).max(woke);

        let seen_running = if self.sleep.is_none() { last.time } else { look.time };
        let mut records = Vec::from_iter(self.sleep.take().map(|old| Record { to: woke, ..old }));
        let mut running = self.take_samples(sources);
        if !running.is_empty() {
            self.is_spinning = running.iter().any(|record| record.activity != Activity::RUNNING);
        } else if woke < fell_asleep || sleep.is_none() {
            running.push(Record::at(seen_running, Activity::RUNNING));
        }
        let count = running.len() as u64;
        let boundary = |part: u64| Ticks(woke.0 + fell_asleep.since(woke) * part / count);
        let usage = usage.scaled(1.0 / count.max(1) as f64);
        for (record, part) in running.into_iter().zip(0..) {
            records.push(Record { from: boundary(part), to: boundary(part + 1), usage, ..record });
        }
        self.sleep = sleep.map(|new| Record { from: fell_asleep, ..new });
        records.extend(self.sleep.clone());
        records
    }

    /// The kernel counts a wait for a CPU only when it is over, so a lack of progress counts too.
    fn note_starvation(&mut self, look: &Look, usage: Usage, is_asleep: bool, rate: Rate) {
        self.starved += Duration::from_nanos(usage.cpu_wait_ns);
        if is_asleep || usage.cpu_ns > 0 || self.last_progress == Ticks::NEVER {
            self.last_progress = look.time;
        }
        let stalled = rate.between(self.last_progress, look.time);
        if stalled > SCHEDULER_TICK {
            self.starved = self.starved.max(stalled);
        }
    }

    fn take_samples(&mut self, sources: &mut Sources) -> Vec<Record> {
        let pid = self.task.pid;
        let to_record = |Sample { time, registers, stack }| {
            let time = sources.rate.time_of(ClockId::MonotonicRaw, time);
            let stack = sources.spaces.stack_of_sample(pid, &registers, &stack);
            let spin = sources.spaces.get(pid).and_then(|space| {
                let address = cpu::find_spin(&space.memory, &registers)?.address;
                Some(Activity::Spinning {
                    variable: address.and_then(|it| space.memory.locate(it)),
                })
            });
            Record { stack, ..Record::at(time, spin.unwrap_or(Activity::RUNNING)) }
        };
        self.sampler.iter_mut().flat_map(Sampler::drain).map(to_record).collect()
    }
}
