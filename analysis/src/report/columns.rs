//! The columns that a report can have.

use funtrace_decoder::probe::is_sampled;
use funtrace_decoder::trace::Nanos;

use super::rows::Row;
use super::{Report, ReportError};
use crate::filter::Field;
use crate::profile::EventId;
use crate::stats::Percentiles;
use crate::text::table::Cell;
use crate::{Cost, Profile, Unit};

/// Each kind of miss, with the event that it is a share of, as perf and callgrind name them.
pub(super) const BRANCH_MISSES: &[(&str, &str)] = &[
    ("branch-misses", "branches"),
    ("branch-misses", "branch-instructions"),
    ("Bcm", "Bc"),
    ("Bim", "Bi"),
];
pub(super) const CACHE_MISSES: &[(&str, &str)] = &[
    ("cache-misses", "cache-references"),
    ("L1-dcache-load-misses", "L1-dcache-loads"),
    ("LLC-load-misses", "LLC-loads"),
    ("I1mr", "Ir"),
    ("D1mr", "Dr"),
    ("D1mw", "Dw"),
    ("ILmr", "Ir"),
    ("DLmr", "Dr"),
    ("DLmw", "Dw"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Field(Field),
    Cost(Measure, EventId),
    Calls,
    P50,
    P90,
    P99,
    Max,
    Untimed,
    Note,
    Event,
    Depth,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    SelfCost,
    SelfPercent,
    Total,
    TotalPercent,
    /// The self cost of a kind of miss, as a share of the attempts.
    MissRate,
}

impl Measure {
    const ALL: [Measure; 5] = [
        Measure::SelfCost,
        Measure::SelfPercent,
        Measure::Total,
        Measure::TotalPercent,
        Measure::MissRate,
    ];

    fn name(self) -> &'static str {
        match self {
            Measure::SelfCost => "self",
            Measure::SelfPercent => "self%",
            Measure::Total => "total",
            Measure::TotalPercent => "total%",
            Measure::MissRate => "rate",
        }
    }
}

/// The event that `misses` is a share of.
pub(super) fn attempts(profile: &Profile, misses: EventId) -> Option<EventId> {
    let mut pairs = BRANCH_MISSES
        .iter()
        .chain(CACHE_MISSES)
        .filter(|(name, _)| *name == profile[misses].plain_name());
    pairs.find_map(|(_, attempts)| profile.find_event(attempts))
}

impl Column {
    pub const LATENCIES: [Column; 4] = [Column::P50, Column::P90, Column::P99, Column::Max];

    /// The columns that a name stands for: `self` is one for each of `events`, and `self:Ir` just
    /// one.
    pub fn parse(
        name: &str,
        profile: &Profile,
        events: &[EventId],
    ) -> Result<Vec<Column>, ReportError> {
        let (measure, event) = match name.split_once(':') {
            Some((measure, event)) => (measure, Some(event)),
            None => (name, None),
        };
        if let Some(measure) = Measure::ALL.into_iter().find(|known| known.name() == measure) {
            let events = match event {
                Some(event) => vec![profile.event_named(event)?],
                None => events.to_vec(),
            };
            return Ok(events.into_iter().map(|event| Column::Cost(measure, event)).collect());
        }
        let others = [Column::Untimed, Column::Note, Column::Event, Column::Depth];
        let plain = Field::ALL
            .map(Column::Field)
            .into_iter()
            .chain([Column::Calls])
            .chain(Column::LATENCIES)
            .chain(others);
        if let Some(column) = plain.clone().find(|column| column.name() == name) {
            return Ok(vec![column]);
        }
        let known: Vec<&str> =
            Measure::ALL.map(Measure::name).into_iter().chain(plain.map(Column::name)).collect();
        let event = profile
            .find_event(name)
            .ok_or(ReportError::Column { wanted: name.to_owned(), known: known.join(", ") })?;
        Ok(vec![Column::Cost(Measure::SelfCost, event)])
    }

