//! Our side of a process that times the followed calls itself. See [`funtrace_format::follow`].

use std::io;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

use funtrace_format::follow::{
    BUCKETS, CodeRange, FILTER_BYTES, FOLLOWED, FollowedCall, Following, MAX_RANGES, Progress,
    Request, SLOW_CALLS, SlowCall, filter_positions,
};
use funtrace_format::registry::{Place, ProcessMemory};
use funtrace_format::ring::RingHeader;
use zerocopy::IntoBytes;

use super::histogram::Histogram;
use crate::process::{self, Live, Shared};

/// How often the durations are read again if a thread handed its counts in meanwhile.
const READ_ATTEMPTS: usize = 4;

/// What we ask of every process.
#[derive(Clone, Copy)]
pub struct Wishes {
    /// Tells this run of the tool from others.
    pub follower: u64,
    pub follows_rounds: bool,
    pub slow_ticks: [u64; FOLLOWED],
}

/// Linux's pids have this many bits.
const PID_BITS: u32 = 22;

/// A value for [`Wishes::follower`]. It holds our pid, so that others can tell whether we still run.
pub fn new_follower_id() -> u64 {
    process::now().0 << PID_BITS | u64::from(std::process::id())
}

/// The pid of the funtrace that has this id, if it is running.
fn living_follower(id: u64) -> Option<u32> {
    let pid = (id % (1 << PID_BITS)) as u32;
    let name = std::fs::read(format!("/proc/{pid}/comm")).ok()?;
    (pid != std::process::id() && name.starts_with(b"funtrace") && Live::is_running(pid))
        .then_some(pid)
}

fn already_followed(pid: u32, follower: u32) -> String {
    format!("process {pid} is already being watched, by the funtrace with pid {follower}")
}

/// A process has room for one follower's requests. Any other obstacle is left for attaching to find.
pub fn ensure_not_followed(pid: u32) -> anyhow::Result<()> {
    let follower = Live::open(pid).ok().and_then(|live| {
        let request: Request = live.get(live.header().ok()?.following_place()?)?;
        living_follower(request.follower.into_inner())
    });
    follower.map_or(Ok(()), |follower| Err(anyhow::Error::msg(already_followed(pid, follower))))
}

pub struct Counter {
    /// Of the process's [`Following`].
    place: Place,
    follower: u64,
    /// What the process has been told.
    ranges: Vec<CodeRange>,
    slow_ticks: Option<[u64; FOLLOWED]>,
    pub loads_seen: u64,
    /// The process came with our request, from its parent.
    pub is_inherited: bool,
    /// The number of the next slow call.
    next_slow_call: u64,
    /// The numbers of the slow calls that were being written when we last looked.
    unfinished: Vec<u64>,
}

impl Counter {
    /// `None` if the process's runtime is too old to count.
    pub fn open(process: &Shared, wishes: &Wishes) -> io::Result<Option<Counter>> {
        let Some(place) = process.header.following_place() else { return Ok(None) };
        let mut counter = Counter {
            place,
            follower: wishes.follower,
            ranges: Vec::new(),
            slow_ticks: None,
            loads_seen: 0,
            is_inherited: false,
            next_slow_call: 0,
            unfinished: Vec::new(),
        };
        let Some(request) = process.get::<Request>(place) else { return Ok(None) };
        let range_count = (request.range_count.into_inner() as usize).min(MAX_RANGES);
        counter.ranges = vec![CodeRange::default(); range_count];
        process.read(place.plus(offset_of!(Following, ranges)), counter.ranges.as_mut_bytes());
        // A forked child comes with our own request, and has been counting since its first call.
        let earlier_follower = request.follower.into_inner();
        let was_used = earlier_follower != 0 || request.loads_seen.into_inner() != 0;
        counter.is_inherited = earlier_follower == wishes.follower;
        if was_used && !counter.is_inherited {
            if let Some(other) = living_follower(earlier_follower) {
                return Err(io::Error::other(already_followed(process.pid, other)));
            }
            counter.clear(process)?;
        }
        Ok(Some(counter))
    }

    /// Removes what an earlier run of the tool has left.
    fn clear(&mut self, process: &Shared) -> io::Result<()> {
        self.stop(process)?;
        // Calls may have begun that it has not timed for us.
        self.write(process, offset_of!(Following, progress.ran_ahead), 1u32.as_bytes())?;
        let totals = offset_of!(Following, totals);
        self.write(process, totals, &vec![0; size_of::<Following>() - totals])?;
        self.write(process, offset_of!(Following, progress.tail_calls), 0u32.as_bytes())?;
        self.next_slow_call =
            self.progress(process).map_or(0, |progress| progress.slow_calls.into_inner());
        Ok(())
    }

    fn write(&self, process: &Shared, offset: usize, bytes: &[u8]) -> io::Result<()> {
        process.write(self.place.plus(offset), bytes)
    }

    fn write_word(&self, process: &Shared, offset: usize, word: u64) -> io::Result<()> {
        self.write(process, offset, word.as_bytes())
    }

    pub fn progress(&self, process: &Shared) -> Option<Progress> {
        process.get(self.place.plus(offset_of!(Following, progress)))
    }

