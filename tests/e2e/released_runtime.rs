//! Today's commands on programs that carry a released runtime, whose rings have layout version 1.
//!
//! Programs keep the runtime that they were linked with. `tests/released/rebuild` makes the
//! libraries that these tests link.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use funtrace_decoder::Trace;
use funtrace_decoder::trace::Notes;

use crate::support::{
    Run, Sandbox, calls, culled_functions, edges, have, kernel_allows_perf, program,
    repository_file, sleeps_in,
};

/// What `server.c` prints when it finds the released runtime in its own memory.
const RELEASED_LAYOUT: &str = "layout 1\n";

/// Builds `source` as the release did. `kind` is `executable` or `plugin`.
pub fn build_as_released(sandbox: &Sandbox, kind: &str, source: &str, output: &str) {
    let script = format!(
        r#"cp "$RELEASE"/*.gz .; gunzip -f *.gz
           gcc -O2 -g -pthread -L. "$SOURCE" @"$RELEASE/{kind}.flags" -o {output}"#
    );
    let mut build = sandbox.shell(&script);
    build.env("RELEASE", repository_file("tests/released/layout1"));
    build.env("SOURCE", program(&format!("released/{source}"))).succeeds();
}

fn with_released_server() -> Sandbox {
    let sandbox = Sandbox::new();
    build_as_released(&sandbox, "executable", "server.c", "server");
    sandbox
}

/// Keeps the rings of exited threads, however slowly the test runs.
fn keeping_threads(mut command: Command) -> Command {
    command.env("FUNTRACE_GC_MAX_AGE_MS", "600000");
    command
}

/// Runs `funtrace run`, checks that the program has the released runtime, and returns stderr.
#[track_caller]
fn run(sandbox: &Sandbox, arguments: &str) -> String {
    let outcome = keeping_threads(sandbox.funtrace(&format!("run {arguments}"))).succeeds();
    assert_eq!(outcome.stdout, RELEASED_LAYOUT);
    outcome.stderr
}

/// The call tree of a server that has served `batches` of `requests` each.
fn server_edges(batches: u64, requests: u64) -> BTreeMap<(&'static str, &'static str), u64> {
    BTreeMap::from([
        (("", "main"), 1),
        (("", "batch"), batches),
        (("batch", "serve"), batches * requests),
        (("serve", "nap"), batches),
        (("serve", "parse"), batches * requests),
        (("parse", "token"), 2 * batches * requests),
    ])
}

#[track_caller]
fn assert_sleeps(trace: &Trace, function: &str, expected: usize) {
    if kernel_allows_perf() {
        assert_eq!(sleeps_in(trace, function), expected, "sleeps in {function}");
    }
}

/// Checks the calls and the thread states of one batch of 20 requests.
#[track_caller]
fn assert_one_batch(trace: &Trace) {
    assert_eq!(edges(trace), server_edges(1, 20));
    assert_sleeps(trace, "nap", 1);
}

/// A server that serves batches of 20 requests on demand, and ends when this is dropped.
struct Server {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Server {
    /// Returns once the first batch is served.
    fn start(sandbox: &Sandbox) -> Server {
        // Small stacks and one heap keep its core file small.
        let script = "ulimit -s 1024; MALLOC_ARENA_MAX=1 exec ./server 20 repeat";
        let mut command = keeping_threads(sandbox.shell(script));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut server = Server { process, output };
        server.expect_line(RELEASED_LAYOUT.trim());
        server.expect_line("served");
        server
    }

    fn expect_line(&mut self, line: &str) {
        assert_eq!(self.output.next().expect("the server has ended").unwrap(), line);
    }

    fn serve_batch(&mut self) {
        self.process.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        self.expect_line("served");
    }

