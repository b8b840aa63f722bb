//! The function that `--slowest` names.

use std::ffi::OsStr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{env, fs};

use anyhow::anyhow;
use funtrace_analysis::text::escape;
use funtrace_format::clock::Ticks;
use object::{Object, ObjectSymbol};

use crate::code::{Module, Modules, loaded_since};
use crate::cull::{Pattern, bare_name};

const NEAREST: usize = 5;

/// With any of these a program can get code that is in none of its files.
const LOADERS: [&str; 7] =
    ["dlopen", "dlmopen", "exec", "fexecve", "posix_spawn", "system", "popen"];

/// A part of the function in a process.
pub struct Whereabouts {
    pub addresses: Range<u64>,
    pub times: Range<Ticks>,
    pub is_tail_call: bool,
}

/// Addresses in the module's file, and whether they are those of a tail call. Those come first.
type Part = (Range<u64>, bool);

pub struct Target {
    /// It was seen to end with a jump to another function, whose time is then not its own.
    pub has_tail_call: bool,
    pub pattern: Pattern,
    modules: Arc<Modules>,
    /// The modules that were searched, each with the parts of its functions of that name.
    searched: Vec<(Arc<Module>, Vec<Part>)>,
}

impl Target {
    pub fn new(name: &str, modules: Arc<Modules>) -> Target {
        Target {
            pattern: Pattern::Name(name.to_owned()),
            modules,
            searched: Vec::new(),
            has_tail_call: false,
        }
    }

    fn parts_in(&mut self, module: &Arc<Module>) -> &[Part] {
        let known = self.searched.iter().position(|(searched, _)| Arc::ptr_eq(searched, module));
        let position = known.unwrap_or_else(|| {
            let mut parts = Vec::new();
            for function in
                module.code.functions().filter(|function| self.pattern.matches(function))
            {
                let tail_calls = module.code.shape(module.binary.data(), function).tail_calls;
                parts.extend(tail_calls.into_iter().map(|addresses| (addresses, true)));
                parts.extend(function.parts.iter().map(|addresses| (addresses.clone(), false)));
            }
            self.searched.push((module.clone(), parts));
            self.searched.len() - 1
        });
        &self.searched[position].1
    }

    /// Where the function was in a process with this module table, from `time` on.
    pub fn locate(&mut self, table: &[u8], time: Ticks, pid: u32) -> Vec<Whereabouts> {
        let mut found = Vec::new();
        for loaded in loaded_since(table, time, &self.modules, pid) {
            found.extend(self.parts_in(&loaded.module).iter().map(|(part, is_tail_call)| {
                Whereabouts {
                    is_tail_call: *is_tail_call,
                    addresses: loaded.address(part.start)..loaded.address(part.end),
                    times: loaded.since..loaded.gone,
                }
            }));
        }
        found
    }

    pub fn is_found(&self) -> bool {
        self.searched.iter().any(|(_, parts)| !parts.is_empty())
    }

    pub fn has_searched(&self) -> bool {
        !self.searched.is_empty()
    }

    /// Fails if the program cannot have the function. It also does the reading that would otherwise
    /// make us miss the first calls.
    pub fn check(&mut self, program: &OsStr) -> anyhow::Result<()> {
        let Some(executable) = find_executable(program) else { return Ok(()) };
        let mut may_load = self.search_file(&executable).unwrap_or(true);
        for library in (!self.is_found()).then(|| libraries(&executable)).into_iter().flatten() {
            let is_system = library
                .file_name()
                .is_some_and(|name| name == "libc.so.6" || name == "libfuntrace.so");
            may_load |= !is_system && self.search_file(&library).unwrap_or(true);
        }
        if self.is_found() || may_load || !self.has_searched() {
            Ok(())
        } else {
            Err(self.not_found())
        }
    }

    /// Returns whether the file may load others.
    fn search_file(&mut self, path: &Path) -> Option<bool> {
        let (path, file) = (path.canonicalize().ok()?, fs::File::open(path).ok()?);
        let cache = object::ReadCache::new(file);
        let elf = object::read::elf::ElfFile64::<object::LittleEndian, _>::parse(&cache).ok()?;
        let build_id = elf.build_id().ok()?.unwrap_or_default();
        if let Some(module) =
            self.modules.get(path.as_os_str().as_encoded_bytes(), build_id, std::process::id())
        {
            self.parts_in(&module);
        }
        let mut imports = elf
            .dynamic_symbols()
            .filter(|symbol| symbol.is_undefined())
            .filter_map(|symbol| symbol.name().ok());
        Some(imports.any(|name| LOADERS.iter().any(|loader| name.starts_with(loader))))
    }

    pub fn not_found(&self) -> anyhow::Error {
        let wanted = self.pattern.text();
        let mut names: Vec<(usize, String)> = Vec::new();
        for (module, _) in &self.searched {
            let mut ranked: Vec<_> = module
                .code
                .functions()
                .map(|function| (distance(wanted, &function.name()), function))
                .collect();
            ranked.sort_by_key(|&(distance, _)| distance);
            let traced =
                ranked.into_iter().filter(|(_, function)| !module.sites(function).found.is_empty());
            names.extend(
                traced.take(NEAREST).map(|(distance, function)| (distance, function.name())),
            );
        }
        names.retain(|(_, name)| !name.is_empty());
        names.sort();
        names.dedup();
        let list: String = names
            .iter()
            .take(NEAREST)
            .map(|(_, name)| format!("\n  {}", escape::terminal(name)))
            .collect();
        let hint = if list.is_empty() {
            "the program may be stripped"
        } else {
            "it may have been inlined. The nearest names are:"
        };
        anyhow!("no traced function is named {}; {hint}{list}", escape::terminal(wanted))
    }
}

/// In edits, where any part of the name is nearer than a misspelling.
fn distance(wanted: &str, name: &str) -> usize {
    let (wanted, name) =
        (bare_name(wanted, "(<").to_lowercase(), bare_name(name, "(<").to_lowercase());
    let unscoped = name.rsplit("::").next().unwrap_or(&name);
    let edits = strsim::damerau_levenshtein(&wanted, &name)
        .min(strsim::damerau_levenshtein(&wanted, unscoped));
    if name.contains(&wanted) { edits.min(1) } else { edits + 1 }
}

fn find_executable(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(program.into());
    }
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

fn libraries(executable: &Path) -> Vec<PathBuf> {
    let listing = Command::new("ldd").arg(executable).stdin(Stdio::null()).output();
    let listing = listing
        .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
        .unwrap_or_default();
    let paths = listing
        .lines()
        .filter_map(|line| Some(line.rsplit("=> ").next()?.rsplit_once(" (0x")?.0.trim()));
    paths.filter(|path| path.contains('/')).map(PathBuf::from).collect()
}
