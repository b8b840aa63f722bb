//! Processes that cannot be visited are left untouched, and `doctor` says why.

use super::super::plain::with_plain_server;
use super::*;
use crate::support::{called_functions, have};

#[track_caller]
fn assert_refused(sandbox: &Sandbox, pid: u32, words: &[&str]) {
    let before = maps(pid);
    let report = sandbox.funtrace(&format!("doctor {pid}")).succeeds().stdout;
    let attach = sandbox.funtrace(&format!("attach {pid} --for 1ms")).fails();
    let watch = sandbox.funtrace(&format!("watch -p {pid}")).fails();
    for text in [report, attach, watch] {
        assert!(words.iter().all(|word| text.contains(word)), "{text}");
    }
    assert_eq!(maps(pid), before);
}

#[test]
fn a_debugger_a_stop_and_another_visit_are_in_the_way() {
    if !may_attach() || !have("strace") {
        return;
    }
    let sandbox = with_plain_server();
    let server = Server::start(&sandbox, &mut sandbox.shell("exec strace -o /dev/null ./program"));
    assert_refused(&sandbox, server.pid, &["debugger", "strace"]);
    assert_eq!(server.finish(), Some(0));

    let mut server = Server::start(&sandbox, &mut sandbox.command("./program"));
    let pid = server.pid;
    let report = sandbox.funtrace(&format!("doctor {pid}")).succeeds().stdout;
    assert!(report.contains("attaching would work"), "{report}");
    let stop = format!("kill -STOP {pid}; until grep -q stopped /proc/{pid}/status; do :; done");
    sandbox.shell(&stop).succeeds();
    assert_refused(&sandbox, pid, &["stopped", "kill -CONT"]);
    sandbox.shell(&format!("kill -CONT {pid}")).succeeds();

    let watch = attach(&sandbox, &server, "");
    assert!(sandbox.funtrace(&format!("attach {pid}")).fails().contains("another funtrace"));
    assert!(!has_own_code(pid));
    interrupt(watch);
    server.run("q");
}

#[test]
fn a_seccomp_filter_is_in_the_way_if_it_would_kill_or_cannot_be_read() {
    if !may_attach() {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.build_plain("gcc", "visiting/sandboxed.c", "program");
    let mut server = Server::start(&sandbox, sandbox.command("./program").arg("kill"));
    // A root that has a filter of its own, as in a container, cannot read one either.
    let own_status = fs::read_to_string("/proc/self/status").unwrap();
    let can_read = is_root() && own_status.contains("Seccomp:\t0");
    assert_refused(
        &sandbox,
        server.pid,
        &["seccomp", if can_read { "memfd_create" } else { "root" }],
    );
    server.run("q");
    if can_read {
        let mut server = Server::start(&sandbox, sandbox.command("./program").arg("errno"));
        let watch = attach(&sandbox, &server, "--over answer=1s");
        server.run("q");
        sandbox.funtrace(&format!("snapshot {}", server.pid)).succeeds();
        interrupt(watch);
        assert!(called_functions(&sandbox.trace()).contains("answer"));
    }
}

#[test]
fn a_process_that_is_not_there_or_not_ours_gets_a_clear_error() {
    let sandbox = Sandbox::new();
    for command in ["attach 4194305", "watch -p 4194305", "doctor 4194305"] {
        assert!(sandbox.funtrace(command).fails().contains("no running process 4194305"));
    }
    assert!(sandbox.funtrace("attach 4194305 --count").fails().contains("funtrace run"));
    if !is_root() && have("python3") {
        let undumpable =
            "import ctypes, os; ctypes.CDLL(None).prctl(4, 0); print(os.getpid()); input()";
        let mut python = sandbox.command("python3");
        let server = Server::start(&sandbox, python.args(["-uc", undumpable]));
        let error = sandbox.funtrace(&format!("attach {}", server.pid)).fails();
        assert!(error.contains("ptrace") && error.contains("sudo"), "{error}");
    }
}
