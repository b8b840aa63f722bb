//! The process's side of `funtrace run`. See `funtrace_format::supervisor`.

use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::time::Duration;

use funtrace_format::registry::RegistryHeader;
use funtrace_format::ring::RingHeader;
use funtrace_format::supervisor::{self as protocol, Greeting, Secret};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::{Errno, IoSlice, Result};
use rustix::net::{self, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix};
use rustix::thread::futex;
use zerocopy::IntoBytes;

use crate::os::files::write_all;
use crate::os::memory::{Region, Store};
use crate::warn::{Cause, warn};

const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);
/// How often a thread that waits for the supervisor checks that it is still there.
const ALIVE_CHECK_PERIOD: Duration = Duration::from_millis(50);

pub struct Supervisor {
    address: SocketAddrUnix,
    secret: Secret,
    follows: bool,
}

impl Supervisor {
    pub fn parse(variable: &[u8]) -> Option<Supervisor> {
        let mut fields = variable.split(|&byte| byte == b':');
        Some(Supervisor {
            address: SocketAddrUnix::new_abstract_name(fields.next()?).ok()?,
            secret: fields.next()?.try_into().ok()?,
            follows: fields.next() == Some(protocol::FOLLOW.as_bytes()),
        })
    }

    fn connect(&self, flags: net::SocketFlags) -> Result<OwnedFd> {
        let flags = flags | net::SocketFlags::CLOEXEC;
        let socket =
            net::socket_with(net::AddressFamily::UNIX, net::SocketType::STREAM, flags, None)?;
        net::connect(&socket, &self.address)?;
        Ok(socket)
    }

    fn greet(
        &self,
        socket: &OwnedFd,
        purpose: u64,
        length: u64,
        files: &[BorrowedFd],
    ) -> Result<()> {
        let greeting = Greeting { secret: self.secret, purpose, length };
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(files));
        }
        let parts = [IoSlice::new(greeting.as_bytes())];
        net::sendmsg(socket, &parts, &mut control, SendFlags::NOSIGNAL).map(drop)
    }

    /// A store that the supervisor can read, and room in it for a registry. `None` if it has gone.
    pub fn share(&self, registry_size: usize) -> Option<(Store, Region, Registration<'_>)> {
        let shared = self.connect(net::SocketFlags::empty()).and_then(|socket| {
            let (mut store, memfd) = Store::shared()?;
            let registry = store.allocate_registry(registry_size)?;
            Ok((store, registry, Registration { supervisor: self, socket, memfd }))
        });
        if let Err(error) = shared
            && error != Errno::CONNREFUSED
        {
            warn(format_args!("cannot share the rings with `funtrace run`: {}", Cause(error)));
        }
        shared.ok()
    }

    /// Returns once the snapshot is in the supervisor's file.
    pub fn send_snapshot(&self, snapshot: &[u8]) -> Result<()> {
        let socket = self.connect(net::SocketFlags::empty())?;
        self.greet(&socket, protocol::SNAPSHOT, snapshot.len() as u64, &[])?;
        write_all(&socket, snapshot)?;
        match rustix::io::retry_on_intr(|| rustix::io::read(&socket, &mut [0]))? {
            0 => Err(Errno::PIPE),
            _ => Ok(()),
        }
    }

    /// Returns once our ring of scheduler events is up to date, or the supervisor seems stuck.
    pub fn ask_to_drain(&self) -> Result<()> {
        let socket = self.connect(net::SocketFlags::NONBLOCK)?;
        self.greet(&socket, protocol::DRAIN, 0, &[])?;
        rustix::io::ioctl_fionbio(&socket, false)?;
        net::sockopt::set_socket_timeout(
            &socket,
            net::sockopt::Timeout::Recv,
            Some(DRAIN_TIMEOUT),
        )?;
        rustix::io::read(&socket, &mut [0]).map(drop)
    }

    fn is_alive(&self) -> bool {
        matches!(self.connect(net::SocketFlags::NONBLOCK), Ok(_) | Err(Errno::AGAIN))
    }

    /// Waits while `must_wait` holds and the supervisor is there to read the ring.
    pub fn await_follower(
        &self,
        registry: &RegistryHeader,
        ring: &RingHeader,
        must_wait: fn(&RingHeader) -> bool,
    ) {
        let timeout = ALIVE_CHECK_PERIOD.try_into().ok();
        loop {
            let moves = ring.limit_moves.load(Acquire);
            if registry.followed.load(Relaxed) == 0 {
                return ring.limit.store(u64::MAX, Relaxed);
            }
            if !must_wait(ring) {
                return;
            }
            let waited =
                futex::wait(&ring.limit_moves, futex::Flags::empty(), moves, timeout.as_ref());
            // Signals may cut every wait short, so an interrupted wait counts like a whole one.
            if matches!(waited, Err(Errno::TIMEDOUT | Errno::INTR)) && !self.is_alive() {
                registry.followed.store(0, Relaxed);
            }
        }
    }
}

/// The message that hands the supervisor a memfd, once the registry in it is filled in.
pub struct Registration<'a> {
    supervisor: &'a Supervisor,
    socket: OwnedFd,
    memfd: OwnedFd,
}

impl Registration<'_> {
    pub fn send(self, registry: &RegistryHeader) {
        registry.followed.store(self.supervisor.follows.into(), Relaxed);
        let sent =
            self.supervisor.greet(&self.socket, protocol::REGISTER, 0, &[self.memfd.as_fd()]);
        if sent.is_err() {
            registry.followed.store(0, Relaxed);
        }
    }
}
