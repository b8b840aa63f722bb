//! The system calls that `rustix` leaves out, or makes only with an allocation that could abort.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::fmt;
use core::mem::MaybeUninit;

use funtrace_arch::syscall;
use funtrace_format::buffer::{Append, push};
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use rustix::fs::{Mode, OFlags, RawDir};
use rustix::io::{Errno, Result};

use crate::Scope;

/// `attributes` is a `perf_event_attr`. With an `output`, the records go to that event's buffer.
pub fn perf_event_open(
    attributes: &mut [u8],
    tid: u32,
    cpu: u32,
    output: Option<BorrowedFd>,
) -> Result<OwnedFd> {
    const CLOEXEC: usize = 8;
    const SET_OUTPUT: usize = 0x2405;
    let attributes = attributes.as_mut_ptr() as usize;
    let arguments = [attributes, tid as usize, cpu as usize, usize::MAX, CLOEXEC];
    // SAFETY: the attributes state their own size, and the new descriptor is ours.
    unsafe {
        let event = OwnedFd::from_raw_fd(syscall(libc::SYS_perf_event_open, arguments)? as i32);
        if let Some(output) = output {
            let [event, output] = [event.as_raw_fd(), output.as_raw_fd()].map(|fd| fd as usize);
            syscall(libc::SYS_ioctl, [event, SET_OUTPUT, output])?;
        }
        Ok(event)
    }
}

pub fn pid() -> u32 {
    rustix::process::getpid().as_raw_pid() as u32
}

pub fn tid() -> u32 {
    rustix::thread::gettid().as_raw_pid() as u32
}

pub fn no_memory<E>(_: E) -> Errno {
    Errno::NOMEM
}

pub struct Path(Vec<u8>);

impl Path {
    pub fn new(path: impl fmt::Display) -> Result<Path> {
        let mut bytes = Vec::new();
        bytes.put_text(format_args!("{path}\0")).map_err(no_memory)?;
        Ok(Path(bytes))
    }

    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }
}

pub fn open_in(directory: impl AsFd, path: &CStr, flags: OFlags) -> Result<OwnedFd> {
    rustix::fs::openat(directory, path, flags | OFlags::CLOEXEC, Mode::empty())
}

/// The numbers N for which the directory has an entry named `prefix` and N.
pub fn numbered_entries(directory: impl AsFd, prefix: &str) -> Result<Vec<u32>> {
    let (mut space, mut numbers) = ([MaybeUninit::uninit(); 4096], Vec::new());
    let mut entries = RawDir::new(directory, &mut space);
    while let Some(Ok(entry)) = entries.next() {
        let number = entry.file_name().to_str().ok().and_then(|name| name.strip_prefix(prefix));
        if let Some(Ok(number)) = number.map(str::parse) {
            push(&mut numbers, number).map_err(no_memory)?;
        }
    }
    Ok(numbers)
}

/// The threads to watch. Those that they start are watched too.
pub fn first_threads(scope: Scope) -> Result<Vec<u32>> {
    if let Scope::Process(pid) = scope {
        let path = Path::new(format_args!("/proc/{pid}/task"))?;
        return numbered_entries(open_in(rustix::fs::CWD, path.as_c_str(), OFlags::DIRECTORY)?, "");
    }
    let (mut tids, own) = (Vec::new(), tid());
    if scope == Scope::OwnProcess
        && let Ok(tasks) = open_in(rustix::fs::CWD, c"/proc/self/task", OFlags::DIRECTORY)
    {
        tids = numbered_entries(tasks, "")?;
    }
    // Without us in the list, `/proc` is missing or is that of another PID namespace.
    if !tids.contains(&own) {
        tids.clear();
        push(&mut tids, if scope == Scope::Children { own } else { pid() }).map_err(no_memory)?;
    }
    tids.retain(|&tid| scope == Scope::Children || tid != own);
    Ok(tids)
}

/// Every CPU that is online, as a thread may move to one that it cannot use now.
pub fn cpus() -> Result<Vec<u32>> {
    let (mut cpus, mut text) = (Vec::new(), [0; 4096]);
    let length = open_in(rustix::fs::CWD, c"/sys/devices/system/cpu/online", OFlags::RDONLY)
        .and_then(|file| rustix::io::read(file, &mut text[..]));
    let list = str::from_utf8(&text[..length.unwrap_or(0)]).unwrap_or_default();
    let ranges = list.trim().split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    ranges.flatten().try_for_each(|cpu| push(&mut cpus, cpu)).map_err(no_memory)?;
    if cpus.is_empty() {
        let allowed = rustix::thread::sched_getaffinity(None)?;
        let mut found = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
        found.try_for_each(|cpu| push(&mut cpus, cpu as u32)).map_err(no_memory)?;
    }
    Ok(cpus)
}
