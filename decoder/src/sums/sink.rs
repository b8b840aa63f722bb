//! Adds calls up as the reconstructor finds them, without keeping them.
//!
//! A few things are learnt too late for that. A return without an entry shows that calls which have
//! been added up had another caller, and a culling takes a caller away. The sink notes these, and a
//! second pass over the events applies them in time.

use std::cmp::Reverse;

use super::{CallSums, UNTIMED, path_key};
use crate::cache::Cache;
use crate::rebuild::{CallList, CallSink};
use crate::trace::{Call, FunctionId, Nanos, Notes};

const NEVER: Nanos = Nanos(u64::MAX);

#[derive(Default)]
pub struct SummingSink {
    sums: CallSums,
    recent_paths: RecentPaths,
    open: Vec<OpenCall>,
    /// The number of calls that have begun. A call's handle is this number just after it began.
    begun: u64,
    is_second_pass: bool,
    /// The first pass gathers these. The second takes them from the back, where the earliest are.
    unentered: Vec<Call>,
    corrections: Vec<(u64, Correction)>,
}

struct RecentPaths(Cache<u32>);

impl Default for RecentPaths {
    fn default() -> RecentPaths {
        // No function has this id.
        RecentPaths(Cache::new(path_key(None, FunctionId(u32::MAX)), 0))
    }
}

struct OpenCall {
    /// An unentered call has that of the last call before it.
    handle: u64,
    path: u32,
    notes: Notes,
    start: Nanos,
    /// Known in advance only for an unentered call.
    end: Nanos,
}

#[derive(Clone, Copy)]
enum Correction {
    Forget,
    AddNotes(Notes),
}

impl SummingSink {
    #[inline]
    pub fn needs_second_pass(&self) -> bool {
        let has_learnt_late = !self.unentered.is_empty() || !self.corrections.is_empty();
        has_learnt_late && !self.is_second_pass
    }

    /// The sink to feed the same events to again.
    pub fn for_second_pass(self) -> SummingSink {
        let SummingSink { mut unentered, mut corrections, .. } = self;
        unentered.sort_unstable_by_key(|call| (Reverse(call.start), call.end));
        corrections.sort_unstable_by_key(|&(handle, _)| Reverse(handle));
        SummingSink { is_second_pass: true, unentered, corrections, ..SummingSink::default() }
    }

    /// The sums are right unless a second pass is needed.
    pub fn finish(mut self) -> CallSums {
        self.catch_up(NEVER);
        self.sums
    }

    #[inline(always)]
    fn open(&mut self, function: FunctionId, start: Nanos, end: Nanos, notes: Notes) {
        let caller = self.open.last().map(|caller| caller.path);
        let path = match self.recent_paths.0.get(path_key(caller, function)) {
            Some(&path) => path,
            None => self.find_path(caller, function),
        };
        self.open.push(OpenCall { handle: self.begun, path, notes, start, end });
    }

    #[inline(never)]
    fn find_path(&mut self, caller: Option<u32>, function: FunctionId) -> u32 {
        let path = self.sums.path(caller, function);
        self.recent_paths.0.insert(path_key(caller, function), path);
        path
    }

    /// Begins a call in the second pass.
    #[inline(never)]
    fn open_corrected(&mut self, function: FunctionId, start: Nanos, mut notes: Notes) {
        self.catch_up(start);
        self.begun += 1;
        let mut is_forgotten = false;
        while let Some((_, correction)) = self.corrections.pop_if(|(call, _)| *call == self.begun) {
            match correction {
                Correction::Forget => is_forgotten = true,
                Correction::AddNotes(more) => notes |= more,
            }
        }
        if !is_forgotten {
            self.open(function, start, NEVER, notes);
        }
    }

    /// Begins and ends the unentered calls that do so by `time`.
    #[inline(never)]
    fn catch_up(&mut self, time: Nanos) {
        while let Some(call) = self.unentered.pop_if(|call| call.start <= time) {
            self.close_ended(call.start);
            let end = self.open.last().map_or(call.end, |caller| caller.end.min(call.end));
            self.open(call.function, call.start, end, call.notes());
        }
        self.close_ended(time);
    }

    #[inline]
    fn close_ended(&mut self, time: Nanos) {
        while let Some(call) = self.open.pop_if(|call| call.end <= time) {
            self.sums.add(call.path, call.end - call.start, call.notes);
        }
    }

    #[inline(always)]
    fn begin_with(&mut self, function: FunctionId, start: Nanos, notes: Notes) -> u64 {
        if self.is_second_pass {
            self.open_corrected(function, start, notes);
        } else {
            self.begun += 1;
            if !self.needs_second_pass() {
                self.open(function, start, NEVER, notes);
            }
        }
        self.begun
    }

    fn correct(&mut self, call: u64, correction: Correction) {
        if !self.is_second_pass {
            self.corrections.push((call, correction));
            self.open.clear();
        }
    }
}

impl CallSink for SummingSink {
    type Handle = u64;

    const MAX_SUSPENDED_FRAMES: usize = CallList::MAX_SUSPENDED_FRAMES;

    #[inline(always)]
    fn begin(&mut self, function: FunctionId, start: Nanos, _depth: usize) -> u64 {
        self.begin_with(function, start, Notes::empty())
    }

    /// Calls that end together come outermost first, and the first one ends them all.
    #[inline(always)]
    fn end(&mut self, &mut handle: &mut u64, end: Nanos, notes: Notes) {
        if self.is_second_pass {
            self.catch_up(end - Nanos(1));
        }
        while let Some(call) = self.open.pop_if(|call| call.handle >= handle) {
            self.sums.add(call.path, call.end.min(end) - call.start, call.notes | notes);
        }
    }

    fn resume(&mut self, _earlier_piece: u64, function: FunctionId, start: Nanos) -> u64 {
        self.begin_with(function, start, Notes::RESUMED)
    }

    fn add_unentered(&mut self, call: Call) {
        if !self.is_second_pass {
            self.unentered.push(call);
            self.open.clear();
        }
    }

    fn add_notes(&mut self, handle: u64, notes: Notes) {
        if !notes.intersects(UNTIMED) {
            return;
        }
        match self.open.last_mut().filter(|call| call.handle == handle) {
            Some(call) => call.notes |= notes,
            None => self.correct(handle, Correction::AddNotes(notes)),
        }
    }

    fn forget(&mut self, handle: u64) {
        self.correct(handle, Correction::Forget);
    }
}
