//! The registry's records of what is culled.

use std::time::Duration;

use funtrace_format::chunk::Culling;
use funtrace_format::clock::Ticks;
use funtrace_format::modules::segments;

/// A record that ended this long ago may give way to a new one. At worst, a ring that still reaches
/// back to it then shows one call of the function with a guessed end.
pub const KEEP_ENDED_RECORDS: Duration = Duration::from_secs(60);

/// The positions for `count` new records, if there is room. The table grows only while no record
/// has ended before `long_ago`. Once it is full, the records that ended first give way.
pub fn free_positions(
    records: &[Culling],
    capacity: usize,
    long_ago: Ticks,
    count: usize,
) -> Option<Vec<usize>> {
    let mut ended: Vec<usize> =
        (0..records.len()).filter(|&position| records[position].until != Ticks::NEVER).collect();
    ended.sort_by_key(|&position| records[position].until);
    let (old, recent) =
        ended.split_at(ended.partition_point(|&position| records[position].until < long_ago));
    let all = old.iter().copied().chain(records.len()..capacity).chain(recent.iter().copied());
    let positions: Vec<usize> = all.take(count).collect();
    (positions.len() == count).then_some(positions)
}

/// The position of each open record whose module the table shows to be unloaded, and when that was.
/// The module has all its hooks again if it is loaded anew.
pub fn outlived(records: &[Culling], module_table: &[u8]) -> Vec<(usize, Ticks)> {
    let gone: Vec<_> = segments(module_table).filter(|segment| !segment.is_loaded()).collect();
    let open = records.iter().enumerate().filter(|(_, record)| record.until == Ticks::NEVER);
    open.filter_map(|(position, record)| {
        let there = gone.iter().filter(|segment| segment.contains(record.address));
        let end = there.map(|segment| segment.gone).filter(|&gone| gone >= record.from).min()?;
        Some((position, end))
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use funtrace_format::modules::Segment;

    use super::*;

    #[test]
    fn old_records_give_way_first_and_open_ones_never() {
        let records = [Ticks(90), Ticks::NEVER, Ticks(20), Ticks(10), Ticks(80)]
            .map(|until| Culling { until, ..Culling::default() });
        assert_eq!(free_positions(&records, 7, Ticks(50), 6), Some(vec![3, 2, 5, 6, 4, 0]));
        assert_eq!(free_positions(&records, 7, Ticks(50), 7), None);
    }

    #[test]
    fn a_record_ends_with_the_load_that_it_was_made_for() {
        let mut table = Vec::new();
        for gone in [Ticks::NEVER, Ticks(200), Ticks(100)] {
            let segment =
                Segment { start: 16, end: 32, file_offset: 0, gone, build_id: &[], path: b"p" };
            segment.write(&mut table).unwrap();
        }
        let records = [(20, 50), (20, 150), (20, 250), (40, 50)].map(|(address, from)| Culling {
            address,
            from: Ticks(from),
            until: Ticks::NEVER,
        });
        assert_eq!(outlived(&records, &table), [(0, Ticks(100)), (1, Ticks(200))]);
    }
}
