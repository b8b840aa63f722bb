//! `funtrace sample`, which records a command with the real perf.

use std::os::unix::process::CommandExt;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::profiles::{column, json, with_perf};
use crate::support::Run;

#[test]
fn parallel_samples_share_one_file() {
    let Some(sandbox) = with_perf() else { return };
    let script = "for code in 0 1 2 3 4 5 6 7; do
                      (set +e; funtrace sample -o runs -- ./costs 600 0 $code; echo $? >> codes) &
                  done; wait; sort codes | xargs";
    assert_eq!(sandbox.shell(script).succeeds().stdout, "0 1 2 3 4 5 6 7\n");
    assert_eq!(json(&sandbox, "diff runs runs")["base_runs"], 8);
    assert_eq!(
        json(&sandbox, "report runs --by thread --where function=heavy")["rows"]
            .as_array()
            .unwrap()
            .len(),
        8
    );
}

#[test]
fn sample_keeps_an_interrupted_run() {
    let Some(sandbox) = with_perf() else { return };
    let mut sample = sandbox.funtrace("sample -o runs -e cpu-clock -- sh -c");
    let mut child =
        sample.arg("./costs 600; touch ready; exec sleep 60").process_group(0).spawn().unwrap();
    while !sandbox.path("ready").exists() && child.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(10));
    }
    kill_process_group(Pid::from_child(&child), Signal::INT).unwrap();
    // Under a background job the program inherits an ignored SIGINT, and ends by perf's SIGTERM.
    assert!(matches!(child.wait().unwrap().code(), Some(130 | 143)));
    assert!(column(&json(&sandbox, "report runs"), "self").contains_key("heavy"));
}

#[test]
fn sample_says_what_is_wrong_and_harms_no_file() {
    let Some(sandbox) = with_perf() else { return };
    sandbox.write("notes", "precious");
    assert!(sandbox.funtrace("sample -o notes -- ./costs").fails().contains("cannot add to notes"));
    assert_eq!(sandbox.read("notes"), b"precious");
    assert!(sandbox.funtrace("sample -o runs -- ./absent").fails().contains("no such program"));
    assert!(
        sandbox
            .funtrace("sample -o runs --perf-bin absent -- ./costs")
            .fails()
            .contains("--perf-bin")
    );
    assert!(
        sandbox
            .funtrace("sample -o runs -e nonsense -- ./costs")
            .fails()
            .contains("recorded nothing")
    );
}
