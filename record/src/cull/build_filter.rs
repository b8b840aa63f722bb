//! The `-funtrace-*` flags of `funtrace cc`, which take hook calls out of what the compiler wrote.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::{Context, bail};
use funtrace_analysis::load::read_lines;
use rustc_hash::FxHashSet;

use crate::code::{Code, Function, Module, ObjectFile, Site};

#[derive(Default)]
pub struct BuildFilter {
    no_trace: FxHashSet<String>,
    do_trace: FxHashSet<String>,
    min_instructions: usize,
    ignores_loops: bool,
}

impl BuildFilter {
    /// Takes our flags out of a compiler's arguments.
    pub fn extract(arguments: &mut Vec<OsString>) -> anyhow::Result<BuildFilter> {
        let mut filter = BuildFilter::default();
        for flag in
            arguments.extract_if(.., |word| word.as_encoded_bytes().starts_with(b"-funtrace-"))
        {
            let flag = flag.to_string_lossy();
            let names = |file: &str| -> anyhow::Result<Vec<String>> {
                Ok(read_lines(Path::new(file))?
                    .join(" ")
                    .split_whitespace()
                    .map(str::to_owned)
                    .collect())
            };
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
                _ => bail!(
                    "{flag}: expected -funtrace-no-trace=FILE, -funtrace-do-trace=FILE, \
                     -funtrace-instr-thresh=N or -funtrace-ignore-loops"
                ),
            }
        }
        Ok(filter)
    }

    pub fn keeps_everything(&self) -> bool {
        self.no_trace.is_empty() && self.min_instructions == 0
    }

    /// Rewrites an object file, an executable or a library. Other files stay as they are.
    pub fn apply(&self, path: &Path) -> anyhow::Result<()> {
        if !path.is_file() {
            return Ok(());
        }
        let mut bytes =
            fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        if let Some(object) = ObjectFile::parse(&bytes) {
            for site in self.sites(&object.code, &object.linked) {
                object.erase(&site, &mut bytes);
            }
        } else if let Ok(Some(module)) = Module::open(path, None) {
            for site in self.sites(&module.code, module.binary.data()) {
                site.erase(&mut bytes);
            }
        } else {
            return Ok(());
        }
        funtrace_files::replace(path, &bytes, fs::metadata(path)?.permissions())
    }

    fn sites(&self, code: &Code, data: &[u8]) -> impl Iterator<Item = Site> {
        let left_out =
            code.functions().filter(move |function| self.leaves_out(code, data, function));
        left_out
            .map(|function| code.sites(data, function))
            .filter(|sites| !sites.is_partial)
            .flat_map(|sites| sites.found)
    }

    fn leaves_out(&self, code: &Code, data: &[u8], function: &Function) -> bool {
        // A list that names a function also means the copies that the compiler made, such as `f.isra.0`.
        let is_in = |list: &FxHashSet<String>| {
            function.symbols.iter().any(|symbol| {
                let original = symbol.split('.').next().unwrap_or(symbol);
                list.contains(symbol) || list.contains(original)
            })
        };
        let is_small = || {
            let shape = code.shape(data, function);
            shape.instructions < self.min_instructions && (self.ignores_loops || !shape.has_loop)
        };
        !is_in(&self.do_trace)
            && (is_in(&self.no_trace) || (self.min_instructions > 0 && is_small()))
    }
}
