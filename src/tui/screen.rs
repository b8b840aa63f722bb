//! Taking the terminal over, and giving it back however the program ends.

use std::io::{self, BufWriter, Stdout};
use std::os::fd::BorrowedFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{panic, process};

use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};

use super::app::App;

/// The alternate screen, and reports of clicks and the wheel but not of every movement.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[2J\x1b[?1000h\x1b[?1006h";
/// Also resets the colours and shows the cursor.
const LEAVE: &[u8] = b"\x1b[?1006l\x1b[?1000l\x1b[0m\x1b[?1049l\x1b[?25h";

/// SIGBUS comes when a mapped input is cut short.
const FATAL_SIGNALS: [Signal; 6] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGABRT,
    Signal::SIGBUS,
];

static ORIGINAL_MODE: OnceLock<Termios> = OnceLock::new();
static IS_RAW: AtomicBool = AtomicBool::new(false);

pub struct Screen(Terminal<CrosstermBackend<BufWriter<Stdout>>>);

impl Screen {
    pub fn enter() -> io::Result<Screen> {
        let mode = tcgetattr(tty())?;
        ORIGINAL_MODE.get_or_init(|| mode);
        restore_on_panic_or_signal()?;
        let out = BufWriter::with_capacity(1 << 16, io::stdout());
        let screen = Screen(Terminal::new(CrosstermBackend::new(out))?);
        enter_raw_mode()?;
        Ok(screen)
    }

    pub fn draw(&mut self, app: &mut App) -> io::Result<()> {
        self.0.draw(|frame| app.draw(frame.buffer_mut())).map(drop)
    }

    /// Makes the next draw write every cell.
    pub fn repaint(&mut self) -> io::Result<()> {
        let size = self.0.size()?;
        self.0.resize(size.into())
    }

    /// Does what Ctrl-Z does outside raw mode, and returns when the job is continued.
    pub fn suspend(&mut self) -> io::Result<()> {
        restore();
        rustix::process::kill_current_process_group(rustix::process::Signal::TSTP)?;
        enter_raw_mode()?;
        self.repaint()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

/// Stdout without its lock, which a signal handler must not take.
fn tty() -> BorrowedFd<'static> {
    rustix::stdio::stdout()
}

fn enter_raw_mode() -> io::Result<()> {
    let mut mode = tcgetattr(tty())?;
    mode.make_raw();
    IS_RAW.store(true, SeqCst);
    tcsetattr(tty(), OptionalActions::Now, &mode)?;
    rustix::io::write(tty(), ENTER)?;
    Ok(())
}

/// Safe in a signal handler.
pub fn restore() {
    if let Some(mode) = ORIGINAL_MODE.get()
        && IS_RAW.swap(false, SeqCst)
    {
        let _ = tcsetattr(tty(), OptionalActions::Now, mode);
        let _ = rustix::io::write(tty(), LEAVE);
    }
}

fn restore_on_panic_or_signal() -> io::Result<()> {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        restore();
        report(panic);
        // The other threads would wait forever for the one that panicked.
        process::exit(crate::ERROR.into());
    }));

    extern "C" fn restore_and_die(number: libc::c_int) {
        restore();
        let _ = Signal::try_from(number).map(signal::raise);
    }
    let handler = SigHandler::Handler(restore_and_die);
    let action = SigAction::new(handler, SaFlags::SA_RESETHAND, SigSet::empty());
    for fatal in FATAL_SIGNALS {
        // SAFETY: the handler only reads atomics and makes system calls.
        unsafe { signal::sigaction(fatal, &action) }?;
    }
    Ok(())
}
