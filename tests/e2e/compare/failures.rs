//! However a comparison ends, the message is clear and the user's repository is as it was.

use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process_group};

use super::{Fixture, QUICK, assert_has};
use crate::support::Run;

#[test]
fn what_is_missing_is_reported_before_any_work() {
    let Some(fixture) = Fixture::with_repository(&[]) else { return };
    let before = fixture.repository_state();
    fixture.write("seed/CMakeCache.txt", "A:PATH=/a\n");
    let refs = |b: &str, more: &str| fixture.compare_refs("fast", b, &format!("{QUICK} {more}"));
    let mut without_valgrind = fixture.compare("--exe-a /bin/true --exe-b /bin/true");
    without_valgrind.env("PATH", "");
    let cases = [
        (refs("nonesuch", ""), "unknown ref `nonesuch`"),
        (refs("slow", "--source-relpath lib"), "has no lib/CMakeLists.txt"),
        (refs("slow", "--source-relpath ../repo"), "expected a relative path"),
        (refs("slow", "--seed-cache seed --seed-cache-var B"), "no value for B"),
        (refs("slow", "--workdir nowhere"), "no folder nowhere"),
        (refs("slow", "--skip-timing --fail-above 5"), "--fail-above needs"),
        (refs("slow", "--metric x=("), "unclosed group"),
        (
            fixture.compare("--repo seed --ref-a a --ref-b b --exe-relpath x"),
            "git repository at seed",
        ),
        (fixture.compare("--exe-a true --exe-b absent"), "no executable absent"),
        (fixture.compare("--exe-a true --exe-b solver.c"), "solver.c is not an executable file"),
        (fixture.compare("--exe-a true"), "--exe-b"),
        (fixture.compare("--exe-a true --ref-b slow"), "cannot be used with"),
        (fixture.compare("--build-dir-a seed --build-dir-b seed --exe-relpath x"), "seed/x"),
        (without_valgrind, "valgrind is not installed"),
    ];
    for (mut command, message) in cases {
        assert_has(&command.fails(), &[message]);
        assert!(!fixture.path("out").exists() && !fixture.path("cache").exists(), "{message}");
    }
    assert_eq!(fixture.repository_state(), before);
}

#[test]
fn a_broken_build_and_a_crash_show_their_logs() {
    let Some(fixture) = Fixture::with_repository(&[]) else { return };
    fixture.sh("git -C repo commit -qam Unfinished");
    let before = fixture.repository_state();
    let error = fixture.compare_refs("slow", "HEAD", QUICK).fails();
    assert_has(&error, &["the build of B (HEAD) failed", "out/logs/build-b.log", "unfinished"]);
    assert_eq!(fixture.json("summary.json")["status"], "failed");
    let error = fixture.compare_refs("slow", "slow", &format!("{QUICK} -- crash")).fails();
    assert_has(
        &error,
        &["A (slow) failed: it was killed by SIGSEGV", "warm-up-a-1.log", "passes: 8"],
    );
    assert_eq!(fixture.repository_state(), before);
}

#[test]
fn a_late_failure_keeps_the_earlier_runs() {
    let Some(fixture) = Fixture::with(&[]) else { return };
    fixture.script("old", "echo >>runs");
    fixture.script("new", "[ $(wc -l <runs) -lt 3 ] || exit 7");
    let error = fixture.compare_programs(&format!("{QUICK} --fail-above 5")).fails();
    assert_has(&error, &["timing run 2 of B (new) failed: it exited with code 7"]);
    assert_eq!(fixture.column("timing.csv", "side"), ["a", "b", "a"]);
    assert!(fixture.json("summary.json")["regression"].is_null());
    assert_has(&fixture.result("report.md"), &["Not finished"]);
}

fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn ctrl_c_ends_the_whole_build_and_the_next_run_starts_it_again() {
    let Some(fixture) = Fixture::with_repository(&[]) else { return };
    let before = fixture.repository_state();
    let build = r#"test ! -e solver || exit 1; touch solver
        if [ ! -e "$MARK" ]; then trap '' INT TERM; sleep 170 & echo $! >pid; mv pid "$MARK"; wait; fi
        cc solver.c -o solver"#;
    let compare = || {
        let mut command = fixture.compare_refs("fast", "slow", QUICK);
        command.args(["--build-command", build]).env("MARK", fixture.path("mark"));
        command
    };
    let child =
        compare().process_group(0).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until(|| fixture.path("mark").exists());
    kill_process_group(Pid::from_child(&child), Signal::INT).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(130));
    assert_has(&String::from_utf8_lossy(&output.stderr), &["interrupted"]);
    assert_eq!(fixture.json("summary.json")["status"], "interrupted");
    let sleeper = format!("/proc/{}/cmdline", fixture.sh("cat mark").trim());
    wait_until(|| fs::read(&sleeper).unwrap_or_default().is_empty());
    assert_eq!(fixture.repository_state(), before);
    assert_has(&compare().succeeds().stderr, &["making the build of A"]);
}
