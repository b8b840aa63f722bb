//! SIGINT, SIGTERM and SIGHUP end the running job with all that it started, and leave us time to
//! report what was measured.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{io, mem, ptr, thread};

use anyhow::ensure;
use rustix::process::{self, Pid, Signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// How long a job may take to clean up before it is killed.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

/// The signal that interrupted us, or 0.
static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
/// The process group of the running job, or 0.
static JOB: AtomicI32 = AtomicI32::new(0);

/// Catches the signals from now on.
pub fn catch() -> io::Result<()> {
    let mut caught = vec![SIGINT, SIGTERM];
    // nohup asks us to outlive the terminal.
    if !is_ignored(SIGHUP) {
        caught.push(SIGHUP);
    }
    for &signal in &caught {
        signal_hook::flag::register_usize(signal, Arc::clone(&SIGNAL), signal as usize)?;
    }
    let signals = Signals::new(caught)?;
    thread::Builder::new().spawn(|| stop_job_on(signals))?;
    Ok(())
}

/// The first signal asks the job to end. A second one, or the end of the grace period, kills it.
fn stop_job_on(mut signals: Signals) {
    let mut arrivals = signals.forever();
    arrivals.next();
    signal_job(Signal::TERM);
    // Without this thread, it takes a second signal.
    let _ = thread::Builder::new().spawn(|| {
        loop {
            thread::sleep(GRACE_PERIOD);
            signal_job(Signal::KILL);
        }
    });
    for signal in arrivals {
        // A second Ctrl-C does not wait for a large profile to be read.
        if signal == SIGINT && JOB.load(SeqCst) == 0 {
            signal_hook::low_level::exit(128 + signal);
        }
        signal_job(Signal::KILL);
    }
}

fn signal_job(signal: Signal) {
    if let Some(group) = Pid::from_raw(JOB.load(SeqCst)) {
        let _ = process::kill_process_group(group, signal);
    }
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only reports the old one.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// The signal that interrupted us, if one did.
pub fn signal() -> Option<u8> {
    match SIGNAL.load(SeqCst) {
        0 => None,
        signal => Some(signal as u8),
    }
}

/// Fails if we were interrupted.
pub fn check() -> anyhow::Result<()> {
    ensure!(signal().is_none(), "interrupted");
    Ok(())
}

/// Runs the command in a session of its own, where a password prompt fails instead of hanging.
pub fn run(command: &mut Command) -> io::Result<ExitStatus> {
    // SAFETY: the closure makes only system calls.
    unsafe {
        command.pre_exec(|| {
            process::setsid()?;
            Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
        });
    }
    let mut child = command.spawn()?;
    let group = Pid::from_child(&child);
    JOB.store(group.as_raw_pid(), SeqCst);
    // A signal that came while the job was starting found no job to stop.
    if signal().is_some() {
        signal_job(Signal::TERM);
    }
    let status = child.wait();
    if signal().is_some() {
        // What the job started may still be cleaning up.
        let deadline = Instant::now() + GRACE_PERIOD;
        while process::test_kill_process_group(group).is_ok() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(20));
        }
        signal_job(Signal::KILL);
    }
    JOB.store(0, SeqCst);
    status
}
