//! What probing knows of x86-64.

mod spin;
mod system_calls;
mod unwind;

pub use spin::find_spin;
pub use system_calls::system_call;
pub use unwind::Unwinder;

/// Where glibc's `struct pthread` has its own address, and the thread's id.
pub const PTHREAD_SELF_OFFSET: u64 = 0x10;
pub const PTHREAD_TID_OFFSET: u64 = 0x2d0;

/// A thread's registers, in the order that perf gives them.
#[derive(Clone, Copy)]
pub struct Registers(pub [u64; Registers::COUNT]);

impl Registers {
    /// `rax`, `rbx`, `rcx`, `rdx`, `rsi`, `rdi`, `rbp`, `rsp`, `rip`, and `r8` to `r15`.
    pub const PERF_MASK: u64 = 0xff_01ff;
    pub const COUNT: usize = Registers::PERF_MASK.count_ones() as usize;
    /// No memory has this address, so a read through an unknown register fails.
    const UNKNOWN: u64 = 1 << 62;
    const FRAME_POINTER: usize = 6;
    const STACK_POINTER: usize = 7;
    const INSTRUCTION_POINTER: usize = 8;

    /// All that the kernel tells of a thread that is asleep.
    pub fn partial(address: u64, stack_pointer: u64) -> Registers {
        let mut values = [Registers::UNKNOWN; Registers::COUNT];
        values[Registers::INSTRUCTION_POINTER] = address;
        values[Registers::STACK_POINTER] = stack_pointer;
        Registers(values)
    }

    pub fn address(&self) -> u64 {
        self.0[Registers::INSTRUCTION_POINTER]
    }

    pub fn stack_pointer(&self) -> u64 {
        self.0[Registers::STACK_POINTER]
    }

    fn frame_pointer(&self) -> u64 {
        self.0[Registers::FRAME_POINTER]
    }

    fn get(&self, register: iced_x86::Register) -> Option<u64> {
        use iced_x86::Register::*;
        let order =
            [RAX, RBX, RCX, RDX, RSI, RDI, RBP, RSP, RIP, R8, R9, R10, R11, R12, R13, R14, R15];
        order.iter().position(|&known| known == register).map(|position| self.0[position])
    }
}
