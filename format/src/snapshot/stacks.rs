//! The words of threads' stacks from which the decoder finds the calls that are older than the rings.
//!
//! A thread keeps running, so its stack is read both before and after its ring, and the decoder
//! trusts only the frames that stayed. Only addresses of code and of the stack itself reach the
//! file, so none of the program's data does.

use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use funtrace_arch::{ADDRESS_BITS, PAGE_SIZE};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Snapshot;
use crate::buffer::{Append, OutOfMemory, push, zeroed};
use crate::chunk;
use crate::modules::segments;
use crate::registry::{Place, ProcessMemory, RegistryHeader};
use crate::ring::{RingExcerpt, RingHeader};

/// How much of a stack is read, from its newest event upwards.
const MAX_BYTES: u64 = 128 << 10;
/// Reading starts this far below that event, to take in what its function has pushed.
const BYTES_BELOW: u64 = 512;
/// How many words that may be addresses are kept from one reading.
const MAX_WORDS: usize = 4096;
/// How many of the newest slots are searched for an event.
const NEWEST_SLOTS: u64 = 32;
/// If a ring has turned over since the first reading, a frame may have gone and come back unseen.
/// One that comes and goes so often is all but sure to be missing from one of this many more.
const EXTRA_READINGS: usize = 16;
const MAX_TRIES: usize = 4 * EXTRA_READINGS;
/// Linux maps nothing below 64 KiB.
const ADDRESSES: Range<u64> = 1 << 16..1 << ADDRESS_BITS;
const WORD: usize = size_of::<u64>();

/// A record of `STACKWRD`. An address has one for each other value that it was seen to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct StackWord {
    pub address: u64,
    /// What it held just after the ring was copied.
    pub value: u64,
    /// What it held in another reading, or 0 if that was data.
    pub other_value: u64,
}

/// The stacks of the living threads whose rings have overwritten some events. They are read from a
/// [`ProcessMemory`] that can read any address.
#[derive(Default)]
pub struct Stacks(Vec<Stack>);

struct Stack {
    serial: u64,
    ring: Place,
    /// When the ring's head gets here, it may no longer reach back to the first reading.
    turnover: u64,
    addresses: Range<u64>,
    first: Reading,
    words: Vec<StackWord>,
}

/// The words that may be addresses, each after its own address.
type Reading = Vec<(u64, u64)>;

impl Stacks {
    /// Reads the stacks before and after `copy_rings`. Events that are cut from the end of those
    /// copies must not have left any frame that the rest are in. If memory runs out, there are no stacks.
    pub fn around<T>(
        process: &impl ProcessMemory,
        registry: Place,
        copy_rings: impl FnOnce() -> T,
    ) -> (T, Stacks) {
        let mut stacks = Stacks::begin(process, registry).unwrap_or_default();
        let copies = copy_rings();
        stacks.0.retain_mut(|stack| stack.finish(process).is_ok());
        stacks.0.sort_unstable_by_key(|stack| stack.serial);
        (copies, stacks)
    }

    /// Whether a thread's stack is read. A ring that is half full may wrap before it is copied.
    pub fn are_wanted_for(ring: &RingHeader) -> bool {
        ring.exited().is_none()
            && (ring.head.load(Relaxed) >= ring.capacity() / 2 || ring.first_index > 0)
    }

    fn begin(process: &impl ProcessMemory, registry: Place) -> Result<Stacks, OutOfMemory> {
        let mut stacks = Stacks::default();
        let Some(header) = RegistryHeader::read(process, registry) else { return Ok(stacks) };
        for ring in header.read_rings(process)? {
            if let Some(stack) = Stack::begin(process, &header, ring)? {
                push(&mut stacks.0, stack)?;
            }
        }
        Ok(stacks)
    }

    /// Keeps the stacks of the threads with these serial numbers.
    pub fn retain(&mut self, serials: &[u64]) {
        self.0.retain(|stack| serials.contains(&stack.serial));
    }

    pub fn try_clone(&self) -> Result<Stacks, OutOfMemory> {
        let mut copy = Stacks::default();
        for stack in &self.0 {
            let mut words = Vec::new();
            words.try_reserve_exact(stack.words.len())?;
            words.extend_from_slice(&stack.words);
            let addresses = stack.addresses.clone();
            push(&mut copy.0, Stack { addresses, first: Vec::new(), words, ..*stack })?;
        }
        Ok(copy)
    }
}

