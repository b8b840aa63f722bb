//! The `-funtrace-*` flags of `funtrace cc`, which take hook calls out of what the compiler wrote.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::{Context, bail};
use rustc_hash::FxHashSet;

use super::name_list::{names_for, read_names};
use crate::code::{Code, Function, Module, ObjectFile, Site};

#[derive(Default)]
pub struct BuildFilter {
    no_trace: FxHashSet<String>,
    do_trace: FxHashSet<String>,
    min_instructions: usize,
    ignores_loops: bool,
    /// The user wants to hear of each [`Decision`].
    pub is_verbose: bool,
}

/// What became of a function that a flag applies to.
pub struct Decision {
    pub function: String,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    KeptByList,
    /// It was to be culled, but not all of its hooks can be found.
    LeftAlone,
    CulledByList,
    CulledAsSmall {
        instructions: usize,
    },
}

impl BuildFilter {
    /// Takes our flags out of a compiler's arguments.
    pub fn extract(arguments: &mut Vec<OsString>) -> anyhow::Result<BuildFilter> {
        let mut filter = BuildFilter::default();
        for flag in
            arguments.extract_if(.., |word| word.as_encoded_bytes().starts_with(b"-funtrace-"))
        {
            let flag = flag.to_string_lossy();
            let names = |file: &str| read_names(Path::new(file));
            match flag.split_once('=').unwrap_or((&flag, "")) {
                ("-funtrace-no-trace", file) => filter.no_trace.extend(names(file)?),
                ("-funtrace-do-trace", file) => filter.do_trace.extend(names(file)?),
                ("-funtrace-instr-thresh", number) => {
                    filter.min_instructions = number
                        .parse()
                        .ok()
                        .with_context(|| format!("{flag}: expected a number"))?;
                }
                ("-funtrace-ignore-loops", "") => filter.ignores_loops = true,
                ("-funtrace-verbose", "") => filter.is_verbose = true,
                _ => bail!(
                    "{flag}: expected -funtrace-no-trace=FILE, -funtrace-do-trace=FILE, \
                     -funtrace-instr-thresh=N, -funtrace-ignore-loops or -funtrace-verbose"
                ),
            }
        }
        Ok(filter)
    }

    pub fn keeps_everything(&self) -> bool {
        self.no_trace.is_empty() && self.min_instructions == 0
    }

    /// Rewrites an object file, an executable or a library. Other files stay as they are.
    pub fn apply(&self, path: &Path) -> anyhow::Result<Vec<Decision>> {
        let mut decisions = Vec::new();
        if self.keeps_everything() || !path.is_file() {
            return Ok(decisions);
        }
        let mut bytes =
            fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        if let Some(object) = ObjectFile::parse(&bytes) {
            for site in self.sites(&object.code, &object.linked, &mut decisions) {
                object.erase(&site, &mut bytes);
            }
        } else if let Ok(Some(module)) = Module::open(path, None) {
            for site in self.sites(&module.code, module.binary.data(), &mut decisions) {
                site.erase(&mut bytes);
            }
        } else {
            return Ok(decisions);
        }
        funtrace_files::replace(path, &bytes, fs::metadata(path)?.permissions())?;
        Ok(decisions)
    }

    /// The hook calls to take out.
    fn sites(&self, code: &Code, data: &[u8], decisions: &mut Vec<Decision>) -> Vec<Site> {
        let mut to_erase = Vec::new();
        for function in code.functions() {
            let Some(mut verdict) = self.verdict(code, data, function) else { continue };
            let sites = code.sites(data, function);
            if sites.found.is_empty() && !sites.is_partial {
                continue;
            }
            match verdict {
                Verdict::KeptByList => {}
                _ if sites.is_partial => verdict = Verdict::LeftAlone,
                _ => to_erase.extend(sites.found),
            }
            decisions.push(Decision { function: function.name(), verdict });
        }
        to_erase
    }

    /// `None` if no flag applies to the function.
    fn verdict(&self, code: &Code, data: &[u8], function: &Function) -> Option<Verdict> {
        if !self.do_trace.is_empty() || !self.no_trace.is_empty() {
            let names = names_for(function, function.name());
            if names.iter().any(|name| self.do_trace.contains(name)) {
                return Some(Verdict::KeptByList);
            }
            if names.iter().any(|name| self.no_trace.contains(name)) {
                return Some(Verdict::CulledByList);
            }
        }
        if self.min_instructions == 0 {
            return None;
        }
        let shape = code.shape(data, function);
        let is_small =
            shape.instructions < self.min_instructions && (self.ignores_loops || !shape.has_loop);
        is_small.then_some(Verdict::CulledAsSmall { instructions: shape.instructions })
    }
}
