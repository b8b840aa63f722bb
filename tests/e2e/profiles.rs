//! `report`, `diff`, `annotate` and `flame`, on fresh recordings by the real tools.

use std::collections::BTreeMap;

use regex::Regex;
use serde_json::Value;

use crate::support::{Run, Sandbox, have, have_python_module, program, repository_file, skip};

const OWN_FUNCTIONS: [&str; 6] = ["heavy", "tunable", "clear", "descend", "serve", "main"];
const PERF_RECORD: &str = "perf record -q -N --no-bpf-event";

/// A sandbox with `costs.c` built as `costs`.
fn built_by(compiler: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let build =
        format!("{compiler} -O1 -g -fno-omit-frame-pointer '{}' -o costs", program("costs.c"));
    sandbox.shell(&build).succeeds();
    sandbox
}

/// A sandbox with `costs`, if perf is installed and may record.
pub fn with_perf() -> Option<Sandbox> {
    with_perf_that_takes("")
}

fn with_perf_that_takes(flag: &str) -> Option<Sandbox> {
    let sandbox = have("perf").then(|| built_by("gcc"))?;
    let probe = format!("{PERF_RECORD} {flag} -o probe -e cpu-clock true");
    let works = sandbox.shell(&probe).outcome().code == 0;
    if !works {
        skip(&format!("`perf record {flag}` is not permitted or not supported"));
    }
    works.then_some(sandbox)
}

pub fn json(sandbox: &Sandbox, command: &str) -> Value {
    serde_json::from_str(&sandbox.funtrace(command).arg("--format=json").succeeds().stdout).unwrap()
}

/// The values of `column` that are not zero, by function.
pub fn column(report: &Value, column: &str) -> BTreeMap<String, u64> {
    let rows = report["rows"].as_array().unwrap().iter();
    let values = rows
        .map(|row| (row["function"].as_str().unwrap().to_owned(), row[column].as_u64().unwrap()));
    values.filter(|&(_, value)| value > 0).collect()
}

/// Sums another tool's table, whose rows `pattern` splits into a number and a name.
fn their_column(table: &str, pattern: &str) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for (_, [number, name]) in
        Regex::new(pattern).unwrap().captures_iter(table).map(|row| row.extract())
    {
        *sums.entry(name.to_owned()).or_default() +=
            number.replace(',', "").parse::<u64>().unwrap();
    }
    sums
}

#[test]
fn a_trace_is_reported_alike_in_every_form() {
    let sandbox = built_by("funtrace cc gcc");
    let script = "funtrace run -o t.raw -- ./costs 20; funtrace decode t.raw -o t.json.gz
                  funtrace report t.raw --format csv > t.csv
                  gzip < t.raw | funtrace report - --format csv | cmp - t.csv
                  funtrace report t.json.gz --format csv | cmp - t.csv
                  funtrace report t.csv --format csv | cmp - t.csv";
    sandbox.shell(script).succeeds();
    let report = json(&sandbox, "report t.raw t.json.gz");
    let calls = column(&report, "calls");
    assert_eq!(OWN_FUNCTIONS.map(|name| calls[name]), [40, 40, 40, 160, 40, 2]);
    assert_eq!(column(&report, "total")["main"], report["total"]["self"]);
    let annotated = sandbox.funtrace("annotate t.raw --threshold 0").succeeds().stdout;
    assert!(
        Regex::new(r" 80 +>+ +\d+ .* descend\(int levels\)").unwrap().is_match(&annotated),
        "{annotated}"
    );

    sandbox.write("stacks", "main 1");
    assert!(
        sandbox
            .funtrace("report t.raw stacks")
            .fails()
            .contains("stacks: its unit (samples) cannot be added")
    );
    assert!(sandbox.funtrace("flame t.raw -o t.raw").fails().contains("is an input"));
}

