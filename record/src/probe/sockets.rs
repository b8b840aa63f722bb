//! The address and the other end of a socket, from the kernel's tables.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use funtrace_format::buffer::until_nul;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use zerocopy::{FromBytes, IntoBytes};

use super::procfs::Task;

/// A table is read no further than this, as a busy server's is long.
const MAX_ROWS: usize = 10_000;

#[derive(Default)]
pub struct Socket {
    /// The peer's, or else its own. Empty if it has none.
    pub address: String,
    /// If the other end is on this machine.
    pub peer_inode: Option<u64>,
}

pub fn describe(task: Task, inode: u64) -> Option<Socket> {
    unix_socket(inode).or_else(|| internet_socket(task, inode))
}

#[derive(Debug, PartialEq)]
struct Row {
    local: SocketAddr,
    remote: SocketAddr,
    inode: u64,
}

fn internet_socket(task: Task, inode: u64) -> Option<Socket> {
    [["tcp", "tcp6"], ["udp", "udp6"]].into_iter().find_map(|tables| {
        let rows: Vec<Row> = tables.iter().flat_map(|table| read_table(task, table)).collect();
        let own = rows.iter().find(|row| row.inode == inode)?;
        let peer = rows.iter().find(|row| row.local == own.remote && row.remote == own.local);
        let address = if own.remote.port() == 0 { own.local } else { own.remote };
        Some(Socket { address: address.to_string(), peer_inode: peer.map(|row| row.inode) })
    })
}

fn read_table(task: Task, table: &str) -> impl Iterator<Item = Row> {
    let file = File::open(task.path(&format!("net/{table}")));
    let lines =
        file.into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    lines.take(MAX_ROWS).filter_map(|line| parse_row(&line))
}

fn parse_row(line: &str) -> Option<Row> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let [_, local, remote, _, _, _, _, _, _, inode, ..] = words[..] else { return None };
    Some(Row {
        local: parse_address(local)?,
        remote: parse_address(remote)?,
        inode: inode.parse().ok()?,
    })
}

/// The host is printed as 32-bit numbers in the machine's byte order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let word = |at| u32::from_str_radix(host.get(at..at + 8)?, 16).ok();
    let words: Vec<u32> = (0..host.len()).step_by(8).map(word).collect::<Option<_>>()?;
    let host = match <[u8; 4]>::try_from(words.as_bytes()) {
        Ok(version_4) => IpAddr::from(version_4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(words.as_bytes()).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(host, u16::from_str_radix(port, 16).ok()?))
}

fn unix_socket(inode: u64) -> Option<Socket> {
    let own = ask_about_unix_socket(inode)?;
    // A client has no path of its own.
    let peer = own.peer_inode.and_then(ask_about_unix_socket);
    let peer_path = peer.map(|peer| peer.address).filter(|path| !path.is_empty());
    Some(Socket { address: peer_path.unwrap_or(own.address), peer_inode: own.peer_inode })
}

/// `/proc` does not tell a unix socket's peer, and sock_diag(7) does.
fn ask_about_unix_socket(inode: u64) -> Option<Socket> {
    const SOCK_DIAG_BY_FAMILY: u32 = 20;
    const SHOW_NAME_AND_PEER: u32 = 0b101;
    const ATTRIBUTE_NAME: u16 = 0;
    const ATTRIBUTE_PEER: u16 = 2;
    /// A `nlmsghdr` and a `unix_diag_msg`.
    const REPLY_HEADER_BYTES: usize = 32;
    const ANY: u32 = u32::MAX;

    let kind_and_flags = SOCK_DIAG_BY_FAMILY | (libc::NLM_F_REQUEST as u32) << 16;
    let header = [40, kind_and_flags, 0, 0];
    let request = [libc::AF_UNIX as u32, ANY, inode as u32, SHOW_NAME_AND_PEER, ANY, ANY];
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let kernel =
        net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol).ok()?;
    net::send(&kernel, [&header[..], &request].concat().as_bytes(), SendFlags::empty()).ok()?;
    let mut reply = [0; 512];
    let (length, _) = net::recv(&kernel, &mut reply, RecvFlags::DONTWAIT).ok()?;
    let ([_, kind], _) = <[u32; 2]>::read_from_prefix(&reply).ok()?;
    if kind & 0xffff != SOCK_DIAG_BY_FAMILY {
        return None;
    }

    let mut socket = Socket::default();
    let mut attributes = reply.get(REPLY_HEADER_BYTES..length)?;
    while let Ok(([length, kind], _)) = <[u16; 2]>::read_from_prefix(attributes) {
        match (kind, attributes.get(4..length.into())?) {
            (ATTRIBUTE_NAME, [0, name @ ..]) => {
                socket.address = format!("@{}", String::from_utf8_lossy(until_nul(name)));
            }
            (ATTRIBUTE_NAME, path) => {
                socket.address = String::from_utf8_lossy(until_nul(path)).into()
            }
            (ATTRIBUTE_PEER, peer) => {
                socket.peer_inode = u32::read_from_bytes(peer).ok().map(u64::from)
            }
            _ => {}
        }
        attributes = attributes.get(usize::from(length).next_multiple_of(4)..).unwrap_or_default();
    }
    Some(socket)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_has_both_addresses_whatever_their_version() {
        let line = "0: 0000000000000000FFFF00000100007F:1538 00000000000000000000000001000000:0050 \
                    01 00000000:00000000 00:00000000 00000000 1000 0 4242 1";
        let (local, remote) = ("127.0.0.1:5432".parse().unwrap(), "[::1]:80".parse().unwrap());
        assert_eq!(parse_row(line), Some(Row { local, remote, inode: 4242 }));
        assert_eq!(parse_row("sl local_address rem_address st a b c d uid inode"), None);
    }
}
