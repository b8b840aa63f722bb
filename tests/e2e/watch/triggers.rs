//! What becomes an incident, and what the incident says.

use std::time::SystemTime;

use funtrace_decoder::trace::Notes;
use serde_json::json;

use super::*;
use crate::support::{Run, calls, have};

#[test]
fn a_slow_call_is_saved_while_the_server_runs_and_opens_without_its_binary() {
    let sandbox = with_server();
    let mut server =
        Server::watched(&sandbox, "--over serve=200ms --host web-1 --label zone=a=b ./program");
    server.run("q");
    let before = SystemTime::now();
    server.run("s");
    let after = SystemTime::now();
    let incident = await_incident(&sandbox, |incident| cause(incident).contains("rebuild_index"));
    for (field, value) in [
        ("function", json!("serve")),
        ("running", json!(false)),
        ("host", json!("web-1")),
        ("labels", json!({"zone": "a=b"})),
        ("notes", json!({"command": b's', "path": "/a\"b\n`c"})),
        ("pid", json!(server.pid)),
        ("tid", json!(server.pid)),
        ("thread", json!("program")),
    ] {
        assert_eq!(incident[field], value, "{field}");
    }
    let time = humantime::parse_rfc3339(incident["time"].as_str().unwrap()).unwrap();
    let end = time + Duration::from_nanos(incident["duration_ns"].as_u64().unwrap());
    let slack = Duration::from_millis(5);
    assert!(
        milliseconds(&incident) >= 399 && before - slack < time && end < after + slack,
        "{incident}"
    );
    assert!(cause(&incident).contains("against a typical"), "{incident}");
    server.send("e");
    assert_eq!(server.finish(), Some(7));
    let stderr = stderr(&sandbox);
    assert!(stderr.contains("watching"), "{stderr}");
    let line = stderr.lines().find(|line| line.contains(&file_of(&incident))).unwrap();
    assert!(line.contains("rebuild_index"), "{line}");

    fs::remove_file(sandbox.path("program")).unwrap();
    let digest = sandbox.funtrace("digest").arg(file_of(&incident)).succeeds().stdout;
    assert!(digest.contains(cause(&incident)) && digest.contains("web-1"), "{digest}");
    let trace = trace_of(&sandbox, &incident);
    assert!(calls(&trace).filter(|&(name, _)| name == "serve").count() > 3);
}

#[test]
fn a_stall_is_seen_in_any_event_loop_and_any_link_mode() {
    let mut builds = vec![
        ("gcc", "epoll"),
        ("gcc", "poll"),
        ("gcc -static", "select"),
        ("--link preload gcc", "select"),
    ];
    builds.extend(have("clang").then_some(("clang -Wno-everything -D_FORTIFY_SOURCE=2", "poll")));
    for (compiler, wait) in builds {
        let sandbox = Sandbox::with_program(compiler, "production/event_loop.c");
        let mut server = Server::watched(&sandbox, &format!("./program {wait}"));
        server.run("qqqs");
        let incident =
            await_incident(&sandbox, |incident| cause(incident).contains("rebuild_index"));
        assert_eq!(incident["function"], "dispatch", "{compiler}");
        assert!(milliseconds(&incident) >= 399, "{incident}");
    }
}

#[test]
fn a_stall_needs_no_slow_call() {
    let sandbox = with_server();
    let mut server = Server::watched(&sandbox, "--stall 300ms ./program");
    server.run("qqqtbu");
    let timers = await_incident(&sandbox, |incident| incident["function"] == "on_timer");
    assert!(milliseconds(&timers) >= 399 && cause(&timers).contains("on_timer"), "{timers}");
    // A handler's own `poll` is not the event loop's.
    await_incident(&sandbox, |incident| cause(incident).contains("ask_backend"));
    await_incident(&sandbox, |incident| {
        incident["function"] == "main" && milliseconds(incident) >= 399
    });
}

#[test]
fn waiting_for_events_is_no_stall_and_a_return_while_tracing_is_off_is_no_hang() {
    let sandbox = with_server();
    let mut server = Server::watched(&sandbox, "--stall 500ms --over serve=500ms ./program");
    server.run("qqd");
    thread::sleep(Duration::from_millis(3000));
    server.run("qx");
    assert_eq!(server.finish(), Some(0));
    assert!(incidents(&sandbox).iter().all(|incident| milliseconds(incident) < 2500));
}

