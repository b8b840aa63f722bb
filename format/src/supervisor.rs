//! How a traced process talks to `funtrace run`.
//!
//! Each message is a connection of its own to a Unix socket, so the process keeps no descriptor. It
//! starts with a [`Greeting`].

use core::ffi::CStr;

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Holds `SOCKET:SECRET:`, then `follow` if every event must wait to be read, and then `:patch` if
/// plain modules are to be patched.
pub const VARIABLE: &CStr = c"FUNTRACE_RUN";
pub const FOLLOW: &str = "follow";
pub const WANTS_PATCHING: &str = ":patch";

/// `SOCKET` is an abstract name, which another network namespace cannot reach. So it also names a
/// socket in the first of these folders that can be written.
pub const SOCKET_FOLDERS: [&str; 2] = ["/dev/shm", "/tmp"];

/// This and the supervisor's pid are the abstract name of the socket for [`ASK_ADDRESS`].
pub const PID_SOCKET_PREFIX: &str = "funtrace-of-";

/// Anyone can connect to the sockets, but only descendants know this.
pub type Secret = [u8; 32];

/// A memfd comes with the greeting. It starts with the process's registry. A process that cannot
/// send one gives the `errno` as the greeting's length.
pub const REGISTER: u64 = 1;
/// A snapshot follows, and the supervisor answers with one byte when it is in the file.
pub const SNAPSHOT: u64 = 2;
/// The supervisor answers with one byte when the process has its latest scheduler events.
pub const DRAIN: u64 = 3;
/// A request of [`crate::patch_orders`] follows.
pub const PATCH: u64 = 4;
/// A process that was started without [`VARIABLE`] asks its ancestors for the value. This needs no
/// secret, and the supervisor answers only descendants of its program.
pub const ASK_ADDRESS: u64 = 16;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Greeting {
    pub secret: Secret,
    pub purpose: u64,
    /// The number of bytes that follow.
    pub length: u64,
}

/// How far a followed thread may write once the slots before `consumed` have been read. The slack
/// is for signal handlers, which can each take a slot between a hook's check and its own.
pub fn follow_limit(consumed: u64, capacity: u64) -> u64 {
    consumed + capacity - (capacity / 4).min(64)
}
