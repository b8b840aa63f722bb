//! The code that a borrowed thread runs. If its tracer dies, the code itself puts the thread back.

use std::arch::global_asm;

use funtrace_format::patch::RED_ZONE;
use zerocopy::IntoBytes;

use super::Registers;

const DIRECTION_FLAG: u64 = 1 << 10;

global_asm!(
    ".pushsection .rodata",
    "funtrace_trampoline:",
    "    call rbx",
    "    mov rbx, rax",
    "    mov eax, {GETPID}", // It shows the tracer that the call has returned.
    "    syscall",
    "funtrace_trampoline_returned:",
    "    mov eax, {SIGPROCMASK}",
    "    mov edi, {SETMASK}",
    "    mov rsi, rsp",
    "    xor edx, edx",
    "    mov r10d, 8",
    "    syscall",
    "    .irp register, rax, rax, rbx, rcx, rdx, rsi, rdi, r8, r9, r10, r11",
    "    pop \\register",
    "    .endr",
    "    popfq",
    "    pop rsp",
    "    ret {RED_ZONE}",
    "funtrace_trampoline_system_call:",
    "    syscall",
    "    ret",
    "funtrace_trampoline_end:",
    ".irp label, , _returned, _system_call, _end",
    ".globl funtrace_trampoline\\label",
    ".hidden funtrace_trampoline\\label",
    ".endr",
    ".popsection",
    GETPID = const libc::SYS_getpid,
    SIGPROCMASK = const libc::SYS_rt_sigprocmask,
    SETMASK = const libc::SIG_SETMASK,
    RED_ZONE = const RED_ZONE,
);

unsafe extern "C" {
    safe static funtrace_trampoline: u8;
    safe static funtrace_trampoline_returned: u8;
    safe static funtrace_trampoline_system_call: u8;
    safe static funtrace_trampoline_end: u8;
}

fn offset_of(label: *const u8) -> u64 {
    (label.addr() - (&raw const funtrace_trampoline).addr()) as u64
}

/// A copy of the code in a process, with what it needs on a thread's stack.
pub struct Trampoline {
    address: u64,
    /// The stack pointer with which the code starts.
    stack: u64,
    saved: Registers,
}

impl Trampoline {
    pub fn code() -> &'static [u8] {
        let length = offset_of(&raw const funtrace_trampoline_end) as usize;
        // SAFETY: the assembly has these bytes between the two labels.
        unsafe { std::slice::from_raw_parts(&raw const funtrace_trampoline, length) }
    }

    /// Also returns the bytes to write at [`Trampoline::stack`], below the thread's red zone.
    pub fn new(address: u64, saved: Registers, signal_mask: u64) -> (Trampoline, Vec<u8>) {
        const WORD: u64 = size_of::<u64>() as u64;
        let it = saved.as_resumed();
        let resume_slot = it.rsp.wrapping_sub(RED_ZONE + WORD);
        let popped = [
            signal_mask,
            it.rax,
            it.rbx,
            it.rcx,
            it.rdx,
            it.rsi,
            it.rdi,
            it.r8,
            it.r9,
            it.r10,
            it.r11,
            it.eflags,
            resume_slot,
        ];
        let stack = resume_slot.wrapping_sub(size_of_val(&popped) as u64) & !15;
        let mut bytes = popped.as_bytes().to_vec();
        bytes.resize((resume_slot - stack) as usize, 0);
        bytes.extend(it.rip.to_ne_bytes());
        (Trampoline { address, stack, saved }, bytes)
    }

    pub fn stack(&self) -> u64 {
        self.stack
    }

    pub fn registers_for_call(&self, function: u64, arguments: [u64; 2]) -> Registers {
        let mut registers = self.saved.0;
        registers.rip = self.address;
        registers.rsp = self.stack;
        registers.eflags &= !DIRECTION_FLAG;
        // The kernel must not restart the thread's own system call here.
        registers.orig_rax = u64::MAX;
        registers.rbx = function;
        [registers.rdi, registers.rsi] = arguments;
        Registers(registers)
    }

    pub fn registers_for_system_call(
        &self,
        number: libc::c_long,
        arguments: [u64; 6],
    ) -> Registers {
        let function = self.address + offset_of(&raw const funtrace_trampoline_system_call);
        let Registers(mut it) = self.registers_for_call(function, [0; 2]);
        it.rax = number as u64;
        [it.rdi, it.rsi, it.rdx, it.r10, it.r8, it.r9] = arguments;
        Registers(it)
    }

    /// The call's result, if the thread has stopped at the system call that follows it.
    pub fn result(&self, registers: &Registers) -> Option<u64> {
        let returned = self.address + offset_of(&raw const funtrace_trampoline_returned);
        (registers.0.rip == returned).then_some(registers.0.rbx)
    }
}
