//! Where the cost went, as a table.

mod columns;
mod histogram;
mod propagation;
mod rows;

use funtrace_decoder::probe::is_sampled;

use crate::filter::{Field, Selection};
use crate::profile::{EventId, NoSuchEvent};
use crate::text::Ink;
use crate::text::table::{self, Cell, Format, Table};
use crate::{CallTree, Cost, CostEvent, Profile};
use columns::{BRANCH_MISSES, CACHE_MISSES, Column, Measure, attempts};
pub use histogram::histogram;
pub use propagation::Propagation;
pub use rows::{Grouping, Key, Row};

/// Deeper rows give their depth as a number, so that runaway recursion stays linear in size.
const MAX_INDENT: usize = 512;

/// The default is every function, the largest self cost first.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub format: Format,
    pub by: Vec<Field>,
    pub columns: Vec<String>,
    /// The names of the events to show, or `all`.
    pub events: Vec<String>,
    pub branches: bool,
    pub caches: bool,
    pub sort: Option<String>,
    pub reverse: bool,
    pub top: Option<usize>,
    pub total_only: bool,
    /// The number of levels of callees to show under each row.
    pub depth: usize,
    /// How many callers up a cost counts towards totals. `None` means all of them.
    pub propagate: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error(transparent)]
    Event(#[from] NoSuchEvent),
    #[error("there is no column `{wanted}`; the columns are {known}")]
    Column { wanted: String, known: String },
    #[error(
        "the input has no {kind} events, only {known}; `funtrace sample` and callgrind's --{kind}-sim=yes record them"
    )]
    NoMisses { kind: &'static str, known: String },
    #[error("a histogram needs a timeline, and this input has no durations")]
    NoTimeline,
    #[error("no call of `{0}` was seen from start to end")]
    NoTimedCall(String),
}

pub struct Report<'a> {
    tree: &'a CallTree,
    options: &'a Options,
    /// The events shown. The first is the one that `self` and `total` mean.
    events: Vec<EventId>,
    /// The whole profile's cost, by event.
    event_totals: Vec<Cost>,
    pub table: Table,
    /// The number of rows beyond `Options::top`.
    pub hidden_rows: usize,
}

impl<'a> Report<'a> {
    pub fn new(
        tree: &'a CallTree,
        selection: &'a Selection,
        options: &'a Options,
    ) -> Result<Report<'a>, ReportError> {
        let profile = tree.profile();
        let mut report = Report {
            tree,
            options,
            events: chosen_events(profile, options)?,
            event_totals: profile.events().map(|event| profile.total(event)).collect(),
            table: Table::default(),
            hidden_rows: 0,
        };
        let parse = |name: &String| Column::parse(name, profile, &report.events);
        let columns = options.columns.iter().map(parse).collect::<Result<Vec<_>, _>>()?.concat();
        let by_self = Column::Cost(Measure::SelfCost, report.events[0]);
        let sort = options.sort.as_ref().map(parse).transpose()?.map(|columns| columns[0]);

        // A field that is shown or sorted by must be grouped by too, or its rows would mix values.
        let mut by = if options.by.is_empty() && !columns.iter().any(is_field) {
            vec![Field::Function]
        } else {
            options.by.clone()
        };
        by.extend(columns.iter().chain(&sort).filter_map(|column| {
            if let Column::Field(field) = column { Some(*field) } else { None }
        }));
        let propagation = options.propagate.map(|levels| Propagation::new(tree, levels));
        let grouping = Grouping { tree, selection, by: &by, propagate: propagation.as_ref() };
        let mut rows = grouping.rows();
        let columns = report.all_columns(columns, &by, &rows);
        report.table = Table::new(columns.iter().map(|&column| report.heading(column)));
        report.table.total = Some(report.total_cells(&rows, &columns));
        report.table.facts.push(("event", report.cell(&Row::default(), 0, Column::Event)));
        if options.total_only {
            // CSV has no total line, so there the total becomes the only row.
            if options.format == Format::Csv
                && let Some(total) = report.table.total.take()
            {
                report.table.push(total);
            }
            return Ok(report);
        }

