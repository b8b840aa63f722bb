//! `watch` on a server that was built without hooks.

use super::*;
use crate::support::calls;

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
