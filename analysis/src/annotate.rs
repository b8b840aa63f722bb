//! Source text with the cost of each line.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::filter::{Field, Selection};
use crate::profile::{EventId, IndexMap, Name};
use crate::report::{Grouping, Row};
use crate::text::{Ink, Style, escape, units};
use crate::{CallTree, Cost};

const TAB_STOP: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub event: EventId,
    /// A line whose self cost is this percentage of the whole is hot.
    pub threshold: f64,
    /// A line whose self cost is this percentage of the whole is very hot.
    pub very_hot: f64,
    /// The lines shown around each hot one. `None` shows whole files.
    pub context: Option<u32>,
    pub style: Style,
}

/// A source file that has costs.
pub struct File<'a> {
    pub path: &'a str,
    self_cost: Cost,
    lines: BTreeMap<u32, Row>,
}

impl File<'_> {
    pub fn last_line(&self) -> u32 {
        self.lines.keys().last().copied().unwrap_or(0)
    }
}

pub struct Annotation<'a> {
    tree: &'a CallTree,
    options: Options,
    whole: Cost,
    /// The files to show, the costliest first.
    pub files: Vec<File<'a>>,
    /// Whether any selected cost has a source line.
    pub has_lines: bool,
    /// The percentage of the cost that has no source line.
    pub unplaced: f64,
}

impl<'a> Annotation<'a> {
    pub fn new(tree: &'a CallTree, selection: &Selection, options: Options) -> Annotation<'a> {
        let profile = tree.profile();
        let event = options.event.index();
        let mut files: IndexMap<Name, File> = IndexMap::default();
        let mut unplaced = Cost::ZERO;
        for row in (Grouping { tree, selection, by: &[Field::Line], propagate: None }).rows() {
            if row.key.file == Name::UNKNOWN || row.key.line == 0 {
                unplaced += row.self_costs[event];
            } else if !row.totals[event].is_zero() {
                let new = || File {
                    path: &profile[row.key.file],
                    self_cost: Cost::ZERO,
                    lines: BTreeMap::new(),
                };
                let file = files.entry(row.key.file).or_insert_with(new);
                file.self_cost += row.self_costs[event];
                file.lines.insert(row.key.line, row);
            }
        }
        let whole = profile.total(options.event);
        let unplaced = unplaced.percent_of(whole).unwrap_or(0.0);
        let mut annotation = Annotation {
            tree,
            options,
            whole,
            files: Vec::new(),
            has_lines: !files.is_empty(),
            unplaced,
        };
        let is_shown =
            |file: &File| options.context.is_none() || annotation.hot_lines(file).next().is_some();
        let mut files: Vec<File> = files.into_values().filter(is_shown).collect();
        files.sort_by_key(|file| (Reverse(file.self_cost), file.path));
        annotation.files = files;
        annotation
    }

    fn share(&self, cost: Cost) -> f64 {
        cost.percent_of(self.whole).unwrap_or(0.0)
    }

    fn reaches(&self, row: &Row, percent: f64) -> bool {
        let cost = row.self_costs[self.options.event.index()];
        !cost.is_zero() && self.share(cost) >= percent
    }

    fn hot_lines<'b>(&'b self, file: &'b File) -> impl Iterator<Item = u32> + 'b {
        file.lines
            .iter()
            .filter(|(_, row)| self.reaches(row, self.options.threshold))
            .map(|(&line, _)| line)
    }

    /// The numbers of the lines to show, in order, for a source text of `length` lines.
    fn lines_to_show(&self, file: &File, length: u32) -> Vec<u32> {
        let mut shown = Vec::new();
        if let Some(context) = self.options.context {
            for hot in self.hot_lines(file) {
                let first = hot.saturating_sub(context).max(shown.last().copied().unwrap_or(1));
                shown.extend(first..=hot.saturating_add(context).min(length));
                if hot > length {
                    shown.push(hot);
                }
            }
        } else {
            shown.extend(1..=length);
            shown.extend(file.lines.keys());
        }
        shown.sort_unstable();
        shown.dedup();
        shown
    }

    /// Without `source`, or past its end, only the lines that have costs are listed.
    pub fn write_file(
        &self,
        out: &mut dyn Write,
        file: &File,
        source: Option<&str>,
    ) -> io::Result<()> {
        let profile = self.tree.profile();
        let style = self.options.style;
        let event = &profile[self.options.event];
        let text: Vec<&str> = source.unwrap_or_default().lines().collect();
        let shown = self.lines_to_show(file, u32::try_from(text.len()).unwrap_or(u32::MAX));

        let width = style.width.unwrap_or(usize::MAX);
        let summary = format!(
            ": {}, {} of all {}",
            units::cost(file.self_cost, event.unit()),
            units::percent(self.share(file.self_cost)),
            event.name
        );
        let path = escape::terminal(file.path);
        let summary = escape::terminal(&summary);
        let title = format!(
            "{}{summary}",
            escape::shorten(&path, width.saturating_sub(escape::width(&summary)).max(width / 2))
        );
        writeln!(out, "{}", style.paint(Some(Ink::Bold), &escape::truncate(&title, width)))?;

        // A timeline has costs and calls for whole functions, which are shown on their first lines.
        let has_calls = !profile.latencies.is_empty();
        let digits = shown.last().map_or(0, |last| last.to_string().len()).max("line".len());
        let mut write_line =
            |[cost, share, total, calls]: [&str; 4], mark: &str, number: &str, text: &str, ink| {
                let calls = if has_calls { format!(" {calls:>10}") } else { String::new() };
                let line = format!(
                    "{cost:>8} {share:>6} {total:>8}{calls} {mark:>2} {number:>digits$}  {text}"
                );
                writeln!(out, "{}", style.paint(ink, &escape::truncate(line.trim_end(), width)))
            };
        write_line(["self", "self%", "total", "calls"], "", "line", "", Some(Ink::Dim))?;
        for (index, &line) in shown.iter().enumerate() {
            if index > 0 && shown[index - 1] + 1 < line {
                write_line([""; 4], "", "⋮", "", Some(Ink::Dim))?;
            }
            let row = file.lines.get(&line);
            let (mark, ink) = match row.filter(|row| self.reaches(row, self.options.threshold)) {
                Some(row) if self.reaches(row, self.options.very_hot) => (">>", Some(Ink::Red)),
                Some(_) => (">", Some(Ink::Yellow)),
                None => ("", None),
            };
            let costs = row.map(|row| self.costs(row)).unwrap_or_default();
            let text = expand_tabs(text.get(line as usize - 1).unwrap_or(&""));
            write_line(
                costs.each_ref().map(String::as_str),
                mark,
                &line.to_string(),
                &escape::terminal(&text),
                ink,
            )?;
        }
        Ok(())
    }

    fn costs(&self, row: &Row) -> [String; 4] {
        let event = self.options.event.index();
        let unit = self.tree.profile()[self.options.event].unit();
        let total = units::cost(row.totals[event], unit);
        let calls = units::count(row.calls);
        match row.self_costs[event] {
            Cost::ZERO => [String::new(), String::new(), total, calls],
            cost => [units::cost(cost, unit), units::percent(self.share(cost)), total, calls],
        }
    }
}

fn expand_tabs(line: &str) -> String {
    let mut expanded = String::new();
    let mut column = 0;
    for character in line.chars() {
        if character == '\t' {
            let blanks = TAB_STOP - column % TAB_STOP;
            expanded.push_str(&" ".repeat(blanks));
            column += blanks;
        } else {
            expanded.push(character);
            column += 1;
        }
    }
    expanded
}
