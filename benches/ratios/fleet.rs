//! How `digest` and `export` grow with the number of incidents.

use std::fs;
use std::mem::offset_of;
use std::process::Stdio;

use funtrace_decoder::Recording;
use funtrace_format::chunk::{INCIDENT, IncidentInfo};
use serde_json::Value;

use crate::measure::{cost, print_line, print_ratio, print_times, quickest};
use crate::support::{Run, Sandbox, repository_file};

const COUNTS: [usize; 2] = [10_000, 1_000];
const HOSTS: usize = 10;
/// A chunk's tag and its length.
const CHUNK_HEADER_BYTES: usize = 16;

pub fn run() {
    let sandbox = Sandbox::new();
    let shop = repository_file("examples/fleet/shop.c");
    let record = format!(
        "funtrace cc gcc -O2 -pthread -DVERSION=2 '{shop}' -o shop
         for host in $(seq {HOSTS}); do funtrace watch --over serve=60ms --host web$host -d real/$host ./shop; done"
    );
    sandbox.shell(&record).succeeds();
    COUNTS.into_iter().for_each(|count| multiply(&sandbox, count));

    let compare = |what: &str, line: &dyn Fn(usize) -> String| {
        let run =
            |count| cost(sandbox.shell(&line(count)).stdout(Stdio::null()).stderr(Stdio::null()));
        let [many, few] = quickest(3, [&|| run(COUNTS[0]), &|| run(COUNTS[1])]);
        print_times(&format!("{what}: 10,000 incidents / 1,000"), many, few);
        print_ratio(
            "  the same in peak memory",
            (many.peak_bytes / 1e6, few.peak_bytes / 1e6),
            "MB",
        );
    };
    compare("digest", &|count| format!("exec funtrace digest {count}"));
    compare("export", &|count| format!("exec funtrace export {count} -o $(mktemp -dp .)"));
    // The first thousands fill the buffers of the Parquet writer.
    multiply(&sandbox, 40_000);
    let peak = cost(sandbox.funtrace("export 40000 -o lake").stderr(Stdio::null())).peak_bytes;
    print_line(&format!("    the peak memory for 40,000 is {:.1} MB", peak / 1e6));
    sandbox.shell("rm 1000*/*/incidents.jsonl").succeeds();
    compare("digest without the logs", &|count| format!("exec funtrace digest {count}"));
}

/// Fills a folder with copies of the real incidents. Each began a tick later, and so is another.
fn multiply(sandbox: &Sandbox, count: usize) {
    for host in 1..=HOSTS {
        let log = String::from_utf8(sandbox.read(&format!("real/{host}/incidents.jsonl"))).unwrap();
        let mut new_log = String::new();
        for (line, copy) in log.lines().cycle().zip(0..(count / HOSTS) as u64) {
            let mut incident: Value = serde_json::from_str(line).unwrap();
            let mut bytes =
                sandbox.read(&format!("real/{host}/{}", incident["file"].as_str().unwrap()));
            let chunk = bytes.windows(INCIDENT.len()).rposition(|it| it == INCIDENT).unwrap();
            let start = chunk + CHUNK_HEADER_BYTES + offset_of!(IncidentInfo, start);
            let start = bytes[start..].first_chunk_mut().unwrap();
            *start = (u64::from_le_bytes(*start) + copy).to_le_bytes();
            let path = sandbox.write(&format!("{count}/{host}/{copy}.raw"), bytes);
            incident["id"] =
                Recording::open(&path).unwrap().capture_ids().unwrap().remove(0).into();
            incident["file"] = format!("{copy}.raw").into();
            new_log += &format!("{incident}\n");
        }
        fs::write(sandbox.path(&format!("{count}/{host}/incidents.jsonl")), new_log).unwrap();
    }
}
