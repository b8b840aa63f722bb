//! The names in a recorded trace, wherever the program and its debug information were.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::ffi::OsStrExt;
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use crate::support::{Run, Sandbox, have, skip};

/// With an argument, it prints a line and waits for its input to end.
const PROGRAM: &str = r#"#include <unistd.h>
__attribute__((noinline)) static void helper(int waits) {
    char byte;
    if (waits) { write(1, "\n", 1); read(0, &byte, 1); }
    __asm__ volatile("");
}
int main(int count, char **words) { helper(count > 1); __asm__ volatile(""); }"#;

fn built(flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("app.c", PROGRAM);
    sandbox.shell(&format!("funtrace cc gcc -O1 -g -w {flags} app.c -o app")).succeeds();
    sandbox
}

#[test]
fn a_path_may_have_any_bytes() {
    let sandbox = built("-Wl,--build-id");
    let names: [&[u8]; 5] = [b"a\nb", br"a\012b", b"caf\xe9", b"old (deleted)", b"a\n (deleted)"];
    let mut path = sandbox.path("app");
    for name in names {
        let renamed = sandbox.dir().join(OsStr::from_bytes(name));
        fs::rename(path, &renamed).unwrap();
        path = renamed;
        sandbox.funtrace("run --").arg(&path).succeeds();
        assert_eq!(sandbox.call_paths(), "main main;helper", "{}", name.escape_ascii());
    }
}

/// A script that runs `app` from a file system that only it can see. `None` if that is not allowed.
fn in_container(sandbox: &Sandbox) -> Option<&'static str> {
    sandbox.write("inner/app", "another file");
    sandbox.write("enter", "mount -t tmpfs none inner; cp app inner; exec inner/app wait");
    if sandbox.shell("unshare -rm mount -t tmpfs none inner").outcome().code != 0 {
        skip("mount namespaces are not allowed");
        return None;
    }
    Some("unshare -rm sh -e enter")
}

#[test]
fn a_snapshot_of_a_process_in_a_container_has_names() {
    for flags in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let sandbox = built(flags);
        let Some(app) = in_container(&sandbox) else { return };
        let script = format!(
            "mkfifo in out; {app} <in >out & exec 3>in; read line <out; funtrace snapshot $!
             exec 3>&-; wait"
        );
        sandbox.shell(&script).succeeds();
        assert_eq!(sandbox.call_paths(), "main main;helper", "{flags}");
    }
}

#[test]
fn a_run_of_a_program_in_a_container_has_names_after_the_container_has_gone() {
    let sandbox = built("-Wl,--build-id");
    let Some(app) = in_container(&sandbox) else { return };
    // A snapshot in the file shows that `run` has seen the process.
    let script = format!(
        "mkfifo in out; funtrace run -- {app} <in >out & exec 3>in; read line <out; kill -TRAP $!
         until [ -s funtrace.raw ]; do sleep 0.05; done; exec 3>&-; wait"
    );
    sandbox.shell(&script).succeeds();
    assert_eq!(sandbox.call_paths(), "main main;helper");
}

#[test]
fn a_snapshot_of_a_replaced_executable_has_names() {
    let sandbox = built("-Wl,--build-id");
    let script = "mkfifo in out; ./app wait <in >out & exec 3>in; read line <out
                  rm app; cp /bin/sh app; funtrace snapshot $!; exec 3>&-; wait";
    sandbox.shell(script).succeeds();
    assert_eq!(sandbox.call_paths(), "main main;helper");
}

#[test]
fn a_c_function_that_a_system_header_declares_is_in_its_own_source() {
    let sandbox = Sandbox::new();
    sandbox.write("api/work.h", "void work(void);");
    sandbox.write("app.c", "#include <work.h>\nvoid work(void) {}\nint main(void) { work(); }");
    let script = "funtrace cc gcc -g -isystem api app.c -o app; funtrace run -- ./app
                  funtrace decode funtrace.raw --format tree";
    let tree = sandbox.shell(script).succeeds().stdout;
    assert!(
        tree.lines().any(|line| line.contains("work (") && line.contains("/app.c:2)")),
        "{tree}"
    );
}

#[test]
fn folded_code_is_named_after_all_its_functions() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "app.c",
        "volatile int sum;
         void often(void) { sum += 7; }
         void never(void) { sum += 7; }
         int main(int count, char **words) { often(); if (count > 5) never(); }",
    );
    for linker in ["gold", "lld", "mold"].into_iter().filter(|name| have(&format!("ld.{name}"))) {
        let script = format!(
            "funtrace cc gcc -g -ffunction-sections -fuse-ld={linker} -Wl,--icf=all app.c -o app
             funtrace run -- ./app; funtrace report funtrace.raw --where function=often"
        );
        let report = sandbox.shell(&script).succeeds().stdout;
        assert!(report.contains("never [folded with often]"), "{linker}: {report}");
    }
}

/// Answers every request on loopback with `status` and `body`. Returns its URL and the requests.
fn serve(status: &'static str, body: Vec<u8>) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let (sender, requests) = channel();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let _ = sender.send(lines.take_while(|line| !line.is_empty()).collect());
            let head = format!("HTTP/1.0 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
            let _ = stream.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    (url, requests)
}

#[test]
fn debuginfod_is_asked_once_and_only_the_right_build_is_taken() {
    if !have("curl") {
        return;
    }
    let sandbox = built("-Wl,--build-id=0x0123456789abcdef");
    sandbox
        .shell("objcopy --only-keep-debug app info; strip app; funtrace run -- ./app")
        .succeeds();
    let has_names = |urls: &str, cache: &str| {
        let mut decode = sandbox.funtrace("decode funtrace.raw --format folded");
        decode.env("DEBUGINFOD_URLS", urls).env("DEBUGINFOD_CACHE_PATH", sandbox.path(cache));
        decode.env("DEBUGINFOD_TIMEOUT", "5").env("no_proxy", "*");
        decode.succeeds().stdout.contains("main;helper")
    };
    let (lacking, misses) = serve("404 Not Found", Vec::new());
    assert!(!has_names(&lacking, "first") && !has_names(&lacking, "first"));
    assert_eq!(misses.try_iter().count(), 1);

    let (wrong, _) = serve("200 OK", fs::read("/bin/sh").unwrap());
    let (right, requests) = serve("200 OK", sandbox.read("info"));
    let urls = format!("{lacking} {wrong} {right}");
    assert!(has_names(&urls, "second") && has_names(&urls, "second"));
    let requests: Vec<String> = requests.try_iter().collect();
    assert!(
        matches!(&requests[..], [only] if only.starts_with("GET /buildid/0123456789abcdef/debuginfo ")),
        "{requests:?}"
    );
    assert!(sandbox.read("second/0123456789abcdef/debuginfo") == sandbox.read("info"));

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut decode = sandbox.funtrace("decode funtrace.raw --format folded");
    decode.env("DEBUGINFOD_URLS", format!("http://{}", silent.local_addr().unwrap()));
    decode.env("DEBUGINFOD_CACHE_PATH", sandbox.path("third")).env("no_proxy", "*");
    assert!(decode.env("DEBUGINFOD_TIMEOUT", "1").succeeds().stdout.contains("app+0x"));
}
