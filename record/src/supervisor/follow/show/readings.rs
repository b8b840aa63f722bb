//! Following the pointers of a call's arguments while it is overdue.

use std::collections::VecDeque;

use funtrace_decoder::trace::NoteValue;
use funtrace_format::follow::FollowedCall;
use funtrace_format::record::find_all;
use funtrace_format::record::register::{AT_ENTRY, Logged};
use funtrace_format::registry::{Place, ProcessMemory};
use funtrace_format::ring::{RingExcerpt, RingHeader};
use rustc_hash::FxHashMap;

use super::Shows;
use crate::process::{Live, Shared};

/// A capture follows its call soon, so only this many values need to be kept.
const MAX_VALUES: usize = 1024;

/// Of one process.
#[derive(Default)]
pub struct Readings {
    /// By the serial number of an overdue thread.
    scans: FxHashMap<u64, Scan>,
    /// The newest last.
    pub(super) values: VecDeque<Reading>,
}

pub(super) struct Reading {
    /// The thread's serial number, and the index of the register's record in its ring.
    pub thread: u64,
    pub index: u64,
    pub number: u32,
    /// `None` if a pointer led nowhere.
    pub value: Option<NoteValue>,
}

/// What a thread has logged since its overdue call began.
struct Scan {
    call_start: u64,
    next_index: u64,
    /// The arguments of the calls that have not returned, each after the index of its record.
    open: Vec<(u64, Logged)>,
    /// Those before this index have been read.
    read_until: u64,
}

impl Scan {
    fn advance(&mut self, process: &Shared, ring: &RingHeader) {
        let Ok(Some(excerpt)) = RingExcerpt::read(process, ring.place, self.next_index) else {
            return self.open.clear();
        };
        // Any of the calls may have returned in what the ring has lost.
        if excerpt.first_index > self.next_index {
            self.open.clear();
        }
        for record in find_all(&excerpt.slots) {
            let Some(logged) = Logged::of(&record) else { continue };
            let is_same = |(_, other): &(u64, Logged)| other.number == logged.number;
            if record.kind == AT_ENTRY {
                self.open.push((excerpt.first_index + record.position as u64, logged));
            } else if let Some(position) = self.open.iter().rposition(is_same) {
                self.open.remove(position);
            }
        }
        self.next_index = excerpt.end_index();
    }
}

impl Readings {
    /// `overdue` has the oldest calls first.
    pub fn take(&mut self, shows: &Shows, process: &Shared, overdue: &[FollowedCall]) {
        let is_current = |thread: u64, scan: &Scan| {
            overdue.iter().any(|call| (call.thread, call.start.index) == (thread, scan.call_start))
        };
        self.scans.retain(|&thread, scan| is_current(thread, scan));
        if overdue.is_empty() || !shows.compiled.iter().any(|it| it.access.needs_memory()) {
            return;
        }
        let Ok(live) = Live::open(process.pid) else { return };
        for ring in super::super::process::read_rings(process) {
            let Some(call) = overdue.iter().find(|call| call.thread == ring.serial) else {
                continue;
            };
            let start = call.start.index;
            let scan = self.scans.entry(ring.serial).or_insert(Scan {
                call_start: start,
                next_index: start,
                open: Vec::new(),
                read_until: start,
            });
            scan.advance(process, &ring);
            let unread = scan.open.iter().filter(|(index, _)| *index >= scan.read_until);
            let read = |&(index, Logged { number, value }): &(u64, Logged)| {
                let access = &shows.compiled.get(number as usize)?.access;
                let value = access.evaluate(value, |at, into| live.read(Place::at(at), into));
                Some(Reading { thread: ring.serial, index, number, value })
            };
            let mut readings: Vec<Reading> = unread.take(MAX_VALUES).filter_map(read).collect();
            scan.read_until = scan.next_index;
            // Once a call has returned, its pointers may lead to another request's data.
            scan.advance(process, &ring);
            readings.retain(|reading| scan.open.iter().any(|(index, _)| *index == reading.index));
            self.values.extend(readings);
        }
        self.values.drain(..self.values.len().saturating_sub(MAX_VALUES));
    }
}
