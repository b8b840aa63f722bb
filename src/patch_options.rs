//! `--patch`, which `run`, `attach` and `watch` share: how a program that has no hooks is to get them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use funtrace_record::code::Hooks;
use funtrace_record::stubs::{Choice, PatchNotice, Patching, Plans, Programs, has_hooks, refusal};
use funtrace_record::visit::{self, Visitor};
use funtrace_record::{Notice, Notices};
use funtrace_toolchain::files::{Prefix, SHARED_LIBRARY};
use regex::bytes::Regex;

#[derive(clap::Args)]
pub struct PatchOptions {
    /// Patch hooks into a program that was built without them, and into the libraries whose paths
    /// match this regular expression [default: all but those of C and C++ themselves]
    #[arg(long, value_name = "PATTERN", require_equals = true)]
    patch: Option<Option<Regex>>,
}

/// How a program is to be started.
pub struct Preparation {
    pub runtime_library: Option<PathBuf>,
    pub patching: Option<Patching>,
    /// Whether it was to be patched, and cannot be.
    pub is_refused: bool,
}

impl Preparation {
    pub fn hooks(&self) -> Hooks {
        if self.patching.is_some() { Hooks::Patched } else { Hooks::Compiled }
    }
}

impl PatchOptions {
    pub fn is_given(&self) -> bool {
        self.patch.is_some()
    }

    /// Matches the paths of the libraries to patch.
    fn libraries(&self) -> Option<Regex> {
        self.patch.clone().flatten()
    }

    /// What patches a running process, if that has no runtime of ours.
    pub fn visitor_for(&self, pid: u32, notices: &Notices) -> anyhow::Result<Option<Visitor>> {
        if !visit::is_needed(pid) {
            return Ok(None);
        }
        Ok(Some(Visitor {
            choice: Choice { libraries: self.libraries(), ..Choice::default() },
            plans: Plans::new(cache_beside(&Prefix::library_to_preload()?)),
            runtime: SHARED_LIBRARY,
            notices: notices.clone(),
        }))
    }

    /// Patches only if `--patch` is given.
    pub fn prepare(&self, command: &[OsString], notices: &Notices) -> anyhow::Result<Preparation> {
        self.prepare_with(command, self.is_given(), notices)
    }

    /// Also patches a program that has no hooks.
    pub fn prepare_where_needed(
        &self,
        command: &[OsString],
        notices: &Notices,
    ) -> anyhow::Result<Preparation> {
        let is_plain = || which::which(&command[0]).is_ok_and(|program| !has_hooks(&program));
        self.prepare_with(command, self.is_given() || is_plain(), notices)
    }

    fn prepare_with(
        &self,
        command: &[OsString],
        wants_patching: bool,
        notices: &Notices,
    ) -> anyhow::Result<Preparation> {
        let library = Prefix::library_to_preload()?;
        // If there is no such program, starting it will give the better error.
        let Some(program) = wants_patching.then(|| which::which(&command[0]).ok()).flatten() else {
            let runtime_library = Some(library);
            return Ok(Preparation { runtime_library, patching: None, is_refused: false });
        };
        if let Some(refusal) = refusal(&program) {
            let notice = PatchNotice::NotPatched { module: program, error: refusal.into() };
            notices.send(Notice::Patch(notice));
            // Without `--patch`, it may only be the launcher of a program that has hooks.
            let runtime_library = (!self.is_given()).then_some(library);
            return Ok(Preparation { runtime_library, patching: None, is_refused: true });
        }
        let choice = Choice {
            programs: if program.ends_with("cargo") {
                Programs::BuiltByCargo
            } else {
                Programs::All
            },
            libraries: self.libraries(),
            only_without_hooks: !self.is_given(),
        };
        let patching = Patching::new(choice, cache_beside(&library), notices.clone())?;
        Ok(Preparation {
            runtime_library: Some(library),
            patching: Some(patching),
            is_refused: false,
        })
    }
}

/// A program that can load the runtime's library can load its stubs from here too.
pub fn cache_beside(library: &Path) -> &Path {
    library.ancestors().nth(2).unwrap_or(library)
}