    fn finish(mut self) {
        assert!(self.process.wait().unwrap().success());
    }
}

#[test]
fn run_saves_a_program_that_exits_or_is_killed() {
    let sandbox = with_released_server();
    run(&sandbox, "./server 20");
    assert_one_batch(&sandbox.trace());

    let killed = keeping_threads(sandbox.funtrace("run ./server 20 kill")).exits_with(128 + 9);
    assert_eq!(killed.stdout, RELEASED_LAYOUT);
    assert!(killed.stderr.contains("was killed by SIGKILL"), "{}", killed.stderr);
    assert_one_batch(&sandbox.trace());
}

#[test]
fn run_saves_the_snapshot_that_the_program_takes() {
    let sandbox = with_released_server();
    run(&sandbox, "./server 20 snapshot");
    assert_one_batch(&sandbox.snapshot(0));
    assert_eq!(edges(&sandbox.snapshot(1))[&("main", "after_snapshot")], 1);
}

#[test]
fn run_culls_a_hot_function() {
    let sandbox = with_released_server();
    run(&sandbox, "--cull auto ./server 20 spin");
    let trace = sandbox.trace();
    assert_eq!(culled_functions(&trace), ["token"].into());
    // The hot calls overwrote the main thread's ring, but the batch has a ring of its own.
    let edges = edges(&trace);
    for (edge, count) in [(("batch", "serve"), 20), (("serve", "parse"), 20), (("serve", "nap"), 1)]
    {
        assert_eq!(edges.get(&edge), Some(&count), "{edges:?}");
    }
    // Unpatched, `token` would have been recorded until the program ended.
    let end_of = |function| {
        let matching = calls(&trace).filter(|&(name, _)| name == function);
        matching.map(|(_, call)| call.end).max().unwrap()
    };
    assert!((end_of("spin") - end_of("token")).0 > 50_000_000);
    assert_sleeps(&trace, "nap", 1);
}

#[test]
fn run_keeps_the_slowest_call() {
    let sandbox = with_released_server();
    let stderr = run(&sandbox, "--slowest serve ./server 2000");
    assert!(stderr.contains("the slowest of 2,000 calls"), "{stderr}");
    let trace = sandbox.snapshot(0);
    let edges = edges(&trace);
    for (edge, count) in [(("serve", "parse"), 1), (("parse", "token"), 2), (("serve", "nap"), 1)] {
        assert_eq!(edges.get(&edge), Some(&count), "{edges:?}");
    }
    let (_, serve) = calls(&trace).find(|&(name, _)| name == "serve").unwrap();
    assert_eq!(serve.notes(), Notes::empty());
    assert!(serve.duration().0 > 290_000_000);
    assert_sleeps(&trace, "nap", 1);
}

#[test]
fn run_counts_every_call() {
    let sandbox = with_released_server();
    run(&sandbox, "--count ./server 100000");
    let trace = sandbox.trace();
    let counts: BTreeMap<_, _> =
        trace.counts.iter().map(|&(id, calls)| (&trace[id].name[..], calls)).collect();
    let expected = server_edges(1, 100_000).into_iter().map(|((_, callee), calls)| (callee, calls));
    assert_eq!(counts, expected.collect());
}

#[test]
fn run_records_a_whole_run_that_is_larger_than_the_ring() {
    let sandbox = with_released_server();
    let mut run = sandbox.funtrace("run --whole-run ./server 20000");
    assert_eq!(run.env("FUNTRACE_LOG_BUF_SIZE", "16").succeeds().stdout, RELEASED_LAYOUT);
    let trace = sandbox.trace();
    assert_eq!(edges(&trace), server_edges(1, 20_000));
    assert_sleeps(&trace, "nap", 1);
}

#[test]
fn snapshot_reads_a_process_and_its_core() {
    let sandbox = with_released_server();
    let server = Server::start(&sandbox);
    let pid = server.process.id();
    // The program's own thread collects the scheduler's events a few times a second.
    std::thread::sleep(std::time::Duration::from_millis(500));
    sandbox.funtrace(&format!("snapshot {pid}")).succeeds();
    assert_one_batch(&sandbox.trace());
    if have("gcore") {
        let script = format!("rm funtrace.raw; gcore {pid}; funtrace snapshot --core core.{pid}");
        sandbox.shell(&script).succeeds();
        assert_one_batch(&sandbox.trace());
    }
    server.finish();
}

#[test]
fn cull_patches_a_process_and_restores_it() {
    let sandbox = with_released_server();
    let mut server = Server::start(&sandbox);
    let pid = server.process.id();
    for change in ["--drop ^token$", "--undo"] {
        sandbox.funtrace(&format!("cull {pid} {change}")).succeeds();
        server.serve_batch();
    }
    sandbox.funtrace(&format!("snapshot {pid}")).succeeds();
    server.finish();

    let trace = sandbox.trace();
    let mut expected = server_edges(3, 20);
    // Only the first and the last batch recorded `token`.
    expected.insert(("parse", "token"), 2 * 40);
    assert_eq!(edges(&trace), expected);
    assert_eq!(culled_functions(&trace), ["token"].into());
    assert!(trace.culled.iter().all(|culling| culling.until.is_some()));
}

#[test]
fn cull_patches_a_file() {
    let sandbox = with_released_server();
    sandbox.funtrace("cull server --drop ^token$ -o lean").succeeds();
    run(&sandbox, "./lean 20");
    let mut expected = server_edges(1, 20);
    expected.remove(&("parse", "token"));
    assert_eq!(edges(&sandbox.trace()), expected);
}

/// Checks the snapshot that `plugin.so` takes, with and without `funtrace run`. Returns the
/// server's output.
fn check_plugin(sandbox: &Sandbox) -> String {
    let mut expected = server_edges(1, 20);
    expected.extend([
        (("main", "plugin_main"), 1),
        (("plugin_main", "plugin_jump"), 1),
        (("plugin_main", "plugin_leaf"), 1),
        (("", "plugin_thread"), 1),
        (("plugin_thread", "plugin_nap"), 1),
    ]);
    let mut stdout = String::new();
    for launcher in ["", "funtrace run"] {
        let script = format!("rm -f funtrace.raw; {launcher} ./server 20 ./plugin.so");
        stdout = keeping_threads(sandbox.shell(&script)).succeeds().stdout;
        let trace = sandbox.snapshot(0);
        assert_eq!(edges(&trace), expected, "{launcher}");
        assert_sleeps(&trace, "plugin_nap", 1);
    }
    stdout
}

#[test]
fn todays_plugin_is_traced_in_a_released_executable() {
    let sandbox = with_released_server();
    sandbox.build("gcc -shared -fPIC", "released/plugin.c", "plugin.so");
    assert_eq!(check_plugin(&sandbox), RELEASED_LAYOUT);
}

#[test]
fn a_released_plugin_is_traced_in_todays_executable() {
    let sandbox = Sandbox::new();
    build_as_released(&sandbox, "plugin", "plugin.c", "plugin.so");
    sandbox.build("gcc", "released/server.c", "server");
    check_plugin(&sandbox);
}
