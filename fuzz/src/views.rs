//! Checks that every view of a profile is well formed, and that they agree on its cost.

use funtrace_analysis::annotate::{self, Annotation};
use funtrace_analysis::diff::{Diff, Status, TableOptions};
use funtrace_analysis::filter::{Field, Filter};
use funtrace_analysis::flame::{Side, flame};
use funtrace_analysis::profile::EventId;
use funtrace_analysis::report::{Options, Report, histogram};
use funtrace_analysis::text::table::{Format, Table};
use funtrace_analysis::text::{Style, escape};
use funtrace_analysis::{CallTree, Cost, Profile};

use crate::output::{check_json, check_markdown, check_svg, check_terminal};

const WIDTH: usize = 60;
const STYLE: Style = Style { width: Some(WIDTH), color: false };

/// A profile as a command sees it.
pub struct View {
    tree: CallTree,
    selection: funtrace_analysis::filter::Selection,
}

impl View {
    pub fn new(mut profile: Profile, filter: &Filter) -> View {
        let selection = filter.apply(&mut profile);
        View { tree: CallTree::new(profile), selection }
    }

    pub fn report(&self, options: &Options) -> Table {
        Report::new(&self.tree, &self.selection, options).unwrap().table
    }

    fn side(&self) -> Side<'_> {
        Side { tree: &self.tree, event: EventId::default(), runs: 1 }
    }
}

pub fn check_views(profile: Profile) {
    let own_code = Filter { own_code: true, ..Filter::default() };
    let all = View::new(profile.clone(), &Filter::default());
    let own = View::new(profile.clone(), &own_code);
    if adds_up_exactly(&profile) {
        check_totals(&all, profile.total(EventId::default()));
        check_totals(&own, profile.total(EventId::default()));
        check_reading_back(&all);
    }
    check_tables(&all);
    check_annotation(&all);
    check_diffs(profile, own.tree.profile().clone());
    check_svg(&flame("", own.side(), Some(all.side())).svg);
}

/// Sums saturate near 10^29, and then their order matters.
fn adds_up_exactly(profile: &Profile) -> bool {
    let costs = profile.events().flat_map(|event| {
        profile.nodes().map(move |node| profile.self_cost(node, event).to_f64().abs())
    });
    let corrections = profile.total_corrections.values().map(|cost| cost.to_f64().abs());
    costs.chain(corrections).sum::<f64>() < 1e28
}

fn check_totals(view: &View, whole: Cost) {
    for field in Field::ALL {
        let table =
            view.report(&Options { by: vec![field], columns: vec!["self".into()], ..csv() });
        let sum: Cost = table.rows.iter().filter_map(|row| row.cells[0].number()).sum();
        assert_eq!(sum, whole, "by {field:?}");
    }
}

fn check_reading_back(view: &View) {
    // The reader trims the names of events, as spreadsheets pad them.
    let profile = view.tree.profile();
    let mut events = profile.events().map(|event| &profile[event].name);
    if events.any(|name| name.is_empty() || name.trim() != name) {
        return;
    }
    for by in [vec![Field::Function], vec![Field::Line, Field::Module, Field::Thread]] {
        let options = Options { by, ..csv() };
        let written = view.report(&options).render(Format::Csv);
        let read = crate::load(written.as_bytes()).unwrap_or_else(|| panic!("{written:?}"));
        let again = View::new(read.into_profile(), &Filter::default()).report(&options);
        if !again.rows.is_empty() {
            assert_eq!(again.render(Format::Csv), written);
        }
    }
}

fn check_tables(view: &View) {
    let tree = |format| Options { format, depth: 2, top: Some(3), ..Options::default() };
    check_table(&view.report(&tree(Format::Table)));
    check_table(&view.report(&Options { propagate: Some(1), ..tree(Format::Json) }));
    let profile = view.tree.profile();
    let function = profile.nodes().next().map_or("", |node| &profile[view.tree.function(node)]);
    if let Ok(table) = histogram(profile, function, Format::Table) {
        check_table(&table);
    }
}

fn check_table(table: &Table) {
    check_json(&table.render(Format::Json));
    check_markdown(&table.render(Format::Markdown));
    let mut text = Vec::new();
    table.write(&mut text, Format::Table, STYLE).unwrap();
    check_fit(text);
}

fn check_fit(text: Vec<u8>) {
    let text = String::from_utf8(text).unwrap();
    check_terminal(&text);
    assert!(text.lines().all(|line| escape::width(line) <= WIDTH), "{text}");
}

fn check_annotation(view: &View) {
    let options = annotate::Options {
        event: EventId::default(),
        threshold: 1.0,
        very_hot: 10.0,
        context: Some(2),
        style: STYLE,
    };
    let annotation = Annotation::new(&view.tree, &view.selection, options);
    let mut text = Vec::new();
    for file in &annotation.files {
        annotation.write_file(&mut text, file, Some("one\n\ttwo\nthree")).unwrap();
    }
    check_fit(text);
}

fn check_diffs(profile: Profile, other: Profile) {
    let diff = |base, new| Diff::of_profiles(base, new, None, &Filter::default()).unwrap();
    let same = diff(vec![profile.clone()], vec![profile.clone()]);
    assert!(same.functions.iter().all(|(_, change)| change.status == Status::Unchanged));

    let changed = diff(vec![profile.clone(), other.clone()], vec![other; 2]);
    check_table(&changed.table(TableOptions { top: Some(5), ..TableOptions::default() }));
    check_svg(&changed.plot(5));
}

fn csv() -> Options {
    Options { format: Format::Csv, ..Options::default() }
}