        report.sort(&mut rows, sort.unwrap_or(by_self), by[0]);
        if let Some(top) = options.top {
            report.hidden_rows = rows.len().saturating_sub(top);
            rows.truncate(top);
        }
        let by_total = Column::Cost(Measure::Total, report.events[0]);
        // Each row comes with its depth, and whether it is the last of its siblings.
        let mut pending: Vec<_> = rows.into_iter().rev().map(|row| (row, 0, false)).collect();
        let mut is_last_sibling = Vec::new();
        while let Some((row, depth, is_last)) = pending.pop() {
            is_last_sibling.resize(depth, is_last);
            if let Some(own_flag) = is_last_sibling.last_mut() {
                *own_flag = is_last;
            }
            report.push(&row, &is_last_sibling, &columns);
            if depth < options.depth {
                let mut callees = grouping.callees(&row);
                report.sort(&mut callees, sort.unwrap_or(by_total), by[0]);
                let from_end = callees.into_iter().rev().enumerate();
                pending.extend(from_end.map(|(index, callee)| (callee, depth + 1, index == 0)));
            }
        }
        Ok(report)
    }

    fn profile(&self) -> &'a Profile {
        self.tree.profile()
    }

    /// The events that the input has and the table does not show.
    pub fn hidden_events(&self) -> impl Iterator<Item = &CostEvent> {
        self.profile()
            .events()
            .filter(|event| !self.events.contains(event))
            .map(|event| &self.profile()[event])
    }

    /// Chooses the columns if the user did not, and adds those that say what each row is.
    fn all_columns(&self, chosen: Vec<Column>, by: &[Field], rows: &[Row]) -> Vec<Column> {
        let is_readable = self.options.format.is_readable();
        let fields = by.iter().flat_map(|&field| {
            if field == Field::Line { vec![Field::File, field] } else { vec![field] }
        });
        let mut fields: Vec<Column> = fields.map(Column::Field).collect();
        if self.options.depth > 0 && !is_readable {
            fields.push(Column::Depth);
        }
        let all = match (chosen.is_empty(), is_readable) {
            (true, true) => [self.default_measures(by, rows), fields].concat(),
            (true, false) => [fields, self.default_measures(by, rows)].concat(),
            (false, _) => [chosen, fields].concat(),
        };
        let mut unique = Vec::new();
        for column in all {
            if !unique.contains(&column) {
                unique.push(column);
            }
        }
        unique
    }

    fn default_measures(&self, by: &[Field], rows: &[Row]) -> Vec<Column> {
        use Measure::*;
        let profile = self.profile();
        let is_readable = self.options.format.is_readable();
        let counts_calls = profile[self.events[0]].name == CostEvent::CALLS;
        let mut columns = Vec::new();
        for &event in &self.events {
            let measures: &[Measure] = match (is_readable, self.events.len()) {
                (false, _) => &[SelfCost, Total],
                (true, 1) if counts_calls => &[SelfCost, SelfPercent],
                (true, 1) => &[SelfCost, SelfPercent, Total, TotalPercent],
                (true, _) if attempts(profile, event).is_some() => &[SelfCost, MissRate],
                (true, _) => &[SelfCost],
            };
            columns.extend(measures.iter().map(|&measure| Column::Cost(measure, event)));
        }
        let is_timeline =
            !profile.latencies.is_empty() || profile[self.events[0]].name == CostEvent::TIME;
        let is_by_function = by.contains(&Field::Function);
        let has_own_calls =
            profile.has_calls() && !by.contains(&Field::Line) && !(is_readable && counts_calls);
        if is_timeline || has_own_calls {
            columns.push(Column::Calls);
        }
        if is_timeline && (is_by_function || !is_readable) {
            columns.extend(Column::LATENCIES);
            if rows.iter().any(|row| row.untimed > Some(0)) {
                columns.push(Column::Untimed);
            }
        }
        if is_by_function && !profile.culled.is_empty() {
            columns.push(Column::Note);
        }
        if self.options.format == Format::Csv {
            columns.push(Column::Event);
        }
        columns
    }

    fn sort(&self, rows: &mut Vec<Row>, column: Column, field: Field) {
        let order = [column, Column::Cost(Measure::Total, self.events[0]), Column::Field(field)];
        let mut ranked: Vec<([Cell; 3], Row)> =
            rows.drain(..).map(|row| (order.map(|by| self.cell(&row, 0, by)), row)).collect();
        ranked.sort_by(|(left, _), (right, _)| {
            // Other numbers are sorted from the largest, but line numbers from the smallest.
            let is_reversed = self.options.reverse != (column == Column::Field(Field::Line));
            let is_comparable = left[0] != Cell::Empty && right[0] != Cell::Empty;
            let first = if is_reversed && is_comparable {
                right[0].rank(&left[0])
            } else {
                left[0].rank(&right[0])
            };
            first.then_with(|| left[1].rank(&right[1])).then_with(|| left[2].rank(&right[2]))
        });
        rows.extend(ranked.into_iter().map(|(_, row)| row));
    }

    /// Adds a row to the table. `is_last_sibling` has a flag for each level down to the row.
    fn push(&mut self, row: &Row, is_last_sibling: &[bool], columns: &[Column]) {
        let mut cells: Vec<Cell> =
            columns.iter().map(|&column| self.cell(row, is_last_sibling.len(), column)).collect();
        if self.options.format.is_readable()
            && let Some((&is_last, outer)) = is_last_sibling.split_last()
            && let Some(label) = label_column(columns)
        {
            let line = |&is_last: &bool| if is_last { "   " } else { "│  " };
            let mut lines: String = outer.iter().take(MAX_INDENT).map(line).collect();
            if outer.len() > MAX_INDENT {
                lines += &format!("[depth {}] ", is_last_sibling.len());
            }
            let connector = if is_last { "└─" } else { "├─" };
            cells[label] = Cell::Name(format!("{lines}{connector} {}", cells[label].readable()));
        }
        let ink = (self.options.depth > 0 && is_last_sibling.is_empty()).then_some(Ink::Bold);
        self.table.rows.push(table::Row { cells, ink });
    }

    fn total_cells(&self, rows: &[Row], columns: &[Column]) -> Vec<Cell> {
        // The time of a sampled row is in a traced one too.
        let measured = rows.iter().filter(|row| !is_sampled(&self.profile()[row.key.function]));
        let self_cost =
            |event: EventId| measured.clone().map(|row| row.self_costs[event.index()]).sum();
        let sum = Row {
            self_costs: self.profile().events().map(self_cost).collect(),
            calls: rows.iter().fold(0, |sum, row| row.calls.saturating_add(sum)),
            untimed: rows.iter().filter_map(|row| row.untimed).reduce(u64::saturating_add),
            ..Row::default()
        };
        let cell = |(at, &column): (usize, &Column)| match column {
            _ if Some(at) == label_column(columns) => Cell::Text("total".to_owned()),
            Column::Field(_) | Column::Depth => Cell::Empty,
            _ => self.cell(&sum, 0, column),
        };
        columns.iter().enumerate().map(cell).collect()
    }
}

