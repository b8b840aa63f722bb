//! `funtrace compare`, with the real git, CMake, valgrind and perf.

mod failures;
mod phases;
mod sides;

use std::process::Command;

use serde_json::Value;

use crate::support::{Run, Sandbox, have, program};

const CMAKE_LISTS: &str = "cmake_minimum_required(VERSION 3.21)\nproject(solver C)\n\
                           add_executable(solver solver.c)\n";
/// Options that measure only wall time, with few runs.
const QUICK: &str = "--skip-callgrind --timing-runs 2";

/// A sandbox with two sides to compare, and ways to read the results.
struct Fixture(Sandbox);

impl std::ops::Deref for Fixture {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.0
    }
}

impl Fixture {
    /// `None` if a tool is missing.
    fn with(tools: &[&str]) -> Option<Fixture> {
        let fixture = Fixture(Sandbox::new());
        fixture.write("solver.c", std::fs::read(program("compare/solver.c")).unwrap());
        tools.iter().all(|tool| have(tool)).then_some(fixture)
    }

    /// With the programs `old` and `new`, which differ in `smooth`.
    fn with_programs(tools: &[&str]) -> Option<Fixture> {
        let fixture = Fixture::with(&[tools, &["gcc"]].concat())?;
        fixture.sh("gcc -O2 -g solver.c -o old; gcc -O2 -g -DPASSES=8 solver.c -o new");
        Some(fixture)
    }

    /// With `repo`, whose tag `slow` follows `fast`, and which has uncommitted work of every kind.
    fn with_repository(tools: &[&str]) -> Option<Fixture> {
        let fixture = Fixture::with(&[tools, &["git", "cmake", "make"]].concat())?;
        fixture.write("repo/CMakeLists.txt", CMAKE_LISTS);
        fixture.sh(
            "cd repo; cp ../solver.c .; git init -q; git add .; git commit -qm Fast; git tag fast
                  sed -i 's/PASSES 2/PASSES 8/' solver.c; git commit -qam Slow; git tag slow
                  echo staged >notes; git add notes; echo unfinished >>solver.c; echo >untracked",
        );
        Some(fixture)
    }

    /// Runs a script, free of the user's git settings, and gives its output.
    fn sh(&self, script: &str) -> String {
        let mut shell = self.shell(script);
        shell.env("GIT_CONFIG_GLOBAL", "/dev/null");
        for role in ["AUTHOR", "COMMITTER"] {
            shell.env(format!("GIT_{role}_NAME"), "test").env(format!("GIT_{role}_EMAIL"), "test");
        }
        shell.succeeds().stdout
    }

    fn script(&self, name: &str, body: &str) {
        self.write(name, format!("#!/bin/sh\n{body}\n"));
        self.command("chmod").arg("+x").arg(name).succeeds();
    }

    /// Every file of `repo`, those in `.git` too, with its time and its checksum.
    fn repository_state(&self) -> String {
        self.sh("find repo -printf '%p %T@\\n' -type f -exec cksum {} + | sort")
    }

    /// Its results go to `out`.
    fn compare(&self, arguments: &str) -> Command {
        let mut command = self.funtrace(&format!("compare --result-dir out {arguments}"));
        command.env("XDG_CACHE_HOME", self.path("cache"));
        command
    }

    fn compare_programs(&self, arguments: &str) -> Command {
        self.compare(&format!("--exe-a old --exe-b new {arguments}"))
    }

    fn compare_refs(&self, a: &str, b: &str, arguments: &str) -> Command {
        self.compare(&format!(
            "--repo repo --ref-a {a} --ref-b {b} --exe-relpath solver {arguments}"
        ))
    }

    fn result(&self, name: &str) -> String {
        String::from_utf8(self.read(&format!("out/{name}"))).unwrap()
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.result(name)).unwrap()
    }

    fn figure(&self, phase: &str, name: &str) -> Value {
        self.json("summary.json")["phases"][phase]["figures"][name].clone()
    }

    /// A figure's mean on each side.
    fn means(&self, phase: &str, name: &str) -> [f64; 2] {
        let figure = self.figure(phase, name);
        ["base", "new"].map(|side| figure[side].as_f64().unwrap_or_else(|| panic!("no {name}")))
    }

    fn column(&self, file: &str, heading: &str) -> Vec<String> {
        let text = self.result(file);
        let mut reader = csv::Reader::from_reader(text.as_bytes());
        let index = reader.headers().unwrap().iter().position(|name| name == heading);
        let index = index.unwrap_or_else(|| panic!("no {heading} in {text}"));
        reader.records().map(|row| row.unwrap()[index].to_owned()).collect()
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
