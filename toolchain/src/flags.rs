//! The flags that instrument code.

use std::ffi::{OsStr, OsString};

use anyhow::bail;

use super::files::Prefix;
use super::{Compiler, Family, Invocation, Language, Link, Stage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// Hooks in every function that is not inlined (gcc's default)
    Pg,
    /// -finstrument-functions (clang's default)
    Finstrument,
    /// clang's XRay, whose no-ops become hooks when the program starts
    Xray,
}

/// gcc leaves out a function if the path of its file has one of these anywhere in it.
const HEADER_PATHS: [&str; 10] = [
    ".h",
    ".hpp",
    ".hh",
    ".hxx",
    ".tcc",
    ".inl",
    ".ipp",
    "/include/c++/",
    "/usr/include/",
    "/lib/gcc/",
];

/// The first clang to spell `-fno-xray-link-deps` with its second dash.
const CLANG_WITH_NEW_XRAY_FLAGS: u32 = 17;

pub struct Build {
    pub(super) compiler: Compiler,
    pub mode: Mode,
    pub(super) link: Link,
    pub prefix: Prefix,
}

pub(super) fn joined(start: &str, end: impl AsRef<OsStr>) -> OsString {
    [start.as_ref(), end.as_ref()].join(OsStr::new(""))
}

impl Mode {
    /// The mode that a command's own flags ask for.
    pub fn implied_by(call: &Invocation) -> Option<Mode> {
        let xray = call.has("-fxray-instrument").then_some(Mode::Xray);
        xray.or(call.has("-finstrument-functions").then_some(Mode::Finstrument))
    }
}

impl Build {
    pub fn new(
        compiler: Compiler,
        mode: Option<Mode>,
        link: Link,
        prefix: Prefix,
    ) -> anyhow::Result<Build> {
        let mode = match (compiler.family, mode) {
            (Family::Clang, Some(Mode::Pg)) => {
                bail!("--mode pg needs gcc: clang has no hook for returns")
            }
            (Family::Gcc, Some(Mode::Xray)) => bail!("--mode xray needs clang"),
            (_, Some(mode)) => mode,
            (Family::Gcc, None) => Mode::Pg,
            (Family::Clang, None) => Mode::Finstrument,
        };
        Ok(Build { compiler, mode, link, prefix })
    }

    /// Only those that the inputs have a use for, because clang warns of any other.
    pub fn compile_flags(&self, call: &Invocation) -> anyhow::Result<Vec<OsString>> {
        // With -flto, gcc makes the code when it links.
        let is_used = self.compiler.family == Family::Gcc
            || call.has_input(&Language::COMPILED)
            || call.has("-fxray-instrument");
        let mut flags = if is_used { self.instrumenting_flags(call) } else { Vec::new() };
        if is_used && self.mode == Mode::Xray && call.stage == Stage::Link {
            let is_new = self.compiler.major_version()? >= CLANG_WITH_NEW_XRAY_FLAGS;
            flags.push(if is_new { "-fno-xray-link-deps" } else { "-fnoxray-link-deps" }.into());
        }
        if call.has_input(&Language::WITH_INCLUDES) {
            flags.push(joined("-I", self.prefix.include()));
        }
        Ok(flags)
    }

    pub(super) fn instrumenting_flags(&self, call: &Invocation) -> Vec<OsString> {
        let (excluded, mut flags);
        // Beside the mode's flags goes the opposite of any that would log each call again.
        let undo = |given, opposite| call.has(given).then_some(opposite);
        match (self.mode, self.compiler.family) {
            (Mode::Pg, _) => {
                // `-fprofile` is `-pg` without its start-up code or its demand for a frame pointer.
                let is_plain = call.stage == Stage::Compile && !call.has("-fomit-frame-pointer");
                let profile = if is_plain { "-pg" } else { "-fprofile" };
                flags = vec![profile, "-mfentry", "-minstrument-return=call"];
                flags.extend(undo("-finstrument-functions", "-fno-instrument-functions"));
            }
            (Mode::Finstrument, Family::Gcc) => {
                let sources = call.inputs.iter().filter(|input| input.language == Language::Source);
                let spares_sources =
                    |part: &&str| sources.clone().all(|source| !source.name.contains(part));
                let headers: Vec<_> = HEADER_PATHS.into_iter().filter(spares_sources).collect();
                excluded =
                    format!("-finstrument-functions-exclude-file-list={}", headers.join(","));
                flags = vec!["-finstrument-functions", &excluded];
            }
            (Mode::Finstrument, Family::Clang) => {
                flags = vec!["-finstrument-functions-after-inlining"];
                flags.extend(undo("-fxray-instrument", "-fno-xray-instrument"));
            }
            (Mode::Xray, _) => {
                flags = vec!["-fxray-instrument"];
                if !call.has_starting("-fxray-instruction-threshold") {
                    flags.push("-fxray-instruction-threshold=1");
                }
            }
        }
        flags.into_iter().map(Into::into).collect()
    }
}
