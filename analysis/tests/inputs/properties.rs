//! Any stacks come back from any format, and a damaged file passes the fuzzer's checks.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use funtrace_analysis::load::run_line;
use funtrace_fuzz::{check_input, check_storage, check_summary};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::callgrind::{from_stacks, totals_in_tree};
use crate::perf_data::{compressed, recording, sample};
use crate::*;

/// Function numbers from the outermost, and a cost.
type Stacks = Vec<(Vec<u8>, u64)>;

fn stacks() -> impl Strategy<Value = Stacks> {
    vec((vec(0..2u8, 1..5), 1..1000u64), 1..8)
}

fn name(function: u8) -> &'static str {
    ["[a]", "[b]"][usize::from(function)]
}

fn collapsed(stacks: &Stacks) -> String {
    let line = |(stack, cost): &(Vec<u8>, u64)| {
        format!(
            "{} {cost}\n",
            stack.iter().map(|&function| name(function)).collect::<Vec<_>>().join(";")
        )
    };
    stacks.iter().map(line).collect()
}

/// The stacks run one after another, and are written last first.
fn chrome(stacks: &Stacks) -> String {
    let events = stacks.iter().enumerate().rev().flat_map(|(at, (stack, cost))| {
        let (leaf, callers) = stack.split_last().unwrap();
        let begin =
            move |&function: &u8| format!(r#"{{"ph":"B","ts":{at},"name":"{}"}},"#, name(function));
        let leaf = format!(r#"{{"ph":"X","ts":{at},"dur":{cost}e-3,"name":"{}"}},"#, name(*leaf));
        callers
            .iter()
            .map(begin)
            .chain([leaf])
            .chain(callers.iter().map(move |_| format!(r#"{{"ph":"E","ts":{at}.{cost:03}}},"#)))
    });
    format!("[{}", events.collect::<String>())
}

fn callgrind(stacks: &Stacks) -> String {
    let named = |stack: &[u8]| stack.iter().map(|&function| name(function).to_owned()).collect();
    from_stacks(stacks.iter().map(|(stack, cost)| (named(stack), *cost)))
}

fn perf_samples(stacks: &Stacks) -> Vec<Vec<u8>> {
    let addresses = |stack: &[u8]| {
        stack
            .iter()
            .rev()
            .map(|&function| 0x1100 + 0x1000 * u64::from(function))
            .collect::<Vec<_>>()
    };
    stacks.iter().map(|(stack, cost)| sample(0, 1, 1, *cost, &addresses(stack))).collect()
}

/// The stacks in each format that states their totals.
fn formats(stacks: &Stacks) -> [Vec<u8>; 6] {
    let (profile, samples) = (load(collapsed(stacks)), perf_samples(stacks));
    [
        collapsed(stacks).into(),
        chrome(stacks).into(),
        recording(&samples),
        recording(&compressed(&samples, true)),
        run_line(&profile).unwrap().into(),
        csv(profile).into(),
    ]
}

fn expected(stacks: &Stacks, with_totals: bool) -> Vec<String> {
    let mut costs: BTreeMap<u8, (u64, u64)> = BTreeMap::new();
    for (stack, cost) in stacks {
        costs.entry(stack[stack.len() - 1]).or_default().0 += cost;
        for function in (0..2).filter(|function| stack.contains(function)) {
            costs.entry(function).or_default().1 += cost;
        }
    }
    let row = |(function, (own, total))| {
        if with_totals {
            format!("{},{own},{total}", name(function))
        } else {
            format!("{},{own}", name(function))
        }
    };
    costs.into_iter().map(row).collect()
}

fn seeds() -> Vec<Vec<u8>> {
    const FRAMES: &str = include_str!("../samples/frames.json");
    const TRACE: &[u8] = include_bytes!("../../../tests/traces/version1.raw");
    let texts = [CHROME, FRAMES, COLLAPSED, CALLGRIND, CSV].map(Vec::from);
    [&texts[..], &formats(&vec![(vec![0, 1, 0], 5), (vec![1], 7)]), &[TRACE.into()]].concat()
}

/// Where to change a file, how many bytes to take out, and what to put in.
type Edit = (Index, usize, Vec<u8>);

fn damage() -> impl Strategy<Value = Vec<Edit>> {
    let tokens = "0 - * . e99 e-99 18446744073709551615 99999999999999999999999999999 \" \\ \\u { [ } ] , ; : ( ) \n \r fn= calls=1\n events:";
    let token = select(tokens.split(' ').map(Vec::from).collect::<Vec<_>>());
    let insertion = prop_oneof![token, vec(any::<u8>(), 0..3), vec(select(vec![0, 0xff]), 1..9)];
    let edit = (any::<Index>(), prop::option::of(0..12usize), insertion);
    vec(
        edit.prop_map(|(at, removed, inserted)| (at, removed.unwrap_or(inserted.len()), inserted)),
        1..4,
    )
}

fn damaged(mut bytes: Vec<u8>, edits: &[Edit]) -> Vec<u8> {
    for (at, removed, inserted) in edits {
        let at = at.index(bytes.len() + 1);
        bytes.splice(at..bytes.len().min(at + removed), inserted.iter().copied());
    }
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_format_gives_the_stacks_costs(stacks in stacks()) {
        let by_name = |names| Options { sort: Some("function".into()), ..columns(names) };
        for input in formats(&stacks) {
            prop_assert_eq!(rows(load(input), by_name("function self total")), expected(&stacks, true));
        }
        prop_assert_eq!(rows(load(callgrind(&stacks)), by_name("function self")), expected(&stacks, false));
    }

    #[test]
    fn callgrinds_tree_keeps_each_callers_cost_through_any_recursion(
        stacks in vec((vec(0..6u8, 1..12), 1..100_000u64), 1..8),
    ) {
        let text = from_stacks(stacks.iter().enumerate().map(|(caller, (stack, cost))| {
            let callees = stack.iter().map(|function| format!("f{function}"));
            (["main".to_owned(), format!("caller{caller}")].into_iter().chain(callees).collect(), *cost)
        }));
        let totals = totals_in_tree(&text, "Ir");
        prop_assert_eq!(totals["main"], stacks.iter().map(|(_, cost)| cost).sum::<u64>());
        for (caller, (_, cost)) in stacks.iter().enumerate() {
            prop_assert_eq!(totals[&format!("caller{caller}")], *cost);
        }
        let flat = Loader { skip_stacks: true, ..Loader::default() }.read("in", text.as_bytes());
        prop_assert_eq!(csv(flat.unwrap().into_profile()), csv(load(text)));
    }

    #[test]
    fn a_damaged_input_is_refused_by_name_or_shown_in_every_way(edits in damage()) {
        static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(seeds);
        for seed in SEEDS.iter() {
            check_input(&damaged(seed.clone(), &edits));
        }
    }

    #[test]
    fn damaged_text_gives_one_answer_however_it_is_stored(
        text in select(vec![CHROME, COLLAPSED, CALLGRIND, CSV]),
        edits in damage(),
    ) {
        check_storage(&damaged(text.into(), &edits));
    }

    #[test]
    fn a_damaged_summary_is_refused_by_name_or_digested(edits in damage()) {
        check_summary(&damaged(include_bytes!("../samples/summary.jsonl").into(), &edits));
    }
}
