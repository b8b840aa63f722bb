//! Reading a ring that a stand-in for the hook writes, also while it is being read.

extern crate std;

use std::cell::{Cell, RefCell};
use std::prelude::rust_2024::*;
use std::vec;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use zerocopy::FromZeros;

use super::*;
use crate::event::EventKind;
use crate::record::{self, RecordData, RecordKind};
use crate::slot::{
    ADDRESS_SHIFT, AtomicSlot, KIND_SHIFT, LAP_BITS, TSC_HIGH_BITS, WINDOW_SHIFT, WINDOWS,
};

/// The time after which the bits that a slot has of the TSC come round again.
const WRAP: u64 = 1 << (u32::BITS + TSC_HIGH_BITS);
const START: u64 = 12345 * WRAP + 678;

/// Each event's address is its time, cut short, so a slot that mixes two events is noticed.
struct Writer {
    start: RefCell<RingStart>,
    slots: Vec<AtomicSlot>,
    now: Cell<u64>,
    /// How many events it logs whenever slots are read.
    pace: Cell<u64>,
}

fn address_at(time: u64) -> u64 {
    time % (1 << funtrace_arch::ADDRESS_BITS)
}

impl Writer {
    fn new(log_slots: u32) -> Writer {
        let mut start = RingStart::new_zeroed();
        start.header.set_up(Place::default(), log_slots + LOG_SLOT_SIZE, Ticks(START));
        let slots = (0..1 << log_slots).map(|_| AtomicSlot::new_zeroed()).collect();
        Writer { start: start.into(), slots, now: START.into(), pace: 0.into() }
    }

    fn with_ring<T>(&self, action: impl FnOnce(RingWriter) -> T) -> T {
        action(RingWriter { header: &self.start.borrow().header, slots: &self.slots })
    }

    fn reserve(&self) -> u64 {
        self.with_ring(|ring| ring.header.head.fetch_add(1, Relaxed))
    }

    fn store(&self, slot: Slot) {
        let index = self.reserve();
        let slot = slot.at(index, self.slots.len().ilog2());
        self.slots[index as usize % self.slots.len()].store(slot);
    }

    /// Returns the event's time.
    fn log_after(&self, ticks: u64) -> u64 {
        let time = self.now.get() + ticks;
        self.now.set(time);
        self.with_ring(|ring| ring.move_deadline_if_due(Ticks(time)));
        let tag = address_at(time) << ADDRESS_SHIFT
            | (EventKind::Enter as u64) << KIND_SHIFT
            | 1 << WINDOW_SHIFT
            | ((time >> u32::BITS) % (1 << TSC_HIGH_BITS)) << LAP_BITS;
        self.store(Slot { tag, rest: time % (1 << u32::BITS) });
        time
    }

    fn excerpt(&self) -> RingExcerpt {
        RingExcerpt::read(self, Place::default(), 0).unwrap().unwrap()
    }
}

impl ProcessMemory for Writer {
    fn read(&self, place: Place, into: &mut [u8]) -> Option<()> {
        let Some(offset) = (place.address as usize).checked_sub(SLOTS_OFFSET) else {
            let mut start = self.start.borrow_mut();
            into.copy_from_slice(&start.as_mut_bytes()[place.address as usize..][..into.len()]);
            return Some(());
        };
        for _ in 0..self.pace.get() {
            self.log_after(WRAP / 5000);
        }
        let slots = &self.slots[offset / size_of::<Slot>()..];
        for (bytes, slot) in into.chunks_exact_mut(size_of::<Slot>()).zip(slots) {
            bytes.copy_from_slice(slot.load().as_bytes());
        }
        Some(())
    }

    fn thread_name(&self, _tid: u64) -> Option<ThreadName> {
        None
    }

    fn now(&self) -> Ticks {
        Ticks(self.now.get())
    }
}

fn times(excerpt: &RingExcerpt) -> Vec<u64> {
    let events = excerpt.events(&[0; WINDOWS]).filter(|event| event.kind == EventKind::Enter);
    let checked = events.inspect(|event| assert_eq!(event.address, address_at(event.time.0)));
    checked.map(|event| event.time.0).collect()
}

fn fetch_add(word: &core::sync::atomic::AtomicU64, amount: u64) -> u64 {
    word.fetch_add(amount, Relaxed)
}

#[test]
fn times_stay_whole_however_long_a_thread_idles() {
    let pauses = [1, WRAP / 2 - 1, 1, WRAP, 7, 3 * WRAP + 5, WRAP / 3, WRAP / 3, 1000 * WRAP, 2];
    for log_slots in [1, 2, 3, 6] {
        let writer = Writer::new(log_slots);
        let mut logged = Vec::new();
        for pause in pauses.iter().cycle().take(50) {
            logged.push(writer.log_after(*pause));
            // The reader may come long after the last event, too.
            writer.now.set(writer.now.get() + pause % 3 * WRAP);
            let mut excerpt = writer.excerpt();
            assert_eq!(times(&excerpt).last(), logged.last());
            while !excerpt.slots.is_empty() {
                assert!(logged.ends_with(&times(&excerpt)));
                excerpt.skip(1);
            }
        }
    }
}

#[test]
fn a_cut_by_time_keeps_the_events_from_that_time_on() {
    let writer = Writer::new(4);
    let logged = [1, 2 * WRAP, 1, WRAP, 1].map(|pause| writer.log_after(pause));
    for (first, &time) in logged.iter().enumerate() {
        let mut excerpt = writer.excerpt();
        excerpt.skip_until(Ticks(time));
        assert_eq!(times(&excerpt), logged[first..]);
    }
}

