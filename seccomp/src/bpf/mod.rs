//! Runs a seccomp filter, which is a program in classic BPF.

use libc::{
    BPF_A, BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_DIV, BPF_IMM, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT,
    BPF_JMP, BPF_JSET, BPF_LD, BPF_LDX, BPF_LEN, BPF_LSH, BPF_MEM, BPF_MISC, BPF_MUL, BPF_NEG,
    BPF_OR, BPF_RET, BPF_RSH, BPF_ST, BPF_STX, BPF_SUB, BPF_TAX, BPF_X, BPF_XOR,
};

use crate::Syscall;

/// The bytes of a `sock_filter`, as one word.
#[derive(Clone, Copy, PartialEq, Debug)]
#[repr(C, packed(4))]
pub struct Instruction(pub u64);

impl Instruction {
    const fn new(code: u32, skip_if_true: u8, skip_if_false: u8, constant: u32) -> Instruction {
        let skips = (skip_if_true as u64) << 16 | (skip_if_false as u64) << 24;
        Instruction(code as u64 | skips | (constant as u64) << 32)
    }

    fn code(self) -> u32 {
        u32::from(self.0 as u16)
    }

    /// How many instructions a conditional jump skips.
    fn skip(self, condition: bool) -> u32 {
        u32::from((self.0 >> if condition { 16 } else { 24 }) as u8)
    }

    fn constant(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// A filter that allows what `SECCOMP_MODE_STRICT` does.
pub const STRICT_MODE: [Instruction; 7] = [
    Instruction::new(BPF_LD | BPF_ABS, 0, 0, 0),
    Instruction::new(BPF_JMP | BPF_JEQ, 4, 0, libc::SYS_read as u32),
    Instruction::new(BPF_JMP | BPF_JEQ, 3, 0, libc::SYS_write as u32),
    Instruction::new(BPF_JMP | BPF_JEQ, 2, 0, libc::SYS_exit as u32),
    Instruction::new(BPF_JMP | BPF_JEQ, 1, 0, libc::SYS_rt_sigreturn as u32),
    Instruction::new(BPF_RET, 0, 0, libc::SECCOMP_RET_KILL_THREAD),
    Instruction::new(BPF_RET, 0, 0, libc::SECCOMP_RET_ALLOW),
];

// The parts of an instruction's code.
const CLASS: u32 = 0x07;
const LOAD_MODE: u32 = 0xe0;
const OPERATION: u32 = 0xf0;

/// The size of `seccomp_data`.
const DATA_BYTES: u32 = 64;

/// Whether the kernel would simply make the call. A trap or a tracer may end the program as surely
/// as a kill does, so these count as refusals, and so does a program that the kernel would reject.
pub fn allows(program: impl Iterator<Item = Instruction>, call: &Syscall) -> bool {
    let action = run(program, call).map(|verdict| verdict & libc::SECCOMP_RET_ACTION_FULL);
    matches!(action, Some(libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG))
}

/// Whether the call could do worse than fail.
pub fn is_fatal(program: impl Iterator<Item = Instruction>, call: &Syscall) -> bool {
    let action = run(program, call).map(|verdict| verdict & libc::SECCOMP_RET_ACTION_FULL);
    let harmless = [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_LOG, libc::SECCOMP_RET_ERRNO];
    !action.is_some_and(|action| harmless.contains(&action))
}

/// Jumps only go forward, so the program is read once.
fn run(mut program: impl Iterator<Item = Instruction>, call: &Syscall) -> Option<u32> {
    let mut accumulator = 0;
    let mut index = 0;
    let mut memory = [0; libc::BPF_MEMWORDS as usize];
    let mut skip = 0;
    loop {
        let instruction = program.nth(core::mem::take(&mut skip) as usize)?;
        let code = instruction.code();
        let constant = instruction.constant();
        let operand = if code & BPF_X == 0 { constant } else { index };
        let load = || match code & LOAD_MODE {
            BPF_IMM => Some(constant),
            BPF_ABS => data_word(call, constant),
            BPF_MEM => memory.get(constant as usize).copied(),
            BPF_LEN => Some(DATA_BYTES),
            _ => None,
        };
        match code & CLASS {
            BPF_LD => accumulator = load()?,
            BPF_LDX => index = load()?,
            BPF_ST => *memory.get_mut(constant as usize)? = accumulator,
            BPF_STX => *memory.get_mut(constant as usize)? = index,
            BPF_ALU => accumulator = calculate(code & OPERATION, accumulator, operand)?,
            BPF_JMP if code & OPERATION == BPF_JA => skip = constant,
            BPF_JMP => skip = instruction.skip(compare(code & OPERATION, accumulator, operand)?),
            BPF_RET => return Some(if code & BPF_A == 0 { constant } else { accumulator }),
            _ if code == BPF_MISC | BPF_TAX => index = accumulator,
            _ => accumulator = index,
        }
    }
}

/// The 32 bits at this offset of `seccomp_data`.
fn data_word(call: &Syscall, offset: u32) -> Option<u32> {
    let word = match offset / 8 {
        0 => u64::from(call.number as u32) | u64::from(funtrace_arch::AUDIT_ARCH) << 32,
        1 => call.address as u64,
        later => *call.arguments.get(later as usize - 2)? as u64,
    };
    Some((word >> (offset % 8 * 8)) as u32)
}

fn calculate(operation: u32, left: u32, right: u32) -> Option<u32> {
    Some(match operation {
        BPF_ADD => left.wrapping_add(right),
        BPF_SUB => left.wrapping_sub(right),
        BPF_MUL => left.wrapping_mul(right),
        BPF_DIV => left.checked_div(right)?,
        BPF_OR => left | right,
        BPF_AND => left & right,
        BPF_XOR => left ^ right,
        BPF_LSH => left.wrapping_shl(right),
        BPF_RSH => left.wrapping_shr(right),
        BPF_NEG => left.wrapping_neg(),
        _ => return None,
    })
}

fn compare(operation: u32, left: u32, right: u32) -> Option<bool> {
    Some(match operation {
        BPF_JEQ => left == right,
        BPF_JGT => left > right,
        BPF_JGE => left >= right,
        BPF_JSET => left & right != 0,
        _ => return None,
    })
}

#[cfg(test)]
mod tests;
