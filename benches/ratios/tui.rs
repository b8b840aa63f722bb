//! How soon the TUI starts and quits on a gigabyte of input, and what its previews cost the load.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Instant;

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::measure::{cost, print_line, print_ratio, program};
use crate::support::{Run, Sandbox};

const GIGABYTE: u64 = 1_000_000_000;
/// A call takes two events, each with its stack pointer.
const BYTES_PER_CALL: u64 = 48;
const ROUNDS: usize = 3;
const ROWS: u16 = 50;
const COLUMNS: u16 = 160;

pub fn run() {
    let sandbox = Sandbox::new();
    let build = format!("funtrace cc gcc -O2 -g '{}' -o traced", program("call_tree.c"));
    sandbox.shell(&build).succeeds();
    let record = |calls: u64| {
        let run = format!("run -o calls.raw -- ./traced {calls}");
        sandbox.funtrace(&run).env("FUNTRACE_LOG_BUF_SIZE", "30").succeeds();
    };

    record(GIGABYTE / BYTES_PER_CALL);
    measure(&sandbox, "calls.raw");

    let decode = |calls: u64| {
        record(calls);
        sandbox.funtrace("decode calls.raw -o calls.json").succeeds();
        fs::metadata(sandbox.path("calls.json")).unwrap().len()
    };
    decode(GIGABYTE * 100_000 / decode(100_000));
    measure(&sandbox, "calls.json");

    write_stacks(File::create(sandbox.path("stacks.txt")).unwrap()).unwrap();
    measure(&sandbox, "stacks.txt");
}

/// Unsorted stacks, 12 deep, of a tree with 800,000 nodes.
fn write_stacks(file: File) -> io::Result<()> {
    let name = |level, branch| format!("engine::stage{level:02}::branch{branch}");
    let names: Vec<[String; 3]> =
        (0..12).map(|level| [0, 1, 2].map(|branch| name(level, branch))).collect();
    let (mut out, mut state) = (BufWriter::new(file), 1u64);
    for _ in 0..GIGABYTE / (names.len() * (name(0, 0).len() + 1)) as u64 {
        out.write_all(b"main")?;
        for level in &names {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            out.write_all(b";")?;
            out.write_all(level[(state >> 33) as usize % level.len()].as_bytes())?;
        }
        out.write_all(b" 1\n")?;
    }
    out.flush()
}

/// Takes the quickest of each figure, and deletes the input.
fn measure(sandbox: &Sandbox, input: &str) {
    let round = |_| {
        let printed =
            cost(sandbox.funtrace("report").arg(input).stdout(Stdio::null())).seconds * 1e3;

        let mut whole = Session::start(sandbox, input);
        let first_screen = whole.until(|screen| screen.contents().contains("q quit"));
        whole.until(|screen| is_loading(screen) && screen.contents().contains("main"));
        let loaded = whole.until(|screen| !is_loading(screen));
        whole.quit();

        let mut half = Session::start(sandbox, input);
        let start = half.start;
        half.until(|screen| is_loading(screen) && millis_since(start) > loaded / 2.0);
        let (restored, ended) = half.quit();
        [printed, loaded, first_screen, restored, ended]
    };
    let quickest = |a: [f64; 5], b: [f64; 5]| std::array::from_fn(|at| a[at].min(b[at]));
    let [printed, loaded, first_screen, restored, ended] =
        (0..ROUNDS).map(round).reduce(quickest).unwrap();

    print_line(&format!(
        "  {input}, {} MB",
        fs::metadata(sandbox.path(input)).unwrap().len() / 1_000_000
    ));
    print_ratio("  the load / report", (loaded, printed), "ms");
    for (what, time) in [
        ("the first screen", first_screen),
        ("q to the restored terminal", restored),
        ("q to the exit", ended),
    ] {
        print_line(&format!("    {what}: {time:.1} ms, {:.2}% of the load", 100.0 * time / loaded));
    }
    fs::remove_file(sandbox.path(input)).unwrap();
}

fn is_loading(screen: &vt100::Screen) -> bool {
    screen.rows(0, COLUMNS).next().is_some_and(|header| header.contains("loading"))
}

fn millis_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

/// `funtrace tui` on a pseudo-terminal, which unlike tmux can be watched without polling.
struct Session {
    start: Instant,
    child: Child,
    keyboard_and_screen: File,
    emulator: vt100::Parser,
}

impl Session {
    fn start(sandbox: &Sandbox, input: &str) -> Session {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let ours = pty::openpt(flags).unwrap();
        pty::unlockpt(&ours).unwrap();
        tcsetwinsize(&ours, Winsize { ws_row: ROWS, ws_col: COLUMNS, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
        let theirs = pty::ioctl_tiocgptpeer(&ours, flags).unwrap();
        let mut command = sandbox.funtrace("tui");
        command.arg(input).stdin(theirs.try_clone().unwrap()).stdout(theirs);
        // SAFETY: the closure only makes system calls.
        unsafe {
            command.pre_exec(|| {
                rustix::process::setsid()?;
                Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
            })
        };
        let emulator = vt100::Parser::new(ROWS.try_into().unwrap(), COLUMNS.try_into().unwrap(), 0);
        Session {
            start: Instant::now(),
            child: command.spawn().unwrap(),
            keyboard_and_screen: ours.into(),
            emulator,
        }
    }

    /// Returns the milliseconds since the start.
    fn until(&mut self, is_expected: impl Fn(&vt100::Screen) -> bool) -> f64 {
        let mut bytes = [0; 1 << 16];
        while !is_expected(self.emulator.screen()) {
            let timeout = rustix::time::Timespec { tv_sec: 30, tv_nsec: 0 };
            let output =
                rustix::event::PollFd::new(&self.keyboard_and_screen, rustix::event::PollFlags::IN);
            let ready = rustix::event::poll(&mut [output], Some(&timeout)).unwrap();
            assert!(ready > 0, "the screen stayed at:\n{}", self.emulator.screen().contents());
            let length = self.keyboard_and_screen.read(&mut bytes).unwrap();
            self.emulator.process(&bytes[..length]);
        }
        millis_since(self.start)
    }

    /// The milliseconds from `q` until the terminal is restored, and until the process has ended.
    fn quit(mut self) -> (f64, f64) {
        let pressed = Instant::now();
        self.keyboard_and_screen.write_all(b"q").unwrap();
        self.until(|screen| !screen.alternate_screen());
        let restored = millis_since(pressed);
        assert!(self.child.wait().unwrap().success());
        (restored, millis_since(pressed))
    }
}
