//! An ftrace instance of our own. It needs privilege and is slow to set up, but it shows who woke a
//! thread and who preempted it.

use alloc::vec::Vec;
use core::ffi::{CStr, c_long};

use funtrace_format::buffer::{Append, OutOfMemory, push, zeroed};
use funtrace_format::clock::Ticks;
use funtrace_format::schedule::{CLONE_THREAD, SchedEvent, SchedKind, Task, TimeWindow};
use rustix::fd::OwnedFd;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, test_kill_process};

use crate::Scope;
use crate::sys::{self, Path, no_memory, open_in};

/// The system calls that a seccomp filter may not expect of `funtrace run`.
pub const UNUSUAL_CALLS: [c_long; 3] = [libc::SYS_mkdirat, libc::SYS_unlinkat, libc::SYS_kill];

const DIRECTORIES: [&CStr; 2] =
    [c"/sys/kernel/tracing/instances", c"/sys/kernel/debug/tracing/instances"];
const PREFIX: &str = "funtrace.";
const EVENTS: &str = "task:task_newtask task:task_rename sched:sched_switch sched:sched_waking\n";
/// The inode of the first PID namespace, whose numbers are the only ones that ftrace knows.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
const READ_BYTES: usize = 16 << 10;

/// The directory `funtrace.<pid>`, which goes when this does.
struct Instance {
    parent: OwnedFd,
    name: Path,
}

impl Instance {
    fn create() -> Result<Instance> {
        let [usual, old] = DIRECTORIES.map(|path| move || open_in(CWD, path, OFlags::DIRECTORY));
        let parent = usual().or_else(|error| old().map_err(|_| error))?;
        if rustix::fs::stat(c"/proc/self/ns/pid").is_ok_and(|ns| ns.st_ino != FIRST_PID_NAMESPACE) {
            return Err(Errno::SRCH);
        }
        let name = |pid| Path::new(format_args!("{PREFIX}{pid}"));
        // One with our own pid is from before an `exec`.
        for pid in sys::numbered_entries(&parent, PREFIX)? {
            let owner = pid.try_into().ok().and_then(Pid::from_raw);
            if pid == sys::pid() || owner.map(test_kill_process) == Some(Err(Errno::SRCH)) {
                let _ = rustix::fs::unlinkat(&parent, name(pid)?.as_c_str(), AtFlags::REMOVEDIR);
            }
        }
        let name = name(sys::pid())?;
        rustix::fs::mkdirat(&parent, name.as_c_str(), Mode::RWXU)?;
        Ok(Instance { parent, name })
    }

    fn open(&self, file: &CStr, flags: OFlags) -> Result<OwnedFd> {
        open_in(open_in(&self.parent, self.name.as_c_str(), OFlags::DIRECTORY)?, file, flags)
    }

    fn set(&self, file: &CStr, mut value: &[u8]) -> Result<()> {
        let file = self.open(file, OFlags::WRONLY)?;
        while !value.is_empty() {
            value = &value[rustix::io::write(&file, value)?.max(1)..];
        }
        Ok(())
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let _ = rustix::fs::unlinkat(&self.parent, self.name.as_c_str(), AtFlags::REMOVEDIR);
    }
}

pub struct Ftrace {
    /// The files come first, because an instance cannot be removed while one is open.
    pipe: OwnedFd,
    /// Closing it stops the tracing, which a killed supervisor would otherwise leave on.
    _free_buffer: Option<OwnedFd>,
    _instance: Instance,
    /// What has been read, of which `filled` bytes are not yet a whole line.
    text: Vec<u8>,
    filled: usize,
    threads: Threads,
}

