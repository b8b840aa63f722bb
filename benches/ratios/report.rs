//! `funtrace report` beside each format's own tool, and its memory on a large Chrome trace.

use std::fs::File;
use std::io::{BufWriter, Write};

use crate::measure::{Cost, cost, print_ratio, print_times, program, quickest};
use crate::support::{Run, Sandbox, have};

const CALLS: usize = 2_000_000;
const CHROME_BYTES: usize = 1_000_000_000;
const ROUNDS: usize = 3;

pub fn run() {
    let sandbox = Sandbox::new();
    let source = program("call_tree.c");
    let record = format!(
        "funtrace cc gcc -O2 -g '{source}' -o traced
         FUNTRACE_LOG_BUF_SIZE=27 funtrace run -o calls.raw -- ./traced {CALLS}
         FUNTRACE_LOG_BUF_SIZE=27 funtrace run -o fewer.raw -- ./traced {}",
        CALLS / 4
    );
    sandbox.shell(&record).succeeds();
    let peak =
        |input| timed(&sandbox, &format!("funtrace report {input}"), "ours").peak_bytes / 1e6;
    print_ratio(
        "peak memory: 2 million calls / 500 thousand",
        (peak("calls.raw"), peak("fewer.raw")),
        "MB",
    );

    if have("uftrace") {
        let record = format!(
            "gcc -O2 -g -pg '{source}' -o profiled
             uftrace record --no-libcall --no-event ./profiled {CALLS}"
        );
        sandbox.shell(&record).succeeds();
        compare(&sandbox, "2 million calls: uftrace report / ours", "uftrace report", "calls.raw");
        let leaf_calls = (CALLS / 5 * 3).to_string();
        assert!(
            output(&sandbox, "theirs").contains(&leaf_calls)
                && output(&sandbox, "ours").contains(&leaf_calls)
        );
    }

    // Python has thousands of functions, where the program above has four.
    let work = "import json, re, decimal; [re.findall('[0-9]+', json.dumps(list(range(99)))) for _ in range";
    if have("perf") && have("python3") {
        let record = format!(
            "perf record -q -o perf.data -g -e cpu-clock -F 20000 -- python3 -c \"{work}(60000)]\""
        );
        sandbox.shell(&record).succeeds();
        compare(
            &sandbox,
            "perf.data: perf report / ours",
            "perf report -i perf.data --stdio -g none",
            "perf.data",
        );
    }
    if have("valgrind") && have("python3") {
        let python = "$(python3 -c 'import sys; print(sys.executable)')";
        let record = format!(
            "valgrind -q --tool=callgrind --callgrind-out-file=callgrind.out {python} -c \"{work}(9)]\""
        );
        sandbox.shell(&record).succeeds();
        let theirs = "callgrind_annotate --auto=no callgrind.out";
        compare(&sandbox, "callgrind: callgrind_annotate / ours", theirs, "callgrind.out");
    }

    let (bytes, slices) = write_chrome_trace(&sandbox, "big.json");
    let big = timed(&sandbox, "funtrace report big.json --format csv --total", "ours");
    assert!(output(&sandbox, "ours").contains(&format!(",{slices},")));
    let memory = (big.peak_bytes / 1e6, bytes as f64 / 1e6);
    print_ratio("1 GB Chrome trace: peak memory / its size", memory, "MB");
}

/// Times the command `theirs` against `funtrace report` on `input`.
fn compare(sandbox: &Sandbox, what: &str, theirs: &str, input: &str) {
    let ours = format!("funtrace report {input} --format csv");
    let [theirs, ours] =
        quickest(ROUNDS, [&|| timed(sandbox, theirs, "theirs"), &|| timed(sandbox, &ours, "ours")]);
    assert!(output(sandbox, "theirs").contains("main") && output(sandbox, "ours").contains("main"));
    print_times(what, theirs, ours);
}

fn timed(sandbox: &Sandbox, command: &str, output: &str) -> Cost {
    cost(&mut sandbox.shell(&format!("exec {command} >{output} 2>/dev/null")))
}

fn output(sandbox: &Sandbox, name: &str) -> String {
    String::from_utf8_lossy(&sandbox.read(name)).into_owned()
}

/// A hard case for memory: short events on one thread, children first, so that they must be sorted.
/// Returns the numbers of bytes and of slices.
fn write_chrome_trace(sandbox: &Sandbox, name: &str) -> (usize, usize) {
    let mut file = BufWriter::new(File::create(sandbox.path(name)).unwrap());
    let (mut bytes, mut steps) = (file.write(b"[").unwrap(), 0);
    while bytes < CHROME_BYTES {
        let (start, function) = (steps * 10, steps % 1000);
        let pair = format!(
            r#"{{"ph":"X","pid":1,"tid":1,"ts":{start}.5,"dur":2,"name":"f{function}"}},{{"ph":"X","pid":1,"tid":1,"ts":{start},"dur":9,"name":"step"}},"#
        );
        file.write_all(pair.as_bytes()).unwrap();
        (bytes, steps) = (bytes + pair.len(), steps + 1);
    }
    file.flush().unwrap();
    (bytes, steps * 2)
}