impl Stack {
    fn begin(
        process: &impl ProcessMemory,
        registry: &RegistryHeader,
        ring: Place,
    ) -> Result<Option<Stack>, OutOfMemory> {
        let header = RingHeader::read(process, ring).filter(Stacks::are_wanted_for);
        let Some(header) = header else { return Ok(None) };
        let head = header.head.load(Relaxed);
        let newest = RingExcerpt::read(process, ring, head.saturating_sub(NEWEST_SLOTS))?;
        let windows = registry.windows();
        let events = newest.iter().flat_map(|excerpt| excerpt.events(&windows));
        let Some(event) = events.filter(|event| event.stack != 0).last() else { return Ok(None) };
        let start = event.stack.saturating_sub(BYTES_BELOW);
        let first = read(process, start..start.saturating_add(MAX_BYTES))?;
        let end = first.last().map_or(start, |&(address, _)| address + WORD as u64);
        let turnover = head.saturating_add(header.capacity() / 2);
        let serial = header.serial;
        Ok(Some(Stack { serial, ring, turnover, addresses: start..end, first, words: Vec::new() }))
    }

    fn finish(&mut self, process: &impl ProcessMemory) -> Result<(), OutOfMemory> {
        let main = read(process, self.addresses.clone())?;
        let first = core::mem::take(&mut self.first);
        self.compare(&main, &first)?;
        if self.head(process).is_none_or(|head| head >= self.turnover) {
            self.compare_while_running(process, &main)?;
        }
        self.words.sort_unstable();
        self.words.dedup();
        Ok(())
    }

    fn head(&self, process: &impl ProcessMemory) -> Option<u64> {
        RingHeader::read(process, self.ring).map(|ring| ring.head.into_inner())
    }

    /// A thread that has lost its CPU looks the same in every reading, which proves nothing. So if
    /// it does not move often enough, no word is trusted.
    fn compare_while_running(
        &mut self,
        process: &impl ProcessMemory,
        main: &Reading,
    ) -> Result<(), OutOfMemory> {
        let mut moves = 0;
        for _ in 0..MAX_TRIES {
            let head = self.head(process);
            self.compare(main, &read(process, self.addresses.clone())?)?;
            moves += usize::from(self.head(process) != head);
            if moves == EXTRA_READINGS {
                return Ok(());
            }
        }
        self.words.clear();
        Ok(())
    }

    /// The first comparison adds every word, and a later one those that have changed.
    fn compare(&mut self, main: &Reading, other: &Reading) -> Result<(), OutOfMemory> {
        let is_first = self.words.is_empty();
        for &(address, value) in main {
            let position = other.binary_search_by_key(&address, |&(address, _)| address);
            let other_value = position.map_or(0, |position| other[position].1);
            if is_first || other_value != value {
                push(&mut self.words, StackWord { address, value, other_value })?;
            }
        }
        Ok(())
    }
}

/// Stops at the first page that cannot be read, which as a rule is the one after the stack.
fn read(process: &impl ProcessMemory, addresses: Range<u64>) -> Result<Reading, OutOfMemory> {
    let mut page: Vec<u64> = zeroed(PAGE_SIZE / WORD)?;
    let mut reading = Reading::new();
    let mut address = addresses.start;
    while address < addresses.end && reading.len() < MAX_WORDS {
        let words = &mut page[address as usize % PAGE_SIZE / WORD..];
        if process.read(Place::at(address), words.as_mut_bytes()).is_none() {
            break;
        }
        for &value in &*words {
            if ADDRESSES.contains(&value) {
                push(&mut reading, (address, value))?;
            }
            address = address.saturating_add(WORD as u64);
        }
    }
    Ok(reading)
}

/// Appends `STACKWRD` if the thread has lost events, and has words that can be trusted.
pub(super) fn write(
    snapshot: &Snapshot,
    thread: &RingExcerpt,
    out: &mut Vec<u8>,
) -> Result<(), OutOfMemory> {
    let stacks = &snapshot.stacks.0;
    let position = stacks.binary_search_by_key(&thread.serial, |stack| stack.serial);
    let Some(stack) = position.ok().map(|position| &stacks[position]) else { return Ok(()) };
    // A call that began while tracing was off has no entry either, and yet is not old.
    let oldest = thread.events(&[0; _]).find(|event| event.time.0 != 0);
    if thread.first_index == 0
        || !oldest.is_some_and(|event| snapshot.header.has_recorded_since(event.time))
    {
        return Ok(());
    }
    let mut wanted = Vec::new();
    push(&mut wanted, stack.addresses.clone())?;
    for segment in segments(&snapshot.modules).filter(|segment| segment.is_loaded()) {
        push(&mut wanted, segment.start..segment.end)?;
    }
    let is_wanted = |value: u64| wanted.iter().any(|addresses| addresses.contains(&value));
    chunk::write_with(out, chunk::STACKWRD, |out| {
        stack.words.iter().filter(|word| is_wanted(word.value)).try_for_each(|&word| {
            let other_value = if is_wanted(word.other_value) { word.other_value } else { 0 };
            out.put(&StackWord { other_value, ..word })
        })
    })
}
