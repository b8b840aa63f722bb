//! Rust programs, as `cargo build --release` leaves them.

use std::fs;

use funtrace_decoder::trace::Notes;

use crate::support::{Run, Sandbox, calls, edges, have, program};

#[test]
fn cargo_run_traces_only_the_program_with_its_true_tree_through_a_panic() {
    if !have("cargo") {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.write("Cargo.toml", "[package]\nname = 'shop'\nedition = '2021'\n[workspace]\n");
    sandbox.write("src/main.rs", fs::read(program("patching/panics.rs")).unwrap());
    let mut run = sandbox.funtrace("run --patch -- cargo run --release --offline");
    assert_eq!(run.env_remove("CARGO_TARGET_DIR").succeeds().stdout, "42\n");

    let trace = sandbox.trace();
    assert!(matches!(&trace.processes[..], [only] if only.name.ends_with("shop")));
    let edges = edges(&trace);
    for (caller, callee, count) in [
        ("shop::serve", "shop::handle", 3),
        ("shop::handle", "shop::parse", 3),
        ("shop::parse", "shop::fail", 3),
        ("shop::handle", "<shop::Guard as core::ops::drop::Drop>::drop", 3),
        ("shop::serve", "shop::recover", 1),
    ] {
        assert_eq!(edges.get(&(caller, callee)), Some(&count), "{edges:#?}");
    }
    let unwound = calls(&trace).filter(|(_, call)| call.notes().contains(Notes::UNWOUND));
    let unwound: Vec<_> =
        unwound.map(|(name, _)| name).filter(|it| it.starts_with("shop")).collect();
    assert_eq!(unwound, ["shop::handle", "shop::parse", "shop::fail"]);
}
