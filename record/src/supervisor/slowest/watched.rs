//! One process under `--slowest`: its rings are read as they fill, and never hold it up.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use funtrace_format::clock::Ticks;
use funtrace_format::registry::{Place, ProcessMemory};
use funtrace_format::ring::{self, RingExcerpt};
use funtrace_format::slot::{Slot, WINDOWS};
use rustc_hash::{FxHashMap, FxHashSet};

use super::target::{Target, Whereabouts};
use super::tracker::{Findings, Point, Span, Tracker};
use crate::process::Shared;

/// How many of another thread's slots from before a call are taken along, to show what it was in.
const CONTEXT: u64 = 4096;
const MILESTONE_SPACING: u64 = 64;

struct Thread {
    place: Place,
    capacity: u64,
    exited: Option<Ticks>,
    next_index: u64,
    tracker: Tracker,
    /// The last event of each reading that the ring still has, to find a time by.
    milestones: VecDeque<Point>,
}

#[derive(Default)]
pub struct Watched {
    /// The module table, and where it has the function.
    table: Vec<u8>,
    whereabouts: Vec<Whereabouts>,
    last_reading: Ticks,
    /// When the last thread whose ring has been freed was seen to end.
    last_freed: Ticks,
    /// By serial number.
    threads: FxHashMap<u64, Thread>,
    excerpt: RingExcerpt,
}

/// What one reading of the rings gave.
#[derive(Default)]
pub struct Reading {
    /// With the serial numbers of their threads.
    pub calls: Vec<(u64, Span)>,
    /// With the capacities of their rings.
    pub doubts: Vec<(u64, Span)>,
    pub is_busy: bool,
}

/// The events of every thread during a call.
pub struct Surroundings {
    pub threads: Vec<RingExcerpt>,
    /// If a ring no longer had them all, how many slots it would have taken.
    pub slots_needed: Option<u64>,
    /// A thread ended during the call, and its ring has been freed.
    pub lacks_threads: bool,
}

impl Watched {
    pub fn read(
        &mut self,
        process: &Shared,
        target: &mut Target,
        is_last: bool,
    ) -> anyhow::Result<Reading> {
        let mut reading = Reading::default();
        let Some(header) = process.current_header() else { return Ok(reading) };
        let rings: Vec<_> = header
            .read_rings(process)?
            .into_iter()
            .filter_map(|place| ring::RingHeader::read(process, place))
            .collect();
        let listed: FxHashSet<u64> = rings.iter().map(|ring| ring.serial).collect();
        let freed = self.threads.extract_if(|serial, _| !listed.contains(serial));
        self.last_freed =
            freed.filter_map(|(_, thread)| thread.exited).fold(self.last_freed, Ticks::max);
        let unread_since = std::mem::replace(&mut self.last_reading, process.now());
        for ring in rings {
            let thread = self.threads.entry(ring.serial).or_insert_with(|| {
                let tracker = Tracker::new(header.started);
                Thread {
                    place: ring.place,
                    capacity: 0,
                    exited: None,
                    next_index: 0,
                    tracker,
                    milestones: VecDeque::new(),
                }
            });
            (thread.place, thread.capacity, thread.exited) =
                (ring.place, ring.capacity(), ring.exited());
            let mut findings = Findings::default();
            if ring.head.load(Relaxed) > thread.next_index
                && self.excerpt.read_into(process, ring.place, thread.next_index)?
            {
                // Read after the slots, these cover whatever code and stacks they came from.
                let table = process.modules()?;
                if table != self.table {
                    self.whereabouts = target.locate(&table, unread_since, process.pid);
                    self.table = table;
                }
                let windows =
                    process.current_header().map_or([0; WINDOWS], |header| header.windows());
                thread.scan(&self.excerpt, &self.whereabouts, &windows, &mut findings);
                reading.is_busy |= self.excerpt.slots.len() as u64 * 8 >= thread.capacity;
            }
            if is_last {
                let until = ring.exited().unwrap_or(process.now());
                thread.tracker.finish(until, &mut findings);
            }
            target.has_tail_call |= findings.has_tail_call;
            reading.calls.extend(findings.calls.into_iter().map(|call| (ring.serial, call)));
            reading
                .doubts
                .extend(findings.doubts.into_iter().map(|doubt| (thread.capacity, doubt)));
        }
        Ok(reading)
    }

