//! Ranges of time, sets of them, and how much they overlap.

use funtrace_decoder::trace::{Call, Nanos};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeRange {
    pub start: Nanos,
    pub end: Nanos,
}

impl TimeRange {
    pub fn of(call: &Call) -> TimeRange {
        TimeRange { start: call.start, end: call.end }
    }

    pub fn length(self) -> Nanos {
        self.end - self.start
    }

    pub fn middle(self) -> Nanos {
        self.start + Nanos(self.length().0 / 2)
    }

    /// The part inside `bounds`, which may be empty.
    pub fn clip(self, bounds: TimeRange) -> TimeRange {
        let start = self.start.max(bounds.start);
        TimeRange { start, end: self.end.min(bounds.end).max(start) }
    }

    pub fn overlaps(self, other: TimeRange) -> bool {
        self.start < other.end && other.start < self.end
    }
}

/// A union of time ranges.
#[derive(Debug, Default)]
pub struct TimeSet {
    /// Disjoint and in order, each with the total length of those before it.
    parts: Vec<(TimeRange, Nanos)>,
}

/// The ranges must be ordered by start.
impl FromIterator<TimeRange> for TimeSet {
    fn from_iter<I: IntoIterator<Item = TimeRange>>(ranges: I) -> TimeSet {
        let mut set = TimeSet::default();
        for range in ranges {
            match set.parts.last_mut() {
                Some((last, _)) if range.start <= last.end => last.end = last.end.max(range.end),
                _ => set.parts.push((range, set.length())),
            }
        }
        set
    }
}

impl TimeSet {
    pub fn length(&self) -> Nanos {
        self.parts.last().map_or(Nanos(0), |&(last, before)| before + last.length())
    }

    pub fn ranges(&self) -> impl Iterator<Item = TimeRange> {
        self.parts.iter().map(|&(range, _)| range)
    }

    /// All the time that is not in the set.
    pub fn complement(&self) -> TimeSet {
        let starts = [Nanos(0)].into_iter().chain(self.ranges().map(|range| range.end));
        let ends = self.ranges().map(|range| range.start).chain([Nanos(u64::MAX)]);
        starts.zip(ends).map(|(start, end)| TimeRange { start, end }).collect()
    }

    /// The parts of the set that are inside `bounds`.
    pub fn within(&self, bounds: TimeRange) -> impl Iterator<Item = TimeRange> {
        let first = self.parts.partition_point(|(part, _)| part.end <= bounds.start);
        let parts = self.parts[first..].iter().take_while(move |(part, _)| part.start < bounds.end);
        parts.map(move |(part, _)| part.clip(bounds))
    }

    /// How much of `bounds` is in the set.
    pub fn overlap(&self, bounds: TimeRange) -> Nanos {
        self.length_before(bounds.end) - self.length_before(bounds.start)
    }

    /// Like [`TimeSet::overlap`], but quicker for many short ranges that are asked about in order of start.
    pub fn overlap_cursor(&self) -> impl FnMut(TimeRange) -> Nanos {
        let mut ahead = &self.parts[..];
        move |bounds| {
            if ahead.first().is_some_and(|(part, _)| part.end <= bounds.start) {
                ahead = &ahead
                    [galloping_partition_point(ahead, |(part, _)| part.end <= bounds.start)..];
            }
            match ahead {
                [] => Nanos(0),
                [_, (second, _), ..] if second.start < bounds.end => self.overlap(bounds),
                [(first, _), ..] => first.clip(bounds).length(),
            }
        }
    }

    /// How much of the set lies before `time`.
    fn length_before(&self, time: Nanos) -> Nanos {
        let begun = &self.parts[..self.parts.partition_point(|(part, _)| part.start < time)];
        begun.last().map_or(Nanos(0), |&(last, before)| before + (last.end.min(time) - last.start))
    }
}

/// `partition_point`, for a point that is usually near the front.
fn galloping_partition_point<T>(items: &[T], is_leading: impl Fn(&T) -> bool) -> usize {
    let mut limit = 2;
    while items.get(limit).is_some_and(&is_leading) {
        limit *= 2;
    }
    items[..limit.min(items.len())].partition_point(is_leading)
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..Default::default()
    })]

    #[test]
    fn overlaps_agree_with_counting_nanoseconds(mut parts: Vec<(u8, u8)>, mut queries: Vec<(u8, u8)>) {
        let range = |&(start, length): &(u8, u8)| TimeRange {
            start: Nanos(u64::from(start) * 8),
            end: Nanos(u64::from(start) * 8 + u64::from(length % 40)),
        };
        parts.sort();
        queries.sort();
        let set: TimeSet = parts.iter().map(range).collect();
        let is_covered =
            |time: &u64| parts.iter().map(range).any(|part| (part.start.0..part.end.0).contains(time));
        let mut overlap_cursor = set.overlap_cursor();
        for query in queries.iter().map(range) {
            let counted = Nanos((query.start.0..query.end.0).filter(is_covered).count() as u64);
            assert_eq!((set.overlap(query), overlap_cursor(query)), (counted, counted));
        }
    }
}
