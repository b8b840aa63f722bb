//! All that visiting knows about the CPU.

mod signal_frames;
mod trampoline;

pub use signal_frames::{SignalFrame, signal_frames};
pub use trampoline::Trampoline;

/// Where glibc keeps a thread's id, from the thread pointer.
pub const USUAL_TID_OFFSET: usize = 0x2d0;

/// The relocations that `libfuntrace.so` has, other than for thread-local storage.
pub const ADDRESS_RELOCATIONS: [object::elf::RelocationType; 4] = [
    object::elf::R_X86_64_RELATIVE,
    object::elf::R_X86_64_64,
    object::elf::R_X86_64_GLOB_DAT,
    object::elf::R_X86_64_JUMP_SLOT,
];

/// The system calls that this CPU has and newer ones lack, of those that the runtime makes.
pub const OLD_SYSTEM_CALLS: [(&str, libc::c_long); 1] = [("open", libc::SYS_open)];

/// The kernel's own error for a call that is to be restarted unless a signal's handler runs.
const ERESTARTNOHAND: i64 = 514;
const ERESTARTSYS: i64 = 512;
/// The call goes on through `restart_syscall`.
const ERESTART_RESTARTBLOCK: i64 = 516;
const SYSCALL_BYTES: u64 = 2;

#[derive(Clone, Copy)]
pub struct Registers(pub libc::user_regs_struct);

impl Registers {
    pub fn instruction(&self) -> u64 {
        self.0.rip
    }

    pub fn set_instruction(&mut self, address: u64) {
        self.0.rip = address;
    }

    pub fn stack(&self) -> u64 {
        self.0.rsp
    }

    pub fn thread_pointer(&self) -> u64 {
        self.0.fs_base
    }

    /// The number of the system call that the thread is in, and its result so far.
    pub fn system_call(&self) -> Option<(libc::c_long, i64)> {
        let number = self.0.orig_rax as i64;
        (number >= 0).then_some((number, self.0.rax as i64))
    }

    /// Whether the kernel will go back to the instruction of the system call, to make it again.
    pub fn will_restart(&self) -> bool {
        let restarts = ERESTARTSYS..=ERESTART_RESTARTBLOCK;
        self.system_call().is_some_and(|(_, result)| restarts.contains(&-result))
    }

    /// Calls such as `epoll_wait` fail with `EINTR` after a stop, although no handler has run. This
    /// has such a call made again. Returns whether there was one.
    pub fn restart_interrupted_call(&mut self) -> bool {
        // `close` has closed its descriptor even then.
        let is_interrupted =
            |(number, result)| result == -i64::from(libc::EINTR) && number != libc::SYS_close;
        let has_failed = self.system_call().is_some_and(is_interrupted);
        if has_failed {
            self.0.rax = -ERESTARTNOHAND as u64;
        }
        has_failed
    }

    /// The registers with which the thread would leave the kernel, if it got no signal.
    fn as_resumed(&self) -> libc::user_regs_struct {
        let mut registers = self.0;
        if self.will_restart() {
            let goes_on = registers.rax as i64 == -ERESTART_RESTARTBLOCK;
            registers.rax =
                if goes_on { libc::SYS_restart_syscall as u64 } else { registers.orig_rax };
            registers.rip -= SYSCALL_BYTES;
        }
        registers
    }
}