    pub fn surroundings(
        &self,
        process: &Shared,
        caller: u64,
        call: &Span,
    ) -> anyhow::Result<Surroundings> {
        let mut found = Surroundings {
            threads: Vec::new(),
            slots_needed: None,
            lacks_threads: self.last_freed >= call.start.time,
        };
        let mut threads: Vec<_> = self.threads.iter().collect();
        threads.sort_by_key(|&(&serial, _)| serial != caller);
        for (&serial, thread) in threads {
            let wanted = if serial == caller {
                call.start.index
            } else {
                thread.index_before(call.start.time).saturating_sub(CONTEXT)
            };
            let Some(mut excerpt) = RingExcerpt::read(process, thread.place, wanted)? else {
                continue;
            };
            let (head, is_late) = (excerpt.end_index(), excerpt.first_index > wanted);
            let times = || excerpt.events(&[0; WINDOWS]).map(|event| event.time);
            let (before, until_end) = match serial == caller {
                true => (0, (call.end.index + 1).saturating_sub(excerpt.first_index) as usize),
                false => (
                    times().take_while(|&time| time < call.start.time).count(),
                    times().take_while(|&time| time <= call.end.time).count(),
                ),
            };
            if is_late && before == 0 {
                found.slots_needed = found.slots_needed.max(Some(head - wanted));
            }
            let first = outermost_open_entry(&excerpt.slots[..before]);
            excerpt.slots.truncate(until_end);
            excerpt.skip(first);
            excerpt.slots.shrink_to_fit();
            let was_alive = excerpt.until >= call.start.time;
            excerpt.until = excerpt.until.min(call.end.time);
            found
                .threads
                .extend(Some(excerpt).filter(|excerpt| was_alive && !excerpt.slots.is_empty()));
        }
        Ok(found)
    }
}

/// The position of the first entry that has no return after it, or else the length.
fn outermost_open_entry(slots: &[Slot]) -> usize {
    let (mut first, mut returns) = (slots.len(), 0);
    for (position, slot) in slots.iter().enumerate().rev() {
        match slot.kind() {
            kind if kind.is_return() => returns += 1,
            kind if kind.is_entry() && returns > 0 => returns -= 1,
            kind if kind.is_entry() => first = position,
            _ => {}
        }
    }
    first
}

impl Thread {
    fn scan(
        &mut self,
        excerpt: &RingExcerpt,
        whereabouts: &[Whereabouts],
        windows: &[u64; WINDOWS],
        findings: &mut Findings,
    ) {
        let mut events = excerpt.events(windows).zip(excerpt.first_index..).peekable();
        if let Some(&(first, index)) = events.peek().filter(|&&(_, index)| index > self.next_index)
        {
            self.tracker.skip_to(Point { time: first.time, index }, findings);
        }
        let mut last = None;
        for (event, index) in events {
            let is_here = |part: &Whereabouts| {
                part.addresses.contains(&event.address) && part.times.contains(&event.time)
            };
            let part = whereabouts.iter().find(|part| is_here(part));
            if event.kind.is_mark() || part.is_some() {
                findings.has_tail_call |= part.is_some_and(|part| part.is_tail_call);
                self.tracker.take(&event, index, findings);
            }
            last = Some(Point { time: event.time, index });
        }
        let Some(last) = last else { return };
        self.tracker.reach(last);
        self.next_index = last.index + 1;
        // Those close together are of no use, and a slow thread would gather millions.
        let length = self.milestones.len();
        if length >= 2 && last.index - self.milestones[length - 2].index < MILESTONE_SPACING {
            self.milestones.pop_back();
        }
        self.milestones.push_back(last);
        while self.milestones.len() > MAX_MILESTONES {
            self.milestones.pop_front();
        }
    }

    /// An index at or before that of the first event at `time`.
    fn index_before(&self, time: Ticks) -> u64 {
        let later = self.milestones.partition_point(|milestone| milestone.time < time);
        later.checked_sub(1).map_or(0, |last| self.milestones[last].index)
    }
}

const MAX_MILESTONES: usize = 1 << 16;
