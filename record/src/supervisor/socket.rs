//! The sockets on which traced processes register and hand in their snapshots.

use std::collections::VecDeque;
use std::fs::{self, Permissions};
use std::io::{self, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;
use funtrace_format::patch_orders::Request;
use funtrace_format::supervisor::{self as protocol, Greeting, Secret};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::descriptors;

/// A sender that falls silent for this long has been stopped, and must not hold up the others.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Socket {
    listeners: Vec<Listener>,
    address: String,
    secret: String,
    /// With the time at which each was accepted, the oldest first.
    awaiting_greeting: VecDeque<(UnixStream, Instant)>,
    /// How many connections the kernel lets wait for a listener.
    queue_capacity: usize,
}

pub enum Message {
    Register {
        pid: u32,
        memfd: OwnedFd,
    },
    /// A process could not send its memfd, or we could not take it.
    CannotRegister {
        pid: u32,
        error: Option<io::Error>,
    },
    Snapshot {
        bytes: Vec<u8>,
        reply: Reply,
    },
    DrainSchedEvents {
        reply: Reply,
    },
    AskForOrders {
        pid: u32,
        request: Request,
        stream: UnixStream,
    },
    /// Anyone can send this one.
    AskAddress {
        pid: u32,
        reply: Reply,
    },
}

/// The connection of a process that waits for an answer.
pub struct Reply(UnixStream);

impl Reply {
    /// Without this answer, the process writes a file of its own.
    pub fn confirm(self) {
        self.send(&[1]);
    }

    pub fn send(self, answer: &[u8]) {
        let _ = rustix::net::send(&self.0, answer, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    }
}

struct Listener {
    socket: UnixListener,
    /// How many connections it has given since it last had none.
    streak: usize,
    longest_streak: usize,
}

impl Listener {
    fn bind(address: io::Result<SocketAddr>) -> io::Result<Listener> {
        let address = address?;
        let socket = UnixListener::bind_addr(&address)?;
        let listener = Listener { socket, streak: 0, longest_streak: 0 };
        listener.socket.set_nonblocking(true)?;
        if let Some(path) = address.as_pathname() {
            // The program may change its user.
            fs::set_permissions(path, Permissions::from_mode(0o666))?;
        }
        Ok(listener)
    }

