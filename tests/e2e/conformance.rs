//! The cases of `tests/conformance`, in each configuration.

use std::fs;

use funtrace_decoder::Recording;

use crate::support::{Run, Sandbox, binaries, check_every_cut, have, repository_file};

fn conforms(config: &str) {
    if !(have("python3") && have(config.split('-').next().unwrap())) {
        return;
    }
    let sandbox = Sandbox::new();
    let runner = repository_file("tests/conformance/run.py");
    for group in ["core", "exact", "survive", "crash"] {
        let options = ["--config", config, "--group", group, "--keep", ".", "--bin"];
        sandbox.command("python3").arg(&runner).args(options).arg(binaries()).succeeds();
    }
    for case in fs::read_dir(sandbox.path("exact")).unwrap() {
        let trace = case.unwrap().path().join("funtrace.raw");
        check_every_cut(&Recording::open(&trace).unwrap(), &trace.display().to_string());
    }
}

#[test]
fn gcc_pg() {
    conforms("gcc-pg");
}

#[test]
fn gcc_finstrument() {
    conforms("gcc-finstrument");
}

#[test]
fn clang_finstrument() {
    conforms("clang-finstrument");
}

#[test]
fn gcc_patch() {
    conforms("gcc-patch");
}

#[test]
fn clang_patch() {
    conforms("clang-patch");
}

#[test]
fn clang_xray() {
    conforms("clang-xray");
}
