//! What tracing costs a real server: Redis, under `redis-benchmark`.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::measure::program;
use crate::overhead::{self, Server, client_and_server_cpus, pinned};
use crate::support::{Run, Sandbox, have};

const ROUNDS: usize = 200;
/// Of each of SET and GET.
const REQUESTS_PER_BATCH: usize = 3000;
const BATCHES_TO_WARM_UP: usize = 15;

const SIDES: [(&str, &str); 9] = [
    ("untraced", "./plain"),
    ("untraced again", "./plain"),
    ("every hook and thread states off", "env FUNTRACE_SCHED=off ./hookless"),
    ("run --cull auto", "funtrace run --cull auto -o cull.raw ./traced"),
    (
        "run --cull auto --slowest call",
        "funtrace run --cull auto --slowest call -o slowest.raw ./traced",
    ),
    ("watch --over call=50ms", "funtrace watch -d over --over call=50ms ./traced"),
    ("watch --stall 100ms", "funtrace watch -d stall --stall 100ms ./traced"),
    ("plain, run --patch", "funtrace run --patch -o patched.raw ./plain"),
    ("plain, watch", "funtrace watch -d patched ./plain"),
];

struct Redis {
    process: Child,
    load: Command,
}

impl Redis {
    fn start(sandbox: &Sandbox, line: &str, socket: &str) -> Redis {
        let (client_cpu, server_cpu) = client_and_server_cpus();
        let line = format!("{line} --port 0 --unixsocket {socket} --save ''");
        let mut server = pinned(sandbox, server_cpu, &line);
        let mut process = server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while !sandbox.path(socket).exists() {
            assert!(process.try_wait().unwrap().is_none(), "{line} has ended");
            std::thread::sleep(Duration::from_millis(20));
        }
        let load = format!(
            "redis-benchmark -q -s {socket} -c 20 -r 10000 -t set,get -n {REQUESTS_PER_BATCH}"
        );
        let mut redis = Redis { process, load: pinned(sandbox, client_cpu, &load) };
        for _ in 0..BATCHES_TO_WARM_UP {
            redis.serve_batch();
        }
        redis
    }
}

impl Server for Redis {
    fn pid(&self) -> u32 {
        self.process.id()
    }

    fn serve_batch(&mut self) {
        self.load.succeeds();
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
        let _ = self.process.wait();
    }
}

pub fn run() {
    if !have("redis-benchmark") || !have("apt-get") {
        return;
    }
    let sandbox = Sandbox::new();
    // Compiling takes minutes, so the objects are kept for the next run.
    let trees = Path::new(env!("CARGO_TARGET_TMPDIR")).join("redis");
    fs::create_dir_all(&trees).unwrap();
    let mut build =
        sandbox.shell(r#""$script" "$trees"; funtrace cull traced --drop '.*' -o hookless"#);
    let built = build.env("script", program("build-redis")).env("trees", trees).status().unwrap();
    assert!(built.success(), "Redis could not be built");
    let start =
        |(number, &(name, line))| (name, Redis::start(&sandbox, line, &format!("{number}.socket")));
    let mut servers: Vec<_> = SIDES.iter().enumerate().map(start).collect();
    overhead::compare(&mut servers, ROUNDS);
}
