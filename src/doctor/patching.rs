//! The diagnosis of a program that has no hooks: how much of it can be patched, and its names.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use funtrace_analysis::text::units;
use funtrace_decoder::symbols::{ElfFile, FileAddress};
use funtrace_planner::{Options, Plan, Reason};
use funtrace_record::stubs::{Plans, is_language_runtime, missing_functions, refusal};
use funtrace_toolchain::files::Prefix;

use super::facts::ModuleFacts;
use super::{Finding, Section};
use crate::patch_options::cache_beside;
use crate::shell;

const MAX_NAMES_SHOWN: usize = 5;

/// A module's plan, and the entries of the functions that it leaves out, by reason.
struct Coverage<'a> {
    module: &'a ModuleFacts,
    plan: Plan,
    left_out: BTreeMap<Reason, Vec<u64>>,
}

/// The findings about the program itself, or why it cannot be patched.
pub fn program(module: &ModuleFacts) -> anyhow::Result<Vec<Finding>> {
    if let Some(refusal) = refusal(&module.path).filter(|_| !module.is_library()) {
        return Err(refusal.into());
    }
    let coverage = Coverage::of(module)?;
    let program = if module.is_library() { "HOST".into() } else { shell::quote(&module.path) };
    let mut findings = vec![
        Finding::note(
            "not instrumented: no function calls a hook. Build it with `funtrace cc`, or have it \
             patched as it starts",
            format!("funtrace run --patch -- {program}"),
        ),
        Finding::good(coverage.share()),
    ];
    findings.extend(coverage.omissions());
    findings.push(coverage.names());
    Ok(findings)
}

pub fn libraries(modules: &[ModuleFacts]) -> Section {
    let is_spared = |module: &&ModuleFacts| {
        is_language_runtime(&module.path) || module.file_name().starts_with("ld-")
    };
    let (spared, patched): (Vec<_>, Vec<_>) = modules.iter().partition(is_spared);
    let describe = |module: &ModuleFacts| match Coverage::of(module) {
        Ok(coverage) => format!("{}, and {} have names", coverage.share(), count(coverage.named())),
        Err(error) => format!("it cannot be patched: {error:#}"),
    };
    let mut findings: Vec<_> = patched
        .into_iter()
        .map(|module| Finding::good(format!("{}: {}", module.file_name(), describe(module))))
        .collect();
    if !spared.is_empty() {
        let names: Vec<_> = spared.into_iter().map(ModuleFacts::file_name).collect();
        let names = names.join(", ");
        findings.push(Finding::good(format!("calls inside these are not recorded: {names}")));
    }
    Section { title: "Its libraries".into(), findings }
}

impl<'a> Coverage<'a> {
    fn of(module: &'a ModuleFacts) -> anyhow::Result<Coverage<'a>> {
        let file = ElfFile::open(&module.path)?;
        let plans = Plans::new(cache_beside(&Prefix::library_to_preload()?));
        let plan = plans.get(&file, Options::AT_LOAD)?;
        let mut left_out: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for function in missing_functions(&plan, &file) {
            left_out.entry(function.reason).or_default().push(function.address);
        }
        Ok(Coverage { module, plan, left_out })
    }

    fn share(&self) -> String {
        let patched = self.plan.functions().len();
        let all = patched + self.left_out.values().map(Vec::len).sum::<usize>();
        // Rounded down, so that 100% means all.
        let percent = (1000 * patched / all.max(1)) as f64 / 10.0;
        let functions = units::counted(all as u64, "function");
        format!("{} of its {functions} can be patched ({percent}%)", count(patched))
    }

    fn omissions(&self) -> impl Iterator<Item = Finding> {
        self.left_out.iter().map(|(reason, entries)| {
            let name = |&entry: &u64| self.module.binary.describe(FileAddress(entry)).name;
            let mut names = entries.iter().take(MAX_NAMES_SHOWN).map(name).collect::<Vec<_>>();
            if entries.len() > MAX_NAMES_SHOWN {
                names.push(format!("and {} more", entries.len() - MAX_NAMES_SHOWN));
            }
            Finding::good(format!("a function is left out if {reason}: {}", names.join(", ")))
        })
    }

    /// How many of the patched functions have a name.
    fn named(&self) -> usize {
        let symbol = |entry| self.module.binary.function_at(FileAddress(entry));
        let symbols = self.plan.functions().iter().filter_map(|function| symbol(function.entry));
        symbols.filter(|symbol| !symbol.name.is_empty()).count()
    }

    fn names(&self) -> Finding {
        let module = self.module;
        let named = self.named();
        let unnamed = self.plan.functions().len() - named;
        if module.binary.has_lines() {
            return Finding::good("it has symbols and lines");
        }
        let what = if module.is_stripped() && unnamed > 0 {
            let (named, unnamed) = (count(named), count(unnamed));
            format!("stripped: {named} functions have names, and {unnamed} show as addresses")
        } else {
            "it has symbols but no lines".to_owned()
        };
        match install_debug_package(&module.path) {
            Some(command) => Finding::note(
                format!("{what}. Set DEBUGINFOD_URLS, or install its debug package"),
                command,
            ),
            None if module.is_rust() => Finding::note(
                format!("{what}. Build it with debug information"),
                "CARGO_PROFILE_RELEASE_DEBUG=true CARGO_PROFILE_RELEASE_STRIP=false cargo build \
                 --release",
            ),
            None => Finding::note(
                format!(
                    "{what}. Compile it with -g and do not strip it, or say where its debug file is"
                ),
                "funtrace decode funtrace.raw --debug-dir DIR",
            ),
        }
    }
}

fn count(number: usize) -> String {
    units::count(number as u64)
}

/// The command for a file that the system's package manager has installed.
fn install_debug_package(path: &Path) -> Option<String> {
    let path = path.canonicalize().ok()?;
    let ask = |program: &str, options: &[&str], path: &Path| {
        let output = Command::new(program).args(options).arg(path).output().ok()?;
        let answer = String::from_utf8_lossy(&output.stdout).into_owned();
        let package = answer.split(':').next().filter(|_| output.status.success())?;
        Some(shell::quote(package))
    };
    // dpkg may know a file in /usr by its older path.
    let older_path = Path::new("/").join(path.strip_prefix("/usr").unwrap_or(&path));
    let debian = [&path, &older_path].into_iter().find_map(|it| ask("dpkg", &["--search"], it));
    debian.map(|package| format!("apt install {package}-dbgsym")).or_else(|| {
        let package = ask("rpm", &["--query", "--queryformat", "%{NAME}:", "--file"], &path)?;
        Some(format!("dnf debuginfo-install {package}"))
    })
}
