//! Joins what several snapshots hold of one thread, so that each event is taken once.

use funtrace_format::chunk::RingInfo;
use funtrace_format::clock::Ticks;
use funtrace_format::event::RingEvent;

use super::parse::Snapshot;
use super::ring_copy::RingCopy;
use super::timeline::group_by;

/// All that a file has of one thread.
pub struct History<'a> {
    /// The latest copy that names the thread.
    pub named: &'a RingCopy<'a>,
    pub additions: Vec<Addition<'a>>,
    /// When the thread was last read, or ended.
    pub until: Ticks,
}

/// The events that one copy of the ring adds to those before it.
pub struct Addition<'a> {
    pub copy: &'a RingCopy<'a>,
    /// The number of leading events that an earlier copy had, or that are too old.
    skipped: usize,
    /// The number of events after those that only tell which calls were open. They are not shown.
    unshown: usize,
    /// The time of its first event, if that does not follow on from an earlier one.
    pub fresh_start: Option<Ticks>,
    /// The time up to which the earlier copies cover the thread.
    pub known_until: Option<Ticks>,
}

impl Addition<'_> {
    /// The number of the copy's events that come before [`Addition::events`].
    pub fn left_out(&self) -> usize {
        self.skipped + self.unshown
    }

    pub fn events(&self) -> impl Iterator<Item = RingEvent> {
        let mut events = self.copy.events();
        // `Iterator::skip` would add a test for every later event.
        events.by_ref().take(self.left_out()).for_each(drop);
        events
    }

    pub fn unshown_events(&self) -> impl Iterator<Item = RingEvent> {
        self.copy.events().skip(self.skipped).take(self.unshown)
    }
}

/// The history of each thread of one process.
pub fn histories<'a>(snapshots: &[&'a Snapshot<'a>]) -> impl Iterator<Item = History<'a>> {
    threads(snapshots).into_iter().filter_map(join)
}

fn join(mut parts: Vec<Part>) -> Option<History> {
    let named = parts.iter().filter(|part| part.copy.id.is_some()).max_by_key(|part| part.until)?;
    let named = named.copy;
    // The events that a copy does not show may reach back into another copy, which does show them.
    parts.sort_by_cached_key(|&Part { copy, start, .. }| {
        let first_shown =
            |info: RingInfo| info.first_index.saturating_add(copy.slots_before(start));
        (copy.info.map(first_shown), start, copy.span())
    });
    let mut additions = Vec::new();
    let mut joined: Option<Joined> = None;
    for part @ &Part { copy, cutoff, start, .. } in &parts {
        let too_old = copy.slots_before(cutoff);
        let seen = joined.and_then(|joined| joined.overlap(copy));
        let skipped = too_old.max(seen.unwrap_or(0)) as usize;
        let mut fresh_start = None;
        let mut unshown = 0;
        if seen.is_none_or(|seen| seen < too_old) {
            // A slot that holds no event has no time either.
            let first = copy.events().skip(skipped).find(|event| event.time != Ticks(0));
            let Some(first) = first else { continue };
            fresh_start = Some(first.time.max(start));
            unshown = (copy.slots_before(start) as usize).saturating_sub(skipped);
        }
        let known_until = joined.map(|joined| joined.until);
        additions.push(Addition { copy, skipped, unshown, fresh_start, known_until });
        joined = Some(joined.unwrap_or_default().extended_by(part));
    }
    Some(History { named, additions, until: joined?.until })
}

/// A copy of a ring, with what its snapshot says about it.
struct Part<'a> {
    copy: &'a RingCopy<'a>,
    cutoff: Ticks,
    start: Ticks,
    until: Ticks,
}

/// The parts of each thread.
fn threads<'a>(snapshots: &[&'a Snapshot<'a>]) -> Vec<Vec<Part<'a>>> {
    let parts = snapshots.iter().flat_map(|snapshot| {
        let start = snapshot.start();
        let taken = snapshot.taken();
        snapshot.copies.iter().map(move |copy| {
            let until = copy.info.map_or(taken, |info| info.until);
            Part { copy, cutoff: snapshot.cutoff, start, until }
        })
    });
    group_by(parts, |Part { copy, .. }| {
        copy.info.map(|info| info.serial).ok_or(copy.id.map(|id| (id.pid, id.tid)))
    })
}

/// How far a thread's events have been taken.
#[derive(Clone, Copy, Default)]
struct Joined {
    end_index: u64,
    last_event: Ticks,
    until: Ticks,
}

impl Joined {
    /// How many of the copy's slots were taken already, or `None` if some are missing in between.
    fn overlap(&self, copy: &RingCopy) -> Option<u64> {
        match copy.info {
            Some(info) => self.end_index.checked_sub(info.first_index),
            None => {
                let seen = copy.slots_before(Ticks(self.last_event.0.saturating_add(1)));
                (seen > 0).then_some(seen)
            }
        }
    }

    fn extended_by(self, Part { copy, until, .. }: &Part) -> Joined {
        let end_index = copy.info.map_or(0, |info| info.first_index.saturating_add(copy.slots()));
        Joined {
            end_index: self.end_index.max(end_index),
            last_event: self.last_event.max(copy.span().map_or(Ticks(0), |(_, last)| last)),
            until: self.until.max(*until),
        }
    }
}
