//! Each way of writing a function or a source works in every command that takes one.

use serde_json::{Value, json};

use crate::support::{Run, Sandbox};

const TABLE_HEADER: &str = "\
#include <unistd.h>
namespace store {
template <class Key> struct Table {
    __attribute__((noipa)) void Write(Key key) const { usleep(key); }
    __attribute__((noipa)) void Flush() const { usleep(1); }
};
}
";

/// This file's path contains `store`, though it is not in that folder.
const MAIN_SOURCE: &str = r#"
#include "store/table.h"
__attribute__((noipa)) void Flush() { usleep(1); }
int main() {
    store::Table<int> table;
    for (int i = 0; i < 7; i++) table.Write(100);
    table.Flush();
    Flush();
}
"#;

const WRITE: &str = "store::Table<int>::Write(int) const";
const TABLE_FLUSH: &str = "store::Table<int>::Flush() const";

const WAYS_TO_NAME_WRITE: [&str; 7] = [
    WRITE,
    "Write",
    "Write(int)",
    "Table::Write",
    "Table<int>::Write",
    "store::Table::Write(int)",
    "_ZNK5store5TableIiE5WriteEi",
];

const REGEXES_FOR_WRITE: [&str; 3] = ["Writ", "^store::Table::Write$", "::(Write|Absent)"];

/// A sandbox with the built `program`, and its trace in `all.raw`.
fn recorded() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("src/store/table.h", TABLE_HEADER);
    sandbox.write("src/restore.cpp", MAIN_SOURCE);
    let build = "cc g++ -O2 -g -fno-optimize-sibling-calls src/restore.cpp -o program";
    sandbox.funtrace(build).succeeds();
    sandbox.shell("funtrace run -- ./program && mv funtrace.raw all.raw").succeeds();
    sandbox
}

/// The output of a command whose last argument may hold spaces.
fn output(sandbox: &Sandbox, command: &str, last: &str) -> String {
    sandbox.funtrace(command).arg(last).succeeds().stdout
}

fn json_output(sandbox: &Sandbox, command: &str, last: &str) -> Value {
    serde_json::from_str(&output(sandbox, command, last)).unwrap()
}

/// Which of the program's functions the output of a command mentions.
fn functions_in(output: &str) -> Vec<&'static str> {
    let without_methods = output.replace(TABLE_FLUSH, "");
    let methods = [WRITE, TABLE_FLUSH].into_iter().filter(|name| output.contains(name));
    let others = ["Flush()", "main"].into_iter().filter(|name| without_methods.contains(name));
    methods.chain(others).collect()
}

const REPORT: &str = "report all.raw --format csv";
const DIFF: &str = "diff all.raw all.raw --all --format csv";
const DECODE: &str = "decode all.raw --format folded";
const ANNOTATE: &str = "annotate all.raw --threshold 0 --context 0";

#[test]
fn every_command_takes_each_form_of_a_function() {
    let sandbox = recorded();
    for name in WAYS_TO_NAME_WRITE {
        let condition = format!("function={name}");
        for command in [REPORT, DIFF] {
            let rows = output(&sandbox, &format!("{command} --where"), &condition);
            assert_eq!(functions_in(&rows), [WRITE], "{command} {name}");
        }
        let lines = output(&sandbox, &format!("{ANNOTATE} --where"), &condition);
        assert!(lines.contains("void Write(") && !lines.contains("Flush"), "{name}: {lines}");

        let histogram = output(&sandbox, "report all.raw --histogram", name);
        let total: Vec<&str> = histogram.lines().last().unwrap().split_whitespace().collect();
        assert_eq!(total, ["7", "total"], "{name}");
        let digest = json_output(&sandbox, "digest all.raw --json --frame", name);
        assert_eq!(digest["frames"]["count"], 7, "{name}");
    }
}

#[test]
fn every_command_takes_each_form_of_a_pattern() {
    let sandbox = recorded();
    let others = [TABLE_FLUSH, "Flush()", "main"];
    for pattern in WAYS_TO_NAME_WRITE.into_iter().chain(REGEXES_FOR_WRITE) {
        for (command, keep, drop) in [
            (DECODE, "--function", "--hide"),
            (REPORT, "--include", "--exclude"),
            (DIFF, "--include", "--exclude"),
        ] {
            let kept = output(&sandbox, &format!("{command} {keep}"), pattern);
            assert_eq!(functions_in(&kept), [WRITE], "{command} {keep} {pattern}");
            let left = output(&sandbox, &format!("{command} {drop}"), pattern);
            assert_eq!(functions_in(&left), others, "{command} {drop} {pattern}");
        }
        let lines = output(&sandbox, &format!("{ANNOTATE} --include"), pattern);
        assert!(lines.contains("void Write(") && !lines.contains("Flush"), "{pattern}: {lines}");
    }
}

#[test]
fn a_wait_is_named_by_each_form_of_a_pattern() {
    let sandbox = Sandbox::new();
    let slice = |name, ts, dur| json!({"ph": "X", "tid": 1, "name": name, "ts": ts, "dur": dur});
    let slices = Value::Array(vec![slice("main", 0, 100), slice(WRITE, 10, 50)]);
    sandbox.write("trace.json", slices.to_string());
    for pattern in WAYS_TO_NAME_WRITE.into_iter().chain(REGEXES_FOR_WRITE) {
        let digest = json_output(&sandbox, "digest trace.json --json --frame main --wait", pattern);
        assert_eq!(digest["waits"][0]["name"], WRITE, "{pattern}");
    }
}

#[test]
fn every_command_takes_each_form_of_a_source() {
    let sandbox = recorded();
    let absolute = sandbox.path("src/store").display().to_string();
    let paths = ["table.h", "src/store", "./src/store/", "src/../src/store/table.h", &absolute];
    for source in paths.into_iter().chain([r"\.h$", "/store/.*h"]) {
        for command in [DECODE, REPORT, DIFF] {
            let kept = output(&sandbox, &format!("{command} --source"), source);
            assert_eq!(functions_in(&kept), [WRITE, TABLE_FLUSH], "{command} {source}");
        }
        let left = output(&sandbox, &format!("{DECODE} --hide-source"), source);
        assert_eq!(functions_in(&left), ["Flush()", "main"], "{source}");
        let lines = output(&sandbox, &format!("{ANNOTATE} --source"), source);
        assert!(lines.contains("table.h") && !lines.contains("restore.cpp"), "{source}: {lines}");
    }
}

#[test]
fn commands_that_add_up_costs_prefer_an_exact_name_or_path() {
    let sandbox = recorded();
    for command in [REPORT, DIFF] {
        let rows = output(&sandbox, &format!("{command} --where"), "function=Flush");
        assert_eq!(functions_in(&rows), ["Flush()"], "{command}");
        let rows = output(&sandbox, &format!("{command} --source"), "store");
        assert_eq!(functions_in(&rows), [WRITE, TABLE_FLUSH], "{command}");
    }
    assert_eq!(
        json_output(&sandbox, "digest all.raw --json --frame", "Flush")["frames"]["count"],
        1
    );
    let histogram = output(&sandbox, "report all.raw --histogram", "Flush");
    let total: Vec<&str> = histogram.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(total, ["1", "total"]);
}

#[test]
fn a_name_means_the_same_function_on_both_sides_of_a_diff() {
    let sandbox = Sandbox::new();
    sandbox.write("base.folded", "read 5\nFile::read 7\n");
    sandbox.write("new.folded", "File::read 9\n");
    let rows =
        output(&sandbox, "diff base.folded new.folded --format csv --where", "function=read");
    assert!(rows.contains("read") && !rows.contains("File::read"), "{rows}");
}
