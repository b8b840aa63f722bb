//! What our parent gave us, which was meant for the program.
//!
//! Before `main`, Rust ignores SIGPIPE and opens `/dev/null` for a closed standard descriptor. So a
//! constructor notes how things stood.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

struct Inherited {
    ignored_signals: Vec<i32>,
    closed_descriptors: Vec<RawFd>,
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

#[used]
// SAFETY: the section holds pointers to functions, which the C library calls before `main`.
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = remember;

extern "C" fn remember() {
    INHERITED.get_or_init(|| Inherited {
        ignored_signals: (1..=libc::SIGRTMAX()).filter(|&signal| is_ignored(signal)).collect(),
        closed_descriptors: (0..=libc::STDERR_FILENO).filter(|&fd| flags(fd).is_none()).collect(),
    });
}

pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and without a new action nothing changes.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// `None` if the descriptor is closed.
fn flags(descriptor: RawFd) -> Option<i32> {
    // SAFETY: this only asks.
    Some(unsafe { libc::fcntl(descriptor, libc::F_GETFD) }).filter(|&flags| flags >= 0)
}

/// Has `command` ignore the signals that we were started ignoring, and no others.
pub fn pass_on_dispositions(command: &mut Command) {
    let Some(inherited) = INHERITED.get() else { return };
    let last_signal = libc::SIGRTMAX();
    // SAFETY: the closure only makes system calls, and installs no handler.
    unsafe {
        command.pre_exec(move || {
            for signal in 1..=last_signal {
                let is_ignored = inherited.ignored_signals.contains(&signal);
                libc::signal(signal, if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL });
            }
            Ok(())
        });
    }
}

/// Has `command` lack the standard descriptors that we were started without.
pub fn pass_on_closed_descriptors(command: &mut Command) {
    let Some(inherited) = INHERITED.get() else { return };
    // SAFETY: the closure only makes system calls, on descriptors that nothing owns.
    unsafe {
        command.pre_exec(move || {
            for &descriptor in &inherited.closed_descriptors {
                libc::close(descriptor);
            }
            Ok(())
        });
    }
}

/// Gives up our copies of the pipes and sockets that the program has inherited, except stderr, so
/// that the other end notices when the program closes one.
pub fn release_pipes_and_sockets() {
    let Ok(null) = File::options().read(true).write(true).open("/dev/null") else { return };
    for entry in fs::read_dir("/proc/self/fd").into_iter().flatten().flatten() {
        let Ok(descriptor) = entry.file_name().to_string_lossy().parse() else { continue };
        let Ok(kind) = fs::metadata(entry.path()).map(|file| file.file_type()) else { continue };
        // All those that we opened have FD_CLOEXEC.
        let is_inherited = flags(descriptor) == Some(0);
        if is_inherited && descriptor != libc::STDERR_FILENO && (kind.is_fifo() || kind.is_socket())
        {
            // SAFETY: nothing owns the descriptor, and it stays open.
            unsafe { libc::dup2(null.as_raw_fd(), descriptor) };
        }
    }
}
