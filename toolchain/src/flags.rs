//! The flags that instrument code.

use std::ffi::{OsStr, OsString};

use anyhow::bail;

use super::files::Prefix;
use super::{Compiler, Family, Invocation, Language, Link, Stage, cpu};

/// How the compiler is made to call the hooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// gcc's `-pg`, with a hook for returns as well.
    Pg,
    /// `-finstrument-functions`.
    Finstrument,
    /// clang's XRay.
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

/// One way to build: a compiler, how it instruments, and where the runtime comes from.
pub struct Build {
    pub(super) compiler: Compiler,
    pub mode: Mode,
    pub(super) link: Link,
    pub prefix: Prefix,
}

pub(super) fn joined(start: &str, end: impl AsRef<OsStr>) -> OsString {
    [start.as_ref(), end.as_ref()].join(OsStr::new(""))
}

/// Whether this argument of the user's must be left out, because it would clash with our hooks.
pub fn is_gprof_flag(argument: &[u8]) -> bool {
    cpu::GPROF_FLAGS.iter().any(|flag| flag.as_bytes() == argument)
}

impl Mode {
    pub const ALL: [Mode; 3] = [Mode::Pg, Mode::Finstrument, Mode::Xray];

    /// Its name for `--mode` and for CMake's `FUNTRACE_MODE`.
    pub fn name(self) -> &'static str {
        match self {
            Mode::Pg => "pg",
            Mode::Finstrument => "finstrument",
            Mode::Xray => "xray",
        }
    }

    /// The mode that a command's own flags ask for.
    pub fn implied_by(call: &Invocation) -> Option<Mode> {
        if call.has("-fxray-instrument") {
            Some(Mode::Xray)
        } else if call.has("-finstrument-functions") {
            Some(Mode::Finstrument)
        } else {
            None
        }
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

    /// The flags for compiling. Those that no input needs are left out, because clang warns of them.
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
        let excluded;
        let mut flags;
        // If the user asked for another kind of hook, it is switched off: it would log each call again.
        let undo = |given, opposite| call.has(given).then_some(opposite);
        match (self.mode, self.compiler.family) {
            (Mode::Pg, _) => {
                // `-fprofile` is `-pg` without its start-up code or its demand for a frame pointer.
                let can_use_pg = call.stage == Stage::Compile && !call.has("-fomit-frame-pointer");
                let profile = if can_use_pg { "-pg" } else { "-fprofile" };
                flags = vec![profile];
                flags.extend(cpu::PG_HOOK_FLAGS);
                flags.extend(undo("-finstrument-functions", "-fno-instrument-functions"));
            }
            (Mode::Finstrument, Family::Gcc) => {
                let sources = call.inputs.iter().filter(|input| input.language == Language::Source);
                let matches_no_source =
                    |part: &&str| sources.clone().all(|source| !source.name.contains(part));
                let headers: Vec<_> = HEADER_PATHS.into_iter().filter(matches_no_source).collect();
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
