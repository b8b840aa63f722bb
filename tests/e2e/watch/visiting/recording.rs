//! What a visit records.

use super::super::deployments::can_make_namespaces;
use super::super::plain::{build_plain_server, with_plain_server};
use super::*;
use crate::support::{called_functions, calls, edges, have, kernel_allows_perf};

fn start_plain(sandbox: &Sandbox, line: &str) -> Server {
    Server::start(sandbox, &mut sandbox.shell(&format!("exec {line}")))
}

#[test]
fn the_trees_are_true_through_exceptions_jumps_and_fibers() {
    if !may_attach() {
        return;
    }
    let sandbox = Sandbox::new();
    let server = start_busy(&sandbox, "");
    visit(&sandbox, &server, "--for 300ms --cull off");
    let trace = sandbox.trace();
    let edges = edges(&trace);
    let callers = |function: &str| -> Vec<&str> {
        let into =
            edges.keys().filter(|(caller, callee)| *callee == function && !caller.is_empty());
        into.map(|(caller, _)| *caller).collect()
    };
    assert_eq!(callers("thrower"), ["pass_on"], "{edges:#?}");
    assert_eq!(callers("recover"), ["catcher"], "{edges:#?}");
    assert_eq!(callers("after_jump"), ["jumper"], "{edges:#?}");
    assert!(!callers("compute").contains(&"run_fiber"), "{edges:#?}");
    assert_eq!(server.finish(), Some(0));
}

#[test]
fn a_stall_is_explained_from_the_first_round_on_and_the_server_gets_its_code_back() {
    if !may_attach() {
        return;
    }
    for kind in ["epoll", "poll", "select"] {
        let sandbox = with_plain_server();
        let mut server = start_plain(&sandbox, &format!("./program {kind}"));
        let watch = attach(&sandbox, &server, "");
        server.run("s");
        await_incident(&sandbox, |incident| cause(incident).contains("rebuild_index"));
        server.run("xt");
        await_incident(&sandbox, |incident| cause(incident).contains("on_timer"));
        interrupt(watch);
        assert!(has_own_code(server.pid));
        server.run("qx");
        assert_eq!(server.finish(), Some(0));
    }
}

#[test]
fn workers_are_traced_and_restored_whether_they_were_forked_before_or_meanwhile() {
    if !may_attach() {
        return;
    }
    let sandbox = with_plain_server();
    let mut server = start_plain(&sandbox, "./program");
    let children = format!("/proc/{0}/task/{0}/children", server.pid);
    let child = || fs::read_to_string(&children).unwrap().trim().parse::<u32>().ok();
    let watch = attach(&sandbox, &server, "--over serve=200ms");
    server.send("F");
    let worker = eventually("a worker", child);
    await_incident(&sandbox, |incident| incident["pid"] == worker);
    assert!(!has_own_code(worker));
    interrupt(watch);
    assert!(has_own_code(worker));

    server.send("P");
    let worker = eventually("another worker", || child().filter(|&pid| pid != worker));
    let stderr = visit(&sandbox, &server, "--for 1ms").stderr;
    assert!(stderr.contains(&format!("attached to process {worker}")), "{stderr}");
    assert!(has_own_code(worker));
}

#[test]
fn a_visit_has_only_its_own_calls_and_keeps_them_if_the_process_ends() {
    if !may_attach() {
        return;
    }
    let sandbox = with_plain_server();
    let mut server = start_plain(&sandbox, "./program");
    let start = |server: &Server, arguments: &str| {
        let mut attach = sandbox.funtrace(&format!("attach {} {arguments}", server.pid));
        let job = Job(attach.stderr(File::create(sandbox.path("log")).unwrap()).spawn().unwrap());
        let has_attached = || String::from_utf8_lossy(&sandbox.read("log")).contains("attached");
        eventually("attaching", || has_attached().then_some(()));
        // Nothing shows when it has found the function to follow.
        thread::sleep(Duration::from_millis(500));
        job
    };
    let job = start(&server, "--slowest serve");
    server.run("qs");
    interrupt(job);
    assert!(called_functions(&sandbox.trace()).contains("rebuild_index"));

    let job = start(&server, "--cull off");
    server.run("q");
    interrupt(job);
    let trace = sandbox.trace();
    assert_eq!(calls(&trace).filter(|(name, _)| *name == "serve").count(), 100);

    let mut server = start_plain(&sandbox, "./program");
    let mut job = start(&server, "");
    server.send("me");
    assert!(job.0.wait().unwrap().success());
    assert!(called_functions(&sandbox.trace()).contains("rebuild_index"));
}

#[test]
fn it_works_on_a_static_program_in_a_container() {
    let sandbox = with_plain_server();
    if !may_attach() || !can_make_namespaces(&sandbox) {
        return;
    }
    for linking in ["-pie", "-static"] {
        build_plain_server(&sandbox, linking);
        let mut server = start_plain(
            &sandbox,
            "unshare --pid --fork --kill-child --mount-proc --net sh -ec \
             'mkdir -p root; mount -t tmpfs tmpfs root; cp program root/server; exec root/server'",
        );
        let children = format!("/proc/{0}/task/{0}/children", server.job.0.id());
        server.pid = fs::read_to_string(children).unwrap().trim().parse().unwrap();
        let watch = attach(&sandbox, &server, "--over serve=200ms");
        server.run("qs");
        await_incident(&sandbox, |incident| cause(incident).contains("rebuild_index"));
        interrupt(watch);
        assert!(has_own_code(server.pid));
        assert_eq!(server.finish(), Some(0));
        fs::remove_dir_all(sandbox.path(FOLDER)).unwrap();
    }
}

#[test]
fn sample_takes_a_running_process() {
    if !have("perf") || !kernel_allows_perf() {
        return;
    }
    let sandbox = Sandbox::new();
    let server = start_busy(&sandbox, "");
    sandbox.funtrace(&format!("sample -p {} --for 500ms", server.pid)).succeeds();
    let report = sandbox.funtrace("report funtrace.runs").succeeds().stdout;
    assert!(report.contains("sum_of_triples"), "{report}");
    assert!(sandbox.funtrace("sample -p 4194305").fails().contains("no running process"));
    assert_eq!(server.finish(), Some(0));
}
