//! Leaving `watch` on: attaching, restarting, storms, metrics, and what may go wrong around it.

use super::*;
use crate::support::Run;

fn count_of_cause(sandbox: &Sandbox, function: &str) -> usize {
    incidents(sandbox).iter().filter(|incident| cause(incident).contains(function)).count()
}

#[test]
fn it_attaches_is_killed_and_carries_on_in_the_same_folder() {
    let sandbox = with_server();
    let mut server = Server::start(&sandbox, &mut sandbox.command("./program"));
    server.run("q");
    // The server is already waiting, and its very next round is the stall.
    let first = attach(&sandbox, &server, "");
    server.run("s");
    eventually("the stall", || (count_of_cause(&sandbox, "rebuild_index") == 1).then_some(()));
    drop(first);
    server.run("qs");

    let mut second = attach(&sandbox, &server, "--over serve=200ms");
    let refused = sandbox.funtrace(&format!("watch -d other -p {}", server.pid)).fails();
    assert!(refused.contains("already being watched"), "{refused}");
    server.run("qbF");
    await_incident(&sandbox, |incident| cause(incident).contains("ask_backend"));
    await_incident(&sandbox, |incident| incident["pid"] != server.pid);
    sandbox.command("kill").arg(second.0.id().to_string()).succeeds();
    assert_eq!(second.0.wait().unwrap().code(), Some(0));
    assert_eq!(count_of_cause(&sandbox, "rebuild_index"), 2);

    let mut third = attach(&sandbox, &server, "--over serve=200ms");
    server.run("q");
    assert_eq!(server.finish(), Some(0));
    assert_eq!(third.0.wait().unwrap().code(), Some(0));
    for incident in incidents(&sandbox) {
        trace_of(&sandbox, &incident);
    }
}

#[test]
fn it_finds_a_call_that_was_hanging_before_it_attached() {
    let sandbox = with_server();
    let mut server = Server::start(&sandbox, &mut sandbox.command("./program"));
    server.run("q");
    server.send("H");
    let _watch = attach(&sandbox, &server, "--over serve=100ms");
    let hang = await_incident(&sandbox, |incident| incident["running"] == true);
    assert!(cause(&hang).contains("rebuild_index"), "{hang}");
}

#[test]
fn the_server_outlives_a_killed_watch() {
    let sandbox = with_server();
    let mut server = Server::watched(&sandbox, "--over serve=1ms ./program");
    server.run("qm");
    server.job.0.kill().unwrap();
    server.run("qmFq");
}

#[test]
fn a_storm_is_limited_and_counted_and_the_metrics_have_every_call() {
    let sandbox = with_server();
    let options = "--over serve=2ms --over parse=1m --max-size 200K --metrics metrics.prom";
    let mut server = Server::watched(&sandbox, &format!("{options} ./program"));
    sandbox.write(&format!("{FOLDER}/notes.txt"), "not ours");
    server.run("qM");
    assert_eq!(server.finish(), Some(0));

    let metrics = String::from_utf8(sandbox.read("metrics.prom")).unwrap();
    let sum_of = |prefix: &str| -> u64 {
        let lines = metrics.lines().filter(|line| line.starts_with(prefix));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    };
    assert_eq!(sum_of("funtrace_call_seconds_count{function=\"serve\"}"), 400, "{metrics}");
    assert_eq!(sum_of("funtrace_call_seconds_count{function=\"parse\"}"), 400, "{metrics}");
    let saved = sum_of("funtrace_incidents_total{");
    let skipped = sum_of("funtrace_incidents_skipped_total");
    assert!(saved > 0 && skipped > 0 && (300..=400).contains(&(saved + skipped)), "{metrics}");
    assert!(stderr(&sandbox).contains("skipped"));

    let files = fs::read_dir(sandbox.path(FOLDER)).unwrap();
    assert!(files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() <= 200 << 10);
    assert_eq!(sandbox.read(&format!("{FOLDER}/notes.txt")), b"not ours");
}

#[test]
fn a_command_gets_each_incident_and_cannot_disturb_the_server() {
    let sandbox = with_server();
    let mut watch = sandbox.funtrace("watch --over serve=200ms --on-incident");
    watch.arg(r#"cat >line.new; echo noise; cp "$FUNTRACE_INCIDENT" copy; mv line.new line; sleep 1; false"#);
    let mut server = Server::start(&sandbox, watch.arg("./program"));
    server.run("s");
    let line = eventually("the command", || fs::read(sandbox.path("line")).ok());
    let incident: Value = serde_json::from_slice(&line).unwrap();
    assert_eq!(incident, incidents(&sandbox)[0]);
    assert_eq!(sandbox.read("copy"), sandbox.read(&file_of(&incident)));
    server.run("qq");
    assert_eq!(server.finish(), Some(0));
}

#[test]
fn it_says_when_it_has_nothing_to_go_by() {
    let sandbox = with_server();
    let _server = Server::watched(&sandbox, "--over dereference=1ms ./program");
    eventually("a warning", || stderr(&sandbox).contains("no call to dereference").then_some(()));
    let static_program = "echo 'int main() {}' | gcc -static -xc - -o static";
    sandbox.shell(static_program).succeeds();
    let stderr = sandbox.funtrace("watch -d other ./static").succeeds().stderr;
    assert!(stderr.contains("no traced process has started"), "{stderr}");
}

#[test]
fn bad_options_are_refused_before_the_program_starts() {
    let sandbox = with_server();
    sandbox.write("file", "");
    for (arguments, message) in [
        ("--over serve", "FUNCTION=DURATION"),
        ("--over serve=5", "a unit"),
        ("--over serv=5ms", "nearest names"),
        ("--over serve=5ms --over serve=6ms", "twice"),
        ("--max-size lots", "a size"),
        ("--label zone", "KEY=VALUE"),
        ("-d file/folder", "file/folder"),
        ("--metrics missing/metrics.prom", "missing/metrics.prom"),
    ] {
        let outcome = sandbox.funtrace(&format!("watch {arguments} ./program")).exits_with(2);
        assert!(outcome.stdout.is_empty() && outcome.stderr.contains(message), "{outcome:?}");
    }
}
