//! Joins what several snapshots hold of one thread, so that each event is taken once.

use funtrace_format::clock::Ticks;
use funtrace_format::event::RingEvent;

use super::parse::Snapshot;
use super::piece::Piece;
use super::timeline::group_by;

/// All that a file has of one thread.
pub struct History<'a> {
    /// The latest piece that names the thread.
    pub named: &'a Piece<'a>,
    pub additions: Vec<Addition<'a>>,
    /// When the thread was last read, or ended.
    pub until: Ticks,
}

/// The events that a piece adds to those before it.
pub struct Addition<'a> {
    pub piece: &'a Piece<'a>,
    skipped: usize,
    /// The events after those skipped that are there only to say what the thread was in.
    unshown: usize,
    /// The time of its first event, if that does not follow on from an earlier one.
    pub fresh_start: Option<Ticks>,
    /// Until when the earlier pieces know the thread.
    pub known_until: Option<Ticks>,
}

impl Addition<'_> {
    pub fn events(&self) -> impl Iterator<Item = RingEvent> {
        let mut events = self.piece.events();
        events.by_ref().take(self.skipped + self.unshown).for_each(drop);
        events
    }

    pub fn unshown_events(&self) -> impl Iterator<Item = RingEvent> {
        self.piece.events().skip(self.skipped).take(self.unshown)
    }
}

/// The history of each thread of one process.
pub fn histories<'a>(snapshots: &[&'a Snapshot<'a>]) -> impl Iterator<Item = History<'a>> {
    threads(snapshots).into_iter().filter_map(join)
}

fn join(mut parts: Vec<Part>) -> Option<History> {
    let named =
        parts.iter().filter(|part| part.piece.id.is_some()).max_by_key(|part| part.until)?;
    let named = named.piece;
    parts.sort_by_key(|Part { piece, .. }| (piece.info.map(|info| info.first_index), piece.span()));
    let (mut additions, mut joined) = (Vec::new(), None::<Joined>);
    for part @ &Part { piece, cutoff, start, .. } in &parts {
        let too_old = piece.slots_before(cutoff);
        let seen = joined.and_then(|joined| joined.overlap(piece));
        let skipped = too_old.max(seen.unwrap_or(0)) as usize;
        let (mut fresh_start, mut unshown) = (None, 0);
        if seen.is_none_or(|seen| seen < too_old) {
            // A slot that holds no event has no time either.
            let first = piece.events().skip(skipped).find(|event| event.time != Ticks(0));
            let Some(first) = first else { continue };
            fresh_start = Some(first.time.max(start));
            unshown = (piece.slots_before(start) as usize).saturating_sub(skipped);
        }
        let known_until = joined.map(|joined| joined.until);
        additions.push(Addition { piece, skipped, unshown, fresh_start, known_until });
        joined = Some(joined.unwrap_or_default().extended_by(part));
    }
    Some(History { named, additions, until: joined?.until })
}

/// A piece, with what its snapshot says about it.
struct Part<'a> {
    piece: &'a Piece<'a>,
    cutoff: Ticks,
    start: Ticks,
    until: Ticks,
}

/// The parts of each thread.
fn threads<'a>(snapshots: &[&'a Snapshot<'a>]) -> Vec<Vec<Part<'a>>> {
    let parts = snapshots.iter().flat_map(|snapshot| {
        let (start, taken) = (snapshot.start(), snapshot.taken());
        snapshot.pieces.iter().map(move |piece| {
            let until = piece.info.map_or(taken, |info| info.until);
            Part { piece, cutoff: snapshot.cutoff, start, until }
        })
    });
    group_by(parts, |Part { piece, .. }| {
        piece.info.map(|info| info.serial).ok_or(piece.id.map(|id| (id.pid, id.tid)))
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
    /// How many of the piece's slots were taken already, or `None` if some are missing in between.
    fn overlap(&self, piece: &Piece) -> Option<u64> {
        match piece.info {
            Some(info) => self.end_index.checked_sub(info.first_index),
            None => Some(piece.slots_before(Ticks(self.last_event.0.saturating_add(1))))
                .filter(|&seen| seen > 0),
        }
    }

    fn extended_by(self, Part { piece, until, .. }: &Part) -> Joined {
        let end_index = piece.info.map_or(0, |info| info.first_index.saturating_add(piece.slots()));
        Joined {
            end_index: self.end_index.max(end_index),
            last_event: self.last_event.max(piece.span().map_or(Ticks(0), |(_, last)| last)),
            until: self.until.max(*until),
        }
    }
}
