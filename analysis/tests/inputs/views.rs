//! Report options, diffs and annotations.

use funtrace_analysis::annotate::{self, Annotation};
use funtrace_analysis::diff::{Diff, TableOptions};
use funtrace_analysis::filter::Field;
use funtrace_analysis::report::histogram;
use funtrace_analysis::text::Style;

use crate::*;

fn filtered(input: &str, filter: Filter) -> Vec<String> {
    report_with(load(input), &filter, &columns("self")).lines().skip(1).map(str::to_owned).collect()
}

#[test]
fn a_table_shows_callees_as_a_tree() {
    let options =
        Options { depth: 2, top: Some(1), sort: Some("total".into()), ..Options::default() };
    let expected = "\
self:samples   self%   total  total%  function
           0    0.0%  102.78  100.0%  main
           0    0.0%   56.78   55.2%  ├─ walk
           0    0.0%   56.78   55.2%  │  └─ walk
          12   11.7%      46   44.8%  └─ parse file (a.py:3)
          34   33.1%      34   33.1%     └─ read
      102.78  100.0%                  total
";
    assert_eq!(report_with(load(COLLAPSED), &Filter::default(), &options), expected);
}

#[test]
fn propagation_stops_after_so_many_callers() {
    let totals = |levels| {
        rows(
            load("a;b;b;c 1\na;b 2"),
            Options { propagate: Some(levels), sort: Some("function".into()), ..columns("total") },
        )
    };
    assert_eq!(totals(0), ["0,a", "2,b", "1,c"]);
    assert_eq!(totals(2), ["2,a", "3,b", "1,c"]);
    assert_eq!(totals(3), ["3,a", "3,b", "1,c"]);
}

#[test]
fn deep_stacks_take_no_quadratic_time_or_space() {
    const DEPTH: usize = 50_000;
    let names: Vec<String> = (0..DEPTH).map(|level| format!("f{level}")).collect();
    let propagated = Options { propagate: Some(DEPTH - 2), ..columns("total") };
    let totals = rows(load(names.join(";") + " 1"), propagated);
    assert_eq!(totals.iter().filter(|row| row.starts_with("0,")).collect::<Vec<_>>(), ["0,f0"]);

    let tree = Options { depth: 600, format: Format::Table, ..columns("total") };
    let tree = rows(load(["f"; 600].join(";") + " 1"), tree);
    assert!(tree[599].ends_with("[depth 599] └─ f") && tree[599].len() == tree[598].len());
}

#[test]
fn rows_sort_either_way_or_give_way_to_the_total() {
    assert_eq!(
        rows(load("a 2\nb 3\nc 1"), Options { reverse: true, ..columns("self") }),
        ["1,c", "2,a", "3,b"]
    );
    assert_eq!(
        rows(load("a 2\nb 3\nc 1"), Options { total_only: true, ..columns("self") }),
        ["6,total"]
    );
}

#[test]
fn branches_show_misses_and_their_rate() {
    let table = report_with(
        load(CALLGRIND),
        &Filter::default(),
        &Options { branches: true, ..Options::default() },
    );
    assert_eq!(
        words(&table)[..10],
        words("self:Bcm rate:Bcm self:Bc calls function 2 25.0% 8 4 shared")
    );
}

#[test]
fn filters_choose_rows() {
    let when = |conditions: &str| Filter {
        conditions: words(conditions).iter().map(|text| text.parse().unwrap()).collect(),
        ..Filter::default()
    };
    assert_eq!(filtered(CHROME, when("thread=render")), ["2000,draw"]);
    assert_eq!(
        filtered(CALLGRIND, when("function=left function=shared file!=b.h")),
        ["250,shared", "30,left"]
    );
    assert_eq!(filtered(CALLGRIND, when("line=a.c:20 module=app")), ["30,left"]);
    let sources = Filter { sources: vec!["./src/io".into()], ..Filter::default() };
    assert_eq!(
        filtered("f (/p/src/io/a.c:1) 1\ng (/p/src/iostat.c:1) 2", sources),
        ["1,f (/p/src/io/a.c:1)"]
    );
    let patterns = Filter {
        include: vec!["t$".parse().unwrap()],
        exclude: vec!["^l".parse().unwrap()],
        ..Filter::default()
    };
    assert_eq!(filtered(CALLGRIND, patterns), ["10,right"]);
}

#[test]
fn own_code_takes_the_time_of_libraries() {
    let stacks = "_start;main;void std::sort<int>(int);less 1\n_start;main;[libc.so.6];write_[k] 2\n_start;_dl_start 4";
    assert_eq!(
        filtered(stacks, Filter { own_code: true, ..Filter::default() }),
        ["4,[outside own code]", "2,main", "1,less"]
    );
}

