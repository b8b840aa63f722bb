//! The diagnosis of a program: its hooks, who answers them, and its names and lines.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Context;
use funtrace_decoder::symbols::Search;
use funtrace_record::code::{Library, libraries};
use funtrace_toolchain::find_program;

use super::facts::{Facts, Ours};
use super::{Finding, Section};

const ENTRY_HOOKS: [&str; 2] = ["__cyg_profile_func_enter", "__fentry__"];

/// A section for the program, and one for each library that has anything to do with tracing.
pub fn program(name: &OsStr, debug_dirs: Vec<PathBuf>) -> anyhow::Result<Vec<Section>> {
    let here = Some(PathBuf::from(name)).filter(|path| path.exists());
    let path = here.or_else(|| find_program(name));
    let path = path.with_context(|| format!("there is no program {}", name.display()))?;
    let search = Search { debug_dirs, ..Search::default() };
    let mut modules = vec![Facts::read(&path, &search)?];
    let mut missing = Vec::new();
    for library in libraries(&path)? {
        match library {
            Library::Found(path) => modules.push(Facts::read(&path, &search)?),
            Library::Missing(name) => missing.push(name),
        }
    }

    let patient = Patient { modules: &modules };
    let (traced, plain): (Vec<_>, Vec<_>) =
        modules[1..].iter().partition(|module| is_instrumented(module));
    let mut sections: Vec<_> =
        [&modules[0]].into_iter().chain(traced).map(|module| patient.examine(module)).collect();
    sections[0].findings.extend(missing.iter().map(|name| missing_library(name)));
    let plain = plain.iter().filter(|module| module.ours != Some(Ours::Runtime));
    let names: Vec<_> = plain.map(|module| module.file_name()).collect();
    if !names.is_empty() {
        let what = format!("calls inside these are not recorded: {}", names.join(", "));
        sections
            .push(Section { title: "Other libraries".into(), findings: vec![Finding::good(what)] });
    }
    Ok(sections)
}

struct Patient<'a> {
    /// The program comes first.
    modules: &'a [Facts],
}

impl Patient<'_> {
    fn examine(&self, module: &Facts) -> Section {
        let mut findings = instrumentation(module);
        if is_instrumented(module) {
            findings.extend(self.answer_to_hooks(module));
        } else {
            findings.push(self.lack_of_hooks(module));
        }
        findings.push(names_and_lines(module));
        Section { title: module.path.display().to_string(), findings }
    }

    fn lack_of_hooks(&self, module: &Facts) -> Finding {
        if self.modules.iter().any(is_instrumented) {
            return Finding::note("not instrumented, though a library of its is", rebuild(module));
        }
        let what = match module.ours {
            Some(_) => "not instrumented: it was linked for funtrace, but compiled without it",
            None => "not instrumented: no function calls a hook, so its trace would be empty",
        };
        Finding::problem(what, rebuild(module))
    }

    fn answer_to_hooks(&self, module: &Facts) -> Option<Finding> {
        let has_runtime = |other: &&Facts| other.ours == Some(Ours::Runtime);
        let mut runtimes = self.modules.iter().filter(has_runtime);
        let served_by = |runtime: &Facts| {
            Finding::good(format!(
                "funtrace's hooks win: the runtime is in {}",
                runtime.file_name()
            ))
        };
        let Some(ours) = module.ours else { return self.answer_to_imports(module) };
        let active = runtimes.clone().next();
        let is_findable = runtimes.any(|runtime| runtime.exports("funtrace_attach"));
        Some(match (ours, active) {
            (_, Some(active)) if ours == Ours::Runtime || is_findable => served_by(active),
            (Ours::Loader, _) => match module.runtime_library() {
                Some(library) => Finding::good(format!(
                    "funtrace's hooks win: a host with no runtime gets {}",
                    library.display()
                )),
                None => missing_library("libfuntrace.so"),
            },
            _ => Finding::note(
                "its hooks are inert unless the runtime is preloaded (--link preload)",
                self.supervised(),
            ),
        })
    }

    /// For a module that was linked without us, the dynamic linker picks the first definition.
    fn answer_to_imports(&self, module: &Facts) -> Option<Finding> {
        if module.has_sleds() {
            let what = "nothing will patch its XRay sleds: it was linked without funtrace";
            return Some(Finding::problem(what, rebuild(module)));
        }
        if has_foreign_hooks(module) {
            let whose =
                if module.is_static() { "glibc's hooks, or its own," } else { "its own hooks" };
            let what = format!("{whose} are linked in and win over funtrace's");
            return Some(Finding::problem(what, rebuild(module)));
        }
        let hook = ENTRY_HOOKS.into_iter().find(|hook| module.imports(hook))?;
        if hook == "__fentry__" && !module.census.has_returns {
            return None;
        }
        let winner = self.modules.iter().find(|other| other.exports(hook));
        Some(match winner {
            Some(winner) if winner.ours == Some(Ours::Runtime) => {
                Finding::good(format!("funtrace's hooks win: {hook} is in {}", winner.file_name()))
            }
            Some(winner) if !winner.is_glibc() => Finding::problem(
                format!("the hooks in {} win over funtrace's", winner.file_name()),
                rebuild(module),
            ),
            _ => Finding::problem(
                format!("glibc's hooks win: its {hook} records nothing, so preload the runtime"),
                self.supervised(),
            ),
        })
    }

    fn supervised(&self) -> String {
        let program = &self.modules[0];
        let name = if program.is_library() { "HOST".into() } else { quoted(&program.path) };
        format!("funtrace run -- {name}")
    }
}

