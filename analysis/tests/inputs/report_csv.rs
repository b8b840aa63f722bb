//! Reports that are read back.

use funtrace_analysis::diff::{Diff, TableOptions};
use funtrace_analysis::filter::Field;

use crate::*;

#[test]
fn a_report_reads_back_as_itself() {
    for text in [CHROME, COLLAPSED, CALLGRIND, CSV] {
        let report = csv(load(text));
        assert_eq!(csv(load(&report)), report);
    }
    let tree =
        report_with(load(COLLAPSED), &Filter::default(), &Options { depth: 3, ..columns("") });
    assert_eq!(csv(load(tree)), csv(load(COLLAPSED)));
}

#[test]
fn a_spreadsheet_may_save_a_report_its_own_way() {
    let saved = "sep=;\r\"Event\";\"Function\";\"Self\";total;calls;p50;p90;p99;max;\r\
                 time;f(a, b);1.500;2,5E+03;2,00;1 000;1500;1500;1500;\rtime;=g;1000;1000;1;1000;1000;1000;1000\r;;;;\r";
    assert_eq!(csv(load(saved)), CSV);
    assert_eq!(csv(load(format!("Before the change,,\nTaken in 2026\n\n{CSV}"))), CSV);
}

#[test]
fn any_name_reads_back() {
    let report = csv(load(r#"[{"ph":"X","ts":0,"dur":1,"name":"a\u0000\n\",b"}]"#));
    assert!(report.contains(r"a\u{0}\u{a}"));
    assert_eq!(csv(load(&report)), report);
}

#[test]
fn a_row_that_equals_the_sum_so_far_is_kept_unless_it_is_labelled_so() {
    let by_file = |text| rows(load(text), columns("file self"));
    assert_eq!(by_file("file,self\na,1\nb,2\nc,3"), ["c,3", "b,2", "a,1"]);
    assert_eq!(by_file("file,self\na,1\nb,2\nTotal,3"), ["b,2", "a,1"]);
}

#[test]
fn a_unit_that_is_not_stated_is_inferred_or_warned_of() {
    let timeline = load("function,self,max\nf,5,5");
    assert_eq!((timeline.event_names(), timeline.warnings), ("time".into(), vec![]));
    assert!(load("function,self\nf,5").warnings[0].contains("taken for samples"));
}

#[test]
fn a_column_that_repeats_the_first_event_is_not_added_to_it() {
    assert_eq!(rows(load("function,self,self:Ir,event\nf,5,5,Ir"), columns("self")), ["5,f"]);
}

#[test]
fn the_percentiles_of_some_calls_are_not_shown_for_all() {
    let sum = load("function,self,calls,p50,p90,p99,max\nf,1,1,1,1,1,1\nf,900,9,,,,");
    assert_eq!(rows(sum, columns("calls max")), ["10,,f"]);
}

#[test]
fn a_culled_function_reads_back() {
    let report = "function,self,total,calls,p50,p90,p99,max,untimed,note,event\n\
                  f,9,9,1,,,,,1,,time\ntiny,0,0,0,,,,,,culled,time\n";
    assert_eq!(csv(load(report)), report);
}

#[test]
fn a_report_without_functions_is_compared_as_one_unknown() {
    let options = Options { by: vec![Field::Thread], ..columns("") };
    let run = load(report_with(load(CHROME), &Filter::default(), &options));
    let diff = Diff::of_profiles(vec![run.clone()], vec![run], None, &Filter::default()).unwrap();
    let table = diff.table(TableOptions { all: true, ..TableOptions::default() });
    assert!(table.render(Format::Table).contains("unchanged  [unknown]"));
}

#[test]
fn a_report_past_a_limit_or_with_an_open_quote_is_refused() {
    let numbered =
        |text: &str| (0..300).map(|n| text.replace('#', &n.to_string())).collect::<String>();
    for (text, message) in [
        (format!("function,self{}", numbered(",self:e#")), "line 1: there are more events"),
        (
            format!("function,self,event\n{}", numbered("f,1,e#\n")),
            "line 258: there are more events",
        ),
        ("self,function\n1,f\n2,\"g\n3,h\n".into(), "line 3: a quote is never closed"),
    ] {
        assert!(try_load(text).unwrap_err().contains(message), "{message}");
    }
    let endless = std::io::Read::chain(&b"function,self\n"[..], std::io::repeat(b'a'));
    let error = Loader::default().read("in", endless).unwrap_err().to_string();
    assert_eq!(error, "in: line 2: a row is longer than the limit of 64 MiB");
}

#[test]
fn a_report_is_not_compared_by_a_field_that_it_lacks() {
    let saved =
        |by| load(report_with(load(CALLGRIND), &Filter::default(), &Options { by, ..columns("") }));
    let source = Filter { sources: vec!["a.c".into()], ..Filter::default() };
    let diff = |by, filter| Diff::of_profiles(vec![saved(by)], vec![load(CALLGRIND)], None, filter);
    let error = |by, filter| diff(by, filter).unwrap_err().to_string();
    assert!(error(vec![], &source).starts_with("the base side is a report with no `file`"));
    assert!(diff(vec![Field::File], &source).unwrap().total.change().is_zero());
    assert!(diff(vec![Field::Function, Field::File], &source).unwrap().total.change().is_zero());
}

#[test]
fn a_report_by_function_and_line_keeps_its_totals() {
    let options = Options { by: vec![Field::Function, Field::Line], ..columns("") };
    let report = |text: &str| report_with(load(text), &Filter::default(), &options);
    assert_eq!(report(&report(CALLGRIND)), report(CALLGRIND));
}

#[test]
fn a_report_of_one_named_event_reads_back() {
    let saved =
        load(report_with(load(CALLGRIND), &Filter::default(), &columns("self:Bc function")));
    assert_eq!((saved.event_names(), saved.warnings.len()), ("Bc".into(), 0));
    assert_eq!(rows(saved, columns("self"))[..2], ["8,shared", "4,main"]);
}

#[test]
fn a_total_row_may_be_rounded_or_in_any_language() {
    for total in ["Total,3E+03", "Summe,2500"] {
        assert_eq!(csv(load(format!("{CSV}{total},,,,,,,\n"))), CSV);
    }
}
