//! Programs that cannot be patched are told of, and run as they would alone.

use crate::support::{Run, Sandbox, have};

#[test]
fn a_static_a_setuid_and_a_go_program_run_untouched() {
    if !have("objcopy") {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.write(
        "show.c",
        r#"#include <stdio.h>
           #include <stdlib.h>
           int main(void) { puts(getenv("LD_PRELOAD") ? "preloaded" : "alone"); return 3; }"#,
    );
    for (build, cause) in [
        ("gcc -static show.c", "linked statically"),
        ("gcc -static-pie show.c", "linked statically"),
        ("gcc show.c; chmod u+s a.out", "setuid"),
        ("gcc show.c; objcopy --add-section .gopclntab=show.c a.out", "written in Go"),
    ] {
        sandbox.shell(&format!("rm -f a.out; {build}")).succeeds();
        let run = sandbox.funtrace("run --patch ./a.out").env_remove("LD_PRELOAD").exits_with(3);
        assert_eq!(run.stdout, "alone\n", "{build}");
        assert!(run.stderr.contains("cannot patch") && run.stderr.contains(cause), "{run:?}");
        assert!(sandbox.funtrace("watch ./a.out").exits_with(3).stderr.contains(cause), "{build}");
        assert!(sandbox.funtrace("doctor ./a.out").succeeds().stdout.contains(cause), "{build}");
    }
}

#[test]
fn a_bad_pattern_is_an_error_before_the_program_starts() {
    let sandbox = Sandbox::new();
    assert!(sandbox.funtrace("run --patch=( touch started").fails().contains("unclosed group"));
    assert!(!sandbox.path("started").exists());
}