fn is_instrumented(module: &Facts) -> bool {
    !module.census.is_empty()
        || module.has_sleds()
        || calls_mcount(module)
        || has_foreign_hooks(module)
        || ENTRY_HOOKS.iter().any(|hook| module.imports(hook))
}

/// A static link takes a function from glibc only if something calls it.
fn calls_mcount(module: &Facts) -> bool {
    let calls = |name| module.imports(name) || (module.is_static() && module.defines(name));
    calls("mcount") || calls("_mcount")
}

fn has_foreign_hooks(module: &Facts) -> bool {
    let has = |hook: &&str| module.defines(hook) || module.exports(hook);
    // In a static link, glibc's `__fentry__` comes along with its `mcount`.
    module.ours.is_none()
        && !module.is_glibc()
        && !calls_mcount(module)
        && ENTRY_HOOKS.iter().any(has)
}

fn instrumentation(module: &Facts) -> Vec<Finding> {
    let census = &module.census;
    let lacks_returns = census.pg > 0 && !census.has_returns;
    let pg = if lacks_returns { 0 } else { census.pg };
    let modes = [("pg", pg), ("finstrument", census.finstrument), ("xray", census.xray)];
    let found = modes.into_iter().filter(|&(_, count)| count > 0).map(|(mode, count)| {
        let noun = if count == 1 { "function" } else { "functions" };
        Finding::good(format!("instrumented in {mode} mode: {count} {noun}"))
    });
    let plain = |hook| {
        let what =
            format!("compiled with plain -pg, which calls {hook} and has no hook for returns");
        Finding::problem(what, rebuild(module))
    };
    let gprof = [(calls_mcount(module), "gprof's mcount"), (lacks_returns, "__fentry__")];
    found.chain(gprof.into_iter().filter(|&(is, _)| is).map(|(_, hook)| plain(hook))).collect()
}

fn names_and_lines(module: &Facts) -> Finding {
    // Those of a module with no hooks never show in a trace.
    let lack = if is_instrumented(module) { Finding::Problem } else { Finding::Note };
    if module.binary.has_lines() {
        Finding::good("it has symbols and lines")
    } else if module.is_stripped() {
        let what = "stripped: with no symbols, functions show as addresses. Link it without -s and \
                    do not strip it, or say where its debug file is";
        lack(what.into(), "funtrace decode funtrace.raw --debug-dir DIR".into())
    } else {
        let what = "it has symbols but no lines, as it was compiled without -g";
        Finding::note(what, rebuild(module))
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

fn rebuild(module: &Facts) -> String {
    let mode = if module.has_sleds() { " --mode xray" } else { "" };
    let kind = if module.is_library() { " -shared -fPIC" } else { "" };
    let (compiler, output) = (module.compiler(), quoted(module.file_name().as_ref()));
    format!("funtrace cc{mode} {compiler} -O2 -g{kind} SOURCES -o {output}")
}

/// As a shell must be given it.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+".contains(c));
    if is_plain { text.into_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
