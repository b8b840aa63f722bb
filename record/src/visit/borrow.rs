//! Having one of a process's threads make calls for us, while the others run on.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use funtrace_format::registry::{Place, ProcessMemory};

use super::cpu::{Trampoline, USUAL_TID_OFFSET};
use super::stop::{StoppedThread, stop_one};
use super::tracee::Stop;
use crate::process::{Live, Status, thread_ids};

/// A thread may be at a bad moment for it.
const ATTEMPTS: usize = 100;
/// A C library's block for a thread has the thread's id within this many bytes.
const THREAD_BLOCK_BYTES: usize = 1024;
/// Where `struct rseq` points to the sequence that the thread may be in.
const CURRENT_SEQUENCE_OFFSET: u64 = 8;

/// Executable bytes that no code uses, with what the module's file has there.
pub struct SpareCode {
    pub address: u64,
    pub original: Vec<u8>,
}

pub struct Borrowed<'a> {
    live: &'a Live,
    thread: StoppedThread,
    trampoline: Trampoline,
    signal_mask: u64,
}

/// Returns what `work` does, and how long the thread was kept. It is not taken from `busy_code`.
pub fn with_thread<T>(
    live: &Live,
    spare: &SpareCode,
    busy_code: &Range<u64>,
    work: impl FnOnce(&mut Borrowed) -> anyhow::Result<T>,
) -> anyhow::Result<(T, Duration)> {
    live.write(spare.address, Trampoline::code()).context("cannot write to its code")?;
    let (mut borrowed, began) = borrow(live, spare, busy_code).inspect_err(|_| {
        let _ = live.write(spare.address, &spare.original);
    })?;
    let result = work(&mut borrowed);
    borrowed.give_back()?;
    let kept = began.elapsed();
    live.write(spare.address, &spare.original)?;
    Ok((result?, kept))
}

fn borrow<'a>(
    live: &'a Live,
    spare: &SpareCode,
    busy_code: &Range<u64>,
) -> anyhow::Result<(Borrowed<'a>, Instant)> {
    // A thread that is asleep is the least likely to be missed.
    let is_asleep = |&tid: &u32| Status::read(tid).is_some_and(|status| status.is_asleep());
    let all = thread_ids(live.pid());
    for tid in
        all.iter().copied().filter(is_asleep).chain(all.iter().copied().cycle()).take(ATTEMPTS)
    {
        let began = Instant::now();
        let Some(thread) = stop_one(tid)? else { continue };
        if thread.stop != Stop::Interrupted
            || busy_code.contains(&thread.registers.instruction())
            || may_be_in_restartable_sequence(live, &thread)
        {
            continue;
        }
        let signal_mask = thread.tracee.signal_mask()?;
        let (trampoline, frame) = Trampoline::new(spare.address, thread.registers, signal_mask);
        // This also fails if the process has called `exec` since we opened its memory.
        if live.write(trampoline.stack(), &frame).is_ok() {
            return Ok((Borrowed { live, thread, trampoline, signal_mask }, began));
        }
    }
    bail!("none of its threads could be borrowed")
}

/// The kernel would not restart the sequence if the thread came back to it from elsewhere.
fn may_be_in_restartable_sequence(live: &Live, thread: &StoppedThread) -> bool {
    let area = thread.tracee.restartable_sequence_area();
    let current = area.and_then(|it| live.get::<u64>(Place::at(it + CURRENT_SEQUENCE_OFFSET)));
    thread.registers.system_call().is_none() && current.is_some_and(|sequence| sequence != 0)
}

impl Borrowed<'_> {
    pub fn system_call(&mut self, number: libc::c_long, arguments: [u64; 6]) -> io::Result<u64> {
        let registers = self.trampoline.registers_for_system_call(number, arguments);
        self.thread.tracee.set_registers(&registers)?;
        match self.run(|_, _| {})? as i64 {
            error @ -4095..0 => Err(io::Error::from_raw_os_error(-error as i32)),
            result => Ok(result as u64),
        }
    }

    /// `observe` is shown the number and the result of each system call that succeeds, before the
    /// thread goes on.
    pub fn call(
        &mut self,
        function: u64,
        arguments: [u64; 2],
        observe: impl FnMut(libc::c_long, i64),
    ) -> io::Result<()> {
        self.thread
            .tracee
            .set_registers(&self.trampoline.registers_for_call(function, arguments))?;
        self.run(observe).map(drop)
    }

    fn run(&mut self, mut observe: impl FnMut(libc::c_long, i64)) -> io::Result<u64> {
        let tracee = &mut self.thread.tracee;
        // Only now would the trampoline restore the mask.
        tracee.set_signal_mask(u64::MAX)?;
        loop {
            tracee.resume()?;
            if tracee.wait() != Stop::SystemCall {
                continue;
            }
            // At the start of a system call, its result is an error.
            let registers = tracee.registers()?;
            if let Some((number, result @ 0..)) = registers.system_call() {
                match self.trampoline.result(&registers) {
                    Some(result) => return Ok(result),
                    None => observe(number, result),
                }
            }
        }
    }

    fn give_back(mut self) -> io::Result<()> {
        let StoppedThread { tracee, registers, .. } = &mut self.thread;
        // Only from this kind of stop does the kernel restart the thread's own system call.
        tracee.interrupt()?;
        tracee.resume()?;
        tracee.wait();
        tracee.set_signal_mask(self.signal_mask)?;
        tracee.set_registers(registers)
    }

    pub fn tid(&self) -> u32 {
        self.thread.tracee.tid
    }

    /// How far from each thread's thread pointer its id is.
    pub fn tid_offset(&self) -> anyhow::Result<u64> {
        let own_id = Status::read(self.tid()).and_then(|status| status.own_thread_id());
        let block = Place::at(self.thread.registers.thread_pointer());
        let has_id = |&offset: &usize| self.live.get::<u32>(block.plus(offset)) == own_id;
        let others = (0..THREAD_BLOCK_BYTES).step_by(size_of::<u32>());
        let found = [USUAL_TID_OFFSET].into_iter().chain(others).find(has_id);
        let offset = own_id.and(found).context("its threads are not those of a C library")?;
        Ok(offset as u64)
    }
}
