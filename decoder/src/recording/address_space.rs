//! From an address in a process, at a time, to the function that was there.

use std::ops::RangeInclusive;

use funtrace_format::clock::Ticks;
use rustc_hash::FxHashMap;

use super::functions::Functions;
use super::parse::Snapshot;
use crate::rebuild::Callee;

/// A segment of code that was mapped into the process.
#[derive(Clone, Copy)]
struct LoadedSegment {
    start: u64,
    end: u64,
    file_offset: u64,
    module: usize,
    /// Nothing else ran at these addresses until then.
    until: Ticks,
    /// When it was unmapped.
    gone: Ticks,
}

/// The code that one process had, over all its snapshots.
pub struct AddressSpace<'a> {
    functions: &'a Functions<'a>,
    /// Ordered by start address.
    loaded: Vec<LoadedSegment>,
    /// The size of the largest segment, which bounds the search for an address.
    longest: u64,
}

impl<'a> AddressSpace<'a> {
    pub fn new(functions: &'a Functions<'a>, snapshots: &[&Snapshot]) -> AddressSpace<'a> {
        let mut loaded = Vec::new();
        for snapshot in snapshots {
            let taken = snapshot.taken();
            loaded.extend(snapshot.segments().into_iter().map(|segment| LoadedSegment {
                start: segment.start,
                end: segment.end,
                file_offset: segment.file_offset,
                module: functions.module_of(&segment),
                until: segment.gone.min(taken),
                gone: segment.gone,
            }));
        }
        // A segment that snapshots in a row agree on is kept once, with the last time.
        loaded.sort_unstable_by_key(|segment| {
            (segment.start, segment.gone, std::cmp::Reverse(segment.until))
        });
        loaded.dedup_by_key(|segment| (segment.start, segment.gone, segment.module));
        let longest = loaded.iter().map(|segment| segment.end.saturating_sub(segment.start)).max();
        AddressSpace { functions, loaded, longest: longest.unwrap_or(0) }
    }

    /// The function, and the times for which it is the answer.
    fn look_up(&self, address: u64, time: Ticks) -> (Callee, RangeInclusive<Ticks>) {
        let first = self
            .loaded
            .partition_point(|segment| segment.start.saturating_add(self.longest) <= address);
        let candidates = self.loaded[first..].iter().take_while(|segment| segment.start <= address);
        let mut containing: Vec<_> = candidates.filter(|segment| address < segment.end).collect();
        containing.sort_unstable_by_key(|segment| segment.until);
        let Some(last) = containing.len().checked_sub(1) else {
            return (self.functions.at_bare_address(address), Ticks(0)..=Ticks::NEVER);
        };
        let chosen = containing.partition_point(|segment| segment.until < time).min(last);
        let LoadedSegment { start, file_offset, module, until, .. } = *containing[chosen];
        let from = chosen
            .checked_sub(1)
            .map_or(0, |earlier| containing[earlier].until.0.saturating_add(1));
        let callee = self.functions.in_module(module, (address - start).wrapping_add(file_offset));
        (callee, Ticks(from)..=if chosen == last { Ticks::NEVER } else { until })
    }

    pub fn resolver(&self) -> Resolver<'_> {
        Resolver { space: self, cache: FxHashMap::default() }
    }
}

/// Looks addresses up through a cache. Each decoding thread has its own.
pub struct Resolver<'a> {
    space: &'a AddressSpace<'a>,
    cache: FxHashMap<u64, (Callee, RangeInclusive<Ticks>)>,
}

impl Resolver<'_> {
    #[inline]
    pub fn resolve(&mut self, address: u64, time: Ticks) -> Callee {
        match self.cache.get(&address) {
            Some((callee, times)) if *times.start() <= time && time <= *times.end() => *callee,
            _ => self.resolve_uncached(address, time),
        }
    }

    #[cold]
    fn resolve_uncached(&mut self, address: u64, time: Ticks) -> Callee {
        let (callee, times) = self.space.look_up(address, time);
        self.cache.insert(address, (callee, times));
        callee
    }
}
