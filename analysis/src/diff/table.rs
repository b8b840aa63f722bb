//! A diff as a table and as a sentence.

use super::{Change, Diff, Status};
use crate::text::table::{Cell, Format, Row, Table};
use crate::text::{Ink, units};

#[derive(Clone, Copy, Debug, Default)]
pub struct TableOptions {
    pub format: Format,
    /// Whether to list unchanged functions, and every change within the noise.
    pub all: bool,
    pub percent_only: bool,
    pub top: Option<usize>,
}

/// A readable table shows this many of the changes within the noise.
const NOISY_ROWS: usize = 5;

impl Diff {
    /// Formats for people list the changes within the noise last. CSV and JSON are ordered by the
    /// size of the change alone, and the `status` column tells the two kinds apart.
    pub fn table(&self, options: TableOptions) -> Table {
        let is_readable = options.format.is_readable();
        let listed = self
            .functions
            .iter()
            .filter(|(_, change)| options.all || change.status != Status::Unchanged);
        let mut listed: Vec<&(String, Change)> = listed.collect();
        let changed = listed.len();
        if is_readable {
            listed.sort_by_key(|(_, change)| !change.is_beyond_noise());
            let beyond_noise = listed.partition_point(|(_, change)| change.is_beyond_noise());
            listed.truncate(if options.all { usize::MAX } else { beyond_noise + NOISY_ROWS });
        }
        listed.truncate(options.top.unwrap_or(usize::MAX));

        let total_label = Cell::Text("total".to_owned());
        let mut table = Table::new(
            self.cells(Cell::Empty, &self.total, options).into_iter().map(|(heading, _)| heading),
        );
        let cells = |name: Cell, change: &Change| {
            self.cells(name, change, options).into_iter().map(|(_, cell)| cell).collect()
        };
        for (name, change) in &listed {
            let ink = (!change.is_beyond_noise()).then_some(Ink::Dim);
            table.rows.push(Row { cells: cells(Cell::name(name, options.format), change), ink });
        }
        if is_readable && listed.len() < changed {
            let mut cells = vec![Cell::Empty; table.headings.len() - 1];
            cells.push(Cell::Text(format!(
                "and {} more",
                units::count((changed - listed.len()) as u64)
            )));
            table.rows.push(Row { cells, ink: Some(Ink::Dim) });
        }
        table.total = Some(cells(total_label, &self.total));
        table.facts = vec![
            ("event", Cell::Name(self.event.name.clone())),
            ("base_runs", Cell::Count(self.base_runs as u64)),
            ("new_runs", Cell::Count(self.new_runs as u64)),
        ];
        table
    }

    fn cells(
        &self,
        name: Cell,
        change: &Change,
        options: TableOptions,
    ) -> Vec<(&'static str, Cell)> {
        let unit = self.event.unit();
        let is_readable = options.format.is_readable();
        let mut cells = Vec::new();
        if !options.percent_only {
            cells.push(("base", Cell::Cost(change.base, unit)));
            cells.push(("new", Cell::Cost(change.new, unit)));
            cells.push(("change", Cell::Change(change.change(), unit)));
        }
        cells.push(("percent", change.percent().map_or(Cell::Empty, Cell::PercentChange)));
        if options.percent_only {
            cells.push((
                "of_total",
                change
                    .change()
                    .percent_of(self.total.base)
                    .map_or(Cell::Empty, Cell::PercentChange),
            ));
        } else if self.total.noise.is_some() || !is_readable {
            cells
                .push(("noise", change.noise.map_or(Cell::Empty, |noise| Cell::Cost(noise, unit))));
        }
        let is_plain = is_readable && change.status == Status::Changed;
        cells.push((
            "status",
            if is_plain { Cell::Empty } else { Cell::Text(change.status.words().to_owned()) },
        ));
        // For people the name comes last, where a long one does not push the numbers aside.
        cells.insert(if is_readable { cells.len() } else { 0 }, ("function", name));
        cells
    }

    /// One sentence, such as:
    /// `Total time grew by 12.0% (+1.20 ms), beyond the noise of ±80.0 µs (8 and 8 runs).`
    pub fn summary(&self) -> String {
        let total = &self.total;
        let unit = self.event.unit();
        let amount = units::change(total.change(), unit);
        let direction = if total.new > total.base { "grew" } else { "shrank" };
        let outcome = match total.percent() {
            _ if total.status == Status::Unchanged => "did not change".to_owned(),
            Some(percent) => format!("{direction} by {} ({amount})", units::percent(percent.abs())),
            None => format!("grew from nothing ({amount})"),
        };
        let noise =
            total.noise.map_or("; one run a side cannot show the noise".to_owned(), |noise| {
                let side = if total.is_beyond_noise() { "beyond" } else { "within" };
                format!(
                    ", {side} the noise of ±{} ({} and {} runs)",
                    units::cost(noise, unit),
                    self.base_runs,
                    self.new_runs
                )
            });
        format!("Total {} {outcome}{noise}.", self.event.name)
    }
}
