//! A record: data that a thread logs between its events, in one or more consecutive slots.
//!
//! Each slot carries 12 bytes, in the high half of its tag and in its other word. The first four
//! bytes of the first slot are the record's kind and its length. A record has no time of its own,
//! and belongs to the call that was running.

pub mod note;
pub mod register;

use alloc::vec::Vec;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::buffer::{Append, OutOfMemory};
use crate::event::EventKind;
use crate::slot::{KIND_SHIFT, RECORD_REST_KIND, RECORD_START_KIND, Slot};

/// The most data in one record. Its slots fit in the slack of [`crate::supervisor::follow_limit`].
pub const MAX_LENGTH: usize = 256;

const BYTES_PER_SLOT: usize = 12;
const BYTES_IN_FIRST_SLOT: usize = BYTES_PER_SLOT - size_of::<RecordHeader>();

/// What a record's data means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct RecordKind(pub u16);

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RecordHeader {
    kind: RecordKind,
    length: u16,
}

/// An entry of `RINGDATA`. The data follows it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct StoredRecord {
    /// The index of its first slot, counted as in `RINGINFO`.
    pub index: u64,
    pub kind: u32,
    pub length: u32,
}

/// How many slots a record with this much data takes.
pub fn slot_count(length: usize) -> usize {
    (size_of::<RecordHeader>() + length).div_ceil(BYTES_PER_SLOT)
}

/// A record's data, in two parts that are not copied together first, since that would cost more than
/// logging them. The head is padded with zeros, so that the tail begins a slot.
#[derive(Clone, Copy)]
pub struct RecordData<'a> {
    head: &'a [u8],
    /// With the padding.
    head_length: usize,
    tail: &'a [u8],
}

impl<'a> RecordData<'a> {
    pub fn whole(data: &'a [u8]) -> RecordData<'a> {
        RecordData { head: data, head_length: data.len(), tail: &[] }
    }

    /// The head takes at least `room` bytes.
    #[inline]
    pub fn in_two(head: &'a [u8], room: usize, tail: &'a [u8]) -> RecordData<'a> {
        RecordData { head, head_length: tail_start(room.max(head.len())), tail }
    }

    #[inline]
    pub fn length(&self) -> usize {
        self.head_length + self.tail.len()
    }

    /// The record's first slot.
    #[inline]
    pub(crate) fn first_slot(&self, kind: RecordKind) -> Slot {
        let header = RecordHeader { kind, length: self.length() as u16 };
        let [low, high, _] = words_of(&self.head[..self.head.len().min(BYTES_IN_FIRST_SLOT)]);
        pack(RECORD_START_KIND, [zerocopy::transmute!(header), low, high])
    }

    /// Gives `take` the slots after the first, in order.
    #[inline(always)]
    pub(crate) fn for_other_slots(&self, mut take: impl FnMut(Slot)) {
        for start in (BYTES_IN_FIRST_SLOT..self.head_length).step_by(BYTES_PER_SLOT) {
            let rest = self.head.get(start..).unwrap_or_default();
            take(pack(RECORD_REST_KIND, words_of(&rest[..rest.len().min(BYTES_PER_SLOT)])));
        }
        let (whole_slots, rest) = self.tail.as_chunks::<BYTES_PER_SLOT>();
        for &bytes in whole_slots {
            take(pack(RECORD_REST_KIND, zerocopy::transmute!(bytes)));
        }
        if !rest.is_empty() {
            take(pack(RECORD_REST_KIND, words_of(rest)));
        }
    }
}

/// Where the tail begins, after a head of this length.
#[inline]
fn tail_start(head_length: usize) -> usize {
    slot_count(head_length) * BYTES_PER_SLOT - size_of::<RecordHeader>()
}

/// Pads a slot's bytes with zeros. Copying a few bytes with `memcpy` would cost more than a hook.
#[inline]
fn words_of(bytes: &[u8]) -> [u32; 3] {
    if let Ok(words) = <[u32; 3]>::read_from_bytes(bytes) {
        return words;
    }
    let word_at = |start| match *bytes.get(start..).unwrap_or_default() {
        [a, b, c, d, ..] => u32::from_le_bytes([a, b, c, d]),
        [a, b, c] => u32::from_le_bytes([a, b, c, 0]),
        [a, b] => u32::from_le_bytes([a, b, 0, 0]),
        [a] => a.into(),
        [] => 0,
    };
    [word_at(0), word_at(4), word_at(8)]
}

fn pack(kind: u64, [in_tag, low, high]: [u32; 3]) -> Slot {
    Slot {
        tag: u64::from(in_tag) << u32::BITS | kind << KIND_SHIFT,
        rest: u64::from(high) << u32::BITS | u64::from(low),
    }
}