fn is_field(column: &Column) -> bool {
    matches!(column, Column::Field(_))
}

/// The column that holds the tree's lines and the word "total".
fn label_column(columns: &[Column]) -> Option<usize> {
    columns.iter().position(|column| is_field(column) && *column != Column::Field(Field::Line))
}

fn chosen_events(profile: &Profile, options: &Options) -> Result<Vec<EventId>, ReportError> {
    let mut events = crate::profile::IndexSet::default();
    for name in &options.events {
        match profile.event_named(name) {
            Err(_) if name == "all" => events.extend(profile.events()),
            event => {
                events.insert(event?);
            }
        }
    }
    for (wanted, kind, pairs) in
        [(options.branches, "branch", BRANCH_MISSES), (options.caches, "cache", CACHE_MISSES)]
    {
        if wanted {
            let misses: Vec<EventId> =
                pairs.iter().filter_map(|(misses, _)| profile.find_event(misses)).collect();
            if misses.is_empty() {
                return Err(ReportError::NoMisses { kind, known: profile.event_names() });
            }
            events.extend(&misses);
            // Callgrind's six kinds of cache miss are as much as a terminal holds.
            if misses.len() <= 3 || !options.format.is_readable() {
                events.extend(misses.iter().filter_map(|&misses| attempts(profile, misses)));
            }
        }
    }
    if events.is_empty() {
        // Programs get every event, so that a report read back has lost none.
        let wants_all = !options.format.is_readable() && options.columns.is_empty();
        events.extend(profile.events().take(if wants_all { usize::MAX } else { 1 }));
    }
    Ok(events.into_iter().collect())
}
