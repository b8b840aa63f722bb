//! Thread states in a program that runs as another user, or becomes one. These tests need root.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::build;
use crate::support::{Run, have, is_root, skip, sleeps_in};

#[test]
fn perf_works_for_an_ordinary_user_with_no_memory_to_lock() {
    let Some(sandbox) = build("sleeper.c", "").filter(|_| is_root() && have("setpriv")) else {
        return;
    };
    let paranoia = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    if paranoia.trim().parse::<i32>().unwrap() > 2 {
        return skip("this kernel keeps perf for root");
    }
    fs::set_permissions(sandbox.dir(), fs::Permissions::from_mode(0o777)).unwrap();
    sandbox.shell("cp \"$(command -v funtrace)\" .").succeeds();
    // Each user has an allowance of perf buffers, so no other test may run as this one.
    let as_user = "ulimit -l 0; HOME=$PWD XDG_CACHE_HOME=$PWD setpriv --reuid 4321 --regid 4321 --clear-groups";
    for (command, code) in [("./app", 0), ("./funtrace run ./app kill", 137)] {
        sandbox.shell(&format!("rm -f funtrace.raw; {as_user} {command}")).exits_with(code);
        assert_eq!(sleeps_in(&sandbox.trace(), "nap"), 1, "{command}");
    }
}

#[test]
fn the_background_thread_gives_up_capabilities_with_the_program() {
    let Some(sandbox) = build("sched_host.c", "").filter(|_| is_root()) else { return };
    let listed = sandbox.command("./app").arg("capset").succeeds().stdout;
    assert!(!listed.is_empty() && listed.lines().all(|line| line == "CapPrm:\t0000000000000000"));
}

#[test]
fn the_background_thread_gives_up_root_with_the_program() {
    let Some(sandbox) = build("sched_host.c", "").filter(|_| is_root()) else { return };
    fs::set_permissions(sandbox.dir(), fs::Permissions::from_mode(0o777)).unwrap();
    let listed = sandbox.command("./app").arg("setuid").succeeds().stdout;
    let lines: Vec<_> = listed.lines().collect();
    assert_eq!((lines.len(), lines[0]), (8, "Uid:\t1234\t1234\t1234\t1234"));
    assert!(lines.chunks(2).all(|threads| threads[0] == threads[1]), "{listed}");
    assert_eq!(sleeps_in(&sandbox.trace(), "nap"), 1);
}
