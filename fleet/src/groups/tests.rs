use std::collections::BTreeMap;

use funtrace_record::incidents::{Incident, Value};
use jiff::Timestamp;
use serde_json::json;

use super::{FleetDigest, Tally};
use crate::Found;
use crate::input::Source;

/// 2026-01-01T00:00:00Z.
const NEW_YEAR: i64 = 1_767_225_600;

fn at(hour: i64) -> Timestamp {
    Timestamp::from_second(NEW_YEAR + hour * 3600).unwrap()
}

fn incident(key: &str, hour: i64, host: &str, build: &str, millis: u64) -> Incident {
    Incident {
        file: format!("{host}-{hour}.raw"),
        id: format!("{key} {hour} {host}"),
        time: at(hour),
        host: host.to_owned(),
        build_id: build.to_owned(),
        function: "serve".to_owned(),
        duration_ns: millis * 1_000_000,
        cause: format!("It took {millis} ms."),
        cause_key: key.to_owned(),
        ..Incident::default()
    }
}

fn with_file(incident: Incident) -> Found {
    let source = Source { path: incident.file.clone().into(), capture: 0, end: None };
    Found { incident, source: Some(source) }
}

fn digest_with(mut tally: Tally, incidents: impl IntoIterator<Item = Incident>) -> FleetDigest {
    incidents.into_iter().map(with_file).for_each(|found| tally.add(found));
    FleetDigest::new(tally, Vec::new())
}

fn digest(incidents: impl IntoIterator<Item = Incident>) -> FleetDigest {
    digest_with(Tally::default(), incidents)
}

fn pair(name: &str, value: &str) -> BTreeMap<String, Value> {
    [(name.to_owned(), Value::Text(value.to_owned()))].into()
}

/// Sixteen hours of two hosts, whose build changes half-way.
fn two_hosts() -> Vec<Incident> {
    let mut all = Vec::new();
    for hour in 0..16 {
        let build = if hour < 8 { "aa" } else { "bb" };
        for host in ["east", "west"] {
            all.push(incident("sorting", hour, host, build, 10));
            if hour >= 12 {
                all.push(incident("lock", hour, host, build, 100 + hour as u64));
            }
        }
        if hour % 4 == 0 {
            all.push(Incident {
                notes: pair("user", "ada"),
                ..incident("disk", hour, "west", build, 50)
            });
        }
    }
    all
}

#[test]
fn causes_are_ranked_by_time_lost_and_what_sets_each_apart_is_said() {
    let expected = "\
# Digest of 44 incidents

3 causes cost 1.43 s on 2 hosts and 2 builds, from 2026-01-01T00:00:00Z to 2026-01-01T15:00:00Z.

| # | Cause | Count | Time lost | Median | Worst | Hosts | Over time |
| ---: | --- | ---: | ---: | ---: | ---: | ---: | --- |
| 1 | `lock` **new** | 8 | 908 ms | 113 ms | 115 ms | 2 | `············████` |
| 2 | `sorting` | 32 | 320 ms | 10.0 ms | 10.0 ms | 2 | `████████████████` |
| 3 | `disk` | 4 | 200 ms | 50.0 ms | 50.0 ms | 1 | `█···█···█···█···` |

## 1. `lock`

It took 115 ms.

- It is new in build `bb`: no earlier build had it.
- It happened 8 times on `east` and `west`, from 2026-01-01T12:00:00Z to 2026-01-01T15:00:00Z.
- The worst is in `east-15.raw`.

## 2. `sorting`

It took 10 ms.

- It happened 32 times on `east` and `west`, from 2026-01-01T00:00:00Z to 2026-01-01T15:00:00Z.
- The worst is in `east-0.raw`.

## 3. `disk`

It took 50 ms.

- It happened only on host `west`, like 20 of the 40 other incidents.
- It happened only with the note `user=ada`, unlike any other incident.
- It happened 4 times on `west`, from 2026-01-01T00:00:00Z to 2026-01-01T12:00:00Z.
- The worst is in `west-0.raw`.
";
    assert_eq!(digest(two_hosts()).to_markdown(10), expected);
}

#[test]
fn a_range_of_time_includes_its_start_and_not_its_end() {
    let digest = digest_with(Tally::new(Some(at(4)), Some(at(8))), two_hosts());
    assert_eq!((digest.count, digest.left_out), (9, 35));
    let json = serde_json::to_value(&digest.groups[0]).unwrap();
    assert_eq!(json["first"], json!("2026-01-01T04:00:00.000000Z"));
    assert_eq!(json["last"], json!("2026-01-01T07:00:00.000000Z"));
}

#[test]
fn a_hang_and_its_end_count_once_in_any_order_and_so_do_copies() {
    let ended = incident("lock", 0, "east", "aa", 5000);
    let hang = Incident { running: true, duration_ns: 2_000_000_000, ..ended.clone() };
    for order in [[&hang, &ended, &ended], [&ended, &hang, &hang]] {
        let digest = digest(order.map(Incident::clone));
        assert_eq!((digest.count, digest.total_ns), (1, 5_000_000_000));
    }
    assert_eq!(digest([hang]).total_ns, 2_000_000_000);
}

#[test]
fn another_program_that_starts_later_has_no_new_cause() {
    let proxy =
        |hour| Incident { function: "relay".into(), ..incident("dns", hour, "east", "cc", 1) };
    let digest = digest(two_hosts().into_iter().chain((10..16).map(proxy)));
    let new = digest.groups.iter().filter(|group| group.new_in_build.is_some());
    assert_eq!(new.map(|group| &group.cause_key).collect::<Vec<_>>(), ["lock"]);
}

#[test]
fn a_cause_is_still_new_after_another_build_and_one_incident_proves_nothing() {
    let later = [incident("lock", 20, "east", "cc", 100), incident("rare", 21, "east", "cc", 1)];
    let digest = digest(two_hosts().into_iter().chain(later));
    assert_eq!(digest.groups[0].new_in_build.as_deref(), Some("bb"));
    let rare = digest.groups.last().unwrap();
    assert!(rare.new_in_build.is_none() && rare.confined_to.is_empty());
}

#[test]
fn a_crash_loses_no_time_and_is_always_shown() {
    let crash = Incident { kind: "crash".into(), ..incident("crash", 3, "east", "aa", 1 << 30) };
    let text = digest(two_hosts().into_iter().chain([crash])).to_markdown(1);
    let headings: Vec<&str> = text.lines().filter(|line| line.starts_with("## ")).collect();
    assert_eq!(headings, ["## 1. `lock`", "## 4. `crash`"]);
    assert!(text.contains("To see 2 lesser causes, raise `--top`."), "{text}");
}

#[test]
fn names_stay_text() {
    let odd = "`a|\x1b[2J\n# b";
    let incident = |hour| Incident {
        cause: odd.to_owned(),
        notes: pair(odd, odd),
        ..incident(odd, hour, odd, odd, 1)
    };
    let digest = digest((0..3).map(incident));
    for text in [digest.to_markdown(10), digest.to_json()] {
        assert!(!text.contains('\x1b') && !text.contains("\n# b"), "{text}");
    }
}
