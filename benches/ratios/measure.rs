//! Timing whole commands, and printing ratios.

use std::io::{self, Write};
use std::process::Command;
use std::time::Instant;

/// The path of a file in `benches/programs`.
pub fn program(name: &str) -> String {
    format!("{}/benches/programs/{name}", env!("CARGO_MANIFEST_DIR"))
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    /// User and system time, of all its threads and of the children that it waited for.
    pub cpu_seconds: f64,
    /// Resident, mapped files included.
    pub peak_bytes: f64,
}

/// Runs a command, which must succeed.
#[expect(clippy::zombie_processes, reason = "`wait4` reaps the child")]
pub fn cost(command: &mut Command) -> Cost {
    let start = Instant::now();
    let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let mut status = -1;
    // SAFETY: `rusage` is plain numbers, and both pointers are to live locals.
    let usage = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        usage
    };
    assert_eq!(status, 0, "{command:?}");
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Cost {
        seconds: start.elapsed().as_secs_f64(),
        cpu_seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime),
        peak_bytes: usage.ru_maxrss as f64 * 1024.0,
    }
}

/// The quickest run of each side. The sides take turns, so that a slow spell hits them alike.
pub fn quickest<const N: usize>(rounds: usize, sides: [&dyn Fn() -> Cost; N]) -> [Cost; N] {
    let rounds: Vec<[Cost; N]> = (0..rounds).map(|_| sides.map(|side| side())).collect();
    std::array::from_fn(|side| {
        let runs = rounds.iter().map(|round| round[side]);
        runs.min_by(|a, b| a.seconds.total_cmp(&b.seconds)).expect("there is a round")
    })
}

/// Prints a row: `what`, the ratio `top / bottom`, and its two sides.
pub fn print_ratio(what: &str, (top, bottom): (f64, f64), unit: &str) {
    print_line(&format!("  {what:<52} {:>7.2}x  {top:.1} / {bottom:.1} {unit}", top / bottom));
}

/// Prints the ratio of two commands' elapsed times, and that of their CPU times.
pub fn print_times(what: &str, top: Cost, bottom: Cost) {
    print_ratio(what, (top.seconds * 1e3, bottom.seconds * 1e3), "ms");
    print_ratio("  the same in CPU time", (top.cpu_seconds * 1e3, bottom.cpu_seconds * 1e3), "ms");
}

/// Like `println!`, but ends the program quietly when the reader of a pipe has gone.
pub fn print_line(line: &str) {
    if writeln!(io::stdout(), "{line}").is_err() {
        std::process::exit(0);
    }
}