    /// Turns the counting on, and brings the thresholds up to date.
    pub fn request(&mut self, process: &Shared, wishes: &Wishes) -> io::Result<()> {
        let told = self.slow_ticks.replace(wishes.slow_ticks);
        if told != Some(wishes.slow_ticks) {
            let offset = offset_of!(Following, request.slow_ticks);
            self.write(process, offset, wishes.slow_ticks.as_bytes())?;
        }
        if told.is_none() {
            self.write_word(process, offset_of!(Following, request.follower), wishes.follower)?;
            let offset = offset_of!(Following, request.follows_rounds);
            self.write_word(process, offset, wishes.follows_rounds.into())?;
        }
        Ok(())
    }

    pub fn has_unseen_loads(&self, process: &Shared) -> bool {
        self.progress(process)
            .is_some_and(|progress| progress.loads.into_inner() != self.loads_seen)
    }

    /// Lets the process go on with the code that it has loaded.
    pub fn acknowledge(&mut self, process: &Shared, loads: u64) -> io::Result<()> {
        if std::mem::replace(&mut self.loads_seen, loads) == loads {
            return Ok(());
        }
        self.write_word(process, offset_of!(Following, request.loads_seen), loads)
    }

    /// Takes at most [`MAX_RANGES`]. A range that stays is left in its place, since a thread may be
    /// in the middle of a call to it.
    pub fn set_ranges(&mut self, process: &Shared, wanted: &[CodeRange]) -> io::Result<()> {
        let mut ranges = self.ranges.clone();
        for range in ranges.iter_mut().filter(|range| !wanted.contains(range)) {
            *range = CodeRange::default();
        }
        for &range in wanted.iter().filter(|range| !self.ranges.contains(range)) {
            match ranges.iter_mut().find(|range| range.end == 0) {
                Some(free) => *free = range,
                None => ranges.push(range),
            }
        }
        if ranges == self.ranges {
            return Ok(());
        }
        for (position, range) in ranges.iter().enumerate() {
            if self.ranges.get(position) != Some(range) {
                let offset = offset_of!(Following, ranges) + position * size_of::<CodeRange>();
                let end_offset = offset + offset_of!(CodeRange, end);
                self.write_word(process, end_offset, 0)?;
                self.write(process, offset, CodeRange { end: 0, ..*range }.as_bytes())?;
                self.write_word(process, end_offset, range.end)?;
            }
        }
        self.write_word(process, offset_of!(Following, request.range_count), ranges.len() as u64)?;
        self.write(process, offset_of!(Following, filter), &filter_for(&ranges))?;
        self.ranges = ranges;
        Ok(())
    }

    /// The process does no more for us.
    pub fn stop(&mut self, process: &Shared) -> io::Result<()> {
        self.write_word(process, offset_of!(Following, request.follows_rounds), 0)?;
        self.write_word(process, offset_of!(Following, request.follower), 0)?;
        self.set_ranges(process, &[])
    }

    /// Adds the slow calls since the last time to `calls`, and returns how many more there were
    /// than the process's list has room for.
    pub fn read_slow_calls(&mut self, process: &Shared, calls: &mut Vec<FollowedCall>) -> u64 {
        let count = || self.progress(process).map(|progress| progress.slow_calls.into_inner());
        let oldest_kept = |count: u64| count.saturating_sub(SLOW_CALLS as u64);
        let Some(end) = count().filter(|&end| end >= self.next_slow_call) else { return 0 };
        let start = self.next_slow_call.max(oldest_kept(end));
        let mut unlisted = start - self.next_slow_call;
        let numbers = self.unfinished.iter().copied().chain(start..end);
        let read = |number| process.get(self.place.plus(Following::slow_call_offset(number)));
        let entries: Vec<(u64, SlowCall)> =
            numbers.filter_map(|number| Some((number, read(number)?))).collect();
        let first_intact = if entries.is_empty() { 0 } else { count().map_or(0, oldest_kept) };
        self.next_slow_call = end;
        self.unfinished.clear();
        for (number, entry) in entries {
            if number < first_intact {
                unlisted += 1;
            } else if entry.stamp != number + 1 {
                self.unfinished.push(number);
            } else if entry.call.function < FOLLOWED as u64 {
                calls.push(entry.call);
            }
        }
        unlisted
    }

    /// The durations of all the calls that the process has counted.
    pub fn durations(&self, process: &Shared, function: usize) -> Histogram {
        let hand_ins = || self.progress(process).map(|progress| progress.hand_ins.load(Relaxed));
        let mut histogram = Histogram::default();
        for _ in 0..READ_ATTEMPTS {
            let before = hand_ins();
            histogram = self.add_up(process, function);
            if hand_ins() == before {
                break;
            }
        }
        histogram
    }

    fn add_up(&self, process: &Shared, function: usize) -> Histogram {
        let mut histogram = Histogram::default();
        let totals = self.place.plus(Following::totals_offset(function));
        histogram.add_counts(process.get::<[u64; BUCKETS]>(totals).into_iter().flatten());
        let has_counts = |ring: &&RingHeader| {
            let calls = ring.read_followed(process);
            calls.is_some_and(|calls| calls.is_for(self.follower) && calls.has_counts(function))
        };
        for ring in super::process::read_rings(process).iter().filter(has_counts) {
            if let Some(durations) = ring.read_durations(process, function) {
                histogram.add_counts(durations.counts().map(u64::from));
            }
        }
        histogram
    }
}

fn filter_for(ranges: &[CodeRange]) -> [u8; FILTER_BYTES] {
    let mut filter = [0; FILTER_BYTES];
    // In reverse, so that each byte ends up with the first range that it stands for.
    for (position, range) in ranges.iter().enumerate().rev() {
        for byte in filter_positions(range.start..range.end) {
            filter[byte] = position as u8 + 1;
        }
    }
    filter
}