#[test]
fn a_hang_gets_an_incident_while_it_lasts_and_another_at_its_end() {
    for trigger in ["--over serve=100ms", "--stall 100ms"] {
        let sandbox = with_server();
        let mut server = Server::watched(&sandbox, &format!("{trigger} ./program"));
        server.run("qqh");
        let hang = await_incident(&sandbox, |incident| incident["running"] == true);
        assert!(milliseconds(&hang) >= 2100 && cause(&hang).contains("rebuild_index"), "{hang}");
        let end = await_incident(&sandbox, |it| it["running"] == false && milliseconds(it) >= 2799);
        assert_eq!(end["time"].as_str().unwrap()[..19], hang["time"].as_str().unwrap()[..19]);
    }
}

#[test]
fn a_call_that_overwrites_its_own_beginning_keeps_its_duration() {
    let sandbox = with_server();
    let mut watch = sandbox.funtrace("watch --over serve=200ms --keep parse ./program");
    let mut server = Server::start(&sandbox, watch.env("FUNTRACE_LOG_BUF_SIZE", "16"));
    server.run("qo");
    let incident = await_incident(&sandbox, |incident| cause(incident).contains("overwritten"));
    assert!(milliseconds(&incident) >= 399 && incident["function"] == "serve", "{incident}");

    server.send("O");
    let hang = await_incident(&sandbox, |incident| incident["running"] == true);
    let trace = trace_of(&sandbox, &hang);
    let running = calls(&trace).filter(|(_, call)| call.notes().contains(Notes::RUNNING));
    let stack: Vec<_> = running.map(|(name, _)| name).collect();
    assert!(
        milliseconds(&hang) >= 2200 && stack.starts_with(&["main", "dispatch", "serve"]),
        "{stack:?} {hang}"
    );
    sandbox.command("kill").arg(server.pid.to_string()).succeeds();
}

#[test]
fn a_stall_that_overwrites_its_own_beginning_does_not_blame_the_event_loop() {
    let sandbox = with_server();
    let mut watch = sandbox.funtrace("watch --keep parse ./program");
    let mut server = Server::start(&sandbox, watch.env("FUNTRACE_LOG_BUF_SIZE", "16"));
    (0..20).for_each(|_| server.run("q"));
    server.send("O");
    let hang = await_incident(&sandbox, |incident| incident["running"] == true);
    sandbox.command("kill").arg(server.pid.to_string()).succeeds();
    assert!(cause(&hang).contains("overwritten") && !cause(&hang).contains("enters"), "{hang}");
}

#[test]
fn a_crash_is_an_incident_and_being_told_to_stop_is_not() {
    let sandbox = with_server();
    let mut server = Server::watched(&sandbox, "--over serve=1m ./program");
    server.run("qC");
    let worker = await_incident(&sandbox, |incident| incident["kind"] == "crash");
    assert!(worker["pid"] != server.pid && worker["function"] == "dereference", "{worker}");
    server.send("c");
    let pid = server.pid;
    assert_eq!(server.finish(), Some(128 + 11));
    let crash = await_incident(&sandbox, |incident| incident["pid"] == pid);
    assert!(
        cause(&crash).contains("SIGSEGV") && cause(&crash).contains("`dereference`"),
        "{crash}"
    );

    let mut server = Server::watched(&sandbox, "--over serve=1m ./program");
    server.run("q");
    sandbox.command("kill").arg(server.pid.to_string()).succeeds();
    assert_eq!(server.job.0.wait().unwrap().code(), Some(128 + 15));
    assert_eq!(incidents(&sandbox).len(), 2);
}

#[test]
fn a_forked_worker_is_followed_from_its_first_call() {
    let sandbox = with_server();
    let mut server = Server::watched(&sandbox, "--over serve=200ms --over on_timer=1s ./program");
    server.run("F");
    let incident = await_incident(&sandbox, |incident| incident["function"] == "serve");
    assert!(
        incident["pid"] != server.pid && cause(&incident).contains("rebuild_index"),
        "{incident}"
    );
}

#[test]
fn a_pools_thread_that_has_used_poll_and_now_waits_for_work_is_not_stalled() {
    let sandbox = with_server();
    let mut server = Server::watched(&sandbox, "--stall 600ms ./program");
    server.run("qw");
    thread::sleep(Duration::from_millis(3000));
    let pid = server.pid;
    assert_eq!(server.finish(), Some(0));
    assert!(
        incidents(&sandbox).iter().all(|incident| incident["tid"] == pid),
        "{}",
        stderr(&sandbox)
    );
}

#[test]
fn a_slow_call_that_the_programs_end_cuts_short_is_an_incident() {
    let sandbox = with_server();
    let mut server = Server::watched(&sandbox, "--over serve=100ms ./program");
    server.run("q");
    server.send("H");
    thread::sleep(Duration::from_millis(1000));
    sandbox.command("kill").arg(server.pid.to_string()).succeeds();
    await_incident(&sandbox, |incident| {
        incident["running"] == true && cause(incident).contains("rebuild_index")
    });
}
