//! How one function's latencies are spread.

use funtrace_decoder::trace::Nanos;

use super::ReportError;
use crate::filter::is_function;
use crate::text::table::{Cell, Format, Table};
use crate::{Profile, Unit};

const BAR_CELLS: u64 = 40;

/// A row for each power of two of nanoseconds, from the fastest call to the slowest.
pub fn histogram(profile: &Profile, function: &str, format: Format) -> Result<Table, ReportError> {
    let chosen = profile
        .latencies
        .iter()
        .filter(|((_, frame), _)| is_function(&profile[profile[*frame].function], function));
    let mut counts = [0u64; u64::BITS as usize + 1];
    let mut untimed = 0u64;
    for (_, latencies) in chosen {
        for (duration, count) in latencies.durations.counts() {
            let bucket = u64::BITS - duration.0.leading_zeros();
            counts[bucket as usize] += count;
        }
        untimed = untimed.saturating_add(latencies.untimed);
    }
    let (Some(first), Some(last)) =
        (counts.iter().position(|&count| count > 0), counts.iter().rposition(|&count| count > 0))
    else {
        let is_timeline =
            profile.latencies.values().any(|latencies| !latencies.durations.is_empty());
        return Err(if is_timeline || untimed > 0 {
            ReportError::NoTimedCall(function.to_owned())
        } else {
            ReportError::NoTimeline
        });
    };
    let calls: u64 = counts.iter().sum();
    let tallest = counts.into_iter().fold(1, u64::max);
    let bound = |bucket: usize| {
        Cell::Cost(
            Nanos(u64::try_from((1u128 << bucket) / 2).unwrap_or(u64::MAX)).into(),
            Unit::Nanoseconds,
        )
    };

    let mut table = Table::new(
        ["from", "below", "calls", "calls%"].into_iter().chain(format.is_readable().then_some("")),
    );
    for (bucket, &count) in counts.iter().enumerate().take(last + 1).skip(first) {
        let bar = Cell::Text("█".repeat((count * BAR_CELLS).div_ceil(tallest) as usize));
        let cells = [
            bound(bucket),
            bound(bucket + 1),
            Cell::Count(count),
            Cell::Percent(100.0 * count as f64 / calls as f64),
        ];
        table.push(cells.into_iter().chain(format.is_readable().then_some(bar)).collect());
    }
    let label = Cell::Text(if untimed == 0 {
        "total".to_owned()
    } else {
        format!("total, without {untimed} untimed")
    });
    let total = [Cell::Empty, Cell::Empty, Cell::Count(calls), Cell::Empty];
    table.total = Some(total.into_iter().chain(format.is_readable().then_some(label)).collect());
    table.facts =
        vec![("function", Cell::Name(function.to_owned())), ("untimed", Cell::Count(untimed))];
    Ok(table)
}
