//! Running work in a process of its own, which finishes it even if we are killed meanwhile.
//!
//! Threads that a dying tracer has stopped would go on with their system calls cut short, or with
//! their code half changed.

use std::io::{IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, anyhow};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, alarm, fork, setsid};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The kernel can make a tracer wait for a thread that waits for the tracer, as `exec` does. The
/// helper's end then lets the process go on.
const TIME_LIMIT_SECONDS: u32 = 3;

/// Gives the work that is left the whole time limit. Call it before stopping any thread.
pub fn restart_clock() {
    alarm::set(TIME_LIMIT_SECONDS);
}

/// `work` must take no lock that another of our threads may hold.
pub fn run<T: Serialize + DeserializeOwned>(
    work: impl FnOnce() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    Ok(run_for_file(|_| work())?.0)
}

/// The same for work that may also open a file for us.
pub fn run_for_file<T: Serialize + DeserializeOwned>(
    work: impl FnOnce(&mut Option<OwnedFd>) -> anyhow::Result<T>,
) -> anyhow::Result<(T, Option<OwnedFd>)> {
    let (ours, theirs) = UnixStream::pair()?;
    // SAFETY: glibc keeps `malloc` usable in the child, which never returns from here.
    match unsafe { fork() }.context("cannot start a helper process")? {
        ForkResult::Child => {
            let _ = catch_unwind(AssertUnwindSafe(|| serve(&theirs, work)));
            // SAFETY: it runs none of the parent's destructors.
            unsafe { libc::_exit(0) }
        }
        ForkResult::Parent { child } => {
            drop(theirs);
            let answer = receive(ours);
            let _ = waitpid(child, None);
            answer
        }
    }
}

fn serve<T: Serialize>(
    stream: &UnixStream,
    work: impl FnOnce(&mut Option<OwnedFd>) -> anyhow::Result<T>,
) -> anyhow::Result<()> {
    setsid()?;
    let mut blocked = SigSet::all();
    blocked.remove(Signal::SIGALRM);
    blocked.thread_set_mask()?;
    // SAFETY: the default disposition runs none of our code.
    unsafe { signal(Signal::SIGALRM, SigHandler::SigDfl) }?;
    // The threads that we have let go on must not keep us from releasing the rest.
    let _ = rustix::process::setpriority_process(None, -20);

    let mut file = None;
    let result = work(&mut file).map_err(|error| format!("{error:#}"));
    let files: Vec<_> = file.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    let answer = serde_json::to_vec(&result)?;
    sendmsg(stream, &[IoSlice::new(&answer)], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

fn receive<T: DeserializeOwned>(mut stream: UnixStream) -> anyhow::Result<(T, Option<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut answer = vec![0];
    let first = &mut [IoSliceMut::new(&mut answer)];
    rustix::io::retry_on_intr(|| recvmsg(&stream, first, &mut control, RecvFlags::CMSG_CLOEXEC))?;
    stream.read_to_end(&mut answer)?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    let result: Result<T, String> = serde_json::from_slice(&answer)
        .map_err(|_| anyhow!("its threads did not answer within {TIME_LIMIT_SECONDS} s"))?;
    Ok((result.map_err(anyhow::Error::msg)?, file))
}
