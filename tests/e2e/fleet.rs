//! `digest` and `export` on the incidents of several hosts, and the engines that read the export.

use std::collections::BTreeMap;
use std::fs;
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;

use serde_json::Value;

use crate::support::{Run, Sandbox, have, have_python_module, repository_file};

const PLANTED: [(&str, u64); 3] =
    [("update_cart", 20), ("rebuild_index", 20), ("ask_recommender", 8)];

/// A sandbox with a copy of the example's `incidents`, which take some seconds to record.
fn with_incidents() -> Option<Sandbox> {
    static ARCHIVE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let sandbox = Sandbox::new();
        run_example(&sandbox, "");
        sandbox.shell("tar cf incidents.tar incidents").succeeds();
        sandbox.read("incidents.tar")
    });
    have_python_module("duckdb").then(|| {
        let sandbox = Sandbox::new();
        sandbox.write("incidents.tar", &*ARCHIVE);
        sandbox.shell("tar xf incidents.tar").succeeds();
        sandbox
    })
}

fn run_example(sandbox: &Sandbox, options: &str) -> String {
    let example = repository_file("examples/fleet/run.py");
    let mut command = sandbox.shell(&format!("python3 '{example}' --dir . {options}"));
    command.env("SPARK_LOCAL_IP", "127.0.0.1").succeeds().stdout
}

fn digest(sandbox: &Sandbox, arguments: &str) -> Value {
    let json = sandbox.shell(&format!("funtrace digest --json {arguments}")).succeeds().stdout;
    serde_json::from_str(&json).unwrap()
}

fn groups(digest: &Value) -> &[Value] {
    digest["groups"].as_array().unwrap()
}

fn counts(digest: &Value) -> BTreeMap<String, u64> {
    let count =
        |it: &Value| (it["cause_key"].as_str().unwrap().to_owned(), it["count"].as_u64().unwrap());
    groups(digest).iter().map(count).collect()
}

/// The first two columns of the example's first table.
fn counts_in_table(output: &str) -> BTreeMap<String, u64> {
    let table = output.split("\n## ").nth(1).unwrap();
    let rows = table.lines().filter_map(|line| {
        let mut cells = line.strip_prefix("| ")?.split(" | ");
        Some((cells.next()?.to_owned(), cells.next()?.parse().ok()?))
    });
    rows.collect()
}

/// The rows of a query, in which `incidents` and `calls` are the tables in `lake`.
fn query(sandbox: &Sandbox, sql: &str) -> String {
    let script = "import duckdb, sys
for table in ['incidents', 'calls']:
    duckdb.read_parquet(f'lake/{table}/*/*/*.parquet', hive_partitioning=True).create_view(table)
print(duckdb.sql(sys.argv[1]).fetchall(), end='')";
    sandbox.command("python3").args(["-c", script, sql]).succeeds().stdout
}

#[test]
fn each_planted_cause_is_one_group_and_one_is_new() {
    let Some(sandbox) = with_incidents() else { return };
    let all = digest(&sandbox, "incidents");
    // A loaded machine can itself be a cause, by keeping the server from a CPU.
    let own = groups(&all).iter().filter(|it| !it["cause_key"].as_str().unwrap().contains("CPU"));
    let planted: Vec<_> = own.filter(|group| group["count"].as_u64() > Some(2)).collect();
    assert_eq!(planted.len(), PLANTED.len(), "{:#?}", counts(&all));
    for (function, count) in PLANTED {
        let group = planted.iter().find(|it| it["cause_key"].as_str().unwrap().ends_with(function));
        let group = group.unwrap_or_else(|| panic!("{function}: {:#?}", counts(&all)));
        assert!(group["count"].as_u64() <= Some(count), "{group}");
        assert_eq!(group["new_in_build"].is_string(), function == "ask_recommender", "{group}");
        let worst = group["worst"].as_str().unwrap();
        assert!(sandbox.funtrace(&format!("digest {worst}")).succeeds().stdout.contains(function));
    }
    assert!(groups(&all).is_sorted_by_key(|group| std::cmp::Reverse(group["total_ns"].as_u64())));

    let files = digest(&sandbox, "incidents/*/*.raw incidents/web1");
    assert_eq!(counts(&files), counts(&all));
    let new = planted.iter().find(|group| group["new_in_build"].is_string()).unwrap();
    let first = new["first"].as_str().unwrap();
    let [before, after] =
        ["until", "since"].map(|it| digest(&sandbox, &format!("incidents --{it} {first}")));
    assert!(!counts(&before).contains_key(new["cause_key"].as_str().unwrap()));
    let total = |digest: &Value| digest["count"].as_u64().unwrap();
    assert_eq!(total(&before) + total(&after), total(&all));
}

