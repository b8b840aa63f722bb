//! `watch` where servers run: under systemd, and in a container.

use super::*;
use crate::support::{Run, binaries, have, is_root, program, repository_file, skip};

pub fn can_make_namespaces(sandbox: &Sandbox) -> bool {
    let can = is_root()
        && sandbox.shell("unshare --pid --fork --mount --cgroup true").outcome().code == 0;
    if !can {
        skip("it needs root, and namespaces");
    }
    can
}

/// Stalls once, has its `watch` killed, and stalls again after a restart of its own.
const SYSTEMD_SCRIPT: &str = r#"
    await() { for try in $(seq 300); do "$@" && return; sleep 0.1; done; false; }
    has_lines() { [ "$(grep -c "$1" "$2")" -ge "$3" ]; }
    stall() {
        await has_lines watching watch.log $1
        printf qs >commands
        await has_lines rebuild_index /var/lib/funtrace/server/incidents.jsonl $1
    }
    systemctl start server; stall 1
    systemctl kill --signal KILL funtrace-watch@server; stall 2
    systemctl restart server; stall 3
    touch passed
"#;

#[test]
fn the_unit_file_watches_a_sandboxed_service_of_another_user() {
    let sandbox = with_server();
    let has_cgroups = sandbox.shell("[ -w $(findmnt -nt cgroup2 -o TARGET) ]").outcome().code == 0;
    if !have("systemctl") || !can_make_namespaces(&sandbox) {
        return;
    } else if !has_cgroups {
        return skip("it needs a cgroup2 folder that it can write");
    }
    let dir = sandbox.dir().display();
    let server = format!(
        "[Unit]\nWants=funtrace-watch@server.service\n[Service]\nUser=nobody\nSystemCallFilter=@system-service\n\
         ExecStart=sh -c 'exec {dir}/program <>{dir}/commands'\n"
    );
    sandbox.write("units/server.service", server);
    let log = format!("[Service]\nStandardError=append:{dir}/watch.log\n");
    sandbox.write("units/funtrace-watch@.service.d/log.conf", log);
    let test = format!(
        "[Unit]\nSuccessAction=exit-force\nFailureAction=exit-force\n[Service]\nType=oneshot\n\
         WorkingDirectory={dir}\nStandardOutput=append:{dir}/console\nExecStart=sh -ex script\n"
    );
    sandbox.write("units/test.service", test);
    sandbox.write("script", SYSTEMD_SCRIPT);
    let mut boot = sandbox.shell(
        r#"chmod 755 .; mkfifo -m 666 commands; : >watch.log; mkdir local; cp "$unit" units; cp "$funtrace" local; "$boot""#,
    );
    boot.env("unit", repository_file("packaging/funtrace-watch@.service"));
    boot.env("funtrace", binaries().join("funtrace"));
    let outcome = boot.env("boot", program("production/under_systemd")).outcome();
    let logs = sandbox.shell("cat console watch.log").outcome().stdout;
    assert!(sandbox.path("passed").exists(), "{outcome:?}\n{logs}");
}

#[test]
fn it_watches_from_inside_a_container_and_from_outside() {
    let sandbox = with_server();
    if !can_make_namespaces(&sandbox) {
        return;
    }
    // The binary is on a file system that only the container has.
    let contained = |command: &str| {
        sandbox.shell(&format!(
            "mkdir -p root; exec unshare --pid --fork --kill-child --mount-proc --net \
             sh -ec 'mount -t tmpfs tmpfs root; cp program root/server; exec {command}'"
        ))
    };
    let mut server =
        Server::start(&sandbox, &mut contained("funtrace watch --over serve=200ms root/server"));
    server.run("qs");
    await_incident(&sandbox, |incident| cause(incident).contains("rebuild_index"));
    assert_eq!(server.finish(), Some(0));

    let mut server = Server::start(&sandbox, &mut contained("root/server"));
    assert_eq!(server.pid, 1);
    server.pid = server.job.0.id();
    let _watch = attach(&sandbox, &server, "--over serve=200ms");
    server.run("qb");
    let incident = await_incident(&sandbox, |incident| cause(incident).contains("ask_backend"));
    assert!(
        cause(&incident).contains("asleep") || !crate::support::kernel_allows_perf(),
        "{incident}"
    );
}
