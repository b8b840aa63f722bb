//! To the program, the snapshot signal's handler is that signal's default action.

use funtrace_decoder::Recording;

use super::LINKS;
use crate::support::{Run, Sandbox, called_functions};

fn count_snapshots(sandbox: &Sandbox) -> usize {
    Recording::open(&sandbox.path("funtrace.raw")).unwrap().captures()
}

#[test]
fn a_program_that_resets_the_signal_still_answers_it_but_a_crash_handler_kills() {
    for (compiler, runner) in LINKS {
        let sandbox = Sandbox::with_program(compiler, "invisible/resets.c");
        let run =
            |way| sandbox.shell(&format!("ulimit -c 0; rm -f *.raw; {runner} ./program {way}"));
        for way in ["signal", "sysv", "sigaction", "syscall", "after-ignoring", "after-handling"] {
            run(way).succeeds();
            assert!(called_functions(&sandbox.snapshot(0)).contains("leaf"), "{compiler} {way}");
        }
        for way in ["crash", "crash-once"] {
            run(way).exits_with(128 + libc::SIGTRAP);
        }
    }
}

#[test]
fn the_signal_in_a_vfork_child_leaves_the_parent_able_to_take_snapshots() {
    let sandbox = Sandbox::with_program("gcc", "invisible/resets.c");
    sandbox.shell("./program vfork").succeeds();
    assert_eq!(count_snapshots(&sandbox), 1);
}