    fn accept(&mut self) -> Option<UnixStream> {
        let stream = self.socket.accept().ok().map(|(stream, _)| stream);
        self.streak = if stream.is_some() { self.streak + 1 } else { 0 };
        self.longest_streak = self.longest_streak.max(self.streak);
        stream
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(path) = self.socket.local_addr().ok().as_ref().and_then(|at| at.as_pathname()) {
            let _ = fs::remove_file(path);
        }
    }
}

fn random_hex() -> anyhow::Result<String> {
    let mut bytes = [0; size_of::<Secret>() / 2];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

fn queue_capacity() -> usize {
    let setting = fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap_or_default();
    setting.trim().parse().unwrap_or(usize::MAX)
}

impl Socket {
    pub fn open(is_lossless: bool, patches: bool) -> anyhow::Result<Socket> {
        let name = format!("funtrace-{}", random_hex()?);
        let by_name = Listener::bind(SocketAddr::from_abstract_name(&name));
        let by_name = by_name.context("cannot open a socket for the program")?;
        let by_path = protocol::SOCKET_FOLDERS.iter().find_map(|folder| {
            Listener::bind(SocketAddr::from_pathname(Path::new(folder).join(&name))).ok()
        });
        let pid_name = format!("{}{}", protocol::PID_SOCKET_PREFIX, std::process::id());
        let by_pid = Listener::bind(SocketAddr::from_abstract_name(pid_name)).ok();
        let secret = random_hex()?;
        let option = if is_lossless { protocol::FOLLOW } else { "" };
        let ending = if patches { protocol::WANTS_PATCHING } else { "" };
        Ok(Socket {
            listeners: [Some(by_name), by_path, by_pid].into_iter().flatten().collect(),
            address: format!("{name}:{secret}:{option}{ending}"),
            secret,
            awaiting_greeting: VecDeque::new(),
            queue_capacity: queue_capacity(),
        })
    }

    /// The value of [`protocol::VARIABLE`], which tells the runtime how to reach us.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// What becomes readable when there may be a message.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let listeners = if self.is_full() { &[] } else { &self.listeners[..] };
        let streams = self.awaiting_greeting.iter().map(|(stream, _)| stream.as_fd());
        streams.chain(listeners.iter().map(|listener| listener.socket.as_fd()))
    }

    /// Whether so many connections were waiting that the kernel may have refused others.
    pub fn may_have_overflowed(&self) -> bool {
        self.listeners.iter().any(|listener| listener.longest_streak > self.queue_capacity)
    }

    /// While it is, only [`Socket::receive`] can make room, by dropping a silent connection.
    pub fn is_full(&self) -> bool {
        !self.awaiting_greeting.is_empty()
            && self.awaiting_greeting.len() >= descriptors::max_connections()
    }

    /// The next message that has come, without waiting for one. Each holds a descriptor, so they
    /// are taken one at a time.
    pub fn receive(&mut self) -> Option<Message> {
        let mut position = 0;
        loop {
            if position == self.awaiting_greeting.len() {
                if self.is_full() {
                    let is_silent = |(_, since): &mut (_, Instant)| since.elapsed() > READ_TIMEOUT;
                    self.awaiting_greeting.pop_front_if(is_silent)?;
                    position -= 1;
                }
                let stream = self.listeners.iter_mut().find_map(Listener::accept)?;
                self.awaiting_greeting.push_back((stream, Instant::now()));
            }
            let greeted = read_greeting(&self.awaiting_greeting[position].0);
            if matches!(greeted, Err(rustix::io::Errno::AGAIN)) {
                position += 1;
                continue;
            }
            let (stream, _) = self.awaiting_greeting.remove(position)?;
            if let Ok((greeting, memfd)) = greeted
                && (greeting.secret == self.secret.as_bytes()
                    || greeting.purpose == protocol::ASK_ADDRESS)
                && let Some(message) = read_message(stream, greeting, memfd)
            {
                return Some(message);
            }
        }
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
    let sender =
        || Some(rustix::net::sockopt::socket_peercred(&stream).ok()?.pid.as_raw_pid() as u32);
    match (greeting.purpose, memfd) {
        (protocol::REGISTER, Some(memfd)) => Some(Message::Register { pid: sender()?, memfd }),
        (protocol::REGISTER, None) => {
            let errno = greeting.length as i32;
            let error = (errno != 0).then(|| io::Error::from_raw_os_error(errno));
            Some(Message::CannotRegister { pid: sender()?, error })
        }
        (protocol::SNAPSHOT, _) => {
            stream.set_read_timeout(Some(READ_TIMEOUT)).ok()?;
            let mut bytes = Vec::new();
            let length = (&stream).take(greeting.length).read_to_end(&mut bytes).ok()?;
            (length as u64 == greeting.length)
                .then_some(Message::Snapshot { bytes, reply: Reply(stream) })
        }
        (protocol::PATCH, _) => {
            stream.set_read_timeout(Some(READ_TIMEOUT)).ok()?;
            stream.set_write_timeout(Some(READ_TIMEOUT)).ok()?;
            let request = Request::read_from_io(&stream).ok()?;
            Some(Message::AskForOrders { pid: sender()?, request, stream })
        }
        (protocol::DRAIN, _) => Some(Message::DrainSchedEvents { reply: Reply(stream) }),
        (protocol::ASK_ADDRESS, _) => {
            Some(Message::AskAddress { pid: sender()?, reply: Reply(stream) })
        }
        _ => None,
    }
}