#[test]
fn inlined_code_stays_with_its_function() {
    let text = "events: Ir\nfl=a.cpp\nfn=work\n3 10\nfi=/usr/include/c++/12/vector\n900 90\n";
    let report = |filter: &Filter, names| report_with(load(text), filter, &columns(names));
    let source = Filter { sources: vec!["a.cpp".into()], ..Filter::default() };
    let own_code = Filter { own_code: true, ..Filter::default() };
    assert_eq!(report(&source, "function self"), "function,self\nwork,100\n");
    assert_eq!(report(&source, "file line self"), "file,line,self\na.cpp,3,10\n");
    assert_eq!(report(&source, "function file self"), "function,file,self\nwork,a.cpp,10\n");
    assert_eq!(report(&own_code, "file line self"), "file,line,self\na.cpp,,90\na.cpp,3,10\n");
}

#[test]
fn a_histogram_has_a_row_for_each_power_of_two() {
    let calls = [1.1, 1.9, 5.0]
        .map(|dur| format!(r#"{{"ph":"X","tid":"{dur}","ts":0,"dur":{dur},"name":"f(int)"}},"#));
    let table = histogram(&load(format!("[{}", calls.concat())), "f", Format::Csv).unwrap();
    assert_eq!(
        table.render(Format::Csv),
        "from,below,calls,calls%\n1024,2048,2,66.667\n2048,4096,0,0\n4096,8192,1,33.333\n"
    );
}

#[test]
fn inputs_add_up_by_name() {
    let mut sum = load("main;a 1");
    sum.merge(load("b 4\nmain;a 2"));
    assert_eq!(
        rows(sum, Options { by: vec![Field::Function], ..columns("self total") }),
        ["4,4,b", "3,3,a", "0,3,main"]
    );
}

#[test]
fn events_that_differ_only_in_precision_stay_apart_when_runs_have_both() {
    let run = "function,self,self:cycles,event\nf,1,20,cycles:p";
    let mut sum = load(run);
    sum.merge(load(run));
    assert_eq!(rows(sum, columns("cycles:p cycles")), ["2,40,f"]);
}

fn diff(base: &[&str], new: &[&str]) -> Diff {
    Diff::of_profiles(
        base.iter().map(load).collect(),
        new.iter().map(load).collect(),
        None,
        &Filter::default(),
    )
    .unwrap()
}

#[test]
fn a_diff_matches_functions_across_rebuilds() {
    let diff = diff(
        &["main;f.isra.0 10\nmain;g (a.py:3) 9\nmain;old 3"],
        &["main;f.constprop.1 30\nmain;g (a.py:8) 4\nmain;new 1"],
    );
    let expected = "\
function,base,new,change,percent,noise,status
f,10,30,20,200,,changed
g (a.py),9,4,-5,-55.556,,changed
old,3,0,-3,-100,,removed
new,0,1,1,,,added
";
    assert_eq!(
        diff.table(TableOptions { format: Format::Csv, ..TableOptions::default() })
            .render(Format::Csv),
        expected
    );
    assert!(diff.total.grew_above(59.0) && !diff.total.grew_above(60.0));
}

#[test]
fn noise_is_set_apart_and_fails_nothing() {
    let diff = diff(
        &["wild 100\ncalm 10", "wild 300\ncalm 10", "wild 200\ncalm 10"],
        &["wild 150\ncalm 15", "wild 350\ncalm 15"],
    );
    let table = diff
        .table(TableOptions { percent_only: true, ..TableOptions::default() })
        .render(Format::Table);
    let expected = "\
percent  of_total  status        function
 +50.0%     +2.4%                calm
 +25.0%    +23.8%  within noise  wild
 +26.2%    +26.2%  within noise  total
";
    assert_eq!(table, expected);
    assert!(!diff.total.grew_above(5.0));
}

#[test]
fn different_units_are_not_compared() {
    let error =
        Diff::of_profiles(vec![load(CHROME)], vec![load(CALLGRIND)], None, &Filter::default())
            .unwrap_err();
    assert!(error.to_string().contains("the base has time, and the new side has Ir"));
    let mixed = vec![load(CHROME), load(CALLGRIND)];
    let error = Diff::of_profiles(mixed, vec![load(CHROME)], None, &Filter::default()).unwrap_err();
    assert!(error.to_string().contains("the base has time in some runs but Ir"));
}

#[test]
fn annotation_shows_the_hot_spans() {
    let mut profile = load("events: Ir\nfl=a.c\nfn=f\n2 90\n3 1\n7 9\n");
    let selection = Filter::default().apply(&mut profile);
    let style = Style { width: Some(44), color: false };
    let options = annotate::Options {
        event: Default::default(),
        threshold: 5.0,
        very_hot: 50.0,
        context: Some(1),
        style,
    };
    let (tree, mut text) = (CallTree::new(profile), Vec::new());
    let annotation = Annotation::new(&tree, &selection, options);
    annotation
        .write_file(
            &mut text,
            &annotation.files[0],
            Some("a\r\n\tb\nc\x1b\nd\ne\nf\na line too long\n"),
        )
        .unwrap();
    let expected = "\
a.c: 100, 100.0% of all Ir
    self  self%    total    line
                               1  a
      90  90.0%       90 >>    2      b
       1   1.0%        1       3  c\\u{1b}
                               ⋮
                               6  f
       9   9.0%        9  >    7  a line to…
";
    assert_eq!(String::from_utf8(text).unwrap(), expected);
}
