//! Reading every event of a process, whose threads wait rather than overwrite one.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::{Duration, Instant};

use funtrace_arch::PAGE_SIZE;
use funtrace_format::event::EventKind;
use funtrace_format::registry;
use funtrace_format::ring::{self, RingExcerpt};
use funtrace_format::supervisor::follow_limit;
use memmap2::{MmapOptions, MmapRaw};
use rustc_hash::FxHashMap;
use rustix::thread::futex;

use crate::process::Shared;

/// A ring is read when this share of it is unread, and otherwise only now and then.
const FULL_ENOUGH: u64 = 4;
const LONGEST_DELAY: Duration = Duration::from_millis(50);

/// The first page of a ring or a registry, mapped so that its atomics can be written.
struct MappedPage(MmapRaw);

impl MappedPage {
    fn new(process: &Shared, offset: u64) -> std::io::Result<MappedPage> {
        MmapOptions::new().offset(offset).len(PAGE_SIZE).map_raw(&process.memfd).map(MappedPage)
    }

    fn header<T: zerocopy::FromBytes>(&self) -> &T {
        const { assert!(size_of::<T>() <= PAGE_SIZE) };
        // SAFETY: the page is mapped and aligned, any bytes are a `T`, and we use only its atomics.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

#[derive(Default)]
pub struct Follower {
    /// By the offsets of their rings.
    pages: FxHashMap<u64, MappedPage>,
    last_round: Option<Instant>,
}

impl Follower {
    /// Copies the unread slots of the rings that are due into `excerpts`, whose memory is used
    /// again, and lets their threads go on. With `is_last` it takes all, and lets them go for good.
    pub fn read(
        &mut self,
        process: &Shared,
        excerpts: &mut Vec<RingExcerpt>,
        is_last: bool,
    ) -> anyhow::Result<()> {
        let is_round = self.last_round.is_none_or(|last| last.elapsed() >= LONGEST_DELAY);
        let places = process
            .current_header()
            .map(|header| header.read_rings(process))
            .transpose()?
            .unwrap_or_default();
        if is_round {
            self.last_round = Some(Instant::now());
            self.pages.retain(|offset, _| places.iter().any(|place| place.offset == *offset));
        }
        let mut filled = 0;
        for place in places {
            let Some(ring) = ring::RingHeader::read(process, place) else { continue };
            let (head, consumed) = (ring.head.load(Relaxed), ring.consumed.load(Relaxed));
            let (unread, is_waiting) =
                (head.saturating_sub(consumed), head >= ring.limit.load(Relaxed));
            if !(is_last
                || is_waiting
                || unread * FULL_ENOUGH >= ring.capacity()
                || (is_round && unread > 0))
            {
                continue;
            }
            excerpts.resize_with(excerpts.len().max(filled + 1), RingExcerpt::default);
            let excerpt = &mut excerpts[filled];
            if !excerpt.read_into(process, place, consumed)? {
                continue;
            }
            // A hook that a signal handler has interrupted will still fill its slot, as a rule.
            if let Some(unwritten) =
                excerpt.slots.iter().position(|slot| slot.kind() == EventKind::Unwritten)
                && !(is_last || (is_waiting && unwritten == 0))
            {
                excerpt.slots.truncate(unwritten);
            }
            if is_last || !excerpt.slots.is_empty() {
                filled += 1;
                let page = self
                    .pages
                    .remove(&place.offset)
                    .map_or_else(|| MappedPage::new(process, place.offset), Ok)?;
                let_go_on(page.header(), excerpt.end_index(), ring.capacity());
                self.pages.insert(place.offset, page);
            }
        }
        excerpts.truncate(filled);
        if is_last {
            stop_following(process);
        }
        Ok(())
    }
}

fn let_go_on(ring: &ring::RingHeader, consumed: u64, capacity: u64) {
    ring.limit.store(follow_limit(consumed, capacity), Release);
    ring.consumed.store(consumed, Release);
    ring.limit_moves.fetch_add(1, Release);
    let _ = futex::wake(&ring.limit_moves, futex::Flags::empty(), 1);
}

/// Threads that wait notice this within moments.
pub fn stop_following(process: &Shared) {
    if let Ok(page) = MappedPage::new(process, process.header.place.offset) {
        page.header::<registry::RegistryHeader>().followed.store(0, Release);
    }
}

/// Waits a little after a busy round and longer after each idle one.
#[derive(Default)]
pub struct Pace(Duration);

impl Pace {
    const SHORTEST: Duration = Duration::from_micros(50);
    const LONGEST: Duration = Duration::from_millis(1);

    pub fn next(&mut self, was_busy: bool) -> Duration {
        self.0 = if was_busy {
            Duration::ZERO
        } else {
            (self.0 * 3 / 2).clamp(Pace::SHORTEST, Pace::LONGEST)
        };
        self.0
    }
}
