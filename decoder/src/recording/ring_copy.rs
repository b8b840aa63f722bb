//! The copy of one thread's ring that one snapshot holds.

use std::borrow::Cow;
use std::slice;

use funtrace_format::buffer::until_nul;
use funtrace_format::chunk::{RingInfo, ThreadId, records};
use funtrace_format::clock::Ticks;
use funtrace_format::event::{EventKind, RingEvent, StoredEvent, StoredMark};
use funtrace_format::record::{self, RecordKind};
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use crate::trace::ProgramNote;

#[derive(Default)]
pub struct RingCopy<'a> {
    /// `None` for a copy without events, which only continues an earlier one.
    pub id: Option<ThreadId>,
    /// `None` if yosefk/funtrace wrote it.
    pub info: Option<RingInfo>,
    /// The payloads of `TRACEBUF`, `STACKPTR` and `RINGMARK`.
    pub stored: Cow<'a, [u8]>,
    pub stacks: &'a [u8],
    pub marks: &'a [u8],
    /// The payloads of `RINGDATA` and `STACKWRD`.
    pub records: &'a [u8],
    pub stack_words: &'a [u8],
}

impl<'a> RingCopy<'a> {
    pub fn new(id: ThreadId, stored: &'a [u8]) -> Result<RingCopy<'a>, &'static str> {
        if !stored.len().is_multiple_of(size_of::<StoredEvent>()) {
            return Err("does not hold a whole number of events");
        }
        Ok(RingCopy { id: Some(id), stored: stored.into(), ..RingCopy::default() })
    }

    /// yosefk/funtrace writes its ring as it lies in memory, unused entries and all.
    pub fn put_in_order(&mut self) {
        if self.info.is_some() {
            return;
        }
        self.stacks = &[];
        self.marks = &[];
        // Unused entries sort first.
        let time = |bytes: &[u8; size_of::<StoredEvent>()]| {
            let event: StoredEvent = zerocopy::transmute!(*bytes);
            if event.address_and_flags == 0 { 0 } else { event.time.0 }
        };
        let events = self.stored.as_chunks().0;
        if events.is_sorted_by_key(time) && events.first().map(time) != Some(0) {
            return;
        }
        // The ring is rotated before it is sorted, so that events of equal time keep their order
        // across the point where it wrapped.
        let wrap = events.windows(2).position(|pair| time(&pair[1]) < time(&pair[0]));
        let (newer, older) = events.split_at(wrap.map_or(0, |last| last + 1));
        let mut ordered = [older, newer].concat();
        ordered.retain(|event| time(event) != 0);
        ordered.sort_by_key(time);
        self.stored = ordered.into_flattened().into();
    }

    pub fn name(&self) -> String {
        self.id
            .map(|id| String::from_utf8_lossy(until_nul(&id.name)).into_owned())
            .unwrap_or_default()
    }

    /// The number of events, not counting marks.
    pub fn len(&self) -> usize {
        self.stored.len() / size_of::<StoredEvent>()
    }

    /// The number of events and marks.
    pub fn slots(&self) -> u64 {
        (self.len() + self.marks.len() / size_of::<StoredMark>()) as u64
    }

    /// The times of the first event and the last.
    pub fn span(&self) -> Option<(Ticks, Ticks)> {
        let mut times = records::<StoredEvent>(&self.stored).map(|event| event.time);
        let first = times.next()?;
        Some((first, times.next_back().unwrap_or(first)))
    }

    /// The events and the marks, in the order that they were logged.
    pub fn events(&self) -> Events<'_> {
        let stored = self.stored.as_chunks().0.iter();
        let stacks = self.stacks.as_chunks().0.iter();
        let mut events = Events { stored, stacks, marks: self.marks, index: 0, next_mark: 0 };
        events.find_next_mark();
        events
    }

    /// For each filler after the first `skipped` slots, the note that begins there, if any.
    pub fn notes_of_fillers(&self, skipped: usize) -> Vec<Option<ProgramNote>> {
        let first_index = self.info.map_or(0, |info| info.first_index);
        let by_position: FxHashMap<u64, _> = record::stored(self.records)
            .map(|(record, data)| (record.index.wrapping_sub(first_index), (record.kind, data)))
            .collect();
        let fillers = records::<StoredMark>(self.marks).zip(0..).filter_map(|(mark, earlier)| {
            (mark.unpack().kind == EventKind::Filler).then_some(mark.before.saturating_add(earlier))
        });
        let note_at = |position| {
            let &(kind, data) = by_position.get(&position)?;
            ProgramNote::parse(RecordKind(kind.try_into().ok()?), data)
        };
        fillers.filter(|&position| position >= skipped as u64).map(note_at).collect()
    }

    pub fn switches_fibers(&self) -> bool {
        records(self.marks).any(|mark: StoredMark| mark.unpack().kind == EventKind::Switch)
    }

    /// How many events and marks come before `time`.
    pub fn slots_before(&self, time: Ticks) -> u64 {
        self.events().take_while(|event| event.time < time).count() as u64
    }
}

/// Written by hand so that its common case is inlined: every event of every trace passes here.
pub struct Events<'a> {
    stored: slice::Iter<'a, [u8; size_of::<StoredEvent>()]>,
    stacks: slice::Iter<'a, [u8; size_of::<u64>()]>,
    marks: &'a [u8],
    index: u64,
    /// The index of the event that the next mark comes before.
    next_mark: u64,
}

impl Events<'_> {
    fn find_next_mark(&mut self) {
        self.next_mark =
            records::<StoredMark>(self.marks).next().map_or(u64::MAX, |mark| mark.before);
    }

    #[cold]
    fn take_mark(&mut self) -> Option<RingEvent> {
        let (mark, rest) = StoredMark::read_from_prefix(self.marks).ok()?;
        self.marks = rest;
        self.find_next_mark();
        Some(mark.unpack())
    }
}

impl Iterator for Events<'_> {
    type Item = RingEvent;

    #[inline(always)]
    fn next(&mut self) -> Option<RingEvent> {
        if self.index < self.next_mark
            && let Some(&bytes) = self.stored.next()
        {
            self.index += 1;
            let stored: StoredEvent = zerocopy::transmute!(bytes);
            return Some(
                stored.unpack(self.stacks.next().map_or(0, |&word| u64::from_le_bytes(word))),
            );
        }
        self.take_mark()
    }
}
