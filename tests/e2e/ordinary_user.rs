//! Reruns the recording tests without privilege when the suite is run as root, because most users
//! have none, and root passes every permission check.

use std::env;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;

use crate::support::{RERUN_FOLDER, Run, Sandbox, binaries, repository_file};

/// The id of the user `nobody`, and of its group.
const NOBODY: u32 = 65534;

/// Runs the tests whose names contain `filter`, less those whose names contain any of `except`.
fn rerun(filter: &str, except: &[&str]) {
    if !rustix::process::geteuid().is_root() {
        // The tests themselves are running as an ordinary user.
        return;
    }
    let home = home_with_copies();
    let mut tests = home.command(home.path("e2e"));
    tests.args([filter, "--test-threads=1", "--skip=ordinary_user::"]);
    tests.args(except.iter().map(|name| format!("--skip={name}")));
    tests.uid(NOBODY).gid(NOBODY).env(RERUN_FOLDER, home.dir());
    tests.env("HOME", home.dir()).env("TMPDIR", home.dir()).env_remove("XDG_CACHE_HOME");
    // This needs no timeout, because each command in the tests has its own.
    let output = tests.output().expect("an ordinary user can run programs in the temporary folder");

    let report = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{report}{stderr}");
    assert!(!report.contains("running 0 tests"), "no test is called {filter}");
    for skipped in stderr.lines().filter(|line| line.starts_with("skipped")) {
        // The test harness would hide `eprintln!`.
        let _ = writeln!(io::stderr(), "as an ordinary user, {skipped}");
    }
}

/// A folder of the ordinary user's, with funtrace, this test program and the files that it reads.
fn home_with_copies() -> Sandbox {
    let home = Sandbox::new();
    let mut copy = home.command("cp");
    copy.args([binaries().join("funtrace"), binaries().join("funtrace-decode")]);
    copy.args(["-r", &repository_file("tests"), &repository_file("include"), "."]).succeeds();
    home.command("cp").arg(env::current_exe().unwrap()).arg("e2e").succeeds();
    home.command("chown").args(["-R", &format!("{NOBODY}:{NOBODY}"), "."]).succeeds();
    home
}

#[test]
fn conformance() {
    rerun("conformance::gcc_pg", &[]);
}

#[test]
fn run_and_snapshot() {
    rerun("surviving::", &["another_users_process"]);
}

#[test]
fn culling() {
    // These take long, and need no permission that the others do not.
    rerun("culling::", &["toggling_hooks", "the_build_flags", "whatever_the_linker"]);
}

#[test]
fn slowest() {
    rerun("slowest::", &["names_the_ring"]);
}

#[test]
fn thread_states() {
    rerun("thread_states::", &["::ftrace::", "::privileges::"]);
}

#[test]
fn sandboxes() {
    // These only vary the link.
    rerun("invisible::seccomp::", &["however_it_is_installed", "libseccomps"]);
}

#[test]
fn digest_causes() {
    rerun("digest_causes::", &[]);
}

#[test]
fn released_runtime() {
    rerun("released_runtime::", &[]);
}

#[test]
fn sample() {
    rerun("sample::", &[]);
}

#[test]
fn supervisor() {
    rerun("supervisor::", &["another_user", "ftrace"]);
}

#[test]
fn watch() {
    rerun(
        "watch::",
        &[
            "::deployments::",
            "::endurance::",
            "::long_runs::",
            "any_link_mode",
            "a_hang_gets",
            "no_stall",
        ],
    );
}

#[test]
fn patching() {
    rerun("patching::modules::", &["its_plugins_and_its_workers"]);
}

#[test]
fn probing() {
    rerun("probing::", &[]);
}
