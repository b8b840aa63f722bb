//! perf's context-switch records, which need no privilege. They tell a preemption from a sleep, but
//! show no wake-ups and nobody else's threads.

use alloc::vec::Vec;
use core::ffi::c_long;

use funtrace_arch::PAGE_SIZE;
use funtrace_format::buffer::{OutOfMemory, push, until_nul};
use funtrace_format::chunk::thread_name;
use funtrace_format::clock::ClockPair;
use funtrace_format::schedule::{
    ASLEEP, CLONE_THREAD, EXITED, PREEMPTED, SchedEvent, SchedKind, Task, TimeWindow,
};
use rustix::fd::{AsFd, OwnedFd};
use rustix::io::{Errno, Result};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::Scope;
use crate::locked_memory::Budget;
use crate::perf_buffer::{Buffer, RECORD_WORDS};
use crate::perf_clock::PerfClock;
use crate::sys::{self, no_memory};

/// `perf_event_attr`, as far as `clockid`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Attributes {
    pub kind: u32,
    pub size: u32,
    pub config: u64,
    pub sample_period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
    pub unused: [u32; 8],
    pub sample_registers: u64,
    pub sample_stack_bytes: u32,
    pub clock: i32,
}

const TYPE_SOFTWARE: u32 = 1;
const COUNT_NOTHING: u64 = 9;
const SAMPLE_TID_AND_TIME: u64 = 0b110;

const DISABLED: u64 = 1;
const INHERIT: u64 = 1 << 1;
const EXCLUDE_KERNEL_AND_HYPERVISOR: u64 = 0b11 << 5;
const COMM: u64 = 1 << 9;
const ENABLE_ON_EXEC: u64 = 1 << 12;
const TASK: u64 = 1 << 13;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const USE_CLOCKID: u64 = 1 << 25;
const CONTEXT_SWITCH: u64 = 1 << 26;
const WRITE_BACKWARD: u64 = 1 << 27;
const INHERIT_THREAD: u64 = 1 << 35;

const RECORD_COMM: u32 = 3;
const RECORD_EXIT: u32 = 4;
const RECORD_FORK: u32 = 7;
const RECORD_SWITCH: u32 = 14;
const SWITCH_RECORD_BYTES: usize = 24;
const MISC_SWITCH_OUT: u16 = 1 << 13;
const MISC_PREEMPTED: u16 = 1 << 14;

/// The system calls that a seccomp filter may not expect of `funtrace run`.
pub const UNUSUAL_CALLS: [c_long; 1] = [libc::SYS_perf_event_open];

/// Only an event that is tied to a CPU can be both inherited and mapped, so there is one for each.
pub struct Perf {
    buffers: Vec<(u32, Buffer)>,
    /// The events of further threads, which write to those buffers.
    redirected: Vec<OwnedFd>,
    clock: PerfClock,
}

impl Perf {
    pub fn open(scope: Scope, budget: Budget, clock: PerfClock) -> Result<Perf> {
        let (tids, cpus) = (sys::first_threads(scope)?, sys::cpus()?);
        let mut size = budget.buffer_size(cpus.len()).ok_or(Errno::PERM)?;
        let mut flags = match scope {
            Scope::OwnProcess | Scope::Process(_) => INHERIT_THREAD,
            Scope::Children => DISABLED | ENABLE_ON_EXEC,
        };
        loop {
            let mut perf = Perf { buffers: Vec::new(), redirected: Vec::new(), clock };
            let watched = tids.iter().try_for_each(|&tid| {
                cpus.iter().try_for_each(|&cpu| perf.watch(tid, cpu, flags, size))
            });
            match watched {
                // Linux before 5.13, where child processes inherit the events too.
                Err(Errno::INVAL) if flags & INHERIT_THREAD != 0 => flags &= !INHERIT_THREAD,
                // The limit on locked memory.
                Err(Errno::PERM) if size > PAGE_SIZE => size /= 2,
                Ok(()) if perf.buffers.is_empty() => return Err(Errno::SRCH),
                outcome => return outcome.map(|()| perf),
            }
        }
    }

