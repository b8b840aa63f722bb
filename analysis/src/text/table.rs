//! A table that can be written as aligned text, CSV, JSON or Markdown.

use std::cmp::Ordering;
use std::io::{self, Write};

use super::fit::{self, GUTTER};
use super::{Ink, Style, escape, units};
use crate::{Cost, Unit};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Markdown,
}

impl Format {
    /// Whether people read it, as opposed to programs.
    pub fn is_readable(self) -> bool {
        matches!(self, Format::Table | Format::Markdown)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Empty,
    /// Text that funtrace itself wrote.
    Text(String),
    /// Text from the user's program, which Markdown shows as code.
    Name(String),
    Count(u64),
    /// A number that is not an amount, such as a line's.
    Ordinal(u64),
    Cost(Cost, Unit),
    /// A cost with its sign, red if it grew and green if it shrank.
    Change(Cost, Unit),
    Percent(f64),
    PercentChange(f64),
}

impl Cell {
    /// A name that the input may lack.
    pub fn name(name: &str, format: Format) -> Cell {
        match name {
            "" if format.is_readable() => Cell::Text("[unknown]".to_owned()),
            _ => Cell::Name(name.to_owned()),
        }
    }

    pub fn readable(&self) -> String {
        match *self {
            Cell::Empty => String::new(),
            Cell::Text(ref text) | Cell::Name(ref text) => escape::terminal(text).into_owned(),
            Cell::Count(count) => units::count(count),
            Cell::Ordinal(number) => number.to_string(),
            Cell::Cost(cost, unit) => units::cost(cost, unit),
            Cell::Change(change, unit) => units::change(change, unit),
            Cell::Percent(percent) => units::percent(percent),
            Cell::PercentChange(percent) => units::percent_change(percent),
        }
    }

    /// The plain value in base units.
    pub fn number(&self) -> Option<Cost> {
        match *self {
            Cell::Empty | Cell::Text(_) | Cell::Name(_) => None,
            Cell::Count(count) | Cell::Ordinal(count) => Some(count.into()),
            Cell::Cost(cost, _) | Cell::Change(cost, _) => Some(cost),
            Cell::Percent(percent) | Cell::PercentChange(percent) => Some(Cost::from_f64(percent)),
        }
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Cell::Text(text) | Cell::Name(text) => Some(text),
            _ => None,
        }
    }

    /// Orders numbers first, from the largest, then text alphabetically, then empty cells.
    pub fn rank(&self, other: &Cell) -> Ordering {
        match (self, other) {
            (Cell::Percent(percent), Cell::Percent(other)) => other.total_cmp(percent),
            _ => (other.number().cmp(&self.number())).then_with(|| {
                (self.text().is_none(), self.text()).cmp(&(other.text().is_none(), other.text()))
            }),
        }
    }

    pub fn json(&self) -> String {
        self.number()
            .map(|number| number.to_string())
            .or(self.text().map(escape::json))
            .unwrap_or("null".to_owned())
    }

    fn csv(&self) -> String {
        self.number().map_or_else(
            || escape::spreadsheet(self.text().unwrap_or("")),
            |number| number.to_string(),
        )
    }

    fn markdown(&self) -> String {
        match self {
            Cell::Name(name) if !name.is_empty() => escape::markdown_code_cell(name),
            Cell::Text(text) => escape::markdown(text),
            _ => self.readable(),
        }
    }

