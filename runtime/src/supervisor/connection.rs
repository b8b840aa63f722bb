//! One connection to the supervisor, which carries one message and its answer.

use core::mem::MaybeUninit;
use core::time::Duration;

use funtrace_format::supervisor::Greeting;
use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::io::{Errno, IoSlice, Result, retry_on_intr};
use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_peercred};
use rustix::net::{
    self, AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix,
    SocketFlags, SocketType, UCred,
};
use zerocopy::IntoBytes;

use crate::os::files::write_all;

/// How long to wait for the supervisor to take more bytes, or to answer.
#[derive(Clone, Copy)]
pub enum Wait {
    /// Connecting does not wait at all: the queue is full only if the supervisor is far behind.
    AtMost(Duration),
    Unlimited,
}

pub struct Connection {
    socket: OwnedFd,
    wait: Wait,
}

impl Connection {
    pub fn open(address: &SocketAddrUnix, wait: Wait) -> Result<Connection> {
        let flags = match wait {
            Wait::AtMost(_) => SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
            Wait::Unlimited => SocketFlags::CLOEXEC,
        };
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        net::connect(&socket, address)?;
        Ok(Connection { socket, wait })
    }

    pub fn peer(&self) -> Result<UCred> {
        socket_peercred(&self.socket)
    }

    /// This never waits, because a greeting fits in the buffer of a new socket.
    pub fn greet(&self, greeting: &Greeting, files: &[BorrowedFd]) -> Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(files));
        }
        let parts = [IoSlice::new(greeting.as_bytes())];
        net::sendmsg(&self.socket, &parts, &mut control, SendFlags::NOSIGNAL).map(drop)
    }

    pub fn send(&self, bytes: &[u8]) -> Result<()> {
        self.prepare_to_wait(Timeout::Send)?;
        write_all(&self.socket, bytes)
    }

    /// Returns the length of the answer, and fails if there is none.
    pub fn receive(&self, answer: &mut [u8]) -> Result<usize> {
        self.prepare_to_wait(Timeout::Recv)?;
        match retry_on_intr(|| rustix::io::read(&self.socket, &mut *answer))? {
            0 => Err(Errno::PIPE),
            length => Ok(length),
        }
    }

    pub fn receive_exact(&self, mut answer: &mut [u8]) -> Result<()> {
        while !answer.is_empty() {
            let length = self.receive(answer)?;
            answer = &mut answer[length..];
        }
        Ok(())
    }

    fn prepare_to_wait(&self, direction: Timeout) -> Result<()> {
        let Wait::AtMost(limit) = self.wait else { return Ok(()) };
        set_socket_timeout(&self.socket, direction, Some(limit))?;
        rustix::io::ioctl_fionbio(&self.socket, false)
    }
}