fn excerpt_since(writer: &Writer, time: u64) -> RingExcerpt {
    let mut raw = RawExcerpt::default();
    raw.copy(writer, Place::default(), Ticks(time)).unwrap();
    raw.checked().unwrap()
}

#[test]
fn a_search_for_a_time_skips_the_older_events_and_no_others() {
    for pauses in [[5, 1, 9], [WRAP / 7, 1, 3 * WRAP]] {
        let writer = Writer::new(7);
        for pause in pauses.iter().cycle().take(300) {
            writer.log_after(*pause);
            writer.with_ring(|ring| {
                ring.append_record(RecordKind(1), RecordData::whole(b"a note"), fetch_add)
            });
        }
        let kept = times(&writer.excerpt());
        for (first, &time) in kept.iter().enumerate() {
            let found = times(&excerpt_since(&writer, time));
            assert!(kept.ends_with(&found) && found.ends_with(&kept[first..]));
            // Across a move of the deadline, the search may stop early.
            assert!(pauses[0] != 5 || found == kept[first..]);
        }
        assert_eq!(times(&excerpt_since(&writer, writer.now.get() + WRAP)), []);
    }
}

#[test]
fn a_slot_that_was_reserved_and_not_filled_does_not_show_its_last_lap() {
    let writer = Writer::new(2);
    let [.., kept] = [1; 6].map(|pause| writer.log_after(pause));
    writer.reserve();
    let by_signal_handler = writer.log_after(1);
    writer.reserve();
    let excerpt = writer.excerpt();
    assert_eq!(times(&excerpt), [kept, by_signal_handler]);
    // The last slot is left for the next reader.
    assert_eq!((excerpt.first_index, excerpt.end_index()), (5, 8));
}

#[test]
fn a_reader_keeps_only_what_a_busy_writer_has_not_overtaken() {
    for (pace, at_least) in [(1, 16_000), (1000, 12_000), (3000, 1000), (8 << 14, 0)] {
        let writer = Writer::new(14);
        (0..20_000).for_each(|_| _ = writer.log_after(WRAP / 5000));
        writer.pace.set(pace);
        let times = times(&writer.excerpt());
        assert!(times.len() >= at_least, "{pace}: {}", times.len());
        assert!(times.windows(2).all(|pair| pair[1] - pair[0] == WRAP / 5000), "{pace}");
    }
}

#[test]
fn a_slot_of_an_unknown_kind_changes_no_time() {
    let writer = Writer::new(4);
    let first = writer.log_after(1);
    for kind in 12..16 {
        writer.store(Slot { tag: kind << KIND_SHIFT, rest: u64::MAX });
    }
    let second = writer.log_after(1);
    assert_eq!(times(&writer.excerpt()), [first, second]);
}

#[test]
fn a_new_ring_continues_with_the_newest_events_of_the_old_one() {
    let old = Writer::new(4);
    let logged = [1; 20].map(|pause| old.log_after(pause));
    for (log_slots, kept) in [(2, 4), (6, 16)] {
        let new = Writer::new(log_slots);
        new.start.borrow_mut().header.continue_from(&old.start.borrow().header);
        old.with_ring(|old| new.with_ring(|new| new.copy_from(old)));
        assert_eq!(times(&new.excerpt()), logged[20 - kept..]);
    }
}

#[test]
fn a_record_that_is_too_large_is_refused() {
    let append = |log_slots, length| {
        let writer = Writer::new(log_slots);
        writer.with_ring(|ring| {
            ring.append_record(RecordKind(1), RecordData::whole(&vec![0; length]), fetch_add)
        })
    };
    assert!(append(10, record::MAX_LENGTH) && !append(10, record::MAX_LENGTH + 1));
    assert!(append(3, 20) && !append(3, 21));
}

#[test]
fn a_ring_of_layout_1_has_its_slots_after_one_page_and_no_followed_calls() {
    let writer = Writer::new(4);
    writer.start.borrow_mut().header.as_mut_bytes()[120..].fill(0);
    let header = RingHeader::read(&writer, Place::default()).unwrap();
    assert_eq!(header.slot_place(1).address, 4096 + 16);
    assert!(header.read_followed(&writer).is_none());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_wrapped_ring_gives_its_whole_records_and_every_time(
        steps in prop::collection::vec((any::<u16>(), prop::collection::vec(any::<u8>(), 0..=180), 1..WRAP), 1..30),
    ) {
        let writer = Writer::new(6);
        let mut logged_times = Vec::new();
        let mut logged_records = Vec::new();
        for (kind, data, pause) in steps {
            let index = writer.start.borrow().header.head.load(Relaxed);
            prop_assert!(writer.with_ring(|ring| ring.append_record(RecordKind(kind), RecordData::whole(&data), fetch_add)));
            logged_records.push((index, kind, data));
            logged_times.push(writer.log_after(pause));
        }
        let excerpt = writer.excerpt();
        let found: Vec<(u64, u16, Vec<u8>)> = record::find_all(&excerpt.slots)
            .map(|it| (excerpt.first_index + it.position as u64, it.kind.0, it.data().collect()))
            .collect();
        logged_records.retain(|&(index, ..)| index >= excerpt.first_index);
        prop_assert_eq!(&found, &logged_records);
        let times = times(&excerpt);
        prop_assert!(times.len() >= found.len() && logged_times.ends_with(&times));
    }
}
