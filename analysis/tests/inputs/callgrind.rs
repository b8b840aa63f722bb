//! Callgrind's call graphs, and the trees that are made of them.

use std::collections::BTreeMap;
use std::fmt::Write;

use funtrace_analysis::filter::Field;

use crate::*;

/// A file of these stacks, each with the cost of its innermost function.
pub fn from_stacks(stacks: impl IntoIterator<Item = (Vec<String>, u64)>) -> String {
    let mut text = "events: Ir\n".to_owned();
    for (stack, cost) in stacks {
        for pair in stack.windows(2) {
            writeln!(text, "fn={}\ncfn={}\ncalls=1 1\n1 {cost}", pair[0], pair[1]).unwrap();
        }
        writeln!(text, "fn={}\n2 {cost}", stack[stack.len() - 1]).unwrap();
    }
    text
}

/// Each function's total as trees and flame graphs have it, and not as the file states it.
pub fn totals_in_tree(text: &str, event: &str) -> BTreeMap<String, u64> {
    let options =
        Options { propagate: Some(usize::MAX), ..columns(&format!("function total:{event}")) };
    let split = |row: &String| {
        row.split_once(',').map(|(name, total)| (name.into(), total.parse().unwrap()))
    };
    rows(load(text), options).iter().filter_map(split).collect()
}

#[test]
fn callgrind_costs_are_exact_and_divided_among_callers() {
    let expected = ["400,400,4,shared", "30,130,1,left", "10,450,0,main", "10,310,2,right"];
    assert_eq!(rows(load(CALLGRIND), columns("self total calls")), expected);
    let by_line = Options { by: vec![Field::Line], top: Some(2), ..columns("self") };
    assert_eq!(rows(load(CALLGRIND), by_line), ["250,a.c,40", "150,b.h,2"]);
    let tree = Options { depth: 2, sort: Some("total".into()), top: Some(1), ..columns("total") };
    assert_eq!(
        rows(load(CALLGRIND), tree),
        ["450,main,0", "310,right,1", "300,shared,2", "130,left,1", "100,shared,2"]
    );
}

#[test]
fn callgrind_recursion_counts_once() {
    let text = "events: Ir\nfn=main\n1 1\ncfn=a\ncalls=1 1\n1 30\nfn=a\n1 20\ncfn=a\ncalls=5 1\n1 70\ncfn=b\ncalls=2 1\n1 35\n\
                fn=b\n1 10\ncfn=a\ncalls=1 1\n1 15\n";
    assert_eq!(
        rows(load(text), columns("self total calls")),
        ["20,30,7,a", "10,25,2,b", "1,31,0,main"]
    );
}

#[test]
fn callgrind_parts_match_events_by_name() {
    let text = "events: Ir Dr\nfn=(1) f\n1 2 3\npart: 2\nevents: Dw Ir\nfn=(1)\n1 5 7\n";
    assert_eq!(rows(load(text), columns("Ir Dr Dw")), ["9,3,5,f"]);
}

#[test]
fn callers_that_enter_one_cycle_keep_what_each_spent() {
    let text = from_stacks([
        (words("main small b a b a spin"), 10),
        (words("main big a b a b spin"), 1000),
    ]);
    let totals = totals_in_tree(&text, "Ir");
    assert_eq!(["main", "big", "small", "spin"].map(|name| totals[name]), [1010, 1000, 10, 1010]);
}

#[test]
fn paths_too_small_for_a_node_do_not_pile_up_under_one_caller() {
    const WIDTH: u64 = 20;
    let mut text = "events: Ir\n".to_owned();
    for (level, function) in (0..6).flat_map(|level| (0..WIDTH).map(move |f| (level, f))) {
        writeln!(text, "fn=f{level}_{function}\n1 20000").unwrap();
        for callee in (0..WIDTH).filter(|_| level < 5) {
            let cost = (5 - level) * 20000 / WIDTH;
            writeln!(text, "cfn=f{}_{callee}\ncalls=1 1\n1 {cost}", level + 1).unwrap();
        }
    }
    let totals = totals_in_tree(&text, "Ir");
    for root in 0..WIDTH {
        assert_eq!(totals[&format!("f0_{root}")], 120_000);
    }
}

#[test]
fn a_call_that_costs_nothing_stays_under_its_caller() {
    let text = "events: Time\nfn=idle\n1 0\nfn=main\n1 5\ncfn=idle\ncalls=2 1\n1 0\n";
    let tree = Options { depth: 1, top: Some(1), ..columns("calls") };
    assert_eq!(rows(load(text), tree), ["0,main,0", "2,idle,1"]);
}

#[test]
fn each_event_is_divided_among_callers_by_its_own_costs() {
    let text = "events: Ir D1mr\nfn=a\ncfn=copy\ncalls=1 1\n1 90 1\nfn=b\ncfn=copy\ncalls=1 1\n1 10 49\n\
                fn=copy\n1 100 50\n";
    let of_callers = |event| ["a", "b"].map(|name| totals_in_tree(text, event)[name]);
    assert_eq!((of_callers("Ir"), of_callers("D1mr")), ([90, 10], [1, 49]));
}

#[test]
fn separate_threads_stay_apart_and_their_empty_file_is_passed_over() {
    let folder = tempfile::tempdir().unwrap();
    let part = |thread, cost| format!("version: 1\nthread: {thread}\nevents: Ir\nfn=f\n1 {cost}\n");
    let files =
        [("out", String::new()), ("out-01", part(1, 5)), ("out-02", part(2, 7) + &part(1, 4))];
    let paths = files.map(|(name, text)| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name)
    });
    assert_eq!(
        rows(Loader::default().load_sum(&paths).unwrap(), columns("thread self")),
        ["1,9", "2,7"]
    );
    assert!(Loader::default().load_sum(&paths[..1]).is_err());
}
