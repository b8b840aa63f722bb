//! Fitting a table's columns into a terminal.

pub const GUTTER: &str = "  ";
/// Columns of numbers are hidden before text shrinks below this.
const MIN_TEXT_WIDTH: usize = 12;
/// The same limit for the heading over numbers, which may hold an event's long name.
const MIN_HEADING_WIDTH: usize = 24;

/// The widths of what a column holds.
pub struct Column {
    pub heading: usize,
    pub cells: usize,
    pub has_text: bool,
}

impl Column {
    /// Its width when no text may be wider than `cap`. Numbers are never cut.
    fn capped(&self, cap: usize) -> usize {
        match self.has_text {
            true => self.heading.max(self.cells).min(cap),
            false => self.heading.min(cap.max(MIN_HEADING_WIDTH)).max(self.cells),
        }
    }
}

/// Narrows the widest text until a row fits, then hides empty columns and numbers from the right by
/// giving them no width. The first column of numbers always stays.
pub fn widths(columns: &[Column], limit: Option<usize>) -> Vec<usize> {
    let capped = |shown: &[bool], cap: usize| -> Vec<usize> {
        let width =
            |(column, &is_shown): (&Column, _)| if is_shown { column.capped(cap) } else { 0 };
        columns.iter().zip(shown).map(width).collect()
    };
    let mut shown = vec![true; columns.len()];
    let full_widths = capped(&shown, usize::MAX);
    let Some(limit) = limit else { return full_widths };
    let fits = |widths: &Vec<usize>| {
        let taken = widths.iter().filter(|&&width| width > 0).map(|width| width + GUTTER.len());
        taken.sum::<usize>() <= limit.saturating_add(GUTTER.len())
    };
    let mut numbers: Vec<usize> =
        (0..columns.len()).filter(|&index| !columns[index].has_text).collect();
    numbers.sort_by_key(|&index| columns[index].cells == 0);
    for &column in numbers.iter().skip(1).rev() {
        shown[column] = fits(&capped(&shown, MIN_TEXT_WIDTH));
    }
    let widest = full_widths.into_iter().max().unwrap_or(0).min(limit);
    (1..=widest).rev().map(|cap| capped(&shown, cap)).find(fits).unwrap_or(capped(&shown, 1))
}