impl Ftrace {
    pub fn open(scope: Scope) -> Result<Ftrace> {
        let instance = Instance::create()?;
        instance.set(c"trace_clock", funtrace_arch::FTRACE_CLOCK.as_bytes())?;
        // An instance starts with the machine's options, and these would change the text.
        let plain = "noraw nohex nobin noblock noverbose nofields nolatency-format nostacktrace \
                     nouserstacktrace context-info irq-info record-cmd overwrite";
        plain.split(' ').for_each(|option| _ = instance.set(c"trace_options", option.as_bytes()));
        instance.set(c"trace_options", b"event-fork")?;

        let (mut pids, mut list) = (Vec::new(), Vec::new());
        for tid in sys::first_threads(scope)? {
            push(&mut pids, (tid, sys::pid())).map_err(no_memory)?;
            list.put_text(format_args!("{tid} ")).map_err(no_memory)?;
        }
        pids.sort_unstable();
        instance.set(c"set_event_pid", &list)?;
        instance.set(c"set_event", EVENTS.as_bytes())?;
        let stops_on_close =
            scope == Scope::Children && instance.set(c"trace_options", b"disable_on_free").is_ok();
        let free_buffer = stops_on_close.then(|| instance.open(c"free_buffer", OFlags::WRONLY));
        Ok(Ftrace {
            _free_buffer: free_buffer.and_then(Result::ok),
            pipe: instance.open(c"trace_pipe", OFlags::NONBLOCK)?,
            _instance: instance,
            text: zeroed(READ_BYTES).map_err(no_memory)?,
            filled: 0,
            threads: Threads { pids, reader: (scope == Scope::OwnProcess).then(sys::tid) },
        })
    }

    /// Reads until the events are past the window, so that a busy program cannot keep us here.
    pub fn drain(
        &mut self,
        window: TimeWindow,
        events: &mut Vec<SchedEvent>,
    ) -> core::result::Result<(), OutOfMemory> {
        // The time of the last event read, and whether a notice of lost events has come since.
        let (mut latest, mut has_lost) = (Ticks(0), false);
        while latest <= window.to
            && let Ok(count @ 1..) = rustix::io::read(&self.pipe, &mut self.text[self.filled..])
        {
            self.filled += count;
            let text = &mut self.text[..self.filled];
            let whole = text.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
            for line in text[..whole].split_mut(|&byte| byte == b'\n').map(as_text) {
                let Some(event) = SchedEvent::parse(line) else {
                    has_lost |= line.starts_with("CPU:") && line.contains("LOST");
                    continue;
                };
                if core::mem::take(&mut has_lost) {
                    // Other CPUs' events have been read from the same time, which began before us.
                    push(events, SchedEvent::loss(window.from.min(event.time), event.time))?;
                }
                latest = event.time;
                self.threads.identify(event)?.map_or(Ok(()), |event| push(events, event))?;
            }
            text.copy_within(whole.., 0);
            self.filled -= whole;
        }
        if has_lost {
            push(events, SchedEvent::loss(window.from, window.to))?;
        }
        Ok(())
    }
}

/// A thread's name may be any bytes.
fn as_text(line: &mut [u8]) -> &str {
    while let Err(error) = str::from_utf8(line) {
        line[error.valid_up_to()] = b'?';
    }
    str::from_utf8(line).unwrap_or_default()
}

/// ftrace names only threads, so we keep track of their processes.
struct Threads {
    /// Each watched thread's tid and pid, in order.
    pids: Vec<(u32, u32)>,
    /// Our own thread, which stays out of the events.
    reader: Option<u32>,
}

impl Threads {
    fn position(&self, tid: u32) -> core::result::Result<usize, usize> {
        self.pids.binary_search_by_key(&tid, |&(tid, _)| tid)
    }

    /// Fills in the pids. `None` if the event is about none of the watched threads.
    fn identify(
        &mut self,
        mut event: SchedEvent,
    ) -> core::result::Result<Option<SchedEvent>, OutOfMemory> {
        for task in [&mut event.task, &mut event.other] {
            task.pid = self.position(task.tid).map_or(0, |at| self.pids[at].1);
            if Some(task.tid) == self.reader {
                *task = Task::NOBODY;
            }
        }
        if event.kind == SchedKind::SPAWN {
            let SchedEvent { task: parent, other: child, detail: flags, .. } = &mut event;
            child.pid = if *flags & CLONE_THREAD == 0 { child.tid } else { parent.pid };
            self.pids.try_reserve(1)?;
            match self.position(child.tid) {
                Ok(at) => self.pids[at].1 = child.pid,
                Err(at) => self.pids.insert(at, (child.tid, child.pid)),
            }
        } else if event.is_exit()
            && event.task.tid != event.task.pid
            && let Ok(at) = self.position(event.task.tid)
        {
            // A main thread's tid stays, for another thread takes it over in `exec`.
            self.pids.remove(at);
        }
        let is_wanted = event.subjects().any(|task| task.pid != 0);
        Ok(is_wanted.then_some(event))
    }
}