fn unpack(slot: &Slot) -> [u8; BYTES_PER_SLOT] {
    let words = [slot.tag >> u32::BITS, slot.rest, slot.rest >> u32::BITS];
    zerocopy::transmute!(words.map(|word| word as u32))
}

/// A whole record among slots that were copied from a ring.
pub struct Record<'a> {
    /// The position of its first slot among them.
    pub position: usize,
    pub kind: RecordKind,
    length: usize,
    slots: &'a [Slot],
}

impl<'a> Record<'a> {
    fn at(all: &'a [Slot], position: usize) -> Option<Record<'a>> {
        let first = all.get(position).filter(|slot| slot.kind_number() == RECORD_START_KIND)?;
        let (header, _) = RecordHeader::read_from_prefix(&unpack(first)).ok()?;
        let length = usize::from(header.length);
        let slots = all.get(position..position + slot_count(length))?;
        let is_whole = slots[1..].iter().all(|slot| slot.kind_number() == RECORD_REST_KIND);
        is_whole.then_some(Record { position, kind: header.kind, length, slots })
    }

    /// The positions of all its slots.
    pub fn positions(&self) -> core::ops::Range<usize> {
        self.position..self.position + self.slots.len()
    }

    pub fn data(&self) -> impl Iterator<Item = u8> {
        self.slots.iter().flat_map(unpack).skip(size_of::<RecordHeader>()).take(self.length)
    }

    /// Appends it as `RINGDATA` has it, given the index of the first of all the slots.
    pub(crate) fn write(&self, out: &mut Vec<u8>, first_index: u64) -> Result<(), OutOfMemory> {
        let index = first_index + self.position as u64;
        out.put(&StoredRecord { index, kind: self.kind.0.into(), length: self.length as u32 })?;
        out.try_reserve(self.length)?;
        out.extend(self.data());
        Ok(())
    }
}

/// A record of one slot that means nothing. It keeps a place for a [`Replacement`].
pub fn empty_record() -> Slot {
    RecordData::whole(&[]).first_slot(RecordKind(0))
}

/// What a file is to have in place of one of a ring's records.
#[derive(Clone)]
pub struct Replacement {
    /// The serial number of the thread, and the index of the record's first slot.
    pub thread: u64,
    pub index: u64,
    pub kind: RecordKind,
    pub data: Vec<u8>,
}

impl Replacement {
    /// Appends it as `RINGDATA` has it.
    pub(crate) fn write(&self, out: &mut Vec<u8>) -> Result<(), OutOfMemory> {
        let Replacement { index, kind, ref data, .. } = *self;
        out.put(&StoredRecord { index, kind: kind.0.into(), length: data.len() as u32 })?;
        out.put(&data[..])
    }
}

/// The whole records among `slots`. One that is partly overwritten or cut off is left out.
pub fn find_all(slots: &[Slot]) -> impl Iterator<Item = Record<'_>> {
    (0..slots.len()).filter_map(|position| Record::at(slots, position))
}

/// The number of slots before those at the end that are unwritten, or are parts of a record whose
/// first slot is.
pub(crate) fn finished_length(slots: &[Slot]) -> usize {
    let is_unwritten = |slot: &Slot| slot.kind() == EventKind::Unwritten;
    let last = slots
        .iter()
        .rposition(|slot| !is_unwritten(slot) && slot.kind_number() != RECORD_REST_KIND);
    let tail = last.map_or(0, |last| last + 1);
    slots[tail..].iter().position(is_unwritten).map_or(slots.len(), |unwritten| tail + unwritten)
}

/// The whole entries of a `RINGDATA` payload, each with its data.
pub fn stored(mut payload: &[u8]) -> impl Iterator<Item = (StoredRecord, &[u8])> {
    core::iter::from_fn(move || {
        let (record, rest) = StoredRecord::read_from_prefix(payload).ok()?;
        let (data, rest) = rest.split_at_checked(record.length as usize)?;
        payload = rest;
        Some((record, data))
    })
}

#[test]
fn a_record_is_finished_once_its_first_slot_is_written() {
    let data = RecordData::whole(&[7; 30]);
    let first = data.first_slot(RecordKind(1));
    let mut others = Vec::new();
    data.for_other_slots(|slot| others.push(slot));
    let mut slots: Vec<Slot> = [first, Slot::default()].into_iter().chain(others).collect();
    assert_eq!(finished_length(&slots), 1);
    slots[1] = first;
    assert_eq!(finished_length(&slots), 4);
}
