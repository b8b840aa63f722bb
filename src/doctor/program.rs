//! The diagnosis of a program: whether it calls hooks, whose hooks those are, and its names and lines.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Context;
use funtrace_decoder::symbols::Search;
use funtrace_record::code::{Library, libraries};
use which::which;

use super::facts::{LinkedPart, ModuleFacts};
use super::{Finding, Section, patching};
use crate::shell;

const ENTRY_HOOKS: [&str; 2] = ["__cyg_profile_func_enter", "__fentry__"];

/// A section for the program, and one for each library that has anything to do with tracing.
pub fn program(name: &OsStr, debug_dirs: Vec<PathBuf>) -> anyhow::Result<Vec<Section>> {
    let path = if Path::new(name).exists() {
        PathBuf::from(name)
    } else {
        which(name).ok().with_context(|| format!("there is no program {}", name.display()))?
    };
    let search = Search { debug_dirs, ..Search::default() };
    let mut modules = vec![ModuleFacts::read(&path, &search)?];
    let mut missing = Vec::new();
    for library in libraries(&path)? {
        match library {
            Library::Found(path) => modules.push(ModuleFacts::read(&path, &search)?),
            Library::Missing(name) => missing.push(name),
        }
    }

    let mut sections =
        if modules.iter().any(|module| is_instrumented(module) || module.linked_part.is_some()) {
            built_sections(&modules)
        } else {
            plain_sections(&modules)
        };
    sections[0].findings.extend(missing.iter().map(|name| missing_library(name)));
    Ok(sections)
}

fn plain_sections(modules: &[ModuleFacts]) -> Vec<Section> {
    let program = &modules[0];
    let title = program.path.display().to_string();
    match patching::program(program) {
        Ok(findings) if modules.len() == 1 => vec![Section { title, findings }],
        Ok(findings) => vec![Section { title, findings }, patching::libraries(&modules[1..])],
        Err(reason) => {
            let what = format!("not instrumented, and it cannot be patched: {reason:#}");
            vec![Section {
                title,
                findings: vec![Finding::problem(what, rebuild_command(program))],
            }]
        }
    }
}

fn built_sections(modules: &[ModuleFacts]) -> Vec<Section> {
    let program = Program { modules };
    let (traced, plain): (Vec<_>, Vec<_>) =
        modules[1..].iter().partition(|module| is_instrumented(module));
    let mut sections: Vec<_> =
        [&modules[0]].into_iter().chain(traced).map(|module| program.examine(module)).collect();
    let plain = plain.iter().filter(|module| module.linked_part != Some(LinkedPart::Runtime));
    let names: Vec<_> = plain.map(|module| module.file_name()).collect();
    if !names.is_empty() {
        let what = format!("calls inside these are not recorded: {}", names.join(", "));
        sections
            .push(Section { title: "Other libraries".into(), findings: vec![Finding::good(what)] });
    }
    sections
}

/// A program with its libraries.
struct Program<'a> {
    /// In the order in which symbols are looked up, so the executable comes first.
    modules: &'a [ModuleFacts],
}

impl Program<'_> {
    fn examine(&self, module: &ModuleFacts) -> Section {
        let mut findings = instrumentation(module);
        if is_instrumented(module) {
            findings.extend(self.hook_provider(module));
        } else {
            findings.push(self.lack_of_hooks(module));
        }
        findings.push(names_and_lines(module));
        Section { title: module.path.display().to_string(), findings }
    }

    fn lack_of_hooks(&self, module: &ModuleFacts) -> Finding {
        if self.modules.iter().any(is_instrumented) {
            return Finding::note(
                "not instrumented, though a library of its is",
                rebuild_command(module),
            );
        }
        let what = match module.linked_part {
            Some(_) => "not instrumented: it was linked for funtrace, but compiled without it",
            None => "not instrumented: no function calls a hook, so its trace would be empty",
        };
        Finding::problem(what, rebuild_command(module))
    }

    /// Says whose hooks an instrumented module will call.
    fn hook_provider(&self, module: &ModuleFacts) -> Option<Finding> {
        let has_runtime = |other: &&ModuleFacts| other.linked_part == Some(LinkedPart::Runtime);
        let mut runtimes = self.modules.iter().filter(has_runtime);
        let served_by = |runtime: &ModuleFacts| {
            Finding::good(format!(
                "funtrace's hooks win: the runtime is in {}",
                runtime.file_name()
            ))
        };
        let Some(linked_part) = module.linked_part else {
            return self.imported_hook_provider(module);
        };
        let active = runtimes.clone().next();
        let is_findable = runtimes.any(|runtime| runtime.exports("funtrace_attach"));
        Some(match (linked_part, active) {
            (_, Some(active)) if linked_part == LinkedPart::Runtime || is_findable => {
                served_by(active)
            }
            (LinkedPart::Loader, _) => match module.runtime_library() {
                Some(library) => Finding::good(format!(
                    "funtrace's hooks win: a host with no runtime gets {}",
                    library.display()
                )),
                None => missing_library("libfuntrace.so"),
            },
            _ => Finding::note(
                "its hooks are inert unless the runtime is preloaded (--link preload)",
                self.run_command(),
            ),
        })
    }

    /// For a module that was linked without us, the dynamic linker picks the first definition.
    fn imported_hook_provider(&self, module: &ModuleFacts) -> Option<Finding> {
        if module.has_sleds() {
            let what = "nothing will patch its XRay sleds: it was linked without funtrace";
            return Some(Finding::problem(what, rebuild_command(module)));
        }
        if has_foreign_hooks(module) {
            let whose =
                if module.is_static() { "glibc's hooks, or its own," } else { "its own hooks" };
            let what = format!("{whose} are linked in and win over funtrace's");
            return Some(Finding::problem(what, rebuild_command(module)));
        }
        let hook = ENTRY_HOOKS.into_iter().find(|hook| module.imports(hook))?;
        if hook == "__fentry__" && !module.census.has_returns {
            return None;
        }
        let winner = self.modules.iter().find(|other| other.exports(hook));
        Some(match winner {
            Some(winner) if winner.linked_part == Some(LinkedPart::Runtime) => {
                Finding::good(format!("funtrace's hooks win: {hook} is in {}", winner.file_name()))
            }
            Some(winner) if !winner.is_glibc() => Finding::problem(
                format!("the hooks in {} win over funtrace's", winner.file_name()),
                rebuild_command(module),
            ),
            _ => Finding::problem(
                format!("glibc's hooks win: its {hook} records nothing, so preload the runtime"),
                self.run_command(),
            ),
        })
    }

    fn run_command(&self) -> String {
        let program = &self.modules[0];
        let name = if program.is_library() { "HOST".into() } else { shell::quote(&program.path) };
        format!("funtrace run -- {name}")
    }
}

