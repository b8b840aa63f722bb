//! A warning goes only to the stderr that the program started with.

use crate::support::{Run, Sandbox};

#[test]
fn no_warning_goes_into_a_file_that_has_taken_descriptor_2() {
    let sandbox = Sandbox::with_program("gcc", "invisible/reopens.c");
    sandbox.shell("./program 2> log").succeeds();
    assert!(sandbox.read("log").starts_with(b"funtrace: cannot write no/such/folder"));
    // The pause lets the file system's coarse clock move on.
    for start in
        ["./program data", "./program data 2>&-", "exec 2> log; sleep 0.1; exec ./program data"]
    {
        sandbox.shell(&format!("rm -f data; {start}")).succeeds();
        assert_eq!(sandbox.read("data"), b"", "{start}");
    }
}
