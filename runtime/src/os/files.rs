//! Reading and writing whole files.

use alloc::vec::Vec;
use core::ffi::CStr;

use funtrace_arch::PAGE_SIZE;
use rustix::fd::AsFd;
use rustix::fs::{AtFlags, Mode, OFlags, StatxFlags};
use rustix::io::{Errno, Result};

use super::syscalls::{SignalsBlocked, discard_pending};

pub fn read_file(path: &CStr) -> Result<Vec<u8>> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let mut text = Vec::new();
    loop {
        let length = text.len();
        text.try_reserve(PAGE_SIZE).map_err(|_| Errno::NOMEM)?;
        text.resize(length + PAGE_SIZE, 0);
        let count = rustix::io::read(&file, &mut text[length..])?;
        text.truncate(length + count);
        if count == 0 {
            return Ok(text);
        }
    }
}

/// The seconds and nanoseconds at which a file was made, if its file system keeps them.
pub fn birth_time(file: impl AsFd) -> Option<(i64, u32)> {
    let status = rustix::fs::statx(file, c"", AtFlags::EMPTY_PATH, StatxFlags::BTIME).ok()?;
    let is_known = status.stx_mask & StatxFlags::BTIME.bits() != 0;
    is_known.then_some((status.stx_btime.tv_sec, status.stx_btime.tv_nsec))
}

/// Writes without letting a closed pipe or a file size limit kill the program.
pub fn write_all(file: impl AsFd, mut bytes: &[u8]) -> Result<()> {
    let _blocked = SignalsBlocked::new();
    while !bytes.is_empty() {
        match rustix::io::write(&file, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::INTR) => {}
            Err(error) => {
                match error {
                    Errno::PIPE => discard_pending(libc::SIGPIPE),
                    Errno::FBIG => discard_pending(libc::SIGXFSZ),
                    _ => {}
                }
                return Err(error);
            }
        }
    }
    Ok(())
}
