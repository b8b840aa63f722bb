//! Probing: looking at a slow thread from outside while it is slow, and at those that it waits for.
//!
//! The rings say which traced call was slow. They cannot see into a culled function, an untraced
//! library or the kernel, and they know nothing of locks. But a slow call leaves us milliseconds to
//! read `/proc` and to take samples, neither of which wakes, stops or signals the thread.
//!
//! The work is done on a thread of ours, which sleeps while no call is overdue. `rounds` chooses
//! the threads, `thread` looks at one, `history` keeps what was seen, and `naming` writes it.

mod address_space;
mod budget;
mod clock;
mod contention;
#[cfg(target_arch = "x86_64")]
#[path = "x86_64/mod.rs"]
mod cpu;
mod descriptors;
mod futex;
mod history;
mod module;
mod naming;
mod probed;
mod procfs;
mod rounds;
mod sampler;
mod sockets;
mod system_call;
mod thread;

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use funtrace_format::clock::Ticks;
use funtrace_format::schedule::TimeWindow;
use rustc_hash::FxHashSet;

use crate::process::now;
use budget::Budget;
use clock::Rate;
use history::History;
use probed::Excerpt;
pub use probed::Probed;
use procfs::Task;
use rounds::Rounds;
use thread::Sources;

/// When the budget runs low, what is left of it is saved for calls of this age.
const AGE_WHEN_THRIFTY: Duration = Duration::from_millis(25);

const NO_SAMPLES: &str = "perf was refused, so running threads were not sampled.";
const NO_SYSTEM_CALLS: &str =
    "Some threads' system calls and stacks could not be read, which takes a debugger's permission.";

/// A thread whose call has run for long enough to be worth a look.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct OverdueThread {
    pub pid: u32,
    pub tid: u32,
    /// When the call began.
    pub since: Ticks,
    /// It changes when the runtime sees its process load or unload a library.
    pub modules_version: u64,
}

impl OverdueThread {
    fn task(&self) -> Task {
        Task { pid: self.pid, tid: self.tid }
    }
}

pub struct Prober {
    shared: Arc<Shared>,
    /// `None` until the thread has been started.
    rate: Option<Rate>,
    is_perf_forbidden: bool,
}

#[derive(Default)]
struct Shared {
    requests: Mutex<Requests>,
    /// Signals any change of `requests`.
    changed: Condvar,
    history: Mutex<History>,
}

#[derive(Default)]
struct Requests {
    overdue: Vec<OverdueThread>,
    has_new_threads: bool,
    /// They wait for a round that looks at every thread.
    excerpts: Vec<Arc<Excerpt>>,
    /// When the last round began that looked at every thread.
    last_full_round: Ticks,
    /// The probing thread is resting because it has used up its share of the CPU.
    is_exhausted: bool,
    is_closed: bool,
}

impl Default for Prober {
    /// Call this before any process is started, since under a seccomp filter it forks.
    fn default() -> Prober {
        let is_perf_forbidden = funtrace_sched::is_perf_forbidden();
        Prober { shared: Arc::default(), rate: None, is_perf_forbidden }
    }
}

impl Prober {
    /// Says which threads of a process are overdue now. This never waits for a look.
    pub fn set_overdue(&mut self, pid: u32, threads: &[OverdueThread], ticks_per_second: u64) {
        if self.rate.is_none() && !threads.is_empty() {
            self.start(Rate::new(ticks_per_second));
        }
        let mut requests = lock(&self.shared.requests);
        let known: FxHashSet<_> =
            requests.overdue.extract_if(.., |thread| thread.pid == pid).collect();
        requests.overdue.extend(threads);
        if threads.iter().any(|thread| !known.contains(thread)) {
            requests.has_new_threads = true;
            self.shared.changed.notify_all();
        }
    }

    /// What was seen of a process during a window of time, if thread `tid` was probed in it. This
    /// never waits either, so that the next overdue call is found in time.
    pub fn probed(&self, pid: u32, tid: u32, window: TimeWindow) -> Probed {
        if !lock(&self.shared.history).has_seen(Task { pid, tid }, window.from) {
            return Probed::default();
        }
        let excerpt = Arc::new(Excerpt::new(pid, window));
        // How the other threads' states ended shows which of them ended the wait.
        let mut requests = lock(&self.shared.requests);
        if requests.last_full_round < window.to && !requests.is_exhausted {
            requests.excerpts.push(excerpt.clone());
            self.shared.changed.notify_all();
        } else {
            excerpt.take(&self.shared.history);
        }
        Probed::new(excerpt, self.shared.clone())
    }

    fn start(&mut self, rate: Rate) {
        let shared = self.shared.clone();
        let sources = Sources {
            rate,
            spaces: Default::default(),
            descriptors: Default::default(),
            free_samplers: 0,
            is_perf_forbidden: self.is_perf_forbidden,
            missing: Default::default(),
        };
        // It is never joined, since a read of a process's memory can hang with the process. If it
        // cannot be started, the next overdue call tries again.
        let started = funtrace_decoder::parallel::thread_builder().and_then(|builder| {
            builder
                .name("funtrace-probe".into())
                .spawn(move || shared.probe(Rounds::new(sources), rate))
        });
        self.rate = started.is_ok().then_some(rate);
    }
}

impl Drop for Prober {
    fn drop(&mut self) {
        lock(&self.shared.requests).is_closed = true;
        self.shared.changed.notify_all();
    }
}

impl Shared {
    fn probe(&self, mut rounds: Rounds, rate: Rate) {
        let mut budget = Budget::new();
        let mut next_round = None;
        while let Some((mut overdue, is_full)) = self.wait(next_round) {
            let start = now();
            let min_age = if budget.is_low() { AGE_WHEN_THRIFTY } else { Duration::ZERO };
            let until_old =
                |thread: &OverdueThread| min_age.saturating_sub(rate.between(thread.since, start));
            let too_young = overdue.extract_if(.., |thread| !until_old(thread).is_zero());
            let until_first_is_old = too_young.map(|thread| until_old(&thread)).min();
            let until_next_look = rounds.run(&overdue, is_full, &budget, &self.history);
            next_round = until_next_look.into_iter().chain(until_first_is_old).min();
            let rest = budget.charge();
            let mut requests = lock(&self.requests);
            if is_full {
                requests.last_full_round = start;
            }
            requests.is_exhausted = !rest.is_zero();
            let Requests { excerpts, last_full_round, is_exhausted, .. } = &mut *requests;
            let is_ready =
                |it: &mut Arc<Excerpt>| *is_exhausted || it.window.to <= *last_full_round;
            for excerpt in excerpts.extract_if(.., is_ready) {
                excerpt.take(&self.history);
                self.changed.notify_all();
            }
            drop(requests);
            if !rest.is_zero() {
                std::thread::sleep(rest);
                lock(&self.requests).is_exhausted = false;
            }
        }
    }

    /// Returns the overdue threads, and whether to look at all threads. `None` when closed.
    fn wait(&self, timeout: Option<Duration>) -> Option<(Vec<OverdueThread>, bool)> {
        let is_quiet =
            |it: &mut Requests| !it.has_new_threads && it.excerpts.is_empty() && !it.is_closed;
        let timeout = timeout.unwrap_or(Duration::MAX);
        let waited = self.changed.wait_timeout_while(lock(&self.requests), timeout, is_quiet);
        let (mut requests, _) = waited.unwrap_or_else(PoisonError::into_inner);
        requests.has_new_threads = false;
        let is_full = !requests.excerpts.is_empty() || requests.overdue.is_empty();
        (!requests.is_closed).then(|| (requests.overdue.clone(), is_full))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
