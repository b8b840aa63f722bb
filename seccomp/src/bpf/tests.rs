//! Compares the interpreter with the kernel, on random filters.

extern crate std;

use std::vec::Vec;
use std::{io, thread, vec};

use funtrace_arch::syscall;
use libc::{BPF_K, BPF_TXA, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO};

use super::*;

struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0
    }

    fn pick(&mut self, choices: &[u32]) -> u32 {
        choices[self.next() as usize % choices.len()]
    }
}

fn statement(code: u32, constant: u32) -> Instruction {
    Instruction::new(code, 0, 0, constant)
}

fn random_instruction(random: &mut Random, room_to_skip: u64) -> Instruction {
    let source = random.pick(&[BPF_K, BPF_X]);
    let any = random.next() as u32;
    let mut skip = || (random.next() % (room_to_skip.min(3) + 1)) as u8;
    let skips = [skip(), skip()];
    match random.next() % 10 {
        0 | 1 => statement(BPF_LD | BPF_ABS, random.pick(&[0, 4, 16, 20, 24, 36, 40, 56, 60])),
        2 => statement(random.pick(&[BPF_LD, BPF_LDX]) | random.pick(&[BPF_IMM, BPF_LEN]), any),
        3 => statement(random.pick(&[BPF_ST, BPF_STX, BPF_LD | BPF_MEM, BPF_LDX | BPF_MEM]), 5),
        4 => {
            statement(random.pick(&[BPF_MISC | BPF_TAX, BPF_MISC | BPF_TXA, BPF_ALU | BPF_NEG]), 0)
        }
        5 => statement(BPF_ALU | random.pick(&[BPF_DIV, BPF_LSH, BPF_RSH]), any % 7 + 1),
        6 | 7 => {
            let operation = random.pick(&[BPF_ADD, BPF_SUB, BPF_MUL, BPF_OR, BPF_AND, BPF_XOR]);
            statement(BPF_ALU | operation | source, any)
        }
        8 => statement(BPF_JMP | BPF_JA, skips[0].into()),
        _ => {
            let test = random.pick(&[BPF_JEQ, BPF_JGT, BPF_JGE, BPF_JSET]);
            Instruction::new(BPF_JMP | test | source, skips[0], skips[1], any)
        }
    }
}

/// It answers `getppid` with an error number that it has calculated, and allows other calls.
fn random_filter(random: &mut Random) -> Vec<Instruction> {
    let mut filter = vec![
        statement(BPF_LD | BPF_ABS, 0),
        Instruction::new(BPF_JMP | BPF_JEQ, 1, 0, libc::SYS_getppid as u32),
        statement(BPF_RET, SECCOMP_RET_ALLOW),
        statement(BPF_ST, 5),
    ];
    filter.extend((0..20).rev().map(|left| random_instruction(random, left)));
    filter.extend([
        statement(BPF_ALU | BPF_AND, 0x7ff),
        statement(BPF_ALU | BPF_OR, SECCOMP_RET_ERRNO | 0x800),
        statement(BPF_RET | BPF_A, 0),
    ]);
    filter
}

/// The error that the call gets on a new thread with the filter.
fn ask_the_kernel(filter: &[Instruction], call: Syscall) -> u32 {
    let ask = || {
        let program = [filter.len(), filter.as_ptr() as usize];
        // SAFETY: `program` is a `sock_fprog`, and `getppid` ignores its arguments.
        unsafe {
            assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
            let installed = libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program);
            assert_eq!(installed, 0, "{}", io::Error::last_os_error());
            syscall(call.number, call.arguments).unwrap_err().raw_os_error() as u32
        }
    };
    thread::scope(|scope| scope.spawn(ask).join().unwrap())
}

#[test]
fn filters_give_what_the_kernel_calculates() {
    let mut random = Random(0x5ecc0);
    for _ in 0..300 {
        let filter = random_filter(&mut random);
        let call = Syscall::new(libc::SYS_getppid, &[(); 6].map(|()| random.next() as usize));
        let expected = SECCOMP_RET_ERRNO | ask_the_kernel(&filter, call);
        assert_eq!(run(filter.iter().copied(), &call), Some(expected), "{filter:x?}");
    }
}

#[test]
fn any_bytes_get_a_verdict_without_a_panic() {
    let mut random = Random(7);
    let call = Syscall::new(libc::SYS_read, &[]);
    for _ in 0..20_000 {
        // Small codes and constants are the ones that mean something.
        let filter = [(); 8].map(|()| Instruction(random.next() & 0x7f_0303_00ff));
        assert!(!allows(filter.into_iter(), &call));
    }
}

#[test]
fn strict_mode_allows_reading_but_not_opening() {
    let allowed = |number| allows(STRICT_MODE.into_iter(), &Syscall::new(number, &[]));
    assert!([libc::SYS_read, libc::SYS_write, libc::SYS_exit].into_iter().all(allowed));
    assert!(![libc::SYS_openat, libc::SYS_exit_group].into_iter().any(allowed));
}
