//! `watch` on a server that was built without hooks.

use regex::Regex;

use super::*;
use crate::support::{Run, calls};

pub fn with_plain_server() -> Sandbox {
    let sandbox = Sandbox::new();
    build_plain_server(&sandbox, "");
    sandbox
}

pub fn build_plain_server(sandbox: &Sandbox, flags: &str) {
    sandbox.build_plain(&format!("gcc -DPLAIN {flags}"), "production/event_loop.c", "program");
}

#[test]
fn a_stall_of_a_plain_server_and_of_its_worker_is_explained() {
    let sandbox = with_plain_server();
    let mut server = Server::watched(&sandbox, "./program");
    server.run("qs");
    let incident = await_incident(&sandbox, |incident| cause(incident).contains("rebuild_index"));
    assert!(calls(&trace_of(&sandbox, &incident)).any(|(name, _)| name == "main"));
    server.finish();

    let mut server = Server::watched(&sandbox, "--over serve=200ms ./program");
    server.run("F");
    await_incident(&sandbox, |it| it["function"] == "serve" && it["pid"] != server.pid);
}

#[test]
fn a_patched_server_outlives_a_killed_watch() {
    let sandbox = with_plain_server();
    let mut server = Server::watched(&sandbox, "./program");
    server.run("q");
    server.job.0.kill().unwrap();
    server.run("qoxFq");
}

/// The stalls of `plain_loops.c` in this shape.
fn all_stalls_of(sandbox: &Sandbox, shape: &str) -> Vec<Value> {
    sandbox.build_plain("gcc", "production/plain_loops.c", "program");
    sandbox.funtrace(&format!("watch --stall 400ms ./program {shape}")).succeeds();
    incidents(sandbox)
}

/// The same, less those that a busy machine has caused.
fn stalls_of(shape: &str) -> Vec<Value> {
    let mut stalls = all_stalls_of(&Sandbox::new(), shape);
    stalls.retain(|incident| incident["kind"] != "waiting_for_cpu");
    stalls
}

#[test]
fn a_forked_worker_that_makes_no_traced_call_is_watched() {
    let stalls = stalls_of("worker");
    assert!(stalls.iter().any(|stall| cause(stall).contains("nanosleep")), "{stalls:?}");
}

#[test]
fn a_server_that_waits_in_accept_is_not_stalled() {
    assert_eq!(stalls_of("accept"), [] as [Value; 0]);
}

#[test]
fn the_waits_of_one_handler_have_their_own_keys_and_a_health_check_has_none() {
    let stalls = stalls_of("handler");
    let keys: Vec<_> = stalls.iter().map(|stall| stall["cause_key"].as_str().unwrap()).collect();
    let both = [
        "stall: in handle, waiting in clock_nanosleep",
        "stall: in handle, waiting for free_slots",
    ];
    assert_eq!(keys, [both, both].concat());
}

#[test]
fn rounds_that_are_all_slow_are_not_blamed_on_a_lesser_wait_for_a_cpu() {
    let lesser_wait = Regex::new(r"for [1-6]?\d% of [^,]*, it was waiting for a CPU").unwrap();
    let stalls = all_stalls_of(&Sandbox::new(), "steady");
    assert!(stalls.len() >= 3, "{stalls:?}");
    for stall in stalls {
        assert!(!lesser_wait.is_match(cause(&stall)), "{stall}");
    }
}

#[test]
fn a_plugin_is_not_given_the_names_of_the_one_that_had_its_addresses() {
    let sandbox = Sandbox::new();
    let source = "#include <unistd.h>
                  static inline void FETCH(void) { usleep(600000); __asm__ volatile(\"\"); }
                  void run(void) { FETCH(); }";
    sandbox.write("plugin.c", source);
    let build = "for name in even odd; do
                     gcc -O2 -g -shared -fPIC -DFETCH=fetch_$name plugin.c -o $name.so
                 done";
    sandbox.shell(build).succeeds();
    let stalls = all_stalls_of(&sandbox, "plugins");
    let fetch = Regex::new(r"fetch_\w+").unwrap();
    let named: Vec<_> =
        stalls.iter().filter_map(|it| Some(fetch.find(cause(it))?.as_str())).collect();
    assert_eq!(named, ["fetch_even", "fetch_odd", "fetch_even"], "{stalls:?}");
}
