//! Which compiler a command runs.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Context;
use which::which;

/// Programs that take a compiler's command as their arguments.
const LAUNCHERS: [&str; 5] = ["ccache", "sccache", "distcc", "icecc", "buildcache"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Gcc,
    Clang,
}

#[derive(Clone, Debug)]
pub struct Compiler {
    pub program: OsString,
    pub family: Family,
    /// It is known to link the C++ library.
    pub is_cxx: bool,
    /// It is known not to link the C++ library. For a script with a name of its own, both are false.
    pub is_c: bool,
}

impl Compiler {
    /// Builds run this thousands of times, so the compiler is asked only if its names do not tell.
    pub fn identify(program: &OsStr) -> anyhow::Result<Compiler> {
        let real_name = || Some(file_name(fs::canonicalize(which(program).ok()?).ok()?));
        let name = file_name(program);
        let family = match family_named(&name).or_else(|| family_named(&real_name()?)) {
            Some(family) => family,
            None if ask(program, "--version")?.contains("clang") => Family::Clang,
            None => Family::Gcc,
        };
        let is_cxx = name.contains("++") || name.contains("cxx");
        let is_c = !is_cxx && (name == "cc" || family_named(&name).is_some());
        Ok(Compiler { program: program.to_owned(), family, is_cxx, is_c })
    }

    /// Splits a command into the words up to the compiler, which may have launchers before it, and
    /// the compiler's arguments.
    pub fn split(command: &[OsString]) -> (&[OsString], &[OsString]) {
        let launches = |pair: &&[OsString]| {
            LAUNCHERS.contains(&&*file_name(&pair[0]))
                && !pair[1].as_encoded_bytes().starts_with(b"-")
        };
        let launchers = command.windows(2).take_while(launches).count();
        command.split_at(command.len().min(launchers + 1))
    }

    pub fn major_version(&self) -> anyhow::Result<u32> {
        let version = ask(&self.program, "-dumpversion")?;
        let major = version.trim().split('.').next().and_then(|major| major.parse().ok());
        major.with_context(|| format!("{} does not tell its version", self.program.display()))
    }
}

fn file_name(path: impl AsRef<Path>) -> String {
    path.as_ref().file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn family_named(name: &str) -> Option<Family> {
    if name.contains("clang") {
        return Some(Family::Clang);
    }
    name.split('-').any(|part| matches!(part, "gcc" | "g++")).then_some(Family::Gcc)
}

fn ask(program: &OsStr, option: &str) -> anyhow::Result<String> {
    let output = Command::new(program).arg(option).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {}", program.display()))?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
