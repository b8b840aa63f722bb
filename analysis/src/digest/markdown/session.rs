//! The sections of a summary file's digest.

use super::{BARS, Page, code, identity, millis, or_blank, value};
use crate::digest::session::{Interval, Session};
use crate::text::units::{count, counted, percent};

pub fn write(page: &mut Page, session: &Session) {
    let intervals = &session.intervals;
    let facts = [counted(intervals.len() as u64, "interval")]
        .into_iter()
        .chain(identity(&session.identity));
    page.add(facts.collect::<Vec<_>>().join(", ") + ".");
    let trend = |label: &str, measure: fn(&Interval) -> Option<f64>| {
        sparkline(&intervals.iter().map(measure).collect::<Vec<_>>())
            .map(|line| format!("- {label}: {line}"))
    };
    let p99 = trend("Frame p99", |interval| interval.measures.frame_ms?.p99);
    let gpu = trend("GPU busy per present", |interval| interval.measures.gpu_busy_ms_per_present);
    let trends: Vec<String> = p99.into_iter().chain(gpu).collect();
    if !trends.is_empty() {
        page.add(trends.join("\n"));
    }

    page.add("## Intervals");
    let headings = [
        "Interval:",
        "From:",
        "To:",
        "Presents:",
        "p50:",
        "p90:",
        "p99:",
        "max:",
        "GPU busy:",
        "Busiest worker",
        "Largest phase",
        "Events",
    ];
    page.table(headings, intervals.iter().map(row));
    if !session.identity_changes.is_empty() {
        page.add("## Identity changes");
        let rows = session.identity_changes.iter().map(|change| {
            [
                change.interval.to_string(),
                change.field.to_owned(),
                or_blank(change.from.as_ref(), value),
                value(&change.to),
            ]
        });
        page.table(["Interval:", "Field", "From", "To"], rows);
    }
}

fn row(interval: &Interval) -> [String; 12] {
    let measures = &interval.measures;
    let frame = measures.frame_ms.unwrap_or_default();
    let seconds = |seconds: f64| format!("{seconds:.1} s");
    [
        interval.interval.to_string(),
        or_blank(interval.interval_start_s, seconds),
        or_blank(interval.interval_end_s, seconds),
        or_blank(measures.presents, count),
        or_blank(frame.p50, millis),
        or_blank(frame.p90, millis),
        or_blank(frame.p99, millis),
        or_blank(frame.max, millis),
        or_blank(measures.gpu_busy_ms_per_present, millis),
        or_blank(interval.busiest_worker.as_ref(), |worker| {
            format!("{} {}", code(&worker.name), percent(worker.percent))
        }),
        or_blank(interval.largest_phase.as_ref(), |phase| {
            format!("{} {}", code(&phase.name), millis(phase.ms_per_frame))
        }),
        if measures.has_dropped() { "dropped" } else { "" }.to_owned(),
    ]
}

/// A bar for each value, from the least to the greatest, and a dot where one is missing.
fn sparkline(values: &[Option<f64>]) -> Option<String> {
    let known = || values.iter().flatten().copied();
    let least = known().reduce(f64::min)?;
    let most = known().reduce(f64::max)?;
    let top = BARS.len() - 1;
    let bar = |value: f64| {
        BARS[(((value - least) / (most - least) * top as f64).round() as usize).min(top)]
    };
    let bars: String = values.iter().map(|value| value.map_or('·', bar)).collect();
    Some(format!("`{bars}` {} to {}", millis(least), millis(most)))
}