    fn watch(&mut self, tid: u32, cpu: u32, flags: u64, size: usize) -> Result<()> {
        let records = CONTEXT_SWITCH | TASK | COMM | SAMPLE_ID_ALL | USE_CLOCKID | WRITE_BACKWARD;
        let mut attributes = Attributes {
            kind: TYPE_SOFTWARE,
            size: size_of::<Attributes>() as u32,
            config: COUNT_NOTHING,
            sample_type: SAMPLE_TID_AND_TIME,
            flags: flags | records | INHERIT | EXCLUDE_KERNEL_AND_HYPERVISOR,
            clock: libc::CLOCK_MONOTONIC_RAW,
            ..Attributes::new_zeroed()
        };
        let buffer = self.buffers.iter().find(|(own, _)| *own == cpu);
        let output = buffer.map(|(_, buffer)| buffer.event.as_fd());
        match sys::perf_event_open(attributes.as_mut_bytes(), tid, cpu, output) {
            // The thread has ended.
            Err(Errno::SRCH) => Ok(()),
            event if output.is_some() => push(&mut self.redirected, event?).map_err(no_memory),
            event => push(&mut self.buffers, (cpu, Buffer::map(event?, size)?)).map_err(no_memory),
        }
    }

    /// How many context switches fit in the buffer of one CPU.
    pub fn capacity(&self) -> usize {
        self.buffers.first().map_or(0, |(_, buffer)| buffer.size / SWITCH_RECORD_BYTES)
    }

    pub fn drain(
        &mut self,
        window: TimeWindow,
        now: ClockPair,
        events: &mut Vec<SchedEvent>,
    ) -> core::result::Result<(), OutOfMemory> {
        let is_in_step = self.clock.advance(now);
        for (cpu, buffer) in &mut self.buffers {
            let mut oldest = window.to;
            let is_whole = buffer.read(|record| {
                let Some((event, nanos)) = decode(record) else { return Ok(()) };
                oldest = self.clock.ticks_at(nanos);
                push(events, SchedEvent { time: oldest, cpu: *cpu, ..event })
            })?;
            if !is_whole {
                push(events, SchedEvent::loss(window.from, oldest))?;
            }
        }
        if !is_in_step {
            events.clear();
            push(events, SchedEvent::loss(window.from, window.to))?;
        }
        // At one time, a departure comes before an arrival.
        events.sort_unstable_by_key(|event| (event.time, event.task.tid == 0));
        Ok(())
    }
}

/// The event in a record, and its time in nanoseconds.
fn decode(record: [u64; RECORD_WORDS]) -> Option<(SchedEvent, u64)> {
    let (kind, misc) = (record[0] as u32, (record[0] >> 32) as u16);
    let halves = |word: u64| [word as u32, (word >> 32) as u32];
    let named = |pid, tid| Task { pid, tid, ..Task::NOBODY };
    let switch = |task, detail, other| SchedEvent {
        kind: SchedKind::SWITCH,
        task,
        detail,
        other,
        ..SchedEvent::default()
    };
    if kind == RECORD_SWITCH {
        let [pid, tid] = halves(record[1]);
        let state = if misc & MISC_PREEMPTED == 0 { ASLEEP } else { PREEMPTED };
        let event = match misc & MISC_SWITCH_OUT {
            0 => switch(Task::NOBODY, PREEMPTED, named(pid, tid)),
            _ => switch(named(pid, tid), state, Task::NOBODY),
        };
        return Some((event, record[2]));
    }
    if kind == RECORD_COMM {
        // The name takes one word or two, and the time comes last.
        let [pid, tid] = halves(record[1]);
        let renamed = Task { pid, tid, name: thread_name(until_nul(record[2..4].as_bytes())) };
        let time = record.get((record[0] >> 48) as usize / 8 - 1)?;
        return Some((
            SchedEvent { kind: SchedKind::RENAME, ..switch(renamed, 0, renamed) },
            *time,
        ));
    }
    let ([pid, parent_pid], [tid, parent_tid]) = (halves(record[1]), halves(record[2]));
    let event = match kind {
        RECORD_EXIT => switch(named(pid, tid), EXITED, Task::NOBODY),
        RECORD_FORK if pid == parent_pid => SchedEvent {
            kind: SchedKind::SPAWN,
            ..switch(named(pid, parent_tid), CLONE_THREAD, named(pid, tid))
        },
        _ => return None,
    };
    Some((event, record[3]))
}