#[test]
fn callgrind_self_costs_equal_callgrind_annotates() {
    if !have("valgrind") {
        return;
    }
    let sandbox = built_by("gcc");
    let record =
        "valgrind -q --tool=callgrind --dump-instr=yes --collect-jumps=yes --branch-sim=yes";
    sandbox.shell(&format!("{record} --callgrind-out-file=one ./costs 3")).succeeds();
    let table = sandbox
        .shell("callgrind_annotate --auto=no --threshold=100 --show=Ir one")
        .succeeds()
        .stdout;
    let theirs =
        their_column(&table, r"(?m)^ *([\d,]+) \([ \d.]+%\)  [^:\n]*:(.*?)(?: \[/.*\]| \[\?+\])?$");
    let report = json(&sandbox, "report one");
    assert_eq!(column(&report, "self"), theirs);
    assert_eq!(column(&report, "calls")["heavy"], 3);

    let parts = format!(
        "{record} --combine-dumps=yes --dump-every-bb=20000 --callgrind-out-file=parts ./costs 3"
    );
    sandbox.shell(&parts).succeeds();
    assert!(String::from_utf8_lossy(&sandbox.read("parts")).contains("part: 2"));
    let in_parts = column(&json(&sandbox, "report parts"), "self");
    assert_eq!(OWN_FUNCTIONS.map(|name| in_parts[name]), OWN_FUNCTIONS.map(|name| theirs[name]));

    let annotated = sandbox.funtrace("annotate one --own-code --context 0").succeeds().stdout;
    assert!(
        annotated.lines().any(|line| line.contains(">>") && line.ends_with("// the hottest line")),
        "{annotated}"
    );
}

#[test]
fn namesakes_in_two_modules_keep_their_own_totals() {
    let sandbox = Sandbox::new();
    let init = |module, cost| {
        format!("ob={module}\nfn=init\n1 1\ncfn={cost}\ncalls=1 1\n1 {cost}\nfn={cost}\n1 {cost}\n")
    };
    sandbox.write("out", format!("events: Ir\n{}{}", init("a.so", 100), init("b.so", 1000)));
    assert_eq!(column(&json(&sandbox, "report out --where module=a.so"), "total")["init"], 101);
}

#[test]
fn perf_self_costs_equal_perf_reports() {
    let Some(sandbox) = with_perf_that_takes("-g") else { return };
    let events = "-o perf.data -g -e cpu-clock -e page-faults/period=1/";
    sandbox.shell(&format!("{PERF_RECORD} {events} sh -c './costs 900; ./costs 300'")).succeeds();
    let tables = sandbox
        .shell("perf report -i perf.data --stdio --no-children -g none -F period,sym")
        .succeeds()
        .stdout;
    let report = json(&sandbox, "report perf.data");
    let second =
        report["total"].as_object().unwrap().keys().find(|key| key.starts_with("self:")).unwrap();
    assert_eq!(tables.matches("# Samples").count(), 2);
    for (table, event) in tables.split("# Samples").skip(1).zip(["self", second]) {
        let (theirs, ours) =
            (their_column(table, r"(?m)^ *(\d+) +\[.\] (\S+)"), column(&report, event));
        assert_eq!(ours.values().sum::<u64>(), theirs.values().sum::<u64>());
        assert_eq!(
            OWN_FUNCTIONS.map(|name| ours.get(name)),
            OWN_FUNCTIONS.map(|name| theirs.get(name))
        );
    }
    let totals = column(&report, "total");
    assert!(totals["main"] >= totals["heavy"] + totals["tunable"]);
    assert_eq!(
        json(&sandbox, "report perf.data --by line --where function=heavy")["rows"][0]["line"],
        12
    );

    let piped = format!("{PERF_RECORD} -e cpu-clock -o - ./costs 900 | funtrace report -");
    assert!(sandbox.shell(&piped).succeeds().stdout.contains("heavy"));
}

#[test]
fn compressed_perf_data_is_read_whole_or_up_to_a_cut() {
    let Some(sandbox) = with_perf_that_takes("-z -g") else { return };
    // Small buffers make perf compress many times, and split records between the pieces.
    let record = format!("{PERF_RECORD} -z -m 16 -g -e cpu-clock -F 5000");
    let script = format!(
        "{record} -o file ./costs 3000; {record} -o - ./costs 3000 > piped
         head -c $(($(stat -c %s piped) * 3 / 4)) piped > cut"
    );
    sandbox.shell(&script).succeeds();
    let report = "perf report -i file --stdio --no-children -g none -F period,sym";
    let theirs =
        their_column(&sandbox.shell(report).succeeds().stdout, r"(?m)^ *(\d+) +\[.\] (\S+)");
    let [file, piped, cut] = ["file", "piped", "cut"]
        .map(|name| column(&json(&sandbox, &format!("report {name}")), "self"));
    assert_eq!(file.values().sum::<u64>(), theirs.values().sum::<u64>());
    assert_eq!(file["heavy"], theirs["heavy"]);
    assert!(cut["heavy"] < piped["heavy"]);
    assert!(sandbox.funtrace("report cut").succeeds().stderr.contains("cut short"));
}