    pub fn name(self) -> &'static str {
        match self {
            Column::Field(field) => field.name(),
            Column::Cost(measure, _) => measure.name(),
            Column::Calls => "calls",
            Column::P50 => "p50",
            Column::P90 => "p90",
            Column::P99 => "p99",
            Column::Max => "max",
            Column::Untimed => "untimed",
            Column::Note => "note",
            Column::Event => "event",
            Column::Depth => "depth",
        }
    }
}

impl Report<'_> {
    pub(super) fn heading(&self, column: Column) -> String {
        let Column::Cost(measure, event) = column else { return column.name().to_owned() };
        let name = &self.profile()[event].name;
        // Programs find the first event's name in the `event` column. People need it in the
        // heading.
        let is_implied = match (self.options.format.is_readable(), measure) {
            (false, _) => event == self.events[0],
            (true, Measure::SelfCost | Measure::MissRate) => {
                self.events == [event] && name == crate::CostEvent::TIME
            }
            (true, _) => self.events == [event],
        };
        if is_implied { measure.name().to_owned() } else { format!("{}:{name}", measure.name()) }
    }

    pub(super) fn cell(&self, row: &Row, depth: usize, column: Column) -> Cell {
        let profile = self.profile();
        let latency = |pick: fn(Percentiles) -> Nanos| {
            row.percentiles
                .map_or(Cell::Empty, |all| Cell::Cost(pick(all).into(), Unit::Nanoseconds))
        };
        let name = |name: &str| Cell::name(name, self.options.format);
        let percent =
            |part: Cost, whole: Cost| part.percent_of(whole).map_or(Cell::Empty, Cell::Percent);
        match column {
            Column::Field(Field::Function) => name(&profile[row.key.function]),
            Column::Field(Field::File) => name(&profile[row.key.file]),
            Column::Field(Field::Module) => name(&profile[row.key.module]),
            Column::Field(Field::Thread) => name(&profile[row.key.thread].label()),
            Column::Field(Field::Line) if row.key.line == 0 => Cell::Empty,
            Column::Field(Field::Line) => Cell::Ordinal(row.key.line.into()),
            Column::Cost(measure, event) => {
                let index = event.index();
                let unit = profile[event].unit();
                match (measure, row.totals.get(index)) {
                    (Measure::SelfCost, _) => Cell::Cost(row.self_costs[index], unit),
                    (Measure::SelfPercent, _) => {
                        percent(row.self_costs[index], self.event_totals[index])
                    }
                    (Measure::MissRate, _) => attempts(profile, event)
                        .map_or(Cell::Empty, |attempts| {
                            percent(row.self_costs[index], row.self_costs[attempts.index()])
                        }),
                    (Measure::Total, Some(&total)) => Cell::Cost(total, unit),
                    (Measure::TotalPercent, Some(&total)) => {
                        percent(total, self.event_totals[index])
                    }
                    (_, None) => Cell::Empty,
                }
            }
            Column::Calls if is_sampled(&profile[row.key.function]) => Cell::Empty,
            Column::Calls if profile.has_calls() => Cell::Count(row.calls),
            Column::P50 => latency(|all| all.p50),
            Column::P90 => latency(|all| all.p90),
            Column::P99 => latency(|all| all.p99),
            Column::Max => latency(|all| all.max),
            Column::Untimed if row.untimed == Some(0) && self.options.format.is_readable() => {
                Cell::Empty
            }
            Column::Untimed => row.untimed.map_or(Cell::Empty, Cell::Count),
            Column::Note if profile.culled.contains(&row.key.function) => {
                Cell::Text("culled".to_owned())
            }
            Column::Event => Cell::Name(profile[self.events[0]].name.clone()),
            Column::Depth => Cell::Count(depth as u64),
            Column::Calls | Column::Note => Cell::Empty,
        }
    }
}
