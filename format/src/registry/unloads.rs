//! The log of a process's unloaded segments. Adding one takes the same time however many it has.
//!
//! It is a ring of `SEGMENTS` records, each padded to whole words. Of a record that is overwritten
//! only the addresses are kept, so that its events are never named after a later module.

use alloc::vec::Vec;
use core::mem::offset_of;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, Release};

use zerocopy::{FromBytes, IntoBytes};

use super::{Place, ProcessMemory};
use crate::buffer::{OutOfMemory, padded, zeroed};
use crate::clock::Ticks;
use crate::layout::Table;
use crate::modules::{Segment, StoredSegment, segments};

pub const UNLOAD_LOG_BYTES: usize = 1 << 18;
const WORD: usize = size_of::<u64>();
const FORGOTTEN_RANGES: usize = 32;

/// It has one writer.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct UnloadLog {
    header: LogHeader,
    words: [AtomicU64; UNLOAD_LOG_BYTES / WORD],
}

/// The positions count all the bytes that were ever logged.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct LogHeader {
    /// Where the oldest record begins. It moves before that is overwritten.
    first: AtomicU64,
    /// Where the newest record begins and ends.
    last: AtomicU64,
    end: AtomicU64,
    forgotten: [ForgottenRange; FORGOTTEN_RANGES],
}

/// Addresses that held unknown code until `gone`, which is 0 while the entry is unused.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct ForgottenRange {
    start: AtomicU64,
    end: AtomicU64,
    gone: AtomicU64,
}

impl ForgottenRange {
    fn load(&self) -> Option<Segment<'static>> {
        let [start, end, gone] = [&self.start, &self.end, &self.gone].map(|it| it.load(Relaxed));
        (gone != 0).then(|| Segment::forgotten(start..end, Ticks(gone)))
    }
}

impl UnloadLog {
    fn word(&self, position: u64) -> &AtomicU64 {
        &self.words[position as usize % UNLOAD_LOG_BYTES / WORD]
    }

    fn words_from(&self, position: u64) -> impl Iterator<Item = &AtomicU64> {
        (position..).step_by(WORD).map(|position| self.word(position))
    }

    /// Segments must come in the order in which they went.
    pub fn append(&self, segment: Segment) -> Result<(), OutOfMemory> {
        if segment.is_forgotten() {
            self.forget(segment);
            return Ok(());
        }
        let mut record = Vec::new();
        segment.write(&mut record)?;
        if record.len() > UNLOAD_LOG_BYTES / 2 {
            self.forget(segment);
        } else if !self.prolong_last(&record, segment.gone) {
            self.push(&record);
        }
        Ok(())
    }

    /// A library that is loaded again and again at one address needs only one record.
    fn prolong_last(&self, record: &[u8], gone: Ticks) -> bool {
        const GONE: usize = offset_of!(StoredSegment, gone);
        let last = self.header.last.load(Relaxed);
        let mut pairs = self.words_from(last).zip(to_words(record)).enumerate();
        let is_same =
            pairs.all(|(index, (old, new))| index * WORD == GONE || old.load(Relaxed) == new);
        if is_same {
            self.word(last + GONE as u64).store(gone.0, Release);
        }
        is_same
    }

    fn push(&self, record: &[u8]) {
        let start = self.header.end.load(Relaxed);
        let end = start + record.len().next_multiple_of(WORD) as u64;
        while end - self.header.first.load(Relaxed) > UNLOAD_LOG_BYTES as u64 {
            self.drop_oldest();
        }
        for (word, value) in self.words_from(start).zip(to_words(record)) {
            word.store(value, Release);
        }
        self.header.last.store(start, Release);
        self.header.end.store(end, Release);
    }

    fn drop_oldest(&self) {
        let first = self.header.first.load(Relaxed);
        let words: [u64; size_of::<StoredSegment>() / WORD] =
            core::array::from_fn(|index| self.word(first + (index * WORD) as u64).load(Relaxed));
        let oldest: StoredSegment = zerocopy::transmute!(words);
        self.forget(Segment::forgotten(oldest.start..oldest.end, oldest.gone));
        self.header.first.store(first + oldest.size().next_multiple_of(WORD) as u64, Release);
    }

    /// Widens a range that overlaps the segment, or takes a new one, or else widens the nearest.
    fn forget(&self, segment: Segment) {
        let cost = |range: &&ForgottenRange| match range.load() {
            Some(old) if old.overlaps(&segment) => 0,
            None => 1,
            Some(old) => old.start.abs_diff(segment.start).max(2),
        };
        let Some(range) = self.header.forgotten.iter().min_by_key(cost) else { return };
        let old = range.load().unwrap_or(segment);
        range.start.store(old.start.min(segment.start), Release);
        range.end.store(old.end.max(segment.end), Release);
        range.gone.store(old.gone.max(segment.gone).0, Release);
    }

    /// Appends to `table` the segments of the log that `log` describes, the oldest first.
    pub fn read(
        process: &impl ProcessMemory,
        registry: Place,
        log: Table,
        table: &mut Vec<u8>,
    ) -> Result<(), OutOfMemory> {
        let place = registry.plus(log.offset_of(0));
        let capacity = log.capacity();
        let read_header = || process.get::<LogHeader>(place).filter(|_| capacity != 0);
        let Some(before) = read_header() else { return Ok(()) };
        let end = before.end.into_inner() as usize;
        let start = (before.first.into_inner() as usize).clamp(end.saturating_sub(capacity), end);

        let mut bytes: Vec<u8> = zeroed(end - start)?;
        let (older, newer) = bytes.split_at_mut((end - start).min(capacity - start % capacity));
        let words = place.plus(offset_of!(UnloadLog, words));
        let after = process
            .read(words.plus(start % capacity), older)
            .and_then(|()| process.read(words, newer))
            .and_then(|()| read_header());
        let Some(after) = after else { return Ok(()) };

        for range in after.forgotten.iter().filter_map(ForgottenRange::load) {
            range.write(table)?;
        }
        let mut rest = &bytes[(after.first.into_inner() as usize).clamp(start, end) - start..];
        while let Some(segment) = segments(rest).next() {
            segment.write(table)?;
            rest = rest.get(segment.stored_size().next_multiple_of(WORD)..).unwrap_or_default();
        }
        Ok(())
    }
}

fn to_words(record: &[u8]) -> impl Iterator<Item = u64> {
    record.chunks(WORD).map(|bytes| u64::from_ne_bytes(padded(bytes)))
}