    fn ink(&self) -> Option<Ink> {
        match (self, self.number()?.cmp(&Cost::ZERO)) {
            (Cell::Change(..) | Cell::PercentChange(_), Ordering::Greater) => Some(Ink::Red),
            (Cell::Change(..) | Cell::PercentChange(_), Ordering::Less) => Some(Ink::Green),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub cells: Vec<Cell>,
    /// Overrides the cells' own colours.
    pub ink: Option<Ink>,
}

#[derive(Clone, Debug, Default)]
pub struct Table {
    pub headings: Vec<String>,
    pub rows: Vec<Row>,
    /// CSV leaves the total out, because it would be summed with the rows.
    pub total: Option<Vec<Cell>>,
    /// More members for the JSON object, beside `total` and `rows`.
    pub facts: Vec<(&'static str, Cell)>,
}

impl Table {
    pub fn new(headings: impl IntoIterator<Item = impl Into<String>>) -> Table {
        Table { headings: headings.into_iter().map(Into::into).collect(), ..Table::default() }
    }

    pub fn push(&mut self, cells: Vec<Cell>) {
        self.rows.push(Row { cells, ink: None });
    }

    pub fn write(&self, out: &mut dyn Write, format: Format, style: Style) -> io::Result<()> {
        match format {
            Format::Table => self.write_aligned(out, style),
            Format::Csv => self.write_csv(out),
            Format::Json => self.write_json(out),
            Format::Markdown => self.write_markdown(out),
        }
    }

    /// The table as text, with any width and no colour.
    pub fn render(&self, format: Format) -> String {
        let mut text = Vec::new();
        self.write(&mut text, format, Style::default()).expect("writing to memory succeeds");
        String::from_utf8_lossy(&text).into_owned()
    }

    fn all_cells(&self) -> impl Iterator<Item = &Vec<Cell>> {
        self.rows.iter().map(|row| &row.cells).chain(&self.total)
    }

    fn is_text(&self, column: usize) -> bool {
        self.all_cells().all(|cells| cells[column].number().is_none())
    }

    fn write_aligned(&self, out: &mut dyn Write, style: Style) -> io::Result<()> {
        let is_text: Vec<bool> =
            (0..self.headings.len()).map(|column| self.is_text(column)).collect();
        let headings: Vec<Cell> = self.headings.iter().cloned().map(Cell::Text).collect();
        let columns = headings.iter().enumerate().map(|(column, heading)| {
            let cells = || self.all_cells().map(|cells| &cells[column]);
            let width = |cell: &Cell| escape::width(&cell.readable());
            let has_text = is_text[column] && cells().any(|cell| cell.text().is_some());
            fit::Column {
                heading: width(heading),
                cells: cells().map(width).max().unwrap_or(0),
                has_text,
            }
        });
        let widths = fit::widths(&columns.collect::<Vec<_>>(), style.width);
        let mut write_row = |cells: &[Cell], ink: Option<Ink>| {
            let mut line = String::new();
            for (column, cell) in cells.iter().enumerate().filter(|&(column, _)| widths[column] > 0)
            {
                let text = cell.readable();
                let text = escape::shorten(&text, widths[column]);
                let padding = " ".repeat(widths[column].saturating_sub(escape::width(&text)));
                let text = style.paint(ink.or(cell.ink()).filter(|_| !text.is_empty()), &text);
                line.extend(if is_text[column] {
                    [&text, &padding, GUTTER]
                } else {
                    [&padding, &text, GUTTER]
                });
            }
            writeln!(out, "{}", line.trim_end())
        };
        write_row(&headings, Some(Ink::Bold))?;
        for row in &self.rows {
            write_row(&row.cells, row.ink)?;
        }
        if let Some(total) = &self.total {
            write_row(total, Some(Ink::Bold))?;
        }
        Ok(())
    }

    fn write_markdown(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut write_row = |cells: Vec<String>| writeln!(out, "| {} |", cells.join(" | "));
        write_row(self.headings.iter().map(|heading| escape::markdown(heading)).collect())?;
        let alignment = |column| if self.is_text(column) { "---" } else { "---:" }.to_owned();
        write_row((0..self.headings.len()).map(alignment).collect())?;
        for row in &self.rows {
            write_row(row.cells.iter().map(Cell::markdown).collect())?;
        }
        let bold = |cell: &Cell| {
            if *cell == Cell::Empty { String::new() } else { format!("**{}**", cell.markdown()) }
        };
        if let Some(total) = &self.total {
            write_row(total.iter().map(bold).collect())?;
        }
        Ok(())
    }

    fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        // The csv crate hides the kind of an I/O error, and a closed pipe must be recognised.
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(self.headings.iter().map(|heading| escape::spreadsheet(heading)))?;
        for row in &self.rows {
            writer.write_record(row.cells.iter().map(Cell::csv))?;
        }
        writer.flush()?;
        out.write_all(writer.get_ref())
    }

    fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let member = |name: &str, cell: &Cell| format!("{}: {}", escape::json(name), cell.json());
        let object = |cells: &[Cell], keep: fn(&Cell) -> bool| {
            let members = self.headings.iter().zip(cells).filter(|(_, cell)| keep(cell));
            format!(
                "{{{}}}",
                members.map(|(name, cell)| member(name, cell)).collect::<Vec<_>>().join(", ")
            )
        };
        writeln!(out, "{{")?;
        for (name, cell) in &self.facts {
            writeln!(out, "  {},", member(name, cell))?;
        }
        if let Some(total) = &self.total {
            writeln!(out, "  \"total\": {},", object(total, |cell| cell.number().is_some()))?;
        }
        write!(out, "  \"rows\": [")?;
        for (index, row) in self.rows.iter().enumerate() {
            write!(
                out,
                "{}\n    {}",
                if index == 0 { "" } else { "," },
                object(&row.cells, |_| true)
            )?;
        }
        writeln!(out, "\n  ]\n}}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table() -> Table {
        let time = |nanos: u64| Cell::Cost(nanos.into(), Unit::Nanoseconds);
        let mut table = Table::new(["self", "calls", "function"]);
        table.push(vec![time(1500), Cell::Count(1200), Cell::Name("=operator|(a, \"b\")".into())]);
        table.total = Some(vec![time(1500), Cell::Empty, Cell::Text("total".into())]);
        table
    }

    #[test]
    fn each_format_keeps_names_as_text() {
        assert_eq!(
            table().render(Format::Csv),
            "self,calls,function\n1500,1200,\"'=operator|(a, \"\"b\"\")\"\n"
        );
        assert!(
            table()
                .render(Format::Markdown)
                .contains("| 1.50 µs | 1,200 | `=operator\\|(a, \"b\")` |")
        );
        let json: serde_json::Value = serde_json::from_str(&table().render(Format::Json)).unwrap();
        assert_eq!(json["rows"][0]["function"], "=operator|(a, \"b\")");
        assert_eq!(json["total"]["self"], 1500);
    }

    #[test]
    fn long_headings_and_empty_columns_fit_too() {
        let event = "self:cpu_core/event=0x3c,umask=0x00,period=100003/";
        let mut table = Table::new(["rate"; 30].into_iter().chain([event, "function"]));
        table.push(
            [vec![Cell::Empty; 30], vec![Cell::Count(1200)], vec![Cell::Name("f".into())]].concat(),
        );
        let mut text = Vec::new();
        table.write(&mut text, Format::Table, Style { width: Some(40), color: false }).unwrap();
        let expected =
            "rate  self:cpu_core/e…=100003/  function\n                         1,200  f\n";
        assert_eq!(String::from_utf8(text).unwrap(), expected);
    }

    #[test]
    fn tables_fit_the_terminal() {
        let at_width = |width| {
            let mut text = Vec::new();
            table()
                .write(&mut text, Format::Table, Style { width: Some(width), color: false })
                .unwrap();
            String::from_utf8(text).unwrap()
        };
        assert_eq!(
            at_width(30),
            "   self  calls  function\n1.50 µs  1,200  =operator…\"b\")\n1.50 µs         total\n"
        );
        assert!(
            (10..40).all(|width| at_width(width).lines().all(|line| escape::width(line) <= width))
        );
    }
}
