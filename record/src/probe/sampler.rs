//! Samples of one running thread, from perf's `cpu-clock` in user mode. That needs no privilege,
//! and the thread gets no signal.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use funtrace_arch::PAGE_SIZE;
use funtrace_sched::{PerfAttributes, perf_event_open};
use memmap2::{MmapOptions, MmapRaw};
use rustix::process::{Resource, getrlimit};
use zerocopy::{FromZeros, IntoBytes};

use super::cpu::Registers;

const TYPE_SOFTWARE: u32 = 1;
const CPU_CLOCK: u64 = 0;
const SAMPLE_TIME_REGISTERS_AND_STACK: u64 = 1 << 2 | 1 << 12 | 1 << 13;
const EXCLUDE_KERNEL_AND_HYPERVISOR: u64 = 0b11 << 5;
const USE_CLOCKID: u64 = 1 << 25;
const ANY_CPU: u32 = u32::MAX;
const RECORD_SAMPLE: u32 = 9;

/// The words of `perf_event_mmap_page` that say how far the kernel has written, and we have read.
const HEAD_WORD: usize = 128;
const TAIL_WORD: usize = 129;
const WORD: usize = size_of::<u64>();

const STACK_BYTES: u32 = 12 << 10;
/// Five samples fit. The kernel drops the rest if we are late.
const BUFFER_BYTES: usize = 64 << 10;

pub struct Sample {
    /// On `CLOCK_MONOTONIC_RAW`.
    pub time: Duration,
    pub registers: Registers,
    /// From the stack pointer up.
    pub stack: Vec<u64>,
}

pub struct Sampler {
    pub period: Duration,
    /// The mapping keeps the event alive.
    buffer: MmapRaw,
}

impl Sampler {
    /// How many may be open. Their buffers count as the user's locked memory, which the program
    /// may need.
    pub fn limit() -> usize {
        let locked = getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX) as usize;
        (locked / 16 / (PAGE_SIZE + BUFFER_BYTES)).clamp(2, 8)
    }

    /// `period` is in the thread's time on a CPU.
    pub fn open(tid: u32, period: Duration) -> std::io::Result<Sampler> {
        let mut attributes = PerfAttributes {
            kind: TYPE_SOFTWARE,
            size: size_of::<PerfAttributes>() as u32,
            config: CPU_CLOCK,
            sample_period: period.as_nanos() as u64,
            sample_type: SAMPLE_TIME_REGISTERS_AND_STACK,
            flags: EXCLUDE_KERNEL_AND_HYPERVISOR | USE_CLOCKID,
            sample_registers: Registers::PERF_MASK,
            sample_stack_bytes: STACK_BYTES,
            clock: libc::CLOCK_MONOTONIC_RAW,
            ..PerfAttributes::new_zeroed()
        };
        let event = perf_event_open(attributes.as_mut_bytes(), tid, ANY_CPU, None)?;
        Ok(Sampler {
            period,
            buffer: MmapOptions::new().len(PAGE_SIZE + BUFFER_BYTES).map_raw(&event)?,
        })
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned and writable, and lives as long as we do.
        unsafe { std::slice::from_raw_parts(self.buffer.as_ptr().cast(), self.buffer.len() / WORD) }
    }

    /// The new samples, oldest first.
    pub fn drain(&mut self) -> Vec<Sample> {
        let (control, data) = self.words().split_at(PAGE_SIZE / WORD);
        let head = control[HEAD_WORD].load(Acquire) as usize / WORD;
        let mut position = control[TAIL_WORD].load(Relaxed) as usize / WORD;
        let word = |position: usize| data[position % data.len()].load(Relaxed);
        let mut samples = Vec::new();
        while position < head {
            let header = word(position);
            let end = position + ((header >> 48) as usize / WORD).max(1);
            if header as u32 == RECORD_SAMPLE {
                samples.extend(parse(&(position + 1..end).map(word).collect::<Vec<_>>()));
            }
            position = end;
        }
        control[TAIL_WORD].store((head * WORD) as u64, Release);
        samples
    }
}

fn parse(record: &[u64]) -> Option<Sample> {
    const ABI_64: u64 = 2;
    let &[time, ABI_64, ref rest @ ..] = record else { return None };
    let (&registers, rest) = rest.split_first_chunk()?;
    let &[_room, ref stack @ .., copied_bytes] = rest else { return None };
    Some(Sample {
        time: Duration::from_nanos(time),
        registers: Registers(registers),
        stack: stack.get(..copied_bytes as usize / WORD)?.to_vec(),
    })
}
