//! Stopping threads so that they cannot tell afterwards.

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rustc_hash::FxHashSet;

use super::cpu::Registers;
use super::helper;
use super::tracee::{Stop, Tracee};
use crate::process::{Status, thread_ids};

/// A thread that waits for a disk cannot stop, and the others must not wait long for it.
const STOP_TIMEOUT: Duration = Duration::from_millis(250);
const POLL_PERIOD: Duration = Duration::from_micros(10);

pub struct StoppedThread {
    pub tracee: Tracee,
    pub registers: Registers,
    pub stop: Stop,
}

/// Stops every thread, those that start meanwhile too.
pub fn stop_all(pid: u32) -> anyhow::Result<(Vec<StoppedThread>, Instant)> {
    helper::restart_clock();
    let mut known = FxHashSet::default();
    let mut seize_new = || -> anyhow::Result<Vec<Tracee>> {
        let new = thread_ids(pid).into_iter().filter(|&tid| known.insert(tid));
        new.filter_map(|tid| seize(tid).transpose()).collect()
    };
    // Seizing does not hold a thread up, so the clock starts after that.
    let mut running = seize_new()?;
    let began = Instant::now();
    let mut stopped = Vec::new();
    while !running.is_empty() {
        stopped.extend(stop(running, began + STOP_TIMEOUT)?);
        running = seize_new()?;
    }
    Ok((stopped, began))
}

/// `None` if the thread has ended.
pub fn stop_one(tid: u32) -> anyhow::Result<Option<StoppedThread>> {
    helper::restart_clock();
    Ok(stop(seize(tid)?.into_iter().collect(), Instant::now() + STOP_TIMEOUT)?.pop())
}

/// `None` if the thread has ended.
pub fn seize(tid: u32) -> anyhow::Result<Option<Tracee>> {
    match Tracee::seize(tid) {
        Ok(tracee) => Ok(Some(tracee)),
        Err(_) if Status::read(tid).is_none_or(|status| status.has_ended()) => Ok(None),
        Err(error) => Err(error).context("ptrace was refused"),
    }
}

fn stop(mut running: Vec<Tracee>, deadline: Instant) -> anyhow::Result<Vec<StoppedThread>> {
    running.retain(|tracee| tracee.interrupt().is_ok());
    let mut stopped = Vec::with_capacity(running.len());
    loop {
        let mut still_running = Vec::new();
        for mut tracee in running {
            match tracee.try_wait() {
                None => still_running.push(tracee),
                Some(Stop::Ended) => {}
                Some(stop) => stopped.extend(StoppedThread::new(tracee, stop).ok()),
            }
        }
        running = still_running;
        let Some(first) = running.first() else { return Ok(stopped) };
        if Instant::now() > deadline {
            let tid = first.tid;
            // Those that only lack a CPU must not find their system calls cut short either.
            drop(stopped);
            running.into_iter().for_each(release_when_stopped);
            bail!("thread {tid} did not stop within {} ms", STOP_TIMEOUT.as_millis());
        }
        std::thread::sleep(POLL_PERIOD);
    }
}

fn release_when_stopped(mut tracee: Tracee) {
    let stop = tracee.wait();
    drop(StoppedThread::new(tracee, stop));
}

impl StoppedThread {
    fn new(tracee: Tracee, stop: Stop) -> io::Result<StoppedThread> {
        let mut registers = tracee.registers()?;
        if registers.restart_interrupted_call() {
            tracee.set_registers(&registers)?;
        }
        Ok(StoppedThread { tracee, registers, stop })
    }
}
