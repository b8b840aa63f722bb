//! The file of `--metrics`, in Prometheus's text format.
//!
//! It is written by hand because `prometheus-client` takes observations one at a time, and we have
//! millions a second that are already counted.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

/// The upper bounds of the histogram's buckets, in seconds.
const BOUNDS: [f64; 22] = [
    1e-6, 2.5e-6, 5e-6, 1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025,
    0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
];
/// Once a metric has this many series, any further functions are counted together.
const MAX_SERIES: usize = 1000;
const OTHER_FUNCTIONS: &str = "(other)";
/// The exporter that reads the file usually runs as another user.
const FILE_MODE: u32 = 0o644;

pub struct Metrics {
    path: PathBuf,
    /// These two are keyed by their labels, as the file has them.
    calls: BTreeMap<String, Histogram>,
    incidents: BTreeMap<String, u64>,
    skipped: u64,
}

#[derive(Default)]
struct Histogram {
    /// The calls in each bucket alone. The last has those beyond all the bounds.
    counts: [u64; BOUNDS.len() + 1],
    seconds: f64,
}

impl Metrics {
    pub fn new(path: PathBuf) -> Metrics {
        Metrics { path, calls: BTreeMap::new(), incidents: BTreeMap::new(), skipped: 0 }
    }

    /// Adds calls, as pairs of a duration in seconds and how many took that long. Even with none,
    /// the function is listed from now on.
    pub fn add_calls(&mut self, function: &str, calls: impl IntoIterator<Item = (f64, u64)>) {
        let histogram = series(&mut self.calls, function, "");
        for (seconds, count) in calls {
            histogram.counts[BOUNDS.partition_point(|&bound| bound < seconds)] += count;
            histogram.seconds += seconds * count as f64;
        }
    }

    pub fn add_incident(&mut self, function: &str, kind: &str) {
        *series(&mut self.incidents, function, &format!(",{}", label("kind", kind))) += 1;
    }

    /// `total` is the number skipped since the start.
    pub fn set_skipped(&mut self, total: u64) {
        self.skipped = total;
    }

    /// Replaces the file, so that a reader sees all of the old one or all of the new.
    pub fn write(&self) -> anyhow::Result<()> {
        let text = self.to_string();
        funtrace_files::replace(&self.path, text.as_bytes(), Permissions::from_mode(FILE_MODE))
    }
}

fn series<'a, T: Default>(
    all: &'a mut BTreeMap<String, T>,
    function: &str,
    other_labels: &str,
) -> &'a mut T {
    let mut labels = label("function", function) + other_labels;
    if all.len() >= MAX_SERIES && !all.contains_key(&labels) {
        labels = label("function", OTHER_FUNCTIONS) + other_labels;
    }
    all.entry(labels).or_default()
}

/// The format has no escape for a control character other than the newline.
fn label(name: &str, value: &str) -> String {
    let escaped = value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    format!("{name}=\"{}\"", escaped.replace(char::is_control, "\u{fffd}"))
}

fn introduce(out: &mut fmt::Formatter, name: &str, kind: &str, help: &str) -> fmt::Result {
    writeln!(out, "# HELP {name} {help}\n# TYPE {name} {kind}")
}

impl fmt::Display for Metrics {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let name = "funtrace_call_seconds";
        introduce(out, name, "histogram", "How long the calls of each followed function took.")?;
        for (labels, histogram) in &self.calls {
            let bounds = BOUNDS.iter().map(f64::to_string).chain(["+Inf".to_owned()]);
            let mut calls = 0;
            for (bound, count) in bounds.zip(histogram.counts) {
                calls += count;
                writeln!(out, "{name}_bucket{{{labels},le=\"{bound}\"}} {calls}")?;
            }
            writeln!(out, "{name}_sum{{{labels}}} {}", histogram.seconds)?;
            writeln!(out, "{name}_count{{{labels}}} {calls}")?;
        }

        let name = "funtrace_incidents_total";
        introduce(out, name, "counter", "Incidents that were saved.")?;
        for (labels, count) in &self.incidents {
            writeln!(out, "{name}{{{labels}}} {count}")?;
        }

