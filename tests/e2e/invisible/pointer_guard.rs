//! The runtime reads a `jmp_buf` wherever glibc keeps the secret that it is scrambled with.

use crate::support::{Run, Sandbox, skip};

const JUMPER: &str = "#include <funtrace.h>
#include <setjmp.h>
jmp_buf target;
void jumper(void) { longjmp(target, 1); }
void landed(void) {}
int main(void) {
    if (!setjmp(target)) jumper();
    landed();
    funtrace_pause_and_write_current_snapshot();
}";

/// Makes each `xor reg, fs:[0x30]` use the stack protector's word instead. Returns their number.
fn move_guard(code: &mut [u8]) -> usize {
    let mut count = 0;
    for start in 0..code.len() {
        if let [0x64, 0x48 | 0x4c, 0x33, _, 0x25, offset @ 0x30, 0, 0, 0, ..] = &mut code[start..] {
            *offset = 0x28;
            count += 1;
        }
    }
    count
}

#[test]
fn longjmp_is_followed_in_a_glibc_that_has_moved_its_pointer_guard() {
    let sandbox = Sandbox::new();
    sandbox.write("jumper.c", JUMPER);
    sandbox.shell("funtrace cc gcc jumper.c; cp $(gcc -print-file-name=libc.so.6) .").succeeds();
    let mut glibc = sandbox.read("libc.so.6");
    if move_guard(&mut glibc) == 0 {
        skip("this glibc has moved its guard already, so it is tested as it is");
    }
    sandbox.write("libc.so.6", glibc);
    sandbox.command("./a.out").env("LD_LIBRARY_PATH", ".").succeeds();
    assert_eq!(sandbox.call_paths(), "main main;jumper main;landed");
}
