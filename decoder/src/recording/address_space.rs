//! From an address in a process, at a time, to the function that was there.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use funtrace_format::clock::Ticks;
use rustc_hash::FxHashMap;

use super::functions::Functions;
use super::parse::Snapshot;
use crate::cache::Cache;
use crate::rebuild::Callee;
use crate::symbols::CallSite;

/// What a range of addresses held for a while.
#[derive(Clone, Copy)]
struct Occupant {
    /// `None` if the process no longer knew.
    module: Option<usize>,
    file_offset: u64,
    /// Nothing else ran at these addresses until then.
    until: Ticks,
    /// When it was unmapped.
    gone: Ticks,
}

impl Occupant {
    fn order(&self) -> (Ticks, Ticks) {
        (self.until, self.gone)
    }
}

/// The addresses of a segment of code.
struct CodeRange {
    start: u64,
    end: u64,
    /// In the order of time.
    occupants: Vec<Occupant>,
}

/// The code that one process had, over all its snapshots.
pub struct AddressSpace<'a> {
    functions: &'a Functions<'a>,
    /// Ordered by start address.
    ranges: Vec<CodeRange>,
    /// The size of the largest range, which bounds the search for an address.
    longest: u64,
}

impl<'a> AddressSpace<'a> {
    pub fn new(functions: &'a Functions<'a>, snapshots: &[&Snapshot]) -> AddressSpace<'a> {
        let mut by_addresses: BTreeMap<_, Vec<Occupant>> = BTreeMap::new();
        for snapshot in snapshots {
            let taken = snapshot.taken();
            for segment in snapshot.segments() {
                by_addresses.entry((segment.start, segment.end)).or_default().push(Occupant {
                    module: (!segment.is_forgotten()).then(|| functions.module_of(&segment)),
                    file_offset: segment.file_offset,
                    until: segment.gone.min(taken),
                    gone: segment.gone,
                });
            }
        }
        let mut ranges = Vec::new();
        for ((start, end), mut occupants) in by_addresses {
            // A segment that snapshots in a row agree on is kept once, with the last time.
            occupants.sort_unstable_by_key(|occupant| (occupant.gone, Reverse(occupant.until)));
            occupants.dedup_by_key(|occupant| (occupant.gone, occupant.module));
            // Another snapshot may know what one had forgotten.
            occupants
                .sort_unstable_by_key(|occupant| (occupant.order(), occupant.module.is_none()));
            ranges.push(CodeRange { start, end, occupants });
        }
        let longest = ranges.iter().map(|range| range.end.saturating_sub(range.start)).max();
        AddressSpace { functions, ranges, longest: longest.unwrap_or(0) }
    }

    /// The function, and the times for which it is the answer.
    fn look_up(&self, address: u64, time: Ticks) -> (Callee, RangeInclusive<Ticks>) {
        match self.locate(address, time) {
            (Some((module, offset)), times) => (self.functions.in_module(module, offset), times),
            (None, times) => (self.functions.at_bare_address(address), times),
        }
    }

    /// What a return address tells of its frame.
    pub fn call_site(&self, return_address: u64, time: Ticks) -> Option<CallSite> {
        let (module, last_byte) = self.locate(return_address.checked_sub(1)?, time).0?;
        self.functions.call_site(module, last_byte.checked_add(1)?)
    }

    /// The module and the offset in its file, and the times for which that is the answer.
    fn locate(&self, address: u64, time: Ticks) -> (Option<(usize, u64)>, RangeInclusive<Ticks>) {
        let first = self
            .ranges
            .partition_point(|range| range.start.saturating_add(self.longest) <= address);
        let candidates = self.ranges[first..].iter().take_while(|range| range.start <= address);
        // Only the occupants nearest to `time` matter, and a range can have thousands.
        let mut nearest = Vec::new();
        for CodeRange { start, occupants, .. } in candidates.filter(|range| address < range.end) {
            let next = occupants.partition_point(|occupant| occupant.until < time);
            let around = occupants[next.saturating_sub(2)..].iter().take(4);
            nearest.extend(around.map(|occupant| (occupant, address - start)));
        }
        nearest.sort_by_key(|(occupant, _)| (occupant.order(), occupant.module.is_none()));
        let Some(last) = nearest.len().checked_sub(1) else {
            return (None, Ticks(0)..=Ticks::NEVER);
        };
        let chosen = nearest.partition_point(|(occupant, _)| occupant.until < time).min(last);
        let (&Occupant { module, file_offset, until, .. }, distance) = nearest[chosen];
        let from =
            chosen.checked_sub(1).map_or(0, |earlier| nearest[earlier].0.until.0.saturating_add(1));
        let place = module.map(|module| (module, distance.wrapping_add(file_offset)));
        (place, Ticks(from)..=if chosen == last { Ticks::NEVER } else { until })
    }

    pub fn resolver(&self) -> Resolver<'_> {
        let unknown =
            Answer { callee: self.functions.at_bare_address(0), from: Ticks(0), to: Ticks::NEVER };
        Resolver { space: self, recent: Cache::new(0, unknown), known: FxHashMap::default() }
    }
}

/// The function at an address, and the times for which it was there.
#[derive(Clone, Copy)]
struct Answer {
    callee: Callee,
    from: Ticks,
    to: Ticks,
}

impl Answer {
    #[inline(always)]
    fn holds_at(&self, time: Ticks) -> bool {
        self.from.0 <= time.0 && time.0 <= self.to.0
    }
}

/// Looks addresses up, and remembers the answers. Each decoding thread has its own.
pub struct Resolver<'a> {
    space: &'a AddressSpace<'a>,
    recent: Cache<Answer>,
    known: FxHashMap<u64, Answer>,
}

impl Resolver<'_> {
    #[inline(always)]
    pub fn resolve(&mut self, address: u64, time: Ticks) -> Callee {
        match self.recent.get(address) {
            Some(answer) if answer.holds_at(time) => answer.callee,
            _ => self.resolve_uncached(address, time),
        }
    }

    #[inline(never)]
    fn resolve_uncached(&mut self, address: u64, time: Ticks) -> Callee {
        let known = self.known.get(&address).copied().filter(|answer| answer.holds_at(time));
        let answer = known.unwrap_or_else(|| {
            let (callee, times) = self.space.look_up(address, time);
            let answer = Answer { callee, from: *times.start(), to: *times.end() };
            self.known.insert(address, answer);
            answer
        });
        self.recent.insert(address, answer);
        answer.callee
    }
}