        let name = "funtrace_incidents_skipped_total";
        introduce(out, name, "counter", "Incidents that were not saved.")?;
        writeln!(out, "{name} {}", self.skipped)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fs::{self, File};
    use std::io::{self, Write};
    use std::process::Command;

    use super::*;

    #[test]
    fn buckets_are_cumulative_and_include_their_bounds() {
        let mut metrics = Metrics::new(PathBuf::new());
        metrics.add_calls("serve", [(0.25, 4), (0.375, 2)]);
        metrics.add_calls("serve", [(60.0, 1)]);
        metrics.add_calls("idle", []);
        metrics.add_incident("serve", "sleep");
        metrics.add_incident("serve", "sleep");
        metrics.set_skipped(3);
        let text = metrics.to_string();
        for line in [
            r#"funtrace_call_seconds_bucket{function="serve",le="0.1"} 0"#,
            r#"funtrace_call_seconds_bucket{function="serve",le="0.25"} 4"#,
            r#"funtrace_call_seconds_bucket{function="serve",le="10"} 6"#,
            r#"funtrace_call_seconds_bucket{function="serve",le="+Inf"} 7"#,
            r#"funtrace_call_seconds_sum{function="serve"} 61.75"#,
            r#"funtrace_call_seconds_count{function="serve"} 7"#,
            r#"funtrace_call_seconds_count{function="idle"} 0"#,
            r#"funtrace_incidents_total{function="serve",kind="sleep"} 2"#,
            "funtrace_incidents_skipped_total 3",
        ] {
            assert!(text.lines().any(|found| found == line), "{line}\n{text}");
        }
    }

    #[test]
    fn functions_beyond_the_limit_are_counted_together() {
        let mut metrics = Metrics::new(PathBuf::new());
        for function in (0..MAX_SERIES + 5).chain([0]) {
            metrics.add_incident(&function.to_string(), "work");
        }
        let text = metrics.to_string();
        assert!(text.contains(r#"{function="(other)",kind="work"} 5"#));
        assert!(text.contains(r#"{function="0",kind="work"} 2"#));
    }

    /// Prints the functions of the incidents, as Prometheus's client for Python reads them.
    const READ_FUNCTIONS: &str = "import json, sys
from prometheus_client.parser import text_string_to_metric_families as parse
samples = [s for family in parse(sys.stdin.buffer.read().decode()) for s in family.samples]
print(json.dumps([s.labels['function'] for s in samples if 'kind' in s.labels]))";

    #[test]
    fn prometheus_reads_the_file_whatever_the_names() {
        let folder = tempfile::tempdir().unwrap();
        let mut metrics = Metrics::new(folder.path().join("funtrace.prom"));
        let names = ["", "operator\"\"_x", "a\\", "a\\n", "a\n", "} 1\n# EOF", "\x1b[m", "é,{"];
        for name in names {
            metrics.add_calls(name, [(1e-9, u64::MAX / 2), (1e9, 1)]);
            metrics.add_incident(name, "work");
        }
        metrics.write().unwrap();
        assert_eq!(fs::metadata(&metrics.path).unwrap().permissions().mode() & 0o777, 0o644);
        let run = |program, arguments: [&str; 2]| {
            Command::new(program).args(arguments).stdin(File::open(&metrics.path).unwrap()).output()
        };

        // Debian packages this one only together with the server.
        if let Ok(checked) = run("promtool", ["check", "metrics"]) {
            assert!(checked.status.success(), "{checked:?}");
        }
        let imported = run("python3", ["-c", "import prometheus_client"]);
        if !imported.is_ok_and(|output| output.status.success()) {
            assert!(std::env::var("CI").as_deref() != Ok("true"), "prometheus-client is missing");
            let _ = writeln!(io::stderr(), "skipped: prometheus-client is not installed");
            return;
        }
        let parsed = run("python3", ["-c", READ_FUNCTIONS]).unwrap();
        assert!(parsed.status.success(), "{parsed:?}");
        let functions: BTreeSet<String> = serde_json::from_slice(&parsed.stdout).unwrap();
        assert_eq!(functions, names.map(|name| name.replace('\x1b', "\u{fffd}")).into());
    }
}
