//! The process's side of `funtrace run`. See `funtrace_format::supervisor`.

use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::time::Duration;

use funtrace_format::registry::{Place, RegistryHeader};
use funtrace_format::supervisor::{self as protocol, Greeting, Secret};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::{Errno, IoSlice, Result};
use rustix::net::{self, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix};
use rustix::thread::futex;
use zerocopy::IntoBytes;

use crate::memory::Store;
use crate::process::Process;
use crate::ring::Ring;
use crate::sys;
use crate::warn::{Cause, warn};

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
        let (family, kind) = (net::AddressFamily::UNIX, net::SocketType::STREAM);
        let socket = net::socket_with(family, kind, flags | net::SocketFlags::CLOEXEC, None)?;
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

    /// Memory for a registry that the supervisor can read, unless it has gone.
    pub fn share(&self, registry_size: usize) -> Option<Shared<'_>> {
        let shared = self.connect(net::SocketFlags::empty()).and_then(|socket| {
            let (mut store, memfd) = Store::shared()?;
            let registry = store.allocate_registry(registry_size)?;
            Ok(Shared { supervisor: self, socket, memfd, store, registry })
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
        sys::write_all(&socket, snapshot)?;
        match rustix::io::retry_on_intr(|| rustix::io::read(&socket, &mut [0]))? {
            0 => Err(Errno::PIPE),
            _ => Ok(()),
        }
    }

    /// Returns once our ring of scheduler events is up to date, or the supervisor seems stuck.
    pub fn ask_to_drain(&self) -> Result<()> {
        const PATIENCE: Duration = Duration::from_millis(200);
        let socket = self.connect(net::SocketFlags::NONBLOCK)?;
        self.greet(&socket, protocol::DRAIN, 0, &[])?;
        rustix::io::ioctl_fionbio(&socket, false)?;
        net::sockopt::set_socket_timeout(&socket, net::sockopt::Timeout::Recv, Some(PATIENCE))?;
        rustix::io::read(&socket, &mut [0]).map(drop)
    }

    fn is_alive(&self) -> bool {
        matches!(self.connect(net::SocketFlags::NONBLOCK), Ok(_) | Err(Errno::AGAIN))
    }
}

/// A registry in shared memory that the supervisor has not been told of yet.
pub struct Shared<'a> {
    supervisor: &'a Supervisor,
    socket: OwnedFd,
    memfd: OwnedFd,
    pub store: Store,
    pub registry: Place,
}

impl Shared<'_> {
    pub fn hand_over(self, header: &RegistryHeader) -> Store {
        header.followed.store(self.supervisor.follows.into(), Relaxed);
        if self
            .supervisor
            .greet(&self.socket, protocol::REGISTER, 0, &[self.memfd.as_fd()])
            .is_err()
        {
            header.followed.store(0, Relaxed);
        }
        self.store
    }
}

/// Waits while `must_wait` holds and a supervisor is there to read the ring.
pub fn await_follower(process: Process, ring: Ring, must_wait: fn(Ring) -> bool) {
    const PATIENCE_NANOS: u64 = 50_000_000;
    let followed = &process.header().followed;
    loop {
        let moves = ring.limit_moves.load(Acquire);
        if followed.load(Relaxed) == 0 {
            return ring.limit.store(u64::MAX, Relaxed);
        }
        if !must_wait(ring) {
            return;
        }
        let patience = sys::timespec(PATIENCE_NANOS);
        // Signals may cut every wait short, so any wait that saw no progress counts.
        let waited = futex::wait(&ring.limit_moves, futex::Flags::empty(), moves, Some(&patience));
        let supervisor = process.runtime.settings.supervisor.as_ref();
        if matches!(waited, Err(Errno::TIMEDOUT | Errno::INTR))
            && !supervisor.is_some_and(Supervisor::is_alive)
        {
            followed.store(0, Relaxed);
        }
    }
}
