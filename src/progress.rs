//! A line on the terminal that shows long work going on.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use funtrace_decoder::output::printable;
use funtrace_decoder::parallel::thread_builder;

/// Work that ends sooner than this shows nothing.
const PERIOD: Duration = Duration::from_millis(250);
const ERASE_LINE: &str = "\r\x1b[K";

/// Shows `funtrace: WHAT, 12 MB, 1.5 s` on stderr until it is dropped, if that is a terminal.
pub struct Progress {
    bytes: Arc<AtomicU64>,
    /// Dropping the sender stops the thread.
    painter: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    pub fn start(what: impl std::fmt::Display) -> Progress {
        let bytes = Arc::new(AtomicU64::new(0));
        let can_erase = std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let start_painter = || {
            let (stop, stopped) = mpsc::channel();
            let (what, bytes) = (printable(&what.to_string()).into_owned(), Arc::clone(&bytes));
            let painter = thread_builder().ok()?.spawn(move || paint(&what, &bytes, &stopped));
            Some((stop, painter.ok()?))
        };
        let painter = if io::stderr().is_terminal() && can_erase { start_painter() } else { None };
        Progress { bytes, painter }
    }

    /// Wraps `out` so that the line counts the bytes written to it.
    pub fn counting<W: Write>(&self, out: W) -> impl Write {
        Counting { out, bytes: &self.bytes }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((stop, painter)) = self.painter.take() {
            drop(stop);
            let _ = painter.join();
        }
    }
}

fn paint(what: &str, bytes: &AtomicU64, stopped: &mpsc::Receiver<()>) {
    let (start, mut erase) = (Instant::now(), "");
    while stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
        let size = match bytes.load(Relaxed) / 1_000_000 {
            0 => String::new(),
            megabytes => format!(", {megabytes} MB"),
        };
        let line = format!("funtrace: {what}{size}, {:.1} s", start.elapsed().as_secs_f32());
        // A line that wraps cannot be erased.
        let columns = rustix::termios::tcgetwinsize(io::stderr()).map_or(0, |size| size.ws_col);
        let room = usize::from(columns.wrapping_sub(1));
        let _ = io::stderr().write_all(format!("{ERASE_LINE}{line:.room$}").as_bytes());
        erase = ERASE_LINE;
    }
    let _ = io::stderr().write_all(erase.as_bytes());
}

struct Counting<'a, W> {
    out: W,
    bytes: &'a AtomicU64,
}

impl<W: Write> Write for Counting<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes).inspect(|&written| _ = self.bytes.fetch_add(written as u64, Relaxed))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
