//! The kernel's two sources of scheduler events, for the runtime and for `funtrace run`.
//!
//! This runs on a thread that libc does not know of, so it makes system calls itself and never
//! aborts when memory runs out.
#![no_std]

extern crate alloc;

mod ftrace;
mod locked_memory;
mod perf;
mod perf_buffer;
mod perf_clock;
mod sys;

use alloc::vec::Vec;
use core::ffi::c_long;
use core::time::Duration;

use funtrace_format::clock::ClockPair;
use funtrace_format::schedule::{SchedEvent, TimeWindow};
use funtrace_format::settings::Sched;
use funtrace_seccomp::{FORBIDDEN, Inherited, Syscall};
use rustix::io::{Errno, Result};

use ftrace::Ftrace;
use locked_memory::Budget;
pub use perf::Attributes as PerfAttributes;
use perf::Perf;
use perf_clock::PerfClock;
pub use sys::perf_event_open;

/// Whose events are wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The threads of this process, now and later, except the one that opens the source.
    OwnProcess,
    /// The programs that the opening thread goes on to start, and their descendants.
    Children,
    /// The threads of the process with this pid, now and later. Only perf can watch them.
    Process(u32),
}

enum Backend {
    Ftrace(Ftrace),
    Perf(Perf),
}

pub struct Source {
    backend: Backend,
    clock: fn() -> ClockPair,
    drained: ClockPair,
    period: Duration,
    /// The longest period while there are events, as long as the buffers have room to spare.
    relaxed_period: Duration,
}

/// A core file, or a reader outside, is behind by up to the period.
const USUAL_PERIOD: Duration = Duration::from_millis(10);
/// A wake-up costs as much as thousands of events. The supervisor can afford this longer period,
/// because it also drains whenever it needs the events.
const SUPERVISOR_PERIOD: Duration = Duration::from_millis(40);
const SHORTEST_PERIOD: Duration = Duration::from_millis(2);
const IDLE_PERIOD: Duration = Duration::from_millis(100);
/// A drain that finds this many events was nearly late, unless the buffers are known to be larger.
const MANY_EVENTS: usize = 2000;

impl Source {
    pub fn open(choice: Sched, scope: Scope, clock: fn() -> ClockPair) -> Result<Source> {
        // In a traced process, the runtime holds back the calls that a seccomp filter forbids.
        let needs_check = scope != Scope::OwnProcess && choice != Sched::Off;
        let filter = needs_check.then(|| Inherited::find(|| true)).flatten();
        let check = |calls: &[c_long]| {
            let allows = |&number| filter.is_none_or(|it| it.allows(&Syscall::new(number, &[])));
            if calls.iter().all(allows) { Ok(()) } else { Err(FORBIDDEN) }
        };
        let ftrace = || {
            check(&ftrace::UNUSUAL_CALLS)?;
            Ftrace::open(scope).map(Backend::Ftrace)
        };
        let perf = || {
            check(&perf::UNUSUAL_CALLS)?;
            Perf::open(scope, Budget::new(choice), PerfClock::start(clock)).map(Backend::Perf)
        };
        let backend = match (choice, scope) {
            (Sched::Off, _) => Err(Errno::CANCELED),
            (_, Scope::Process(_)) => perf(),
            (Sched::Ftrace, _) => ftrace(),
            (Sched::Perf | Sched::Quick, _) => perf(),
            (Sched::Auto, Scope::OwnProcess) => perf().or_else(|_| ftrace()),
            (Sched::Auto, Scope::Children) => ftrace().or_else(|_| perf()),
        }?;
        let relaxed_period =
            if scope == Scope::Children { SUPERVISOR_PERIOD } else { USUAL_PERIOD };
        Ok(Source { backend, clock, drained: clock(), period: USUAL_PERIOD, relaxed_period })
    }

    /// Replaces `events` with the new ones, oldest first. Returns the time that they cover.
    pub fn drain(&mut self, events: &mut Vec<SchedEvent>) -> TimeWindow {
        let now = (self.clock)();
        let window = TimeWindow { from: self.drained.ticks, to: now.ticks };
        let elapsed = Duration::from_nanos(now.nanos.saturating_sub(self.drained.nanos));
        self.drained = now;
        events.clear();
        let drained = match &mut self.backend {
            Backend::Ftrace(ftrace) => ftrace.drain(window, events),
            Backend::Perf(perf) => perf.drain(window, now, events),
        };
        if drained.is_err() {
            events.clear();
            let _ = funtrace_format::buffer::push(events, SchedEvent::loss(window.from, window.to));
        }
        self.period = self.next_period(events.len(), elapsed);
        window
    }

    /// `events` have come in the time that has `elapsed`.
    fn next_period(&self, events: usize, elapsed: Duration) -> Duration {
        if events == 0 {
            return (self.period * 2).clamp(USUAL_PERIOD, IDLE_PERIOD);
        }
        let capacity = match &self.backend {
            Backend::Perf(perf) => perf.capacity(),
            Backend::Ftrace(_) => 0,
        };
        if events >= MANY_EVENTS.max(capacity / 4 * 3) {
            return (self.period / 2).clamp(SHORTEST_PERIOD, USUAL_PERIOD / 2);
        }
        let until_third_is_full = elapsed.mul_f64(capacity as f64 / 3.0 / events as f64);
        (self.period * 5 / 4).min(until_third_is_full.clamp(USUAL_PERIOD, self.relaxed_period))
    }

    /// How soon to drain again.
    pub fn period(&self) -> Duration {
        self.period
    }

    /// Whether the kernel would keep something of this source if the process just ended.
    pub fn must_be_dropped(&self) -> bool {
        matches!(self.backend, Backend::Ftrace(_))
    }
}

/// Whether a seccomp filter would refuse `perf_event_open`, or kill us for it. This may fork.
pub fn is_perf_forbidden() -> bool {
    let call = Syscall::new(libc::SYS_perf_event_open, &[]);
    Inherited::find(|| true).is_some_and(|filter| !filter.allows(&call))
}

/// Why a source could not be opened, and what to do about it.
pub fn explain(choice: Sched, error: Errno) -> &'static str {
    match (choice, error) {
        (_, FORBIDDEN) => {
            "a seccomp filter forbids it; allow perf_event_open in systemd's SystemCallFilter or \
             in the container's profile"
        }
        (_, Errno::NOMEM | Errno::AGAIN | Errno::MFILE | Errno::NFILE) => "a resource ran out",
        (Sched::Ftrace, Errno::NOENT) => "tracefs is not mounted at /sys/kernel/tracing",
        (Sched::Ftrace, Errno::ACCESS | Errno::PERM | Errno::ROFS) => {
            "ftrace needs write access to /sys/kernel/tracing"
        }
        (Sched::Ftrace, Errno::SRCH) => "ftrace does not work inside a PID namespace",
        (Sched::Ftrace, _) => "this kernel's ftrace lacks what is needed",
        (_, Errno::ACCESS) => {
            "perf is not permitted; allow it with `sudo sysctl kernel.perf_event_paranoid=2`"
        }
        (_, Errno::PERM) => "perf's buffers need more locked memory; raise `ulimit -l`",
        _ => "this kernel's perf lacks what is needed",
    }
}