fn is_instrumented(module: &ModuleFacts) -> bool {
    !module.census.is_empty()
        || module.has_sleds()
        || calls_mcount(module)
        || has_foreign_hooks(module)
        || ENTRY_HOOKS.iter().any(|hook| module.imports(hook))
}

/// A static link takes a function from glibc only if something calls it.
fn calls_mcount(module: &ModuleFacts) -> bool {
    let calls = |name| module.imports(name) || (module.is_static() && module.defines(name));
    calls("mcount") || calls("_mcount")
}

fn has_foreign_hooks(module: &ModuleFacts) -> bool {
    let has = |hook: &&str| module.defines(hook) || module.exports(hook);
    // In a static link, glibc's `__fentry__` comes along with its `mcount`.
    module.linked_part.is_none()
        && !module.is_glibc()
        && !calls_mcount(module)
        && ENTRY_HOOKS.iter().any(has)
}

fn instrumentation(module: &ModuleFacts) -> Vec<Finding> {
    let census = &module.census;
    let lacks_returns = census.pg > 0 && !census.has_returns;
    let pg = if lacks_returns { 0 } else { census.pg };
    let mut findings = Vec::new();
    for (mode, count) in [("pg", pg), ("finstrument", census.finstrument), ("xray", census.xray)] {
        if count > 0 {
            let noun = if count == 1 { "function" } else { "functions" };
            findings.push(Finding::good(format!("instrumented in {mode} mode: {count} {noun}")));
        }
    }
    let plain_pg = |hook| {
        let what =
            format!("compiled with plain -pg, which calls {hook} and has no hook for returns");
        Finding::problem(what, rebuild_command(module))
    };
    if calls_mcount(module) {
        findings.push(plain_pg("gprof's mcount"));
    }
    if lacks_returns {
        findings.push(plain_pg("__fentry__"));
    }
    findings
}

fn names_and_lines(module: &ModuleFacts) -> Finding {
    // A module with no hooks never shows in a trace, so its names hardly matter.
    let finding = if is_instrumented(module) { Finding::Problem } else { Finding::Note };
    if module.binary.has_lines() {
        Finding::good("it has symbols and lines")
    } else if module.is_stripped() {
        let what = "stripped: with no symbols, functions show as addresses. Link it without -s and \
                    do not strip it, or say where its debug file is";
        finding(what.into(), "funtrace decode funtrace.raw --debug-dir DIR".into())
    } else {
        let what = "it has symbols but no lines, as it was compiled without -g";
        Finding::note(what, rebuild_command(module))
    }
}

fn missing_library(name: &str) -> Finding {
    let command = match name {
        "libfuntrace.so" => {
            "funtrace install --prefix ~/.local && export LD_LIBRARY_PATH=~/.local/lib"
        }
        _ => "export LD_LIBRARY_PATH=DIR",
    };
    Finding::problem(format!("it needs {name}, which is not on the library path"), command)
}

fn rebuild_command(module: &ModuleFacts) -> String {
    let mode = if module.has_sleds() { " --mode xray" } else { "" };
    let kind = if module.is_library() { " -shared -fPIC" } else { "" };
    let compiler = module.compiler();
    let output = shell::quote(module.file_name());
    format!("funtrace cc{mode} {compiler} -O2 -g{kind} SOURCES -o {output}")
}
