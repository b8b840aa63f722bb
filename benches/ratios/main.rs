//! Measures the figures in the docs. Most are ratios to a baseline that is measured in the same run.
//!
//! `cargo bench` runs all the groups, and `cargo bench -- GROUP…` some.

mod attaching;
mod configure;
mod decode;
mod digest;
mod fleet;
mod following;
mod hooks;
mod idle;
mod measure;
mod overhead;
mod patching;
mod redis;
mod report;
mod snapshots;
#[path = "../../tests/e2e/support/mod.rs"]
pub mod support;
mod thread_states;
mod tui;
mod workloads;

use std::process::ExitCode;

const GROUPS: &[(&str, fn())] = &[
    ("configure", configure::run),
    ("decode", decode::run),
    ("hooks", hooks::run),
    ("patching", patching::run),
    ("attaching", attaching::run),
    ("fleet", fleet::run),
    ("snapshots", snapshots::run),
    ("digest", digest::run),
    ("report", report::run),
    ("thread-states", thread_states::run),
    ("tui", tui::run),
    ("following", following::run),
    ("idle", idle::run),
    ("workloads", workloads::run),
    ("redis", redis::run),
];

fn main() -> ExitCode {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let names: Vec<&str> = GROUPS.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("no group is called {unknown}; there are: {}", names.join(", "));
        return ExitCode::FAILURE;
    }
    for (name, run) in GROUPS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            measure::print_line(name);
            run();
        }
    }
    ExitCode::SUCCESS
}
