//! One thread under ptrace.

use std::ffi::c_uint;
use std::io;

use funtrace_seccomp::bpf::Instruction;

use super::cpu::Registers;

const PTRACE_SECCOMP_GET_FILTER: c_uint = 0x420c;
/// With `PTRACE_O_TRACESYSGOOD`, this is the signal of a stop at a system call.
const SYSTEM_CALL_TRAP: i32 = libc::SIGTRAP | 0x80;

/// When it is dropped, the thread goes on. One that has not stopped is let go when our process ends.
pub struct Tracee {
    pub tid: u32,
    /// The signal that it was about to get when it stopped, and must still get. 0 for none.
    signal: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// By our interrupt, or along with its whole process.
    Interrupted,
    /// It is about to get a signal.
    Signal,
    /// At the start or at the end of a system call.
    SystemCall,
    Ended,
}

impl Tracee {
    /// The thread keeps running.
    pub fn seize(tid: u32) -> io::Result<Tracee> {
        let tracee = Tracee { tid, signal: 0 };
        tracee.order(libc::PTRACE_SEIZE, libc::PTRACE_O_TRACESYSGOOD)?;
        Ok(tracee)
    }

    /// Makes a request that takes no pointer.
    fn order(&self, request: c_uint, number: i32) -> io::Result<()> {
        // SAFETY: the callers' requests read and write no memory of ours.
        unsafe { self.request(request, 0, number as usize) }.map(drop)
    }

    /// # Safety
    /// `data` must be what the request takes, which may be a pointer.
    unsafe fn request(&self, request: c_uint, address: usize, data: usize) -> io::Result<usize> {
        // SAFETY: as the caller promises.
        let result = unsafe { libc::ptrace(request, self.tid, address, data) };
        usize::try_from(result).map_err(|_| io::Error::last_os_error())
    }

    pub fn interrupt(&self) -> io::Result<()> {
        self.order(libc::PTRACE_INTERRUPT, 0)
    }

    /// Lets it run to its next stop, which may be at a system call.
    pub fn resume(&mut self) -> io::Result<()> {
        let signal = std::mem::take(&mut self.signal);
        self.order(libc::PTRACE_SYSCALL, signal)
    }

    pub fn wait(&mut self) -> Stop {
        self.next_stop(0).unwrap_or(Stop::Ended)
    }

    /// `None` if it is still running.
    pub fn try_wait(&mut self) -> Option<Stop> {
        self.next_stop(libc::WNOHANG)
    }

    fn next_stop(&mut self, flags: i32) -> Option<Stop> {
        // With `WNOWAIT`, the kernel still delivers the thread's signal if we die.
        let flags = flags | libc::WSTOPPED | libc::WEXITED | libc::__WALL | libc::WNOWAIT;
        // SAFETY: zeros are a `siginfo_t`, and the kernel fills in a child's fields or none.
        let (result, tid, code, status) = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let result = libc::waitid(libc::P_PID, self.tid, &raw mut info, flags);
            (result, info.si_pid(), info.si_code, info.si_status())
        };
        if result == 0 && tid == 0 {
            return None;
        }
        Some(if result != 0 || code != libc::CLD_TRAPPED {
            Stop::Ended
        } else if status >> 8 == libc::PTRACE_EVENT_STOP {
            Stop::Interrupted
        } else if status == SYSTEM_CALL_TRAP {
            Stop::SystemCall
        } else {
            self.signal = status;
            Stop::Signal
        })
    }

    pub fn registers(&self) -> io::Result<Registers> {
        // SAFETY: zeros are a set of registers, and the kernel writes one.
        unsafe {
            let mut registers = std::mem::zeroed();
            self.request(libc::PTRACE_GETREGS, 0, &raw mut registers as usize)?;
            Ok(Registers(registers))
        }
    }

    pub fn set_registers(&self, registers: &Registers) -> io::Result<()> {
        // SAFETY: the kernel reads one set of registers.
        unsafe { self.request(libc::PTRACE_SETREGS, 0, &raw const registers.0 as usize) }.map(drop)
    }

    pub fn signal_mask(&self) -> io::Result<u64> {
        let mut mask = 0;
        // SAFETY: the kernel writes as many bytes as it is told.
        unsafe { self.request(libc::PTRACE_GETSIGMASK, size_of::<u64>(), &raw mut mask as usize) }?;
        Ok(mask)
    }

    pub fn set_signal_mask(&self, mask: u64) -> io::Result<()> {
        // SAFETY: the kernel reads as many bytes as it is told.
        unsafe { self.request(libc::PTRACE_SETSIGMASK, size_of::<u64>(), &raw const mask as usize) }
            .map(drop)
    }

    /// The address of its `struct rseq`, if it has one and the kernel says so.
    pub fn restartable_sequence_area(&self) -> Option<u64> {
        let mut configuration = [0u64; 3];
        let (size, start) = (size_of_val(&configuration), &raw mut configuration as usize);
        // SAFETY: the kernel writes at most as many bytes as it is told.
        unsafe { self.request(libc::PTRACE_GET_RSEQ_CONFIGURATION, size, start) }.ok()?;
        Some(configuration[0]).filter(|&address| address != 0)
    }

    /// Reading them takes `CAP_SYS_ADMIN`.
    pub fn seccomp_filters(&self) -> io::Result<Vec<Vec<Instruction>>> {
        let mut filters = Vec::new();
        loop {
            let mut program = vec![Instruction(0); libc::BPF_MAXINSNS as usize];
            let start = program.as_mut_ptr() as usize;
            // SAFETY: no filter is longer.
            match unsafe { self.request(PTRACE_SECCOMP_GET_FILTER, filters.len(), start) } {
                Ok(length) => program.truncate(length),
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(filters),
                Err(error) => return Err(error),
            }
            filters.push(program);
        }
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        let _ = self.order(libc::PTRACE_DETACH, self.signal);
    }
}
