//! A line on the terminal that shows long work going on.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use funtrace_decoder::output::printable;
use funtrace_decoder::parallel::thread_builder;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// Work that ends sooner than this shows nothing.
const PERIOD: Duration = Duration::from_millis(250);

/// Shows `funtrace: 2s WHAT` on stderr until it is dropped, if that is a terminal.
pub struct Progress {
    bar: ProgressBar,
    /// Dropping it stops the thread that redraws the line.
    _stop: mpsc::Sender<()>,
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}

impl Progress {
    pub fn start(what: impl std::fmt::Display) -> Progress {
        let message = printable(&what.to_string()).into_owned();
        let bar = ProgressBar::hidden().with_style(style("funtrace: {elapsed} {wide_msg}"));
        let bar = bar.with_message(message);
        let (stop, stopped) = mpsc::channel();
        let shown = bar.clone();
        // indicatif's own thread would draw at once, and panics if it cannot be started.
        let redraw = move || {
            let is_working = || stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout);
            if is_working() {
                shown.set_draw_target(ProgressDrawTarget::stderr());
                shown.tick();
            }
            while is_working() {
                shown.tick();
            }
        };
        if io::stderr().is_terminal() {
            let _ = thread_builder().and_then(|builder| builder.spawn(redraw));
        }
        Progress { bar, _stop: stop }
    }

    /// Shows `funtrace: 2s 1,200 WHAT`, with the number of calls to [`Progress::advance`].
    pub fn counting_items(what: &str) -> Progress {
        let progress = Progress::start(what);
        progress.bar.set_style(style("funtrace: {elapsed} {human_pos} {wide_msg}"));
        progress
    }

    pub fn advance(&self) {
        self.bar.inc(1);
    }

    /// Wraps `out` so that the line counts the bytes written to it.
    pub fn counting<W: Write>(&self, out: W) -> impl Write {
        self.bar.set_style(style("funtrace: {elapsed} {decimal_bytes} {wide_msg}"));
        self.bar.wrap_write(out)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
