//! Finding the supervisor of a process that was started with an environment of its parent's making.

use alloc::vec::Vec;
use core::ffi::CStr;

use funtrace_format::buffer::{Append, zeroed};
use funtrace_format::supervisor::{ASK_ADDRESS, Greeting, PID_SOCKET_PREFIX};
use rustix::net::SocketAddrUnix;
use rustix::process::geteuid;

use super::USUAL_WAIT;
use super::connection::Connection;
use crate::os::files::read_file;

const MAX_GENERATIONS: usize = 64;
const MAX_ADDRESS_BYTES: usize = 256;

/// The value that the supervisor's variable would have had. Only an ancestor that is called
/// funtrace is asked, so a program that runs alone opens no socket.
pub fn ask_for_address() -> Option<Vec<u8>> {
    let mut pid = read_stat("self")?.1;
    for _ in 0..MAX_GENERATIONS {
        let (is_funtrace, parent) = read_stat(pid)?;
        if is_funtrace && let Some(address) = ask(pid) {
            return Some(address);
        }
        pid = parent;
    }
    None
}

/// Whether the process is called funtrace, and its parent's pid.
fn read_stat(process: impl core::fmt::Display) -> Option<(bool, i32)> {
    let mut path = Vec::new();
    path.put_text(format_args!("/proc/{process}/stat\0")).ok()?;
    let stat = read_file(CStr::from_bytes_with_nul(&path).ok()?).ok()?;
    // The line begins `PID (NAME) STATE PARENT`, and the name may have any bytes.
    let name = stat.splitn(2, |&byte| byte == b'(').nth(1)?;
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    Some((name.starts_with(b"funtrace"), fields.split_ascii_whitespace().nth(1)?.parse().ok()?))
}

fn ask(pid: i32) -> Option<Vec<u8>> {
    if may_have_gained_privilege() {
        return None;
    }
    let mut name = Vec::new();
    name.put_text(format_args!("{PID_SOCKET_PREFIX}{pid}")).ok()?;
    let socket = SocketAddrUnix::new_abstract_name(&name).ok()?;
    let connection = Connection::open(&socket, USUAL_WAIT).ok()?;
    // Anyone can take the name. And a supervisor can write to our memory, which the user who ran
    // `sudo` must not.
    let peer = connection.peer().ok()?;
    if peer.pid.as_raw_pid() != pid || !(peer.uid.is_root() || peer.uid == geteuid()) {
        return None;
    }
    connection.greet(&Greeting { secret: [0; _], purpose: ASK_ADDRESS, length: 0 }, &[]).ok()?;
    let mut address: Vec<u8> = zeroed(MAX_ADDRESS_BYTES).ok()?;
    let length = connection.receive(&mut address).ok()?;
    address.truncate(length);
    Some(address)
}

/// As a setuid program has, which trusts nothing that it inherits.
fn may_have_gained_privilege() -> bool {
    let Ok(vector) = read_file(c"/proc/self/auxv") else { return true };
    let is_not_secure = [libc::AT_SECURE.to_ne_bytes(), [0; _]];
    !vector.as_chunks().0.as_chunks().0.contains(&is_not_secure)
}
