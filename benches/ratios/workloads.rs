//! What tracing costs real programs, with every call and with culling, and how much a ring holds.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use funtrace_decoder::symbols::Search;
use funtrace_decoder::{Recording, Selection};

use crate::measure::{Cost, cost, print_line, print_ratio, program, quickest};
use crate::support::{Run, Sandbox};

/// The differences are a few percent, which is less than a shared machine varies.
const ROUNDS: usize = 12;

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

pub fn run() {
    let mut slowdowns = Vec::new();
    for workload in &WORKLOADS {
        let name = workload.name;
        let sandbox = Sandbox::new();
        if workload.name == "JSON" && !Path::new("/usr/include/nlohmann/json.hpp").exists() {
            print_line("  JSON is skipped: it needs Debian's nlohmann-json3-dev");
            continue;
        }
        workload.build(&sandbox);
        let run = |prefix: &str, program: &str, output: &str| {
            let mut command = match prefix {
                "" => sandbox.command(program),
                _ => sandbox.funtrace(&format!("{prefix} -o {output}.raw -- {program}")),
            };
            let into =
                |extension| File::create(sandbox.path(&format!("{output}.{extension}"))).unwrap();
            cost(command.stdout(into("out")).stderr(into("err")))
        };
        let [full] = quickest(2, [&|| run("run", "./traced", "full")]);
        let [plain, culled, copy] = quickest(
            ROUNDS,
            [
                &|| run("", "./plain", "plain"),
                &|| run("run --cull auto", "./traced", "culled"),
                &|| {
                    sandbox.funtrace("cull traced --trace culled.raw").succeeds();
                    run("", "./traced.culled", "copy")
                },
            ],
        );
        for side in ["full.out", "culled.out", "copy.out"] {
            assert_eq!(sandbox.read(side), sandbox.read("plain.out"), "{name}: {side}");
        }
        let slowdown = |side: Cost| side.seconds / plain.seconds;
        slowdowns.push([full, culled, copy].map(slowdown));
        let [(short, _), (long, requests)] =
            ["full.raw", "culled.raw"].map(|file| history(&sandbox.path(file)));
        print_line(&format!(
            "  {name}: {:.2} s plain, {:.2}x with every call, {:.3}x with --cull auto, {:.3}x as a culled copy",
            plain.seconds,
            slowdown(full),
            slowdown(culled),
            slowdown(copy)
        ));
        print_ratio(&format!("{name}: time in the ring, culled / not"), (long, short), "ms");
        print_line(&format!("  {name}: {requests} requests in the culled ring"));
    }
    let mean = |side: usize| {
        (slowdowns.iter().map(|all| all[side].ln()).sum::<f64>() / slowdowns.len() as f64).exp()
    };
    print_line(&format!(
        "  geometric means: {:.2}x with every call, {:.3}x as a culled copy",
        mean(0),
        mean(2)
    ));
    print_ratio("geometric mean: --cull auto / plain", (100.0 * mean(1), 100.0), "%");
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