#[test]
fn a_damaged_deleted_or_compressed_file_costs_at_most_a_warning() {
    let Some(sandbox) = with_incidents() else { return };
    let whole = counts(&digest(&sandbox, "incidents"));
    let damage = r"
        set -- incidents/web1/*.raw
        rm $1; truncate -s 1000 $2; echo nonsense >$3; gzip $4
        echo '{half a line' >>incidents/web1/incidents.jsonl
        (printf '\357\273\277'; sed 's/$/\r\n/' incidents/web2/incidents.jsonl) | gzip >log.gz
        mv log.gz incidents/web2/incidents.jsonl";
    sandbox.shell(damage).succeeds();
    let damaged = digest(&sandbox, "incidents");
    assert_eq!(counts(&damaged), whole);
    assert_eq!(damaged["warnings"].as_array().unwrap().len(), 4, "{:#}", damaged["warnings"]);

    sandbox.funtrace("export incidents -o lake").succeeds();
    let total: u64 = whole.values().sum();
    let sql = "SELECT (SELECT count(*) FROM incidents), count(DISTINCT incident_id) FROM calls";
    assert_eq!(query(&sandbox, sql), format!("[({total}, {})]", total - 3));
    assert!(sandbox.funtrace("digest absent also-absent").fails().contains("absent"));
}

#[test]
fn duckdb_gives_the_digests_counts_however_often_the_export_is_run_or_killed() {
    let Some(sandbox) = with_incidents() else { return };
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5 {
        let mut export = sandbox.funtrace("export incidents -o lake");
        let mut both = [(); 2].map(|()| export.stderr(Stdio::null()).spawn().unwrap());
        std::thread::sleep(Duration::from_millis(random.u64(..150)));
        for export in &mut both {
            export.kill().unwrap();
            export.wait().unwrap();
        }
    }
    sandbox.shell("cp -r incidents/web1 copy; funtrace export copy/*.raw -o lake").succeeds();
    let output = run_example(&sandbox, "");
    assert_eq!(counts_in_table(&output), counts(&digest(&sandbox, "incidents")), "{output}");
    let [_, _, new, slowest] = output.split("\n## ").collect::<Vec<_>>()[..] else {
        panic!("{output}")
    };
    assert!(new.contains("ask_recommender") && !new.contains("update_cart"), "{output}");
    assert!(PLANTED.iter().any(|(function, _)| slowest.contains(function)), "{output}");

    let inconsistent = "
        SELECT count(*) - count(DISTINCT (incident_id, call_id)),
               count(*) FILTER (duration_ns != self_ns + coalesce(in_callees, 0))
        FROM calls LEFT JOIN (
            SELECT incident_id, parent_id AS call_id, sum(duration_ns) AS in_callees
            FROM calls GROUP BY ALL) USING (incident_id, call_id)";
    assert_eq!(query(&sandbox, inconsistent), "[(0, 0)]");
}

#[test]
fn spark_gives_the_same_counts_with_two_executors() {
    let Some(sandbox) = with_incidents() else { return };
    if !have("java") || !have_python_module("pyspark") {
        return;
    }
    let output = run_example(&sandbox, "--master 'local-cluster[2,1,1024]'");
    assert_eq!(counts_in_table(&output), counts(&digest(&sandbox, "incidents")), "{output}");
    assert_eq!(output, run_example(&sandbox, "--engine duckdb"));
}

#[test]
fn any_trace_can_be_exported_and_any_host_stays_in_its_folder() {
    if !have_python_module("duckdb") {
        return;
    }
    let sandbox = Sandbox::with_program("gcc", "production/event_loop.c");
    let host = "../../a b/=%'é";
    let mut watch = sandbox.shell(r#"printf qs | funtrace watch --host "$host" -d in ./program"#);
    watch.env("host", host).succeeds();
    let mut export = sandbox.funtrace("export in -o lake");
    let traces =
        fs::read_dir(repository_file("tests/traces")).unwrap().map(|it| it.unwrap().path());
    export.args(traces.filter(|path| path.extension().is_some_and(|it| it == "raw"))).succeeds();
    let outside =
        sandbox.shell("find . -name '*.parquet' ! -path './lake/*/date=*/host=*/*'").succeeds();
    assert_eq!(outside.stdout, "");
    let hosts = query(&sandbox, "SELECT DISTINCT host FROM incidents WHERE host = hostname");
    assert!(hosts.contains(host), "{hosts}");
    let without_calls = "SELECT count(*) FROM incidents ANTI JOIN calls USING (incident_id)";
    assert_eq!(query(&sandbox, without_calls), "[(0,)]");
}

/// A query that worked on an earlier export must keep working.
#[test]
fn the_columns_of_schema_1_stay() {
    let Some(sandbox) = with_incidents() else { return };
    sandbox.funtrace("export incidents -o lake").succeeds();
    for (table, columns) in [
        (
            "incidents",
            "incident_id VARCHAR; time TIMESTAMP WITH TIME ZONE; hostname VARCHAR; build_id VARCHAR; \
             pid BIGINT; tid BIGINT; thread VARCHAR; function VARCHAR; duration_ns BIGINT; \
             running BOOLEAN; kind VARCHAR; cause VARCHAR; cause_key VARCHAR; \
             labels MAP(VARCHAR, VARCHAR); notes MAP(VARCHAR, VARCHAR); file VARCHAR",
        ),
        (
            "calls",
            "incident_id VARCHAR; pid BIGINT; tid BIGINT; call_id BIGINT; parent_id BIGINT; \
             depth BIGINT; function VARCHAR; start_ns BIGINT; duration_ns BIGINT; self_ns BIGINT; \
             in_incident BOOLEAN; flags VARCHAR",
        ),
    ] {
        let found = query(
            &sandbox,
            &format!("SELECT column_name || ' ' || column_type FROM (DESCRIBE {table})"),
        );
        for column in columns.split("; ") {
            assert!(found.contains(&format!("'{column}'")), "{column}: {found}");
        }
    }
}
