//! The socket on which traced processes register and hand in their snapshots.

use std::io::{IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use anyhow::Context;
use funtrace_format::supervisor::{self as protocol, Greeting, Secret};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use zerocopy::{FromZeros, IntoBytes};

/// A sender that falls silent for this long has been stopped, and must not hold up the others.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Socket {
    listener: UnixListener,
    name: String,
    secret: String,
    awaiting_greeting: Vec<UnixStream>,
}

pub enum Message {
    Register { pid: u32, memfd: OwnedFd },
    Snapshot { bytes: Vec<u8>, reply: Reply },
    DrainSchedEvents { reply: Reply },
}

/// The connection of a process that waits for an answer.
pub struct Reply(UnixStream);

impl Reply {
    /// Without this answer, the process writes a file of its own.
    pub fn confirm(mut self) {
        let _ = self.0.write_all(&[1]);
    }
}

fn random_hex() -> anyhow::Result<String> {
    let mut bytes = [0; size_of::<Secret>() / 2];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

impl Socket {
    pub fn open() -> anyhow::Result<Socket> {
        let name = format!("funtrace-{}", random_hex()?);
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?);
        let listener = listener.context("cannot open a socket for the program")?;
        listener.set_nonblocking(true)?;
        Ok(Socket { listener, name, secret: random_hex()?, awaiting_greeting: Vec::new() })
    }

    /// The value of [`protocol::VARIABLE`], which tells the runtime how to reach us.
    pub fn address(&self, is_lossless: bool) -> String {
        let option = if is_lossless { protocol::FOLLOW } else { "" };
        format!("{}:{}:{option}", self.name, self.secret)
    }

    /// What becomes readable when there may be a message.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.awaiting_greeting.iter().map(AsFd::as_fd).chain([self.listener.as_fd()])
    }

    /// The messages that have come, without waiting for more.
    pub fn receive(&mut self) -> Vec<Message> {
        self.awaiting_greeting.extend(self.listener.incoming().map_while(Result::ok));
        let mut messages = Vec::new();
        for stream in std::mem::take(&mut self.awaiting_greeting) {
            match read_greeting(&stream) {
                Err(rustix::io::Errno::AGAIN) => self.awaiting_greeting.push(stream),
                Ok((greeting, memfd)) if greeting.secret == self.secret.as_bytes() => {
                    messages.extend(read_message(stream, greeting, memfd));
                }
                // The connection is broken, or does not come from a descendant.
                _ => {}
            }
        }
        messages
    }
}

fn read_greeting(stream: &UnixStream) -> rustix::io::Result<(Greeting, Option<OwnedFd>)> {
    let mut greeting = Greeting::new_zeroed();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let parts = &mut [IoSliceMut::new(greeting.as_mut_bytes())];
    rustix::net::recvmsg(
        stream,
        parts,
        &mut control,
        RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC,
    )?;
    let memfd = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    Ok((greeting, memfd))
}

fn read_message(stream: UnixStream, greeting: Greeting, memfd: Option<OwnedFd>) -> Option<Message> {
    match greeting.purpose {
        protocol::REGISTER => {
            let pid = rustix::net::sockopt::socket_peercred(&stream).ok()?.pid.as_raw_pid() as u32;
            Some(Message::Register { pid, memfd: memfd? })
        }
        protocol::SNAPSHOT => {
            stream.set_read_timeout(Some(READ_TIMEOUT)).ok()?;
            let mut bytes = Vec::new();
            let length = (&stream).take(greeting.length).read_to_end(&mut bytes).ok()?;
            (length as u64 == greeting.length)
                .then_some(Message::Snapshot { bytes, reply: Reply(stream) })
        }
        protocol::DRAIN => Some(Message::DrainSchedEvents { reply: Reply(stream) }),
        _ => None,
    }
}
