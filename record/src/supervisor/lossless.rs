//! Reading every event of a process, whose threads wait rather than overwrite one.

use std::collections::hash_map::Entry;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use funtrace_format::event::EventKind;
use funtrace_format::ring::{RingExcerpt, RingHeader};
use funtrace_format::supervisor::follow_limit;
use rustc_hash::FxHashMap;

use crate::process::{RingControl, Shared};

/// A ring is read as soon as this fraction of it is unread.
const UNREAD_FRACTION: u64 = 4;
/// Every ring that has anything unread is read this often.
const SWEEP_PERIOD: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct LosslessReader {
    /// By the offsets of their rings.
    controls: FxHashMap<u64, RingControl>,
    last_sweep: Option<Instant>,
}

impl LosslessReader {
    /// Copies the unread slots of the rings that are due into `excerpts`, reusing their memory, and
    /// resumes their threads. With `is_last` it copies all, and the threads never wait again.
    pub fn read(
        &mut self,
        process: &Shared,
        excerpts: &mut Vec<RingExcerpt>,
        is_last: bool,
    ) -> anyhow::Result<()> {
        let places = match process.current_header() {
            Some(header) => header.read_rings(process)?,
            None => Vec::new(),
        };
        let is_sweep = self.last_sweep.is_none_or(|last| last.elapsed() >= SWEEP_PERIOD);
        if is_sweep {
            self.last_sweep = Some(Instant::now());
            self.controls.retain(|offset, _| places.iter().any(|place| place.offset == *offset));
        }
        let mut filled = 0;
        for place in places {
            let Some(ring) = RingHeader::read(process, place) else { continue };
            let head = ring.head.load(Relaxed);
            let consumed = ring.consumed.load(Relaxed);
            let unread = head.saturating_sub(consumed);
            let is_waiting = head >= ring.limit.load(Relaxed);
            let is_due = is_last
                || is_waiting
                || unread * UNREAD_FRACTION >= ring.capacity()
                || (is_sweep && unread > 0);
            if !is_due {
                continue;
            }
            if filled == excerpts.len() {
                excerpts.push(RingExcerpt::default());
            }
            let excerpt = &mut excerpts[filled];
            if !excerpt.read_into(process, place, consumed)? {
                continue;
            }
            if !is_last {
                stop_at_unwritten_slot(excerpt, is_waiting);
            }
            if is_last || !excerpt.slots.is_empty() {
                filled += 1;
                self.resume(process, &ring, excerpt.end_index())?;
            }
        }
        excerpts.truncate(filled);
        if is_last {
            stop(process);
        }
        Ok(())
    }

    fn resume(&mut self, process: &Shared, ring: &RingHeader, consumed: u64) -> anyhow::Result<()> {
        let control = match self.controls.entry(ring.place.offset) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(RingControl::open(process, ring.place)?),
        };
        control.resume(consumed, follow_limit(consumed, ring.capacity()));
        Ok(())
    }
}

/// A hook that a signal handler has interrupted fills its slot later, so reading stops there. But
/// if that would leave the thread waiting for ever, the slot is given up.
fn stop_at_unwritten_slot(excerpt: &mut RingExcerpt, is_thread_waiting: bool) {
    match excerpt.slots.iter().position(|slot| slot.kind() == EventKind::Unwritten) {
        Some(0) if is_thread_waiting => {}
        Some(position) => excerpt.slots.truncate(position),
        None => {}
    }
}

/// Lets the process run on without a reader.
pub fn stop(process: &Shared) {
    // If this fails, its threads go on once we have exited.
    let _ = process.lift_ring_limits();
}
