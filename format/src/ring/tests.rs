//! Reading a ring that a stand-in for the hook writes, also while it is being read.

use alloc::vec;
use core::cell::{Cell, RefCell};

use zerocopy::FromZeros;

use super::*;
use crate::slot::{
    ADDRESS_SHIFT, DEADLINE_STEP, KIND_SHIFT, LAP_BITS, TSC_HIGH_BITS, WINDOW_SHIFT,
};

/// The time after which the bits that a slot has of the TSC come round again.
const WRAP: u64 = 1 << (u32::BITS + TSC_HIGH_BITS);
const START: u64 = 12345 * WRAP + 678;

/// Each event's address is its time, cut short, so that one put together from two shows.
struct Writer {
    header: RefCell<RingHeader>,
    slots: RefCell<Vec<Slot>>,
    now: Cell<u64>,
    /// How many events it logs whenever slots are read.
    pace: Cell<u64>,
}

fn address_at(time: u64) -> u64 {
    time % (1 << 47)
}

impl Writer {
    fn new(log_slots: u32) -> Writer {
        let header = RingHeader { log_slots, ..RingHeader::new_zeroed() };
        header.deadline.store((START >> u32::BITS) as u32 + DEADLINE_STEP, Relaxed);
        let slots = vec![Slot::default(); 1 << log_slots].into();
        Writer { header: header.into(), slots, now: START.into(), pace: 0.into() }
    }

    fn reserve(&self) -> u64 {
        self.header.borrow().head.fetch_add(1, Relaxed)
    }

    fn store(&self, slot: Slot) {
        let (index, header) = (self.reserve(), self.header.borrow());
        self.slots.borrow_mut()[(index % header.capacity()) as usize] =
            slot.at(index, header.log_slots);
    }

    /// Returns the event's time.
    fn log_after(&self, ticks: u64) -> u64 {
        let time = self.now.get() + ticks;
        self.now.set(time);
        let (high, deadline) = (time >> u32::BITS, self.header.borrow().deadline.load(Relaxed));
        if high as u32 >= deadline {
            self.store(Slot::deadline(deadline, high as u32 + DEADLINE_STEP));
            self.header.borrow().deadline.store(high as u32 + DEADLINE_STEP, Relaxed);
        }
        let tag = address_at(time) << ADDRESS_SHIFT
            | (EventKind::Enter as u64) << KIND_SHIFT
            | 1 << WINDOW_SHIFT
            | (high % (1 << TSC_HIGH_BITS)) << LAP_BITS;
        self.store(Slot { tag, rest: time % (1 << u32::BITS) });
        time
    }

    fn excerpt(&self) -> RingExcerpt {
        RingExcerpt::read(self, Place::default(), 0).unwrap().unwrap()
    }
}

impl ProcessMemory for Writer {
    fn read(&self, place: Place, into: &mut [u8]) -> Option<()> {
        let Some(at) = (place.address as usize).checked_sub(SLOTS_OFFSET) else {
            let mut header = self.header.borrow_mut();
            into.copy_from_slice(&header.as_mut_bytes()[place.address as usize..][..into.len()]);
            return Some(());
        };
        (0..self.pace.get()).for_each(|_| _ = self.log_after(WRAP / 5000));
        into.copy_from_slice(&self.slots.borrow().as_bytes()[at..][..into.len()]);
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

#[test]
fn times_stay_whole_however_long_a_thread_idles() {
    let pauses = [1, WRAP / 2 - 1, 1, WRAP, 7, 3 * WRAP + 5, WRAP / 3, WRAP / 3, 1000 * WRAP, 2];
    for log_slots in [1, 2, 3, 6] {
        let (writer, mut logged) = (Writer::new(log_slots), Vec::new());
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
