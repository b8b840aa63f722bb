//! What tracing costs real programs, with every call and with culling, and how much a ring holds.

use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Stdio};

use funtrace_decoder::symbols::Search;
use funtrace_decoder::{Recording, Selection};

use crate::measure::{print_line, print_ratio, program};
use crate::overhead::{self, Server, client_and_server_cpus, pinned};
use crate::support::{Run, Sandbox};

const ROUNDS: usize = 150;
const REQUESTS_PER_BATCH: usize = 20;
const REQUESTS_TO_WARM_UP: usize = 1000;
const REQUESTS_TO_FILL_A_RING: usize = 2500;

/// Each serves requests through `handle_request`, and prints a checksum.
struct Workload {
    name: &'static str,
    main: &'static str,
    /// The crate that bundles the library's sources, its version, and their folder in it.
    library: Option<[&'static str; 3]>,
    /// With `$library` for that folder.
    arguments: &'static str,
}

const WORKLOADS: [Workload; 4] = [
    Workload {
        name: "Lua",
        main: "lua_main.c",
        library: Some(["lua-src", "551.1.1", "lua-5.4.9"]),
        arguments: "-DLUA_USE_POSIX -I$library $library/*.c -lm",
    },
    Workload {
        name: "SQLite",
        main: "sqlite_main.c",
        library: Some(["libsqlite3-sys", "0.41.0", "sqlite3"]),
        arguments: "-DSQLITE_THREADSAFE=0 -DSQLITE_OMIT_LOAD_EXTENSION -I$library $library/sqlite3.c -lm",
    },
    Workload { name: "JSON", main: "json_main.cpp", library: None, arguments: "" },
    Workload { name: "regex", main: "regex_main.cpp", library: None, arguments: "" },
];

const SIDES: [(&str, &str); 7] = [
    ("untraced", "./plain"),
    ("untraced again", "./plain"),
    ("every call traced", "funtrace run -o full.raw ./traced"),
    ("run --cull auto", "funtrace run --cull auto -o culled.raw ./traced"),
    ("watch --over handle_request=1s", "funtrace watch --over handle_request=1s ./traced"),
    ("a culled copy", "./traced.culled"),
    (
        "plain, watch --over handle_request=1s",
        "funtrace watch -d patched --over handle_request=1s ./plain",
    ),
];

pub fn run() {
    let mut ratios = Vec::new();
    for workload in &WORKLOADS {
        print_line(&format!(" {}", workload.name));
        if workload.name == "JSON" && !Path::new("/usr/include/nlohmann/json.hpp").exists() {
            print_line("  skipped: it needs Debian's nlohmann-json3-dev");
            continue;
        }
        let sandbox = Sandbox::new();
        workload.build(&sandbox);
        let cull = "echo 1000 | funtrace run --cull auto -o typical.raw ./traced
                    funtrace cull traced --trace typical.raw";
        sandbox.shell(cull).succeeds();
        let mut servers = SIDES.map(|(name, line)| (name, Program::start(&sandbox, line)));
        ratios.push(overhead::compare(&mut servers, ROUNDS));
        let checksums = servers.map(|(_, program)| program.finish());
        assert!(checksums.iter().all(|checksum| *checksum == checksums[0]), "{checksums:?}");
        let [(short, _), (long, requests)] =
            ["full.raw", "culled.raw"].map(|file| history(&sandbox.path(file)));
        print_ratio("time in the ring, culled / not", (long, short), "ms");
        print_line(&format!("  {requests} requests in the culled ring"));
    }
    print_line(" geometric means");
    for (side, (name, _)) in SIDES[1..].iter().enumerate() {
        let logarithms = ratios.iter().map(|all| all[side].ln());
        print_line(&format!(
            "  {name:<44} {:>6.3}x",
            (logarithms.sum::<f64>() / ratios.len() as f64).exp()
        ));
    }
}

/// A running workload.
struct Program {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
    checksum: String,
}

impl Program {
    fn start(sandbox: &Sandbox, line: &str) -> Program {
        let mut command = pinned(sandbox, client_and_server_cpus().1, line);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = command.spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut program = Program { process, output, checksum: String::new() };
        program.serve(REQUESTS_TO_WARM_UP);
        program
    }

    fn serve(&mut self, requests: usize) {
        writeln!(self.process.stdin.as_mut().unwrap(), "{requests}").unwrap();
        self.checksum = self.output.next().expect("the program is running").unwrap();
    }

    /// Ends with a long batch, so that the rings hold no idle time. Returns the checksum.
    fn finish(mut self) -> String {
        self.serve(REQUESTS_TO_FILL_A_RING);
        assert!(self.process.wait().unwrap().success());
        self.checksum
    }
}

impl Server for Program {
    fn pid(&self) -> u32 {
        self.process.id()
    }

    fn serve_batch(&mut self) {
        self.serve(REQUESTS_PER_BATCH);
    }
}

impl Workload {
    fn build(&self, sandbox: &Sandbox) {
        let compiler = if self.main.ends_with(".cpp") { "g++" } else { "gcc" };
        let compile = format!("{compiler} -O2 -g \"$main\" {}", self.arguments);
        let mut build = sandbox
            .shell(&format!("{compile} -o plain & funtrace cc {compile} -o traced; wait $!"));
        build.env("main", program(&format!("workloads/{}", self.main)));
        build.envs(self.library.map(|library| ("library", unpack(sandbox, library)))).succeeds();
    }
}

/// Returns the folder of the sources, relative to the sandbox.
fn unpack(sandbox: &Sandbox, [name, version, folder]: [&str; 3]) -> PathBuf {
    let manifest = format!(
        "[package]\nname = 'sources'\nedition = '2021'\n[lib]\npath = 'lib.rs'\n\
         [dependencies]\n{name} = '={version}'\n[workspace]\n"
    );
    fs::write(sandbox.path("Cargo.toml"), manifest).unwrap();
    sandbox.command(env!("CARGO")).args(["vendor", "--respect-source-config"]).succeeds();
    Path::new("vendor").join(name).join(folder)
}

/// The milliseconds that a trace spans, and the requests in it.
fn history(file: &Path) -> (f64, usize) {
    let trace =
        Recording::open(file).unwrap().trace(&Selection::default(), &Search::default()).unwrap();
    let calls = || trace.threads.iter().flat_map(|thread| &thread.calls);
    let end = calls().map(|call| call.end.0).max().unwrap();
    (end as f64 / 1e6, calls().filter(|call| trace[call.function].name == "handle_request").count())
}
