//! The process's side of `funtrace run`. See `funtrace_format::supervisor`.
//!
//! The supervisor may be stopped or killed at any time. So every wait for it has a time limit,
//! unless the user has asked for every event.

mod ancestors;
mod connection;
mod orders;
mod ranges;

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::time::Duration;

use funtrace_format::buffer::Append;
use funtrace_format::registry::RegistryHeader;
use funtrace_format::ring::RingHeader;
use funtrace_format::supervisor::{self as protocol, Greeting, Secret};
use funtrace_seccomp::FORBIDDEN;
use rustix::fd::{AsFd, OwnedFd};
use rustix::io::{Errno, Result};
use rustix::net::SocketAddrUnix;
use rustix::thread::futex;

use crate::os::glibc::{has_variable, variable, with_variable};
use crate::os::memory::{Region, Store};
use crate::warn::{Cause, warn};
use connection::{Connection, Wait};
pub use ranges::await_ranges;

const DRAIN_WAIT: Wait = Wait::AtMost(Duration::from_millis(200));
const USUAL_WAIT: Wait = Wait::AtMost(Duration::from_secs(3));
/// How often a thread that waits for the supervisor checks that it is still there.
const ALIVE_CHECK_PERIOD: Duration = Duration::from_millis(50);

pub struct Supervisor {
    /// The abstract name, and then the paths.
    addresses: [SocketAddrUnix; 1 + protocol::SOCKET_FOLDERS.len()],
    secret: Secret,
    follows: bool,
}

impl Supervisor {
    /// The one that the environment names, or else the nearest among our ancestors. An empty
    /// variable asks for none.
    pub fn find() -> Option<Supervisor> {
        let is_set = has_variable(protocol::VARIABLE);
        let address =
            if is_set { variable(protocol::VARIABLE) } else { ancestors::ask_for_address() };
        Supervisor::parse(&address?)
    }

    /// This needs nothing of the runtime to have started.
    pub fn wants_patching() -> bool {
        let ending = protocol::WANTS_PATCHING.as_bytes();
        with_variable(protocol::VARIABLE, |value| value.ends_with(ending))
    }

    fn parse(variable: &[u8]) -> Option<Supervisor> {
        let mut fields = variable.split(|&byte| byte == b':');
        let name = str::from_utf8(fields.next()?).ok()?;
        let [first_path, second_path] = protocol::SOCKET_FOLDERS.map(|folder| {
            let mut path = Vec::new();
            path.put_text(format_args!("{folder}/{name}")).ok()?;
            SocketAddrUnix::new(&path[..]).ok()
        });
        let abstract_name = SocketAddrUnix::new_abstract_name(name.as_bytes()).ok()?;
        Some(Supervisor {
            addresses: [abstract_name, first_path?, second_path?],
            secret: fields.next()?.try_into().ok()?,
            follows: fields.next() == Some(protocol::FOLLOW.as_bytes()),
        })
    }

    fn connect(&self, wait: Wait) -> Result<Connection> {
        for address in &self.addresses {
            match Connection::open(address, wait) {
                Err(Errno::CONNREFUSED | Errno::NOENT | Errno::ACCESS) => {}
                outcome => return outcome,
            }
        }
        Err(Errno::CONNREFUSED)
    }

    fn usual_wait(&self) -> Wait {
        if self.follows { Wait::Unlimited } else { USUAL_WAIT }
    }

    fn greeting(&self, purpose: u64, length: u64) -> Greeting {
        Greeting { secret: self.secret, purpose, length }
    }

    /// A store that the supervisor can read, and room in it for a registry. `None` if it has gone.
    pub fn share(&self, registry_size: usize) -> Option<(Store, Region, Registration<'_>)> {
        let connection = self.connect(self.usual_wait());
        if let Err(error @ FORBIDDEN) = connection {
            warn(format_args!("cannot share the rings with `funtrace run`: {}", Cause(error)));
        }
        let connection = connection.ok()?;
        let shared = Store::shared().and_then(|(mut store, memfd)| {
            let registry = store.allocate_registry(registry_size)?;
            Ok((store, registry, memfd))
        });
        let (store, registry, memfd) =
            shared.inspect_err(|&error| self.report_not_shared(&connection, error)).ok()?;
        Some((store, registry, Registration { supervisor: self, connection, memfd }))
    }

    /// The supervisor tells the user, since the program's stderr may lead anywhere.
    fn report_not_shared(&self, connection: &Connection, error: Errno) {
        let greeting = self.greeting(protocol::REGISTER, error.raw_os_error() as u64);
        let _ = connection.greet(&greeting, &[]);
    }

    /// Succeeds once the snapshot is in the supervisor's file.
    pub fn send_snapshot(&self, snapshot: &[u8]) -> Result<()> {
        let connection = self.connect(self.usual_wait())?;
        connection.greet(&self.greeting(protocol::SNAPSHOT, snapshot.len() as u64), &[])?;
        connection.send(snapshot)?;
        connection.receive(&mut [0]).map(drop)
    }

    /// Succeeds once our ring of scheduler events is up to date.
    pub fn ask_to_drain(&self) -> Result<()> {
        let connection = self.connect(DRAIN_WAIT)?;
        connection.greet(&self.greeting(protocol::DRAIN, 0), &[])?;
        connection.receive(&mut [0]).map(drop)
    }

    /// Stops keeping events for a supervisor that has gone.
    pub fn check_follower(&self, registry: &RegistryHeader) {
        let is_alive = || matches!(self.connect(USUAL_WAIT), Ok(_) | Err(Errno::AGAIN));
        if registry.followed.load(Relaxed) != 0 && !is_alive() {
            registry.followed.store(0, Relaxed);
        }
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
            match waited {
                Err(Errno::TIMEDOUT | Errno::INTR) => self.check_follower(registry),
                Err(FORBIDDEN) => registry.followed.store(0, Relaxed),
                _ => {}
            }
        }
    }
}

/// The message that hands the supervisor a memfd, once the registry in it is filled in.
pub struct Registration<'a> {
    supervisor: &'a Supervisor,
    connection: Connection,
    memfd: OwnedFd,
}

impl Registration<'_> {
    pub fn send(self, registry: &RegistryHeader) {
        registry.followed.store(self.supervisor.follows.into(), Relaxed);
        let greeting = self.supervisor.greeting(protocol::REGISTER, 0);
        if let Err(error) = self.connection.greet(&greeting, &[self.memfd.as_fd()]) {
            registry.followed.store(0, Relaxed);
            self.supervisor.report_not_shared(&self.connection, error);
        }
    }
}