#[test]
fn a_binary_that_only_its_age_shows_to_be_rebuilt_is_warned_of() {
    let Some(sandbox) = with_perf() else { return };
    let build = format!("gcc -O1 -Wl,--build-id=none '{}' -o costs", program("costs.c"));
    sandbox.shell(&format!("{build}; {PERF_RECORD} -e cpu-clock -o data ./costs")).succeeds();
    assert!(!sandbox.funtrace("report data").succeeds().stderr.contains("newer"));
    sandbox.shell("touch -d '1 minute' costs").succeeds();
    let warnings = sandbox.funtrace("report data").succeeds().stderr;
    assert!(warnings.contains("costs is newer than the recording"), "{warnings}");
}

#[test]
fn the_folder_of_a_threaded_perf_is_refused_by_name() {
    let Some(sandbox) = with_perf_that_takes("--threads") else { return };
    sandbox.shell(&format!("{PERF_RECORD} -e cpu-clock --threads -o folder ./costs")).succeeds();
    assert!(sandbox.funtrace("report folder/data").fails().contains("perf record --threads"));
}

#[test]
fn diff_fails_on_a_regression_beyond_the_noise() {
    let sandbox = Sandbox::new();
    for run in 0..8 {
        for (side, tunable, jitter) in
            [("base", 200, run), ("same", 200, 9 - run), ("slow", 400, run)]
        {
            let stacks = format!("main;heavy {}\nmain;<tunable> {tunable}\n", 800 + 20 * jitter);
            sandbox.write(&format!("{side}/{run}"), stacks);
        }
    }
    sandbox.funtrace("diff base same --fail-above 1").succeeds();
    sandbox.funtrace("diff base slow --fail-above 25").succeeds();
    let failed =
        sandbox.funtrace("diff base slow --fail-above 5 --format csv --svg plot.svg").exits_with(1);
    assert_eq!(failed.stdout.lines().nth(1), Some("<tunable>,200,400,200,100,0,changed"));
    assert!(String::from_utf8_lossy(&sandbox.read("plot.svg")).contains(">&lt;tunable&gt;</text>"));
}

#[test]
fn the_flame_graph_zooms_and_searches_in_chromium() {
    if !have("chromium") || !have_python_module("playwright") {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.write("new", "main;parse;read 30\nmain;parse 10\nmain;draw;read 20\nmain;</title><script>alert(1)</script>]]> 40");
    sandbox.write("base", "main;parse;read 10\nmain;parse 10\nmain;draw;read 30");
    sandbox
        .shell("funtrace flame new -o plain.svg; funtrace flame new --base base -o change.svg")
        .succeeds();
    sandbox.command("python3").arg(repository_file("tests/e2e/flame_clicks.py")).succeeds();
}

#[test]
fn the_gate_does_not_pass_on_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("stacks.txt", "main;serve 5\n");
    let typo = "diff stacks.txt stacks.txt --where function=sevre --fail-above 5";
    assert!(sandbox.funtrace(typo).fails().contains("cannot judge"));
}

#[test]
fn a_sum_row_and_perfs_precision_change_no_total() {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.csv", "function,self,event\nf,3,cpu-clock:ppp\ng,4, cpu-clock:ppp\nTotal,7,\n");
    sandbox.write("b.csv", "function,self,event\nf,10,cpu-clock\n");
    let total =
        sandbox.funtrace("report a.csv b.csv --total --columns self --format csv").succeeds();
    assert!(total.stdout.lines().nth(1).unwrap().starts_with("17"), "{}", total.stdout);
    sandbox.funtrace("diff a.csv b.csv --fail-above 5").exits_with(1);
}
